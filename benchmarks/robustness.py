"""Flow on damaged copies of the real pairs and on particle images, and its confidence."""

import numpy as np

from benchmarks.cases import CONDITIONS, pairs
from benchmarks.dense import seconds_a_pair
from benchmarks.methods import chosen, ours
from benchmarks.tables import Targets, print_table
from flowkit.evaluation.confidence import measure_confidence, summarise_confidence
from flowkit.evaluation.metrics import measure

_TARGETS = {"Clean": 0.73, "Noise": 1.7, "JPEG": 2.4, "Dark": 1.9, "Blur": 1.6, "PIV": 0.11}


def robustness(targets: Targets) -> None:
    methods = chosen("flow", "default", "fast", "DIS medium")
    typical: dict[str, list[float]] = {name: [] for name in methods}
    summaries = {}
    for label, limit in _TARGETS.items():
        samples = pairs("PIV") if label == "PIV" else pairs("flow", label)
        for name, method in methods.items():
            found = [(method(s.first, s.second), s.truth) for s in samples]
            errors = [measure(estimate.flow, truth)["epe"] for estimate, truth in found]
            typical[name].append(float(np.exp(np.log(errors).mean())))
            if name == "default":
                summaries[label] = summarise_confidence(
                    measure_confidence(one.flow, truth, one.confidence) for one, truth in found
                )
        targets.at_most(
            f"Typical EPE, {label}", typical["default"][-1], min(limit, typical["fast"][-1])
        )
    print_table(
        ["Typical EPE", *_TARGETS],
        ([name, *(f"{error:.3f}" for error in row)] for name, row in typical.items()),
    )

    figures = {
        "EPE of the surest 80%, over all": "epe_ratio_80",
        "The same, ranked by the true error": "ideal_ratio_80",
        "Largest gap in calibration": "calibration_gap",
    }
    print_table(
        ["Confidence", *_TARGETS],
        (
            [name, *(f"{one[key]:.3f}" for one in summaries.values())]
            for name, key in figures.items()
        ),
    )
    targets.at_most("EPE of the surest 80%, clean", summaries["Clean"]["epe_ratio_80"], 0.38)
    gap = max(summaries[label]["calibration_gap"] for label in CONDITIONS)
    targets.at_most("Calibration gap, worst set", gap, 0.1)
    timed = {"with": methods["default"], "without": ours("flow", "default", confidence=False)}
    seconds = seconds_a_pair(timed, pairs("Sintel final"))
    targets.at_most(
        "Time with confidence, over without", seconds["with"] / seconds["without"], 1.15
    )
