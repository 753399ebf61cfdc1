"""What each stage of the default flow solver adds, and what it costs."""

import cProfile
import pstats
from dataclasses import replace
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.cases import FLOW_SETS, pairs
from benchmarks.dense import flow_errors
from benchmarks.methods import Method, ours
from benchmarks.tables import Targets, print_table
from flowkit import Estimate
from flowkit.classical.flow import solver
from flowkit.classical.flow.presets import FLOW_PRESETS
from flowkit.classical.matching.interpolation import Field, interpolate
from flowkit.classical.matching.reliability import Matches
from flowkit.imageops.planes import closest_marked
from flowkit.imageops.tone import UNCHANGED

_TIMED = {
    "Matching": "correspond",
    "Second search": "rematched",
    "Interpolation": "<lambda>>interpolate",
    "Lost objects": "add_lost_objects",
    "Refinement": "refine",
    "Weighted median": "filter_boundaries",
    "Confidence": "confidence",
}
"""The function that is each stage, after its caller where it has several."""


def ablation(_: Targets) -> None:
    methods = {
        "default": _changed(),
        "No matches: refinement from zero": _changed(interpolate=_reweighted(0)),
        "No match filter": _changed(interpolate=_reweighted(1)),
        "No second search": _changed(rematched=lambda found, _: found),
        "No search for lost objects": _changed(add_lost_objects=lambda *_: None),
        "No interpolation: the closest match": _changed(interpolate=_closest_match),
        "No tone matching": _changed(matched_tone=lambda *_: UNCHANGED),
        "No refinement": _changed({"coarse_warps": 0, "fine_warps": 0}),
        "No weighted median": _changed({"median_radius": 0}),
    }
    rows = (
        [name, *(f"{flow_errors(method, label)[0]:.3f}" for label in FLOW_SETS)]
        for name, method in methods.items()
    )
    print_table(["EPE", *FLOW_SETS], rows)


def profile(_: Targets) -> None:
    def row(preset: str) -> list[str]:
        method, samples = ours("flow", preset, threads=1), pairs("Sintel final")
        method(samples[0].first, samples[0].second)
        with cProfile.Profile() as profiler:
            for sample in samples:
                method(sample.first, sample.second)
        stats, spent = pstats.Stats(profiler), {}
        for (_, _, name), (*_, seconds, callers) in stats.stats.items():
            spent[name] = spent.get(name, 0) + seconds
            spent |= {f"{caller[2]}>{name}": times[3] for caller, times in callers.items()}
        shares = [spent.get(name, 0) / stats.total_tt for name in _TIMED.values()]
        return [preset, *(f"{share:.0%}" for share in (*shares, 1 - sum(shares)))]

    print_table(["Time on one thread", *_TIMED, "The rest"], map(row, ("default", "fast")))


def _changed(effort: dict[str, int] | None = None, **stages: Any) -> Method:
    def method(first: np.ndarray, second: np.ndarray) -> Estimate:
        changed = replace(FLOW_PRESETS["default"], **(effort or {}))
        with mock.patch.dict(FLOW_PRESETS, default=changed), mock.patch.dict(vars(solver), stages):
            return ours("flow", "default", confidence=False)(first, second)

    return method


def _reweighted(weight: float) -> Any:
    def interpolated(superpixels: Any, matches: Matches, *rest: Any) -> Field:
        weights = np.full_like(matches.weights, weight)
        return interpolate(superpixels, matches._replace(weights=weights), *rest)

    return interpolated


def _closest_match(superpixels: Any, matches: Matches, *_: Any) -> Field:
    filled = matches.flow.reshape(2, -1).take(closest_marked(matches.weights > 0), axis=1)
    y, x = (
        np.minimum(2 * np.arange(side) // matches.stride, seeds - 1)
        for side, seeds in zip(superpixels.labels.shape, matches.weights.shape, strict=True)
    )
    halved = np.ascontiguousarray(filled[:, y][:, :, x] / 2)
    return Field(halved, np.zeros((4, *halved.shape[1:]), np.float32))
