"""Flow mode, under any preset."""

from dataclasses import replace

import numpy as np

from flowkit.filterflow.flow.correspondence import Correspondence
from flowkit.filterflow.flow.cuts import related
from flowkit.filterflow.flow.solver import DenseFlow, Stages, dense_flow
from flowkit.filterflow.job import Job, Solution
from flowkit.filterflow.kernels.geometry import matrix_flow
from flowkit.filterflow.kernels.planes import doubled_flow
from flowkit.filterflow.kernels.sampling import leaving
from flowkit.filterflow.settings import FLOW_EFFORTS, Effort
from flowkit.filterflow.variational.refiner import Refiner


def solve(job: Job) -> Solution:
    if job.settings.paper:
        return _by_paper(job)
    return solve_flow(job, FLOW_EFFORTS[job.settings.preset], Stages())


def solve_flow(job: Job, effort: Effort, stages: Stages) -> Solution:
    found = related(job, effort)
    if found is None:
        shape, guess = job.first.shape[1:], job.dense_guess()
        flow = np.zeros((2, *shape), np.float32) if guess is None else guess
        unsure = np.zeros(shape, np.float32) if job.confidence else None
        return Solution(flow, leaving(flow), {"matched_share": 0.0}, confidence=unsure)
    job.progress(0.35)

    def solved(found: Correspondence, job: Job) -> Solution:
        return _at_full_size(dense_flow(found, job, effort, stages), job)

    if not job.both or found.matrix is not None:
        return solved(found, job)
    silent = job._replace(progress=lambda _: None)  # The caller hears from its own thread alone.
    forward, backward = job.workers.both(
        lambda: solved(found, job), lambda: solved(found.reversed(job.workers), silent)
    )
    return forward._replace(backward=backward)


def _at_full_size(dense: DenseFlow, job: Job) -> Solution:
    found, flow, hidden, chance = dense.found, dense.flow, dense.fit and dense.fit.occluded, None
    for level in range(dense.level - 1, -1, -1):
        height, width = found.first.image(level).shape[1:]
        flow = doubled_flow(flow, (height, width), job.workers)
        if hidden is not None:
            # Two equal bytes repeat each column, many times faster than `repeat` does.
            hidden = (hidden * np.uint16(0x0101)).view(bool).repeat(2, axis=0)[:height, :width]
    if found.matrix is not None:
        (a, b), (c, d) = found.matrix[:2, :2].tolist()
        flow = np.array([a * flow[0] + b * flow[1], c * flow[0] + d * flow[1]])
        flow += matrix_flow(found.matrix, flow.shape[1:], job.workers)
        hidden = None if hidden is None else hidden | leaving(flow)
    if job.confidence:
        from flowkit.filterflow.flow.confidence import confidence

        chance = confidence(dense, job.workers)
    share = int(np.count_nonzero(found.matches.weights)) / found.matches.weights.size
    report = {"matched_share": round(share, 4), "matched_scale": 0.5**found.level}
    return Solution(flow, hidden, report, confidence=chance)


def _by_paper(job: Job) -> Solution:
    from flowkit.filterflow.model.preset import solve_by_paper

    settings = replace(job.settings, preset="default", paper=None)
    usual = solve(job._replace(settings=settings, both=False, progress=lambda _: None))
    solution = solve_by_paper(job, job.dense_guess(), usual.flow)
    occluded = Refiner(job.first, job.second, job.workers).occluded(solution.flow)
    chance = usual.confidence
    if chance is not None:  # It was found for the other flow, and holds as far as the two agree.
        chance = chance / (1 + np.square(solution.flow - usual.flow).sum(axis=0) ** 2)
    report = {"epochs": solution.history}
    return Solution(solution.flow, occluded, report, None, solution.filters, confidence=chance)
