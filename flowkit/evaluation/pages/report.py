"""The page of one evaluation."""

import base64
import io
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from flowkit.evaluation import tables
from flowkit.evaluation.pages.charts import confidence_charts
from flowkit.evaluation.pages.markup import (
    escaped,
    facts_markup,
    notes_markup,
    table_markup,
    tag,
    write_html,
)
from flowkit.evaluation.report import Evaluation
from flowkit.evaluation.scoring import Case
from flowkit.evaluation.stored import Entry
from flowkit.viz.pictures import Pictures

_LARGEST_PICTURE = (2100, 2100)
"""Pixels. Larger panels would only swell the page."""
_WITH_TRUTH = (
    "EPE is the mean distance to the truth, in pixels. ER is the share of pixels off by more than "
    "both 3 px and 5%; >T is the share off by more than T px. AE is the angular error. "
    "With a confidence, Top 80% is the EPE of the 80% most confident pixels over the whole's."
)
_WITHOUT_TRUTH = (
    "The residual is the mean difference, on a scale of 0 to 255, between the first image and the "
    "second warped onto it. A ratio under 1 is better than assuming no motion."
)


def write_page(path: Path, evaluation: Evaluation) -> None:
    report = evaluation.report
    facts = {**report["data"], "mode": report["mode"], **report["settings"]}
    if report["baseline"]:
        facts["baseline"] = "{path}, within {tolerance:g}%".format_map(report["baseline"])
    body = [
        *_summary(report),
        *_confidence(report),
        *_pairs(evaluation),
        "<h2>Settings</h2>",
        *facts_markup({**facts, "flowkit": report["flowkit"]}),
    ]
    on = f" on {dataset}" if (dataset := report["data"].get("dataset")) else ""
    write_html(path, f"flowkit evaluation: {report['method']}{on}", body)


def write_unscored_page(path: Path, reason: str) -> None:
    write_html(path, "flowkit evaluation", [tag("h1", "Not scored", "over"), tag("p", reason)])


def metrics_legend(has_truth: bool) -> str:
    return tag("p", _WITH_TRUTH if has_truth else _WITHOUT_TRUTH, "faint")


def _summary(report: Entry) -> Iterator[str]:
    yield tag("h1", f"{report['method']}: {tables.headline(report)}")
    yield tag("p", tables.basis(report), "faint")
    if report["gates"]:
        yield f'<section class="gate {"held" if report["passed"] else "missed"}">'
        yield tag("strong", "Gate passed" if report["passed"] else "Gate failed")
        verdicts = sorted(tables.verdicts(report), key=lambda verdict: verdict[0])
        items = (tag("li", text, "" if held else "over") for held, text in verdicts)
        yield f"<ul>{''.join(items)}</ul></section>"
    yield notes_markup([*report["notes"], *tables.hints(report)])
    yield "<h2>Summary</h2>"
    yield from map(table_markup, tables.summary_tables(report))
    yield metrics_legend(report["metrics"]["epe"] is not None)
    if (worse := tables.worse_table(report)).rows:
        yield "<h2>Against the baseline</h2>"
        yield table_markup(worse, sortable=True)


def _confidence(report: Entry) -> Iterator[str]:
    if confidence := report["confidence"]:
        yield "<h2>Confidence</h2>"
        yield tag("p", " ".join(tables.confidence_verdicts(confidence)))
        yield from confidence_charts({report["method"]: confidence})
        yield table_markup(tables.calibration_table(confidence))


def _pairs(evaluation: Evaluation) -> Iterator[str]:
    pairs = {pair["name"]: pair for pair in evaluation.report["pairs"]}
    anchors = {case.name: f"worst-{rank}" for rank, case in enumerate(evaluation.worst, 1)}
    yield "<h2>Pairs</h2>"
    yield table_markup(tables.pair_table(list(pairs.values())), sortable=True, anchors=anchors)
    if evaluation.worst:
        yield "<h2>The worst pairs</h2>"
    for case in evaluation.worst:
        caption = tag("strong", case.name) + tag("span", tables.headline(pairs[case.name]))
        yield f'<figure id="{anchors[case.name]}"><figcaption>{caption}</figcaption>'
        yield f'<img alt="Panels of {escaped(case.name)}" src="{_picture(case)}"></figure>'


def _picture(case: Case) -> str:
    parts = (case.scored, case.truth, case.images, case.visible)
    picture = Image.fromarray(Pictures(*parts, confidence=case.confidence).panels())
    picture.thumbnail(_LARGEST_PICTURE)
    content = io.BytesIO()
    picture.save(content, "JPEG", quality=85, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
