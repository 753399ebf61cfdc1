"""From cells to pixels, and how far to trust each pixel.

Each pixel blends the flow of the nine cells around it with the start's own. Its weights follow
how well each of them matches at that very pixel, so motion boundaries are as sharp as the image.
Pixels are held as (B, C, STRIDE², h, w), so that a cell's values broadcast over them.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from flowkit.nets.devices import measuring
from flowkit.nets.guided.detail import CONTROLS, detail
from flowkit.nets.guided.evidence import adjacent, log_length
from flowkit.nets.guided.steps import (
    WIDTH,
    GuidedLevel,
    bounded,
    from_planar,
    small_head,
    to_planar,
)
from flowkit.nets.model import pixel_grid
from flowkit.nets.pyramid.matching import STRIDE, sampled, size_tensor
from flowkit.nets.pyramid.model import bilinear_logits

_PIXELS = STRIDE**2
"""In a cell."""
_OWN = 4
"""The pixel's own cell, among the nine."""
_SMALL_COLOUR = 0.06
"""A difference of colour, from 0 to 1, that the network sees as one unit."""
_SMALL_MOTION = 0.25
"""Pixels below which differences of flow are seen linearly, and above by their logarithm."""


class Upsampler(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.sizes = [9 * _PIXELS, _PIXELS, _PIXELS, 3, 3, 3, CONTROLS]
        bias = F.pad(bilinear_logits(), (0, sum(self.sizes[1:])))
        self.evidence = nn.Conv2d(5 * _PIXELS, WIDTH, 1)
        self.state = nn.Conv2d(WIDTH, WIDTH, 1)
        self.mix = nn.Conv2d(WIDTH, WIDTH, 3, 1, 1)
        self.head = small_head(WIDTH, bias)

    def forward(
        self,
        level: GuidedLevel,
        hidden: Tensor,
        flow: Tensor,
        frames: tuple[Tensor, Tensor],
        start: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        """Full-size flow from the cells' `flow` in pixels, and the logit of its confidence."""
        cells, state = adjacent(flow), hidden.to(level.context.dtype) + level.context
        with measuring(flow):
            pixels = _Pixels(*frames)
            mismatch = torch.stack([pixels.mismatch(one[:, :, None]) for one in cells.unbind(2)], 1)
            contrast = pixels.contrast_with_cells()
            if start is None:
                distance = torch.zeros_like(mismatch)
                offered, trust, offered_mismatch = flow[:, :, None], distance[:, 0], distance[:, 0]
            else:
                offered, trust = _by_cell(start[:, :2]), _by_cell(start[:, 2:])[:, 0]
                offered_mismatch = pixels.mismatch(offered)
                apart = (offered - one[:, :, None] for one in cells.unbind(2))
                distance = torch.cat([log_length(one, _SMALL_MOTION) for one in apart], 1)
            own = [part[:, _OWN] for part in (mismatch, contrast, distance)]
        x = from_planar(self.evidence, [*own, offered_mismatch, trust], state.dtype)
        x = x.add_(self.state(state))
        logits = to_planar(self.head, self.mix(x.relu()).add_(x).mul_(2).relu_())
        choices, keep, sure, gains, keep_gains, sure_gains, controls = logits.split(self.sizes, 1)

        by_match, by_colour, by_start = (gains[:, :, None] - 0.3).split(1, 1)
        choices = choices.unflatten(1, (9, _PIXELS)).addcmul(by_match, mismatch)
        choices = choices.addcmul_(by_colour, contrast).addcmul_(by_start, distance)
        weights = bounded(choices).softmax(1)
        offsets = cells - flow[:, :, None]
        moments = torch.cat([offsets, offsets.detach().square().sum(1, keepdim=True)], 1)
        u, v, squares = ((weights * part[:, :, None]).sum(1) for part in moments.unbind(1))
        fine = torch.stack([u, v], 1) + flow[:, :, None]
        with measuring(flow):
            spread = (1 + (squares - u * u - v * v).clamp(min=0) / _SMALL_MOTION**2).log() / 2
            gap = trust if start is None else log_length(offered - fine, _SMALL_MOTION)[:, 0]
            advantage = (weights * mismatch).sum(1) - offered_mismatch
        if start is not None:
            keep = _weighted(keep, keep_gains, (advantage, gap, spread))
            fine = torch.lerp(fine, offered, keep.sigmoid()[:, None])
        sure = _weighted(sure, sure_gains, (trust, gap, spread))
        fine = F.pixel_shuffle(fine.flatten(1, 2), STRIDE)
        return fine + detail(level.alignment, fine, controls), F.pixel_shuffle(sure, STRIDE)


class _Pixels:
    """Log differences of brightness and colour at every pixel of the source frames."""

    def __init__(self, source: Tensor, target: Tensor) -> None:
        self.colours, self.target = _by_cell(source / _SMALL_COLOUR), target.sum(1, keepdim=True)
        self.target /= _SMALL_COLOUR
        self.brightness = self.colours.sum(1)
        self.scale = (2 / size_tensor(source))[..., None]
        self.places = (_by_cell(pixel_grid(source).movedim(2, 0)[None]) + 0.5) * self.scale - 1

    def mismatch(self, flow: Tensor) -> Tensor:
        places = torch.addcmul(self.places, flow, self.scale).flatten(2, 3)
        warped = sampled(self.target, places, rim="border")
        return warped.view_as(self.brightness).sub_(self.brightness).abs_().add_(1).log_()

    def contrast_with_cells(self) -> Tensor:
        means = adjacent(self.colours.mean(2)).unbind(2)
        differences = [(self.colours - mean[:, :, None]).abs_().sum(1) for mean in means]
        return torch.stack(differences, 1).add_(1).log_()


def _by_cell(planes: Tensor) -> Tensor:
    return F.pixel_unshuffle(planes.contiguous(), STRIDE).unflatten(1, (-1, _PIXELS))


def _weighted(logits: Tensor, gains: Tensor, terms: tuple[Tensor, ...]) -> Tensor:
    for gain, term in zip(gains.split(1, 1), terms, strict=True):
        logits = logits.addcmul(gain, term)
    return logits
