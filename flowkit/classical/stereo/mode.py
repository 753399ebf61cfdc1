"""Stereo mode, by semi-global matching."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from flowkit.classical.flow.mode import solve as solve_flow
from flowkit.classical.job import Job, Solution
from flowkit.classical.matching.repeats import shortest_flow
from flowkit.classical.stereo.confidence import Cues, confidence
from flowkit.classical.stereo.consistency import occluded
from flowkit.classical.stereo.levels import LEFT, RIGHT, RectifiedPair, doubled, match_levels
from flowkit.classical.stereo.merge import WEIGHT
from flowkit.classical.stereo.presets import STEREO_PRESETS
from flowkit.classical.stereo.rectification import rectify
from flowkit.classical.stereo.rows import RowError, no_row_error
from flowkit.classical.stereo.search import DisparityRange, plan_search
from flowkit.classical.stereo.solver import densify
from flowkit.classical.stereo.support import Support
from flowkit.core.errors import NoMatchError
from flowkit.imageops.filters import bilinear_filters
from flowkit.imageops.planes import doubled_slopes
from flowkit.imageops.workers import SERIAL

_NOTICEABLE_ROW_ERROR = 0.5
"""A smaller one is corrected for the matching, but left out of the flow."""


class DisparityResult(NamedTuple):
    """One image's result, with the right image still rectified."""

    disparity: np.ndarray
    report: dict[str, Any]
    occluded: np.ndarray | None = None
    confidence: np.ndarray | None = None
    filters: Callable[[], Any] | None = None


def solve(
    job: Job, refine: Callable[[RectifiedPair, int, DisparityResult], DisparityResult] | None = None
) -> Solution:
    """`refine` may improve each side's result while the pair is still rectified."""
    shape, sides = job.first.shape[1:], (LEFT, RIGHT) if job.both else (LEFT,)
    try:
        pair, rows, search = survey(job)
    except NoMatchError:
        if not np.array_equal(job.first, job.second):
            raise
        rows, report, zeros = no_row_error(shape), {}, partial(np.zeros, shape, np.float32)
        views = [
            DisparityResult(zeros(), {}, None, zeros() if job.confidence else None) for _ in sides
        ]
    else:
        report = {
            "disparity_range": search.span(shape[0]),
            "out_of_range_share": round(search.out_of_range, 4),
            "row_error": round(rows.largest(), 3),
        }
        views = _across_repeats(job, pair, search.repeats) or [
            _at_full_size(cues, job) for cues in find_cues(job, pair, search)
        ]
        if refine:
            views = [refine(pair, side, views[side]) for side in sides]
    noticeable = rows if rows.largest() > _NOTICEABLE_ROW_ERROR else None
    left, *right = (_solution(job, views[side], side, noticeable, report) for side in sides)
    return left._replace(backward=right[0]) if right else left


def survey(job: Job) -> tuple[RectifiedPair, RowError, DisparityRange]:
    """The rectified pair, what its right image was corrected by, and where to search it."""
    pair, rows, points = rectify(job)
    guess, limits = job.dense_guess(), (job.settings.min_disparity, job.settings.max_disparity)
    guess = None if guess is None else -guess[0]
    return pair, rows, plan_search(points, job.first, job.second, limits, guess)


def find_cues(job: Job, pair: RectifiedPair, search: DisparityRange) -> list[Cues]:
    """For the left view, and for the right one if the job asks for both."""
    preset = STEREO_PRESETS[job.settings.preset]
    smoothness = job.settings.smoothness
    matched = match_levels(pair, search, preset, job.both, job.workers)
    job.on_progress(0.65)
    sides = range(len(matched.views))
    return [densify(matched, side, preset, smoothness, job.workers) for side in sides]


def _across_repeats(job: Job, pair: RectifiedPair, points: Support | None) -> list[DisparityResult]:
    """Flow mode's result, where a repeating wall is so slanted that its disparity spans a period.

    No one range then holds a single repeat. Each point has the least disparity that fits it alone,
    so the least that fits the whole picture is the one that the farthest points have.
    """
    left, right = pair.images
    if (
        not points
        or job.guess is not None
        or (guess := shortest_flow(left, right, job.workers)) is None
    ):
        return []
    u = guess[0, points.y, points.x]
    periods = (points.disparity + u)[u.argsort()]
    nearest, *_, farthest = map(np.median, np.array_split(periods.repeat(8), 8))
    if farthest - nearest < 3 * points.scale:
        return []
    guess[0], guess[1] = guess[0] - farthest, 0
    found = solve_flow(job._replace(first=left, second=right, guess=guess))
    views = [found, found.backward] if found.backward else [found]
    if len(views) <= job.both:
        return []
    return [
        DisparityResult(sign * view.flow[0], view.report, None, view.confidence)
        for sign, view in zip((-1, 1), views, strict=False)
    ]


def _at_full_size(cues: Cues, job: Job) -> DisparityResult:
    shape, workers = job.first.shape[1:], job.workers
    matched = int(np.count_nonzero(cues.view.fused[WEIGHT] == 1)) / cues.disparity.size
    report = {"matched_share": round(matched, 4), "matched_scale": 0.5**cues.level}
    chance = confidence(cues, workers) if job.confidence else None
    if not cues.level:
        return DisparityResult(cues.disparity, report, cues.occluded, chance)
    if chance is not None:
        chance = doubled_slopes(chance[None], shape, workers)[0]
    return DisparityResult(doubled(cues.disparity, shape, workers), report, None, chance)


def _solution(
    job: Job, view: DisparityResult, side: int, rows: RowError | None, report: dict[str, Any]
) -> Solution:
    """On the grids of the images as they were given."""
    disparity, own_report, hidden, chance, filters = view
    limits, workers = (job.settings.min_disparity, job.settings.max_disparity), job.workers
    if limits != (None, None):
        disparity, unlimited = np.clip(disparity, *limits), disparity
        if chance is not None:
            chance[np.abs(disparity - unlimited) > 1] = 0
    if hidden is None:
        hidden = occluded(disparity, side == LEFT, workers)
    if rows and side == LEFT:
        flow = rows.flow(-disparity, workers)
        filters = filters and partial(_through_rows, filters, rows)
    elif rows:
        flow = -rows.flow(None, workers)
        origins = np.rint(np.arange(len(disparity))[:, None] + flow[1]).clip(0, len(disparity) - 1)
        moved = partial(np.take_along_axis, indices=origins.astype(np.intp), axis=0)
        disparity, hidden = moved(disparity), moved(hidden)
        flow[0], chance = disparity, None if chance is None else moved(chance)
    else:
        flow = np.zeros((2, *disparity.shape), np.float32)
        np.multiply(disparity, -1 if side == LEFT else 1, out=flow[0])
    chance = (job if side == LEFT else job.reversed()).where_measured(chance, flow)
    return Solution(flow, hidden, report | own_report, None, filters, disparity, chance)


def _through_rows(filters: Callable[[], Any], rows: RowError) -> Any:
    """Filters over the rectified right image, as filters over the given one."""
    return filters() @ bilinear_filters(np.dstack(tuple(rows.flow(None, SERIAL))), rows.shape)
