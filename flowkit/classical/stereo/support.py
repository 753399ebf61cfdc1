"""Support points, after ELAS (Geiger, Roser and Urtasun, 2010): sparse matches along whole rows.

Nothing limits their disparity, so they find a small object however near it is.
"""

from typing import Any, NamedTuple

import numpy as np

from flowkit.classical.stereo.census import BLOCKED, GROUP, WIDE
from flowkit.classical.stereo.consistency import drop_speckles
from flowkit.imageops.jit import helper, kernel
from flowkit.imageops.simd import (
    cast,
    count_bits,
    least,
    ramp,
    read,
    spread,
    where,
    write,
)
from flowkit.imageops.workers import Workers

_STRIDE, _SPACING = 3, 3
"""Pixels between seeds, and between the nine census codes that describe one."""
_SMALLEST_PATCH, _LARGE_PATCH = 4, 25
"""Seeds: in a patch that is more than chance, and in one of the main surfaces."""
_FEWEST_UNIQUE, _MAIN_SHARE = 0.25, 0.6
"""Shares of the points: with fewer unique ones the scene repeats, and with more on large patches
those alone set the range."""
_USUAL_SPREAD = 0.15
"""Chance matches scatter over the whole row, and real ones over about this share of it."""
_SHARPNESS = 12
"""Costs are differing bits, of 216. A seed has texture if a miss by two pixels adds this many."""
_LEAST_MARGIN, _MARGIN_SHARE = 8, 0.2
"""The bits, plus the share of its cost, by which a unique match beats its rival."""
_MOST_REPEAT_COST = 45
"""Bits. A costlier match with rivals is no repeat, but no match at all."""
_BLANK, _UNMATCHED, _REPEATED, _UNIQUE = range(4)
"""The kinds of seed."""


class Support(NamedTuple):
    """One entry for each point, in the pixels of the full-size left image."""

    x: np.ndarray
    y: np.ndarray
    disparity: np.ndarray
    unique: np.ndarray
    """False on a repeating pattern, where the disparity is the least one that fits."""
    main: np.ndarray
    """Whether it lies on one of the large surfaces, where false matches are rare."""
    repeating: bool
    """Whether most of the scene is such a pattern."""
    share: float
    """Of the seeds with texture, those that became points of a usual disparity."""
    scale: int
    """The size of the pixels in which they were found."""


def support_points(left: np.ndarray, right: np.ndarray, scale: int, workers: Workers) -> Support:
    """From the census of two images that were reduced `scale` times."""
    _, height, padded = left.shape
    shape = height // _STRIDE, (padded - 2 * GROUP) // _STRIDE
    disparity, kinds = np.empty(shape, np.float32), np.empty(shape, np.uint8)
    workers.run(_match_seeds, shape[0], left, right, disparity, kinds, least=8)
    kept = kinds >= _REPEATED
    drop_speckles(disparity, kept, _SMALLEST_PATCH)
    y, x = ((index * _STRIDE + _STRIDE // 2) * scale for index in np.nonzero(kept))
    large, unique = kept.copy(), kinds[kept] == _UNIQUE
    drop_speckles(disparity, large, _LARGE_PATCH)
    repeating = bool(unique.sum() < _FEWEST_UNIQUE * len(x))
    main = unique != repeating
    if (main & large[kept]).sum() > _MAIN_SHARE * main.sum():
        main &= large[kept]
    found = disparity[kept]
    usual = np.abs(found - np.median(found if len(x) else 0)) < _USUAL_SPREAD * (padded - 2 * GROUP)
    share = float(np.count_nonzero(usual) / (np.count_nonzero(kinds) or 1))
    return Support(x, y, found * scale, unique, main, repeating, share, scale)


@helper
def _costs_along_row(left: Any, right: Any, y: int, x: int, costs: Any) -> None:
    _, height, padded = left.shape
    width = padded - 2 * GROUP
    for n in range(9):
        row, shift = min(max(y + (n // 3 - 1) * _SPACING, 0), height - 1), (n % 3 - 1) * _SPACING
        own = np.uint64(row), np.uint64(GROUP + x + shift)
        a, b, c = left[(WIDE, *own)], left[(WIDE + 1, *own)], left[(WIDE + 2, *own)]
        for to_x in range(0, width, GROUP):
            at = GROUP + to_x + shift
            cost = count_bits(read(right, (WIDE, row, at), GROUP) ^ a)
            cost += count_bits(read(right, (WIDE + 1, row, at), GROUP) ^ b)
            cost += count_bits(read(right, (WIDE + 2, row, at), GROUP) ^ c)
            write(costs, (to_x,), cost + read(costs, (to_x,), GROUP) if n else cost)
    for to_x in range(0, width, GROUP):
        blocked = read(right, (BLOCKED, y, GROUP + to_x), GROUP) > 0
        write(costs, (to_x,), where(blocked, 255, read(costs, (to_x,), GROUP)))


@helper
def _best_and_rival(costs: Any, width: int) -> tuple[int, Any]:
    """Where the least cost is, and the least cost over two pixels from there."""
    best, lowest_key = 0, 1 << 16
    for x in range(0, width, GROUP):
        keys = cast(read(costs, (x,), GROUP), np.uint16) << 6 | ramp(np.uint16, GROUP)
        key: Any = np.int64(least(keys))
        if key | 63 < lowest_key:
            best, lowest_key = x + (key & 63), key
    rival = spread(255, np.uint8, GROUP)
    for x in range(0, width, GROUP):
        apart = ramp(np.uint16, GROUP) + (x + 2 - best) > 4
        rival = where(apart, min(rival, read(costs, (x,), GROUP)), rival)
    return best, np.int64(least(rival))


@helper
def _beside(costs: Any, width: int, x: int, distance: int) -> tuple[Any, Any]:
    return np.int64(costs[max(x - distance, 0)]), np.int64(costs[min(x + distance, width - 1)])


@helper
def _first_repeat(costs: Any, width: int, x: int, best: int) -> int:
    """The dip of least disparity from about zero, of those that fit as the best does a pixel off.

    A period is seldom a whole number of pixels, so some far repeat usually fits best by chance.
    """
    limit = (costs[best] + max(_beside(costs, width, best, 1))) // 2 + _LEAST_MARGIN
    for to_x in range(min(x + 1, width - 1), -1, -1):
        if costs[to_x] <= limit and costs[to_x] <= min(_beside(costs, width, to_x, 1)):
            return to_x
    return best


@kernel
def _match_seeds(
    left: np.ndarray,
    right: np.ndarray,
    disparity: np.ndarray,
    kinds: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Of the seeds that claim one place in the right image, only the best one's surface stays."""
    width, columns = left.shape[2] - 2 * GROUP, kinds.shape[1]
    costs, own_costs = np.empty(width + GROUP, np.uint8), np.empty(columns, np.int64)
    targets, claims = np.empty(columns, np.int64), np.empty(width // _STRIDE + 1, np.int64)
    for i in range(start, stop):
        y = i * _STRIDE + _STRIDE // 2
        for j in range(len(claims)):
            claims[j] = -1
        for j in range(columns):
            x = j * _STRIDE + _STRIDE // 2
            _costs_along_row(left, right, y, x, costs)
            best, rival = _best_and_rival(costs, width)
            cost, kind = np.int64(costs[best]), _UNMATCHED
            if (
                left[BLOCKED, y, GROUP + x]
                or min(_beside(costs, width, best, 2)) < cost + _SHARPNESS
            ):
                kind = _BLANK
            elif rival - cost > _LEAST_MARGIN + _MARGIN_SHARE * cost:
                kind = _UNIQUE
            elif cost < _MOST_REPEAT_COST:
                kind, best = _REPEATED, _first_repeat(costs, width, x, best)
            before, after = _beside(costs, width, best, 1)
            shift = 0.5 * (before - after) / max(max(before, after) - costs[best], 1)
            disparity[i, j], kinds[i, j] = x - best - min(max(shift, -0.5), 0.5), kind
            targets[j], own_costs[j] = best // _STRIDE, cost
            if kind == _UNIQUE and (claims[targets[j]] < 0 or cost < own_costs[claims[targets[j]]]):
                claims[targets[j]] = j
        for j in range(columns):
            if kinds[i, j] == _UNIQUE and abs(claims[targets[j]] - j) > 1:
                kinds[i, j] = _UNMATCHED
