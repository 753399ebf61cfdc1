"""Watching progress: scores against truth, and a picture of what the losses see."""

import hashlib
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowkit.brightflow.config.schedule import Phase
from flowkit.brightflow.data.augmentation import Batch
from flowkit.brightflow.data.cache import key_of
from flowkit.brightflow.data.pairs import TrainingPair
from flowkit.brightflow.data.sources import Source
from flowkit.brightflow.engine.announcement import scored_pairs
from flowkit.brightflow.engine.distributed import Processes
from flowkit.brightflow.engine.learner import Learner
from flowkit.brightflow.engine.prediction import Predictor
from flowkit.core.errors import naming
from flowkit.core.fields import as_flow
from flowkit.core.types import Sample
from flowkit.evaluation.metrics import average, measure
from flowkit.nets.model import FlowModel
from flowkit.viz.colours import field_colours
from flowkit.viz.legends import with_caption

_CORRECTION_GAIN = 2
"""Corrections are faint, so their panel has this much more contrast."""
_LEAST_WIDTH = 240
"""Pixels that a panel needs for its caption."""


def scores(
    model: FlowModel, refine: bool, source: Source, predictor: Predictor, processes: Processes
) -> dict[str, Any]:
    """Means of per-image values at full size, as `flowkit evaluate` gives them."""
    mine = []
    with processes.together():
        for subset, load in processes.share(source.validation):
            sample = load()
            assert sample.truth is not None
            [flow] = predictor.flows(model, _pair_of(sample), [refine])
            with naming(sample.name):
                truth = as_flow(sample.truth)
                mine.append((subset, measure(flow, truth), measure(0 * flow, truth)))
    tallies = [entry for share in processes.gathered(mine) for entry in share]

    def means(subset: str | None) -> dict[str, float]:
        chosen = [entry[1:] for entry in tallies if subset in (None, entry[0])]
        found, still = map(average, zip(*chosen, strict=True))
        return {"epe": found["epe"], "er": found["er"], "zero_flow_epe": still["epe"]}

    subsets = sorted({entry[0] for entry in tallies} - {""})
    return {
        **means(None),
        "subsets": {subset: means(subset) for subset in subsets},
        "pairs": len(tallies),
        "labelled_pairs": source.labelled or len(tallies),
        "held_out": source.held_out,
    }


def _pair_of(sample: Sample) -> TrainingPair:
    frames = sample.first, sample.second
    key = key_of([(frame.shape, hashlib.sha256(frame.tobytes()).hexdigest()) for frame in frames])
    return TrainingPair(sample.name, key, lambda: frames)


def summary(scores: dict[str, Any]) -> str:
    subsets = "".join(f", {name} {part['epe']:.3f}" for name, part in scores["subsets"].items())
    pairs = scored_pairs(scores["pairs"], scores["labelled_pairs"])
    return (
        f"EPE {scores['epe']:.3f} px (zero flow {scores['zero_flow_epe']:.3f}{subsets}), "
        f"ER {scores['er']:.2f}% on {pairs}"
        f"{'' if scores['held_out'] else ', not held out'}"
    )


@torch.no_grad()
def panel(learner: Learner, batch: Batch, phase: Phase) -> np.ndarray:
    """One training crop: its frames, flow, occlusion and correction map."""
    objective, frames = learner.objective, batch.plain
    if batch.solution is not None and len(batch.solution) < len(batch.pixels):
        batch = replace(batch, solution=torch.cat([batch.solution, 0 * batch.solution]))
    with learner.undisturbed():
        [flow] = objective.flows(batch, frames.crop, taught=True)
    mask, warped = objective.loss.mask(batch, flow, phase), frames.swapped().warp(flow)
    correction, remark = torch.zeros_like(warped), "not in use"
    if phase.trains_corrector:
        correction, remark = objective.loss.correct(frames.crop, warped, mask)[:, :3], "grey: none"
    tiles = [
        _tile(_levels(frames.crop), "First frame"),
        _tile(_levels(frames.crop[1:]), "Second frame"),
        _tile(_levels(warped), "Second frame, warped"),
        _tile(field_colours(_array(flow)), "Flow", f"up to {flow[0].norm(dim=0).max():.1f} px"),
        _tile(_levels(255 * mask.expand_as(warped)), "Occlusion", "black: hidden"),
        _tile(_levels(127.5 * (1 + _CORRECTION_GAIN * correction)), "Correction", remark),
    ]
    return np.vstack([np.hstack(tiles[:3]), np.hstack(tiles[3:])])


def _tile(picture: np.ndarray, title: str, detail: str = "") -> np.ndarray:
    zoom = -(-_LEAST_WIDTH // picture.shape[1])
    return with_caption(picture.repeat(zoom, 0).repeat(zoom, 1), title, detail)


def _levels(images: Tensor) -> np.ndarray:
    return _array(images.clamp(0, 255).round().byte())


def _array(images: Tensor) -> np.ndarray:
    return images[0].permute(1, 2, 0).cpu().numpy()
