"""Running the network in training as `infer` would, without solving a pair twice."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from flowkit.brightflow.data.cache import Cache
from flowkit.brightflow.data.pairs import TrainingPair
from flowkit.brightflow.data.teacher import Solver, cached_solutions
from flowkit.core.errors import naming
from flowkit.nets.estimator import NetworkEstimator
from flowkit.nets.model import FlowModel
from flowkit.nets.settings import Inference


@dataclass(frozen=True)
class Predictor:
    inference: Inference
    device: torch.device
    solver: Solver
    cache: Cache

    def solution(self, pair: TrainingPair) -> np.ndarray:
        """The solver's (H, W, 3) u, v and confidence."""
        return cached_solutions(self.solver, pair, False, self.cache)[0][..., :3].astype(np.float32)

    def flows(
        self, model: FlowModel, pair: TrainingPair, refine: Sequence[bool]
    ) -> list[np.ndarray]:
        """The flow with or without the solver's sub-pixel stage, for each entry of `refine`."""
        first, second = pair.load()
        estimator = NetworkEstimator(model, iters=self.inference.iters, device=str(self.device))
        guided = model.architecture.guided and not self.inference.alone
        start = self.solution(pair) if guided else None
        with naming(pair.name):
            flow = estimator.estimate(first, second, start).flow
            return [self.solver.refine(first, second, flow).flow if on else flow for on in refine]
