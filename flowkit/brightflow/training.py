"""Starting or resuming a run."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cache as memoised
from pathlib import Path
from typing import Any

import torch

from flowkit.brightflow.config.plan import BUNDLED, Plan, TrainingRequest, new_plan, resumed_plan
from flowkit.brightflow.config.schedule import phase_at
from flowkit.brightflow.data.cache import Cache
from flowkit.brightflow.data.sources import Source, open_source
from flowkit.brightflow.data.teacher import Solver
from flowkit.brightflow.engine import dry_run
from flowkit.brightflow.engine.announcement import announcement, duration
from flowkit.brightflow.engine.distributed import Processes, joined
from flowkit.brightflow.engine.learner import Learner
from flowkit.brightflow.engine.listener import Listener
from flowkit.brightflow.engine.logs import Logs
from flowkit.brightflow.engine.loop import Loop
from flowkit.brightflow.engine.prediction import Predictor
from flowkit.brightflow.engine.preparation import assembled, fill_cache
from flowkit.brightflow.engine.run_folder import ResumePoint, RunFolder, migrated
from flowkit.brightflow.engine.selection import Choice
from flowkit.core.errors import InputError, RunError, naming, setting
from flowkit.core.text import counted
from flowkit.io.files import decoding, write_atomically
from flowkit.nets.architectures import build
from flowkit.nets.weights.checkpoints import Checkpoint, load_checkpoint

CUDA_WORKERS = 6
"""Threads that prepare batches, so that a GPU need not wait for them."""


@dataclass(frozen=True, kw_only=True)
class Machine:
    """How a run is carried out. It may differ when resuming; None is chosen for the device."""

    device: str | None = None
    threads: int | None = None
    workers: int | None = None
    micro_batch: int | None = None
    compile: bool = False
    cache: Path | None = None


@dataclass(frozen=True)
class TrainingOutcome:
    plan: Plan
    weights: Path
    validation: dict[str, Any] | None
    selection: Choice | None


def train(
    request: TrainingRequest,
    out: Path,
    *,
    solver: Callable[[str], Solver],
    resume: bool = False,
    machine: Machine | None = None,
    listener: Listener | None = None,
) -> TrainingOutcome | None:
    """Train into the run folder `out`. Under `torchrun`, only the leader has an outcome.

    `solver` makes Filter Flow with a preset. With `resume`, a folder that holds no run yet starts
    one, so a job can be restarted with one fixed command.
    """
    machine, folder, solver = machine or Machine(), RunFolder(out), memoised(solver)
    with ExitStack() as stack:
        stack.enter_context(_torch_settings(machine.threads))
        processes = stack.enter_context(joined(machine.device))
        listener = listener if listener and processes.leads else Listener()
        with processes.together():
            plan, start = _planned(request, folder, resume, processes, listener)
            if machine.cache:
                plan = replace(plan, cache=str(machine.cache.absolute()))
        with processes.together():
            if processes.leads:
                stack.enter_context(folder.claimed())
                folder.stored(resume)  # Another run may have finished in it meanwhile.
        cache = Cache(Path(plan.cache) if plan.cache else folder.cache)
        predictor = Predictor(plan.inference, processes.device, solver("default"), cache)
        with processes.together():
            source = _source(plan, request.root, predictor, out, listener)
            weights = start.path if start else folder.start
            loader, selection = assembled(plan, source.pairs, solver, weights, predictor, processes)
            if selection and folder.weights.exists():
                selection.resume(load_checkpoint(folder.weights).notes)
        learner, resume_point = _learner(plan, start, folder, machine, processes)
        listener.say(announcement(plan, source, loader.real, processes, resume_point.step))
        workers = machine.workers
        if workers is None:
            workers = CUDA_WORKERS if processes.device.type == "cuda" else 0
        fill_cache(loader, resume_point.step, workers, processes, listener)

        logs = None
        with processes.together():
            if processes.leads:
                if plan.teaches_itself and start:
                    write_atomically(folder.start, start.path.read_bytes())
                folder.describe(
                    asdict(replace(plan, pairs_digest=source.digest, older_pairing=False))
                )
                logs = stack.enter_context(closing(Logs(out, resume_point)))
        loop = Loop(
            plan,
            learner,
            source,
            loader,
            predictor,
            selection,
            folder,
            listener,
            logs,
            resume_point.step,
        )
        loop.save()
        scores = _run(loop, machine.micro_batch, workers)
    best = selection.best if selection else None
    return TrainingOutcome(plan, folder.weights, scores, best) if processes.leads else None


def _planned(
    request: TrainingRequest,
    folder: RunFolder,
    resume: bool,
    processes: Processes,
    listener: Listener,
) -> tuple[Plan, Checkpoint | None]:
    """The plan, and the weights to start from unless the run has a checkpoint of its own."""

    def initial(init: str | None) -> Checkpoint | None:
        return load_checkpoint(None if init == BUNDLED else init, listener.say) if init else None

    if stored := folder.stored(resume):
        with naming(folder.description):
            plan = resumed_plan(request, migrated(stored, listener.say))
        if folder.weights.exists() and not folder.checkpoint.exists():
            raise InputError(
                f"{folder.checkpoint}: it is missing; {setting('init')} {folder.path} starts a "
                "new run from the weights"
            )
        start = None if folder.checkpoint.exists() else initial(plan.init)
    else:
        start = initial(request.init)
        form = (start.model.architecture, start.inference) if start else None
        plan = new_plan(request, processes.device.type == "cuda", form)
    if plan.recipe.data.batch < processes.size:
        raise InputError(
            f"a batch of {plan.recipe.data.batch} cannot feed {processes.size} processes"
        )
    return plan, start


def _source(
    plan: Plan, root: Path | None, predictor: Predictor, out: Path, listener: Listener
) -> Source:
    root = root or (Path(plan.root) if plan.root else None)
    choices = plan.dataset, root, plan.sintel_pass, plan.pattern
    source = open_source(*choices, plan.recipe, predictor.solver, predictor.cache, listener)
    if plan.pairs_digest not in ("", source.digest):
        changed = f"{source.description}: not the pairs that {out} was trained on"
        if not plan.older_pairing:
            raise InputError(changed)
        listener.say(f"{changed}, as it began under older rules for pairing. Going on.")
    return source


def _learner(
    plan: Plan, start: Checkpoint | None, folder: RunFolder, machine: Machine, processes: Processes
) -> tuple[Learner, ResumePoint]:
    torch.manual_seed(plan.recipe.seed)
    learner = Learner(
        start.model if start else build(plan.architecture),
        plan.inference.iters,
        plan.recipe,
        processes,
        freeze_norms=plan.init is not None,
        compile=machine.compile,
    )
    resume_point = ResumePoint()
    with processes.together():
        if folder.checkpoint.exists():
            state, resume_point = folder.load()
            with naming(folder.checkpoint), decoding("checkpoint"):
                learner.restore(state)
    if len(set(processes.gathered(resume_point))) > 1:
        raise InputError(f"{folder.path}: to resume, every machine must see this same folder")
    return learner, resume_point


def _run(loop: Loop, micro_batch: int | None, workers: int) -> dict[str, Any] | None:
    learner, loader, recipe = loop.learner, loop.loader, loop.recipe
    phases = [phase_at(recipe, step) for step in range(loop.step, recipe.schedule.steps)]
    slots = loop.processes.share(range(recipe.data.batch))
    try:
        if phases and not micro_batch:
            micro_batch = dry_run.pairs_at_once(learner, loader, loop.step, phases)
        parts = dry_run.split(slots, micro_batch or 1)
        seconds = dry_run.seconds_per_step(learner, loader, loop.step, phases, parts)
        if phases:
            loop.listener.say(
                f"{counted(len(phases), 'step')} will take about {duration(seconds.sum())}, "
                f"plus validation, at {counted(len(parts[0]), 'pair')} at a time."
            )
        return loop.run(parts, seconds, workers)
    except torch.OutOfMemoryError as error:
        raise RunError(
            f"{loop.processes.device} ran out of memory; "
            f"{setting('resume')} with a lower {setting('micro_batch')}"
        ) from error


@contextmanager
def _torch_settings(threads: int | None) -> Iterator[None]:
    """Set torch up for training, and leave a caller's settings and random state as they were."""
    before = torch.get_num_threads(), torch.backends.cudnn.benchmark
    torch.set_num_threads(threads or before[0])
    torch.backends.cudnn.benchmark = True
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_num_threads(before[0])
        torch.backends.cudnn.benchmark = before[1]
