"""Cheap flows of our own for the chooser: the backward flow turned round, and fills."""

from itertools import product

import numpy as np

from flowkit.fusion.cues import Candidates, cell_means
from flowkit.imageops.jit import kernel
from flowkit.imageops.planes import blurred, closest_marked, doubled
from flowkit.imageops.workers import Workers

DERIVED = 5
"""How many flows `with_derived` adds."""
_GAP = 8
"""In pixels: how far a known vector stands in, so that sparse flow is dense enough to judge."""
_STEEPEST = 2.5
"""In pixels a cell: a larger change of flow is a boundary, and not a surface's slope."""
_SLOPE_SIGMA = 3.0
"""In cells: slopes are averaged this widely, since a fill multiplies their noise."""
_FADING = 0.97
"""The share of its trust that carried flow keeps across a cell, so that nearer sources win."""


def completed(guess: np.ndarray, best: np.ndarray, workers: Workers) -> np.ndarray:
    """(2, H, W) flow whose NaN pixels take a known vector close by, or else the best flow's."""
    known = np.isfinite(guess[0])
    closest = closest_marked(known)
    apart = np.abs(np.array(np.divmod(closest, known.shape[1])) - np.indices(known.shape))
    filled = np.where(apart.sum(axis=0) <= _GAP, guess.reshape(2, -1).take(closest, axis=1), best)
    # The steps between repeated vectors would pass for the noise of a poor method.
    return np.where(known, guess, blurred(np.ascontiguousarray(filled), 1.0, workers))


def with_derived(given: Candidates, workers: Workers) -> tuple[Candidates, np.ndarray]:
    """Add the backward flow turned round, and the best flow carried in from each side.

    Also returns the (1, H, W) pixels on which the backward flow lands.
    """
    best, count, shape = given.flows[0], len(given.flows), given.flows.shape[2:]
    flows = np.empty((count + DERIVED, 2, *shape), np.float32)
    flows[:count] = given.flows
    covered = _invert(given.backward, best, flows[count])
    trust = cell_means(given.confidences.mean(axis=0, keepdims=True) * covered, workers)
    cells = cell_means(best, workers)
    by_y, by_x = (np.gradient(cells, axis=k) if cells.shape[k] > 1 else 0 * cells for k in (1, 2))
    smooth = (np.abs(by_y) + np.abs(by_x)).sum(axis=0) < _STEEPEST
    trust = trust * trust * np.where(smooth, np.float32(1), np.float32(0.05))
    weights = trust * smooth
    slopes = blurred(np.concatenate([by_y, by_x]) * weights, _SLOPE_SIGMA, workers)
    slopes /= blurred(weights, _SLOPE_SIGMA, workers) + np.float32(1e-3)
    for out, (axis, way) in zip(flows[count + 1 :], product((1, 2), (1, -1)), strict=True):
        planes = np.concatenate([cells, way * slopes[2 * axis - 2 : 2 * axis], trust])
        filled = _carried(planes.swapaxes(1, axis)[:, ::way].copy())
        filled = filled[:, ::way].swapaxes(1, axis).copy()
        half = doubled(filled, tuple(-(-side // 2) for side in shape), workers)
        out[:] = doubled(half, shape, workers)
    return given._replace(flows=flows), covered


@kernel
def _invert(backward: np.ndarray, forward: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Each pixel takes the surest backward vector that lands on it, else that at its own match."""
    _, height, width = forward.shape
    surest, covered = (
        np.zeros((height, width), np.float32),
        np.zeros((1, height, width), np.float32),
    )
    for y in range(height):
        for x in range(width):
            row = np.uint32(min(max(y + forward[1, y, x] + 0.5, 0), height - 1))
            column = np.uint32(min(max(x + forward[0, y, x] + 0.5, 0), width - 1))
            out[0, y, x], out[1, y, x] = -backward[0, row, column], -backward[1, row, column]
    for y in range(height):
        for x in range(width):
            u, v, sure = backward[0, y, x], backward[1, y, x], backward[2, y, x]
            if not (0 <= x + u <= width - 1 and 0 <= y + v <= height - 1):
                continue
            top, left = int(y + v), int(x + u)
            # All four pixels around the landing, so that a zoom leaves no cracks.
            for i in range(top, min(top + 2, height)):
                for j in range(left, min(left + 2, width)):
                    claim = (sure + 0.01) * (2.1 - abs(y + v - i) - abs(x + u - j))
                    if claim > surest[i, j]:
                        surest[i, j], covered[0, i, j] = claim, 1
                        out[0, i, j], out[1, i, j] = -u, -v
    return covered


@kernel
def _carried(planes: np.ndarray) -> np.ndarray:
    """The (2, h, w) flow that each cell would have by extending the trusted cells above it.

    The planes are u, v, their slopes down the rows, and the trust from 0 to 1.
    """
    _, rows, columns = planes.shape
    out, state = np.empty((2, rows, columns), np.float32), planes[:, 0].copy()
    out[:, 0], ahead = planes[:2, 0], np.empty_like(state)
    for y in range(1, rows):
        for x in range(columns):
            left, right = max(x - 1, 0), min(x + 1, columns - 1)
            a, b, c = state[4, left] + 1e-6, 2 * state[4, x] + 2e-6, state[4, right] + 1e-6
            own = planes[4, y, x] + 1e-6
            kept = _FADING * (1 - planes[4, y, x]) * (a + b + c) / 4
            for k in range(4):
                ahead[k, x] = a * state[k, left] + b * state[k, x] + c * state[k, right]
                ahead[k, x] /= a + b + c
            for k in range(2):
                out[k, y, x] = ahead[k, x] = ahead[k, x] + ahead[k + 2, x]
            for k in range(4):
                ahead[k, x] = (own * planes[k, y, x] + kept * ahead[k, x]) / (own + kept)
            ahead[4, x] = own + kept
        state, ahead = ahead, state
    return out
