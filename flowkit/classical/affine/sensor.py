"""Taking out of a pair what is fixed to the sensor, and would pass for a scene at rest."""

from typing import Any

import numpy as np

from flowkit.classical.affine.pyramids import Pyramid
from flowkit.imageops.jit import helper, kernel
from flowkit.imageops.planes import blurred
from flowkit.imageops.simd import LANES, greatest, load

UNCHANGED, _WINDOW = 0.97, 2.0
"""Detail is fixed where the images correlate this well, within this σ."""
_ISOLATION, _FAINTEST_SPIKE = 2, 0.02
_STRIPED = 0.6
"""The share of columns that stand out alike in both halves of both images. Chance gives ⅛."""


def without_sensor_noise(first: Pyramid, second: Pyramid) -> tuple[Pyramid, Pyramid]:
    """Both images, less the hot or dead pixels and the stripes that they share."""
    if first.shape != second.shape:
        return first, second
    planes = one, other = first.levels[0][0], second.levels[0][0]
    marks = np.zeros(first.shape, np.bool_)
    first.workers.run(_mark_spikes, len(marks), one, other, marks, least=48)
    if len(spikes := np.flatnonzero(marks)):
        one, other, around = one.copy(), other.copy(), [[1], [-1], [len(one.T)], [-len(one.T)]]
        for plane in one, other:
            plane.put(spikes, plane.take(spikes + around).mean(axis=0))
    for axis in (0, 1):
        if _striped(*((one.T, other.T) if axis else (one, other))):
            one, other = (plane - plane.mean(axis, keepdims=True) for plane in (one, other))
    if one is planes[0]:
        return first, second
    return first.changed(one[None]), second.changed(other[None])


def without_fixed_detail(first: Pyramid, second: Pyramid, level: int) -> tuple[Pyramid, Pyramid]:
    """Both images, ignoring the detail that is at the very same place in each at this level."""
    here, there = first.detail(level), second.detail(level)
    products = np.array([here * here, there * there, here * there])
    one, other, both = blurred(products, _WINDOW, first.workers)
    fixed = both > UNCHANGED * np.sqrt(one * other) + 1e-7
    # Widened, since its edge lies under whatever moved nearby.
    fixed = blurred(fixed[None].astype(np.float32), 1, first.workers)[0] > 0.1
    fixed = fixed.repeat(2**level, 0).repeat(2**level, 1)[: first.shape[0], : first.shape[1]]
    return first.ignoring(fixed), second.ignoring(fixed)


def _striped(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether each column has an offset of its own, as in thermal and sCMOS cameras."""
    rows = [plane[:: max(1, len(plane) // 64)] for plane in (one, other)]
    profiles = [half.mean(axis=0) for part in rows for half in np.array_split(part, 2)]
    signs = np.sign(np.diff(profiles, 2))
    # A picture's own stripes are wider than a pixel, so their curvature seldom changes sign.
    flips = (signs[0, 1:] * signs[0, :-1] < 0).mean()
    return bool((np.abs(signs.sum(axis=0)) == 4).mean() > _STRIPED and flips > _STRIPED)


@kernel
def _mark_spikes(
    one: np.ndarray, other: np.ndarray, marks: np.ndarray, start: int, stop: int
) -> None:
    height, width = marks.shape
    for y in range(max(start, 1), min(stop, height - 1)):
        for x in range(1, width - 1, LANES):
            excess = _excess(one, y, x)
            if greatest(excess) > _FAINTEST_SPIKE:
                excess = min(excess, _excess(other, y, x))
                for lane in range(min(LANES, width - 1 - x)):
                    marks[y, x + lane] = excess[lane] > _FAINTEST_SPIKE


@helper
def _excess(plane: np.ndarray, y: int, x: int) -> Any:
    """How far pixels stand out from their neighbours, beyond what a lens allows."""
    value, high = load(plane, (y, x)), load(plane, (y, x - 1))
    low = high
    for dy, dx in ((-1, -1), (-1, 0), (-1, 1), (0, 1), (1, -1), (1, 0), (1, 1)):
        near = load(plane, (y + dy, x + dx))
        low, high = min(low, near), max(high, near)
    floor, ceiling = low, high
    for dy, dx in ((-2, 0), (2, 0), (0, -2), (0, 2)):
        far = load(plane, (y + dy, x + dx))
        floor, ceiling = min(floor, far), max(ceiling, far)
    hot, dead = value - high, low - value
    return max(hot - _ISOLATION * (high - floor), dead - _ISOLATION * (ceiling - low))
