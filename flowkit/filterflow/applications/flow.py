"""Flow under the `paper` preset."""

import numpy as np

from flowkit.classical.flow import mode as classical
from flowkit.classical.job import Job, Solution
from flowkit.classical.variational.refiner import Refiner
from flowkit.filterflow.applications.paper import carried_confidence, solve_by_paper
from flowkit.filterflow.settings import Settings


def solve(job: Job, settings: Settings) -> Solution:
    start = classical.solve(job.as_start())
    found = solve_by_paper(job, settings, job.dense_guess(), start.flow)
    occluded = Refiner(job.first, job.second, job.workers).occluded(found.flow)
    chance = carried_confidence(start.confidence, np.square(found.flow - start.flow).sum(axis=0))
    report = {"epochs": found.history}
    return Solution(found.flow, occluded, report, None, found.filters, confidence=chance)
