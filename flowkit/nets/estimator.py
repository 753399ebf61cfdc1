"""Running a network on two arrays."""

from typing import get_args

import numpy as np
import torch

from flowkit.core.checks import check_choice
from flowkit.core.errors import InputError, RunError
from flowkit.core.normalisation.planes import Planes, normalised
from flowkit.core.pairs import checked_pair, size_of
from flowkit.core.types import Estimate
from flowkit.nets.devices import computing_in, pick_device, pick_precision
from flowkit.nets.model import FlowModel
from flowkit.nets.settings import Inference, Padding, Precision

VOLUME_BYTES = 2 << 30
"""The largest correlation volume to store. Larger ones are computed on demand."""


class NetworkEstimator:
    """A network as an `Estimator`. It moves the model to the device, and keeps its mode."""

    def __init__(
        self,
        model: FlowModel,
        *,
        iters: int = Inference.iters,
        device: str | None = None,
        precision: Precision = "auto",
        padding: Padding = "even",
        compile: bool = False,
    ) -> None:
        check_choice("padding", padding, get_args(Padding))
        self.iters, self.padding = Inference(iters=iters).iters, padding
        self.device = pick_device(device)
        self.precision = pick_precision(precision, self.device, model.architecture.family.on_cuda)
        self.model = model.to(self.device)
        if compile:
            model.compile_parts()

    def estimate(
        self, first: np.ndarray, second: np.ndarray, start: np.ndarray | None = None
    ) -> Estimate:
        """`start` is for a guided network, from `flowkit.nets.model.start_of`."""
        return self.run(self.planes(first, second), start)

    def planes(
        self, first: np.ndarray, second: np.ndarray, ignore: np.ndarray | None = None
    ) -> Planes:
        """Two images, checked, at the levels that a network expects."""
        first, second = checked_pair(first, second)
        architecture = self.model.architecture
        if first.shape[0] * first.shape[1] > architecture.family.max_pixels:
            raise InputError(
                f"{size_of(first)} is over {architecture.name}'s limit of "
                f"{architecture.family.max_pixels:,} pixels"
            )
        return normalised(first, second, ignore, for_network=True)

    def run(self, planes: Planes, start: np.ndarray | None = None) -> Estimate:
        precision = self.precision
        try:
            flow, confidence = self._outputs(planes, start, precision)
            if precision == "float16" and not np.isfinite(flow).all():  # It overflows at 65,504.
                precision = "float32"
                flow, confidence = self._outputs(planes, start, precision)
        except torch.OutOfMemoryError as error:
            raise RunError(
                f"{self.device} ran out of memory for {size_of(planes.first[0])}; "
                "try the device cpu"
            ) from error
        if not np.isfinite(flow).all():
            raise RunError("the network diverged: its flow is not finite")
        report = {"device": str(self.device), "precision": precision}
        return Estimate(flow, report=report, confidence=confidence)

    def _outputs(
        self, planes: Planes, start: np.ndarray | None, precision: Precision
    ) -> tuple[np.ndarray, np.ndarray | None]:
        def batch(values: np.ndarray) -> torch.Tensor:
            return torch.from_numpy(values).to(self.device, torch.float32).expand(1, 3, -1, -1)

        modes = [(module, module.training) for module in self.model.modules()]
        self.model.eval()
        try:
            with torch.no_grad(), computing_in(precision, self.device):
                flow, *logits = self.model(
                    batch(planes.first),
                    batch(planes.second),
                    self.iters,
                    last_only=True,
                    memory=VOLUME_BYTES,
                    padding=self.padding,
                    start=None if start is None else batch(np.moveaxis(start, 2, 0)),
                    confidence=True,
                )
        finally:
            for module, training in modes:
                module.training = training
        confidence = logits[0][0, 0].sigmoid().cpu().numpy() if logits else None
        return torch.stack(flow[0].unbind(), 2).cpu().numpy(), confidence
