"""Finished pictures of a result, as (H, W, 3) uint8, each with its legend."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from flowkit.core.checks import check_choice
from flowkit.core.errors import InputError, setting
from flowkit.core.fields import as_flow, check_comparable, kind_of, known, length, warp_bilinear
from flowkit.core.pairs import LUMA, size_of
from flowkit.viz import STYLES, legends
from flowkit.viz.arrows import draw_arrows
from flowkit.viz.colours import (
    DEPTH_RAMP,
    Scale,
    displayable,
    error_colours,
    field_colours,
    overlay_colours,
)
from flowkit.viz.maps import map_picture

_GUTTER = 6
"""Pixels between panels."""


@dataclass(frozen=True, eq=False)
class Pictures:
    """The ways to draw one flow or disparity field.

    Each style is also a method without arguments: `colour`, `arrows`, `error`, `warp`, `overlay`
    and `panels`.

    Parameters
    ----------
    field : ndarray, shape (H, W, 2) or (H, W)
        Flow or disparity, in pixels. NaN is drawn black.
    truth : ndarray, optional
        Of the same shape. `error` needs it.
    images : sequence of ndarray, optional
        The first image, or both. `warp` and `overlay` need both.
    visible : ndarray, shape (H, W), bool, optional
        The error map is dimmed where this is false.
    scale : flowkit.viz.colours.Scale, optional
        `Scale(low, high)`, in pixels. By default the truth's, else the field's own.
    legend : bool, default True
        Without it, a single picture has the field's size.
    confidence : ndarray, shape (H, W), optional
        In the panels, it takes the place of the arrows.

    Examples
    --------
    >>> Pictures(np.ones((40, 60, 2), np.float32), legend=False).draw("colour").shape
    (40, 60, 3)
    """

    field: np.ndarray
    truth: np.ndarray | None = None
    images: Sequence[np.ndarray] | None = None
    visible: np.ndarray | None = None
    scale: Scale | None = None
    legend: bool = True
    confidence: np.ndarray | None = None

    def __post_init__(self) -> None:
        if self.truth is not None:
            check_comparable(self.field, self.truth)
        if self.images and self.images[0].shape[:2] != self.field.shape[:2]:
            raise InputError(
                f"the {kind_of(self.field)} is {size_of(self.field)} and the first image "
                f"{size_of(self.images[0])}"
            )

    def draw(self, style: str) -> np.ndarray:
        """Draw the field.

        Parameters
        ----------
        style : {"colour", "arrows", "error", "warp", "overlay", "panels"}

        Returns
        -------
        ndarray, shape (rows, columns, 3), uint8

        Raises
        ------
        InputError
            If the style needs a truth or images that were not given.
        """
        check_choice("the style", style, STYLES)
        return getattr(self, style)()

    def colour(self) -> np.ndarray:
        return self._coloured(self.field, kind_of(self.field).capitalize())

    def arrows(self) -> np.ndarray:
        """Over the first image, or without one over the field's colours."""
        scale = self._scale()
        ground = displayable(*self.images)[0] if self.images else field_colours(self.field, scale)
        longest = max(abs(scale.low), abs(scale.high))
        picture, gain = draw_arrows(ground, as_flow(self.field), longest)
        detail = "true length" if gain == 1 else f"{gain:g} times their true length"
        return self._captioned(picture, "Arrows", detail)

    def error(self) -> np.ndarray:
        if self.truth is None:
            raise InputError(f"the error map needs the truth: {setting('truth')}")
        picture = error_colours(self.field, self.truth, self.visible)
        if not self.legend:
            return picture
        errors = length(self.field - self.truth)
        errors = errors[np.isfinite(errors)]
        detail = f"EPE {legends.number(errors.mean(dtype=float))} px" if errors.size else ""
        return legends.with_error_bar(picture, "Error", detail)

    def warp(self) -> np.ndarray:
        """The second image pulled back along the field. Where that is right, it shows the first."""
        warped, _ = warp_bilinear(self._both_images()[1], as_flow(self.field))
        picture = np.rint(warped, out=warped).astype(np.uint8)
        return self._captioned(picture, "Second image, warped", "should match the first")

    def overlay(self) -> np.ndarray:
        """The first image in magenta and the warped second in green: grey where they align."""
        first, second = (image @ LUMA for image in self._both_images())
        picture = overlay_colours(first, *warp_bilinear(second, as_flow(self.field)))
        return self._captioned(picture, "Overlay", "grey: aligned; magenta and green: not")

    def panels(self) -> np.ndarray:
        """All that is at hand, side by side on one scale."""
        tiles = []
        if self.images and len(self.images) == 2:
            tiles += [
                self._captioned(displayable(*self.images)[0], "First image"),
                self.warp(),
            ]
        if self.truth is None:
            return tiled([*tiles, self.colour(), self._last_panel()])
        tiles += [self._coloured(self.field, "Prediction"), self._coloured(self.truth, "Truth")]
        has_last = self.images or self.confidence is not None
        return tiled([*tiles, self.error(), *([self._last_panel()] if has_last else [])])

    def _last_panel(self) -> np.ndarray:
        if self.confidence is None:
            return self.arrows()
        return map_picture("confidence", self.confidence, legend=self.legend)

    def _both_images(self) -> list[np.ndarray]:
        if not self.images or len(self.images) < 2:
            wanted = f"{setting('images')} or {setting('frames')}"
            raise InputError(f"this picture needs the two images: {wanted}")
        return displayable(*self.images)

    def _scale(self) -> Scale:
        return self.scale or Scale.of(self.field if self.truth is None else self.truth)

    def _coloured(self, field: np.ndarray, title: str) -> np.ndarray:
        scale = self._scale()
        picture = field_colours(field, scale)
        if not self.legend:
            return picture
        valid = known(field)
        remarks = [] if valid.all() else ["black: unknown" if valid.any() else "unknown everywhere"]
        if field.ndim == 2:
            labels = legends.pixel_labels(scale)
            return legends.with_colour_bar(picture, title, "".join(remarks), DEPTH_RAMP, labels)
        if (length(field) > scale.high * (1 + 1e-6)).any():
            remarks.append("darker: beyond the rim")
        return legends.with_wheel(picture, title, "; ".join(remarks), scale)

    def _captioned(self, picture: np.ndarray, title: str, detail: str = "") -> np.ndarray:
        return legends.with_caption(picture, title, detail) if self.legend else picture


def tiled(tiles: Sequence[np.ndarray]) -> np.ndarray:
    """Equal tiles in the full grid whose shape is nearest a screen's. Pairs stay side by side."""
    height, width = tiles[0].shape[:2]
    columns = min(
        (2,) if len(tiles) % 2 == 0 else (1, len(tiles)),
        key=lambda across: abs(math.log(across**2 * width / (len(tiles) * height) / 1.6)),
    )
    rows = len(tiles) // columns
    sheet = np.empty((rows * (height + _GUTTER), columns * (width + _GUTTER), 3), np.uint8)
    sheet[:] = np.full(sheet.shape[1:], legends.PAPER, np.uint8)  # Row by row is far quicker.
    for index, tile in enumerate(tiles):
        top, left = index // columns * (height + _GUTTER), index % columns * (width + _GUTTER)
        sheet[top : top + height, left : left + width] = tile
    return sheet[:-_GUTTER, :-_GUTTER]
