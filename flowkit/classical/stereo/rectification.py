"""Whether two images are a stereo pair, and what the right one needs to line up with the left."""

import numpy as np

from flowkit.classical.flow.cuts import related
from flowkit.classical.job import Job
from flowkit.classical.matching.matcher import matching_level
from flowkit.classical.stereo.census import census, grey, reduced_mask
from flowkit.classical.stereo.levels import RectifiedPair
from flowkit.classical.stereo.rows import RowError, fit_row_error, measure_row_error, no_row_error
from flowkit.classical.stereo.support import Support, support_points
from flowkit.core.errors import NoMatchError
from flowkit.imageops.geometry import projected
from flowkit.imageops.planes import blurred, pyramid
from flowkit.imageops.sampling import Sampler
from flowkit.imageops.tone import UNCHANGED, Tone, matched_tone
from flowkit.imageops.workers import Workers

_CLEAR_SHARE, _CLEAR_POINTS, _CLEAR_ROW_ERROR = 0.33, 30, 2.5
"""With this much support along the rows, a pair needs no search of the whole image."""
_ROW_ERROR, _ROW_ERROR_SHARE = 3.5, 0.008
"""A match stays in its row within these pixels, or this share of the height."""
_MOST_STRAYING = 0.35
"""The share of matches that may leave their rows, as on things that moved between the shots."""
_CENSUS_BLUR, _TRACKING_BLUR = 0.5, 0.8
"""Pixels: the σ against aliasing, and the wider one that makes gradients smooth."""


def rectify(job: Job) -> tuple[RectifiedPair, RowError, Support]:
    """Give the right image the left one's rows and tones, as the support points show them.

    Raises `NoMatchError` for a pair that is unrelated or unrectified.
    """
    left, right, workers, masks = job.first, job.second, job.workers, job.ignored or (None, None)
    shape, level = left.shape[1:], matching_level(left.shape[1:], 1)

    def described(image: np.ndarray, mask: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        plane = grey(image, workers)
        small, mask = pyramid(plane, level + 1, workers)[-1], reduced_mask(mask, level, workers)
        return blurred(plane, _TRACKING_BLUR, workers), census(small, _CENSUS_BLUR, mask, workers)

    (first, own), (second, other) = workers.both(
        lambda: described(left, masks[0]), lambda: described(right, masks[1])
    )
    points, rows = support_points(own, other, 2**level, workers), no_row_error(shape)
    if clear := points.share >= _CLEAR_SHARE and len(points.x) >= _CLEAR_POINTS:
        rows = measure_row_error(first, second, points, rows, workers)
        if np.mean(np.abs(points.disparity) < points.scale) > 0.5:  # An overlay stands still.
            related(job._replace(guess=None))
    if not clear or rows.largest() > _CLEAR_ROW_ERROR:
        free, rows = _match_freely(job)
        _, other = described(*_lined_up(right, masks[1], rows, UNCHANGED, workers))
        points = support_points(own, other, 2**level, workers)
        points = points if len(points.x) >= _CLEAR_POINTS else free
        rows = measure_row_error(first, second, points, rows, workers)
    sources = np.column_stack([points.x, points.y])
    targets = np.column_stack([points.x - points.disparity, points.y])
    tone = matched_tone(left, right, sources, targets)
    right, mask = _lined_up(right, masks[1], rows, tone, workers)
    return RectifiedPair((left, right), (masks[0], mask)), rows, points


def _lined_up(
    right: np.ndarray, mask: np.ndarray | None, rows: RowError, tone: Tone, workers: Workers
) -> tuple[np.ndarray, np.ndarray | None]:
    flow = rows.flow(None, workers)
    if mask is not None:
        mask = Sampler(mask[None].astype(np.float32), workers).warp(flow)[0] > 0.25
    return Sampler(right, workers, tone).warp(flow), mask


def _match_freely(job: Job) -> tuple[Support, RowError]:
    """PatchMatch tells a pair that is merely hard from one that is unrelated or unrectified."""
    found, shape = related(job._replace(guess=None)), job.first.shape[1:]
    if found is None or not found.matches.weights.any():
        raise NoMatchError("too little of these images matches: they have no texture")
    scale, (sources, targets, weights) = 2**found.level, found.matches.points()
    if found.matrix is not None:
        targets = projected(found.matrix, targets.T * scale).T / scale
    disparities, vertical = ((targets - sources) * (-scale, scale)).T
    allowed = max(_ROW_ERROR, _ROW_ERROR_SHARE * shape[0], scale)
    level_ones = np.abs(vertical) <= allowed
    if (straying := np.average(~level_ones, weights=weights)) > _MOST_STRAYING:
        raise NoMatchError(
            f"the pair is not rectified: {straying:.0%} of its matches leave their row by over "
            f"{allowed:.1f} px. Rectify it, or use flow mode"
        )
    x, y = (sources * scale).T
    rows = fit_row_error(x - disparities, y, vertical, 0.2 * scale / weights, shape)
    x, y, disparities, every = (values[level_ones] for values in (x, y, disparities, level_ones))
    return Support(x, y, disparities, every, every, False, 1 - straying, scale), rows
