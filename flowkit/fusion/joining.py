"""From candidate flows to one flow and its confidence."""

from functools import cache
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from flowkit.fusion.candidates import with_derived
from flowkit.fusion.chooser import Chooser, by_pixel
from flowkit.fusion.cues import Candidates, measured, overruled, refuted
from flowkit.imageops.planes import doubled, halved
from flowkit.imageops.workers import Workers
from flowkit.nets.guided.model import MOST_PIXELS

CHOOSER_WEIGHTS = Path(__file__).with_name("chooser.safetensors")
_LEAST_WEIGHT = 0.02
"""Taken off every weight, since a trace of a vector that is far off would spoil the blend."""
_VETO = 100.0
"""Taken off the score of a refuted flow: more than any score's range.

Where the best flow is overruled, each pixel's residual counts this much."""


def joined(given: Candidates, workers: Workers) -> tuple[np.ndarray, np.ndarray]:
    """The (2, H, W) blend of these flows and those derived from them, and its confidence.

    A large pair is judged at a reduced size, and its flows are blended at their own. Flows that
    were derived at the reduced size would coarsen its boundaries, so they are left out.
    """
    sizes = [given]
    while sizes[-1].first[0].size > MOST_PIXELS:
        sizes.append(_halved(sizes[-1], workers))
    small = sizes.pop()
    extended, covered = with_derived(small, workers)
    judged = _judged(small if sizes else extended, covered, workers)
    for larger in reversed(sizes):
        judged = doubled(judged, larger.first.shape[1:], workers)
    flow = np.einsum("khw,kchw->chw", judged[:-1], (given if sizes else extended).flows)
    # On footage all three are too sure of themselves, either way, so their mean is tempered.
    # The chooser counts least: it forgives a misfit, and so also a small object that was lost.
    mean = 0.25 * judged[-1] + 0.375 * given.confidences.sum(axis=0)
    return flow, mean + mean * (1 - mean) * (0.5 - mean)


@torch.no_grad()
def _judged(given: Candidates, covered: np.ndarray, workers: Workers) -> np.ndarray:
    """(K + 1, H, W): each flow's weight, and then the chooser's confidence."""
    cues = measured(given, covered, workers)
    pixels, cells, shared, vetoed = map(torch.from_numpy, (*cues, refuted(cues, workers)))
    by_residual = torch.from_numpy(overruled(cues, workers))
    vetoed &= ~by_residual
    # Candidates see each other's cues, so those of nonsense would sway the rest.
    cells = torch.where(vetoed[..., None], cells[:1], cells)
    scores, gains = _chooser()(cells, shared, _VETO * vetoed[:, None])
    gains[0, 0] -= _VETO * by_residual
    opinions = torch.from_numpy(given.confidences)
    _, weights, sure = by_pixel(scores, gains, pixels, opinions)
    weights = (weights - _LEAST_WEIGHT).relu_()
    return torch.cat([weights.div_(weights.sum(0)), sure.sigmoid()[None]]).numpy()


def _halved(given: Candidates, workers: Workers) -> Candidates:
    small = Candidates(
        halved(given.first, workers),
        halved(given.second, workers),
        np.array([halved(flow, workers) / 2 for flow in given.flows]),
        halved(given.confidences, workers),
        halved(given.backward, workers),
    )
    small.backward[:2] /= 2
    return small


@cache
def _chooser() -> Chooser:
    with torch.random.fork_rng(devices=[]):  # Loading must not disturb a caller's seed.
        chooser = Chooser()
    chooser.load_state_dict(safetensors.torch.load_file(CHOOSER_WEIGHTS))
    return chooser.eval()
