"""The training loop: steps, logs, checkpoints, validation and stopping."""

import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowkit.brightflow.config.plan import Plan
from flowkit.brightflow.config.schedule import Phase, learning_rate_at, phase_at, real_pairs_only
from flowkit.brightflow.data.augmentation import Batch
from flowkit.brightflow.data.loader import Loader
from flowkit.brightflow.data.sources import Source
from flowkit.brightflow.engine import validation
from flowkit.brightflow.engine.guard import Diverged, Guard
from flowkit.brightflow.engine.learner import Learner
from flowkit.brightflow.engine.listener import Listener
from flowkit.brightflow.engine.logs import Logs
from flowkit.brightflow.engine.prediction import Predictor
from flowkit.brightflow.engine.run_folder import ResumePoint, RunFolder
from flowkit.brightflow.engine.selection import BestCheckpoint
from flowkit.core.errors import FlowkitError, setting
from flowkit.core.parallel import ahead
from flowkit.nets.model import FlowModel
from flowkit.nets.weights.checkpoints import load_checkpoint
from flowkit.nets.weights.files import save_weights

_MOST_UNSAVED_SECONDS = 600
"""The work that a kill may lose, however slow the steps are."""


@dataclass(eq=False)
class Loop:
    plan: Plan
    learner: Learner
    source: Source
    loader: Loader
    predictor: Predictor
    selection: BestCheckpoint | None
    folder: RunFolder
    listener: Listener
    logs: Logs | None
    """Only the leading process has them."""
    saved: int
    """The step of the latest checkpoint."""

    def __post_init__(self) -> None:
        self.recipe, self.processes = self.plan.recipe, self.learner.processes
        self.step = self.saved
        self.guard = Guard(self.recipe.monitoring, self.recipe.schedule.steps)
        self._unread: list[dict[str, Tensor]] = []
        self._read_at = self._saved_at = time.monotonic()

    def run(
        self, parts: Sequence[Sequence[int]], seconds: np.ndarray, workers: int
    ) -> dict[str, Any] | None:
        """Train to the end, and return the final scores. `seconds` has each coming step's cost."""
        try:
            with _stop_requests() as stop:
                self._train(parts, seconds, workers, stop)
                if doubt := self.guard.doubt:
                    self.listener.say(f"Warning: at the last step {doubt}.")
                self.save()
            return self._final_scores()
        except FlowkitError as error:
            if self.logs:
                self.logs.record("stopped", self.step, {"cause": str(error)})
            kept = f"{self.folder.path} keeps the checkpoint of step {self.saved:,}"
            raise type(error)(f"{error}\n{kept}") from error

    def save(self) -> None:
        """The checkpoint goes first: weights can be exported from it again."""
        with self.processes.together():
            if self.logs:
                state = self.learner.state()
                if not all(value.isfinite().all() for value in state.values()):
                    raise Diverged(f"at step {self.step:,} the weights are not finite")
                self.logs.flush()
                self.folder.save(state, ResumePoint(self.step, self.logs.size))
                if not (self.selection and self.selection.best):
                    self._export(self.plan.inference.refine)
        self.saved, self._saved_at = self.step, time.monotonic()

    def _export(self, refine: bool, **notes: Any) -> None:
        save_weights(
            self.folder.weights,
            self.learner.model,
            replace(self.plan.inference, refine=refine),
            notes={"dataset": self.plan.dataset, "steps": self.step, **notes},
            dtype=getattr(torch, self.recipe.network.export),
        )

    def _train(
        self,
        parts: Sequence[Sequence[int]],
        seconds: np.ndarray,
        workers: int,
        stop: threading.Event,
    ) -> None:
        def load(step: int) -> list[Batch]:
            batches = [self.loader.batch(step, part, phase_at(self.recipe, step)) for part in parts]
            if self.processes.device.type != "cuda":
                return batches
            with torch.cuda.device(self.processes.device):  # A new thread would start on the first.
                return [batch.pinned() for batch in batches]

        every, last = self.recipe.monitoring, self.recipe.schedule.steps
        steps = range(self.step, last)
        stage = f"Training to step {last:,}"
        with closing(ahead(load, steps, workers)) as batches:
            self.listener.progress(stage, 0, 1)
            for step, done in zip(steps, seconds.cumsum() / seconds.sum(), strict=True):
                # From random weights, step 0 would tell nothing.
                if step % every.validate_every == 0 and (step or self.plan.init):
                    self._validate()
                phase, rate = phase_at(self.recipe, step), learning_rate_at(self.recipe, step)
                self._unread.append(self.learner.step(next(batches), phase, rate))
                self.step += 1
                self.listener.progress(stage, float(done), 1)
                wishes = [stop.is_set(), time.monotonic() - self._saved_at > _MOST_UNSAVED_SECONDS]
                stopping, overdue = self.processes.summed(torch.tensor(wishes).int()).tolist()
                periods = (every.log_every, every.checkpoint_every, every.validate_every, last)
                if stopping or overdue or any(self.step % period == 0 for period in periods):
                    self._read_figures(rate)
                    due = self.step // every.checkpoint_every > self.saved // every.checkpoint_every
                    if (stopping or overdue or due) and self.step < last and not self.guard.doubt:
                        self.save()
                if stopping and self.step < last:
                    self.listener.say(
                        f"Stopped. {setting('resume')} continues from step {self.saved:,}."
                    )
                    raise KeyboardInterrupt

    def _read_figures(self, rate: float) -> None:
        """The only place where the loop waits for the device."""
        unread, self._unread = self._unread, []
        stacked = torch.stack([value for figures in unread for value in figures.values()])
        values = iter(self.processes.summed(stacked.cpu()).tolist())
        history: dict[str, list[float]] = {}
        for step, names in enumerate(unread, self.step - len(unread) + 1):
            figures = {name: next(values) for name in names}
            self.guard.check(step, figures)
            for name, value in figures.items():
                history.setdefault(name, []).append(value)
        before, self._read_at = self._read_at, time.monotonic()
        if self.logs:
            means = {name: float(np.mean(series)) for name, series in history.items()}
            pace = (self._read_at - before) / len(unread)
            self.logs.record(
                "train", self.step, {**means, "learning_rate": rate, "seconds_per_step": pace}
            )

    @torch.compiler.set_stance("force_eager")  # Each new size would be compiled afresh.
    def _validate(self) -> dict[str, Any] | None:
        began = time.monotonic()
        refine = self._select(self.selection) if self.selection else self.plan.inference.refine
        scores = self._scores(self.learner.model, refine)
        if self.logs:
            phase = phase_at(real_pairs_only(self.recipe), max(self.step - 1, 0))
            phase = Phase(
                forward_backward=phase.forward_backward, trains_corrector=phase.trains_corrector
            )
            batch = self.loader.batch(0, [0], phase).to(self.processes.device)
            self.logs.picture(self.step, validation.panel(self.learner, batch, phase))
            if scores:
                self.logs.record("validation", self.step, scores)
                self.listener.say(f"Step {self.step:,}: {validation.summary(scores)}")
        self._read_at += time.monotonic() - began
        return scores

    def _select(self, selection: BestCheckpoint) -> bool:
        """Export the weights if they are the best so far. Returns whether to refine them."""
        before = selection.best
        judged = selection.judge(self.learner.model, self.step)
        with self.processes.together():
            if self.logs:
                if selection.best and selection.best is not before:
                    self._export(selection.best.refine, selection=asdict(selection.best))
                self.logs.record("selection", self.step, judged)
                self.listener.say(f"Step {self.step:,}: EPE {judged['epe']:.3f} px on known motion")
                self.listener.judged(self.learner.model, self.step, judged)
        return judged["refine"]

    def _final_scores(self) -> dict[str, Any] | None:
        """Of the weights that are handed back."""
        scores, best = self._validate(), self.selection and self.selection.best
        if scores and best and best.step != self.step:
            return self._scores(load_checkpoint(self.folder.weights).model, best.refine)
        return scores

    def _scores(self, model: FlowModel, refine: bool) -> dict[str, Any] | None:
        if not self.source.validation:
            return None
        return validation.scores(model, refine, self.source, self.predictor, self.processes)


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Ctrl-C and SIGTERM ask for a stop after this step. A second Ctrl-C does not wait."""
    stop = threading.Event()

    def ask(number: int, _: object) -> None:
        if stop.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        stop.set()

    in_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main else ()
    before = {number: signal.signal(number, ask) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
