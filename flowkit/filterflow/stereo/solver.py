"""From a stereo pair to dense disparity: the row oracle, the affine field, then sliding."""

from collections.abc import Callable

import numpy as np

from flowkit.filterflow.affine_field import Field, fit_field
from flowkit.filterflow.jit import Workers
from flowkit.filterflow.matches import Matches
from flowkit.filterflow.median import median, weighted_median
from flowkit.filterflow.planes import doubled_flow, doubled_slopes, halved
from flowkit.filterflow.segments import segment
from flowkit.filterflow.settings import Effort
from flowkit.filterflow.sliding import Slider
from flowkit.filterflow.stereo.census import census
from flowkit.filterflow.stereo.consistency import backgrounds, believed
from flowkit.filterflow.stereo.geometry import Geometry
from flowkit.filterflow.stereo.scanlines import best_disparities

_STRIDE = 3
_FILLED_TRUST = 0.3


def solve_stereo(
    left: np.ndarray,
    right: np.ndarray,
    geometry: Geometry,
    effort: Effort,
    workers: Workers,
    progress: Callable[[float], None],
) -> tuple[np.ndarray, float]:
    """The disparity, and the share of pixels whose own tap was believed. `right` is `levelled`."""
    shape = left.shape[1:]
    seen_left, seen_right = workers.both(
        lambda: _scan(left, right, geometry, workers),
        lambda: _scan(right[..., ::-1].copy(), left[..., ::-1].copy(), geometry, workers),
    )
    progress(0.6)
    known, segments = workers.both(
        lambda: believed(seen_left, seen_right[:, ::-1].copy(), workers),
        lambda: segment(halved(left, workers), effort.segment_size, effort.segment_rounds, workers),
    )
    seeds = np.s_[_STRIDE // 2 :: _STRIDE, _STRIDE // 2 :: _STRIDE]
    matches = Matches(_along_rows(seen_left[seeds]), known[seeds].astype(np.float32), _STRIDE)
    # Disparity stands in for u here: the field is linear, so its sign does not matter.
    field = fit_field(segments, matches, effort.support, effort.fit_rounds, workers)
    slopes = doubled_slopes(field.slopes[:2], shape, workers)
    disparity = backgrounds(seen_left, known, workers)
    np.minimum(disparity, doubled_flow(field.flow, shape, workers)[0], out=disparity)
    np.copyto(disparity, seen_left, where=known)
    progress(0.75)

    if effort.fine_slides:
        start = Field(_along_rows(-disparity), np.concatenate([-slopes, np.zeros_like(slopes)]))
        slid = Slider(left, right, workers).slide(start, effort.fine_slides)
        disparity = np.where(known, -slid.flow[0], disparity)
    if effort.median_radius:
        trust = np.where(known, np.float32(1), np.float32(_FILLED_TRUST))
        arguments = disparity[None], slopes, left, trust, effort.median_radius, 2, workers
        disparity = weighted_median(*arguments)[0]
    out = np.empty((1, *shape), np.float32)
    median(disparity[None], out, workers)
    return out[0], np.count_nonzero(known) / known.size


def _scan(own: np.ndarray, other: np.ndarray, geometry: Geometry, workers: Workers) -> np.ndarray:
    here, there = (census(image.mean(axis=0, keepdims=True), workers) for image in (own, other))
    return best_disparities(here, there, own, geometry.lowest, geometry.highest, workers)


def _along_rows(u: np.ndarray) -> np.ndarray:
    return np.stack([u, np.zeros_like(u)])
