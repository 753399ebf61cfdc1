"""Defocus mode: the blur between two photos, solved together with their motion and exposure."""

from dataclasses import replace

from flowkit.classical.flow import mode as classical
from flowkit.classical.job import Job, Solution
from flowkit.filterflow.applications import flow as paper
from flowkit.filterflow.applications.reduction import solve_maps
from flowkit.filterflow.model.model import Model
from flowkit.filterflow.model.terms import Data, Defocus, Lighting, Smoothness
from flowkit.filterflow.settings import Settings

_START_SHARE = 0.15
"""Of the time, for the progress shown."""
_ROUNDS = 4
"""Joint steps. One fewer costs a tenth in the error of σ."""
_SMOOTHNESS, _EVEN_LIGHT = 30.0, 400.0
"""Weights on the flow's and the gain's roughness. Both are high, since either can mimic blur."""


def solve(job: Job, settings: Settings) -> Solution:
    factor, plain = job.settings.smoothness, job.as_start()._replace(confidence=False)
    as_flow = replace(settings, mode="flow")
    start = paper.solve(plain, as_flow) if settings.paper else classical.solve(plain)
    job.on_progress(_START_SHARE)
    terms = (
        Data(),
        Smoothness(_SMOOTHNESS * factor),
        # Refocusing changes the exposure too, so there is always a gain.
        Lighting() if settings.lighting else Lighting(_EVEN_LIGHT),
        Defocus(Defocus.smoothness * factor),
    )
    flow, gain, blur = solve_maps(
        Model(terms, median=1),
        job,
        start,
        _ROUNDS,
        lambda done: job.on_progress(_START_SHARE + (1 - _START_SHARE) * done),
    )
    return Solution(
        flow, start.occluded, start.report, blur=blur, gain=gain if settings.lighting else None
    )
