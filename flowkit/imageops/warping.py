"""Resampling an image through a matrix, bicubically (Keys' kernel with a = −½)."""

from typing import Any

import numpy as np

from flowkit.imageops.geometry import HORIZON, square
from flowkit.imageops.jit import Workers, helper, kernel
from flowkit.imageops.simd import (
    LANES,
    cast,
    least,
    ramp,
    read,
    spread,
    store,
    where,
)

_BAND = 32
"""Rows that are resampled and then rounded together, while they are in the cache."""
_DONE = 1 << 30


def warped(
    image: np.ndarray,
    matrix: np.ndarray,
    workers: Workers,
    shape: tuple[int, ...] | None = None,
    fill: float | None = 0,
) -> np.ndarray:
    """`image` at `matrix @ (x, y, 1)`, for each pixel of `shape`, which defaults to its own.

    It is (H, W) or (H, W, C) and keeps its type; the arithmetic is float32. Beyond it lies
    `fill`, or for None its own edge. A NaN spreads to the 4×4 pixels that it is a tap of.
    """
    height, width = (shape or image.shape)[:2]
    out = np.empty((height, width, *image.shape[2:]), image.dtype)
    matrix = square(matrix)

    def rows(plane: np.ndarray, target: np.ndarray, start: int, stop: int) -> None:
        band = np.empty((_BAND, width), np.float32)
        for top in range(start, stop, _BAND):
            values = band[: stop - top]
            resample(plane, matrix, 0, top, fill is None, float(fill or 0), values)
            target[top : top + len(values)] = as_stored(values, image.dtype)

    for channel in np.ndindex(image.shape[2:]):
        plane = np.require(image[(..., *channel)], np.float32, ["C", "W"])
        workers.run(rows, height, plane, out[(..., *channel)], least=_BAND)
    return out


def as_stored(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind == "f":
        return values
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    # The greatest value of a wide type rounds up in float32, and would wrap.
    high = high if high < 1 << 24 else np.nextafter(np.float32(high), 0)
    return np.rint(values.clip(np.float32(low), np.float32(high), out=values), out=values)


@helper
def _cubic(t: Any) -> tuple[Any, Any, Any, Any]:
    """The weights of the pixels at −1, 0, 1 and 2, for a position `t` between 0 and 1."""
    before, after = ((1 - 0.5 * t) * t - 0.5) * t, (0.5 * t - 0.5) * t * t
    return before, (1.5 * t - 2.5) * t * t + 1, ((2 - 1.5 * t) * t + 0.5) * t, after


@kernel
def resample(
    plane: np.ndarray,
    matrix: np.ndarray,
    left: int,
    top: int,
    repeat_edge: bool,
    fill: float,
    out: np.ndarray,
) -> None:
    """Fill `out`, whose first pixel is (left, top), from an (H, W) float32 plane.

    Gathering is slow, so pixels whose taps lie side by side are served by whole-vector reads:
    once or twice for a vector under a slight turn, and at worst once for each lane.
    """
    height, width = plane.shape
    pixels, lanes, steps = plane.ravel(), ramp(np.int32, LANES), ramp(np.float32, LANES)
    last_start = len(pixels) - 3 * width - 3 - LANES
    (a, b, c), (d, e, f), (g, h, i) = matrix[0], matrix[1], matrix[2]
    for row in range(len(out)):
        y = top + row
        for column in range(0, out.shape[1], LANES):
            x = left + column
            depth = g * x + h * y + i
            scale = 1 / max(steps * g + depth, HORIZON)
            at_x = (steps * a + (a * x + b * y + c)) * scale
            at_y = (steps * d + (d * x + e * y + f)) * scale
            shown = (at_x >= -0.5) & (at_x <= width - 0.5) & (at_y >= -0.5) & (at_y <= height - 0.5)
            wanted = (shown | (lanes < LANES * repeat_edge)) & (lanes < out.shape[1] - column)
            at_x, at_y = min(max(at_x, 0), width - 1), min(max(at_y, 0), height - 1)
            xs, ys = cast(at_x, np.int32), cast(at_y, np.int32)
            across, down = _cubic(at_x - cast(xs, np.float32)), _cubic(at_y - cast(ys, np.float32))
            starts = (ys - 1) * width + xs - 1 - lanes
            inner = (xs >= 1) & (xs < width - 2) & (starts >= 0) & (starts <= last_start)
            values, pending = spread(fill, np.float32, LANES), where(wanted & inner, starts, _DONE)
            while least(pending) != _DONE:
                start = least(pending)
                value = spread(0, np.float32, LANES)
                for k in range(4):
                    at = start + k * width
                    line = read(pixels, (at,), LANES) * across[0]
                    line += read(pixels, (at + 1,), LANES) * across[1]
                    line += read(pixels, (at + 2,), LANES) * across[2]
                    value += (line + read(pixels, (at + 3,), LANES) * across[3]) * down[k]
                values = where(pending == start, value, values)
                pending = where(pending == start, _DONE, pending)
            store(out, (row, column), values)
            pending = where(inner, _DONE, where(wanted, lanes, _DONE))
            while least(pending) != _DONE:
                lane = least(pending)
                total = 0.0
                for k in range(4):
                    line_y = min(max(ys[lane] + k - 1, 0), height - 1)
                    for j in range(4):
                        tap = plane[line_y, min(max(xs[lane] + j - 1, 0), width - 1)]
                        total += tap * across[j][lane] * down[k][lane]
                out[row, column + lane], pending = total, where(pending == lane, _DONE, pending)
