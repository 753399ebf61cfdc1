"""What PatchMatch compares: 4×4 cells, each with six gradient directions and two of colour."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from flowkit.imageops.jit import helper, kernel
from flowkit.imageops.noise import NOISE_FLOOR
from flowkit.imageops.planes import blurred, gaussian_taps, pyramid
from flowkit.imageops.simd import (
    LANES,
    cast,
    join,
    load,
    read,
    spread,
    sqrt,
    total,
    write,
)
from flowkit.imageops.workers import Workers

SPACING = 3
"""Pixels from one cell to the next."""
_IMAGE_BLUR, _NOISE_BLUR = 0.5, 12.0
"""Pixels: the σ that takes out aliasing, and what each unit of noise σ adds to it."""
_POOLING = tuple(gaussian_taps(1.35))
"""A cell's weights, which overlap its neighbours' so that a shift changes it smoothly."""
_RADIUS = len(_POOLING) // 2
"""Pixels: of those weights."""
_MARGIN = 3 * SPACING // 2
"""From a descriptor's first cell to its centre."""
_NOISE_GAIN = 0.3
"""What each unit of the images' noise σ adds to `NOISE_FLOOR`."""
_GRADIENT_GAIN = 150.0
"""Byte levels for a unit gradient, which leaves them room below 255."""
_COLOUR_GAIN, _COLOUR_NOISE = 600.0, 50.0
"""Byte levels for a unit of chroma, and how fast that falls with the noise σ."""
_COARSEST_SIDE = 20
"""Pixels: about one and a half descriptors, below which nothing can be matched."""


class Descriptors(NamedTuple):
    """A descriptor at every pixel, for eight bytes a pixel.

    Columns that are one cell apart are stored side by side, so a descriptor is four runs of 32
    bytes: `cells[y + k * SPACING, columns[x]:][:32]` for k = 0…3.
    """

    cells: np.ndarray
    columns: np.ndarray
    height: int
    width: int


class Describer:
    """Describes pairs, and remembers the last one: a video's next pair shares a frame with it."""

    def __init__(self) -> None:
        self._last: Sequence[tuple[np.ndarray, list[Descriptors]]] = ()

    def pyramids(
        self, first: np.ndarray, second: np.ndarray, workers: Workers, noise: float = 0.0
    ) -> tuple[list[Descriptors], list[Descriptors]]:
        """Each image's levels, finest first."""
        firsts, seconds = workers.both(
            lambda: self._levels(first, workers, noise),
            lambda: self._levels(second, workers, noise),
        )
        if not noise:
            self._last = (second, seconds), (first, firsts)
        return firsts, seconds

    def _levels(self, image: np.ndarray, workers: Workers, noise: float) -> list[Descriptors]:
        for known, levels in () if noise else self._last:
            if np.array_equal(known[:, ::32], image[:, ::32]) and np.array_equal(known, image):
                return levels
        count = max(2, int(np.log2(min(image.shape[1:]) / _COARSEST_SIDE)) + 1)
        return [
            describe(level, workers, noise / 2**k)
            for k, level in enumerate(pyramid(image, count, workers))
        ]


def describe(image: np.ndarray, workers: Workers, noise: float = 0.0) -> Descriptors:
    _, height, width = image.shape
    run = -(-width // SPACING) + 3
    padded = np.arange(run * SPACING, dtype=np.int32)
    columns = padded % SPACING * run + padded // SPACING
    cells = np.empty((height + 3 * SPACING, run * SPACING), np.uint64)
    smooth = blurred(image, _IMAGE_BLUR + min(_NOISE_BLUR * noise, 0.5), workers)
    floor = np.float32(NOISE_FLOOR + _NOISE_GAIN * noise)
    colour_gain = np.float32(_COLOUR_GAIN / (1 + _COLOUR_NOISE * noise))
    workers.run(_cells, len(cells), smooth, columns, floor, colour_gain, cells, least=48)
    return Descriptors(cells.view(np.uint8), columns * 8, height, width)


@helper
def descriptor_at(image: Descriptors, y: int, x: int) -> Any:
    cells, step = image.cells, SPACING * image.cells.shape[1]
    at = y * cells.shape[1] + image.columns[np.uint64(x)]
    return (
        join(read(cells, (0, at), 32), read(cells, (0, at + step), 32)),
        join(read(cells, (0, at + 2 * step), 32), read(cells, (0, at + 3 * step), 32)),
    )


@helper
def matching_cost(own: Any, there: Descriptors, y: int, x: int) -> int:
    """The L1 distance from a descriptor to the one at (y, x)."""
    top, bottom = descriptor_at(there, y, x)
    return total(
        abs(cast(own[0], np.int32) - cast(top, np.int32))
        + abs(cast(own[1], np.int32) - cast(bottom, np.int32))
    )


@helper
def _directions(image: np.ndarray, y: int, colour_gain: float, ring: np.ndarray, slot: int) -> None:
    """One row's six gradient strengths and two colours, before they are pooled."""
    channels, _, width = image.shape
    for x in range(0, width, LANES):
        dx = dy = spread(0, np.float32, LANES)
        for c in range(channels):
            dx += load(image, (c, y, x + 1)) - load(image, (c, y, x - 1))
            dy += load(image, (c, y + 1, x)) - load(image, (c, y - 1, x))
        dx *= 0.5 / channels
        dy *= 0.5 / channels
        for k, along in enumerate((dx, 0.5 * dx + 0.866 * dy, 0.866 * dy - 0.5 * dx)):
            write(ring, (slot, 2 * k, x), max(along, 0))
            write(ring, (slot, 2 * k + 1, x), max(0 - along, 0))
        red, blue = load(image, (0, y, x)), load(image, (channels - 1, y, x))
        green = load(image, (channels // 2, y, x))
        scale = colour_gain / (red + green + blue + 0.15)
        write(ring, (slot, 6, x), (red - green) * scale)
        write(ring, (slot, 7, x), (blue - 0.5 * (red + green)) * scale)


@helper
def _pool_down(ring: np.ndarray, y: int, width: int, pooled: np.ndarray) -> None:
    """Blur the rows around y into one, and repeat its ends."""
    edge = _MARGIN + _RADIUS
    for k in range(8):
        for x in range(0, width, LANES):
            value = spread(0, np.float32, LANES)
            for tap in range(len(_POOLING)):
                value += read(ring, ((y + tap - _RADIUS) & 7, k, x), LANES) * _POOLING[tap]
            write(pooled, (k, x + edge), value)
        for x in range(edge):
            pooled[k, x] = pooled[k, edge]
        for x in range(edge + width, pooled.shape[1]):
            pooled[k, x] = pooled[k, edge + width - 1]


@helper
def _pack(pooled: np.ndarray, x: int, floor: float, values: np.ndarray) -> Any:
    """Blur along the row, normalise the gradients, and give each cell eight bytes."""
    energy = spread(0, np.float32, LANES)
    for k in range(8):
        value = spread(0, np.float32, LANES)
        for tap in range(len(_POOLING)):
            value += read(pooled, (k, x + tap), LANES) * _POOLING[tap]
        write(values, (k, 0), value)
        if k < 6:
            energy += value * value
    scale = _GRADIENT_GAIN / (sqrt(energy) + floor)
    packed = spread(0, np.uint64, LANES)
    for k in range(8):
        value = read(values, (k, 0), LANES)
        value = value * scale if k < 6 else value + 128
        packed |= cast(cast(min(max(value + 0.5, 0), 255), np.int32), np.uint64) << (8 * k)
    return packed


@kernel
def _cells(
    image: np.ndarray,
    columns: np.ndarray,
    floor: float,
    colour_gain: float,
    cells: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Only eight rows of directions are held at once, so they stay in cache."""
    _, height, width = image.shape
    padded = len(columns) + 2 * LANES
    ring, pooled = np.empty((8, 8, padded), np.float32), np.empty((8, padded), np.float32)
    values, row = np.empty((8, LANES), np.float32), np.empty(padded, np.uint64)
    for y in range(start - _MARGIN - 2 * _RADIUS, stop - _MARGIN):
        _directions(
            image, min(max(y + _RADIUS, 0), height - 1), colour_gain, ring, (y + _RADIUS) & 7
        )
        if y + _MARGIN < start:
            continue
        _pool_down(ring, y, width, pooled)
        for x in range(0, len(columns), LANES):
            write(row, (x,), _pack(pooled, x, floor, values))
        for x in range(len(columns)):
            cells[np.uint64(y + _MARGIN), np.uint64(columns[x])] = row[x]
