"""The losses on flow. Each returns one value for each image, so batches can be split freely."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from flowkit.brightflow.config.settings import LossSettings
from flowkit.brightflow.method.census import Census, compiled, penalties
from flowkit.brightflow.warping import Crops

_GATE_SIDE, _GATE_MARGIN = 15, 0.1
"""The side in pixels of a window, and by how much a correction must lower its mean census."""
_LEAST_ERROR = 0.1
"""Pixels added before a logarithm, so that a pair that is nearly exact cannot rule a batch."""


def over_sequence(losses: Iterable[Tensor], decay: float) -> Tensor:
    """Σₖ decay^(K−k)·Lᵏ."""
    first, *later = losses
    for loss in later:
        first = decay * first + loss
    return first


def grey(images: Tensor, weights: Sequence[float]) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    return (weights[0] * red).add_(green, alpha=weights[1]).add_(blue, alpha=weights[2])


class Photometric:
    """The census between crops and the frames that they move into.

    With `alternative`, pixels where its mask is false are rebuilt from its frames instead.
    """

    def __init__(
        self,
        crops: Tensor,
        targets: Crops,
        settings: LossSettings,
        alternative: tuple[Tensor, Crops] | None = None,
        *,
        fused: bool = False,
    ) -> None:
        # Warping is linear, so one grey channel can stand for three.
        reference, canvas = grey(crops, settings.grey), grey(targets.canvas, settings.grey)
        self.choice = None
        if alternative:
            self.choice = alternative[0].to(canvas.dtype)
            canvas = torch.cat([canvas, grey(alternative[1].canvas, settings.grey)], dim=1)
        self.targets, self.census = replace(targets, canvas=canvas), Census(reference, fused=fused)

    def __call__(self, flow: Tensor, mask: Tensor) -> Tensor:
        warped = self.targets.warp(flow)
        if self.choice is not None:
            warped = torch.lerp(warped[:, 1:], warped[:, :1], self.choice)
        return self.census(warped, mask)


class CensusGate:
    """The census with corrected frames where that clearly lowers it, and with plain ones elsewhere.

    A correction can match colours better and patterns worse. The two losses are mixed, not the
    frames, because a seam between frames would itself be a pattern.
    """

    def __init__(
        self,
        frames: Crops,
        corrected: Crops,
        flow: Tensor,
        settings: LossSettings,
        *,
        fused: bool = False,
    ) -> None:
        choices, reference = (frames.swapped(), corrected), grey(frames.crop, settings.grey)
        self.plain, self.corrected = (
            Photometric(frames.crop, targets, settings, fused=fused) for targets in choices
        )
        rebuilt = [grey(targets.warp(flow.detach()), settings.grey) for targets in choices]
        before, after = penalties(reference, torch.cat(rebuilt, 1)).split(1, 1)
        self.helps = F.avg_pool2d(before - after, _GATE_SIDE, 1, _GATE_SIDE // 2) > _GATE_MARGIN

    def __call__(self, flow: Tensor, mask: Tensor) -> Tensor:
        helped = mask * self.helps
        share = helped.sum((1, 2, 3)) / (mask.sum((1, 2, 3)) + 1e-5)
        return torch.lerp(self.plain(flow, mask - helped), self.corrected(flow, helped), share)


class SmoothnessLoss:
    """Edge-aware smoothness. The edges are found once, for all predictions."""

    def __init__(
        self,
        crops: Tensor,
        settings: LossSettings,
        kept: Tensor | None = None,
        *,
        fused: bool = False,
    ) -> None:
        self.order, self.weights = settings.smoothness_order, []
        self.penalty = compiled(_roughness) if fused else _roughness
        share = 0.5 if settings.smoothness_components == "sum" else 0.25
        for axis in (2, 3):
            length = crops.shape[axis] - self.order
            edges = (crops.narrow(axis, self.order, length) - crops.narrow(axis, 0, length)).abs_()
            # Smaller weights would make denormal gradients, on which a CPU crawls.
            weight = (edges.mean(1, keepdim=True) * -settings.edge_constant).clamp_(min=-30).exp_()
            if kept is not None:
                weight *= kept.narrow(axis, self.order, length) * kept.narrow(axis, 0, length)
            self.weights.append(weight * (share / weight[0].numel()))

    def __call__(self, flow: Tensor) -> Tensor:
        return self.penalty(flow, self.weights, self.order)


def label_loss(flows: Sequence[Tensor], label: Tensor, weight: Tensor, decay: float) -> Tensor:
    """The weighted sum of ψ(u − u*) + ψ(v − v*), over a sequence of predictions."""
    return over_sequence((_RobustSum.apply(flow - label, weight) for flow in flows), decay)


def teacher_loss(
    flows: Sequence[Tensor],
    label: Tensor,
    weight: Tensor,
    slack: Tensor | None,
    decay: float,
    *,
    relative: bool,
) -> Tensor:
    """`label_loss` for the directions that have labels. The last flow is free within `slack`."""
    flows = [flow[: len(label)] for flow in flows]
    if slack is not None:
        error = flows[-1] - label
        flows[-1] = label + error * (1 - slack / _length(error)).clamp(min=0)
    if not relative:
        return label_loss(flows, label, weight, decay)
    errors = ((_length(flow - label) * weight).sum((1, 2, 3)) for flow in flows)
    total = sum(decay**age for age in range(len(flows)))
    return (_LEAST_ERROR + over_sequence(errors, decay) / total).log()


def confidence_loss(logits: Tensor, flow: Tensor, label: Tensor) -> Tensor:
    """The cross-entropy of the claim that the flow is within a pixel of its label."""
    near = _length(flow[: len(label)].detach() - label) < 1
    return F.binary_cross_entropy_with_logits(
        logits[: len(label)].float(), near.float(), reduction="none"
    ).mean((1, 2, 3))


def zoomed(images: Tensor, margin: int, *, aligned: bool = False) -> Tensor:
    """The student's view: the middle of each crop, enlarged to its full size."""
    middle = images[..., margin:-margin, margin:-margin]
    return F.interpolate(middle, images.shape[2:], mode="bilinear", align_corners=aligned)


def zoomed_flow(flow: Tensor, margin: int) -> Tensor:
    height, width = flow.shape[2:]
    u, v = zoomed(flow, margin, aligned=True).unbind(1)
    return torch.stack(
        [u * (width / (width - 2 * margin)), v * (height / (height - 2 * margin))], 1
    )


def _length(vectors: Tensor) -> Tensor:
    u, v = vectors.split(1, 1)
    return torch.addcmul(u.square() + 1e-6, v, v).sqrt()


def _roughness(flow: Tensor, weights: list[Tensor], order: int) -> Tensor:
    down, across = (
        _RobustSum.apply(flow.diff(n=order, dim=axis), weight)
        for axis, weight in zip((2, 3), weights, strict=True)
    )
    return down + across


class _RobustSum(torch.autograd.Function):
    """Σ weight·ψ(values) for each image, keeping only its gradient."""

    @staticmethod
    def forward(context: Any, values: Tensor, weight: Tensor) -> Tensor:
        robust = torch.addcmul(values.new_full((), 1e-6), values, values).sqrt_()
        context.save_for_backward((values / robust).mul_(weight))
        return robust.mul_(weight).sum((1, 2, 3))

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return context.saved_tensors[0] * upstream[:, None, None, None], None
