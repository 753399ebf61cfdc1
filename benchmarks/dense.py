"""Flow and stereo on real pairs: error and time, beside the peers'."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from benchmarks import peers
from benchmarks.tables import THREADS, Targets, best_seconds, print_table
from flowkit import Estimate, FilterFlow
from flowkit.core.types import Sample
from flowkit.datasets.catalog import open_dataset
from flowkit.evaluation.metrics import measure

Method = Callable[[np.ndarray, np.ndarray], Estimate]

FLOW_SETS = {
    "Middlebury": ("middlebury", None, 0.195),
    "Sintel clean": ("sintel", "clean", 1.544),
    "Sintel final": ("sintel", "final", 4.2),
    "KITTI 2015": ("kitti2015", None, 0.851),
    "KITTI 2012": ("kitti2012", None, 3.5),
}
"""Each set's dataset, pass, and target EPE."""


class Point(NamedTuple):
    seconds: float
    error: float


def ours(mode: str, preset: str, threads: int = THREADS, **options: bool) -> Method:
    """A new solver for each pair, so that a repeated pair's features are not reused."""
    return lambda first, second: FilterFlow(mode, preset, threads, **options).estimate(
        first, second
    )


@cache
def flow_samples(label: str) -> list[Sample]:
    name, sintel_pass, _ = FLOW_SETS[label]
    return list(open_dataset(name, sintel_pass=sintel_pass))


def flow_errors(method: Method, label: str) -> tuple[float, float]:
    """EPE and ER, as means of per-image values."""
    scores = [measure(method(s.first, s.second).flow, s.truth) for s in flow_samples(label)]
    return _mean(scores, "epe"), _mean(scores, "er")


def seconds_a_pair(
    methods: Mapping[str, Method], samples: Sequence[Sample], repeats: int = 3
) -> dict[str, float]:
    """The mean over the pairs of each pair's best time."""
    times = [
        best_seconds(
            {name: partial(method, s.first, s.second) for name, method in methods.items()}, repeats
        )
        for s in samples
    ]
    return {name: _mean(times, name) for name in methods}


def flow(targets: Targets) -> dict[str, Point]:
    methods = {preset: ours("flow", preset) for preset in ("default", "fast")}
    methods |= {name: peer.estimate for name, peer in peers.flow_peers().items()}
    slow = {"TV-L1": peers.tv_l1().estimate}
    errors = {
        name: {label: flow_errors(method, label) for label in FLOW_SETS}
        for name, method in (methods | slow).items()
    }
    timed = flow_samples("Sintel final")
    seconds = seconds_a_pair(methods, timed) | seconds_a_pair(slow, timed[:2], 1)
    print_table(
        ["Flow, EPE / ER %", *FLOW_SETS, "s"],
        (
            [name, *(f"{epe:.3f} / {er:.1f}" for epe, er in row.values()), f"{seconds[name]:.3f}"]
            for name, row in errors.items()
        ),
    )
    for label, (*_, limit) in FLOW_SETS.items():
        targets.at_most(f"Flow EPE, {label}", errors["default"][label][0], limit)
    worst = max(errors["fast"][label][0] / errors["DIS medium"][label][0] for label in FLOW_SETS)
    targets.at_most("Fast flow's EPE over DIS's, worst set", worst, 1)
    targets.at_most("Flow time over DeepFlow's", seconds["default"] / seconds["DeepFlow"], 0.25)
    targets.at_most("Fast flow's time over DIS's", seconds["fast"] / seconds["DIS medium"], 1)
    return {name: Point(seconds[name], row["Sintel final"][0]) for name, row in errors.items()}


def _mean(entries: Sequence[Mapping[str, float]], key: str) -> float:
    return float(np.mean([entry[key] for entry in entries]))
