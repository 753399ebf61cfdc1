"""Captions and legends. They go under a picture, so they hide nothing and move no pixel."""

from collections.abc import Sequence
from functools import cache, lru_cache
from threading import Lock
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from flowkit.core.fields import magnitude
from flowkit.viz.colours import ERROR_COLOURS, Ramp, Scale, flow_colours, ramp_colours

PAPER = (244, 244, 246)
"""RGB, a little darker than the white of zero flow."""
_INK = (28, 30, 36)
_FAINT_INK = (92, 96, 108)
_HEIGHT = 56
"""Two lines of text. This and the next are in the strip's units: pixels, up to a width of 720."""
_NARROWEST = 320
"""Room for a short title beside a bar."""
_MARGIN = 8
"""Pixels, at the smallest size of legend."""
_BAR_WIDTH = 190
"""Pixels, likewise: room for five labels."""
_FONT_LOCK = Lock()
"""A FreeType face serves one thread at a time."""


class _Strip:
    """The band under a picture, drawn in units that grow with the picture's width."""

    def __init__(self, width: int, title: str, detail: str) -> None:
        self._unit = max(1, width / 720)
        self._canvas = Image.new("RGB", (max(width, _NARROWEST), self.pixels(_HEIGHT)), PAPER)
        self.right = self._canvas.width / self._unit - _MARGIN
        self.text(_MARGIN, 18, title, size=15, ink=_INK)
        self.text(_MARGIN, 40, detail)

    def pixels(self, units: float) -> int:
        return round(units * self._unit)

    def text(
        self,
        x: float,
        y: float,
        text: str,
        anchor: str = "lm",
        size: int = 12,
        ink: Any = _FAINT_INK,
    ) -> None:
        left, top, mask = _lettering(text, self.pixels(size), anchor)
        self._canvas.paste(ink, (self.pixels(x) + left, self.pixels(y) + top), mask)

    def paste(self, patch: Image.Image, x: float, y: float) -> None:
        self._canvas.paste(patch, (self.pixels(x), self.pixels(y)))

    def bar(self, colours: np.ndarray, ticks: Sequence[tuple[float, str]]) -> None:
        left = self.right - _BAR_WIDTH
        size = (self.pixels(_BAR_WIDTH), self.pixels(16))
        self.paste(Image.fromarray(colours[None]).resize(size, Image.Resampling.NEAREST), left, 11)
        for share, label in ticks:
            anchor = {0.0: "lm", 1.0: "rm"}.get(share, "mm")
            self.text(left + share * _BAR_WIDTH, 40, label, anchor)

    def under(self, picture: np.ndarray) -> np.ndarray:
        height, width = picture.shape[:2]
        sheet = np.empty((height + self._canvas.height, self._canvas.width, 3), np.uint8)
        sheet[:height, :width], sheet[:height, width:], sheet[height:] = (
            picture,
            PAPER,
            self._canvas,
        )
        return sheet


def with_caption(picture: np.ndarray, title: str, detail: str = "") -> np.ndarray:
    return _Strip(picture.shape[1], title, detail).under(picture)


def with_wheel(picture: np.ndarray, title: str, detail: str, scale: Scale) -> np.ndarray:
    strip = _Strip(picture.shape[1], title, detail)
    side = _HEIGHT - _MARGIN
    strip.paste(_wheel(strip.pixels(side)), strip.right - side, _MARGIN // 2)
    strip.text(strip.right - side - 6, 18, f"rim {number(scale.high)} px", "rm", 15, _INK)
    return strip.under(picture)


def with_colour_bar(
    picture: np.ndarray, title: str, detail: str, ramp: Ramp, labels: Sequence[str]
) -> np.ndarray:
    """`labels` go under the bar's two ends and its middle."""
    strip = _Strip(picture.shape[1], title, detail)
    colours = ramp_colours(np.linspace(0, 1, 255)[None], Scale(0, 1), ramp)[0]
    strip.bar(colours, list(zip((0.0, 0.5, 1.0), labels, strict=True)))
    return strip.under(picture)


def with_error_bar(picture: np.ndarray, title: str, detail: str) -> np.ndarray:
    strip = _Strip(picture.shape[1], title, detail)
    strip.bar(
        ERROR_COLOURS, [(0.1, "0.19"), (0.3, "0.75"), (0.5, "3"), (0.7, "12"), (0.9, "48 px")]
    )
    return strip.under(picture)


def pixel_labels(scale: Scale) -> list[str]:
    return [number(scale.low), number((scale.low + scale.high) / 2), f"{number(scale.high)} px"]


def number(value: float) -> str:
    return f"{value:.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"


@lru_cache(4)
def _wheel(side: int) -> Image.Image:
    axis = np.linspace(-1, 1, 4 * side)
    vectors = np.dstack(np.meshgrid(axis, axis))
    wheel = flow_colours(vectors, 1)
    wheel[magnitude(vectors) > 1] = PAPER
    return Image.fromarray(wheel).reduce(4)


@lru_cache(64)
def _lettering(text: str, size: int, anchor: str) -> tuple[int, int, Image.Image]:
    """A text's mask, and its corner's offset. Every frame of a clip repeats the same few."""
    with _FONT_LOCK:
        left, top, right, bottom = _font(size).getbbox(text, anchor=anchor)
        mask = Image.new("L", (right - left, bottom - top))
        ImageDraw.Draw(mask).text((-left, -top), text, 255, _font(size), anchor)
    return left, top, mask


@cache
def _font(size: int) -> Any:
    return ImageFont.load_default(size)
