"""The `paper` preset beside its starts: accuracy and speed. `python -m benchmarks.paper --help`.

Accuracy needs the benchmark pairs under `$FLOWKIT_DATA`.
"""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.cases import DATA, FLOW_SETS, pairs
from benchmarks.tables import THREADS, Targets, best_seconds, print_table
from flowkit import FilterFlow, PaperSettings
from flowkit.core.fields import magnitude
from flowkit.core.types import Sample
from flowkit.datasets.synthetic import SceneSettings, flow_scene
from flowkit.filterflow.model.settings import PRINTED

FROM_LUCAS_KANADE = {
    "paper": PaperSettings(lucas_kanade=True),
    "printed": PRINTED,
    "printed-kappa-0": replace(PRINTED, kappa=0),
}
_MOST_RATIOS = {"Middlebury": 0.95, "PIV": 0.95}
_MOST_SECONDS, _MOST_EPE_FROM_LUCAS_KANADE = 3.0, 0.327


def _epe(solver: FilterFlow, samples: list[Sample]) -> float:
    flows = (solver.estimate(sample.first, sample.second).flow - sample.truth for sample in samples)
    return float(np.mean([np.nanmean(magnitude(errors)) for errors in flows]))


def from_default(targets: Targets, threads: int) -> None:
    def rows() -> Iterator[list[str]]:
        for label in (*FLOW_SETS, "PIV"):
            samples = pairs(label)
            start, end = (
                _epe(FilterFlow("flow", p, threads), samples) for p in ("default", "paper")
            )
            targets.at_most(
                f"paper over its start, {label}", end / start, _MOST_RATIOS.get(label, 1)
            )
            yield [label, f"{start:.3f}", f"{end:.3f}"]

    print_table(["EPE", "default", "paper"], rows())


def from_lucas_kanade(targets: Targets, models: list[str], threads: int) -> None:
    def rows() -> Iterator[list[str]]:
        for name in models:
            solver = FilterFlow("flow", "paper", threads, paper=FROM_LUCAS_KANADE[name])
            error = _epe(solver, pairs("Middlebury"))
            if name == "paper":
                targets.at_most("paper from Lucas–Kanade", error, _MOST_EPE_FROM_LUCAS_KANADE)
            yield [name, f"{error:.3f}"]

    print_table(["From Lucas–Kanade", "Middlebury EPE"], rows())


def speed(targets: Targets) -> None:
    scene = flow_scene(0, SceneSettings(width=640, height=480))
    solvers = {str(n): FilterFlow("flow", "paper", n) for n in (1, THREADS)}
    jobs = {n: partial(solver.estimate, scene.first, scene.second) for n, solver in solvers.items()}
    seconds = best_seconds(jobs, 2)
    print_table(["640×480, threads", "Seconds"], [[n, f"{s:.2f}"] for n, s in seconds.items()])
    targets.at_most(
        "paper at 640×480 with its start, seconds", seconds[str(THREADS)], _MOST_SECONDS
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--models",
        nargs="*",
        choices=list(FROM_LUCAS_KANADE),
        default=["paper"],
        help="which to score from Lucas–Kanade flow; each printed model takes minutes",
    )
    parser.add_argument("--threads", type=int, default=THREADS, help="for scoring")
    options, targets = parser.parse_args(), Targets()
    speed(targets)
    if (DATA / "middlebury").is_dir():
        from_default(targets, options.threads)
        from_lucas_kanade(targets, options.models, options.threads)
    print_table(["Figure", "Measured", "Target", ""], targets.rows)
    return 0 if targets.all_met() else 1


if __name__ == "__main__":
    sys.exit(main())
