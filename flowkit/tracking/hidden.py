"""Where hidden points are likely to be."""

import numpy as np
from scipy.spatial import KDTree

_NEIGHBOURS, _MOST_GUIDES = 24, 2000
"""Visible points that guide each hidden one, and that those are chosen among."""
_CELL = 8
"""Pixels. Hidden points this close share one fit, which a dense field needs for speed."""
_SPREAD = 20.0
"""Pixels. Guides within this count alike, and must spread wider than this to show a rotation."""
_APART = 0.25
"""Frame heights. Points whose travels differ by more are likely to lie on different things."""
_RETURN = 0.1
"""The share of the way, in each frame, back to its first place among its guides."""


def guessed(
    start: np.ndarray,
    before: np.ndarray,
    after: np.ndarray,
    velocities: np.ndarray,
    visible: np.ndarray,
    lost: np.ndarray,
    height: int,
) -> np.ndarray:
    """The next positions of the `lost` points, by moving least squares (Schaefer and others, 2006).

    They follow the `visible` points that lay near them at the `start` and moved as they did, or
    else their own velocity. All arrays are (N, 2), but for the two masks.
    """
    guides = np.flatnonzero(visible & np.isfinite(start[:, 0]))
    coasting = before[lost] + velocities[lost]
    if not len(guides):
        return coasting
    guides = guides[np.linspace(0, len(guides) - 1, min(len(guides), _MOST_GUIDES), dtype=int)]
    cells = (start[lost] // _CELL).astype(np.int64) @ [1, 2**20]
    _, leaders, cell = np.unique(cells, return_index=True, return_inverse=True)
    ranks = np.arange(min(_NEIGHBOURS, len(guides))) + 1
    distances, nearest = KDTree(start[guides]).query(start[lost][leaders], ranks)
    guides = guides[nearest]
    travel = (before - start) / (_APART * height)
    alike = 1 / (1 + np.square(travel[guides] - travel[lost][leaders, None]).sum(axis=2) ** 2)
    weights = alike / (distances**2 + _SPREAD**2) ** 1.5
    weights = (weights / weights.sum(axis=1, keepdims=True))[..., None]
    shifts = after[guides] - before[guides] + _RETURN * (before[guides] - start[guides])
    centre, shift = (weights * start[guides]).sum(axis=1), (weights * shifts).sum(axis=1)
    offsets = start[guides] - centre[:, None]
    weighted = (weights * offsets).transpose(0, 2, 1)
    jacobian = np.linalg.solve(weighted @ offsets + _SPREAD**2 * np.eye(2), weighted @ shifts)
    shift = shift[cell] + np.einsum("ni,nij->nj", start[lost] - centre[cell], jacobian[cell])
    guided = before[lost] + shift - _RETURN * (before[lost] - start[lost])
    return np.where(alike.max(axis=1)[cell, None] > 0.5, guided, coasting)
