"""Stereo on real pairs, clean and damaged: error, confidence and time, beside SGBM's."""

from collections.abc import Sequence

import numpy as np

from benchmarks import peers
from benchmarks.cases import CONDITIONS, pairs
from benchmarks.dense import Point, seconds_a_pair
from benchmarks.methods import METHODS, Method, chosen, ours
from benchmarks.stereo_scenes import with_near_object
from benchmarks.tables import THREADS, Targets, print_table
from flowkit import Estimate, FilterFlow
from flowkit.core.types import Sample
from flowkit.evaluation.confidence import measure_confidence, summarise_confidence
from flowkit.evaluation.metrics import measure

_PRESETS = "default", "fast"
_NEAR_OBJECTS = 45


def stereo(targets: Targets) -> dict[str, Point]:
    methods = chosen("stereo", *_PRESETS, "SGBM HH", "SGBM 3WAY")
    errors = {}
    for name, method in methods.items():
        near = [
            measure(method(s.first, s.second).disparity, s.truth, s.visible)
            for s in pairs("MiddEval3")
        ]
        far = [measure(method(s.first, s.second).disparity, s.truth) for s in pairs("KITTI stereo")]
        columns = (near, "epe"), (near, "bad_1"), (far, "epe"), (far, "er")
        errors[name] = [np.mean([score[key] for score in scores]) for scores, key in columns]
    without = FilterFlow("stereo", threads=THREADS, confidence=False).estimate
    seconds = seconds_a_pair({**methods, "without": without}, pairs("KITTI stereo"))
    print_table(
        ["Stereo", "MiddEval3 EPE", "Over 1 px, %", "KITTI EPE", "D1, %", "s"],
        (
            [name, *(f"{error:.2f}" for error in row), f"{seconds[name]:.3f}"]
            for name, row in errors.items()
        ),
    )
    targets.at_most("Stereo, MiddEval3 over 1 px", errors["default"][1], 8.5)
    targets.at_most("Stereo, KITTI D1", errors["default"][3], 5.2)
    worst = max(errors["fast"][column] / errors["SGBM 3WAY"][column] for column in (1, 3))
    targets.at_most("Fast stereo's outliers over 3WAY's, worse set", worst, 1)
    targets.at_most("Stereo time over HH's", seconds["default"] / seconds["SGBM HH"], 0.3)
    targets.at_most("Stereo time with confidence", seconds["default"] / seconds["without"], 1.15)
    targets.at_most("Fast stereo's time over 3WAY's", seconds["fast"] / seconds["SGBM 3WAY"], 0.9)
    return {name: Point(seconds[name], row[3]) for name, row in errors.items()}


def damaged_stereo(targets: Targets) -> None:
    """Over every pixel with truth, occluded ones too."""
    peer = METHODS["stereo"]["SGBM 3WAY"]
    solvers = [FilterFlow("stereo", preset, THREADS, confidence=True) for preset in _PRESETS]
    methods, rows, behind, gaps = [*(solver.estimate for solver in solvers), peer], [], [], []
    for name in CONDITIONS:
        samples = pairs("stereo", name)
        results = [[method(s.first, s.second) for s in samples] for method in methods]
        typical = [_typical_epe(found, samples) for found in results]
        scores = [_confidence(found, samples) for found in results[:2]]
        figures = [score[key] for key in ("epe_ratio_80", "calibration_gap") for score in scores]
        rows.append([name, *(f"{figure:.3f}" for figure in typical + figures)])
        behind.append(typical[0] / typical[1])
        gaps.append(scores[0]["calibration_gap"])
        if name == "Clean":
            targets.at_most("Stereo's EPE ratio of the confident 80%", figures[0], 0.38)
    header = ["Typical EPE, default", "fast", "SGBM 3WAY", "EPE ratio at 80%", "fast"]
    print_table(["Stereo", *header, "Calibration gap", "fast"], rows)
    targets.at_most("Stereo's typical EPE over fast's, worst damage", max(behind), 1)
    targets.at_most("Stereo's calibration gap, worst damage", max(gaps), 0.1)


def near_objects(targets: Targets) -> None:
    for preset in _PRESETS:
        lost = sum(_loses(ours("stereo", preset), seed) for seed in range(_NEAR_OBJECTS))
        targets.at_most(f"Near objects lost by {preset}, of {_NEAR_OBJECTS}", lost, 0)


def _loses(method: Method, seed: int) -> bool:
    samples = pairs("KITTI stereo") + pairs("MiddEval3")
    sample, mask = with_near_object(samples[seed % len(samples)], seed)
    errors = np.abs(method(sample.first, sample.second).disparity - sample.truth)
    return bool(np.median(errors[mask]) > 1)


def _typical_epe(results: Sequence[Estimate], samples: Sequence[Sample]) -> float:
    errors = [measure(r.disparity, s.truth)["epe"] for r, s in zip(results, samples, strict=True)]
    return float(np.exp(np.mean(np.log(errors))))


def _confidence(results: Sequence[Estimate], samples: Sequence[Sample]) -> dict:
    return summarise_confidence(
        measure_confidence(r.disparity, s.truth, r.confidence)
        for r, s in zip(results, samples, strict=True)
    )


if __name__ == "__main__":
    peers.use_threads(THREADS)
    figures = Targets()
    for part in (stereo, damaged_stereo, near_objects):
        part(figures)
    print_table(["Target", "Measured", "Limit", ""], figures.rows)
