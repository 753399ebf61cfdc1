"""Flow mode: matching, interpolation and variational refinement."""

import numpy as np

from flowkit.classical.flow.correspondence import Correspondence
from flowkit.classical.flow.cuts import related
from flowkit.classical.flow.presets import FLOW_PRESETS
from flowkit.classical.flow.solver import DenseFlow, dense_flow
from flowkit.classical.job import Job, Solution
from flowkit.core.fields import leaving
from flowkit.imageops.geometry import matrix_flow
from flowkit.imageops.planes import doubled_flow


def solve(job: Job) -> Solution:
    preset = FLOW_PRESETS[job.settings.preset]
    found = related(job, preset)
    if found is None:
        shape, guess = job.first.shape[1:], job.dense_guess()
        flow = np.zeros((2, *shape), np.float32) if guess is None else guess
        unsure = np.zeros(shape, np.float32) if job.confidence else None
        return Solution(flow, leaving(flow), {"matched_share": 0.0}, confidence=unsure)
    job.on_progress(0.35)

    def solved(found: Correspondence, job: Job) -> Solution:
        return _at_full_size(dense_flow(found, job, preset), job)

    if not job.both or found.matrix is not None:
        return solved(found, job)
    silent = job.reversed().as_start()  # The caller hears from its own thread alone.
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
        from flowkit.classical.flow.confidence import confidence

        chance = job.where_measured(confidence(dense, job.workers), flow)
    share = int(np.count_nonzero(found.matches.weights)) / found.matches.weights.size
    report = {"matched_share": round(share, 4), "matched_scale": 0.5**found.level}
    return Solution(flow, hidden, report, confidence=chance)
