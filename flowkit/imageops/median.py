"""Median filters for flow."""

from typing import Any

import numpy as np

from flowkit.imageops.jit import helper, kernel
from flowkit.imageops.simd import LANES, greatest, load, read, spread, store, where, write
from flowkit.imageops.workers import Workers

_COLOUR_SCALE = 0.06
"""Of the range. A neighbour whose colour differs by this much has a quarter of its weight."""
_PRECISION = 0.005
"""Pixels: how closely a median is bracketed, which is below the error of any flow."""


def median(planes: np.ndarray, out: np.ndarray, workers: Workers) -> None:
    """The median of five along columns, then along rows."""
    workers.run(_median, planes.shape[1], planes, out, least=48)


def weighted_median(
    flow: np.ndarray,
    jacobian: np.ndarray,
    guide: np.ndarray,
    trust: np.ndarray,
    radius: int,
    step: float,
    workers: Workers,
    near: float = 0.0,
) -> np.ndarray:
    """Give each pixel the median of what trusted neighbours of its colour predict for it.

    Neighbours lie `step` pixels apart, up to `radius` of them each way. `jacobian` holds an x and a
    y derivative for each plane of `flow`. With `near`, each plane gives three: the mean of the
    predictions that lie so near their median, their share of the weight, and their variance.
    """
    out = np.empty((len(flow) * (3 if near else 1), *flow.shape[1:]), np.float32)
    offsets = np.rint(step * (np.argwhere(np.ones((2 * radius + 1,) * 2)) - radius))
    arguments = (
        flow,
        jacobian,
        guide,
        trust,
        offsets.astype(np.int64, order="C"),
        np.float32(near),
        out,
    )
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
    jacobian: np.ndarray,
    guide: np.ndarray,
    trust: np.ndarray,
    offsets: np.ndarray,
    near: float,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Bisection on the value needs no sorting, so it works on a vector of pixels at once."""
    (channels, _, width), count, zero = guide.shape, len(offsets), spread(0, np.float32, LANES)
    values, weights = np.empty((count, LANES), np.float32), np.empty((count, LANES), np.float32)
    for y in range(start, stop):
        for x in range(0, width, LANES):
            red, green = load(guide, (0, y, x)), load(guide, (channels // 2, y, x))
            blue, whole = load(guide, (channels - 1, y, x)), zero
            for n in range(count):
                i, j = y + offsets[n, 0], x + offsets[n, 1]
                change = load(guide, (0, i, j)) - red
                distance = change * change
                if channels > 1:
                    one, other = load(guide, (1, i, j)) - green, load(guide, (2, i, j)) - blue
                    distance += one * one + other * other
                unlike = 1 + distance * (1 / (channels * _COLOUR_SCALE**2))
                weight = load(trust, (i, j)) / (unlike * unlike)
                write(weights, (n, 0), weight)
                whole += weight
            for c in range(len(flow)):
                by_x, by_y = load(jacobian, (2 * c, y, x)), load(jacobian, (2 * c + 1, y, x))
                low = high = load(flow, (c, y, x))
                for n in range(count):
                    dy, dx = offsets[n, 0], offsets[n, 1]
                    value = load(flow, (c, y + dy, x + dx)) - by_x * dx - by_y * dy
                    write(values, (n, 0), value)
                    low, high = min(low, value), max(high, value)
                halvings = np.log2(1 + greatest(high - low) / max(near / 3, _PRECISION))
                for _ in range(int(halvings) if halvings < np.inf else 0):
                    middle, excess = (low + high) * 0.5, whole * -0.5
                    for n in range(count):
                        counted = read(values, (n, 0), LANES) <= middle
                        excess = where(counted, excess + read(weights, (n, 0), LANES), excess)
                    low, high = where(excess < 0, middle, low), where(excess < 0, high, middle)
                middle, kept, first, second = (low + high) * 0.5, zero + 1e-20, zero, zero
                if not near:
                    store(out, (c, y, x), middle)
                    continue
                for n in range(count):
                    miss = read(values, (n, 0), LANES) - middle
                    weight = where(abs(miss) < near, read(weights, (n, 0), LANES), 0)
                    kept, first = kept + weight, first + weight * miss
                    second += weight * miss * miss
                mean = first / kept
                store(out, (3 * c, y, x), middle + mean)
                store(out, (3 * c + 1, y, x), kept / whole)
                store(out, (3 * c + 2, y, x), second / kept - mean * mean)
