"""The learned parts that every level shares. Constants bring evidence to a range of about one."""

from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from flowkit.nets.devices import full_precision, measuring
from flowkit.nets.guided.evidence import Grid, log_length
from flowkit.nets.pyramid.matching import (
    NEIGHBOURS,
    RADIUS,
    STRIDE,
    LucasKanade,
    local_contrast,
)
from flowkit.nets.pyramid.model import Residual, directed, unit

WIDTH = 64
"""Channels of the hidden state. Stored weights fix this and the next three."""
_ENCODER_WIDTH = 48
"""Channels."""
_FEATURES = 16
"""Channels that are correlated between the images."""
_APPEARANCE = 6
"""Channels by which a cell tells its neighbours of the same surface."""
_TOLD_DEPTHS = 3
"""The two finest levels are told which they are. All coarser ones look alike."""
_MOST_LOGIT = 30
"""Its exponential stays well within float32."""
_SMALL_MOTION = 0.05
"""In cells: differences of flow below this look alike."""


class GuidedLevel(NamedTuple):
    """What stays fixed through a level's steps."""

    grid: Grid
    source: Tensor
    target: Tensor
    """Unit feature vectors."""
    alignment: LucasKanade
    context: Tensor
    affinity: Tensor
    """(B, K, h, w): zero for a neighbour that looks the same, down to −2."""


class GuidedEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.trunk = nn.Sequential(
            nn.Conv2d(4, 16, 4, 2, 1),
            nn.ReLU(inplace=True),
            nn.Conv2d(16, _ENCODER_WIDTH, 4, 2, 1),
            Residual(_ENCODER_WIDTH, 1, 1),
        )
        self.features = nn.Conv2d(_ENCODER_WIDTH, _FEATURES, 1)
        self.context = nn.Conv2d(_ENCODER_WIDTH, WIDTH, 1)
        self.appearance = nn.Conv2d(_ENCODER_WIDTH, _APPEARANCE, 1)
        self.depth_bias = nn.Parameter(torch.zeros(_TOLD_DEPTHS * WIDTH))

    def forward(self, images: Tensor, both: bool, depth: int) -> GuidedLevel:
        """`images` holds the first frames and then the second ones, halved `depth` times."""
        contrast = local_contrast(images)
        planes = torch.stack([*contrast.unbind(1), *images.unbind(1)], 3)
        x = self.trunk(planes.movedim(3, 1))
        own = directed(x, both)[0]
        context = self.context(own.relu())
        bias = self.depth_bias.view(-1, WIDTH, 1, 1)[min(depth, _TOLD_DEPTHS - 1)]
        appearance, grid = unit(to_planar(self.appearance, own)), Grid(x)
        return GuidedLevel(
            grid,
            *directed(unit(to_planar(self.features, x)), both),
            LucasKanade(*directed(contrast, both), interpolation="bicubic"),
            context.add_(bias.to(context.dtype)),
            (grid.around(appearance) * appearance[:, :, None]).sum(1) * grid.present - 1,
        )


class Decider(nn.Module):
    """From evidence and the hidden state, to the next hidden state and some logits."""

    def __init__(self, evidence: int, dilations: tuple[int, ...], bias: Tensor) -> None:
        super().__init__()
        self.evidence, self.memory = nn.Conv2d(evidence, WIDTH, 1), nn.Conv2d(WIDTH, WIDTH, 1)
        self.trunk, self.head = Residual(WIDTH, *dilations), small_head(WIDTH, bias)

    def forward(
        self, evidence: list[Tensor], level: GuidedLevel, hidden: Tensor
    ) -> tuple[Tensor, Tensor]:
        x = from_planar(self.evidence, evidence, level.context.dtype)
        x = self.trunk(x.add_(level.context).add_(self.memory(hidden)))
        hidden = F.layer_norm(x.movedim(1, 3), (WIDTH,)).movedim(3, 1)
        return hidden, to_planar(self.head, hidden.relu())


class FlowChoice(nn.Module):
    """Chooses, cell by cell, between the coarser level's flow and the start's."""

    def __init__(self) -> None:
        super().__init__()
        self.decide = Decider(17, (2,), torch.tensor([0.3]))

    def forward(
        self, level: GuidedLevel, hidden: Tensor, flow: Tensor, start: Tensor
    ) -> tuple[Tensor, Tensor]:
        """`start` holds each cell's mean flow, mean confidence and roughness."""
        offered, trust = start.split(2, 1)
        with measuring(flow):
            grid, flows = level.grid, torch.stack([flow, offered], 2)
            scores, landings = grid.scores(level.source, level.target, flows), grid.grid + offered
            (step, mismatch), (_, own_mismatch) = map(level.alignment, (offered, flow))
            distance = log_length(offered - flow, _SMALL_MOTION)
            evidence = [
                *(2 * scores, 4 * scores.diff(dim=1), 2 * trust, step.clamp(-2, 2)),
                *(2 * mismatch, 2 * own_mismatch, 8 * (mismatch - own_mismatch)),
                *(distance / 2, _compressed(offered - flow, distance)),
                *(grid.margin(landings), grid.margin(grid.grid + flow)),
                grid.rivalry(landings, scores[:, 1:]).clamp(max=6) / 2,
                log_length(offered, 1) / 2,
            ]
        hidden, logit = self.decide(evidence, level, hidden)
        return hidden, torch.lerp(flow, offered, (3 * logit).sigmoid())


class GuidedStep(nn.Module):
    """Moves each cell by what the images show, then fits it to the neighbours that it trusts."""

    def __init__(self) -> None:
        super().__init__()
        distances = torch.tensor(NEIGHBOURS).abs().amax(1)
        self.sizes = [2, 3, 1, 1, 3, len(NEIGHBOURS)]
        bias = torch.cat([torch.tensor([0, 0, 0, 0, -0.3, 0, -0.3, 0, 0, 0]), -0.13 * distances])
        self.decide = Decider((2 * RADIUS + 1) ** 2 + 4 * len(NEIGHBOURS) + 12, (1, 2, 4), bias)
        self.log_peak_gain = nn.Parameter(torch.tensor(2.5))

    def forward(self, level: GuidedLevel, hidden: Tensor, flow: Tensor) -> tuple[Tensor, Tensor]:
        grid = level.grid
        with measuring(flow):
            own_flow, landings = flow.detach()[:, :, None], grid.grid + flow
            differences = (grid.around(flow) - own_flow).mul_(grid.present)
            scores = grid.scores(level.source, level.target, differences + own_flow)
            advantages, margin = scores - (own := scores[:, :1]), grid.margin(landings)
            alignment, mismatch = level.alignment(flow)
            alignment = alignment.clamp(-2, 2) * (2 * margin).clamp(0, 1)
            distances = log_length(differences, _SMALL_MOTION)
            measured = [
                *(margin, alignment, 2 * level.alignment.structure, 2 * mismatch),
                *(2 * advantages, _compressed(differences, distances).flatten(1, 2)),
                *(grid.rivalry(landings, own).clamp(max=6) / 2, log_length(alignment, 0.05) / 2),
            ]
        warped = grid.sample(level.target, own_flow)[:, :, 0]
        window = grid.correlation(level.source, warped)
        chances = (self.log_peak_gain.exp() * window).softmax(1)
        peak, sharpness = grid.expected_offset(chances), 2 * chances.detach().amax(1, keepdim=True)
        evidence = [window, peak, sharpness, level.affinity, *measured]
        hidden, decisions = self.decide(evidence, level, hidden)

        nudge, moves, trust, tilt, gains, choices = decisions.split(self.sizes, 1)
        _, to_alignment, to_peak = (3 * moves).softmax(1).split(1, 1)
        moved = flow + to_alignment * (1.3 / STRIDE * alignment) + to_peak * (peak + nudge)
        neighbours, trusts = grid.around(torch.cat([moved, trust], 1)).split(2, 1)
        by_score, by_looks, by_motion = gains.split(1, 1)
        choices = torch.add(grid.absent, choices + trusts[:, 0], alpha=3)
        choices = choices.addcmul(4 + 8 * by_score, advantages)
        choices = choices.addcmul(1.5 + 3 * by_looks, level.affinity)
        choices = choices.addcmul(by_motion - 0.2, distances[:, 0])
        with full_precision(flow):
            offsets = neighbours - moved[:, :, None]
            weights = bounded(choices).softmax(1)
            return hidden, moved + grid.fitted_plane(weights, offsets, (3 * tilt).sigmoid())


def bounded(logits: Tensor) -> Tensor:
    """Otherwise their softmax would hold denormal numbers, on which a CPU crawls."""
    return F.hardtanh_(logits, -_MOST_LOGIT, _MOST_LOGIT)


def small_head(inputs: int, bias: Tensor) -> nn.Conv2d:
    """A last layer whose output starts near `bias`."""
    head = nn.Conv2d(inputs, len(bias), 1)
    head.weight, head.bias = nn.Parameter(0.1 * head.weight.detach()), nn.Parameter(bias)
    return head


def from_planar(layer: nn.Conv2d, parts: list[Tensor], dtype: torch.dtype) -> Tensor:
    """A 1×1 layer, from planes to channels last. A matrix product transposes for free."""
    planes = torch.cat([part.to(dtype) for part in parts], 1)
    weights = layer.weight.flatten(1).T.expand(len(planes), -1, -1)
    pixels = torch.baddbmm(cast(Tensor, layer.bias), planes.flatten(2).mT, weights)
    return pixels.unflatten(1, planes.shape[2:]).movedim(3, 1)


def to_planar(layer: nn.Conv2d, values: Tensor) -> Tensor:
    """A 1×1 layer, from channels last to float32 planes."""
    weights = layer.weight.flatten(1).expand(len(values), -1, -1)
    planes = torch.baddbmm(cast(Tensor, layer.bias)[:, None], weights, values.flatten(2))
    return planes.unflatten(2, values.shape[2:]).float()


def _compressed(vectors: Tensor, log_lengths: Tensor) -> Tensor:
    """Vectors in their own directions, with lengths that grow as the fifth root."""
    return vectors * (log_lengths * -0.8).exp_().mul_(0.4 / _SMALL_MOTION)
