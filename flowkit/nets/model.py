"""What every network looks like from outside."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from flowkit.core.errors import InputError
from flowkit.core.types import Estimate
from flowkit.nets.settings import Architecture, Inference, Padding

_MULTIPLE = 8
"""In pixels: RAFT's cell, to which images are padded."""
_LEAST_SIDE = 16
"""In pixels: instance norm needs more than one feature pixel."""


class Pass(NamedTuple):
    """The options of `FlowModel.forward`, with `start` padded like the images."""

    iters: int
    both: bool
    last_only: bool
    memory: int | None
    start: Tensor | None
    confidence: bool


class FlowModel(nn.Module, ABC):
    """Made by `flowkit.nets.architectures.build`."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture

    def forward(
        self,
        first: Tensor,
        second: Tensor,
        iters: int = 12,
        *,
        both: bool = False,
        last_only: bool = False,
        memory: int | None = None,
        padding: Padding = "even",
        start: Tensor | None = None,
        confidence: bool = False,
    ) -> list[Tensor]:
        """The (B, 2, H, W) float32 flow after each iteration, for (B, 3, H, W) RGB in [0, 255].

        With `both`, the flows from `second` to `first` follow in the batch. With `last_only`,
        the list holds only the final flow. A correlation volume larger than `memory` bytes is
        computed on demand; nothing else ever waits for the device.

        Two options are for guided networks, and others ignore them. `start` holds the solver's u,
        v and confidence for each flow, as (B, 3, H, W). With `confidence`, the list ends with
        (B, 1, H, W) logits that the final flow is within 1 px.
        """
        height, width = first.shape[2:]
        margins = _margins(height, width, padding)
        first, second = (F.pad(x / 127.5 - 1, margins, "replicate") for x in (first, second))
        if start is not None:
            start = F.pad(start.contiguous(), margins, "replicate")
        run = Pass(iters, both, last_only, memory, start, confidence)
        return [
            flow.narrow(2, margins[2], height).narrow(3, margins[0], width)
            for flow in self.flows(first, second, run)
        ]

    @abstractmethod
    def flows(self, first: Tensor, second: Tensor, run: Pass) -> Iterator[Tensor]:
        """As `forward`, for images in [−1, 1] whose sides are multiples of 8."""

    @abstractmethod
    def compile_parts(self, backend: str = "inductor") -> None:
        """Apply `torch.compile` where it pays."""


class FlowModule(nn.Module):
    """A network alone, in the usual conventions: (B, 3, H, W) RGB from 0 to 1, of any size."""

    def __init__(self, model: FlowModel, iters: int, padding: Padding = "even") -> None:
        super().__init__()
        self.model, self.iters, self.padding = model, Inference(iters=iters).iters, padding

    def forward(self, first: Tensor, second: Tensor, start: Tensor | None = None) -> Tensor:
        """The (B, 2, H, W) flow, in pixels.

        A guided network improves on a (B, 3, H, W) `start`: u, v, and a confidence from 0 to 1.
        """
        return self._flows(first, second, start, last_only=True)[-1]

    def refinements(
        self, first: Tensor, second: Tensor, start: Tensor | None = None
    ) -> list[Tensor]:
        """Every flow on the way, the final one last, for a loss over the sequence."""
        return self._flows(first, second, start, last_only=False)

    def _flows(
        self, first: Tensor, second: Tensor, start: Tensor | None, *, last_only: bool
    ) -> list[Tensor]:
        for images in (first, second):
            if not (images.is_floating_point() and images.ndim == 4 and images.shape[1] == 3):
                raise InputError(
                    "images must be (B, 3, H, W) floats from 0 to 1, "
                    f"not {tuple(images.shape)} {images.dtype}"
                )
        if first.shape != second.shape:
            raise InputError(f"the batches differ: {tuple(first.shape)} and {tuple(second.shape)}")
        if start is not None and not self.model.architecture.guided:
            raise InputError(f"{self.model.architecture.name} is not guided, so it takes no start")
        if start is not None and start.shape != first.shape:
            raise InputError(f"the start must be {tuple(first.shape)}, not {tuple(start.shape)}")
        options = {"last_only": last_only, "padding": self.padding, "start": start}
        return self.model(255 * first, 255 * second, self.iters, **options)


def start_of(estimate: Estimate) -> np.ndarray:
    """The solver's result as a guided network takes it: (H, W, 3) u, v and confidence."""
    assert estimate.confidence is not None
    return np.dstack([estimate.flow, estimate.confidence])


def _margins(height: int, width: int, padding: Padding) -> tuple[int, int, int, int]:
    """Pixels to add on the left, right, top and bottom."""
    rows, columns = (max(-side % _MULTIPLE, _LEAST_SIDE - side) for side in (height, width))
    top = rows // 2 if padding == "even" else 0
    return columns // 2, columns - columns // 2, top, rows - top


def pixel_grid(features: Tensor) -> Tensor:
    """The (h, w, 2) positions of a feature map's pixels, x first."""
    y, x = (torch.arange(side, device=features.device) for side in features.shape[2:])
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=2).float()
