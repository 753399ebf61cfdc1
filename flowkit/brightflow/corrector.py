"""The brightness corrector: its network, its own loss, and its gated use."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from flowkit.brightflow.settings import Correction
from flowkit.brightflow.warping import Frames, splat, swapped
from flowkit.nets.encoder import Conv, basic_encoder
from flowkit.nets.update import Head
from flowkit.nets.upsampling import ConvexUpsampler

_STRIDE = 8
_DIFFERENCE_GAIN = 4

Correct = Callable[[Tensor, Tensor, Tensor], Tensor]


class Corrector(nn.Module):
    """Predicts C: adding 255·C to a frame makes it look as the other frame shows it."""

    def __init__(self, settings: Correction) -> None:
        super().__init__()
        self.upsampler: ConvexUpsampler | None = None
        if settings.size == "basic":
            self.encoder: nn.Module = basic_encoder(128, "instance", inputs=7)
            self.head, self.upsampler = Head(128, 256, 3), ConvexUpsampler(128, _STRIDE)
        else:
            self.encoder, self.head = _DifferenceEncoder(32), Head(32, 32, 3)
        if settings.zero_start:
            for parameter in self.head.conv2.parameters():
                nn.init.zeros_(parameter)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, crops: Tensor, warped: Tensor, mask: Tensor) -> Tensor:
        height, width = crops.shape[2:]
        inputs = torch.cat([crops / 127.5 - 1, warped / 127.5 - 1, mask], dim=1)
        margins = (0, -width % _STRIDE, 0, -height % _STRIDE)
        features = self.encoder(F.pad(inputs, margins, "replicate") if any(margins) else inputs)
        values = self.head(features).float().tanh()
        if self.upsampler is None:
            fine = F.interpolate(values.contiguous(), scale_factor=_STRIDE, mode="bilinear")
        else:
            fine = self.upsampler.upsample(values, features)
        return fine[..., :height, :width]


class _DifferenceEncoder(nn.Module):
    """For short runs. It is given the frames' difference, and has no instance norm, which would
    erase a change of exposure."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = Conv(7, width, 3), Conv(width, width, 3)
        for layer in (self.conv1, self.conv2):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")

    def forward(self, inputs: Tensor) -> Tensor:
        crops, warped, mask = inputs.split(3, dim=1)
        inputs = torch.cat([crops, _DIFFERENCE_GAIN * (warped - crops) * mask, mask], dim=1)
        features = self.conv1(F.avg_pool2d(inputs, _STRIDE // 2)).relu()
        return self.conv2(F.avg_pool2d(features, 2)).relu()


def correction_loss(
    correct: Correct, frames: Frames, flow: Tensor, mask: Tensor, settings: Correction
) -> Tensor:
    """L_c for each image: how well the other frame, corrected, rebuilds this one."""
    targets, fixed = frames.swapped(), flow.detach()
    change = 255 * correct(
        frames.crop, targets.warp(fixed if settings.stop_gradient else flow), mask
    )
    if settings.visible_only:
        change = change * mask
    error = (frames.crop - targets.plus(swapped(change)).warp(fixed)).abs()
    return (error * mask).sum((1, 2, 3)) / (255 * (mask.sum((1, 2, 3)) + 1e-5))


@torch.no_grad()
def corrected_targets(
    correct: Correct, frames: Frames, flow: Tensor, mask: Tensor, settings: Correction
) -> tuple[Frames, tuple[Tensor, Frames] | None]:
    """J: the frames that the census compares with, corrected where that helps.

    The paper's gate chooses between two reconstructions, so it comes back with the plain frames.
    """
    targets = frames.swapped()
    warped = targets.warp(flow)
    # Each direction uses the other's correction; its own could erase any error of its flow.
    change = 255 * swapped(correct(frames.crop, warped, mask))

    def applied(change: Tensor) -> Frames:
        if settings.clip:
            change = (targets.crop + change).clamp(0, 255) - targets.crop
        return targets.plus(change)

    def error(rebuilt: Tensor) -> Tensor:
        return (frames.crop - rebuilt).abs().sum(1, keepdim=True)

    alternative = None
    if settings.gate != "none":
        before, after = error(warped), error(applied(change).warp(flow))
        if settings.gate == "paper":
            alternative = after <= before, targets
        else:
            change = change * (splat((after < before).to(flow.dtype), flow) > 0)
    return applied(change * swapped(mask) if settings.visible_only else change), alternative
