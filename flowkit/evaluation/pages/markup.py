"""The pieces of a page. Whatever takes text escapes it; whatever takes markup says so."""

import base64
import hashlib
import html
import json
from collections.abc import Iterable, Iterator, Mapping
from importlib.resources import files
from pathlib import Path

from flowkit.core.text import printable
from flowkit.evaluation.tables import Table
from flowkit.io.files import write_atomically

SCHEMA = "flowkit.page/1"
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def write_html(path: Path, title: str, body: Iterable[str]) -> None:
    """`body` is markup."""
    style, script = (
        files(__package__).joinpath(name).read_text("utf-8") for name in ("page.css", "page.js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"{_POLICY}; script-src 'sha256-{digest}'"
    page = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta name="schema" content="{SCHEMA}">',
        tag("title", title),
        f"<style>{style}</style>\n<main>",
        tag("p", title, "faint"),
        *body,
        f"</main>\n<script>{script}</script>\n</html>\n",
    ]
    write_atomically(path, "\n".join(page).encode())


def table_markup(
    table: Table, sortable: bool = False, anchors: Mapping[str, str] | None = None
) -> str:
    def row(index: int, name: str, *numbers: str) -> str:
        label = escaped(name)
        if anchors and name in anchors:
            label = f'<a href="#{anchors[name]}">{label}</a>'
        cells = (
            tag("td", number, "best" if (index, column) in table.best else "")
            for column, number in enumerate(numbers, 1)
        )
        return f'<tr><th scope="row">{label}</th>{"".join(cells)}</tr>\n'

    titles = [tag("button", title) if sortable else escaped(title) for title in table.header]
    head = "".join(f'<th scope="col">{title}</th>' for title in titles)
    body = "".join(row(index, *cells) for index, cells in enumerate(table.rows))
    return (
        f'<div class="table"><table><thead><tr>{head}</tr></thead>\n'
        f"<tbody>{body}</tbody></table></div>"
    )


def notes_markup(notes: Iterable[str]) -> str:
    items = "".join(tag("li", note) for note in notes)
    return items and f'<section class="notes"><ul>{items}</ul></section>'


def facts_markup(facts: Mapping[str, object]) -> Iterator[str]:
    yield "<dl>"
    for name, value in facts.items():
        if value is not None:
            yield tag("dt", name) + tag("dd", value if type(value) is str else json.dumps(value))
    yield "</dl>"


def tag(name: str, text: str, css_class: str = "") -> str:
    attribute = f' class="{css_class}"' if css_class else ""
    return f"<{name}{attribute}>{escaped(text)}</{name}>"


def escaped(text: str) -> str:
    return html.escape(printable(text))
