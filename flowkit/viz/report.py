"""An evaluation as one HTML page that needs no other file and no network."""

import base64
import hashlib
import html
import io
import json
from collections.abc import Iterable, Iterator, Mapping
from importlib.resources import files
from pathlib import Path

from PIL import Image

from flowkit.evaluation import tables
from flowkit.evaluation.gates import Entry
from flowkit.evaluation.report import Evaluation
from flowkit.evaluation.scoring import Case
from flowkit.io.files import write_atomically
from flowkit.text import printable
from flowkit.viz.pictures import Pictures

SCHEMA = "flowkit.page/1"
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_LARGEST_PICTURE = (2100, 2100)
_WITH_TRUTH = (
    "EPE is the mean distance to the truth, in pixels. ER is the share of pixels off by more than "
    "both 3 px and 5%; >T is the share off by more than T px. AE is the angular error."
)
_WITHOUT_TRUTH = (
    "The residual is the mean difference, on a scale of 0 to 255, between the first image and the "
    "second warped onto it. A ratio under 1 is better than assuming no motion."
)


def write_page(path: Path, evaluation: Evaluation) -> None:
    report = evaluation.report
    style, script = (
        files("flowkit.viz").joinpath(name).read_text("utf-8") for name in ("page.css", "page.js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"{_POLICY}; script-src 'sha256-{digest}'"
    subject = report["data"].get("dataset") or report["settings"].get("predictions", "")
    page = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta name="schema" content="{SCHEMA}">',
        _tag("title", f"flowkit evaluation: {subject}"),
        f"<style>{style}</style>\n<main>",
        _tag("p", f"flowkit evaluation: {subject}", "faint"),
        *_summary(report),
        *_pairs(evaluation),
        "<h2>Settings</h2>",
        *_settings(report),
        f"</main>\n<script>{script}</script>\n</html>\n",
    ]
    write_atomically(path, "\n".join(page).encode())


def _summary(report: Entry) -> Iterator[str]:
    yield _tag("h1", tables.headline(report))
    yield _tag("p", tables.basis(report), "faint")
    if report["gates"]:
        yield f'<section class="gate {"passed" if report["passed"] else "failed"}">'
        yield _tag("strong", "Gate passed" if report["passed"] else "Gate failed")
        verdicts = sorted(tables.verdicts(report), key=lambda verdict: verdict[0])
        yield _list(_tag("li", text, "" if held else "over") for held, text in verdicts)
        yield "</section>"
    if remarks := [*report["notes"], *tables.hints(report)]:
        yield f'<section class="notes">{_list(_tag("li", text) for text in remarks)}</section>'
    yield "<h2>Summary</h2>"
    yield from map(_table, tables.summary_tables(report))
    yield _tag("p", _WITHOUT_TRUTH if report["metrics"]["epe"] is None else _WITH_TRUTH, "faint")
    if (worse := tables.worse_table(report)).rows:
        yield "<h2>Against the baseline</h2>"
        yield _table(worse, sortable=True)


def _pairs(evaluation: Evaluation) -> Iterator[str]:
    pairs = {pair["name"]: pair for pair in evaluation.report["pairs"]}
    anchors = {case.name: f"worst-{rank}" for rank, case in enumerate(evaluation.worst, 1)}
    yield "<h2>Pairs</h2>"
    yield _table(tables.pair_table(list(pairs.values())), sortable=True, anchors=anchors)
    if evaluation.worst:
        yield "<h2>The worst pairs</h2>"
    for case in evaluation.worst:
        caption = _tag("strong", case.name) + _tag("span", tables.headline(pairs[case.name]))
        yield f'<figure id="{anchors[case.name]}"><figcaption>{caption}</figcaption>'
        yield f'<img alt="Panels of {_text(case.name)}" src="{_picture(case)}"></figure>'


def _settings(report: Entry) -> Iterator[str]:
    facts = {**report["data"], "mode": report["mode"], **report["settings"]}
    if report["baseline"]:
        facts["baseline"] = "{path}, within {tolerance:g}%".format_map(report["baseline"])
    yield "<dl>"
    for name, value in {**facts, "flowkit": report["flowkit"]}.items():
        if value is not None:
            yield _tag("dt", name) + _tag("dd", value if type(value) is str else json.dumps(value))
    yield "</dl>"


def _picture(case: Case) -> str:
    picture = Image.fromarray(Pictures(case.scored, case.truth, case.images, case.visible).panels())
    picture.thumbnail(_LARGEST_PICTURE)
    content = io.BytesIO()
    picture.save(content, "JPEG", quality=85, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"


def _table(
    table: tables.Table, sortable: bool = False, anchors: Mapping[str, str] | None = None
) -> str:
    def row(name: str, *numbers: str) -> str:
        label = _text(name)
        if anchors and name in anchors:
            label = f'<a href="#{anchors[name]}">{label}</a>'
        return f'<tr><th scope="row">{label}</th>{"".join(_tag("td", n) for n in numbers)}</tr>\n'

    titles = [_tag("button", title) if sortable else _text(title) for title in table.header]
    head = "".join(f'<th scope="col">{title}</th>' for title in titles)
    body = "".join(row(*cells) for cells in table.rows)
    return (
        f'<div class="table"><table><thead><tr>{head}</tr></thead>\n'
        f"<tbody>{body}</tbody></table></div>"
    )


def _list(items: Iterable[str]) -> str:
    return f"<ul>{''.join(items)}</ul>"


def _tag(name: str, text: str, css_class: str = "") -> str:
    attribute = f' class="{css_class}"' if css_class else ""
    return f"<{name}{attribute}>{_text(text)}</{name}>"


def _text(text: str) -> str:
    return html.escape(printable(text))
