"""Choosing the shortest motion where the whole picture is a repeating pattern."""

from typing import Any

import numpy as np

from flowkit.classical.affine.pyramids import Pyramid
from flowkit.classical.affine.search import MatrixSearch
from flowkit.classical.matching.descriptors import Descriptors, descriptor_at, matching_cost
from flowkit.classical.matching.patchmatch import MatchLevel, OffsetGrid
from flowkit.core.pairs import luma
from flowkit.imageops.geometry import matrix_flow
from flowkit.imageops.jit import helper, kernel
from flowkit.imageops.workers import Workers

_SAMPLES = 160
"""How many periods are tried, and at how many pixels."""
_DISSENT = 0.1
"""The share of those pixels that may not repeat. A landmark or an outline makes it more."""
_LEAST_CONTRAST = 300
"""A descriptor cost. Where a step of three pixels costs less, the picture is blank."""


def shortest_flow(first: np.ndarray, second: np.ndarray, workers: Workers) -> np.ndarray | None:
    """The (2, H, W) flow of affine mode's shortest repeat, if any matrix fits."""
    one, other = (Pyramid(luma(image)[None], None, workers) for image in (first, second))
    search = MatrixSearch(one, other, None)
    found = search.shortest_repeat(search.best("affine"), "affine")
    return found and matrix_flow(found.matrix, one.shape, workers)


def is_repeating(level: MatchLevel) -> bool:
    """Whether the picture repeats, and the offsets follow more than one of its repeats.

    Any but the shortest leaves the image somewhere, and the offsets jump there by a period.
    """
    # As u + iv, since NumPy is several times as slow on pairs of numbers.
    offsets = level.forward.offsets.astype(np.float32).view(np.complex64)[..., 0]
    jumps = np.concatenate([np.diff(offsets[::4]), np.diff(offsets.T[::4])], axis=None)
    jumps = jumps[np.abs(jumps.real) + np.abs(jumps.imag) > 4]
    periods = jumps[:: len(jumps) // _SAMPLES + 1, None].view(np.float32).astype(np.int32)
    return _repeats(level.second, level.backward, periods)


@kernel
def _repeats(image: Descriptors, grid: OffsetGrid, periods: np.ndarray) -> bool:
    """Whether, one of the periods on, nearly every seed fits as well as its match a pixel off."""
    voters, count = np.empty((_SAMPLES, 3), np.int64), 0
    for n in range(_SAMPLES):  # The golden ratio spreads them evenly.
        i, j = n * len(grid.costs) // _SAMPLES, int(n * 0.618034 % 1 * grid.costs.shape[1])
        y, x = i * grid.stride + grid.stride // 2, j * grid.stride + grid.stride // 2
        if 8 <= x < image.width - 8 and 8 <= y < image.height - 8:
            own, cost = descriptor_at(image, y, x), grid.costs[i, j]
            if _step_cost(own, image, y, x, 3) > 3 * cost + _LEAST_CONTRAST:
                voters[count, 0], voters[count, 1] = y, x
                voters[count, 2], count = cost + _step_cost(own, image, y, x, 1), count + 1
    for k in range(len(periods)):
        dissent, votes = 0, 0
        for n in range(count):
            y, x = voters[n, 0] + periods[k, 1], voters[n, 1] + periods[k, 0]
            if 6 <= x < image.width - 6 and 6 <= y < image.height - 6:
                own = descriptor_at(image, voters[n, 0], voters[n, 1])
                dissent, votes = (
                    dissent + (matching_cost(own, image, y, x) > voters[n, 2]),
                    votes + 1,
                )
                if dissent > _DISSENT * count:
                    break
        if dissent <= _DISSENT * votes and 2 * votes > max(count, _SAMPLES // 5):
            return True
    return False


@helper
def _step_cost(own: Any, image: Descriptors, y: int, x: int, step: int) -> int:
    left = matching_cost(own, image, y + step, x - step)
    return max(left, matching_cost(own, image, y + step, x + step))
