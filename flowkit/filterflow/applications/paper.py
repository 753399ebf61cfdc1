"""Solving one of the paper's three models, from the conventional solver's result."""

from dataclasses import replace

import numpy as np

from flowkit.classical.job import Job
from flowkit.filterflow.model.levels import Images
from flowkit.filterflow.model.lucas_kanade import lucas_kanade
from flowkit.filterflow.model.preset import paper_model
from flowkit.filterflow.model.settings import MOST_LEVELS
from flowkit.filterflow.model.smoothing import with_steps_of
from flowkit.filterflow.model.solver import Optimum, solve
from flowkit.filterflow.settings import Settings


def solve_by_paper(
    job: Job, settings: Settings, guess: np.ndarray | None, usual: np.ndarray | None = None
) -> Optimum:
    """From a dense (2, H, W) guess; or else from the `default` preset's flow, or Lucas–Kanade."""
    paper = settings.paper
    assert paper
    model = paper_model(settings.mode, paper)
    if guess is not None:
        start = guess
    elif usual is not None and not paper.lucas_kanade:
        start, model = usual, replace(model, levels=paper.levels or 1)
    else:
        start = lucas_kanade(job.first, job.second, job.workers, along_rows=model.along_rows)
        model = replace(model, levels=paper.levels or MOST_LEVELS)
    found = solve(
        model, Images(job.first, job.second, job.ignored), start, job.workers, job.on_progress
    )
    if model.along_rows and start is usual:
        found.flow[0] = with_steps_of(start[0], found.flow[0])
    return found


def carried_confidence(chance: np.ndarray | None, squared_change: np.ndarray) -> np.ndarray | None:
    """The start's confidence holds as far as the result agrees with the start."""
    return None if chance is None else chance / (1 + squared_change**2)
