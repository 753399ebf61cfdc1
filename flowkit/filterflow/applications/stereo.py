"""Stereo under the `paper` preset."""

from functools import partial
from typing import Any

import numpy as np

from flowkit.classical.job import Job, Solution
from flowkit.classical.stereo import mode as classical
from flowkit.classical.stereo.levels import LEFT, RectifiedPair
from flowkit.classical.stereo.mode import DisparityResult
from flowkit.filterflow.applications.paper import carried_confidence, solve_by_paper
from flowkit.filterflow.settings import Settings


def solve(job: Job, settings: Settings) -> Solution:
    return classical.solve(job.as_start()._replace(both=job.both), partial(_refined, job, settings))


def _refined(
    job: Job, settings: Settings, pair: RectifiedPair, side: int, usual: DisparityResult
) -> DisparityResult:
    def as_left(planes: Any) -> Any:
        """In a mirror, the right view is a left one."""
        return planes if side == LEFT or planes is None else planes[..., ::-1].copy()

    (first, second), masks = ([as_left(two[k]) for k in (side, 1 - side)] for two in pair)
    own = job._replace(first=first, second=second, ignored=job.ignored and (masks[0], masks[1]))
    start = as_left(np.stack([-usual.disparity, np.zeros_like(usual.disparity)]))
    found = solve_by_paper(own, settings, job.dense_guess() if side == LEFT else None, start)
    disparity = as_left(-found.flow[0])
    chance = carried_confidence(usual.confidence, np.square(disparity - usual.disparity))
    filters = found.filters if side == LEFT else None
    return DisparityResult(disparity, {"epochs": found.history}, None, chance, filters)
