"""The brightness corrector: its network, its own loss, and its gated use."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from flowkit.brightflow.config.settings import Correction
from flowkit.brightflow.warping import Crops, splat, swapped, warp
from flowkit.nets.blocks.encoder import basic_encoder
from flowkit.nets.blocks.update import Head
from flowkit.nets.blocks.upsampling import ConvexUpsampler

_STRIDE = 8
"""Pixels to a cell, as in the RAFT encoder that the paper's corrector uses."""
_WIDTH = 24
"""Channels of the small corrector. Stored checkpoints fix it."""
_DARK = 4
"""Levels added before taking a ratio, since near black it would be all noise."""

_SHARP_WIDTH = 12
"""Channels of its branch at full size, where they cost 64 times as much."""
_PRICE, _BUDGET, _SURCHARGE = 0.3, 0.35, 2.0
"""What correcting a pixel on its own costs, over the mean error that remains, and more beyond
a share of the pixels. Without that, it would explain all grey noise, and all motion with it."""
_EDGE, _TEXTURE, _MOST_HIDDEN = 0.12, 2, 0.6
"""A step of the log gain; a step in levels; and the share of the second that has the first."""

Correct = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Gives C's three channels. A fourth says which pixels it corrected on their own."""


def build_corrector(settings: Correction) -> nn.Module:
    """A network that predicts C: adding 255·C to a frame makes it look as the other shows it."""
    light = SharpCorrector if settings.size == "sharp" else GainCorrector
    corrector = BasicCorrector() if settings.size == "basic" else light()
    if settings.zero_start:
        for parameter in corrector.output.parameters():
            nn.init.zeros_(parameter)
    return corrector.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


class BasicCorrector(nn.Module):
    """The paper's."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = basic_encoder(128, "instance", inputs=7)
        self.head, self.upsampler = Head(128, 256, 3), ConvexUpsampler(128, _STRIDE)

    @property
    def output(self) -> nn.Module:
        return self.head.conv2

    def forward(self, crops: Tensor, warped: Tensor, mask: Tensor) -> Tensor:
        height, width = crops.shape[2:]
        features = self.encoder(_whole_cells(crops / 127.5 - 1, warped / 127.5 - 1, mask))
        values = self.head(features).float().tanh()
        return self.upsampler.upsample(values, features)[..., :height, :width]


class GainCorrector(nn.Module):
    """For short runs. Light multiplies, so it is shown the frames' ratio and predicts a gain."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(9, _WIDTH, 3, padding=1, padding_mode="replicate")
        self.exposure = nn.Conv2d(_WIDTH, _WIDTH, 1)
        self.layers = nn.ModuleList(nn.Conv2d(_WIDTH, _WIDTH, 3, 1, gap, gap) for gap in (1, 2, 1))
        self.output = nn.Conv2d(_WIDTH, 3, 1)

    def forward(self, crops: Tensor, warped: Tensor, mask: Tensor) -> Tensor:
        height, width = crops.shape[2:]
        # The constants bring each input to a range of about one.
        ratio = 3 * mask * _log_ratio(warped, crops)
        mismatches = [x.abs().mean(1, keepdim=True) for x in (ratio, (warped - crops) * mask / 40)]
        inputs = _whole_cells(crops / 127.5 - 1, ratio, mask, *mismatches)
        x = self.stem(F.avg_pool2d(inputs, _STRIDE))
        x = x + self.exposure(x.relu().mean((2, 3), keepdim=True))
        for layer in self.layers:
            x = x + layer(x.relu())
        coarse = self.output(x).float().contiguous()
        log_gain = F.interpolate(coarse, scale_factor=_STRIDE, mode="bilinear").tanh()
        return (crops / 255 * log_gain[..., :height, :width].expm1()).clamp(max=1)


class SharpCorrector(GainCorrector):
    """The smooth gain, and then a grey one at chosen pixels, for the bands that shadows sweep.

    It pays for each pixel, so it takes large, grey changes, and leaves errors of the flow alone.
    """

    def __init__(self) -> None:
        super().__init__()
        last = nn.Conv2d(_SHARP_WIDTH, 1, 1)
        last.bias = nn.Parameter(torch.tensor([-2.0]))  # Well within the budget.
        self.chooser = nn.Sequential(
            nn.Conv2d(8, _SHARP_WIDTH, 3, 1, 1),
            nn.ReLU(),
            nn.Conv2d(_SHARP_WIDTH, _SHARP_WIDTH, 3, 1, 1),
            nn.ReLU(),
            last,
        )

    def forward(self, crops: Tensor, warped: Tensor, mask: Tensor) -> Tensor:
        lit = crops + 255 * super().forward(crops, warped, mask)
        ratio = mask * _log_ratio(warped, lit.detach())
        gain = ratio.mean(1, keepdim=True)
        signs = (3 * ratio.abs(), 10 * (ratio - gain).abs(), crops / 127.5 - 1, warped / 127.5 - 1)
        inputs = torch.cat([3 * ratio, mask, *(x.mean(1, keepdim=True) for x in signs)], 1)
        chosen = self.chooser(inputs).float().sigmoid()
        return torch.cat([((lit * (chosen * gain).exp() - crops) / 255).clamp(max=1), chosen], 1)


def _log_ratio(after: Tensor, before: Tensor) -> Tensor:
    return ((after + _DARK) / (before + _DARK)).log().clamp(-1, 1)


def _whole_cells(*planes: Tensor) -> Tensor:
    inputs = torch.cat(planes, dim=1)
    margins = (0, -inputs.shape[3] % _STRIDE, 0, -inputs.shape[2] % _STRIDE)
    return F.pad(inputs, margins, "replicate") if any(margins) else inputs


def correction_loss(
    correct: Correct, frames: Crops, flow: Tensor, mask: Tensor, settings: Correction
) -> Tensor:
    """L_c for each image: how well the other frame, corrected, rebuilds this one."""
    targets, fixed = frames.swapped(), flow.detach()
    output = correct(frames.crop, targets.warp(fixed if settings.stop_gradient else flow), mask)
    change, chosen = 255 * output[:, :3], output[:, 3:].sum(1).mean((1, 2))
    if settings.visible_only:
        change = change * mask
    error = (frames.crop - targets.plus(swapped(change)).warp(fixed)).abs()
    loss = (error * mask).sum((1, 2, 3)) / (255 * (mask.sum((1, 2, 3)) + 1e-5))
    return loss + loss.detach() * (_PRICE * chosen + _SURCHARGE * (chosen - _BUDGET).relu())


@torch.no_grad()
def away_from_edges(plain: Crops, corrected: Crops, flow: Tensor) -> Tensor:
    """(N, 1, H, W): the pixels that land where the correction is even.

    The census ignores even changes, and sees steps of a level or two, so the last trace of a
    shadow's edge would mislead it. Steps on most of the texture are noise, not light, and then
    every pixel is kept.
    """
    before, after = (frames.crop.mean(1, keepdim=True) for frames in (plain, corrected))
    edges = F.max_pool2d(_ranges(_log_ratio(after, before)), 3, 1, 1) > _EDGE
    textured = _ranges(before) > _TEXTURE
    hidden, whole = (x.sum((1, 2, 3), keepdim=True) for x in (edges & textured, textured))
    return 1 - warp((edges & (hidden < _MOST_HIDDEN * whole)).to(flow.dtype), flow)


def _ranges(planes: Tensor) -> Tensor:
    """The greatest less the least value around each pixel."""
    return F.max_pool2d(planes, 3, 1, 1) + F.max_pool2d(-planes, 3, 1, 1)


@torch.no_grad()
def corrected_targets(
    correct: Correct, frames: Crops, flow: Tensor, mask: Tensor, settings: Correction
) -> tuple[Crops, tuple[Tensor, Crops] | None]:
    """J: the frames that the census compares with, corrected where that helps.

    The paper's gate chooses between two reconstructions, so it comes back with the plain frames.
    """
    targets = frames.swapped()
    warped = targets.warp(flow)
    # Each direction uses the other's correction; its own could erase any error of its flow.
    change = 255 * swapped(correct(frames.crop, warped, mask)[:, :3])

    def applied(change: Tensor) -> Crops:
        if settings.clip:
            change = (targets.crop + change).clamp(0, 255) - targets.crop
        return targets.plus(change)

    def error(rebuilt: Tensor) -> Tensor:
        return (frames.crop - rebuilt).abs().sum(1, keepdim=True)

    alternative = None
    if settings.gate in ("splat", "paper"):
        before, after = error(warped), error(applied(change).warp(flow))
        if settings.gate == "paper":
            alternative = after <= before, targets
        else:
            change = change * (splat((after < before).to(flow.dtype), flow) > 0)
    return applied(change * swapped(mask) if settings.visible_only else change), alternative
