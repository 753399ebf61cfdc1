"""Several reports on the same data, side by side."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import flowkit
from flowkit.core.checks import check_choice
from flowkit.core.errors import InputError
from flowkit.core.text import counted
from flowkit.core.types import PathLike
from flowkit.evaluation.metrics import AVERAGES
from flowkit.evaluation.scoring import REGIONS
from flowkit.evaluation.stored import Entry, StoredReport, figure, method_name, scopes
from flowkit.evaluation.tables import AVERAGE_NAMES, COLUMNS, Table
from flowkit.io.files import identity

SCHEMA = "flowkit.comparison/1"


def compare(paths: Sequence[PathLike], average: str = "per-image") -> dict[str, Any]:
    """Rank the methods of some reports by EPE or, without truth, by the warp residual.

    Parameters
    ----------
    paths : sequence of paths
        Two or more JSON reports; see the example of `evaluate`.
    average : {"per-image", "pooled"}, default "per-image"

    Returns
    -------
    dict
        A `flowkit.comparison/1` document: `methods`, best first, each with its `metrics`, `parts`,
        `wins` and median `seconds`; and `pairs`, each with its `values` and `winner`, or null.

    Raises
    ------
    InputError
        If a report is damaged, or has other pairs, truth or images. The data may have moved.
    """
    check_choice("the average", average, AVERAGES)
    reports = [StoredReport(Path(path)) for path in paths]
    if len({identity(report.path) for report in reports}) < max(2, len(reports)):
        raise InputError("a comparison takes two or more reports, each of them once")
    first = reports[0]
    with first.reading():
        names = [str(pair["name"]) for pair in first.document["pairs"]]
        metric = "residual" if first.document["pairs"][0]["metrics"]["epe"] is None else "epe"
        about = {
            "mode": str(first.document["mode"]),
            "dataset": first.document["data"].get("dataset"),
        }
    methods, notes = [], []
    for report in reports:
        with report.reading():
            _check_same_data(report, first, names)
            methods.append(_method(report, names, metric, average))
            notes += [str(note) for note in report.document["notes"]]
    _name_apart(methods)
    methods.sort(key=lambda method: method["metrics"][metric])
    columns = {method["name"]: method.pop("pairs") for method in methods}
    pairs = []
    for index, name in enumerate(names):
        values = {method: column[index] for method, column in columns.items()}
        winner, *tied = _lowest(values)
        pairs.append({"name": name, "values": values, "winner": None if tied else winner})
    for method in methods:
        method["wins"] = sum(pair["winner"] == method["name"] for pair in pairs)
    return {
        "schema": SCHEMA,
        "flowkit": flowkit.__version__,
        **about,
        "average": average,
        "metric": metric,
        "methods": methods,
        "notes": list(dict.fromkeys(notes)),
        "pairs": pairs,
    }


def headline(comparison: Entry) -> str:
    metric, methods = comparison["metric"], comparison["methods"]
    label, form = COLUMNS[metric]
    best = _lowest({method["name"]: method["metrics"][metric] for method in methods})
    figures = f"{label} {methods[0]['metrics'][metric]:{form}}{' px' * (metric == 'epe')}"
    if len(best) > 1:
        return f"{' and '.join(best)} are level: {figures}"
    wins = f"{methods[0]['wins']:,} of {counted(len(comparison['pairs']), 'pair')}"
    return f"{best[0]} leads: {figures}, and wins {wins}"


def basis(comparison: Entry) -> str:
    counts = (
        counted(len(comparison["methods"]), "method"),
        counted(len(comparison["pairs"]), "pair"),
    )
    return ", ".join([*counts, AVERAGE_NAMES[comparison["average"]]])


def method_table(comparison: Entry) -> Table:
    rows = {
        method["name"]: {
            **method["metrics"],
            "epe_ratio_80": method["confidence"] and method["confidence"]["epe_ratio_80"],
            "seconds": method["seconds"],
            "wins": method["wins"],
        }
        for method in comparison["methods"]
    }
    table = Table.of("Method", list(rows.items()))
    shown = [key for key, (label, _) in COLUMNS.items() if label in table.header]
    best = set()
    for column, key in enumerate(shown, 1):
        sign = -1 if key == "wins" else 1
        values = {n: sign * row[key] for n, row in enumerate(rows.values()) if row[key] is not None}
        if len(lowest := _lowest(values)) < len(values):
            best |= {(row, column) for row in lowest}
    return table._replace(best=best)


def winner_table(comparison: Entry) -> Table:
    rows = [(pair["name"], pair["values"]) for pair in comparison["pairs"]]
    return _contest_table(comparison, "pair", rows)


def part_table(comparison: Entry) -> Table:
    """The subsets and regions that every report has."""
    parts = {method["name"]: method["parts"] for method in comparison["methods"]}
    rows = [
        (REGIONS.get(part, part), {name: own[part] for name, own in parts.items()})
        for part in comparison["methods"][0]["parts"]
        if all(part in own for own in parts.values())
    ]
    return _contest_table(comparison, "part", rows)


def _contest_table(
    comparison: Entry, noun: str, rows: Sequence[tuple[str, Mapping[str, float]]]
) -> Table:
    label, form = COLUMNS[comparison["metric"]]
    names = [method["name"] for method in comparison["methods"]]
    table = Table([f"{label} by {noun}", *names, "Winner"], [], best := set())
    for index, (name, values) in enumerate(rows):
        winner, *tied = _lowest(values)
        cells = [format(values[method], form) for method in names]
        table.rows.append([name, *cells, "tie" if tied else winner])
        if not tied:
            best.add((index, names.index(winner) + 1))
    return table


def _check_same_data(report: StoredReport, first: StoredReport, names: Sequence[str]) -> None:
    def differences() -> Iterator[str | None]:
        if report.document["mode"] != first.document["mode"]:
            yield f"it scores {report.document['mode']}"
        yield report.names_differ(names, str(first.path))
        yield from map(report.content_differs, first.document["pairs"])

    if difference := next(filter(None, differences()), None):
        raise InputError(
            f"{report.path}: it was made on other data than {first.path}: {difference}"
        )


def _method(
    report: StoredReport, names: Sequence[str], metric: str, average: str
) -> dict[str, Any]:
    """Every number is checked here, so that a damaged report fails under its own name."""
    document, pairs = report.document, [report.pair(name) for name in names]
    metrics = document["averages"][average]
    parts = {**dict(list(scopes(document))[1:]), **document["regions"]}
    seconds = [pair["seconds"] for pair in pairs]
    settings = dict(document["settings"])
    return {
        "name": str(document.get("method") or method_name(settings) or report.path.stem),
        "report": str(report.path),
        "settings": settings,
        "metrics": {
            key: None if value is None and key != metric else figure(value)
            for key, value in {metric: None, **metrics}.items()
        },
        "parts": {name: figure(one["averages"][average][metric]) for name, one in parts.items()},
        # The first pair also pays for loading the method.
        "seconds": None
        if None in seconds
        else sorted(map(figure, seconds))[(len(seconds) - 1) // 2],
        "confidence": (stated := document.get("confidence")) and _confidence(stated),
        "pairs": [figure(pair["metrics"][metric]) for pair in pairs],
    }


def _confidence(stated: Entry) -> dict[str, Any]:
    curves = {key: stated["sparsification"][key] for key in ("kept", "epe_ratio", "ideal_ratio")}
    if len({len(values) for values in curves.values()}) != 1 or not curves["kept"]:
        raise ValueError("its curves are cut short")
    return {
        **{key: figure(stated[key]) for key in ("epe_ratio_80", "calibration_gap")},
        "tenths": [
            {key: figure(one[key]) for key in ("stated", "within_1")} for one in stated["tenths"]
        ],
        "sparsification": {key: list(map(figure, values)) for key, values in curves.items()},
    }


def _name_apart(methods: Sequence[dict[str, Any]]) -> None:
    """Methods of one name are told apart by their reports' files."""
    names = [method["name"] for method in methods]
    for method in methods:
        if names.count(method["name"]) > 1:
            method["name"] += f" in {method['report']}"


def _lowest(values: Mapping[Any, float]) -> list[Any]:
    """All that are equal to the least, but for rounding."""
    least = min(values.values())
    return [key for key, value in values.items() if math.isclose(value, least)]
