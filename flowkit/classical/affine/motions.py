"""The families of matrices, each as the directions in which its members can change."""

import numpy as np

from flowkit.classical.settings import Motion
from flowkit.imageops.geometry import matrix_between

_GENERATORS = np.array(
    [
        [[0, 0, 1], [0, 0, 0], [0, 0, 0]],
        [[0, 0, 0], [0, 0, 1], [0, 0, 0]],
        [[0, -1, 0], [1, 0, 0], [0, 0, 0]],
        [[1, 0, 0], [0, 1, 0], [0, 0, 0]],
        [[1, 0, 0], [0, -1, 0], [0, 0, 0]],
        [[0, 1, 0], [1, 0, 0], [0, 0, 0]],
        *np.eye(9)[6:8].reshape(2, 3, 3),
    ]
)
"""Two shifts, rotation, zoom, two shears and perspective. Each family takes the first few."""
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
"""How many generators each family takes."""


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
    rotation = np.vdot(centred, there) if motion != "translation" else 0
    if rotation:
        rotation /= abs(rotation) if motion == "rigid" else np.vdot(centred, centred).real
    rotation = complex(rotation or 1)
    shift = there.mean() - rotation * here.mean()
    rows = (
        [rotation.real, 0 - rotation.imag, shift.real],
        [rotation.imag, rotation.real, shift.imag],
        [0, 0, 1],
    )
    return np.array(rows)
