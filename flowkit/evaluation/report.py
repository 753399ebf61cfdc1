"""Scoring every pair and gathering the result as one JSON document."""

import heapq
from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

import flowkit
from flowkit.core.errors import InputError
from flowkit.core.fields import kind_of
from flowkit.core.parallel import ahead
from flowkit.core.text import counted, some_of
from flowkit.core.types import Progress, silent
from flowkit.evaluation.cases import Cases, Loader
from flowkit.evaluation.confidence import summarise_confidence
from flowkit.evaluation.gates import Gate, gate_settings
from flowkit.evaluation.metrics import AVERAGES, Tally, average
from flowkit.evaluation.scoring import REGIONS, Case, Score, score
from flowkit.evaluation.stored import SCHEMA, method_name
from flowkit.saved.reading import workers_for

_PAIR_CONFIDENCE = ("epe_ratio_80", "ideal_ratio_80", "calibration_gap")


class Evaluation(NamedTuple):
    """What `evaluate` found.

    Parameters
    ----------
    report : dict
        A `flowkit.evaluation/1` document:

        - `passed`; `gates`, each with its `value` and `limit`; `baseline`, with what got `worse`.
        - `metrics`, by the `average` named, and both `averages`. Without truth, `epe` and `er`
          are null. `pair_count`, `pixels`, and `density`, the percentage predicted before filling.
        - The same for the `subsets` (Sintel's passes, MiddEval3's sizes) and the `regions`:
          `visible` and `occluded`; `speed_0_10`, `speed_10_40` and `speed_40_up`, by true length;
          `brightness_q1` to `brightness_q4`, the quartiles of each image's visible pixels by their
          change in colour along the true motion. Without a mask, visible means landing inside.
        - `pairs`, each with its `name`, `metrics`, `regions`, `files`, `digests`, `density`,
          `seconds`, `hint` and `confidence`; and the `cuts` that were left out.
        - `confidence`, from `summarise_confidence`, or null.
        - `method`, `data`, `mode`, `settings`, `flowkit`, and `notes` on a partial or sparse run.
    worst : list of Case
        The pairs with the largest EPE, or without truth the largest residual, worst first.
    """

    report: dict[str, Any]
    worst: list[Case]


def evaluate(
    cases: Cases,
    gate: Gate | None = None,
    *,
    headline: str = "per-image",
    keep_worst: int = 0,
    threads: int | None = None,
    progress: Progress = silent,
) -> Evaluation:
    """Score pairs, with only one in memory for each thread.

    Parameters
    ----------
    cases : Cases
        Such as those of `estimated_cases`.
    gate : flowkit.evaluation.gates.Gate, optional
        The limits that decide `passed`. By default, none.
    headline : {"per-image", "pooled"}, default "per-image"
        The average in `metrics` and in the gate.
    keep_worst : int, default 0
        How many of the worst pairs to return.
    threads : int, optional
        By default every core, up to eight.
    progress : callable, optional
        Is called with a stage's name, the pairs done, and their total.

    Returns
    -------
    Evaluation

    Raises
    ------
    InputError
        If a pair cannot be scored, or the baseline was made on other data.

    Examples
    --------
    >>> import json, pathlib, shutil
    >>> from flowkit.datasets.catalog import open_dataset
    >>> from flowkit.evaluation.cases import estimated_cases
    >>> from flowkit.evaluation.comparison import compare
    >>> for folder in ("other-data", "other-gt-flow"):  # Middlebury's layout, with one scene.
    ...     _ = shutil.copytree("data/samples/flow", f"copy/{folder}/Layers")
    >>> for preset in ("fast", "default"):
    ...     solver = flowkit.FilterFlow(preset=preset)
    ...     found = evaluate(estimated_cases(open_dataset("middlebury", "copy"), solver, {}))
    ...     _ = pathlib.Path(f"{preset}.json").write_text(json.dumps(found.report))
    >>> [method["wins"] for method in compare(["fast.json", "default.json"])["methods"]]
    [1, 0]
    """
    gate = gate or Gate()
    if gate.is_set and not cases.has_truth:
        raise InputError(f"{gate_settings('and')} need truth to score against")
    if gate.baseline:
        gate.baseline.check_run(cases.names, headline)
    scores: list[Score] = []
    pairs: list[dict[str, Any]] = []
    worst: list[tuple[float, Case]] = []
    kind = None
    progress("Scoring", 0, len(cases.names))
    workers = 0 if cases.timed else workers_for(threads)
    with closing(ahead(_scored, cases.loaders(), workers)) as results:
        for done, outcome in enumerate(results, 1):
            progress("Scoring", done, len(cases.names))
            if outcome is None:
                continue
            case, result = outcome
            if (kind := kind or kind_of(case.prediction)) != kind_of(case.prediction):
                raise InputError(
                    f"{case.files.get('prediction', case.name)}: it holds "
                    f"{kind_of(case.prediction)} and {pairs[0]['name']} holds {kind}; "
                    "score them apart"
                )
            scores.append(result)
            pairs.append(_pair_entry(case, result))
            if gate.baseline:
                gate.baseline.check_pair(pairs[-1])
            badness = result.whole["epe" if cases.has_truth else "residual"]
            worst = heapq.nlargest(keep_worst, [*worst, (badness, case)], key=lambda kept: kept[0])
    scored = {pair["name"] for pair in pairs}
    cuts = [*cases.cuts, *(name for name in cases.names if name not in scored)]
    if not pairs:
        raise InputError(
            f"nothing to score: unknown at every pixel, as at a cut, is {some_of(cuts)}"
        )

    subsets: dict[str, list[Score]] = {}
    for pair, result in zip(pairs, scores, strict=True):
        if pair["subset"]:
            subsets.setdefault(pair["subset"], []).append(result)
    report: dict[str, Any] = {
        "schema": SCHEMA,
        "flowkit": flowkit.__version__,
        "passed": None,
        "method": cases.method or method_name(cases.settings),
        "mode": "flow" if kind == "flow" else "stereo",
        "average": headline,
        "data": dict(cases.data),
        "settings": dict(cases.settings),
        **_summary(scores, headline),
        "subsets": {name: _summary(members, headline) for name, members in subsets.items()},
        "gates": [],
        "baseline": gate.baseline.comparison(pairs) if gate.baseline else None,
        "notes": [*cases.notes, *_notes(pairs, cuts)],
        "cuts": cuts,
        "pairs": pairs,
    }
    report["gates"] = list(gate.checks(report))
    report["passed"] = all(check["passed"] for check in report["gates"])
    return Evaluation(report, [case for _, case in worst])


def _scored(load: Loader) -> tuple[Case, Score] | None:
    case = load()
    return (case, score(case)) if case else None


def _pair_entry(case: Case, result: Score) -> dict[str, Any]:
    confidence = _confidence([result])
    return {
        "name": case.name,
        "subset": case.subset or None,
        "files": {role: str(path) for role, path in case.files.items()},
        "digests": dict(result.digests),
        "pixels": result.whole.pixels,
        "density": result.density,
        "seconds": case.seconds,
        "hint": result.hint,
        "metrics": _completed(result.whole.means()),
        "confidence": confidence and {key: confidence[key] for key in _PAIR_CONFIDENCE},
        "regions": {
            name: {"pixels": tally.pixels, "metrics": tally.means()}
            for name, tally in result.regions.items()
        },
    }


def _summary(scores: Sequence[Score], headline: str) -> dict[str, Any]:
    wholes = [result.whole for result in scores]
    regions = {
        name: [one.regions[name] for one in scores if name in one.regions] for name in REGIONS
    }
    holes = [100 - result.density for result in scores]
    return {
        **_averaged(wholes, headline),
        "density": 100 - float(np.average(holes, weights=[tally.pixels for tally in wholes])),
        "regions": {name: _averaged(found, headline) for name, found in regions.items() if found},
        "confidence": _confidence(scores),
    }


def _confidence(scores: Sequence[Score]) -> dict[str, Any] | None:
    tallies = [result.confidence for result in scores if result.confidence]
    return summarise_confidence(tallies) if len(tallies) == len(scores) else None


def _averaged(tallies: Sequence[Tally], headline: str) -> dict[str, Any]:
    return {
        "metrics": _completed(average(tallies, headline)),
        "averages": {how: _completed(average(tallies, how)) for how in AVERAGES},
        "pair_count": len(tallies),
        "pixels": sum(tally.pixels for tally in tallies),
    }


def _completed(means: dict[str, float]) -> dict[str, Any]:
    """Without truth, EPE and ER are null, and the two residuals get their ratio."""
    if "epe" in means:
        return means
    ratio = means["residual"] / means["zero_residual"] if means["zero_residual"] else None
    return {"epe": None, "er": None, **means, "residual_ratio": ratio}


def _notes(pairs: Sequence[dict[str, Any]], cuts: Sequence[str]) -> list[str]:
    sparse = [pair["name"] for pair in pairs if pair["density"] < 100]
    notes = (
        (sparse, f"Filled the holes in {counted(len(sparse), 'prediction')}"),
        (cuts, f"Left out {counted(len(cuts), 'cut')}, where the result is unknown everywhere"),
    )
    return [f"{text}: {some_of(names)}." for names, text in notes if names]
