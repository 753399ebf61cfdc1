"""Trying each phase before the run, to learn what fits in memory and how long it will take."""

import math
import time
from collections.abc import Sequence

import numpy as np
import torch

from flowkit.brightflow.config.schedule import Phase
from flowkit.brightflow.data.loader import Loader
from flowkit.brightflow.engine.learner import Learner
from flowkit.core.errors import RunError

_USABLE_MEMORY = 0.8
"""The share of a GPU's free memory that is planned for, since it fragments."""
_CPU_PIXELS = 2 * 368 * 496
"""Larger parts are no quicker on a CPU, and need gigabytes more."""
_WORTH_WARMING = 50
"""Steps. For a shorter run, a second trial would cost more than the forecast is worth."""


def split(slots: Sequence[int], most: int) -> list[Sequence[int]]:
    """As few parts as hold at most `most` pairs each, as equal as they can be."""
    count = math.ceil(len(slots) / most)
    return [slots[index::count] for index in range(count)]


def pairs_at_once(learner: Learner, loader: Loader, step: int, phases: Sequence[Phase]) -> int:
    """How many pairs fit the device together, judging by the peak memory of one."""
    device = learner.processes.device
    if device.type != "cuda":
        return max(1, _CPU_PIXELS // math.prod(loader.recipe.data.crop))
    heaviest = max(phases, key=lambda phase: len(phase.parts))
    batch = loader.batch(step, [0], heaviest)
    try:
        # Eager code needs more memory than compiled code, and spares a compilation.
        with torch.compiler.set_stance("force_eager"):
            # In a first pass cuDNN tries its algorithms, with whatever workspace is free.
            learner.dry_step(batch, heaviest)
            torch.cuda.reset_peak_memory_stats(device)
            before = torch.cuda.memory_allocated(device)
            learner.dry_step(batch, heaviest)
    except torch.OutOfMemoryError as error:
        raise RunError(f"one pair does not fit in {device}'s memory; use a smaller crop") from error
    needed = torch.cuda.max_memory_allocated(device) - before
    torch.cuda.empty_cache()
    return max(1, int(_USABLE_MEMORY * torch.cuda.mem_get_info(device)[0] / needed))


def seconds_per_step(
    learner: Learner,
    loader: Loader,
    step: int,
    phases: Sequence[Phase],
    parts: Sequence[Sequence[int]],
) -> np.ndarray:
    """For each of the coming steps' `phases`, the time that one like it took."""
    seconds = {}
    for phase in {phase.parts: phase for phase in phases}.values():
        batch = loader.batch(step, parts[0], phase)
        for _ in range(1 + (len(phases) > _WORTH_WARMING)):  # A first pass compiles and allocates.
            start = time.perf_counter()
            learner.dry_step(batch, phase)
            seconds[phase.parts] = (time.perf_counter() - start) * len(parts)
    return np.array([seconds[phase.parts] for phase in phases])
