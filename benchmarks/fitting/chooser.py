"""Train the chooser on generated scenes. Run it again to continue after an interruption."""

import argparse
import time
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks.fitting.chooser_scenes import example, store
from flowkit import FlowNetwork
from flowkit.brightflow.engine.muon import Muon
from flowkit.fusion.candidates import DERIVED, with_derived
from flowkit.fusion.chooser import Chooser, by_pixel
from flowkit.fusion.cues import CELL, Candidates, measured
from flowkit.imageops.workers import Workers

SCENES, STEPS, BATCH = 3000, 12_000, 2
_MUON_RATE, _ADAM_RATE = 0.01, 0.003
"""At their peaks, for the kernels and for the rest."""
_CHECKPOINT_EVERY = 250
"""In steps: about half a CPU minute."""
_LEAST_EPE = 0.03
"""In pixels, added before the logarithm, so that a nearly exact scene cannot rule a step."""
_LATE = 7800
"""The step at which the most misleading candidates join."""
_SUBSETS = 0.5
"""The share of examples that keep only some derived flows, so that no count is expected."""


def losses(
    chooser: Chooser,
    given: Candidates,
    truth: np.ndarray,
    rng: np.random.Generator,
    workers: Workers,
) -> Tensor:
    """The logarithm of the EPE over the best flow's; the cross-entropy of whether each other flow
    beats that one, weighted by what is at stake, which teaches far sooner; and the confidence's."""
    given, covered = with_derived(given, workers)
    if rng.random() < _SUBSETS:
        kept = rng.random(len(given.flows)) < 0.4
        kept[:-DERIVED] = True
        given = given._replace(flows=given.flows[kept])
    pixels, cells, shared = measured(given, covered, workers)
    top, left = rng.integers(2, size=2)
    pixels, opinions, misses = (
        torch.from_numpy(planes[..., top::2, left::2].copy())
        for planes in (pixels, given.confidences, given.flows - truth)
    )
    with torch.autocast("cpu", torch.bfloat16):
        by_cell = chooser(torch.from_numpy(cells), torch.from_numpy(shared))
        scores, weights, sure = by_pixel(*by_cell, pixels, opinions, CELL // 2)
    u, v = misses.unbind(1)
    each = (u * u).addcmul_(v, v).sqrt_()
    error = ((weights * u).sum(0).square() + (weights * v).sum(0).square() + 1e-5).sqrt()
    before, gains = each[0].mean() + _LEAST_EPE, each[0] - each[1:]
    stakes = gains.abs()
    stakes /= before + stakes.mean((1, 2), keepdim=True) / 2
    cross_entropy = F.binary_cross_entropy_with_logits
    return torch.stack(
        [
            ((error.mean() + _LEAST_EPE) / before).log(),
            cross_entropy(scores[1:] - scores[0], (gains > 0).float(), stakes),
            cross_entropy(sure, (error < 1).float()),
        ]
    )


def train(folder: Path, scenes: int, steps: int) -> Chooser:
    torch.manual_seed(0)
    chooser = Chooser()
    heads = {chooser.score.weight, chooser.gains[-1].weight}
    kernels = [one for one in chooser.parameters() if one.ndim > 1 and one not in heads]
    rest = [one for one in chooser.parameters() if one.ndim == 1 or one in heads]
    parts = chooser, Muon(kernels, 0.02), torch.optim.Adam(rest, betas=(0.9, 0.98), fused=True)
    done, checkpoint, recent = 0, folder / "checkpoint.pt", []
    if checkpoint.exists():
        done, *states = torch.load(checkpoint)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)
    workers = Workers(1).__enter__()
    for step in range(done, steps):
        rng, left = np.random.default_rng(step), 1 - step / steps
        for seed in rng.integers(scenes, size=BATCH):
            if drawn := example(folder / "scenes" / f"{seed}.npz", rng, step >= _LATE):
                recent.append(terms := losses(chooser, *drawn, rng, workers))
                (terms @ torch.tensor([min(1, step / 500 + 0.05), 1 + 4 * left, 0.5])).backward()
        torch.nn.utils.clip_grad_norm_(chooser.parameters(), 1)
        for optimiser, rate in zip(parts[1:], (_MUON_RATE, _ADAM_RATE), strict=True):
            optimiser.param_groups[0]["lr"] = rate * min((step + 1) / 30, 1, left / 0.8)
            optimiser.step()
        chooser.zero_grad()
        recent = [terms.detach() for terms in recent]
        if (step + 1) % _CHECKPOINT_EVERY == 0:
            means = torch.stack(recent).mean(0).numpy().round(3)
            print(f"step {step + 1}: {means}, {time.process_time():.0f} CPU s", flush=True)
            torch.save([step + 1, *(part.state_dict() for part in parts)], folder / "partial.pt")
            (folder / "partial.pt").replace(checkpoint)
            recent.clear()
    return chooser


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/chooser"))
    parser.add_argument("--scenes", type=int, default=SCENES)
    parser.add_argument("--steps", type=int, default=STEPS)
    options = parser.parse_args()
    torch.set_num_threads(1)
    (options.out / "scenes").mkdir(parents=True, exist_ok=True)
    network = FlowNetwork.load(device="cpu", alone=True).network
    for seed in range(options.scenes):
        if not (path := options.out / "scenes" / f"{seed}.npz").exists():
            store(seed, path, network)
    state = train(options.out, options.scenes, options.steps).state_dict()
    halved = {key: value.half().contiguous() for key, value in state.items()}
    safetensors.torch.save_file(halved, options.out / "chooser.safetensors")


if __name__ == "__main__":
    main()
