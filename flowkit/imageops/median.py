"""Median filters for flow."""

from typing import Any

import numpy as np

from flowkit.imageops.jit import Workers, helper, kernel
from flowkit.imageops.simd import LANES, greatest, load, read, spread, store, where, write

_COLOUR_SCALE = 0.06
_PRECISION = 0.01


def median(planes: np.ndarray, out: np.ndarray, workers: Workers) -> None:
    """The median of five along columns, then along rows."""
    workers.run(_median, planes.shape[1], planes, out, least=48)


def weighted_median(
    flow: np.ndarray,
    slopes: np.ndarray,
    guide: np.ndarray,
    trust: np.ndarray,
    radius: int,
    step: int,
    workers: Workers,
) -> np.ndarray:
    """Give each pixel the median of what trusted neighbours of its colour predict for it.

    Neighbours lie `step` pixels apart, up to `radius` of them each way. `slopes` holds an x and a
    y slope for each plane of `flow`.
    """
    out = np.empty_like(flow)
    arguments = flow, slopes, guide, trust, radius, step, out
    workers.run(_weighted_median, flow.shape[1], *arguments, pieces=8)
    return out


@helper
def _middle_of_five(planes: np.ndarray, c: int, y: int, x: int, dy: int, dx: int) -> Any:
    a, b = load(planes, (c, y - 2 * dy, x - 2 * dx)), load(planes, (c, y - dy, x - dx))
    d, e = load(planes, (c, y + 2 * dy, x + 2 * dx)), load(planes, (c, y + dy, x + dx))
    low, high = max(min(a, b), min(d, e)), min(max(a, b), max(d, e))
    return max(min(low, high), min(max(low, high), load(planes, (c, y, x))))


@kernel
def _median(planes: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    width = planes.shape[2]
    row = np.empty((1, 1, width), np.float32)
    for c in range(len(planes)):
        for y in range(start, stop):
            for x in range(0, width, LANES):
                store(row, (0, 0, x), _middle_of_five(planes, c, y, x, 1, 0))
            for x in range(0, width, LANES):
                store(out, (c, y, x), _middle_of_five(row, 0, 0, x, 0, 1))


@kernel
def _weighted_median(
    flow: np.ndarray,
    slopes: np.ndarray,
    guide: np.ndarray,
    trust: np.ndarray,
    radius: int,
    step: int,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Bisection on the value needs no sorting, so it works on a vector of pixels at once."""
    channels, _, width = guide.shape
    reach, count = radius * step, (2 * radius + 1) ** 2
    values, weights = np.empty((count, LANES), np.float32), np.empty((count, LANES), np.float32)
    offsets = [
        (dy, dx) for dy in range(-reach, reach + 1, step) for dx in range(-reach, reach + 1, step)
    ]
    green, blue = channels // 2, channels - 1
    for y in range(start, stop):
        for x in range(0, width, LANES):
            own = load(guide, (0, y, x)), load(guide, (green, y, x)), load(guide, (blue, y, x))
            half = spread(0, np.float32, LANES)
            for n, (dy, dx) in enumerate(offsets):
                d0 = load(guide, (0, y + dy, x + dx)) - own[0]
                d1 = load(guide, (green, y + dy, x + dx)) - own[1]
                d2 = load(guide, (blue, y + dy, x + dx)) - own[2]
                unlike = 1 + (d0 * d0 + d1 * d1 + d2 * d2) * (1 / (3 * _COLOUR_SCALE**2))
                weight = load(trust, (y + dy, x + dx)) / (unlike * unlike)
                write(weights, (n, 0), weight)
                half += weight * 0.5
            for c in range(len(flow)):
                by_x, by_y = load(slopes, (2 * c, y, x)), load(slopes, (2 * c + 1, y, x))
                low = high = load(flow, (c, y, x))
                for n, (dy, dx) in enumerate(offsets):
                    value = load(flow, (c, y + dy, x + dx)) - by_x * dx - by_y * dy
                    write(values, (n, 0), value)
                    low, high = min(low, value), max(high, value)
                gap = greatest(high - low)
                while _PRECISION < gap < np.inf:
                    middle, below = (low + high) * 0.5, spread(0, np.float32, LANES)
                    for n in range(count):
                        counted = read(values, (n, 0), LANES) <= middle
                        below += where(counted, read(weights, (n, 0), LANES), 0)
                    low, high = where(below < half, middle, low), where(below < half, high, middle)
                    gap /= 2
                store(out, (c, y, x), (low + high) * 0.5)
