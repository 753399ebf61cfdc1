"""Speckle and particle images of known deformations. A motion is a function from x, y to u, v."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage

Motion = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Scene(NamedTuple):
    first: np.ndarray
    second: np.ndarray
    flow: np.ndarray
    """(H, W, 2), with NaN where there is nothing to measure."""


def speckle(motion, shape=(256, 256), size=1.5, noise=2.0, light=0.0, seed=0, hole=0) -> Scene:
    """Paint with grains of σ `size`. `light` is a change of gain, and `hole` a radius in px."""
    rng, (y, x) = np.random.default_rng(seed), np.indices(shape, float)
    u, v = np.broadcast_arrays(*motion(x, y), x)[:2]
    pad = int(np.abs([u, v]).max()) + 4
    grains = ndimage.gaussian_filter(rng.normal(size=2 * (np.add(shape, 2 * pad))), 2 * size)
    paint = ndimage.gaussian_filter(np.tanh(1.2 * grains / grains.std()), 1.0)
    fine_y, fine_x = np.indices(paint.shape) / 2 - pad
    paint[np.hypot(fine_x - shape[1] / 2, fine_y - shape[0] / 2) < hole] = -1.1
    paint = ndimage.gaussian_filter(paint, 0.7)
    first = ndimage.map_coordinates(paint, [2 * (y + v + pad), 2 * (x + u + pad)])
    second = paint[2 * pad : -2 * pad : 2, 2 * pad : -2 * pad : 2]
    gain = 1 - light * (0.5 + 0.5 * np.sin(x / 70 + y / 110))
    flow = np.dstack([u, v])
    flow[np.hypot(x + u - shape[1] / 2, y + v - shape[0] / 2) < hole] = np.nan
    images = 125 + 95 * first, (125 + 95 * second) * gain
    return Scene(*(_recorded(image, noise, rng) for image in images), flow)


def particles(motion, shape=(256, 256), density=0.05, diameter=2.5, noise=2.0, loss=0.0, seed=0):
    """`density` is per pixel, and `loss` the share that leaves the light sheet."""
    rng, (y, x) = np.random.default_rng(seed), np.indices(shape, float)
    count = int(density * (shape[0] + 40) * (shape[1] + 40))
    places = rng.uniform(-20, np.add(shape[::-1], 20), (count, 2)).T
    moved = places + np.broadcast_arrays(*motion(*places), places[0])[:2]
    lost = rng.random(count) < loss
    moved[:, lost] = rng.uniform(-20, np.add(shape[::-1], 20), (lost.sum(), 2)).T
    peaks = 220 * np.exp(-(rng.uniform(-1.3, 1.3, count) ** 2))
    sigmas = diameter / 4 * rng.uniform(0.85, 1.15, count)
    images = []
    for at in (places, moved):
        image = np.full(shape, 8.0)
        for offset in np.ndindex(9, 9):
            pixel = np.rint(at).astype(int) + np.array(offset)[:, None] - 4
            values = peaks * np.exp(-((pixel - at) ** 2).sum(0) / (2 * (sigmas**2 + 1 / 12)))
            inside = ((pixel >= 0) & (shape[::-1] > pixel.T).T).all(0)
            np.add.at(image, tuple(pixel[::-1, inside]), values[inside])
        images.append(_recorded(image, noise, rng))
    return Scene(*images, np.dstack(np.broadcast_arrays(*motion(x, y), x)[:2]))


def _recorded(image: np.ndarray, noise: float, rng: np.random.Generator) -> np.ndarray:
    return np.rint(image + rng.normal(0, noise, image.shape)).clip(0, 255).astype(np.uint8)


def affine(degrees=0.0, stretch=0.0, shift=(0.0, 0.0), centre=128) -> Motion:
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))

    def motion(x, y):
        a, b = (x - centre) * (1 + stretch), (y - centre) * (1 + stretch) ** -0.5
        return cos * a - sin * b + centre - x + shift[0], sin * a + cos * b + centre - y + shift[1]

    return motion


def wave(amplitude, wavelength, degrees=0.0) -> Motion:
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))

    def motion(x, y):
        along = amplitude * np.sin(2 * np.pi * (cos * x + sin * y) / wavelength)
        return cos * along + 0.3, sin * along - 0.2

    return motion


def band(slip, width, degrees=0.0) -> Motion:
    """A shear band, or a crack or a wall if it has no width."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))

    def motion(x, y):
        side = slip / 2 * np.tanh((cos * (y - 127.7) - sin * (x - 128)) / (width + 1e-9))
        return cos * side + 0.002 * x, sin * side

    return motion


def eddies(speed, shortest, seed=0) -> Motion:
    """Incompressible turbulence with an RMS `speed`, and wavelengths down to `shortest` px."""
    rng = np.random.default_rng(seed)
    numbers = 2 * np.pi / np.geomspace(shortest, 300, 60)
    angles, phases = rng.uniform(0, 2 * np.pi, (2, 60))
    sizes = numbers**-0.8 * speed / np.sqrt((numbers**-1.6).sum() / 2)

    def velocity(x, y):
        u = v = 0
        for number, angle, phase, size in zip(numbers, angles, phases, sizes, strict=True):
            part = size * np.sin(number * (np.cos(angle) * x + np.sin(angle) * y) + phase)
            u, v = u - np.sin(angle) * part, v + np.cos(angle) * part
        return np.array([u, v])

    def motion(x, y):
        """By the implicit midpoint rule, which keeps areas."""
        u = v = 0
        for _ in range(4):
            u, v = velocity(x + u / 2, y + v / 2)
        return u, v

    return motion


def bump(x, y):
    height = np.exp(-((x - 90) ** 2 + (y - 150) ** 2) / 300)
    return 0.8 * height + 0.004 * x, -0.5 * height - 0.001 * y


def scenes(seed: int = 0) -> Iterator[tuple[str, Scene]]:
    for name, make, motion, options in [
        ("Speckle, shift of 0.1 px", speckle, affine(shift=(0.1, 0.3)), {"noise": 5}),
        ("Speckle, long wave", speckle, wave(0.1, 200), {"noise": 5, "size": 2.5}),
        ("Speckle, short wave", speckle, wave(0.5, 40, 90), {}),
        ("Speckle, oblique wave, light", speckle, wave(1, 90, 35), {"light": 0.4}),
        ("Speckle, fine, bump", speckle, bump, {"size": 0.7}),
        ("Speckle, coarse, noisy", speckle, eddies(2, 100), {"size": 4, "noise": 10}),
        ("Speckle, shear band", speckle, band(2, 8, 20), {}),
        ("Speckle, crack of 3 px", speckle, band(3, 0, 10), {}),
        ("Speckle, crack of 0.5 px", speckle, band(0.5, 0, 80), {}),
        ("Speckle, hole", speckle, affine(stretch=0.02), {"hole": 40}),
        ("Speckle, 30° rotation", speckle, affine(30), {}),
        ("Speckle, 30% stretch", speckle, affine(stretch=0.3), {}),
        ("Particles, uniform", particles, affine(shift=(6.3, -2.2)), {"diameter": 1.5}),
        ("Particles, turbulence", particles, eddies(2, 16, 1), {}),
        ("Particles, dense", particles, eddies(1.5, 12, 2), {"density": 0.15, "diameter": 3}),
        ("Particles, sparse", particles, eddies(3, 50, 3), {"density": 0.008}),
        ("Particles, 15% lost", particles, eddies(3, 30, 4), {"loss": 0.15, "noise": 5}),
        ("Particles, 40% lost", particles, eddies(4, 60, 5), {"loss": 0.4, "noise": 10}),
        ("Particles, shear layer", particles, band(8, 15), {"diameter": 2}),
        ("Particles, wall", particles, band(5, 0), {}),
    ]:
        seed += 1
        yield name, make(motion, seed=seed, **options)
