"""The bundled model beside the solver. `python -m benchmarks.bundled --help`."""

import argparse
import sys
import time
from collections.abc import Callable, Sequence
from statistics import fmean, geometric_mean

from benchmarks.damage import DAMAGES, damaged
from benchmarks.dense import FLOW_SETS, flow_samples
from benchmarks.tables import THREADS, Targets, best_seconds, print_table
from flowkit import FilterFlow, FlowNetwork
from flowkit.core.types import Sample
from flowkit.datasets.synthetic import SceneSettings, flow_scene
from flowkit.evaluation.confidence import measure_confidence, summarise_confidence
from flowkit.evaluation.metrics import measure

SIZES = ((1024, 436), (1280, 720), (1920, 1080))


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
    labels = [label for label in FLOW_SETS for _ in flow_samples(label)]
    clean = [sample for label in FLOW_SETS for sample in flow_samples(label)]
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
    parser.add_argument("--threads", type=int, default=THREADS, help="with 1, times are CPU time")
    parser.add_argument("--only", choices=("accuracy", "speed"))
    options = parser.parse_args()
    network = FlowNetwork.load(
        options.checkpoint, device="cpu", alone=options.alone, threads=options.threads
    )
    targets = Targets()
    if options.only != "speed":
        accuracy(network, targets)
    if options.only != "accuracy":
        speed(network, targets, time.process_time if options.threads == 1 else time.perf_counter)
    print_table(["Figure", "Measured", "Target", ""], targets.rows)
    return int(not targets.all_met())


if __name__ == "__main__":
    sys.exit(main())
