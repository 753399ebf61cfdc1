"""An in-between frame's samples, from those of the two frames and the layers of motion."""

from functools import cache
from typing import Any

import numpy as np

from flowkit.core.samples import Plane
from flowkit.imageops.jit import helper, kernel
from flowkit.imageops.planes import blurred, doubled, pyramid
from flowkit.imageops.simd import pick, read, where, write
from flowkit.imageops.warping import Warp
from flowkit.imageops.workers import SERIAL
from flowkit.interpolation.layers import PairMotion

_PHASES, _SOFTNESSES = 64, 12
"""Positions between two samples, and degrees of blur, that have their own eight weights."""
_SOFTEST = 1.3
"""In pixels: the σ of the blur where the flow is surely wrong."""
_MOST_GAIN = 2.0
"""Of fine detail. Averaging two frames halves its energy, and resampling can halve it again."""
_LIFT = 1e-3
"""A share of the brightness that is too small to see as flicker."""


def blended(
    first: Plane,
    second: Plane,
    at: float,
    layers: np.ndarray,
    motion: PairMotion,
    keep_grain: bool,
) -> np.ndarray:
    """The samples of one plane at that time, in its type. `layers` are the motion's."""
    a, b, (across, down) = first.samples, second.samples, first.steps
    if first.discrete or second.discrete:
        return _nearest(first, second, layers[0], motion.cell)
    if np.array_equal(a, b):
        return a
    pair = np.array([a, b], "f4" if np.can_cast(a.dtype, "f4") else "f8")
    gaps = a.dtype.kind == "f" or first.no_data is not None
    if gaps:
        pair[~np.isfinite(pair) | (np.array([a, b]) == first.no_data)] = np.nan
    low, high = np.fmin.reduce(pair, None), np.fmax.reduce(pair, None)
    faded = pair[0] + pair.dtype.type(at) * (pair[1] - pair[0])
    fixed = np.isnan(pair).all(axis=0)
    overlay = None if motion.overlay is None else motion.overlay[::down, ::across]
    if overlay is not None:  # What lies under it is missing, as far as motion goes.
        np.copyto(pair, np.nan, where=overlay)
    values = _moved(pair, layers, motion.cell / across, motion.cell / down)
    if keep_grain and (unit := high - low) > 0:
        wanted = _moved(
            _detail(pair / unit)[1], layers, motion.cell / across / 4, motion.cell / down / 4
        )
        detail, found = _detail(values[None] / unit)
        gain = np.sqrt(np.fmin(np.fmax(wanted / (found + 1e-30), 1), _MOST_GAIN**2)) - 1
        for shape in ((len(a) + 1) // 2, (a.shape[1] + 1) // 2), a.shape:
            gain = doubled(gain, shape, SERIAL)
        values += 1.7 * unit * detail[0] * gain[0]  # The band passes 1 / 1.7 of itself.
    # Ringing must not leave the data's range, nor brighten sparse photon counts by being cut off.
    light = float(np.fmax(values - low, 0).sum())
    lifted = float(np.fmax(low - values, 0).sum())
    if light > lifted > _LIFT * light:
        values = low + (values - low) * (1 - lifted / light)
    if overlay is not None:
        np.copyto(values, faded, where=np.isnan(values) | overlay)
    values = values.clip(low, high, out=values)
    if gaps:
        values[np.isnan(values) | fixed] = first.blank
    with np.errstate(invalid="ignore"):
        return (values if a.dtype.kind == "f" else np.rint(values)).astype(a.dtype)


def _moved(pair: np.ndarray, layers: np.ndarray, across: float, down: float) -> np.ndarray:
    out = np.empty((pair.shape[1], pair.shape[2] + 3), pair.dtype)
    padded = np.pad(pair, ((0, 0), (6, 5), (6, 13)), "edge")
    _blend(padded, layers, across, down, _weights(pair.dtype), out)
    return out[:, :-3].copy()


def _detail(planes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The finest band, and its local energy at a quarter of the size."""
    planes = planes.astype(np.float32, copy=False)
    band = planes - blurred(planes, 0.6, SERIAL)
    band[np.isnan(band)] = 0
    return band, blurred(pyramid(band * band, 3, SERIAL)[2], 1.5, SERIAL)


def _nearest(first: Plane, second: Plane, layer: np.ndarray, cell: int) -> np.ndarray:
    """Each sample from the one place that weighs most."""
    (height, width), (across, down) = first.samples.shape, first.steps
    layer = layer.repeat(cell, 0).repeat(cell, 1)[: height * down, : width * across]
    one, other = (
        Warp(np.eye(3), layer.shape[1::-1], cell * layer[..., k : k + 2], True)(plane, "nearest")
        for k, plane in ((0, first), (2, second))
    )
    if first.indexed:  # The other frame may have another palette.
        return one
    return np.where((layer[..., 4] >= layer[..., 5])[::down, ::across], one, other)


@cache
def _weights(dtype: np.dtype) -> np.ndarray:
    """(softness, phase, 8): Lanczos' kernel, turning into a Gaussian."""
    offsets = np.arange(-3, 5) - np.arange(_PHASES + 1)[:, None] / _PHASES
    sharp, soft = np.sinc(offsets) * np.sinc(offsets / 4), np.exp(-0.5 * (offsets / _SOFTEST) ** 2)
    sharp, soft = (table / table.sum(axis=1, keepdims=True) for table in (sharp, soft))
    return (sharp + np.linspace(0, 1, _SOFTNESSES)[:, None, None] * (soft - sharp)).astype(dtype)


@helper
def _four(pair: np.ndarray, side: int, x: int, y: int, table: np.ndarray, soft: int) -> Any:
    """Four samples in a row from (x, y), which are in phases. Beside a NaN, the nearest ones."""
    left, right = divmod(min(max(x + 3 * _PHASES, 0), (pair.shape[2] - 16) * _PHASES), _PHASES)
    top, lower = divmod(min(max(y + 3 * _PHASES, 0), (pair.shape[1] - 8) * _PHASES), _PHASES)
    sums = read(pair, (side, top, left), 16) * table[soft, lower, 0]
    for k in range(1, 8):
        sums += read(pair, (side, top + k, left), 16) * table[soft, lower, k]
    w = read(table, (soft, right, 0), 8)
    values = pick(sums, 0, 1, 4) * w[0] + pick(sums, 1, 1, 4) * w[1] + pick(sums, 2, 1, 4) * w[2]
    values += pick(sums, 3, 1, 4) * w[3] + pick(sums, 4, 1, 4) * w[4] + pick(sums, 5, 1, 4) * w[5]
    values += pick(sums, 6, 1, 4) * w[6] + pick(sums, 7, 1, 4) * w[7]
    nearest = side, top + 3 + 2 * lower // _PHASES, left + 3 + 2 * right // _PHASES
    return where(values < np.inf, values, read(pair, nearest, 4))


@kernel
def _blend(
    pair: np.ndarray,
    layers: np.ndarray,
    across: float,
    down: float,
    table: np.ndarray,
    out: np.ndarray,
) -> None:
    """The weighted mean of the samples that are not NaN. A cell is `across` by `down` of them."""
    for y in range(len(out)):
        row = min(int(y / down), layers.shape[1] - 1)
        for x in range(0, out.shape[1] - 3, max(int(across), 1)):
            column = min(int(x / across), layers.shape[2] - 1)
            mean = weights = read(table, (0, 0, 0), 4) * 0
            for layer in range(len(layers)):
                cell = read(layers, (layer, row, column, 0), 8)
                if cell[4] + cell[5] == 0:
                    break
                soft = min(max(int(cell[6] * (_SOFTNESSES - 1) + 0.5), 0), _SOFTNESSES - 1)
                for side in range(2):
                    at_x = int((x + cell[2 * side] * across) * _PHASES + 0.5)
                    at_y = int((y + cell[2 * side + 1] * down) * _PHASES + 0.5)
                    values = _four(pair, side, at_x, at_y, table, soft)
                    mean = where(values < np.inf, mean + values * cell[4 + side], mean)
                    weights = where(values < np.inf, weights + cell[4 + side], weights)
            write(out, (y, x), where(weights > 0.05, mean / weights, np.nan))
