"""Resampling through a matrix, a flow or both."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from flowkit.core.checks import check_choice
from flowkit.core.errors import InputError
from flowkit.core.samples import INTERPOLATIONS, Plane, joined, split
from flowkit.imageops.geometry import HORIZON, square
from flowkit.imageops.jit import helper, kernel
from flowkit.imageops.simd import LANES, cast, least, load, ramp, read, spread, store, total, where
from flowkit.imageops.workers import SERIAL, Workers

_BAND = 32
"""Rows that are resampled and then rounded together, while they are in the cache."""
_TAPS = 8
"""Samples that the widest interpolation weighs along each axis: one short vector."""
_PHASE_BITS = 11
"""Of a position's fraction."""
_PHASES = 1 << _PHASE_BITS
"""Positions between two samples that have their own weights, so errors are under 0.0003 px."""
_DONE = 1 << 30
"""An index beyond any image, for the lanes of a vector that have their value."""


def warp(
    image: np.ndarray,
    flow: np.ndarray,
    *,
    interpolation: str | None = None,
    fill: float | None = None,
) -> np.ndarray:
    """Sample an image at `x + flow`, which brings the second image of a pair onto the first.

    Whole-pixel motion is exact in every type. A NaN in the image moves, and does not spread.

    Parameters
    ----------
    image : ndarray, shape (H, W) or (H, W, C)
        Of any real type.
    flow : ndarray, shape (h, w, 2)
        In pixels, with NaN where it is unknown.
    interpolation : {"nearest", "linear", "cubic", "lanczos"}, optional
        By default labels and masks get "nearest", and all else "lanczos".
    fill : float, optional
        The value where the flow is unknown or leaves the image. By default 0, or NaN in a
        channel that has NaN.

    Returns
    -------
    ndarray, shape (h, w) or (h, w, C)
        In the image's type.

    Raises
    ------
    InputError
        If a shape, a type or the interpolation is none of these.

    Examples
    --------
    >>> warp(np.array([[10, 20, 40]]), np.full((1, 3, 2), [0.5, 0]), interpolation="linear")
    array([[15, 30, 40]])
    """
    image, flow = np.asarray(image), np.asarray(flow)
    if image.dtype.kind not in "buif" or image.ndim not in (2, 3) or not image.size:
        raise InputError(f"an image is (H, W) or (H, W, C), not {image.dtype} {image.shape}")
    if flow.dtype.kind not in "uif" or flow.shape[2:] != (2,):
        raise InputError(f"flow is (H, W, 2), not {flow.dtype} {flow.shape}")
    check_choice("interpolation", interpolation or "lanczos", INTERPOLATIONS)
    motion = Warp(np.eye(3), (flow.shape[1], flow.shape[0]), flow)
    planes = [motion(plane, interpolation, fill) for plane in split(Plane(image))]
    return joined(planes, (*flow.shape[:2], *image.shape[2:]))


@dataclass(frozen=True, eq=False)
class Warp:
    """Takes the output's pixel p from the position `matrix @ (p + flow[p])` in a frame."""

    matrix: np.ndarray
    size: tuple[int, int]
    """The output's width and height."""
    flow: np.ndarray | None = None
    """(height, width, 2), in pixels."""
    repeat_edge: bool = False
    """Whether what the frame does not show repeats its edge, instead of being filled."""

    def __call__(
        self, plane: Plane, interpolation: str | None = None, fill: float | None = None
    ) -> np.ndarray:
        """A plane's new samples, in its type; the other arguments are those of `warp`.

        A sample is missing just where its nearest source is. Frames are spread over the threads,
        so this uses one.
        """
        samples, shape = plane.samples, plane.shape_at(self.size)
        if samples.ndim == 3:
            return np.dstack([self(band, interpolation, fill) for band in plane.bands()])
        matrix = np.linalg.solve(plane.to_pixels, square(self.matrix) @ plane.to_pixels)
        matrix, flow = np.ascontiguousarray(matrix), np.empty((0, 2, 0), np.float32)
        if self.flow is not None:
            flow = self.flow[:: plane.steps[1], :: plane.steps[0]].swapaxes(1, 2)
            flow = flow if max(plane.steps) == 1 else flow / np.array(plane.steps, "f4")[:, None]
            flow = np.require(flow, np.float32, ["C", "W"])
        fill = plane.blank if fill is None else fill

        def sampled(values: np.ndarray, name: str, outside: float) -> np.ndarray:
            padded = np.ascontiguousarray(np.pad(values, _TAPS // 2, "edge"))
            out, table = np.empty(shape, values.dtype), _weights(name, values.dtype)
            _sample(padded, matrix, flow, table, self.repeat_edge, float(outside), out)
            return out

        def nearest() -> np.ndarray:
            places = np.arange(samples.size, dtype=np.float64).reshape(samples.shape)
            index = sampled(places, "nearest", -1).astype(np.intp)
            return np.where(index < 0, np.array(fill).astype(samples.dtype), samples.take(index))

        name = interpolation or ("nearest" if plane.discrete else "lanczos")
        whole = not (matrix % 1).any() and not (flow % 1).any() and not matrix[2, :2].any()
        if name == "nearest" or plane.indexed or whole:
            return nearest()
        narrow = samples.itemsize <= 2 and samples.dtype.kind in "ui"
        if name == "cubic" and narrow and plane.no_data is None and np.isfinite(flow.sum()):
            outside = None if self.repeat_edge else fill
            out = warped(samples, matrix, SERIAL, shape, outside, flow if flow.size else None)
            return out if plane.limit is None else np.minimum(out, plane.limit, out=out)
        values = samples.astype("f4" if np.can_cast(samples.dtype, "f4") else "f8")
        if plane.no_data is not None:
            values[samples == plane.no_data] = np.nan
        moved, bounds = sampled(values, name, np.nan), _bounds(values, plane)
        gaps = ~np.isfinite(moved)
        moved[gaps] = 0
        out = _rounded(moved.clip(*bounds, out=moved), samples.dtype).astype(samples.dtype)
        if plane.no_data is None and (narrow or np.isfinite(values).all()):
            out[gaps] = fill
            return out
        return np.where(gaps | (out == plane.no_data), nearest(), out)


def _bounds(values: np.ndarray, plane: Plane) -> tuple[float, float]:
    """Ringing must not make light negative, nor pass the level at which a sensor saturated."""
    lowest, highest = (float(end.reduce(values, None)) for end in (np.fmin, np.fmax))
    is_float = plane.samples.dtype.kind == "f"
    most = float(np.finfo(plane.samples.dtype).max) if is_float else np.inf
    saturated = np.count_nonzero(values == highest) > 1
    return 0 if lowest >= 0 else -most, plane.limit or (highest if saturated else most)


@cache
def _weights(name: str, dtype: np.dtype) -> np.ndarray:
    """For each phase, the weights of the samples from 3 before its position to 4 after."""
    offsets = np.arange(_TAPS) - 3 - np.arange(_PHASES + 1)[:, None] / _PHASES
    far = np.abs(offsets)
    if name == "nearest":
        table: np.ndarray = (offsets > -0.5) & (offsets <= 0.5)
    elif name == "linear":
        table = np.maximum(1 - far, 0)
    elif name == "cubic":
        table = np.pad(np.transpose(_cubic.py_func(far[:, 3])), ((0, 0), (2, 2)))  # type: ignore[attr-defined]
    else:
        # Plain Lanczos displaces a smooth image by up to 0.01 px. The least change that makes
        # it exact for quadratics removes that.
        table, powers = np.sinc(far) * np.sinc(far / 4), offsets[:, None] ** np.c_[:3]
        table += (np.linalg.pinv(powers) @ (np.c_[[1, 0, 0]] - powers @ table[..., None]))[..., 0]
        table[[0, -1]] = far[[0, -1]] == 0
    return np.ascontiguousarray(table, dtype)


@kernel
def _sample(
    padded: np.ndarray,
    matrix: np.ndarray,
    flow: np.ndarray,
    table: np.ndarray,
    repeat_edge: bool,
    fill: float,
    out: np.ndarray,
) -> None:
    """Sums run over differences from the nearest sample, which stands in for any missing tap."""
    last_y, last_x = padded.shape[0] - _TAPS - 1, padded.shape[1] - _TAPS - 1
    (a, b, c), (d, e, f), (g, h, i) = matrix[0], matrix[1], matrix[2]
    for row in range(len(out)):
        for column in range(out.shape[1]):
            x, y = float(column), float(row)
            if len(flow):
                x, y = x + flow[row, 0, column], y + flow[row, 1, column]
            scale = 1 / max(g * x + h * y + i, HORIZON)
            x, y = (a * x + b * y + c) * scale, (d * x + e * y + f) * scale
            shown = -0.5 <= x <= last_x + 0.5 and -0.5 <= y <= last_y + 0.5
            if not (shown or (repeat_edge and np.isfinite(x + y))):
                out[row, column] = fill
                continue
            at_x = int(min(max(x, 0), last_x) * _PHASES + 0.5)
            at_y = int(min(max(y, 0), last_y) * _PHASES + 0.5)
            left, top = (at_x >> _PHASE_BITS) + 1, (at_y >> _PHASE_BITS) + 1
            across, phase = read(table, (at_x & _PHASES - 1, 0), _TAPS), at_y & _PHASES - 1
            half = _PHASES // 2
            near = padded[(at_y + half >> _PHASE_BITS) + 4, (at_x + half >> _PHASE_BITS) + 4]
            sums, down = across * 0, read(table, (phase, 0), _TAPS)
            for k in range(_TAPS):
                sums += (read(padded, (top + k, left), _TAPS) - near) * down[k]
            value = total(sums * across)
            if not np.isfinite(value):
                sums = across * 0
                for k in range(_TAPS):
                    change = read(padded, (top + k, left), _TAPS) - near
                    sums += where(abs(change) < np.inf, change, 0) * down[k]
                value = total(sums * across)
            out[row, column] = near + value


def warped(
    image: np.ndarray,
    matrix: np.ndarray,
    workers: Workers,
    shape: tuple[int, ...] | None = None,
    fill: float | None = 0,
    flow: np.ndarray | None = None,
) -> np.ndarray:
    """An image at `matrix @ (x, y, 1)`, for each pixel of `shape`, by default its own.

    This is the quick case of `Warp`: Keys' cubic with a = −½, in float32. The type is kept.
    Beyond the image lies `fill`, or for None its edge. A NaN spreads to 4×4 pixels. A finite
    (h, 2, w) float32 `flow` is added to (x, y) first.
    """
    if image.ndim == 3:
        return np.dstack([warped(one.T, matrix, workers, shape, fill, flow) for one in image.T])
    height, width = (shape or image.shape)[:2]
    out, plane = np.empty((height, width), image.dtype), np.require(image, np.float32, ["C", "W"])
    matrix = square(matrix)

    def rows(start: int, stop: int) -> None:
        band = np.empty((_BAND, width), np.float32)
        for top in range(start, stop, _BAND):
            values = band[: stop - top]
            resample(plane, matrix, 0, top, fill is None, float(fill or 0), values, flow)
            out[top : top + len(values)] = _rounded(values, image.dtype)

    workers.run(rows, height, least=_BAND)
    return out


def _rounded(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """In place, to what `dtype` holds."""
    if dtype.kind == "f":
        return values
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    # The greatest value of a wide type rounds up as a float, and would wrap.
    top = values.dtype.type(high)
    top = top if int(top) == high else np.nextafter(top, 0)
    return np.rint(values.clip(values.dtype.type(low), top, out=values), out=values)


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
    flow: np.ndarray | None = None,
) -> None:
    """Fill `out`, whose first pixel is (left, top), from an (H, W) float32 plane.

    Gathering is slow, so pixels whose taps lie side by side are served by whole-vector reads:
    once or twice for a vector under a slight rotation, and at worst once for each lane.
    """
    height, width = plane.shape
    pixels, lanes, steps = plane.ravel(), ramp(np.int32, LANES), ramp(np.float32, LANES)
    last_start = len(pixels) - 3 * width - 3 - LANES
    (a, b, c), (d, e, f), (g, h, i) = matrix[0], matrix[1], matrix[2]
    for row in range(len(out)):
        y = top + row
        for column in range(0, out.shape[1], LANES):
            x = left + column
            u, v = steps, steps * 0
            if flow is not None:
                u, v = u + load(flow, (y, 0, x)), load(flow, (y, 1, x))
            scale = 1 / max(u * g + v * h + (g * x + h * y + i), HORIZON)
            at_x = (u * a + v * b + (a * x + b * y + c)) * scale
            at_y = (u * d + v * e + (d * x + e * y + f)) * scale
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
                tally = 0.0
                for k in range(4):
                    line_y = min(max(ys[lane] + k - 1, 0), height - 1)
                    for j in range(4):
                        tap = plane[line_y, min(max(xs[lane] + j - 1, 0), width - 1)]
                        tally += tap * across[j][lane] * down[k][lane]
                out[row, column + lane], pending = tally, where(pending == lane, _DONE, pending)
