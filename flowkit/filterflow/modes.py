"""The steps of each mode, under the paper's solver or ours."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from flowkit.filterflow.descriptors import Describer
from flowkit.filterflow.jit import Workers
from flowkit.filterflow.planes import closest_marked, matrix_flow
from flowkit.filterflow.settings import FLOW_EFFORTS, STEREO_EFFORTS, Settings

_NOTICEABLE_ROW_ERROR = 0.5


class Job(NamedTuple):
    first: np.ndarray
    second: np.ndarray
    guess: np.ndarray | None
    settings: Settings
    workers: Workers
    progress: Callable[[float], None]
    describer: Describer


class Found(NamedTuple):
    flow: np.ndarray
    """(2, H, W)."""
    occluded: np.ndarray
    report: dict[str, Any]
    affine: np.ndarray | None = None
    dense_filters: Callable[[], Any] | None = None


# Each mode imports its own kernels, because merely declaring one costs start-up time.
def _flow(job: Job) -> Found:
    from flowkit.filterflow.flow import solve_flow
    from flowkit.filterflow.sliding import Slider

    first, second, _, settings, workers, progress, describer = job
    guess = _filled(job.guess)
    if settings.paper:
        solution = _by_paper(job, guess)
        occluded = Slider(first, second, workers).occluded(solution.flow)
        return Found(solution.flow, occluded, {"epochs": solution.history}, None, solution.filters)
    effort = FLOW_EFFORTS[settings.preset]
    flow, occluded, matched = solve_flow(first, second, guess, effort, describer, workers, progress)
    return Found(flow, occluded, {"matched_share": round(matched, 4)})


def _stereo(job: Job) -> Found:
    from flowkit.filterflow.stereo.consistency import hidden
    from flowkit.filterflow.stereo.geometry import levelled, survey
    from flowkit.filterflow.stereo.solver import solve_stereo

    left, right, _, settings, workers, progress, _ = job
    guess, limits = _filled(job.guess), (settings.min_disparity, settings.max_disparity)
    geometry = survey(left, right, limits, None if guess is None else -guess[0], workers)
    right = levelled(right, geometry, workers)
    progress(0.15)
    _, height, width = left.shape
    corners = np.array([[0, width - 1] * 2, [0, 0, height - 1, height - 1], [1] * 4])
    row_error = float(np.abs(geometry.rows @ corners).max())
    report: dict[str, Any] = {
        "disparity_range": [geometry.lowest, geometry.highest],
        "out_of_range_share": round(geometry.out_of_range, 4),
        "row_error": round(row_error, 3),
    }
    filters = None
    if settings.paper:
        solution = _by_paper(job._replace(second=right), guess)
        disparity, filters = -solution.flow[0], solution.filters
        report["epochs"] = solution.history
    else:
        effort = STEREO_EFFORTS[settings.preset]
        disparity, matched = solve_stereo(left, right, geometry, effort, workers, progress)
        report["matched_share"] = round(matched, 4)
    if limits != (None, None):
        disparity = disparity.clip(*limits)

    flow = np.zeros((2, height, width), np.float32)
    np.negative(disparity, out=flow[0])
    if row_error > _NOTICEABLE_ROW_ERROR:
        matrix = np.array([(1, 0, 0), geometry.rows + np.array([0, 1, 0])])
        flow[1] = matrix_flow(matrix, (height, width), workers)[1] - geometry.rows[0] * disparity
    return Found(flow, hidden(disparity, workers), report, None, filters)


def _affine(job: Job) -> Found:
    from flowkit.filterflow.affine.solver import solve_affine
    from flowkit.filterflow.affine.starts import matrix_of_flow

    first, second, guess, settings, workers, *_ = job
    start = None if guess is None else matrix_of_flow(guess)
    quick = settings.preset != "default"
    alignment = solve_affine(first, second, start, quick, workers)
    matrix, filters = alignment.matrix, None
    report: dict[str, Any] = {
        "residual": round(alignment.residual, 4),
        "inlier_share": round(alignment.share, 4),
    }
    if settings.paper:
        solution = _by_paper(job, matrix_flow(matrix, first.shape[1:], workers))
        matrix, filters, report["epochs"] = solution.affine, solution.filters, solution.history
    flow = matrix_flow(matrix, first.shape[1:], workers)
    x = flow[0] + np.arange(first.shape[2], dtype=np.float32)
    y = flow[1] + np.arange(first.shape[1], dtype=np.float32)[:, None]
    outside = (x < -0.5) | (x > second.shape[2] - 0.5) | (y < -0.5) | (y > second.shape[1] - 0.5)
    return Found(flow, outside, report, matrix, filters)


def _by_paper(job: Job, start: np.ndarray | None) -> Any:
    from flowkit.filterflow.paper.solver import solve

    first, second, _, settings, workers, progress, _ = job
    assert settings.paper
    return solve(first, second, settings.mode, settings.paper, workers, start, progress)


def _filled(guess: np.ndarray | None) -> np.ndarray | None:
    """Each unknown pixel takes the closest known one's value."""
    if guess is None:
        return None
    return guess.reshape(2, -1).take(closest_marked(np.isfinite(guess[0])), axis=1)


SOLVERS = {"flow": _flow, "stereo": _stereo, "affine": _affine}
