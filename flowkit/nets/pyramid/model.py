"""A light network: one set of weights refines the flow at every level of an image pyramid.

It sees only differences of flow, and only a window around each match, so what it learns on small
crops holds for whole frames and long motions. Each step blends three updates: the soft peak of
the window, a Lucas–Kanade step, and the flow of better-placed neighbours. They work before any
training; the network learns the features, and when to trust which.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from flowkit.nets.blocks.encoder import add_into
from flowkit.nets.blocks.upsampling import convex_upsample
from flowkit.nets.model import FlowModel, Pass
from flowkit.nets.pyramid.matching import (
    NEIGHBOURS,
    RADIUS,
    STRIDE,
    Cells,
    LucasKanade,
    Similarity,
    local_contrast,
    size_tensor,
)
from flowkit.nets.settings import Architecture

_WIDTH = 48
"""Channels of the hidden state. Stored weights fix this and the next two."""
_FEATURES = 32
"""Channels that are correlated between the images."""
_APPEARANCE = 6
"""Channels by which a cell tells its neighbours of the same surface."""
_COARSEST_SIDE = 8 * STRIDE
"""Images are halved until their longer side is at most this."""
_MOST_STEP_FACTOR = 4
"""Coarse levels are cheap, and take up to this many times the steps in inference."""


class PyramidLevel(NamedTuple):
    """What stays fixed through a level's steps, for the source frames."""

    cells: Cells
    similarity: Similarity
    alignment: LucasKanade
    context: Tensor
    affinity: Tensor
    """(B, K, h, w): zero for a neighbour that looks the same, down to −2."""


class Residual(nn.Sequential):
    def __init__(self, width: int, *dilations: int) -> None:
        super().__init__(*(nn.Conv2d(width, width, 3, 1, step, step) for step in dilations))

    def forward(self, x: Tensor) -> Tensor:
        for layer in self:
            x = add_into(layer(x.relu()), x)
        return x


class LevelEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.trunk = nn.Sequential(
            nn.Conv2d(4, 16, 4, 2, 1),
            nn.ReLU(),
            nn.Conv2d(16, _WIDTH, 4, 2, 1),
            Residual(_WIDTH, 1, 1),
        )
        self.features = nn.Conv2d(_WIDTH, _FEATURES, 1)
        self.context = nn.Conv2d(_WIDTH, _WIDTH + _APPEARANCE, 1)

    def forward(self, images: Tensor, both: bool) -> PyramidLevel:
        """`images` holds the first frames and then the second ones."""
        contrast = local_contrast(images)
        x = self.trunk(
            torch.cat([contrast, images], 1).contiguous(memory_format=torch.channels_last)
        )
        cells = Cells(x)
        context, appearance = self.context(directed(x, both)[0].relu()).split(
            [_WIDTH, _APPEARANCE], 1
        )
        appearance = unit(appearance).contiguous()
        return PyramidLevel(
            cells,
            Similarity(*directed(unit(self.features(x)), both), cells),
            LucasKanade(*directed(contrast, both)),
            context,
            (cells.around(appearance) * appearance[:, :, None]).sum(1) - 1,
        )


class PyramidStep(nn.Module):
    """The constants that scale its evidence bring each kind to a range of about one."""

    def __init__(self) -> None:
        super().__init__()
        self.evidence = nn.Conv2d((2 * RADIUS + 1) ** 2 + 4 * len(NEIGHBOURS) + 13, _WIDTH, 1)
        self.memory = nn.Conv2d(_WIDTH, _WIDTH, 1)
        self.trunk = Residual(_WIDTH, 1, 2, 4)
        self.head = nn.Conv2d(_WIDTH, 5 + len(NEIGHBOURS), 1)
        self.log_gains = nn.Parameter(torch.tensor([2.5, 1.5, 0.0]))
        """For the window's peak, the neighbours' scores, and their affinity."""
        self.outside_score = nn.Parameter(torch.tensor(0.5))
        with torch.no_grad():
            self.head.weight.mul_(0.1)
            distances = torch.tensor(NEIGHBOURS).abs().amax(1)
            self.head.get_parameter("bias").copy_(F.pad(-0.13 * distances, (5, 0)))

    def forward(self, level: PyramidLevel, hidden: Tensor, flow: Tensor) -> tuple[Tensor, Tensor]:
        cells, (peak_gain, score_gain, affinity_gain) = level.cells, self.log_gains.exp()
        positions, candidates = cells.grid + flow, cells.around(flow)
        x, y = (candidates + cells.grid[:, None]).round().unbind(1)
        landings = cells.index(x, y)
        window, scores = level.similarity(positions, landings)
        outside = (x < 0) | (x >= cells.width) | (y < 0) | (y >= cells.height)
        scores = scores + self.outside_score * outside
        own, advantages = scores[:, :1], scores - scores[:, :1]
        chances = (peak_gain * window).softmax(1)
        peak, margin = cells.expected_offset(chances), cells.margin(positions)
        alignment, mismatch = level.alignment(flow)
        alignment = alignment.clamp(-2, 2) * (2 * margin).clamp(0, 1)
        differences = candidates - flow[:, :, None]
        differences *= (differences.square().sum(1, keepdim=True) + 0.25).rsqrt().sqrt()
        evidence = [
            *(window, window.detach().amax(1, keepdim=True), own, margin),
            *(peak, 2 * chances.detach().amax(1, keepdim=True)),
            *(alignment, 2 * level.alignment.structure, 2 * mismatch),
            *(2 * advantages, differences.flatten(1, 2), level.affinity),
            (level.similarity.share(landings[:, :1], own) / 4).clamp(min=-2),
        ]
        hidden, decisions = self._decide(evidence, level.context, hidden)

        nudge, to_peak, to_alignment, trust, choices = decisions.split(
            [2, 1, 1, 1, len(NEIGHBOURS)], 1
        )
        change = nudge + to_peak.sigmoid() * peak
        moved = flow + torch.lerp(change, 1.2 / STRIDE * alignment, (2 * to_alignment).sigmoid())
        choices = 3 * (choices + cells.around(trust)[:, 0])
        choices = choices + score_gain * advantages + affinity_gain * level.affinity
        return hidden, (choices.softmax(1)[:, None] * cells.around(moved)).sum(2)

    def _decide(
        self, evidence: list[Tensor], context: Tensor, hidden: Tensor
    ) -> tuple[Tensor, Tensor]:
        x = torch.cat([part.to(context.dtype) for part in evidence], 1)
        x = self.evidence(x.contiguous(memory_format=torch.channels_last))
        x = self.trunk(x + context + self.memory(hidden))
        hidden = F.layer_norm(x.permute(0, 2, 3, 1), (_WIDTH,)).permute(0, 3, 1, 2)
        decisions = self.head(hidden.relu())
        return hidden, decisions.to(torch.float32, memory_format=torch.contiguous_format)


class PyramidModel(FlowModel):
    """`iters` counts the steps at each level. Memory is always linear in the image's area.

    In evaluation mode, coarser levels take up to four times as many. They are cheap there, and
    carry the flow further into regions that have no match.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.encoder, self.step = LevelEncoder(), PyramidStep()
        last = nn.Conv2d(64, 9 * STRIDE**2, 1)
        last.bias = nn.Parameter(bilinear_logits())
        self.upsampler = nn.Sequential(nn.Conv2d(2 * _WIDTH, 64, 1), nn.ReLU(), last)

    def flows(self, first: Tensor, second: Tensor, run: Pass) -> Iterator[Tensor]:
        pyramid = [torch.cat([first, second]).contiguous()]
        while max(pyramid[-1].shape[2:]) > _COARSEST_SIDE:
            pyramid.append(_halved(pyramid[-1]))
        size = size_tensor(first)
        pixels = first.new_zeros(len(first) * (1 + run.both), 2, 1, 1)
        hidden = first.new_zeros(len(pixels), _WIDTH, 1, 1)
        while pyramid:
            level = self.encoder(pyramid.pop(), run.both)
            cell = size / level.cells.size
            flow, hidden = _resized(pixels, level.context) / cell, _resized(hidden, level.context)
            factor = 1 if self.training else min(2 ** len(pyramid), _MOST_STEP_FACTOR)
            for remaining in reversed(range(factor * run.iters)):
                hidden, flow = self.step(level, hidden, flow.detach())
                pixels = flow * cell
                if (pyramid or remaining) and not run.last_only:
                    yield _resized(pixels, first)
        yield convex_upsample(pixels, self.upsampler(torch.cat([hidden, level.context], 1)), STRIDE)

    def compile_parts(self, backend: str = "inductor") -> None:
        self.step.compile(backend=backend)


def directed(values: Tensor, both: bool) -> tuple[Tensor, Tensor]:
    """Sources and targets, from the first frames' values followed by the second frames'."""
    first, second = values.chunk(2)
    return (values, torch.cat([second, first])) if both else (first, second)


def unit(features: Tensor) -> Tensor:
    features = features.float()
    return features * torch.rsqrt(features.square().sum(1, keepdim=True) + 1e-6)


def _halved(images: Tensor) -> Tensor:
    """About half the size, in whole cells."""
    size = [-(-side // (2 * STRIDE)) * STRIDE for side in images.shape[2:]]
    return F.interpolate(images, size, mode="bilinear", antialias=True)


def _resized(values: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(values, like.shape[2:], mode="bilinear")


def bilinear_logits() -> Tensor:
    """What makes `convex_upsample` start as nearly bilinear interpolation."""
    places = (torch.arange(STRIDE) + 0.5) / STRIDE - 0.5
    logs = (1 - (places - torch.arange(-1, 2)[:, None]).abs()).clamp(min=0.02).log()
    return (logs[:, None, :, None] + logs[None, :, None, :]).flatten()
