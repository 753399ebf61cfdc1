"""Whether brightness correction helps: equal runs without it, with it, and with the truth.

Every arm is the same loop around `BrightFlowLoss`. Run it again to continue after an interruption.
"""

import argparse
import sys
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.tables import Targets, print_table
from flowkit.brightflow import BrightFlowLoss
from flowkit.brightflow.config.schedule import learning_rate_at
from flowkit.brightflow.config.settings import Correction
from flowkit.brightflow.engine.optimisers import Optimisers
from flowkit.brightflow.method.corrector import build_corrector, correction_loss
from flowkit.brightflow.warping import Crops, range_map, swapped, warp
from flowkit.datasets.synthetic import SceneSettings, flow_scene
from flowkit.io.images import write_image
from flowkit.nets.weights.checkpoints import load_checkpoint
from flowkit.viz.legends import with_caption

LIGHT = {"sharp_shadows": 2, "highlights": 1, "flicker": 0.15, "exposure": 0.2}
SCENES = SceneSettings(width=64, height=64, motion=4, objects=2, contrast=0.6, **LIGHT)
SETTINGS = {
    "loss.last": 1,
    "loss.smoothness": 2,
    "loss.edge_constant": 0.02,
    "optimiser.learning_rate": 5e-4,
    "optimiser.muon_rate": 0.002,
    "optimiser.decay": "linear",
    "optimiser.final_share": 0.02,
    "schedule.warmup_until": 10,
    "schedule.corrector_from": 0,
    "schedule.corrected_from": 0,
    "schedule.decay_from": 10,
}
PLAIN, TRUE = "Without correction", "True change removed"
UNLEARNED = "The frames' own difference, edge gate"
ARMS = {
    PLAIN: {"correction.enabled": False},
    TRUE: {"correction.enabled": False},
    "Small corrector, census gate": {"correction.size": "small", "correction.gate": "census"},
    "The paper's corrector and gate": {},
    "Sharp corrector, the paper's gate": {"correction.size": "sharp"},
    "Sharp corrector, edge gate": {"correction.size": "sharp", "correction.gate": "edges"},
    UNLEARNED: {"correction.gate": "edges"},
}
_BATCH, _ITERS, TRAINING, _DRAWN = 2, 2, 300, 3
START = Path(__file__).parents[1] / "tests/released/0.1.0/weights.safetensors"
"""The `pyramid` weights of flowkit 0.1.0. A solver's start would hide what the loss teaches."""
_WARM_STEPS = {"small": 800, "sharp": 800, "basic": 300}
_WARM_RATES = {"small": 2e-3, "sharp": 3e-3, "basic": 4e-4}


@dataclass(frozen=True)
class Scenes:
    frames: Tensor
    unlit: Tensor
    """(N, 2, 3, H, W), from 0 to 1."""
    flow: Tensor
    visible: Tensor
    change: Tensor

    @classmethod
    def generated(cls, seed: int, count: int, settings: SceneSettings) -> "Scenes":
        lit, unlit = (
            [flow_scene((seed, index), one) for index in range(count)]
            for one in (settings, replace(settings, **dict.fromkeys(LIGHT, 0)))
        )

        def planes(arrays: list) -> Tensor:
            return torch.from_numpy(np.array(arrays)).movedim(-1, -3).contiguous()

        return cls(
            *(planes([(one.first, one.second) for one in some]) / 255 for some in (lit, unlit)),
            planes([one.flow for one in lit]),
            torch.from_numpy(np.array([~one.occluded for one in lit])),
            planes([one.brightness_change for one in lit]),
        )


class Difference(nn.Module):
    """A control that learns nothing, and takes every difference for a change of light."""

    def forward(self, crops: Tensor, warped: Tensor, mask: Tensor) -> Tensor:
        return (warped - crops) / 255


def warmed_corrector(size: str, network: nn.Module, scenes: Scenes) -> nn.Module:
    """Trained on the start's flow alone, as the paper's is before its corrections are used."""
    torch.manual_seed(0)
    settings = Correction(size=size)
    corrector, steps = build_corrector(settings), _WARM_STEPS[size]
    optimiser = torch.optim.Adam(corrector.parameters(), fused=True)
    flows = torch.stack(
        [predicted(network, frames) for frames in (scenes.frames, scenes.frames.flip(1))], 1
    )
    for step, chosen in enumerate(np.random.default_rng(0).choice(TRAINING, (steps, _BATCH))):
        frames, flow = (x[chosen].transpose(0, 1).flatten(0, 1) for x in (scenes.frames, flows))
        optimiser.param_groups[0]["lr"] = _WARM_RATES[size] * min(step / 20, 1 - step / steps)
        optimiser.zero_grad()
        crops = Crops.whole(255 * frames)
        correction_loss(corrector, crops, flow, range_map(flow), settings).mean().backward()
        optimiser.step()
    return corrector


def trained(
    arm: str,
    seed: int,
    steps: int,
    scenes: Scenes,
    start: nn.Module,
    warmed: Callable[[str], nn.Module],
) -> tuple[nn.Module, BrightFlowLoss]:
    """A seed gives every arm the same order of scenes."""
    network, fixed = deepcopy(start).train(), Difference() if arm == UNLEARNED else None
    loss = BrightFlowLoss(steps, settings=SETTINGS | ARMS[arm], corrector=fixed)
    if loss.corrector and not fixed:
        loss.corrector.load_state_dict(warmed(loss.recipe.correction.size).state_dict())
    both = nn.ModuleDict({"model": network, "loss": loss})
    optimisers = Optimisers(dict(both.named_parameters()), loss.recipe.optimiser)
    compared = scenes.unlit if arm == TRUE else scenes.frames
    for step, chosen in enumerate(np.random.default_rng(seed).choice(TRAINING, (steps, _BATCH))):
        [flows] = network(
            *(255 * scenes.frames[chosen]).unbind(1), _ITERS, both=True, last_only=True
        )
        loss(*compared[chosen].unbind(1), *flows.chunk(2)).backward()
        optimisers.step(learning_rate_at(loss.recipe, step))
    return network.eval(), loss


@torch.no_grad()
def predicted(network: nn.Module, frames: Tensor) -> Tensor:
    parts = (255 * frames).split(16)
    return torch.cat([network(*part.unbind(1), _ITERS, last_only=True)[0] for part in parts])


def errors(network: nn.Module, scenes: Scenes) -> list[float]:
    """The EPE of all pixels, then of the visible ones by quartile of the true change."""
    error = (predicted(network, scenes.frames) - scenes.flow).square().sum(1).sqrt()
    order = scenes.change.abs().mean(1)[scenes.visible].argsort(stable=True)
    return [float(part.mean()) for part in (error, *error[scenes.visible][order].chunk(4))]


@torch.no_grad()
def correction_maps(network: nn.Module, loss: BrightFlowLoss, scenes: Scenes) -> np.ndarray:
    """A row for each scene: its frames, the true change of brightness and the predicted one."""
    rows = []
    for pair, change in zip(255 * scenes.frames[:_DRAWN], scenes.change, strict=False):
        [flows] = network(*pair.chunk(2), _ITERS, both=True, last_only=True)
        learned = loss.correct(pair, warp(swapped(pair), flows), range_map(flows))[0, :3]
        tiles = {
            "First frame": pair[0],
            "Second frame": pair[1],
            "True change": 127.5 * (1 + 2 * change),
            "Learned correction": 127.5 * (1 + 2 * learned),
        }
        rows.append(
            np.hstack([with_caption(_enlarged(tile), name) for name, tile in tiles.items()])
        )
    return np.vstack(rows)


def _enlarged(tile: Tensor) -> np.ndarray:
    return tile.clamp(0, 255).byte().movedim(0, 2).numpy().repeat(5, axis=0).repeat(5, axis=1)


def _spread(values: np.ndarray) -> list[str]:
    pairs = zip(values.mean(axis=0), values.std(axis=0, ddof=1), strict=True)
    return [f"{mean:.3f} ± {deviation:.3f}" for mean, deviation in pairs]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.correction", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/correction"))
    parser.add_argument("--init", default=START, help="a network, which runs alone")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--seeds", type=int, nargs="+", default=(2, 3, 4))
    options = parser.parse_args()
    torch.set_num_threads(1)
    training, fresh = Scenes.generated(1, TRAINING, SCENES), Scenes.generated(4, 256, SCENES)

    start = load_checkpoint(options.init).model
    warmed = cache(lambda size: warmed_corrector(size, start, training))

    def scores(arm: str, seed: int) -> np.ndarray:
        stored = options.out / f"{options.steps}-{list(ARMS).index(arm)}-{seed}.txt"
        if not stored.exists():
            network, loss = trained(arm, seed, options.steps, training, start, warmed)
            if loss.corrector:
                write_image(stored.with_suffix(".png"), correction_maps(network, loss, fresh))
            stored.parent.mkdir(parents=True, exist_ok=True)
            np.savetxt(stored, errors(network, fresh))
        return np.loadtxt(stored)

    found = {arm: np.array([scores(arm, seed) for seed in options.seeds]) for arm in ARMS}
    gains = {arm: (found[PLAIN] - values)[:, 0].mean() for arm, values in found.items()}
    print_table(
        ["", "EPE", "Q1, least change", "Q2", "Q3", "Q4, most", "Share of the true gain"],
        [["The start", *(f"{error:.3f}" for error in errors(start, fresh)), ""]]
        + [[arm, *_spread(found[arm]), f"{gains[arm] / gains[TRUE]:.0%}"] for arm in ARMS],
    )
    targets = Targets()
    best = max(gain for arm, gain in gains.items() if arm not in (PLAIN, TRUE, UNLEARNED))
    targets.at_least("Share of the true gain that a corrector recovers", best / gains[TRUE], 0.5)
    print_table(["", "Measured", "Target", ""], targets.rows)
    return int(not targets.all_met())


if __name__ == "__main__":
    sys.exit(main())
