"""Flow and stereo on real pairs: error and time, beside the peers'."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from benchmarks import peers
from benchmarks.tables import THREADS, Targets, best_seconds, print_table
from flowkit import Estimate, FilterFlow
from flowkit.datasets.catalog import open_dataset
from flowkit.evaluation.metrics import measure
from flowkit.types import Sample

Method = Callable[[np.ndarray, np.ndarray], Estimate]

FLOW_SETS = {
    "Middlebury": ("middlebury", None, 0.21),
    "Sintel clean": ("sintel", "clean", 3.2),
    "Sintel final": ("sintel", "final", 5.2),
    "KITTI 2015": ("kitti2015", None, 0.95),
    "KITTI 2012": ("kitti2012", None, 6.0),
}
"""Each set's dataset, pass, and target EPE."""


class Point(NamedTuple):
    seconds: float
    error: float


def ours(mode: str, preset: str, threads: int = THREADS) -> Method:
    """A new solver for each pair, so that a repeated pair's features are not reused."""
    return lambda first, second: FilterFlow(mode, preset, threads).estimate(first, second)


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
    targets.at_most("Flow time over DeepFlow's", seconds["default"] / seconds["DeepFlow"], 0.33)
    targets.at_most("Fast flow's time over DIS's", seconds["fast"] / seconds["DIS medium"], 1)
    return {name: Point(seconds[name], row["Sintel final"][0]) for name, row in errors.items()}


def stereo(targets: Targets) -> dict[str, Point]:
    methods = {preset: ours("stereo", preset) for preset in ("default", "fast")}
    methods |= {name: peer.estimate for name, peer in peers.stereo_peers().items()}
    indoors = list(open_dataset("middeval3"))
    streets = [s for name in ("kitti2015", "kitti2012") for s in open_dataset(name, mode="stereo")]
    errors = {}
    for name, method in methods.items():
        near = [measure(method(s.first, s.second).disparity, s.truth, s.visible) for s in indoors]
        far = [measure(method(s.first, s.second).disparity, s.truth) for s in streets]
        errors[name] = _mean(near, "epe"), _mean(near, "bad_1"), _mean(far, "epe"), _mean(far, "er")
    seconds = seconds_a_pair(methods, streets)
    print_table(
        ["Stereo", "MiddEval3 EPE", "Over 1 px, %", "KITTI EPE", "D1, %", "s"],
        (
            [name, *(f"{error:.2f}" for error in row), f"{seconds[name]:.3f}"]
            for name, row in errors.items()
        ),
    )
    for what, column, limit in (("MiddEval3 EPE", 0, 2), ("over 1 px", 1, 13), ("D1", 3, 11)):
        targets.at_most(f"Stereo, {what}", errors["default"][column], limit)
    worst = max(errors["fast"][column] / errors["SGBM 3WAY"][column] for column in (1, 3))
    targets.at_most("Fast stereo's outliers over 3WAY's, worse set", worst, 1)
    targets.at_most("Stereo time over HH's", seconds["default"] / seconds["SGBM HH"], 1)
    targets.at_most("Fast stereo's time over 3WAY's", seconds["fast"] / seconds["SGBM 3WAY"], 1)
    return {name: Point(seconds[name], row[3]) for name, row in errors.items()}


def _mean(entries: Sequence[Mapping[str, float]], key: str) -> float:
    return float(np.mean([entry[key] for entry in entries]))
