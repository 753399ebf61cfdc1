"""Solving a model with K for a mode. A large photo is solved at a reduced size."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from flowkit.classical.job import Job, Solution
from flowkit.core.types import silent
from flowkit.filterflow.model.levels import Images
from flowkit.filterflow.model.model import Model
from flowkit.filterflow.model.solver import joint_rounds
from flowkit.imageops.planes import doubled, doubled_flow, halved

MOST_PIXELS = 3_200_000
"""Keeps the filters and K within about 2 GiB."""


class Maps(NamedTuple):
    flow: np.ndarray
    gain: np.ndarray
    blur: np.ndarray | None


def solve_maps(
    model: Model,
    job: Job,
    start: Solution,
    rounds: int,
    progress: Callable[[float], None] = silent,
) -> Maps:
    """At full size, from a solution whose fine detail is kept.

    The start is within the windows and K varies slowly, so a few joint steps do the work. Epochs
    would double the time, for the same result.
    """
    images, starts, workers = Images.raw(job.images, job.ignored), [start.flow], job.workers
    assert start.occluded is not None  # K would fit a covered pixel to whatever covers it.
    own, other = job.ignored or np.zeros((2, *start.occluded.shape), bool)
    images = images._replace(ignored=(own | start.occluded, other))
    while starts[-1][0].size > MOST_PIXELS:
        images = images.halved(workers)
        starts.append(halved(np.ascontiguousarray(starts[-1]), workers) / 2)
    flow, maps = joint_rounds(model, images, starts[-1], rounds, workers, progress)
    gain, blur = np.exp(maps[..., 0]), maps[..., 1].copy() if "blur" in model.maps else None
    if len(starts) == 1:
        return Maps(flow, gain, blur)
    change = flow - starts.pop()
    for finer in reversed(starts):
        shape = finer.shape[1:]
        change, gain = doubled_flow(change, shape, workers), doubled(gain[None], shape, workers)[0]
        blur = None if blur is None else doubled(blur[None], shape, workers, 2.0)[0]
    return Maps(start.flow + change, gain, blur)
