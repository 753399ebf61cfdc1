"""Between global matrices and flow.

A matrix sends (x, y, 1) in the first image to the second. It is 3×3, or 2×3 when it is affine.
"""

import numpy as np

from flowkit.imageops.jit import kernel
from flowkit.imageops.workers import SERIAL, Workers

_FIT_SAMPLES = 4096
"""Pixels that a matrix is fitted to: enough for a hundredth of the flow's noise."""
_LEAST_MISS = 0.01
"""Pixels added to the scale of misses, so that exact matches do not divide by zero."""
HORIZON = 1e-4
"""The least divisor of a homography. Points beyond its horizon land far away, but finitely."""


def square(matrix: np.ndarray) -> np.ndarray:
    """A 2×3 or 3×3 matrix as 3×3 float64."""
    return np.vstack([matrix, np.eye(3)[len(matrix) :]])


def projected(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Where (…, 3, 3) matrices send (2, n) points, as (…, 2, n)."""
    mapped = matrix[..., :2] @ points + matrix[..., 2:]
    return mapped[..., :2, :] / np.maximum(mapped[..., 2:, :], HORIZON)


def resizing(factor: float) -> np.ndarray:
    """The matrix from an image to its copy that is `factor` times as large."""
    shift = (factor - 1) / 2
    return np.array([[factor, 0, shift], [0, factor, shift], [0, 0, 1]])


def matrix_flow(
    matrix: np.ndarray, shape: tuple[int, ...], workers: Workers | None = None
) -> np.ndarray:
    """The (2, H, W) float32 flow of a matrix."""
    flow = np.empty((2, *shape), np.float32)
    (workers or SERIAL).run(_flow_of, shape[0], square(matrix), flow, least=48)
    return flow


def fitted_matrix(flow: np.ndarray, *, projective: bool = False) -> np.ndarray:
    """The affine map, or homography, that most of (2, H, W) flow follows. NaN is unknown."""
    known = np.flatnonzero(np.isfinite(flow[0]))
    count = min(len(known), _FIT_SAMPLES)
    # A regular stride could fall on one column.
    y, x = np.divmod(np.random.default_rng(0).choice(known, count, replace=False), flow.shape[2])
    sources = np.array([x, y], np.float64)
    return robust_matrix(sources, sources + flow[:, y, x], projective=projective)[0]


def robust_matrix(
    sources: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | float = 1.0,
    *,
    rounds: int = 12,
    projective: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """The affine map, or homography, that most (2, n) matches follow, and each one's miss.

    Least squares are reweighted after Geman and McClure, on the scale of the median miss.
    """
    misses = np.zeros(sources.shape[1])
    for _ in range(rounds):
        robust = weights / (1 + (misses / (np.median(misses) + _LEAST_MISS)) ** 2) ** 2
        matrix = matrix_between(sources, targets, robust, projective=projective)
        misses = np.hypot(*(projected(matrix, sources) - targets))
    return matrix, misses


def matrix_between(
    sources: np.ndarray, targets: np.ndarray, weights: np.ndarray, *, projective: bool = False
) -> np.ndarray:
    """The least-squares affine map, or homography, from (2, n) sources to targets.

    This is the direct linear transform on centred and scaled points (Hartley). What the points
    leave open, as when they lie on a line, stays as in a plain shift.
    """
    shares = weights / weights.sum()
    here, there = (sources @ shares)[:, None], (targets @ shares)[:, None]
    size = np.sqrt(((sources - here) ** 2).sum(axis=0) @ shares) + 1
    points, landed = (sources - here) / size, (targets - there) / size
    design = np.zeros((8 if projective else 6, *points.shape))
    design[0:2, 0] = design[3:5, 1] = points
    design[2, 0] = design[5, 1] = 1
    if projective:
        design[6:] = -points[:, None] * landed
    weighted, design = (design * shares).reshape(len(design), -1), design.reshape(len(design), -1)
    entries = np.linalg.lstsq(weighted @ design.T, weighted @ (landed - points).ravel(), 1e-12)[0]
    centred = np.eye(3) + np.pad(entries, (0, 9 - len(entries))).reshape(3, 3)
    into, out_of = (square(np.hstack([np.eye(2) * size, centre])) for centre in (here, there))
    return out_of @ centred @ np.linalg.inv(into)


@kernel
def _flow_of(matrix: np.ndarray, flow: np.ndarray, start: int, stop: int) -> None:
    (a, b, c), (d, e, f), (g, h, i) = matrix[0], matrix[1], matrix[2]
    for y in range(start, stop):
        u, v = flow[0, y], flow[1, y]
        for x in range(len(u)):
            scale = 1 / max(g * x + (h * y + i), HORIZON)
            u[x] = (a * x + (b * y + c)) * scale - x
            v[x] = (d * x + (e * y + f)) * scale - y
