"""Flow and stereo on real pairs: error and time, beside the peers'."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks.cases import FLOW_SETS, pairs
from benchmarks.methods import Method, chosen
from benchmarks.tables import Targets, best_seconds, print_table
from flowkit.core.types import Sample
from flowkit.evaluation.metrics import measure

_MOST_EPE = dict(zip(FLOW_SETS, (0.195, 1.544, 4.2, 0.851, 3.5), strict=True))


class Point(NamedTuple):
    seconds: float
    error: float


def flow_errors(method: Method, label: str) -> tuple[float, float]:
    """EPE and ER, as means of per-image values."""
    scores = [measure(method(s.first, s.second).flow, s.truth) for s in pairs(label)]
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
    methods = chosen("flow", "default", "fast", "DeepFlow", "DIS medium", "Farnebäck")
    slow = chosen("flow", "TV-L1")
    errors = {
        name: {label: flow_errors(method, label) for label in FLOW_SETS}
        for name, method in (methods | slow).items()
    }
    timed = pairs("Sintel final")
    seconds = seconds_a_pair(methods, timed) | seconds_a_pair(slow, timed[:2], 1)
    print_table(
        ["Flow, EPE / ER %", *FLOW_SETS, "s"],
        (
            [name, *(f"{epe:.3f} / {er:.1f}" for epe, er in row.values()), f"{seconds[name]:.3f}"]
            for name, row in errors.items()
        ),
    )
    for label, limit in _MOST_EPE.items():
        targets.at_most(f"Flow EPE, {label}", errors["default"][label][0], limit)
    worst = max(errors["fast"][label][0] / errors["DIS medium"][label][0] for label in FLOW_SETS)
    targets.at_most("Fast flow's EPE over DIS's, worst set", worst, 1)
    targets.at_most("Flow time over DeepFlow's", seconds["default"] / seconds["DeepFlow"], 0.15)
    targets.at_most("Fast flow's time over DIS's", seconds["fast"] / seconds["DIS medium"], 0.6)
    return {name: Point(seconds[name], row["Sintel final"][0]) for name, row in errors.items()}


def _mean(entries: Sequence[Mapping[str, float]], key: str) -> float:
    return float(np.mean([entry[key] for entry in entries]))
