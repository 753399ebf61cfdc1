"""Generated stereo pairs with the troubles of real ones, to develop on and to fit confidence to.

They have steep ground, curved and blank surfaces, poles, foliage, reflections, burnt-out
highlights, unequal exposure and sensor noise.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from flowkit.core.types import Sample
from flowkit.datasets.synthetic.textures import PHOTOS, photo_texture, procedural_texture

_HEIGHT, _WIDTH, _BEYOND = 320, 640, 160
"""Surfaces go on beyond the left image's right edge, where the right camera sees them."""
_SHAPE = _HEIGHT, _WIDTH + _BEYOND


class _Surface(NamedTuple):
    """On the left image's grid."""

    cover: np.ndarray
    disparity: np.ndarray
    colour: np.ndarray


def scene(seed: int) -> Sample:
    rng = np.random.default_rng(seed)
    views = np.zeros((2, _HEIGHT, _WIDTH, 3), np.float32)
    depths = np.full((2, _HEIGHT, _WIDTH), -np.inf, np.float32)
    y, x = np.indices((_HEIGHT, _WIDTH), np.float32)
    for cover, disparity, colour in _surfaces(rng):
        rows = np.flatnonzero(cover.any(axis=1))
        gloss = rng.uniform(0.1, 0.6) * (rng.random() < 0.25)
        mirrored, behind = _texture(rng), rng.uniform(0.2, 0.9)
        glossy = gloss * (3 * _hills(rng, 60) - 1).clip(0, 1)
        for side in range(2):
            source = x[rows]
            for _ in range(5 * side):
                source = x[rows] + _at(disparity, rows, source)
            near, look = _at(disparity, rows, source), _at(colour, rows, source)
            if gloss:
                reflection = _at(mirrored, rows, x[rows] + side * behind * near)
                look += _at(glossy, rows, source)[..., None] * (reflection - look)
            alpha = _at(cover, rows, source) * (near > depths[side, rows])
            views[side, rows] += alpha[..., None] * (look - views[side, rows])
            depths[side, rows] = np.where(alpha > 0.5, near, depths[side, rows])
    target = np.rint(x - depths[0]).astype(int)
    visible = (target >= 0) & (depths[1][y.astype(int), target.clip(0)] < depths[0] + 1)

    views = ndimage.gaussian_filter(views, rng.uniform(0.3, 0.9), axes=(1, 2))
    views *= rng.uniform(0.8, 1.45) * rng.uniform(0.9, 1.1, (2, 1, 1, 1))
    views[1] *= 1 + 0.05 * _hills(rng, 200)[:, :_WIDTH, None]
    views += rng.uniform(0.3, 1.8) * rng.standard_normal((*views.shape[:3], 1), np.float32)
    left, right = np.rint((views.mean(axis=3) if seed % 4 == 3 else views).clip(0, 255))
    return Sample(str(seed), left.astype(np.uint8), right.astype(np.uint8), depths[0], visible)


def with_near_object(sample: Sample, seed: int) -> tuple[Sample, np.ndarray]:
    """Paste a piece of a photo, 30 to 60 px wide, far in front of the scene; also its mask."""
    rng = np.random.default_rng(seed)
    assert sample.truth is not None
    (height, width), size = sample.truth.shape, int(rng.integers(30, 61))
    nearest = np.nanmax(sample.truth)
    disparity = int(rng.uniform(nearest + 20, max(nearest + 20, 0.4 * width)))
    top, left = rng.integers(height - size), rng.integers(disparity, width - size)
    piece = photo_texture(rng, ("astronaut", "chelsea", "coffee", "gravel", "ihc"), size, size)
    first, second, truth = sample.first.copy(), sample.second.copy(), sample.truth.copy()
    mask = np.zeros(truth.shape, bool)
    mask[top : top + size, left : left + size] = True
    pixels = np.asarray(piece if first.ndim == 3 else piece.convert("L"))
    first[top : top + size, left : left + size] = pixels
    second[top : top + size, left - disparity : left - disparity + size] = pixels
    truth[mask] = disparity
    return Sample(sample.name, first, second, truth), mask


def _surfaces(rng: np.random.Generator) -> Iterator[_Surface]:
    """Roughly from back to front."""
    y, x = np.indices(_SHAPE, np.float32)
    nearest, everywhere = rng.uniform(35, 100), np.ones(_SHAPE, np.float32)
    wall = nearest * (0.15 + rng.uniform(-0.1, 0.1) * (2 * x / _SHAPE[1] - 1))
    yield _Surface(everywhere, wall + _relief(rng), _texture(rng))
    if rng.random() < 0.7:
        horizon = rng.uniform(0.3, 0.7) * _HEIGHT
        ground = nearest * (y - horizon) / (_HEIGHT - horizon) + rng.normal(0, 0.005) * x
        yield _Surface(
            (ground > 0) * everywhere, (ground + _relief(rng) / 3).clip(0), _texture(rng)
        )
    for depth in nearest * np.sort(rng.uniform(0.2, 0.9, rng.integers(8, 20))):
        turn, kind = rng.normal(0, 0.3), rng.choice(["box", "blob", "pole", "foliage"])
        dx, dy = x - rng.uniform(0, _WIDTH), y - rng.uniform(0, _HEIGHT)
        half = rng.uniform(1.5, 8) if kind == "pole" else 12 * 9 ** rng.random()
        across, along = dx + turn * dy, (dy - turn * dx) * half / rng.uniform(25, 110)
        inside = half - np.maximum(np.abs(across), np.abs(along))
        disparity = depth + rng.normal(0, 0.07) * dx + rng.normal(0, 0.07) * dy + _relief(rng)
        if kind in ("blob", "foliage"):
            inside = half - np.hypot(across, along) + 10 * _hills(rng, 30)
        if kind == "foliage":
            inside = np.minimum(inside, 4 * _hills(rng, rng.uniform(6, 16)) + rng.uniform(0, 3))
            disparity += rng.uniform(0, 1) * _hills(rng, 10)
        yield _Surface((inside + 0.5).clip(0, 1), disparity.clip(0, 1.3 * nearest), _texture(rng))


def _texture(rng: np.random.Generator) -> np.ndarray:
    """Often so faint that little but its shading is left."""
    height, width = _SHAPE
    if rng.random() < 0.25:
        picture = procedural_texture(rng, width, height)
    else:
        picture = photo_texture(rng, tuple(PHOTOS), width, height)
    colour = np.asarray(picture, np.float32)
    ground = rng.uniform(30, 190) + rng.normal(0, 12, 3)
    colour = ground.astype(np.float32) + 20 ** -(rng.random() ** 2) * (colour - colour.mean())
    return colour.clip(3) * (1 + 0.06 * _hills(rng, 80)[..., None])


def _relief(rng: np.random.Generator) -> np.ndarray:
    """Bumps, and steps as between things on a shelf. Some surfaces have next to none."""
    size = rng.uniform(25, 70)
    bumps, steps = _hills(rng, size), np.tanh(8 * _hills(rng, size))
    return 2.5 * rng.random() ** 2 * bumps + 1.5 * rng.random() ** 3 * steps


def _hills(rng: np.random.Generator, size: float) -> np.ndarray:
    """Smooth noise with a deviation of about one, and features of `size` pixels."""
    cells = rng.standard_normal([int(side / size) + 2 for side in _SHAPE], np.float32)
    return np.asarray(Image.fromarray(cells).resize(_SHAPE[::-1], Image.Resampling.BICUBIC))


def _at(plane: np.ndarray, rows: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Linear interpolation along some rows."""
    x = x.clip(0, _SHAPE[1] - 1.001)
    whole = x.astype(np.int32)
    share = (x - whole).astype(np.float32).reshape(x.shape + (1,) * (plane.ndim - 2))
    flat, at = plane.reshape(-1, *plane.shape[2:]), rows[:, None] * _SHAPE[1] + whole
    return (1 - share) * flat.take(at, axis=0) + share * flat.take(at + 1, axis=0)
