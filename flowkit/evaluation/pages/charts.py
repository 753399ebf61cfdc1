"""The two curves that judge a confidence, as inline SVG."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from flowkit.evaluation.pages.markup import tag
from flowkit.evaluation.stored import Entry

_LEFT, _TOP, _WIDTH, _HEIGHT = 52, 10, 400, 260
"""The plot's box, in the SVG's units."""
_COLOURS = 6
"""The style sheet has this many, as `.line0` onwards."""


class _Line(NamedTuple):
    label: str
    css_class: str
    points: Iterable[tuple[float, float]]


def confidence_charts(confidences: Mapping[str, Entry]) -> Iterator[str]:
    """One line in each chart for every method's `summarise_confidence`."""
    ranking, calibration = [], []
    for index, (name, confidence) in enumerate(confidences.items()):
        colour, curves = f"line{index % _COLOURS}", confidence["sparsification"]
        for label, css_class, key in (
            (name, colour, "epe_ratio"),
            (f"{name}, ranked perfectly", f"{colour} dashed", "ideal_ratio"),
        ):
            ranking.append(_Line(label, css_class, zip(curves["kept"], curves[key], strict=True)))
        tenths = [(tenth["stated"], tenth["within_1"]) for tenth in confidence["tenths"]]
        calibration.append(_Line(name, colour, tenths))
    calibration.append(_Line("Perfect calibration", "guide dashed", [(0, 0), (1, 1)]))
    yield '<div class="charts">'
    yield from _chart(
        "Ranking",
        "Share of pixels kept, most confident first",
        "Their EPE, over the whole's",
        ranking,
    )
    yield from _chart(
        "Calibration", "Stated confidence, by tenths", "Share within 1 px", calibration
    )
    yield "</div>"


def _chart(title: str, across: str, up: str, lines: Sequence[_Line]) -> Iterator[str]:
    """x runs from 0 to 1, and y from 0 to a whole number."""
    points = [list(line.points) for line in lines]
    top = max(1, math.ceil(max(y for line in points for _, y in line) - 1e-6))
    right, bottom = _LEFT + _WIDTH, _TOP + _HEIGHT
    yield f"<figure><figcaption>{tag('strong', title)}</figcaption>"
    yield f'<svg role="img" aria-label="{title}" viewBox="0 0 {right + 12} {bottom + 44}">'
    for fifth in range(6):
        x, y = _LEFT + _WIDTH * fifth / 5, bottom - _HEIGHT * fifth / 5
        yield f'<path class="grid" d="M{x} {_TOP}V{bottom}M{_LEFT} {y}H{right}"/>'
        yield f'<text x="{x}" y="{bottom + 17}">{fifth / 5:g}</text>'
        yield f'<text x="{_LEFT - 16}" y="{y + 4}">{top * fifth / 5:g}</text>'
    yield f'<text x="{_LEFT + _WIDTH / 2}" y="{bottom + 38}">{across}</text>'
    yield f'<text transform="translate(12 {_TOP + _HEIGHT / 2}) rotate(-90)">{up}</text>'
    for line, values in zip(lines, points, strict=True):
        places = [(_LEFT + _WIDTH * x, bottom - _HEIGHT * y / top) for x, y in values]
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in places)
        yield f'<g class="{line.css_class}"><polyline points="{path}"/>'
        yield from (f'<circle cx="{x:.1f}" cy="{y:.1f}" r="2.5"/>' for x, y in places)
        yield "</g>"
    key = "".join(tag("li", line.label, line.css_class) for line in lines)
    yield f'</svg><ul class="key">{key}</ul></figure>'
