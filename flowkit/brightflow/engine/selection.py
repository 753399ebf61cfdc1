"""Keeping the best weights, as judged on held-out pairs whose motion is known."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from flowkit.brightflow.data.pairs import TrainingPair
from flowkit.brightflow.engine.distributed import Processes
from flowkit.brightflow.engine.prediction import Predictor
from flowkit.core.fields import magnitude
from flowkit.core.text import counted
from flowkit.nets.model import FlowModel

_LEAST_ERROR = 0.01
"""Pixels added to each pair's EPE, so that one that is nearly exact cannot rule the mean."""
_MARGIN = 0.97
"""The start is replaced only by weights that are clearly better."""


@dataclass(frozen=True, kw_only=True)
class Choice:
    """Typical EPEs, which are geometric means. The kept weights' notes store this."""

    step: int
    error: float
    refine: bool
    start: float | None
    teacher: float
    pairs: int

    def summary(self) -> str:
        start = "" if self.start is None else f"start {self.start:.3f}, "
        kept = f"step {self.step:,}" if self.step else "the start, which no later step beat"
        return (
            f"EPE on {counted(self.pairs, 'held-out pair')} with known motion: {start}teacher "
            f"{self.teacher:.3f}, result {self.error:.3f} px ({kept}{', refined' * self.refine})"
        )


@dataclass(eq=False)
class BestCheckpoint:
    pairs: Sequence[TrainingPair]
    predictor: Predictor
    processes: Processes
    refine: bool
    """Whether the start is refined."""
    may_change_refine: bool
    best: Choice | None = None

    def resume(self, notes: Mapping[str, Any]) -> None:
        """Go on from the weights that were kept, which have these notes."""
        self.best = Choice(**notes["selection"]) if "selection" in notes else None

    def judge(self, model: FlowModel, step: int) -> dict[str, Any]:
        """Score these weights, and make them `best` if they are."""
        choices = (self.refine, not self.refine)[: 1 + self.may_change_refine]
        errors = self._errors(lambda pair: self.predictor.flows(model, pair, choices))
        error, refine = min(zip(errors, choices, strict=True))
        if self.best is None:
            if not step and error > _MARGIN * errors[0]:
                error, refine = errors[0], self.refine
            [teacher] = self._errors(lambda pair: [self.predictor.solution(pair)[..., :2]])
            self.best = Choice(
                step=step,
                error=error,
                refine=refine,
                start=None if step else errors[0],
                teacher=teacher,
                pairs=len(self.pairs),
            )
        elif error < self.best.error * (1 if self.best.step else _MARGIN):
            self.best = replace(self.best, step=step, error=error, refine=refine)
        return {"epe": error, "refine": refine}

    def _errors(self, flows: Callable[[TrainingPair], list[np.ndarray]]) -> list[float]:
        mine = []
        with self.processes.together():
            for pair in self.processes.share(self.pairs):
                assert pair.truth is not None
                truth = pair.truth()[0, ..., :2].astype(np.float32)
                mine.append([float(magnitude(flow - truth).mean()) for flow in flows(pair)])
        errors = np.array(sorted(row for share in self.processes.gathered(mine) for row in share))
        return (np.exp(np.log(errors + _LEAST_ERROR).mean(0)) - _LEAST_ERROR).tolist()
