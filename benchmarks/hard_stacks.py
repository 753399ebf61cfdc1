"""Seeded stacks of the kinds that mislead registration, and how many `align` gets right."""

import argparse
import time
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from skimage import transform

import flowkit
from benchmarks.tables import Targets, print_table
from benchmarks.warps import PHOTOS, about_centre, grey_photo, spots

PATTERNS = ("offsets", "dust", "fringes", "overlay", "hot pixels")
HARD = (*PATTERNS, "lattice", "dark start", "soft start")
KINDS = ("clean", *HARD, "still", "object", "changing", "scroll", "focus", "crossing")
_MARGIN = 96
"""Pixels of scene around the first frame's view."""


class Stack(NamedTuple):
    frames: np.ndarray
    truths: list[np.ndarray]
    """(T, 3, 3) matrices from the first frame to each. Following any one of them is right."""
    good: int = 0
    """The first frame that shows the specimen well."""


def hard_stack(kind: str, seed: int) -> Stack:
    """One of `KINDS`, with its specimen, size, length, motion, noise and strength all drawn."""
    rng = np.random.default_rng([KINDS.index(kind), seed])
    side = rng.choice([128, 192, 256, 400, 700], p=[0.2, 0.35, 0.3, 0.1, 0.05])
    shape = int(side * rng.uniform(0.7, 1)), int(side)
    count = rng.choice([6, 9, 12, 20, 40], p=[0.1, 0.2, 0.4, 0.2, 0.1])
    if kind in ("scroll", "focus"):
        return (_scroll if kind == "scroll" else _focus)(rng, min(count, 20))
    wide = shape[0] + 2 * _MARGIN, shape[1] + 2 * _MARGIN
    scene = _lattice(rng, wide) if kind == "lattice" else _specimen(rng, wide)
    still = kind in ("still", "object") or (kind == "changing" and seed % 2)
    poses = _path(rng, shape, count, 0 if still else 1, jumps=kind == "lattice")
    light, good = _views(scene, poses, shape), 0
    if kind == "changing":
        later = _views(_specimen(rng, wide), poses, shape)
        light += later * np.linspace(0, rng.uniform(0.3, 1), count)[:, None, None]
    elif kind in ("object", "crossing"):
        _cross(rng, light)
    elif kind.endswith("start"):
        good = int(rng.integers(1, 4))
        dark, blur = rng.choice([0, 0.01, 0.04]), rng.uniform(4, 10)
        soft = ndimage.gaussian_filter(light[:good], (0, blur, blur))
        light[:good] = soft if kind == "soft start" else light[:good] * dark
    light *= np.linspace(1, rng.choice([1, rng.uniform(0.5, 1)]), count)[:, None, None]
    pattern = rng.choice([*PATTERNS, "none"]) if kind == "still" else kind
    photons = np.exp(rng.uniform(np.log(100), np.log(3000)))
    light = _lit(rng, pattern, light + 0.05) * rng.normal(1, rng.choice([0, 0.03]), (count, 1, 1))
    frames = _read_out(rng, pattern, rng.poisson(photons * light.clip(0)) / photons)
    return Stack((100 + photons * frames).clip(0, 65535).astype(np.uint16), [poses], good)


def worst_error(matrices: np.ndarray, stack: Stack, *, neighbours: bool = False) -> float:
    """The mean distance from the truth over the worst good frame, in pixels.

    It is measured from the first good frame, or for `neighbours` from the frame before.
    """
    height, width = stack.frames.shape[1:]
    points = np.mgrid[0 : width - 1 : 9j, 0 : height - 1 : 9j, 1:2].reshape(3, -1)

    def landed(poses: np.ndarray) -> np.ndarray:
        poses = poses[stack.good :]
        moved = poses[1:] @ np.linalg.inv(poses[:-1] if neighbours else poses[0]) @ points
        return moved[:, :2] / moved[:, 2:]

    misses = (np.linalg.norm(landed(matrices) - landed(one), axis=1) for one in stack.truths)
    return min(float(miss.mean(axis=1).max()) for miss in misses)


def hard_stacks(targets: Targets, kinds: Iterable[str] = KINDS, seeds: range = range(10)) -> None:
    """Under default settings. A refusal counts as an infinite error."""
    rows, hard = [], list[bool]()
    for kind in kinds:
        errors, seconds, limit = [], [], 1.5 if kind == "focus" else 0.5
        for stack in (hard_stack(kind, seed) for seed in seeds):
            began = time.process_time()
            try:
                found = flowkit.align(stack.frames, to="first", threads=1).transforms.matrices
                errors.append(worst_error(found, stack, neighbours=kind == "focus"))
            except flowkit.InputError:
                errors.append(np.inf)
            seconds.append(time.process_time() - began)
        right = np.array(errors) < limit
        figures = np.median(errors), max(errors), np.median(seconds)
        rows.append([kind, f"{right.sum()} of {len(right)}", *(f"{one:.2f}" for one in figures)])
        if kind in HARD:
            hard.extend(right)
        else:
            targets.at_least(f"Stacks within {limit} px, {kind}", right.mean(), 0.9)
    print_table(["Stacks", "Right", "Worst frame, median px", "Worst of all", "CPU s"], rows)
    if hard:
        targets.at_least("Stacks within 0.5 px, the hard kinds", sum(hard) / len(hard), 0.9)


def _specimen(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Beads, cells, grainy islands or a photo, from 0 to about 1."""
    kind, view = rng.integers(5), np.prod(np.subtract(shape, 2 * _MARGIN))
    number = int(np.exp(rng.uniform(np.log(8), np.log(150))) * np.prod(shape) / view)
    points = rng.random((number, 2)) * shape[::-1]
    if kind < 2:
        return spots(shape, points, rng.uniform(0.3, 1, number), rng.uniform(1.2, 4.5))
    if kind == 2:
        islands = spots(shape, points[::2], np.ones(len(points[::2])), rng.uniform(4, 9))
        return (2 * islands).clip(0, 1) * (0.5 + 0.2 * _grain(rng, shape, rng.uniform(1, 2)))
    return _photo(rng, shape)


def _photo(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    photo = grey_photo(rng.choice([*PHOTOS, "moon", "gravel", "coins"]), max(460, *shape))
    top, left = (rng.integers(spare + 1) for spare in np.subtract(photo.shape, shape))
    return photo[top : top + shape[0], left : left + shape[1]].copy()


def _grain(rng: np.random.Generator, shape: tuple[int, ...], sigma: float) -> np.ndarray:
    grain = ndimage.gaussian_filter(rng.normal(size=shape), sigma)
    return grain / grain.std()


def _lattice(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Wells on a square or hexagonal grid, and the few cells that tell one from another."""
    y, x = np.indices(shape)
    period, angle = rng.uniform(10, 32), rng.choice([0, rng.uniform(0, 1)])
    angles = angle + np.pi * (np.arange(2) / 2 if rng.random() < 0.6 else np.arange(3) * 2 / 3)
    waves = np.mean([np.cos((x * np.cos(a) + y * np.sin(a)) * 6.283 / period) for a in angles], 0)
    number = int(rng.uniform(5, 25) * np.prod(shape) / np.prod(np.subtract(shape, 2 * _MARGIN)))
    points = rng.random((number, 2)) * shape[::-1]
    cells = spots(shape, points, rng.uniform(0.3, 0.8, number), rng.uniform(1.5, 3))
    return 0.35 + 0.3 * np.tanh((waves - 0.2) * period / rng.uniform(2, 6)) + cells


def _path(
    rng: np.random.Generator, shape: tuple[int, int], count: int, scale: float, *, jumps: bool
) -> np.ndarray:
    """A drift, a random walk and jitter, in any mix; one in three also rotates."""
    mix = rng.dirichlet([1, 1, 0.5])
    drift = np.linspace(0, 1, count)[:, None] * rng.normal(size=3)
    walk = rng.normal(size=(count, 3)).cumsum(axis=0) / count**0.5
    path = mix[0] * drift + mix[1] * walk + mix[2] * rng.normal(size=(count, 3)) / 3
    path -= path[0]
    path[:, 1:] *= np.exp(rng.uniform(np.log(2), np.log(25))) / np.hypot(*path[:, 1:].T).max()
    path[:, 0] *= rng.random() < 1 / 3
    if jumps or rng.random() < 0.15:
        path[rng.integers(1, count) :, 1:] += rng.uniform(-0.15, 0.15, 2) * min(*shape, 300)
    return np.array([about_centre(shape, pose[0], 1, pose[1:]) for pose in path * scale])


def _views(scene: np.ndarray, poses: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    spline = ndimage.spline_filter(ndimage.gaussian_filter(scene, 0.5))
    grids = (transform.warp_coords(transform.AffineTransform(m).inverse, shape) for m in poses)
    return np.array(
        [ndimage.map_coordinates(spline, grid + _MARGIN, prefilter=False) for grid in grids]
    )


def _cross(rng: np.random.Generator, light: np.ndarray) -> None:
    """An opaque, textured disc moves before the scene."""
    (y, x), size = np.indices(light.shape[1:]), np.array(light.shape[:0:-1])
    radius, texture = rng.uniform(0.04, 0.13) * size.min(), _grain(rng, x.shape, rng.uniform(1, 3))
    start = rng.uniform(0.3, 0.7, 2) * size
    travel = rng.normal(0, rng.choice([0.03, 0.2]), 2) * size
    for frame, time_ in zip(light, np.linspace(0, 1, len(light)), strict=True):
        centre = start + time_ * travel
        cover = (radius - np.hypot(x - centre[0], y - centre[1])).clip(0, 1)
        moved = ndimage.shift(texture, time_ * travel[::-1], order=1, mode="grid-wrap")
        frame += cover * (0.6 + 0.2 * moved - frame)


def _lit(rng: np.random.Generator, pattern: str, light: np.ndarray) -> np.ndarray:
    """What the optics add to the light, or take from it."""
    (y, x), contrast = np.indices(light.shape[1:]), light[0].std()
    if pattern == "dust":
        light, shade = light + rng.choice([0.3, 2, 6]), np.ones(x.shape)
        depth = min(0.6, rng.uniform(0.2, 1) / light.mean())
        for across, down in rng.random((rng.integers(5, 40), 2)) * x.shape[::-1]:
            ring = np.hypot(x - across, y - down) - rng.choice([0, rng.uniform(3, 9)])
            shade *= 1 - depth * np.exp(-0.5 * (ring / rng.uniform(1, 2.5)) ** 2)
        return light * shade
    if pattern == "fringes":
        across, down = (0.5 + rng.normal(0, rng.choice([0.2, 5]), 2)) * x.shape[::-1]
        phase = np.hypot(x - across, y - down) + 2 * _grain(rng, x.shape, 30)
        waves = np.cos(phase * 6.283 / rng.uniform(6, 24)) * contrast * rng.uniform(0.5, 3)
        return (light + 1) * (1 + waves / 2) if rng.random() < 0.5 else light + waves + waves.max()
    return light


def _read_out(rng: np.random.Generator, pattern: str, frames: np.ndarray) -> np.ndarray:
    """What the sensor and its software add."""
    (height, width), contrast = frames.shape[1:], frames[0].std()
    if pattern == "offsets":
        parts = (rng.normal(size=size) for size in ((height, width), (height, 1), (1, width)))
        offsets = sum(share * part for share, part in zip(rng.random(3) ** 2, parts, strict=True))
        return frames + (offsets - np.min(offsets)) / np.std(offsets) * contrast * rng.uniform(
            0.5, 3
        )
    if pattern == "hot pixels":
        hot = rng.random((height, width)) < 10 ** rng.uniform(-3, -1.5)
        return frames + hot * rng.exponential(rng.uniform(0.5, 4), hot.shape)
    if pattern == "overlay":
        font, white = ImageFont.load_default(rng.uniform(11, 20)), rng.uniform(1, 4)
        logo, ticks = rng.random(2) < 0.5
        for index, frame in enumerate(frames):
            draw = ImageDraw.Draw(ink := Image.new("L", (width, height)))
            draw.text((5, 4), f"00:{index * ticks:02} min", 255, font)
            draw.text((width - 60, height - 34), "20 um", 255, font)
            draw.rectangle((width - 60, height - 12, width - 10, height - 8), 255)
            if logo:
                draw.regular_polygon((24, height - 24, 18), 5, outline=255, width=4)
            frame += np.asarray(ink) / 255 * (white - frame)
    return frames


def _scroll(rng: np.random.Generator, count: int) -> Stack:
    """A page of text that scrolls and pauses inside a window, without noise."""

    def text(width: int, height: int, ground: int) -> np.ndarray:
        draw = ImageDraw.Draw(page := Image.new("L", (width, height), ground))
        for top in range(2, height, 16):
            line = "".join(rng.choice(list("etaoinshrdlu   "), rng.integers(10, width // 5)))
            draw.text((4, top), line, 20, ImageFont.load_default(12))
        return np.asarray(page)

    top, left = int(rng.integers(20, 80)), int(rng.integers(10, 160))
    steps = rng.integers(1, 140 // count, count) * (rng.random(count) < 0.7)
    offsets, page = steps.cumsum() - steps[0], text(310 - left, 400, 255)
    frames = np.repeat(text(320, 240, 200)[None], count, axis=0)
    for frame, offset in zip(frames, offsets, strict=True):
        frame[top:230, left:310] = page[offset : offset + 230 - top]
    moving = np.array([about_centre((1, 1), 0, 1, (0, -offset)) for offset in offsets])
    return Stack(frames, [moving, np.tile(np.eye(3), (count, 1, 1))])


def _focus(rng: np.random.Generator, count: int) -> Stack:
    """The plane of focus sweeps through a slanted, uneven scene, and the lens breathes."""
    shape, zoom = (360, 480), rng.uniform(0.03, 0.15) * rng.choice([-1, 1])
    sweep = np.linspace(0, 1, count)
    poses = np.array([about_centre(shape, 0, 1 + zoom * at, rng.normal(0, 1, 2)) for at in sweep])
    scene = _photo(rng, (shape[0] + 2 * _MARGIN, shape[1] + 2 * _MARGIN))
    depth = np.linspace(-0.2, 1.2, len(scene))[:, None] + 0.1 * _grain(rng, scene.shape, 40)
    blurs = np.linspace(0, rng.uniform(5, 14), 8)
    planes = np.array([ndimage.gaussian_filter(scene, blur) for blur in blurs])
    frames = []
    for at, pose in zip(sweep, poses, strict=True):
        shares = 1 - np.abs(7 * np.abs(depth - at).clip(0, 1) - np.arange(8)[:, None, None])
        frames.append(_views((planes * shares.clip(0)).sum(axis=0), pose[None], shape)[0])
    noisy = 255 * np.array(frames) + rng.normal(0, rng.uniform(1, 3), (count, *shape))
    return Stack(noisy.clip(0, 255).astype(np.uint8), [poses])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.hard_stacks", description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--seeds", nargs=2, type=int, default=(0, 10), metavar=("FIRST", "END"))
    options, results = parser.parse_args(), Targets()
    hard_stacks(results, options.kinds, range(*options.seeds))
    print_table(["Target", "Measured", "Limit", ""], results.rows)
