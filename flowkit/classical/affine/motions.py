"""The families of matrices, each as the directions in which its members can change."""

import numpy as np

from flowkit.classical.settings import Motion
from flowkit.imageops.geometry import matrix_between

_ENTRY = np.eye(9).reshape(3, 3, 3, 3)
_SHIFTS = [_ENTRY[0, 2], _ENTRY[1, 2]]
_TURN, _ZOOM = _ENTRY[1, 0] - _ENTRY[0, 1], _ENTRY[0, 0] + _ENTRY[1, 1]
_SHEARS = [_ENTRY[0, 0] - _ENTRY[1, 1], _ENTRY[0, 1] + _ENTRY[1, 0]]
_GENERATORS = np.array([*_SHIFTS, _TURN, _ZOOM, *_SHEARS, _ENTRY[2, 0], _ENTRY[2, 1]])
"""A basis of the homographies' Lie algebra. Each family takes the first few."""
_POLYNOMIALS = np.hstack(
    [
        [[c, f], [a, d], [b, e], [-g, 0], [-h, -g], [0, -h]]
        for (a, b, c), (d, e, f), (g, h, _) in _GENERATORS
    ]
)
"""The flow of each generator, in the terms 1, x, y, x², xy and y²."""
PARAMETERS: dict[Motion, int] = {
    "translation": 2,
    "rigid": 3,
    "similarity": 4,
    "affine": 6,
    "homography": 8,
}


def jacobian(points: np.ndarray, count: int) -> np.ndarray:
    """(n, count, 2): how each of the first `count` generators moves (2, n) points."""
    x, y = points
    terms = np.array([np.ones_like(x), x, y, x * x, x * y, y * y])
    return (terms.T @ _POLYNOMIALS[:, : 2 * count]).reshape(-1, count, 2)


def increment(step: np.ndarray) -> np.ndarray:
    """The matrix of a small step along the first generators, exactly in their family."""
    matrix = np.eye(3) + (step @ _GENERATORS[: len(step)].reshape(-1, 9)).reshape(3, 3)
    if len(step) == PARAMETERS["rigid"]:
        matrix[:2, :2] /= np.hypot(1, step[2])
    return matrix


def closest_matrix(motion: Motion, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The family's least-squares matrix from (2, n) sources to targets."""
    if motion in ("affine", "homography"):
        weights = np.ones(sources.shape[1])
        return matrix_between(sources, targets, weights, projective=motion == "homography")
    here, there = sources[0] + 1j * sources[1], targets[0] + 1j * targets[1]
    centred = here - here.mean()
    turn = np.vdot(centred, there) if motion != "translation" else 0
    if turn:
        turn /= abs(turn) if motion == "rigid" else np.vdot(centred, centred).real
    turn = complex(turn or 1)
    shift = there.mean() - turn * here.mean()
    rows = [turn.real, 0 - turn.imag, shift.real], [turn.imag, turn.real, shift.imag], [0, 0, 1]
    return np.array(rows)
