"""Each pixel's disparity, as its neighbours of the same colour vote on it."""

import numpy as np

from flowkit.imageops.jit import Workers, kernel
from flowkit.imageops.simd import LANES, greatest, load, read, spread, store, where, write

_COLOUR_SCALE = 0.06
_PRECISION = 0.5
_NEAR = 1.5
"""Votes this close to the weighted median are averaged, which steadies it between whole pixels."""


def vote(
    disparity: np.ndarray,
    slopes: np.ndarray,
    guide: np.ndarray,
    trust: np.ndarray,
    offsets: np.ndarray,
    workers: Workers,
) -> np.ndarray:
    """(3, H, W): the outcome, the share of the votes near it, and those votes' variance.

    The voters lie at (n, 2) `offsets` y, x, and vote for their own disparity less the pixel's
    (2, H, W) `slopes`.
    """
    out = np.empty((3, *disparity.shape), np.float32)
    arguments = disparity, slopes, guide, trust, offsets, _COLOUR_SCALE, _NEAR, out
    workers.run(_vote, len(disparity), *arguments, pieces=8)
    return out


@kernel
def _vote(
    disparity: np.ndarray,
    slopes: np.ndarray,
    guide: np.ndarray,
    trust: np.ndarray,
    offsets: np.ndarray,
    scale: float,
    near: float,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    (channels, _, width), count = guide.shape, len(offsets)
    votes, zero = np.empty((count, 2, LANES), np.float32), spread(0, np.float32, LANES)
    for y in range(start, stop):
        for x in range(0, width, LANES):
            by_x, by_y = load(slopes, (0, y, x)), load(slopes, (1, y, x))
            red, green = load(guide, (0, y, x)), load(guide, (channels // 2, y, x))
            blue, electorate = load(guide, (channels - 1, y, x)), zero
            low = high = load(disparity, (y, x))
            for n in range(count):
                dy, dx = offsets[n, 0], offsets[n, 1]
                change = load(guide, (0, y + dy, x + dx)) - red
                distance = change * change
                if channels > 1:
                    change = load(guide, (1, y + dy, x + dx)) - green
                    distance += change * change
                    change = load(guide, (2, y + dy, x + dx)) - blue
                    distance += change * change
                unlike = 1 + distance * (1 / (channels * scale**2))
                weight = load(trust, (y + dy, x + dx)) / (unlike * unlike)
                value = load(disparity, (y + dy, x + dx)) - by_x * dx - by_y * dy
                write(votes, (n, 0, 0), value)
                write(votes, (n, 1, 0), weight)
                electorate, low, high = electorate + weight, min(low, value), max(high, value)
            for _ in range(int(np.log2(1 + greatest(high - low) / _PRECISION))):
                middle, excess = (low + high) * 0.5, electorate * -0.5
                for n in range(count):
                    counted = read(votes, (n, 0, 0), LANES) <= middle
                    excess = where(counted, excess + read(votes, (n, 1, 0), LANES), excess)
                low, high = where(excess < 0, middle, low), where(excess < 0, high, middle)
            middle, weights, first, second = (low + high) * 0.5, zero + 1e-20, zero, zero
            for n in range(count):
                miss = read(votes, (n, 0, 0), LANES) - middle
                weight = where(abs(miss) < near, read(votes, (n, 1, 0), LANES), 0)
                weights, first = weights + weight, first + weight * miss
                second += weight * miss * miss
            mean = first / weights
            store(out, (0, y, x), middle + mean)
            store(out, (1, y, x), weights / electorate)
            store(out, (2, y, x), second / weights - mean * mean)
