"""The census transform (Zabih and Woodfill, 1994), which changes of lighting leave alone.

A pixel is described by a few bytes, each in its own plane. The planes have `GROUP` blocked columns
on either side, so that a vector of disparities may reach past the image.
"""

import numpy as np

from flowkit.imageops.jit import kernel
from flowkit.imageops.planes import blurred, pyramid
from flowkit.imageops.simd import LANES, cast, load, spread, store, where
from flowkit.imageops.workers import Workers

GROUP = 64
"""Disparities are searched in whole vectors of this many."""
WIDE, NARROW, SLOPE, BLOCKED, ALIKE = 0, 3, 4, 5, 6
"""Which of 24 neighbours are brighter (three planes), and which of 8 close ones; the gradient
along the row; whether the pixel is masked; and which of the 24 are about as bright as it."""

_NEIGHBOURS = np.array(
    [(y, x) for y in range(-3, 4) for x in range(-3, 4) if (x + y) % 2]
    + [(0, -2), (0, -1), (0, 1), (0, 2), (-1, -1), (-1, 1), (1, -1), (1, 1)]
)
"""Offsets (y, x): a 7×7 checkerboard for the wide codes, then the close ones."""
_LIKENESS = 0.03, 2.0
"""A neighbour is alike within this, plus this many times the close ones' mean difference."""


def census(
    grey: np.ndarray, blur: float, ignored: np.ndarray | None, workers: Workers
) -> np.ndarray:
    """(9, H, W + 2 `GROUP`) uint8, from (1, H, W) grey values."""
    _, height, width = grey.shape
    out = np.empty((9, height, width + 2 * GROUP), np.uint8)
    workers.run(_census, height, blurred(grey, blur, workers), _NEIGHBOURS, _LIKENESS, out)
    if ignored is not None:
        out[BLOCKED, :, GROUP:-GROUP] = ignored
    return out


def grey(planes: np.ndarray, workers: Workers) -> np.ndarray:
    """(1, H, W): the mean of the channels, which has less noise than luma."""
    if len(planes) == 1:
        return planes
    out = np.empty((1, *planes.shape[1:]), np.float32)
    workers.run(_mean_of_three, planes.shape[1], planes, out, least=48)
    return out


def reduced_mask(mask: np.ndarray | None, level: int, workers: Workers) -> np.ndarray | None:
    """At a pyramid's level, the pixels that an (H, W) mask covers or touches."""
    if mask is None:
        return None
    share = pyramid(mask[None].astype(np.float32), level + 1, workers)[-1]
    return blurred(share, 1.0, workers)[0] > 0.25


@kernel
def _mean_of_three(planes: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    for y in range(start, stop):
        for x in range(0, planes.shape[2], LANES):
            summed = load(planes, (0, y, x)) + load(planes, (1, y, x)) + load(planes, (2, y, x))
            store(out, (0, y, x), summed * (1 / 3))


@kernel
def _census(
    grey: np.ndarray,
    neighbours: np.ndarray,
    likeness: tuple[float, float],
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    width = grey.shape[2]
    for y in range(start, stop):
        for x in range(0, width, LANES):
            centre = load(grey, (0, y, x))
            tolerance = spread(likeness[0], np.float32, LANES)
            for k in range(NARROW, -1, -1):
                brighter = alike = spread(0, np.int32, LANES)
                for n in range(8):
                    dy, dx = neighbours[8 * k + n, 0], neighbours[8 * k + n, 1]
                    step = load(grey, (0, y + dy, x + dx)) - centre
                    brighter = where(step > 0, brighter | (1 << n), brighter)
                    alike = where(abs(step) < tolerance, alike | (1 << n), alike)
                    if k == NARROW:
                        tolerance += abs(step) * (likeness[1] / 8)
                store(out, (k, y, GROUP + x), cast(brighter, np.uint8))
                if k < NARROW:
                    store(out, (ALIKE + k, y, GROUP + x), cast(alike, np.uint8))
            slope = (load(grey, (0, y, x + 1)) - load(grey, (0, y, x - 1))) * 128 + 128
            slope = min(max(slope, 0), 255)
            store(out, (SLOPE, y, GROUP + x), cast(cast(slope, np.int32), np.uint8))
            store(out, (BLOCKED, y, GROUP + x), spread(0, np.uint8, LANES))
        for k in range(ALIKE):
            for x in range(0, GROUP, LANES):
                for side in (0, GROUP + width):
                    store(out, (k, y, side + x), spread(1, np.uint8, LANES))
