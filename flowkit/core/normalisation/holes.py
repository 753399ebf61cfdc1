"""Smoothing over pixels that are masked, so that their outline is no feature."""

import numpy as np


def filled(planes: np.ndarray, holes: np.ndarray) -> np.ndarray:
    """(C, H, W) planes, continued into the (H, W) `holes` by pull–push (Gortler and others)."""
    if not holes.any():
        return planes
    weights = (~holes).astype(np.float32)[None]
    coarse = _continued(_pooled(planes * weights), _pooled(weights))
    return np.ascontiguousarray(np.where(holes, _doubled(coarse, holes.shape), planes))


def _continued(sums: np.ndarray, weights: np.ndarray) -> np.ndarray:
    means = sums / np.maximum(weights, np.float32(1e-20))
    if weights.all() or weights.size == 1:
        return means
    coarse = _doubled(_continued(_pooled(sums), _pooled(weights)), sums.shape[1:])
    padded = np.pad(coarse, ((0, 0), (1, 1), (1, 1)), "edge")
    rows = padded[:, :-2] + 2 * padded[:, 1:-1] + padded[:, 2:]
    return np.where(weights > 0, means, (rows[..., :-2] + 2 * rows[..., 1:-1] + rows[..., 2:]) / 16)


def _pooled(planes: np.ndarray) -> np.ndarray:
    _, height, width = planes.shape
    even = np.pad(planes, ((0, 0), (0, height % 2), (0, width % 2)))
    rows = even[:, ::2] + even[:, 1::2]
    return rows[..., ::2] + rows[..., 1::2]


def _doubled(planes: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return planes.repeat(2, axis=2).repeat(2, axis=1)[:, : shape[0], : shape[1]]
