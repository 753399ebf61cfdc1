"""From a run's source to what its loop reads: batches, and the held-out pairs to judge by."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

from flowkit.brightflow.config.plan import Plan
from flowkit.brightflow.data.cache import Cache
from flowkit.brightflow.data.derived import evenly_spaced, held_out, known_motion_pairs
from flowkit.brightflow.data.loader import Loader
from flowkit.brightflow.data.pairs import TrainingPair
from flowkit.brightflow.data.teacher import ImprovedSolver, Labeller, Solver
from flowkit.brightflow.engine.distributed import Processes
from flowkit.brightflow.engine.listener import Listener
from flowkit.brightflow.engine.prediction import Predictor
from flowkit.brightflow.engine.selection import BestCheckpoint
from flowkit.core.parallel import ahead
from flowkit.nets.weights.checkpoints import load_checkpoint

_ROOM_FOR_CROPS = 1.25
"""A rendered pair's sides over a crop's, so that crops differ in place."""
_JUDGED_PIXELS, _LEAST_JUDGED, _MOST_JUDGED = 3_000_000, 4, 18
"""The pixels that judge a checkpoint, and bounds on their pairs: it is done many times a run."""
_JUDGED_WINDOW = (512, 1024)
"""Far larger than a crop, since a network may fail on whole frames alone."""


def assembled(
    plan: Plan,
    pairs: Sequence[TrainingPair],
    solver: Callable[[str], Solver],
    start: Path,
    predictor: Predictor,
    processes: Processes,
) -> tuple[Loader, BestCheckpoint | None]:
    """`start` has the starting weights, if the plan teaches itself."""
    recipe, cache = plan.recipe, predictor.cache
    pairs, held = evenly_spaced(pairs, recipe.data.most_pairs or len(pairs)), list[TrainingPair]()
    if recipe.monitoring.keep == "best":
        pairs, held = held_out(pairs)
    labeller: Labeller = (teacher := solver(recipe.teacher.preset))
    if plan.teaches_itself:
        labeller = ImprovedSolver(teacher, load_checkpoint(start), str(processes.device))
    loader = _loader(plan, pairs, labeller, predictor.solver, cache)
    if not held:
        return loader, None
    pixels = math.prod(map(min, held[0].load()[0].shape, _JUDGED_WINDOW))
    count = max(len(held), _LEAST_JUDGED, min(_JUDGED_PIXELS // pixels, _MOST_JUDGED))
    judged = known_motion_pairs(held, count, _JUDGED_WINDOW, labeller, cache)
    free = "network.refine" not in plan.asked and not plan.inference.alone
    return loader, BestCheckpoint(judged, predictor, processes, plan.inference.refine, free)


def fill_cache(
    loader: Loader, start: int, workers: int, processes: Processes, listener: Listener
) -> None:
    """Also meets any corrupt frame now, rather than hours into the run."""
    needs = processes.share(sorted(loader.needs(start).items()))
    with processes.together():
        real = [index for index, _ in needs if index < loader.real]
        for done, _ in enumerate(ahead(loader.frames, real, workers), 1):
            listener.progress("Preparing pairs", done, len(real))
        solved = [(index, taught) for index, taught in needs if taught or loader.guide]
        for done, (index, taught) in enumerate(solved, 1):
            if taught:
                loader.labels(index)
            if loader.guide:
                loader.solutions(index)
            listener.progress("Solving pairs with Filter Flow", done, len(solved))


def _loader(
    plan: Plan, pairs: Sequence[TrainingPair], labeller: Labeller, solver: Solver, cache: Cache
) -> Loader:
    recipe, rendered = plan.recipe, []
    data, augmentation = recipe.data, recipe.augmentation
    if data.known_motion:
        shrinking = 2 ** min(0, augmentation.octaves[0]) if augmentation.rescale else 1
        window = [round(side * max(_ROOM_FOR_CROPS, 1 / shrinking)) for side in data.crop]
        rendered = known_motion_pairs(pairs, data.known_motion_pairs, window, labeller, cache)
    teacher = labeller if recipe.teacher.name == "filterflow" else None
    guide = solver if plan.architecture.guided and recipe.network.alone_share < 1 else None
    return Loader(pairs, recipe, cache, teacher, guide, rendered)
