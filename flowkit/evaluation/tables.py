"""A report as words and tables, for the terminal and the HTML page alike."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

from flowkit.core.text import counted
from flowkit.evaluation.gates import describe
from flowkit.evaluation.metrics import AVERAGES
from flowkit.evaluation.scoring import REGIONS
from flowkit.evaluation.stored import Entry, scopes

COLUMNS = {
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
    "pixels": ("Pixels", ","),
    "density": ("Density %", ".2f"),
    "epe_ratio_80": ("Top 80%", ".3f"),
    "seconds": ("Seconds", ".2f"),
    "wins": ("Wins", ","),
}
"""The label and format of every figure, in the order in which tables show them."""
AVERAGE_NAMES = {"per-image": "mean of per-image values", "pooled": "all pixels pooled"}


class Table(NamedTuple):
    """The first column is text and the others are numbers."""

    header: list[str]
    rows: list[list[str]]
    best: Collection[tuple[int, int]] = ()
    """The row and column of each cell that stands out."""

    @classmethod
    def of(cls, title: str, rows: Sequence[tuple[str, Mapping[str, Any]]]) -> Self:
        """With those of `COLUMNS` that any row has a figure for."""
        shown = [key for key in COLUMNS if any(row.get(key) is not None for _, row in rows)]
        return cls(
            [title, *(COLUMNS[key][0] for key in shown)],
            [[name, *(_cell(row, key) for key in shown)] for name, row in rows],
        )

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
        parts.append(AVERAGE_NAMES[report["average"]])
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
        figures = [(name, {**metrics, "pixels": pixels}) for name, pixels, metrics in rows]
        tables.append(Table.of("" if scope == "all" else scope, figures))
    return tables


def pair_table(pairs: Sequence[Entry], title: str = "Pair") -> Table:
    keys = ["pixels", "seconds", *["density"] * any(pair["density"] < 100 for pair in pairs)]
    figures = [
        {**pair["metrics"], **(pair["confidence"] or {}), **{key: pair[key] for key in keys}}
        for pair in pairs
    ]
    return Table.of(title, [(pair["name"], row) for pair, row in zip(pairs, figures, strict=True)])


def confidence_verdicts(confidence: Entry) -> list[str]:
    return [
        "The 80% most confident pixels have {epe_ratio_80:.3f} of the whole's EPE; a perfect "
        "ranking gives {ideal_ratio_80:.3f}.".format_map(confidence),
        "The confidence is off by at most {calibration_gap:.3f}, in the tenths that hold 1% of "
        "the pixels.".format_map(confidence),
    ]


def calibration_table(confidence: Entry) -> Table:
    rows = [
        [
            f"{tenth['from']:.1f} to {tenth['from'] + 0.1:.1f}",
            *(f"{tenth[key]:.3f}" for key in ("stated", "within_1")),
            f"{100 * tenth['share']:.2f}",
        ]
        for tenth in confidence["tenths"]
    ]
    return Table(["Confidence", "Stated", "Within 1 px", "Pixels %"], rows)


def worse_table(report: Entry) -> Table:
    """The pairs that got worse than in the baseline."""
    cells = [(metric, when) for metric in ("epe", "er") for when in ("before", "now")]
    rows = [
        [pair["name"], *(_cell(pair[when], metric) for metric, when in cells)]
        for pair in (report["baseline"]["worse"] if report["baseline"] else ())
    ]
    return Table(["Got worse", *(f"{COLUMNS[metric][0]} {when}" for metric, when in cells)], rows)


def verdicts(report: Entry) -> Iterator[tuple[bool, str]]:
    """Every check, apart from single pairs that passed."""
    named = dict(scopes(report))
    for check in report["gates"]:
        if check["scope"] in named or not check["passed"]:
            yield check["passed"], describe(check)


def hints(report: Entry) -> list[str]:
    return [f"{pair['name']}: {pair['hint']}." for pair in report["pairs"] if pair["hint"]]


def _cell(metrics: Mapping[str, Any], metric: str) -> str:
    return "-" if metrics.get(metric) is None else format(metrics[metric], COLUMNS[metric][1])
