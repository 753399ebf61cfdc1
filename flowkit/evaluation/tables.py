"""A report as words and tables, for the terminal and the HTML page alike."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from flowkit.evaluation.gates import Entry, describe, scopes
from flowkit.evaluation.metrics import AVERAGES
from flowkit.evaluation.scoring import REGIONS
from flowkit.text import counted

_COLUMNS = {
    "epe": ("EPE", ".4f"),
    "er": ("ER %", ".3f"),
    "ae": ("AE deg", ".2f"),
    "bad_0.5": (">0.5 %", ".2f"),
    "bad_1": (">1 %", ".2f"),
    "bad_2": (">2 %", ".2f"),
    "bad_4": (">4 %", ".2f"),
    "residual": ("Residual", ".3f"),
    "zero_residual": ("Zero flow's", ".3f"),
    "residual_ratio": ("Ratio", ".3f"),
}
_AVERAGE_NAMES = {"per-image": "mean of per-image values", "pooled": "all pixels pooled"}


class Table(NamedTuple):
    """The first column is text and the others are numbers."""

    header: list[str]
    rows: list[list[str]]

    def lines(self) -> list[str]:
        everything = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*everything, strict=True)]
        return [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
            for row in everything
        ]


def headline(entry: Entry) -> str:
    metrics = entry["metrics"]
    if metrics["epe"] is not None:
        return f"EPE {metrics['epe']:.4f} px, ER {metrics['er']:.3f}%"
    residual, zero = metrics["residual"], metrics["zero_residual"]
    return f"Warp residual {residual:.3f}, against {zero:.3f} for zero flow"


def basis(report: Entry) -> str:
    """What the headline was measured on, and how."""
    parts = [counted(report["pair_count"], "pair"), counted(report["pixels"], "pixel")]
    if report["pair_count"] > 1:
        parts.append(_AVERAGE_NAMES[report["average"]])
    if report["density"] < 100:
        parts.append(f"density {min(report['density'], 99.99):.2f}%")
    return ", ".join(parts)


def summary_tables(report: Entry) -> list[Table]:
    """One for the whole, or one for each subset where there are several."""
    parts = list(scopes(report))
    tables = []
    for scope, entry in parts[1:] or parts:
        rows = [("All", entry["pixels"], entry["metrics"])]
        if entry["pair_count"] > 1:
            other = next(how for how in AVERAGES if how != report["average"])
            rows.append((f"All, {other}", entry["pixels"], entry["averages"][other]))
        for name, region in entry["regions"].items():
            rows.append((REGIONS[name], region["pixels"], region["metrics"]))
        tables.append(_table("" if scope == "all" else scope, rows))
    return tables


def pair_table(pairs: Sequence[Entry]) -> Table:
    table = _table("Pair", [(pair["name"], pair["pixels"], pair["metrics"]) for pair in pairs])
    for key, label, usual in (("density", "Density %", 100), ("seconds", "Seconds", None)):
        if any(pair[key] != usual for pair in pairs):
            table.header.append(label)
            for row, pair in zip(table.rows, pairs, strict=True):
                row.append(f"{pair[key]:.2f}")
    return table


def worse_table(report: Entry) -> Table:
    """The pairs that got worse than in the baseline."""
    cells = [(metric, when) for metric in ("epe", "er") for when in ("before", "now")]
    rows = [
        [pair["name"], *(_cell(pair[when], metric) for metric, when in cells)]
        for pair in (report["baseline"]["worse"] if report["baseline"] else ())
    ]
    return Table(["Got worse", *(f"{_COLUMNS[metric][0]} {when}" for metric, when in cells)], rows)


def verdicts(report: Entry) -> Iterator[tuple[bool, str]]:
    """Every check, apart from single pairs that passed."""
    named = dict(scopes(report))
    for check in report["gates"]:
        if check["scope"] in named or not check["passed"]:
            yield check["passed"], describe(check)


def hints(report: Entry) -> list[str]:
    return [f"{pair['name']}: {pair['hint']}." for pair in report["pairs"] if pair["hint"]]


def _table(title: str, rows: Sequence[tuple[str, int, Mapping[str, Any]]]) -> Table:
    shown = [metric for metric in _COLUMNS if any(row[2].get(metric) is not None for row in rows)]
    return Table(
        [title, *(_COLUMNS[metric][0] for metric in shown), "Pixels"],
        [
            [name, *(_cell(metrics, metric) for metric in shown), f"{pixels:,}"]
            for name, pixels, metrics in rows
        ],
    )


def _cell(metrics: Mapping[str, Any], metric: str) -> str:
    return "-" if metrics[metric] is None else format(metrics[metric], _COLUMNS[metric][1])
