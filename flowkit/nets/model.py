"""What every network looks like from outside."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from flowkit.nets.settings import Architecture, Padding

_MULTIPLE = 8
_LEAST_SIDE = 16
"""Instance norm needs more than one feature pixel."""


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
    ) -> list[Tensor]:
        """The (B, 2, H, W) float32 flow after each iteration, for (B, 3, H, W) RGB in [0, 255].

        With `both`, the flows from `second` to `first` follow in the batch. With `last_only`,
        the list holds only the final flow. A correlation volume larger than `memory` bytes is
        computed on demand; nothing else ever waits for the device.
        """
        height, width = first.shape[2:]
        margins = _margins(height, width, padding)
        first, second = (F.pad(x / 127.5 - 1, margins, "replicate") for x in (first, second))
        return [
            flow.narrow(2, margins[2], height).narrow(3, margins[0], width)
            for flow in self.flows(first, second, iters, both, last_only, memory)
        ]

    @abstractmethod
    def flows(
        self,
        first: Tensor,
        second: Tensor,
        iters: int,
        both: bool,
        last_only: bool,
        memory: int | None,
    ) -> Iterator[Tensor]:
        """As `forward`, for images in [−1, 1] whose sides are multiples of 8."""

    @abstractmethod
    def compile_parts(self, backend: str = "inductor") -> None:
        """Apply `torch.compile` where it pays."""


def _margins(height: int, width: int, padding: Padding) -> tuple[int, int, int, int]:
    """Pixels to add on the left, right, top and bottom."""
    rows, columns = (max(-side % _MULTIPLE, _LEAST_SIDE - side) for side in (height, width))
    top = rows // 2 if padding == "even" else 0
    return columns // 2, columns - columns // 2, top, rows - top


def pixel_grid(features: Tensor) -> Tensor:
    """The (h, w, 2) positions of a feature map's pixels, x first."""
    y, x = (torch.arange(side, device=features.device) for side in features.shape[2:])
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=2).float()
