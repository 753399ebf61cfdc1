"""The solver's flow: a teacher's labels, and what a guided network starts from."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from flowkit.brightflow.data.cache import Cache, key_of
from flowkit.brightflow.data.pairs import TrainingPair
from flowkit.core.errors import NoMatchError, naming
from flowkit.core.types import Estimate, Estimator
from flowkit.nets.estimator import NetworkEstimator
from flowkit.nets.model import start_of
from flowkit.nets.weights.checkpoints import Checkpoint


class Labeller(Estimator, Protocol):
    def describe(self) -> Mapping[str, Any]:
        """The settings that decide its flow, as JSON values."""


class Solver(Labeller, Protocol):
    """What training needs of `FilterFlow`."""

    def check_match(self, first: np.ndarray, second: np.ndarray) -> bool: ...

    def refine(self, first: np.ndarray, second: np.ndarray, flow: np.ndarray) -> Estimate: ...


class ImprovedSolver:
    """The solver, followed by guided weights that stay as they are."""

    def __init__(self, solver: Solver, weights: Checkpoint, device: str) -> None:
        self.solver, self.sha256 = solver, weights.sha256
        self.network = NetworkEstimator(weights.model, iters=weights.inference.iters, device=device)

    def describe(self) -> Mapping[str, Any]:
        return {**self.solver.describe(), "weights": self.sha256}

    def estimate(self, first: np.ndarray, second: np.ndarray) -> Estimate:
        solution = self.solver.estimate(first, second)
        improved = self.network.estimate(first, second, start_of(solution))
        return replace(improved, occluded=solution.occluded)


def solved(solver: Labeller, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(H, W, 4) float16: u, v, confidence and visibility, which is −1 if nothing matches."""
    field = np.zeros((*first.shape[:2], 4), np.float16)
    try:
        estimate = solver.estimate(first, second)
    except NoMatchError:
        field[..., 3] = -1
        return field
    field[..., :3] = start_of(estimate)
    field[..., 3] = True if estimate.occluded is None else ~estimate.occluded
    return field


def cached_solutions(
    solver: Labeller, pair: TrainingPair, backward: bool, cache: Cache
) -> list[np.ndarray]:
    """`solved` for a pair's one or two directions."""

    def solution(reverse: bool) -> np.ndarray:
        frames = pair.load()
        with naming(pair.name):
            return solved(solver, frames[reverse], frames[not reverse])[None]

    def cached(reverse: bool) -> np.ndarray:
        key = key_of(pair.key, dict(solver.describe()), reverse)
        return cache.fetch(f"solver/{key}", partial(solution, reverse))

    return [cached(reverse)[0] for reverse in (False, True)[: 1 + backward]]
