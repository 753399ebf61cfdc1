"""Choosing the shortest motion where the whole picture is a repeating pattern."""

import numpy as np

from flowkit.classical.matching.descriptors import Descriptors, descriptor_at, matching_cost
from flowkit.classical.matching.patchmatch import MatchLevel
from flowkit.imageops.jit import kernel

_SEEDS, _FEWEST_SEEDS = 160, 24
_REACH = 24
_DISSENT = 0.1
"""The share of seeds that may reject the shift. A landmark or an outline makes it more."""
_STRAYING = 0.05
_LEAST_CONTRAST = 300
_SLACK = 1.1
"""A shift fits within this many times the cost of a one-pixel step, as it may be inexact."""


def _by_length(reach: int) -> np.ndarray:
    shifts = np.indices((2 * reach + 1,) * 2, np.int32).reshape(2, -1).T - reach
    return np.ascontiguousarray(shifts[np.argsort((shifts**2).sum(axis=1), kind="stable")])


_SHIFTS = _by_length(_REACH)


def shortest_shift(level: MatchLevel) -> np.ndarray | None:
    """The shortest (u, v) that fits nearly every seed as well as its match does.

    None if there is none, or if the matches already follow it.
    """
    first, second, grid, _ = level
    steps = np.arange(_SEEDS)
    i = (steps * grid.costs.shape[0]) // _SEEDS
    j = (steps * 0.618034 % 1 * grid.costs.shape[1]).astype(int)
    seeds = np.column_stack([j, i]) * grid.stride + grid.stride // 2
    limits = np.empty(_SEEDS, np.int64)
    best = _first_fit(first, second, seeds, grid.costs[i, j], _SHIFTS, limits)
    if best < 0:
        return None
    straying = np.abs(grid.offsets[i, j] - _SHIFTS[best]).max(axis=1)[limits > 0] > 3
    return _SHIFTS[best] if straying.mean() > _STRAYING else None


@kernel
def _first_fit(
    here: Descriptors,
    there: Descriptors,
    seeds: np.ndarray,
    costs: np.ndarray,
    shifts: np.ndarray,
    limits: np.ndarray,
) -> int:
    """The cheapest shift around the first that fits, or −1. Seeds without a vote get no limit."""
    voters = 0
    for n in range(len(seeds)):
        x, y, limits[n] = seeds[n, 0], seeds[n, 1], 0
        if 8 <= x < here.width - 8 and 8 <= y < here.height - 8:
            own = descriptor_at(here, y, x)
            contrast = max(
                matching_cost(own, here, y + 3, x + 3), matching_cost(own, here, y + 3, x - 3)
            )
            if contrast > 3 * costs[n] + _LEAST_CONTRAST:
                step = max(
                    matching_cost(own, here, y + 1, x + 1), matching_cost(own, here, y + 1, x - 1)
                )
                limits[n] = costs[n] + _SLACK * step
                voters += 1
    best, least, found = -1, np.inf, -1
    for k in range(len(shifts) if voters >= _FEWEST_SEEDS else 0):
        u, v = shifts[k, 0], shifts[k, 1]
        if found >= 0 and max(abs(u - shifts[found, 0]), abs(v - shifts[found, 1])) > 2:
            continue
        dissent, votes, summed = 0, 0, 0.0
        for n in range(len(seeds)):
            x, y = seeds[n, 0], seeds[n, 1]
            if limits[n] and 6 <= x + u < there.width - 6 and 6 <= y + v < there.height - 6:
                cost = matching_cost(descriptor_at(here, y, x), there, y + v, x + u)
                dissent, votes, summed = dissent + (cost > limits[n]), votes + 1, summed + cost
                if dissent > _DISSENT * voters:
                    break
        if dissent <= _DISSENT * voters and 2 * votes > voters and summed / votes < least:
            best, least, found = k, summed / votes, k if found < 0 else found
    return best
