"""`BrightFlowLoss`: the total loss of one batch, in any phase of the schedule."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from flowkit.brightflow.config.recipes import compose, read_layer, setting_layer
from flowkit.brightflow.config.schedule import Phase, phase_at, real_pairs_only
from flowkit.brightflow.config.settings import Recipe
from flowkit.brightflow.method import losses
from flowkit.brightflow.method.corrector import (
    away_from_edges,
    build_corrector,
    corrected_targets,
    correction_loss,
)
from flowkit.brightflow.method.views import Flows, TensorViews, Views, both_ways
from flowkit.brightflow.warping import forward_backward, range_map, swapped, usable, warp
from flowkit.core.errors import InputError

_SELF_LIMIT = 100
"""A cap on the self-supervision loss, so that a wild teacher cannot rule a step."""
_AT_ONCE = {"schedule.corrector_from": 0, "schedule.corrected_from": 0}

Network = Callable[..., list[Tensor]]
"""From a batch of crops to its flows in both directions. With `taught=True` it may return
the last alone, and use every help that it has."""


class BrightFlowLoss(nn.Module):
    """The losses of Marsal and others (WACV 2023), for any network that predicts flow.

    Its parameters are the corrector's: give them to the optimiser too. Each call in training mode
    is one step of the recipe's schedule.

    Parameters
    ----------
    steps : int, optional
        The length to which the schedule is scaled. Without it, correction starts at once.
    recipe : str or Recipe, default "sintel"
        A recipe's name or file.
    settings : dict, optional
        Changes to it, such as `{"loss.smoothness": 4}`.
    corrector : torch.nn.Module, optional
        Replaces the recipe's.
    compile : bool, default False
        Fuse the census and the smoothness with `torch.compile`.

    Raises
    ------
    InputError
        If the recipe or a setting is unknown, or out of range.

    Examples
    --------
    >>> import torch
    >>> first, second = torch.rand(2, 1, 3, 32, 48)
    >>> flow = torch.zeros(1, 2, 32, 48, requires_grad=True)
    >>> BrightFlowLoss()(first, second, flow, -flow).backward()
    >>> flow.grad.shape
    torch.Size([1, 2, 32, 48])
    """

    def __init__(
        self,
        steps: int | None = None,
        *,
        recipe: str | Recipe = "sintel",
        settings: Mapping[str, Any] | None = None,
        corrector: nn.Module | None = None,
        compile: bool = False,
    ) -> None:
        super().__init__()
        changes = {} if steps is None else {"schedule.steps": steps}
        if isinstance(recipe, str):
            recipe, changes = compose([read_layer(recipe)]), changes or dict(_AT_ONCE)
        changes |= settings or {}
        self.recipe = compose(
            [setting_layer(name, name, changes[name]) for name in changes], recipe
        )
        if corrector is None and self.recipe.correction.active:
            corrector = build_corrector(self.recipe.correction)
        self._real_pairs_only = real_pairs_only(self.recipe)
        self.corrector, self.fused = corrector, compile
        self.step = 0
        """The steps taken so far. It is saved with the state; set it to accumulate gradients."""
        self.figures: dict[str, Tensor] = {}
        """The latest call's terms before weighting, and the share of pixels that were visible."""

    def forward(
        self,
        first: Tensor,
        second: Tensor,
        forward: Flows,
        backward: Flows,
        *,
        teacher: tuple[Tensor, Tensor] | None = None,
        network: Callable[[Tensor, Tensor], Flows] | None = None,
    ) -> Tensor:
        """Give the loss of one batch.

        Parameters
        ----------
        first, second : Tensor, shape (B, 3, H, W)
            From 0 to 1.
        forward, backward : Tensor, shape (B, 2, H, W), or a list of them
            Flow in pixels, each way. A list has the final one last.
        teacher : (Tensor, Tensor), optional
            Another method's forward and backward flow, for a recipe that names a teacher.
        network : callable, optional
            From two images to their flow. Self-supervision runs it again, and is left out without.

        Returns
        -------
        Tensor
            A scalar.

        Raises
        ------
        InputError
            If a shape or the images' range is wrong, or `teacher` does not go with the recipe.
        """
        if (teacher is None) != (self.recipe.teacher.name == "none"):
            raise InputError(
                "give the teacher's flow with a recipe that has a teacher, and only so"
            )
        # Reading the images' range waits for the device, so only the first call does.
        views = TensorViews.checked(first, second, teacher, levels=not self.figures)
        phase = phase_at(self._real_pairs_only, self.step)

        def again(crops: Tensor, taught: bool = False) -> list[Tensor]:
            assert network is not None
            one, other = (crops / 255).to(first.dtype).chunk(2)
            return both_ways(network(one, other), network(other, one), first)

        if network is None:
            phase = replace(phase, self_supervision=0.0)
        terms = self.terms(views, both_ways(forward, backward, first), phase, again)
        self.figures = {name: value.detach() for name, value in terms.items()}
        self.step += self.training and torch.is_grad_enabled()
        return terms["loss"]

    def terms(
        self,
        views: Views,
        flows: Sequence[Tensor],
        phase: Phase,
        network: Network,
        confidence: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """`loss`, each of its terms before weighting, and the figures that guard a run.

        `confidence` has the network's logits that its last flow is within a pixel.
        """
        settings, teacher = self.recipe.loss, self.recipe.teacher
        terms: dict[str, tuple[float, Tensor]] = {}
        figures = {"motion": (2 * flows[-1].detach().square().mean()).sqrt()}
        if phase.photometric:
            scored = flows[-settings.last :]
            masks = [self.mask(views, flow, phase) for flow in scored]
            figures["visible"] = masks[-1].mean()
            terms["census"] = settings.census, self._census_loss(views, scored, masks, phase)
        if phase.teacher:
            label, weight = self._weighted_labels(views)
            slack = teacher.slack * masks[-1] if phase.photometric and teacher.slack else None
            loss = losses.teacher_loss(
                flows, label, weight, slack, settings.sequence_decay, relative=teacher.relative
            )
            terms["teacher"] = phase.teacher, loss
            if confidence is not None:
                loss = losses.confidence_loss(confidence, flows[-1], label)
                terms["confidence"] = teacher.confidence, loss
        if phase.photometric and settings.smoothness:
            smoothness = losses.SmoothnessLoss(
                views.plain.crop, settings, views.kept, fused=self.fused
            )
            rough = losses.over_sequence(map(smoothness, scored), settings.sequence_decay)
            terms["smoothness"] = settings.smoothness, rough
        if phase.trains_corrector:
            correction = self.recipe.correction
            loss = correction_loss(self.correct, views.coloured, flows[-1], masks[-1], correction)
            terms["correction"] = correction.weight, loss
        if phase.self_supervision:
            terms["self_supervision"] = phase.self_supervision, self._self_loss(views, network)
        means = {name: values.mean() for name, (_, values) in terms.items()}
        total = torch.stack([weight * means[name] for name, (weight, _) in terms.items()]).sum()
        return {"loss": total, **means, **figures}

    def correct(self, crops: Tensor, warped: Tensor, mask: Tensor) -> Tensor:
        assert self.corrector is not None
        return self.corrector(crops, warped, mask).to(crops.dtype)

    @torch.no_grad()
    def mask(self, views: Views, flow: Tensor, phase: Phase) -> Tensor:
        occlusion = self.recipe.loss.occlusion
        if occlusion == "teacher" and phase.teacher:
            label, visible = views.labels
            mask = usable(forward_backward(label), label, views.plain) * visible.clamp(min=0)
        elif occlusion == "none":
            mask = usable(torch.ones_like(flow[:, :1]), flow, views.plain)
        else:
            visible = forward_backward(flow) if phase.forward_backward else range_map(flow)
            mask = usable(visible, flow, views.plain)
        if views.kept is None:
            return mask
        return mask * views.kept * (1 - warp(1 - swapped(views.kept), flow))

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.step)

    def set_extra_state(self, state: Tensor) -> None:
        self.step = int(state)

    def _census_loss(
        self, views: Views, flows: Sequence[Tensor], masks: list[Tensor], phase: Phase
    ) -> Tensor:
        frames, settings = views.plain, self.recipe.loss
        if phase.corrects:
            targets, alternative = corrected_targets(
                self.correct, frames, flows[-1], masks[-1], self.recipe.correction
            )
            if self.recipe.correction.gate == "edges":
                kept = away_from_edges(frames.swapped(), targets, flows[-1])
                targets, masks = frames.swapped(), [mask * kept for mask in masks]
        else:
            targets, alternative = frames.swapped(), None
        census = (
            losses.CensusGate(frames, targets, flows[-1], settings, fused=self.fused)
            if phase.corrects and self.recipe.correction.gate == "census"
            else losses.Photometric(frames.crop, targets, settings, alternative, fused=self.fused)
        )
        return losses.over_sequence(map(census, flows, masks), settings.sequence_decay)

    def _weighted_labels(self, views: Views) -> tuple[Tensor, Tensor]:
        label, visible = views.labels
        weight = (visible + self.recipe.teacher.occluded_weight * (1 - visible)) * (visible > -0.5)
        if views.kept is not None:
            weight = weight * views.kept[: len(label)]
        return label, weight / (weight.sum((1, 2, 3), keepdim=True) + 1e-5)

    def _self_loss(self, views: Views, network: Network) -> Tensor:
        settings, (height, width) = self.recipe.loss, views.plain.shape
        margin = min(settings.self_margin, min(height, width) // 4)
        with torch.no_grad():
            taught = network(views.plain.crop, taught=True)[-1]
        student = network(losses.zoomed(views.coloured.crop, margin))
        weight = taught.new_full((), 1 / (height * width))
        if views.kept is not None:
            weight = weight * losses.zoomed(views.kept, margin)
        label = losses.zoomed_flow(taught, margin)
        loss = losses.label_loss(student, label, weight, settings.sequence_decay)
        return loss.clamp(max=_SELF_LIMIT)
