"""Fields as (H, W, 3) uint8 colours, pixel for pixel. Unknown pixels are black."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Self

import numpy as np

from flowkit.core.fields import check_comparable, known, length, magnitude, row_blocks
from flowkit.core.pairs import full_scale

Ramp = tuple[tuple[int, int, int], ...]

ERROR_COLOURS = np.array(
    [
        *((49, 54, 149), (69, 117, 180), (116, 173, 209), (171, 217, 233), (224, 243, 248)),
        *((254, 224, 144), (253, 174, 97), (244, 109, 67), (215, 48, 39), (165, 0, 38)),
    ],
    np.uint8,
)
ERROR_BOUNDS = 2.0 ** np.arange(-4, 5)
"""Where each colour after the first begins, in multiples of the outlier threshold."""

# From far to near. Lightness only rises, and never starts from the black of unknown pixels.
DEPTH_RAMP: Ramp = (
    *((38, 24, 104), (44, 84, 170), (28, 146, 160)),
    *((84, 192, 108), (214, 214, 72), (255, 244, 190)),
)
_RAMP_STEPS = 1020
"""Four to each 8-bit level, so that the table adds no banding."""
_HUE_STEPS = 54 * 64
"""64 between each two of the wheel's 55 colours."""
_MOVING, _RIM_OVER_MEDIAN = 0.5, 4
"""In a sequence, the rim is at most this many times the median of the speeds over so many px."""
_NO_DATA = 1e30
"""Float rasters mark missing samples with values near the end of their type's range."""
_SMALLEST_SPAN = 0.01
"""Any less would draw rounding noise as motion."""


def _middlebury_wheel() -> np.ndarray:
    """For each channel, how far below white it is at the rim, at `_HUE_STEPS` directions."""
    corners = np.array(
        [(1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 1, 1), (0, 0, 1), (1, 0, 1), (1, 0, 0)]
    )
    entries = [
        255 * start + (end - start) * (255 * step // steps)
        for (start, end), steps in zip(pairwise(corners), (15, 6, 4, 11, 13, 6), strict=True)
        for step in range(steps)
    ]
    places, stops = np.arange(_HUE_STEPS + 1), np.linspace(0, _HUE_STEPS, len(entries))
    return 255 - np.array([np.interp(places, stops, one) for one in np.transpose(entries)], "f4")


_WHEEL = _middlebury_wheel()


@dataclass(frozen=True)
class Scale:
    """The values at the two ends of the colours, in pixels. Flow starts from zero."""

    low: float
    high: float

    @classmethod
    def of(cls, field: np.ndarray) -> Self:
        """Span the field's values, apart from a few that lie far beyond the rest."""
        values, valid = magnitude(field) if field.ndim == 3 else field, known(field)
        values = values.flatten() if valid.all() else values[valid]
        least, most = (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)
        if least == most == 0:
            return cls(0, 1)
        tail = max(values.size // 500, min(10, values.size // 50))
        values.partition(-1 - tail)
        high = float(values[-1 - tail])
        if field.ndim == 3:
            least = low = 0.0
        else:
            low = float(np.partition(values, tail)[tail])
        radius = (high - low) / 2 or abs(high) / 2 or np.inf
        low = least if low - least <= radius else low
        high = most if most - high <= radius else high
        return cls(low, max(high, low + max(_SMALLEST_SPAN, abs(low) * 1e-3)))

    @classmethod
    def of_sequence(cls, fields: Sequence[np.ndarray]) -> Self:
        """A scale on which ordinary motion shows. Still frames and a few wild ones do not count."""
        lively = [field for field in fields if np.nan_to_num(field).any()]
        if not lively:
            return cls(0, 1)
        scales = [cls.of(field) for field in lively]
        lows, highs = np.array([(scale.low, scale.high) for scale in scales]).T
        low, high = 0 - _usual_end(-lows), _usual_end(highs)
        if lively[0].ndim == 3:
            speeds = np.concatenate([magnitude(field).ravel() for field in lively])
            moving = np.sort(speeds[speeds > min(_MOVING, np.sort(highs)[highs.size // 2] / 4)])
            if moving.size:
                high = min(high, _RIM_OVER_MEDIAN * float(moving[moving.size // 2]))
        return cls(low, max(high, low + _SMALLEST_SPAN))


def _usual_end(ends: np.ndarray) -> float:
    """The greatest that is not far beyond nine in ten of the others."""
    usual = np.sort(ends)[round(0.9 * (ends.size - 1))]
    return float(ends[ends <= usual + abs(usual) / 2].max())


def field_colours(field: np.ndarray, scale: Scale | None = None) -> np.ndarray:
    scale = scale or Scale.of(field)
    return flow_colours(field, scale.high) if field.ndim == 3 else disparity_colours(field, scale)


def flow_colours(flow: np.ndarray, max_flow: float) -> np.ndarray:
    """Middlebury's wheel: hue is direction, saturation is length, darker is beyond `max_flow`."""
    picture = np.empty((*flow.shape[:2], 3), np.uint8)
    for rows in row_blocks(flow):
        vectors, valid = flow[rows].astype(np.float32, copy=False), known(flow[rows])
        if not valid.all():
            vectors = np.where(valid[..., None], vectors, 0)
        # Adding zero turns -0.0, which would fall on the wheel's other end, into 0.0.
        back = -(vectors + 0)
        angle = np.arctan2(back[..., 1], back[..., 0])
        hues = (angle * (_HUE_STEPS / 2 / np.pi) + (_HUE_STEPS / 2 + 0.5)).astype(np.intp)
        radius = magnitude(vectors) / max_flow
        # Each channel is white less its depth at the rim, in the share of the way there.
        light = valid.astype(np.float32)
        light[radius > 1 + 1e-6] = 0.75
        white, share = 255 * light + np.float32(1e-3), radius.clip(0, 1) * light
        for channel, depths in enumerate(_WHEEL):
            picture[rows, :, channel] = white - share * depths.take(hues, mode="wrap")
    return picture


def disparity_colours(disparity: np.ndarray, scale: Scale) -> np.ndarray:
    return ramp_colours(disparity, scale, DEPTH_RAMP)


def ramp_colours(values: np.ndarray, scale: Scale, ramp: Ramp) -> np.ndarray:
    """Colours between evenly spaced stops. Values beyond the scale take the colour of its end."""
    picture = np.empty((*values.shape, 3), np.uint8)
    for rows in row_blocks(values):
        steps = (np.clip(values[rows], scale.low, scale.high) - scale.low) / (
            scale.high - scale.low
        )
        entries = np.where(known(values[rows]), steps * _RAMP_STEPS + 1.5, 0).astype(np.intp)
        for channel, shades in enumerate(_ramp_table(ramp)):
            picture[rows, :, channel] = shades.take(entries, mode="clip")
    return picture


@cache
def _ramp_table(ramp: Ramp) -> np.ndarray:
    """For each channel: black, for unknown, and then the ramp."""
    places, stops = np.arange(_RAMP_STEPS + 1), np.linspace(0, _RAMP_STEPS, len(ramp))
    shades = [[0, *np.interp(places, stops, channel)] for channel in np.transpose(ramp)]
    return np.round(shades).astype(np.uint8)


def overlay_colours(first: np.ndarray, second: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """Two (H, W) planes of 0 to 255: `first` in magenta, `second` in green, grey where they agree.

    A difference in exposure is taken out. Outside `shared`, `first` alone is shown, dimmed.
    """
    if shared.any():
        one, other = first[shared], second[shared]
        second = (second - other.mean()) * (one.std() / (other.std() or 1)) + one.mean()
    first = np.where(shared, first, first / 3)
    second = np.where(shared, second, first)
    return np.dstack([first, second, first]).clip(0, 255).round().astype(np.uint8)


def error_colours(
    prediction: np.ndarray, truth: np.ndarray, visible: np.ndarray | None = None
) -> np.ndarray:
    """KITTI's error map: blues are inliers, reds outliers, and occluded pixels half as bright."""
    check_comparable(prediction, truth)
    valid = known(truth)
    colours = np.empty((*valid.shape, 3), np.uint8)
    for rows in row_blocks(truth):
        error = length(prediction[rows] - truth[rows])
        relative = error / np.maximum(3, length(truth[rows]) / 20)
        # A hole in the prediction is NaN here, which is below no bound and so the worst error.
        levels = sum((~(relative < bound)).view(np.uint8) for bound in ERROR_BOUNDS.tolist())
        for channel, shades in enumerate(ERROR_COLOURS.T):
            shade = shades.take(levels) * valid[rows]
            colours[rows, :, channel] = shade if visible is None else shade >> ~visible[rows]
    # Sparse truth is painted 3×3, as KITTI does, but never over another measured pixel.
    if not valid.all():
        height, width = valid.shape
        around, measured = np.pad(colours, ((1, 1), (1, 1), (0, 0))), np.pad(valid, 1)
        empty = ~valid
        for dy, dx in np.ndindex(3, 3):
            window = slice(dy, dy + height), slice(dx, dx + width)
            where = np.nonzero(empty & measured[window])
            colours[where], empty[where] = around[window][where], False
    return colours


def displayable(*images: np.ndarray) -> list[np.ndarray]:
    """Images as 8-bit RGB. Deeper ones are stretched, all alike, over the range they use."""
    shown = [np.atleast_3d(image) for image in images]
    shown = [image[..., :3] if image.shape[2] >= 3 else image[..., [0, 0, 0]] for image in shown]
    deep = [image[::2, ::2].ravel() / full_scale(image) for image in shown if image.dtype != "u1"]
    if not deep:
        return shown
    samples = np.concatenate(deep)
    samples = samples[np.abs(samples) < _NO_DATA]
    low, high = map(float, np.percentile(samples, [0.02, 99.98])) if samples.size else (0, 0)
    gain = 255 / (high - low) if high > low else 0

    def stretched(image: np.ndarray) -> np.ndarray:
        levels = ((image / full_scale(image)).clip(low, high) - low) * gain
        return np.nan_to_num(levels).round().astype(np.uint8)

    return [image if image.dtype == np.uint8 else stretched(image) for image in shown]
