"""The sub-pixel stage alone, for flow from another method."""

import numpy as np

from flowkit.classical.matching.interpolation import Field
from flowkit.classical.variational.occlusion import occluded
from flowkit.classical.variational.refiner import Refiner
from flowkit.imageops.jit import Workers
from flowkit.imageops.planes import blurred, doubled_flow, doubled_slopes, halved
from flowkit.imageops.tone import matched_tone

_COARSE_WARPS, _FINE_WARPS, _MEDIAN_RADIUS = 4, 3, 3
_STEEPEST, _SPREAD = 0.2, 8.0


def refine_flow(
    first: np.ndarray, second: np.ndarray, flow: np.ndarray, workers: Workers
) -> tuple[np.ndarray, np.ndarray]:
    """The refined (2, H, W) flow, and its occlusion mask."""
    shape = flow.shape[1:]
    sources = np.mgrid[: shape[1] : 8, : shape[0] : 8].reshape(2, -1).T
    targets = sources + flow[:, sources[:, 1], sources[:, 0]].T
    inside = ((targets >= 0) & (targets < shape[::-1])).all(axis=1)
    tone = matched_tone(first, second, sources[inside], targets[inside])

    coarse = halved(flow, workers) / 2
    slopes = _slopes(coarse, workers)
    refiner = Refiner(halved(first, workers), halved(second, workers), workers, tone)
    change = refiner.refine(Field(coarse, slopes), _COARSE_WARPS).flow - coarse
    field = Field(
        flow + doubled_flow(change, shape, workers), doubled_slopes(slopes, shape, workers)
    )
    refiner = Refiner(first, second, workers, tone)
    field = refiner.refine(field, _FINE_WARPS)
    mismatches = refiner.mismatch(field.flow)
    flow, mismatches = refiner.filter_boundaries(field, mismatches, _MEDIAN_RADIUS)
    return flow, occluded(flow, mismatches, workers)


def _slopes(flow: np.ndarray, workers: Workers) -> np.ndarray:
    """The flow's derivatives, averaged widely and without its discontinuities."""
    by_y, by_x = np.gradient(flow, axis=(1, 2))
    slopes = np.stack([by_x[0], by_y[0], by_x[1], by_y[1]])
    smooth = (np.abs(slopes).max(axis=0, keepdims=True) < _STEEPEST).astype(np.float32)
    return blurred(slopes * smooth, _SPREAD, workers) / (blurred(smooth, _SPREAD, workers) + 1e-3)
