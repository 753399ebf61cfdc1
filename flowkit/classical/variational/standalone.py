"""The sub-pixel stage alone, for flow from another method."""

import numpy as np

from flowkit.classical.flow.views import View
from flowkit.classical.job import Job
from flowkit.classical.matching.interpolation import Field
from flowkit.classical.variational.occlusion import occluded
from flowkit.classical.variational.refiner import Refiner
from flowkit.imageops.planes import blurred, doubled_flow, doubled_slopes, halved
from flowkit.imageops.tone import matched_tone
from flowkit.imageops.workers import Workers

_COARSE_WARPS, _FINE_WARPS, _MEDIAN_RADIUS = 4, 3, 3
"""More than the solver's own, since another method's flow starts further off."""
_STEEPEST, _SPREAD = 0.2, 8.0
"""The derivative above which flow has an edge, and the σ in pixels that averages the rest."""


def refine_flow(job: Job) -> tuple[np.ndarray, np.ndarray]:
    """The job's guess, refined, as (2, H, W), and its occlusion mask. Gaps in it are filled."""
    first, second, workers, flow = job.first, job.second, job.workers, job.dense_guess()
    assert flow is not None
    shape, smoothness = flow.shape[1:], job.settings.smoothness
    masks = job.ignored or (None, None)
    views = View(first, masks[0], workers), View(second, masks[1], workers)

    def refiner_at(level: int) -> Refiner:
        images = views[0].image(level), views[1].image(level)
        ignored = views[0].ignored_share(level), views[1].ignored_share(level)
        return Refiner(*images, workers, tone, smoothness=smoothness, ignored=ignored)

    sources = np.mgrid[: shape[1] : 8, : shape[0] : 8].reshape(2, -1).T
    targets = sources + flow[:, sources[:, 1], sources[:, 0]].T
    inside = ((targets >= 0) & (targets < shape[::-1])).all(axis=1)
    if job.ignored:
        (x, y), (to_x, to_y) = sources[inside].T, targets[inside].T.astype(int)
        inside[inside] = ~(job.ignored[0][y, x] | job.ignored[1][to_y, to_x])
    tone = matched_tone(first, second, sources[inside], targets[inside])

    coarse = halved(flow, workers) / 2
    jacobian = _jacobian(coarse, workers)
    change = refiner_at(1).refine(Field(coarse, jacobian), _COARSE_WARPS).flow - coarse
    field = Field(
        flow + doubled_flow(change, shape, workers), doubled_slopes(jacobian, shape, workers)
    )
    refiner = refiner_at(0)
    field = refiner.refine(field, _FINE_WARPS)
    mismatches = refiner.mismatch(field.flow)
    flow, mismatches = refiner.filter_boundaries(field, mismatches, _MEDIAN_RADIUS)
    return flow, occluded(flow, mismatches, workers)


def _jacobian(flow: np.ndarray, workers: Workers) -> np.ndarray:
    """The flow's derivatives, averaged widely and without its discontinuities."""
    by_y, by_x = np.gradient(flow, axis=(1, 2))
    jacobian = np.stack([by_x[0], by_y[0], by_x[1], by_y[1]])
    smooth = (np.abs(jacobian).max(axis=0, keepdims=True) < _STEEPEST).astype(np.float32)
    return blurred(jacobian * smooth, _SPREAD, workers) / (blurred(smooth, _SPREAD, workers) + 1e-3)
