"""The step of one matrix that most blocks ask for: RANSAC, then reweighted least squares.

A step holds a weight for each generator of the family. `jacobians` is (n, generators, 2): how each
of them moves each block.
"""

from typing import Any

import numpy as np

from flowkit.imageops.jit import helper, kernel

_CLOSE = 0.3
"""A block that would still move by this many pixels has half its vote."""
_OUTLIER_SCALE, _TYPICAL = 5.0, 0.3
"""Weights fall off at this many times the error that this share of the votes stays within."""


@kernel
def spread(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
    """The area over which weighted points lie, up to a factor."""
    count, mx, my, xx, xy, yy = 1e-30, 0.0, 0.0, 0.0, 0.0, 0.0
    for i in range(len(weights)):
        wx, wy = weights[i] * x[i], weights[i] * y[i]
        count, mx, my = count + weights[i], mx + wx, my + wy
        xx, xy, yy = xx + wx * x[i], xy + wx * y[i], yy + wy * y[i]
    xx, xy, yy = xx - mx * mx / count, xy - mx * my / count, yy - my * my / count
    return np.sqrt(abs(xx * yy - xy * xy)) / count


@kernel
def support(x: np.ndarray, y: np.ndarray, votes: np.ndarray) -> float:
    """Votes count for more when they lie far apart, as a background's do and an object's do not."""
    count = 0.0
    for vote in votes:
        count += vote
    return count * spread(x, y, votes) ** 1.25


@kernel
def remaining(blocks: np.ndarray, jacobians: np.ndarray, step: np.ndarray, out: np.ndarray) -> None:
    """For each block after a step, as rows of `out`: the squared length of the shift that it would
    still make alone, its vote, that shift's squared error beside its noise, and its descent."""
    for i in range(len(blocks)):
        block, u, v = blocks[i], 0.0, 0.0
        for k in range(len(step)):
            u, v = u + step[k] * jacobians[i, k, 0], v + step[k] * jacobians[i, k, 1]
        descent_x = block.descent_x - block.xx * u - block.xy * v
        descent_y = block.descent_y - block.xy * u - block.yy * v
        hold = 0.02 * abs(block.xx + block.yy) + 1e-12  # Along a direction that it cannot see.
        xx, yy = block.xx + hold, block.yy + hold
        scale = 1 / (xx * yy - block.xy**2)
        u, v = (
            (yy * descent_x - block.xy * descent_y) * scale,
            (xx * descent_y - block.xy * descent_x) * scale,
        )
        out[0, i] = u * u + v * v
        out[1, i] = block.vote * _CLOSE**2 / (_CLOSE**2 + out[0, i])
        out[2, i] = block.precision * abs(u * descent_x + v * descent_y)
        out[3, i], out[4, i] = descent_x, descent_y


@kernel
def majority_step(
    blocks: np.ndarray, points: np.ndarray, jacobians: np.ndarray, samples: np.ndarray
) -> np.ndarray:
    """Of the steps that each row of `samples` asks for, the one with the most support."""
    count = jacobians.shape[1]
    system, left = np.empty((count, count + 1)), np.empty((5, len(blocks)))
    best, most = np.empty(count), -1.0
    best[:] = 0
    for trial in range(len(samples)):
        system[:] = 0
        for i in samples[trial, : samples.shape[1] if trial else 0]:  # The first is no step.
            _add(blocks[i], jacobians, i, 1.0, system)
        step = _solved(system, 1e-4)
        remaining(blocks, jacobians, step, left)
        score = support(points[0], points[1], left[1])
        if score > most:
            best, most = step, score
    return best


def robust_step(
    blocks: np.ndarray, jacobians: np.ndarray, step: np.ndarray, rough: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From `step`, with Geman and McClure's weights. Also those, and the augmented equations.

    In a `rough` step, a few clean blocks, such as a caption's, cannot outweigh many noisy ones.
    """
    left, precision = np.empty((5, len(blocks))), blocks["precision"]
    precision = np.minimum(
        precision, _typical(precision, blocks["vote"], 0.5) * (1 if rough else 8)
    )
    for _ in range(2):
        remaining(blocks, jacobians, step, left)
        scale = _OUTLIER_SCALE**2 * _typical(left[2], blocks["vote"], _TYPICAL) + 1
        weights = precision / (1 + left[2] / scale) ** 2
        system = normal_equations(blocks, jacobians, weights)
        step = _solved(system.copy(), 1e-9)
    return step, weights, system


def _typical(values: np.ndarray, votes: np.ndarray, share: float) -> float:
    """The value that a share of the votes stays within."""
    order = values.argsort()
    rising = votes[order].cumsum()
    return values[order[rising.searchsorted(share * rising[-1])]]


@kernel
def normal_equations(blocks: np.ndarray, jacobians: np.ndarray, weights: np.ndarray) -> np.ndarray:
    system = np.empty((jacobians.shape[1], jacobians.shape[1] + 1))
    system[:] = 0
    for i in range(len(blocks)):
        _add(blocks[i], jacobians, i, weights[i], system)
    return system


@helper
def _add(block: Any, jacobians: np.ndarray, i: int, weight: float, system: np.ndarray) -> None:
    """One block's part of the normal equations, whose last column is their right side."""
    count = len(system)
    for k in range(count):
        u, v = weight * jacobians[i, k, 0], weight * jacobians[i, k, 1]
        system[k, count] += u * block.descent_x + v * block.descent_y
        u, v = u * block.xx + v * block.xy, u * block.xy + v * block.yy
        for j in range(count):
            system[k, j] += u * jacobians[i, j, 0] + v * jacobians[i, j, 1]


@kernel
def _solved(system: np.ndarray, damping: float) -> np.ndarray:
    """By Gauss–Jordan elimination, in place. Numba's own solver would load SciPy's LAPACK."""
    count, trace = len(system), 0.0
    for k in range(count):
        trace += abs(system[k, k])
    step = np.empty(count)
    for k in range(count):
        system[k, k] += damping * trace + 1e-30
    for k in range(count):
        for row in range(count):
            factor = system[row, k] / system[k, k] if row != k else 0.0
            for column in range(k, count + 1):
                system[row, column] -= factor * system[k, column]
    for k in range(count):
        step[k] = system[k, count] / system[k, k]
    return step
