"""The steps on the shared affine motion A. Pixels outside the overlap take no part."""

import numpy as np

from flowkit.filterflow.model.frank_wolfe import slack
from flowkit.filterflow.model.problem import Problem, normalising
from flowkit.imageops.jit import kernel
from flowkit.imageops.simd import read, total, write
from flowkit.imageops.workers import Workers


def share(problem: Problem, matrix: np.ndarray) -> None:
    """Set A and every Aᵢ to a 3×3 matrix that gives positions."""
    motion = (matrix - np.eye(3))[:2] @ np.linalg.inv(normalising(problem.visible.shape))
    problem.field[:] = problem.consensus[:] = np.pad(motion, ((0, 0), (0, 1))).ravel()


def shared_matrix(problem: Problem) -> np.ndarray:
    """The inverse of `share`."""
    motion = problem.consensus.reshape(2, 4)[:, :3] @ normalising(problem.visible.shape)
    return np.eye(3) + np.pad(motion, ((0, 1), (0, 0)))


def average(problem: Problem) -> None:
    """A becomes the mean of the Aᵢ, each weighted by its link to A."""
    links = problem.field_links[..., 0]
    weights = links if links.any() else problem.visible
    if mass := weights.sum():
        problem.consensus[:] = (weights[:, None] @ problem.field).sum(axis=(0, 1)) / mass


def shift_together(problem: Problem, workers: Workers) -> None:
    """Add to A and every Aᵢ the one motion that most lowers the coupling term.

    No other term changes. By averaging alone, A's linear part takes hundreds of epochs to settle.
    """
    height = len(problem.visible)
    sums = np.zeros((height, 3, 5))
    workers.run(_normal_equations, height, problem, sums)
    normal, slacks = np.hsplit(sums.sum(axis=0), [3])
    shift = np.zeros((2, 4), np.float32)
    shift[:, :3] = np.linalg.lstsq(normal, -slacks)[0].T
    workers.run(_shift, height, problem, shift.ravel())
    problem.consensus[:] += shift.ravel()


@kernel
def _normal_equations(problem: Problem, out: np.ndarray, start: int, stop: int) -> None:
    """For each row, Σ λᵢ pᵢ (pᵢ, Aᵢpᵢ − m̄ᵢ)ᵀ."""
    for y in range(start, stop):
        for x in range(problem.visible.shape[1]):
            weight = np.float64(problem.visible[y, x] * problem.couplings[y, x])
            u, v = slack(problem, y, x)
            terms = problem.coordinates[0, x], problem.coordinates[1, y], np.float32(1), u, v
            for i in range(3):
                for j in range(5):
                    out[y, i, j] += weight * terms[i] * terms[j]


@kernel
def _shift(problem: Problem, shift: np.ndarray, start: int, stop: int) -> None:
    """A motion that would leave the ball stops on its surface."""
    for y in range(start, stop):
        for x in range(problem.visible.shape[1]):
            motion = (
                read(problem.field, (y, x, 0), 8) + read(shift, (0,), 8) * problem.visible[y, x]
            )
            excess = max(np.sqrt(total(motion * motion)) / problem.bound, np.float32(1))
            write(problem.field, (y, x, 0), motion / excess)
