"""What the losses read of a batch, and how a caller's plain tensors become that."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from flowkit.brightflow.warping import Crops, forward_backward
from flowkit.core.errors import InputError

_LEAST_SIDE = 16
"""Pixels: two of the corrector's cells."""
_OVERSHOOT = 0.25
"""Noise and resampling may leave images a little outside their range."""

Flows = Tensor | Sequence[Tensor]


class Views(Protocol):
    """B pairs as 2B images from 0 to 255: all first frames, then all second ones."""

    @property
    def plain(self) -> Crops:
        """I: what the census compares."""

    @property
    def coloured(self) -> Crops:
        """A: what the network sees."""

    @property
    def kept(self) -> Tensor | None:
        """Zero where the eraser was."""

    @property
    def labels(self) -> tuple[Tensor, Tensor]:
        """The teacher's flow, and its visibility: 1, 0, or −1 where it has no flow at all."""


@dataclass(frozen=True, eq=False)
class TensorViews:
    plain: Crops
    coloured: Crops
    teacher: Tensor | None
    kept: None = None

    @classmethod
    def checked(
        cls, first: Tensor, second: Tensor, teacher: tuple[Tensor, Tensor] | None, *, levels: bool
    ) -> "TensorViews":
        shape = tuple(first.shape)
        if (
            len(shape) != 4
            or shape[1] != 3
            or min(shape[2:]) < _LEAST_SIDE
            or shape != second.shape
        ):
            raise InputError(
                f"both images must be (B, 3, H, W) with sides from {_LEAST_SIDE}, "
                f"not {shape} and {tuple(second.shape)}"
            )
        images = torch.cat([first, second]).detach().float()
        if levels and not (images - 0.5).abs().max() <= 0.5 + _OVERSHOOT:
            raise InputError(
                f"the images must be from 0 to 1, not from {images.min():g} to {images.max():g}"
            )
        crops = Crops.whole(255 * images.contiguous())
        return cls(crops, crops, both_ways(*teacher, first)[0].detach() if teacher else None)

    @property
    def labels(self) -> tuple[Tensor, Tensor]:
        assert self.teacher is not None
        return self.teacher, forward_backward(self.teacher)


def both_ways(forward: Flows, backward: Flows, images: Tensor) -> list[Tensor]:
    """Each prediction's two directions as one float32 batch."""
    there, back = ([way] if isinstance(way, Tensor) else list(way) for way in (forward, backward))
    if not there or len(there) != len(back):
        raise InputError(f"there are {len(there)} forward flows and {len(back)} backward ones")
    wanted = (len(images), 2, *images.shape[2:])
    if wrong := [tuple(flow.shape) for flow in there + back if flow.shape != wanted]:
        raise InputError(f"each flow must be {wanted}, as the images are, not {wrong[0]}")
    return [torch.cat(ways).float() for ways in zip(there, back, strict=True)]
