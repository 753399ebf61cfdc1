"""What the oracle compares: 4×4 cells, each with six gradient directions and two of colour."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from flowkit.filterflow.jit import Workers, helper, kernel
from flowkit.filterflow.planes import blurred, pyramid
from flowkit.filterflow.simd import LANES, cast, join, load, read, spread, sqrt, store, total

SPACING = 3
"""Pixels from one cell to the next."""
_IMAGE_BLUR = 0.7
_CELL_BLUR = 1.35
_NOISE = 0.004
"""Gradients weaker than this are not stretched to full strength."""
_GRADIENT_GAIN = 150.0
_COLOUR_GAIN = 400.0
_COARSEST_SIDE = 20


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
        self, first: np.ndarray, second: np.ndarray, workers: Workers
    ) -> tuple[list[Descriptors], list[Descriptors]]:
        """Each image's levels, finest first."""
        firsts, seconds = workers.both(
            lambda: self._levels(first, workers), lambda: self._levels(second, workers)
        )
        self._last = (second, seconds), (first, firsts)
        return firsts, seconds

    def _levels(self, image: np.ndarray, workers: Workers) -> list[Descriptors]:
        for known, levels in self._last:
            if np.array_equal(known[:, ::32], image[:, ::32]) and np.array_equal(known, image):
                return levels
        count = max(2, int(np.log2(min(image.shape[1:]) / _COARSEST_SIDE)) + 1)
        return [describe(level, workers) for level in pyramid(image, count, workers)]


def describe(image: np.ndarray, workers: Workers) -> Descriptors:
    _, height, width = image.shape
    directions = np.empty((8, height, width), np.float32)
    workers.run(_directions, height, blurred(image, _IMAGE_BLUR, workers), directions)
    directions = blurred(directions, _CELL_BLUR, workers)
    run = -(-width // SPACING) + 3
    padded = np.arange(run * SPACING, dtype=np.int32)
    columns = padded % SPACING * run + padded // SPACING
    cells = np.empty((height + 3 * SPACING, run * SPACING), np.uint64)
    workers.run(_pack, len(cells), directions, columns, cells)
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
def tap_cost(own: Any, there: Descriptors, y: int, x: int) -> int:
    """The L1 distance from a descriptor to the one at (y, x)."""
    top, bottom = descriptor_at(there, y, x)
    return total(
        abs(cast(own[0], np.int32) - cast(top, np.int32))
        + abs(cast(own[1], np.int32) - cast(bottom, np.int32))
    )


@kernel
def _directions(image: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    channels, _, width = image.shape
    for y in range(start, stop):
        for x in range(0, width, LANES):
            dx = dy = spread(0, np.float32, LANES)
            for c in range(channels):
                dx += load(image, (c, y, x + 1)) - load(image, (c, y, x - 1))
                dy += load(image, (c, y + 1, x)) - load(image, (c, y - 1, x))
            dx *= 0.5 / channels
            dy *= 0.5 / channels
            for k, along in enumerate((dx, 0.5 * dx + 0.866 * dy, 0.866 * dy - 0.5 * dx)):
                store(out, (2 * k, y, x), max(along, 0))
                store(out, (2 * k + 1, y, x), max(0 - along, 0))
            red, blue = load(image, (0, y, x)), load(image, (channels - 1, y, x))
            green = load(image, (channels // 2, y, x))
            scale = _COLOUR_GAIN / (red + green + blue + 0.15)
            store(out, (6, y, x), (red - green) * scale)
            store(out, (7, y, x), (blue - 0.5 * (red + green)) * scale)


@kernel
def _pack(
    directions: np.ndarray, columns: np.ndarray, cells: np.ndarray, start: int, stop: int
) -> None:
    width, margin = len(columns), 3 * SPACING // 2
    row = np.empty((1, width), np.uint64)
    for y in range(start, stop):
        for x in range(0, width, LANES):
            energy = spread(0, np.float32, LANES)
            for k in range(6):
                strength = load(directions, (k, y - margin, x - margin))
                energy += strength * strength
            scale = _GRADIENT_GAIN / (sqrt(energy) + _NOISE)
            packed = spread(0, np.uint64, LANES)
            for k in range(8):
                value = load(directions, (k, y - margin, x - margin))
                value = value * scale if k < 6 else value + 128
                packed |= cast(cast(min(max(value + 0.5, 0), 255), np.int32), np.uint64) << (8 * k)
            store(row, (0, x), packed)
        for x in range(width):
            cells[y, columns[x]] = row[0, x]
