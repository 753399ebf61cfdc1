"""A light coarse-to-fine network that improves on the solver's flow, or finds its own.

One set of weights serves every level of an image pyramid. At each, it first chooses between the
coarser level's flow and the solver's, then refines the choice. It sees only differences of flow
and a window around each match, so what it learns on small scenes holds for whole frames.
Without the solver it starts from a global match in evaluation mode, and from zero in training.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from flowkit.nets.devices import measuring
from flowkit.nets.guided import search
from flowkit.nets.guided.steps import WIDTH, FlowChoice, GuidedEncoder, GuidedStep
from flowkit.nets.guided.upsampler import Upsampler
from flowkit.nets.model import FlowModel, Pass
from flowkit.nets.pyramid.matching import STRIDE
from flowkit.nets.pyramid.model import directed
from flowkit.nets.settings import Architecture

_COARSEST_SIDE = 10 * STRIDE
"""Images are halved until their longer side is at most this."""
_LEVELS_WITH_START = 4
"""The start already holds the long motions."""
MOST_PIXELS = 1_200_000
"""Larger images are halved when there is a start, as the solver halves them to match."""
_STEPS = (1, 2, 3)
"""For each of `iters`, from the finest level up; the last count holds for all coarser ones."""
_SEARCH_STEPS = (3, 4, 3, 1)
"""The same after the global match, whose boundaries the middle levels must move."""
_SEARCH_DEPTH = 2
"""The finest level that is offered that match, whose seeds are about as far apart as its cells."""


class GuidedModel(FlowModel):
    """`iters` counts the steps at the finest level. Coarser ones are cheap, and take more."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.encoder, self.fusion, self.step = GuidedEncoder(), FlowChoice(), GuidedStep()
        self.upsampler = Upsampler()

    def flows(self, first: Tensor, second: Tensor, run: Pass) -> Iterator[Tensor]:
        if run.start is not None and run.last_only and first[0, 0].numel() > MOST_PIXELS:
            yield from self._at_half_size(first, second, run, run.start)
            return
        pyramid = [_standardised(torch.cat([first, second]).contiguous())]
        searching = run.start is None and not self.training
        starts = _start_pyramid(_own_start(pyramid[0], run.both) if searching else run.start)
        frames = directed(pyramid[0], run.both)
        while max(pyramid[-1].shape[2:]) > _COARSEST_SIDE and len(pyramid) != len(starts):
            pyramid.append(_halved(pyramid[-1]))
        flow = first.new_zeros(len(frames[0]), 2, *_cells(pyramid[-1]))
        hidden = first.new_zeros(len(flow), WIDTH, *flow.shape[2:])
        if starts:
            flow = starts[len(pyramid) - 1][:, :2]
        steps = _SEARCH_STEPS if searching else _STEPS
        for depth in reversed(range(len(pyramid))):
            level = self.encoder(pyramid.pop(), run.both, depth)
            if starts and (depth >= _SEARCH_DEPTH or not searching):
                hidden, flow = self.fusion(level, hidden, flow, starts[depth])
            for _ in range(run.iters * steps[min(depth, len(steps) - 1)]):
                hidden, flow = self.step(level, hidden, flow)
            if depth:
                if not run.last_only:
                    cell = STRIDE * 2**depth
                    yield _enlarged(cell * flow, cell, first.shape[2:])
                flow, hidden = (_enlarged(x, 2, _cells(pyramid[-1])) for x in (2 * flow, hidden))
        fine, logits = self.upsampler(level, hidden, STRIDE * flow, frames, run.start)
        yield fine
        if run.confidence:
            yield logits

    def _at_half_size(
        self, first: Tensor, second: Tensor, run: Pass, start: Tensor
    ) -> Iterator[Tensor]:
        """The start keeps its finest detail wherever the network leaves it within a pixel."""
        padding = (0, -first.shape[3] % (2 * STRIDE), 0, -first.shape[2] % (2 * STRIDE))
        first, second, small = (
            F.avg_pool2d(F.pad(x, padding, "replicate"), 2) for x in (first, second, start)
        )
        coarse = small[:, :2]
        halved = torch.cat([coarse / 2, small[:, 2:]], 1)
        flow, *logits = self.flows(first, second, run._replace(start=halved))
        kept = (1.5 - (2 * flow - coarse).abs().sum(1, keepdim=True)).clamp(0, 1)
        rest, kept, *logits = (
            _enlarged(x, 2, start.shape[2:]) for x in (2 * flow - kept * coarse, kept, *logits)
        )
        yield rest.addcmul(kept, start[:, :2])
        yield from logits

    def compile_parts(self, backend: str = "inductor") -> None:
        self.step.compile(backend=backend)


def _own_start(images: Tensor, both: bool) -> Tensor:
    """The global match of standardised images, at their size."""
    grey, scale = _halved(images.mean(1, keepdim=True)), 2
    while grey[0].numel() > search.MOST_PIXELS:
        grey, scale = _halved(grey), 2 * scale
    with measuring(grey):
        flow, confidence = search.global_start(grey, both).split(2, 1)
        return _enlarged(torch.cat([scale * flow, confidence], 1), scale, images.shape[2:])


def _standardised(images: Tensor) -> Tensor:
    """Each image with the same mean and spread, so that exposure does not matter."""
    centred = images - images.mean(3, keepdim=True).mean((1, 2), keepdim=True)
    variance = centred.square().mean(3, keepdim=True).mean((1, 2), keepdim=True)
    return centred.mul_(0.5 * torch.rsqrt(variance + 1e-3))


def _cells(images: Tensor) -> list[int]:
    return [side // STRIDE for side in images.shape[2:]]


def _halved(images: Tensor) -> Tensor:
    """Exactly half the scale, in whole cells, through the binomial filter (1, 3, 3, 1)."""
    below, right = (-side % (2 * STRIDE) for side in images.shape[2:])
    x = F.pad(images, (1, 1 + right, 1, 1 + below), "replicate")
    x = torch.lerp(x[:, :, :-2:2] + x[:, :, 3::2], x[:, :, 1:-1:2] + x[:, :, 2::2], 0.75)
    return torch.lerp(x[..., :-2:2] + x[..., 3::2], x[..., 1:-1:2] + x[..., 2::2], 0.75) / 4


def _enlarged(values: Tensor, factor: int, size: list[int] | torch.Size) -> Tensor:
    return F.interpolate(values, scale_factor=factor, mode="bilinear")[..., : size[0], : size[1]]


def _start_pyramid(start: Tensor | None) -> list[Tensor]:
    """For each level, the start's mean flow in cells, its mean confidence, and its roughness."""
    if start is None:
        return []
    moments = torch.cat([start, start[:, :2].square().sum(1, keepdim=True)], 1)
    levels = []
    for depth in range(_LEVELS_WITH_START):
        moments = F.avg_pool2d(moments, 2 if depth else STRIDE, ceil_mode=True)
        flow, confidence, squares = moments.split([2, 1, 1], 1)
        cell = STRIDE * 2**depth
        variance = (squares - flow.square().sum(1, keepdim=True)).clamp(min=0)
        levels.append(
            torch.cat([flow / cell, confidence, (variance * (50 / cell) ** 2).log1p() / 8], 1)
        )
    return levels
