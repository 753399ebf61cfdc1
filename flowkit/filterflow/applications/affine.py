"""Affine mode under the `paper` preset."""

from dataclasses import replace

from flowkit.classical.affine import mode as classical
from flowkit.classical.job import Job, Solution
from flowkit.core.errors import InputError, setting
from flowkit.filterflow.applications.paper import solve_by_paper
from flowkit.filterflow.settings import Settings
from flowkit.imageops.geometry import square


def solve(job: Job, settings: Settings) -> Solution:
    if (motion := job.settings.motion) != "affine":
        raise InputError(
            f"the paper preset solves for an affine map, so {setting('motion')} cannot be {motion}"
        )
    start = classical.solve(job._replace(settings=replace(job.settings, preset="fast")))
    found = solve_by_paper(job, settings, start.flow)
    report = start.report | {"epochs": found.history}
    solution = classical.solution_of(square(found.affine), job, report)
    return solution._replace(dense_filters=found.filters)
