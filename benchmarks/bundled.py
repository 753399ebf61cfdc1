"""The bundled model beside the solver. `python -m benchmarks.bundled --help`."""

import argparse
import os
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import fmean, geometric_mean

import numpy as np

from benchmarks.cases import FLOW_SETS, pairs
from benchmarks.damage import DAMAGES, damaged
from benchmarks.hard_pairs import hard_pair, outcome
from benchmarks.peers import flow_peers
from benchmarks.tables import THREADS, Targets, best_seconds, print_table
from flowkit import FilterFlow, FlowNetwork, read_flow, write_flow
from flowkit.core.types import Sample
from flowkit.datasets.synthetic import SceneSettings, flow_scene
from flowkit.evaluation.confidence import measure_confidence, summarise_confidence
from flowkit.evaluation.metrics import measure

SIZES = ((1024, 436), (1280, 720), (1920, 1080))
_CONSTANT = "A constant 25 px"


def errors(
    network: FlowNetwork, samples: Sequence[Sample]
) -> tuple[list[float], list[float], dict[str, float]]:
    """Each pair's EPE from the network and from the solver, and the network's confidence."""
    solver = FilterFlow(threads=network.threads)
    ours, solvers, confidences = [], [], []
    for sample in samples:
        found = network.estimate(sample.first, sample.second)
        ours.append(measure(found.flow, sample.truth)["epe"])
        solvers.append(
            measure(solver.estimate(sample.first, sample.second).flow, sample.truth)["epe"]
        )
        confidences.append(measure_confidence(found.flow, sample.truth, found.confidence))
    return ours, solvers, summarise_confidence(confidences)


def accuracy(network: FlowNetwork, targets: Targets) -> None:
    labels = [label for label in FLOW_SETS for _ in pairs(label)]
    clean = [sample for label in FLOW_SETS for sample in pairs(label)]
    results = {"Clean": errors(network, clean)}
    for name, damage in DAMAGES.items():
        results[name] = errors(network, [damaged(s, damage, i) for i, s in enumerate(clean)])
    rows = []
    for name, (ours, solvers, confidence) in results.items():
        typical = geometric_mean(ours), geometric_mean(solvers)
        figures = (*typical, confidence["epe_ratio_80"], confidence["calibration_gap"])
        rows.append([name, *(f"{figure:.3f}" for figure in figures)])
        limit = 0.9 if name == "Clean" else 0.85
        targets.at_most(f"{name}: typical EPE over the solver's", typical[0] / typical[1], limit)
        targets.at_most(f"{name}: calibration gap", confidence["calibration_gap"], 0.1)
    print_table(["Typical EPE", "Network", "Solver", "Surest 80%", "Calibration gap"], rows)
    rows = []
    for label in FLOW_SETS:
        ours, solvers = (
            fmean(epe for epe, own in zip(each, labels, strict=True) if own == label)
            for each in results["Clean"][:2]
        )
        rows.append([label, f"{ours:.3f}", f"{solvers:.3f}"])
        targets.at_most(f"{label}: mean EPE over the solver's", ours / solvers, 1)
    print_table(["Mean EPE", "Network", "Solver"], rows)


def candidates(network: FlowNetwork, targets: Targets, cache: Path) -> None:
    """Other methods' flows, as `--init` or `--fuse` joins them. They are kept in `cache`."""
    labels = np.array([label for label in FLOW_SETS for _ in pairs(label)])
    samples = [sample for label in FLOW_SETS for sample in pairs(label)]
    unseen = np.isin(labels, ("Middlebury", "KITTI 2012"))

    def flow_of(name: str, index: int) -> np.ndarray:
        sample, path = samples[index], cache / name / f"{index}.flo"
        if name == _CONSTANT:
            return np.full(sample.truth.shape, (25, 0), np.float32)
        if not path.exists():
            weights = Path(os.environ["FLOWKIT_DATA"], "checkpoints", name)
            method = FlowNetwork.load(weights) if weights.suffix else flow_peers()[name]
            write_flow(path, method.estimate(sample.first, sample.second).flow)
        return read_flow(path)

    def typical(flows: Iterable[np.ndarray]) -> tuple[float, float]:
        epes = np.array([measure(f, s.truth)["epe"] for f, s in zip(flows, samples, strict=True)])
        return geometric_mean(epes), geometric_mean(epes[unseen])

    def fused(flows: Sequence[np.ndarray | None]) -> tuple[float, float]:
        given = zip(samples, flows, strict=True)
        return typical(network.estimate(s.first, s.second, init).flow for s, init in given)

    plain = fused([None] * len(samples))
    rows = [["None", "", "", *(f"{epe:.3f}" for epe in plain)]]
    for name in ("raft-sintel.pth", "raft-small.pth", "DIS medium", _CONSTANT):
        flows = [flow_of(name, index) for index in range(len(samples))]
        found = fused(flows)
        rows.append([name, *(f"{epe:.3f}" for epe in (*typical(flows), *found))])
        limits = (0.45, 0.33) if name == "raft-sintel.pth" else plain
        for part, epe, limit in zip(("all", "unseen"), found, limits, strict=True):
            targets.at_most(f"Fused with {name}: typical EPE, {part}", epe, limit)
    print_table(["Candidate", "By itself", "Unseen by RAFT", "Fused", "Unseen by RAFT"], rows)


def kinds(network: FlowNetwork, targets: Targets) -> None:
    for kind, least in (("ball", 5 / 6), ("lattice", 1)):
        outcomes = [outcome(hard_pair(kind, seed), network, "flow") for seed in range(60)]
        targets.at_least(f"Share right: {kind}", fmean(right for right, _ in outcomes), least)
        lost = sum(not right and confidence > 0.5 for right, confidence in outcomes)
        targets.at_most(f"Lost with confidence: {kind}", lost, 0)


def speed(network: FlowNetwork, targets: Targets, clock: Callable[[], float]) -> None:
    rows = []
    for width, height in SIZES:
        scene = flow_scene(1, SceneSettings(width=width, height=height, motion=40))
        jobs = {
            "network": lambda s=scene: network.estimate(s.first, s.second),
            "solver": lambda s=scene: FilterFlow(threads=network.threads).estimate(
                s.first, s.second
            ),
        }
        ours, solvers = best_seconds(jobs, 3, clock).values()
        rows.append([f"{width}×{height}", f"{ours:.2f}", f"{solvers:.2f}"])
        targets.at_most(f"{width}×{height}: time over the solver's", ours / solvers, 4)
    print_table(["Seconds", "Solver and network", "Solver"], rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoint", help="other guided weights than the bundled ones")
    parser.add_argument("--alone", action="store_true", help="without the solver's flow")
    parser.add_argument("--no-fuse", action="store_true", help="without the chooser")
    parser.add_argument("--threads", type=int, default=THREADS, help="with 1, times are CPU time")
    parser.add_argument("--only", choices=("accuracy", "candidates", "kinds", "speed"))
    parser.add_argument("--cache", type=Path, default=Path("runs/candidates"))
    options = parser.parse_args()
    network = FlowNetwork.load(
        options.checkpoint,
        device="cpu",
        fuse=not (options.alone or options.no_fuse),
        alone=options.alone,
        threads=options.threads,
    )
    targets = Targets()
    if options.only in (None, "accuracy"):
        accuracy(network, targets)
    if options.only in (None, "candidates"):
        candidates(network, targets, options.cache)
    if options.only in (None, "kinds"):
        kinds(network, targets)
    if options.only in (None, "speed"):
        speed(network, targets, time.process_time if options.threads == 1 else time.perf_counter)
    print_table(["Figure", "Measured", "Target", ""], targets.rows)
    return int(not targets.all_met())


if __name__ == "__main__":
    sys.exit(main())
