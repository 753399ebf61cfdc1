"""Whether brightness correction helps on real frames: `benchmarks.correction`'s arms, on crops.

Run it again to continue after an interruption.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch

from benchmarks import correction
from benchmarks.adaptation import alley
from benchmarks.cases import pairs
from benchmarks.correction import PLAIN, SCENES, TRUE, UNLEARNED, Scenes
from benchmarks.tables import Targets, print_table
from flowkit import FilterFlow
from flowkit.core.types import Sample
from flowkit.datasets.synthetic.lighting import SceneLighting
from flowkit.nets.weights.checkpoints import load_checkpoint

_LEARNED = "Sharp corrector, edge gate"
_MOST_MOTION = 8
"""In pixels, about a crop's median: more would carry much of a crop out of its partner."""


def crops(samples: Sequence[Sample], seed: int, count: int, lit: bool) -> Scenes:
    """Each second crop is moved by the solver's median flow. With `lit`, light is laid over."""
    rng, side, rows = np.random.default_rng(seed), SCENES.width, []
    solved = [FilterFlow("flow", "fast", 1).estimate(s.first, s.second).flow for s in samples]
    y, x = np.indices((side, side), np.float32)
    while len(rows) < count:
        sample = samples[index := rng.integers(len(samples))]
        room = np.subtract(sample.first.shape[:2], side)
        corner = rng.integers(room)
        box = tuple(slice(at, at + side) for at in corner)
        shift = np.rint(np.median(flow := solved[index][box], (0, 1))).astype(int)
        top, left = moved = corner + shift[::-1]
        if np.abs(flow - shift).max() > _MOST_MOTION or (moved < 0).any() or (moved > room).any():
            continue
        plain = np.float32([sample.first[box], sample.second[top : top + side, left : left + side]])
        light = SceneLighting.random(rng, SCENES)
        frames = [light.lit(one, x, y, second=bool(k)) for k, one in enumerate(plain)]
        truth = (flow if sample.truth is None else sample.truth[box]) - shift
        rows.append((np.rint(frames) / 255 if lit else plain / 255, plain / 255, truth))
    frames, unlit, truths = (
        torch.from_numpy(np.float32(part)).movedim(-1, -3).contiguous()
        for part in zip(*rows, strict=True)
    )
    return Scenes(frames, unlit, truths, truths[:, 0].isfinite(), (frames - unlit)[:, 1])


def compared(
    training: Scenes, fresh: Scenes, arms: Sequence[str], seeds: Sequence[int], out: Path
) -> dict[str, np.ndarray]:
    """The start's EPE, and each arm's for each seed."""
    start = load_checkpoint(correction.START).model
    warmed = cache(lambda size: correction.warmed_corrector(size, start, training))

    def error(arm: str, seed: int) -> float:
        if not (stored := out / f"{arms.index(arm)}-{seed}.txt").exists():
            network, _ = correction.trained(arm, seed, 100, training, start, warmed)
            out.mkdir(parents=True, exist_ok=True)
            stored.write_text(str(correction.errors(network, fresh)[0]))
        return float(stored.read_text())

    found = {arm: np.array([error(arm, seed) for seed in seeds]) for arm in arms}
    return {"The start": np.full(2, correction.errors(start, fresh)[0]), **found}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.real_light", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/real-light"))
    parser.add_argument("--seeds", type=int, nargs="+", default=(2, 3, 4))
    options = parser.parse_args()
    torch.set_num_threads(1)
    frames, unseen = alley(Path(os.environ["FLOWKIT_DATA"]), count=8)
    clip, final = (
        [Sample("", *pair) for pair in pairwise(frames.values())],
        pairs("Sintel final"),
    )
    cases = {"alley_1, relit": (clip, unseen, True), "Sintel final": (final, final, False)}
    targets = Targets()
    for name, (seen, scored, lit) in cases.items():
        arms = [PLAIN, _LEARNED, UNLEARNED, *[TRUE] * lit]
        training, fresh = crops(seen, 1, correction.TRAINING, lit), crops(scored, 4, 256, lit)
        found = compared(training, fresh, arms, options.seeds, options.out / name)
        rows = ([arm, f"{e.mean():.3f} ± {e.std(ddof=1):.3f}"] for arm, e in found.items())
        print_table([name, "EPE"], rows)
        gain = 1 - found[_LEARNED].mean() / found[PLAIN].mean()
        targets.at_least(f"{name}: the corrector's gain", gain, 0.07)
    print_table(["", "Measured", "Target", ""], targets.rows)
    return int(not targets.all_met())


if __name__ == "__main__":
    sys.exit(main())
