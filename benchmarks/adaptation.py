"""Adapting to footage, scored against truth that the run never sees.

Each case is `train-bright --dataset frames --init …`. Run it again to continue after an
interruption, and delete `--out` to start afresh.
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import spearmanr

from benchmarks.damage import dark
from benchmarks.peers import flow_peers
from benchmarks.tables import Targets, print_table
from flowkit import FilterFlow, FlowNetwork, read_flow, read_image
from flowkit.brightflow.config.plan import BUNDLED, TrainingRequest
from flowkit.brightflow.config.recipes import assignment_layer
from flowkit.brightflow.engine.listener import Listener
from flowkit.brightflow.training import Machine, train
from flowkit.core.fields import magnitude
from flowkit.core.types import Estimator, Sample
from flowkit.io.images import write_image
from flowkit.nets.settings import Inference
from flowkit.nets.weights.files import save_weights

Footage = tuple[dict[str, np.ndarray], list[Sample]]
"""The frames to train on, by name, and the pairs to score."""


def particles(data: Path, trained: Sequence[int]) -> Footage:
    frames, samples = {}, []
    for index, truth in enumerate(sorted(data.glob("piv/*_flow.flo"))):
        names = [truth.name.replace("flow.flo", f"img{shot}") for shot in (1, 2)]
        images = [read_image(truth.with_name(f"{name}.tif")) for name in names]
        if index in trained:
            frames |= zip(names, images, strict=True)
        else:
            samples.append(Sample(truth.stem, *images, read_flow(truth)))
    return frames, samples


def alley(data: Path, darkened: bool = False, count: int = 11) -> Footage:
    """Its first `count` frames are trained on. The pairs with truth are frames 9 to 11."""
    rng = np.random.default_rng(0)
    frames = {path.stem: read_image(path) for path in sorted(data.glob("clips/alley_1/*.png"))}
    frames = {name: dark(frame, rng) if darkened else frame for name, frame in frames.items()}
    images, truths = list(frames.values()), sorted(data.glob("clips/alley_1_truth/*.flo"))
    return dict(list(frames.items())[:count]), [
        Sample(truth.stem, *images[int(truth.stem[-4:]) - 1 :][:2], read_flow(truth))
        for truth in truths
    ]


class Case(NamedTuple):
    footage: Callable[[Path], Footage]
    other: str
    share: float
    """The most that the result's error may be, as a share of the `other`'s."""
    weights: str | None = None
    """In the data folder. None means those of `--init`."""
    settings: tuple[str, ...] = ()


_PIV, _CLEAN = partial(particles, trained=(0, 1, 2)), alley
_ALONE = "network.alone_share=1.0"
_RAFT = "checkpoints/raft-small.pth"
# Refinement would hide most of the difference between RAFT's checkpoints.
_SHORT = ("network.refine=false", "schedule.steps=100", "monitoring.validate_every=20")
CASES = {
    "piv": Case(_PIV, "solver", 0.8),
    "piv-swapped": Case(partial(particles, trained=(0, 3, 4)), "solver", 0.8),
    "dark": Case(partial(alley, darkened=True), "start", 0.85),
    "clean": Case(_CLEAN, "start", 1.0),
    "alone": Case(partial(alley, count=8), "start", 0.75, settings=(_ALONE,)),
    "raft": Case(_PIV, "start", 1.0, _RAFT, _SHORT),
    "raft-untaught": Case(_CLEAN, "start", 1.0, _RAFT, (*_SHORT, "teacher.name=none")),
}


def mean_error(estimator: Estimator, samples: Sequence[Sample]) -> float:
    misses = (estimator.estimate(one.first, one.second).flow - one.truth for one in samples)
    return float(np.mean([magnitude(miss).mean() for miss in misses]))


def adapted(footage: Footage, init: str, settings: Sequence[str], out: Path) -> dict[str, Any]:
    """True errors, the CPU minutes of training, and both scores of every judged checkpoint."""
    (frames, samples), record = footage, out / "figures.json"
    figures = json.loads(record.read_text()) if record.exists() else {"judged": {}, "minutes": 0}
    if "result" in figures:
        return figures
    for name, frame in frames.items():
        if not (path := out / "frames" / f"{name}.png").exists():
            write_image(path, frame)
    options: dict[str, Any] = {"threads": 1, "fuse": False, "alone": _ALONE in settings}
    start = FlowNetwork.load(None if init == BUNDLED else init, **options)
    clock = time.process_time()

    def judged(model: Any, step: int, scores: Mapping[str, Any]) -> None:
        nonlocal clock
        figures["minutes"] += (time.process_time() - clock) / 60
        weights = out / "judged.safetensors"
        save_weights(weights, model, Inference(iters=start.describe()["iters"]))
        network = FlowNetwork.load(weights, refine=scores["refine"], **options)
        figures["judged"][str(step)] = both = scores["epe"], mean_error(network, samples)
        print(f"Step {step:,}: {both[0]:.4f} on known motion, {both[1]:.4f} true", file=sys.stderr)
        record.write_text(json.dumps(figures))
        clock = time.process_time()

    layers = list(map(assignment_layer, settings))
    train(
        TrainingRequest(dataset="frames", root=out / "frames", init=init, layers=layers),
        out / "run",
        solver=lambda preset: FilterFlow(preset=preset, threads=1),
        resume=True,
        machine=Machine(device="cpu", threads=1),
        listener=Listener(judged=judged),
    )
    result = FlowNetwork.load(out / "run", **options)
    methods = {"solver": FilterFlow(threads=1), "start": start, "result": result}
    methods["DIS"] = flow_peers()["DIS medium"]
    figures |= {name: mean_error(method, samples) for name, method in methods.items()}
    figures["step"] = result.checkpoint.notes["steps"]
    record.write_text(json.dumps(figures))
    return figures


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.adaptation", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--init", default=BUNDLED)
    parser.add_argument("--set", action="append", default=[], metavar="SECTION.NAME=VALUE")
    parser.add_argument("--out", type=Path, default=Path("runs/adaptation"))
    options = parser.parse_args()
    if not (data := os.environ.get("FLOWKIT_DATA")):
        parser.error("FLOWKIT_DATA must point at the benchmark data")
    rows, targets = [], Targets()
    for name in options.cases:
        footage, other, share, weights, settings = CASES[name]
        init = str(Path(data, weights)) if weights else options.init
        found = adapted(footage(Path(data)), init, [*settings, *options.set], options.out / name)
        errors = [f"{found[method]:.4f}" for method in ("DIS", "solver", "start", "result")]
        agreement = spearmanr(*zip(*found["judged"].values(), strict=True)).statistic
        best = min(true for _, true in found["judged"].values())
        rows.append(
            [
                name,
                *errors,
                f"{best:.4f}",
                f"{found['step']:,}",
                f"{agreement:.2f}",
                f"{found['minutes']:.1f}",
            ]
        )
        targets.at_most(f"{name}: result / {other}", found["result"] / found[other], share)
        if _ALONE in settings:
            targets.at_most(f"{name}: result / DIS", found["result"] / found["DIS"], 0.6)
            targets.at_most(f"{name}: CPU minutes", found["minutes"], 5)
    header = ["EPE", "DIS", "Solver", "Start", "Result", "Best by truth", "Step kept"]
    print_table([*header, "Rank correlation", "CPU minutes"], rows)
    print_table(["", "Measured", "Target", ""], targets.rows)
    return int(not targets.all_met())


if __name__ == "__main__":
    sys.exit(main())
