"""The gain between two images, solved together with a mode's motion."""

import numpy as np

from flowkit.classical.job import Job, Solution
from flowkit.filterflow.applications.reduction import solve_maps
from flowkit.filterflow.model.model import Model
from flowkit.filterflow.model.smoothing import with_steps_of
from flowkit.filterflow.model.terms import Data, Lighting, Smoothness

_ROUNDS = 2
"""Joint steps. The residual is nearly linear in the gain, so more change little."""
_SMOOTHNESS = 5.0
"""The weight on the flow's roughness: well above the usual, since a free gain can mimic motion."""


def with_gain(job: Job, found: Solution) -> Solution:
    """`found` with its gain, and with the motion that suits it."""
    if found.gain is not None:
        return found
    settings, disparity = job.settings, found.disparity
    terms = Data(), Smoothness(_SMOOTHNESS * settings.smoothness), Lighting()
    model = Model(terms, along_rows=disparity is not None)
    flow, gain, _ = solve_maps(model, job, found, _ROUNDS)
    if disparity is not None:
        sign = 1 if np.vdot(found.flow[0], disparity) > 0 else -1  # The right view's u is positive.
        disparity = with_steps_of(disparity, sign * flow[0])
        least = -np.inf if settings.min_disparity is None else settings.min_disparity
        disparity = np.clip(disparity, least, settings.max_disparity)
        flow[0] = sign * disparity
    return found._replace(flow=flow, disparity=disparity, gain=gain, dense_filters=None)
