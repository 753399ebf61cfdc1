"""Which motions pass through each pixel of an in-between frame, and how much each counts.

Both flows are splatted to the frame's time (Baker and others, 2011). As in overlapped block
compensation, a pixel also tries its neighbours' vectors, and all are weighed by how well the two
images agree along them. This is done on cells of a few pixels, which are the unit here.
"""

from typing import Any

import numpy as np

from flowkit.core.pairs import checked_pair, luma
from flowkit.core.types import Estimate
from flowkit.imageops.jit import helper, kernel
from flowkit.imageops.planes import blurred, closest_marked, doubled, halved, planes_of, pyramid
from flowkit.imageops.sampling import Sampler
from flowkit.imageops.simd import pick, read, total, write
from flowkit.imageops.workers import SERIAL

_OFFSETS = np.array(
    [[0, 0, 6, 0, -6, 0, 12, -12, -12, 12], [0, 0, 0, 6, 0, -6, 12, 12, -12, -12]]
).T
"""In pixels of a 480p frame: where vectors are taken from, in each of the two flows in turn."""
_LAYERS = 4
"""Distinct motions that a cell may blend. Three lose 0.03 dB."""
_SAME, _MERGED = 0.04, 0.75
"""In cells: vectors this close share one mismatch, and this close one layer."""
_NOISE, _BORROWED = 0.01, 0.025
"""Shares of the range: a mismatch that means nothing, and the handicap of a borrowed vector."""
_STROKE, _UNCHANGED = 0.04, 0.035
"""As shares of the range: the least contrast of an overlay, and the most that coding changes it."""
_U, _V, _BEND_X, _BEND_Y, _DOUBT, _FRONT, _COUNT, _WEIGHT = range(8)
"""A cell's values: its flow from the first image to the second, half of its acceleration, how
likely the flow is wrong, the odds that it passes in front, 1, and its weight in splatting."""


class PairMotion:
    """Two images, with the estimates from each to the other, made ready for any time between."""

    def __init__(
        self, first: np.ndarray, second: np.ndarray, *estimates: Estimate, cell: int = 2
    ) -> None:
        def reduced(planes: np.ndarray) -> np.ndarray:
            return pyramid(np.ascontiguousarray(planes, "f4"), cell.bit_length(), SERIAL)[-1]

        planes = planes_of(*checked_pair(first, second), SERIAL)[:2]
        images = list(map(reduced, planes))
        flows = [reduced(one.flow.transpose(2, 0, 1)) / cell for one in estimates]
        self.cell = cell
        """Pixels across a cell: 2 or 4."""
        self.overlay = _overlay(np.array(list(map(luma, planes))), flows[0], cell)
        """(H, W) bool: subtitles and logos. None if there are none."""
        if self.overlay is not None:  # An overlay holds back the flow around it.
            clear = blurred(reduced(self.overlay[None]), 4 / cell, SERIAL)[0] < 0.1
            flows = [flow.reshape(2, -1).take(closest_marked(clear), axis=1) for flow in flows]
        self._flows, (_, height, width) = flows, flows[0].shape
        self._colours = np.zeros((2, height + 1, width + 1, 4), np.float32)
        self._cells = np.zeros((2, height, width, 8), np.float32)
        for side, (image, flow, estimate) in enumerate(zip(images, flows, estimates, strict=True)):
            for band, values in enumerate(image):
                self._colours[side, :-1, :-1, band] = values / len(image)
            cells = self._cells[side].transpose(2, 0, 1)
            cells[_U : _V + 1], cells[_COUNT] = flow * (1 - 2 * side), 1
            if estimate.confidence is not None:
                doubt = 1 - reduced(estimate.confidence[None])[0]
                # Noise lowers the confidence everywhere, and is no reason to blur.
                cells[_DOUBT] = np.maximum(doubt - np.median(doubt[::8, ::8]), 0) ** 2
            # What moves against its surroundings is the smaller thing, and so likely the nearer.
            apart = 1 + np.abs(flow - _surroundings(flow)).sum(axis=0) * (cell / 2)
            mismatch = np.abs(image - Sampler(images[1 - side], SERIAL).warp(flow))
            mismatch = blurred(mismatch, 2 / cell, SERIAL).mean(axis=0) + _NOISE
            cells[_FRONT], cells[_WEIGHT] = apart**0.5, np.square(apart**2 / mismatch)

    def bend(self, *neighbours: "tuple[PairMotion, float] | None") -> None:
        """Curve the paths through the pairs before and after, each with its relative duration.

        Each gives a parabola (Xu and others, 2019), and their mean is taken.
        """
        halves = [np.zeros_like(flow) for flow in self._flows]
        for side, neighbour in enumerate(neighbours):
            if neighbour:
                other, duration = neighbour
                own, outward = self._flows[side], other._flows[1 - side]
                sure = _returns(own, self._flows[1 - side]) * _returns(outward, other._flows[side])
                halves[side] = (outward / duration + own) * (sure / (1 + duration))
        for side, flow in enumerate(self._flows):
            both = halves[side] + Sampler(halves[1 - side], SERIAL).warp(flow)
            # No path turns back within the pair, so what has stopped does not overshoot.
            both *= np.minimum(np.hypot(*flow) / (np.hypot(*both) + 1e-6), 0.5)
            self._cells[side, ..., _BEND_X], self._cells[side, ..., _BEND_Y] = both

    def layers(self, at: float) -> np.ndarray:
        """(layers, h, w, 8): x and y to the first image and to the second, the weight of each, and
        the doubt. The heaviest layer comes first, and those of no weight last."""
        _, height, width, _ = self._cells.shape
        splats, time = np.zeros_like(self._cells), np.float32(at)
        _splat(self._cells, time, splats)
        for splat, cells in zip(splats, self._cells, strict=True):
            if (holes := splat[..., _COUNT] == 0).all():
                splat[:] = cells
            else:
                splat[holes] = splat.reshape(-1, 8)[closest_marked(~holes)[holes]]
        scale = max((height * width / (480 * 854)) ** 0.5, 1 / self.cell)
        offsets = np.rint(_OFFSETS * scale).astype(np.int64)
        costs = np.empty((len(offsets), height, width), np.float32)
        _compare(self._colours, splats, offsets, time, costs)
        costs = blurred(costs, 1.6 / self.cell, SERIAL) + blurred(costs / 2, 8 / self.cell, SERIAL)
        layers = np.zeros((_LAYERS, height, width, 8), np.float32)
        _merge(self._cells, splats, offsets, time, costs, layers)
        return layers


def _surroundings(planes: np.ndarray) -> np.ndarray:
    """A blur whose σ is a ninth of the frame's shorter side."""
    levels = pyramid(planes, max(int(np.log2(min(planes.shape[1:]))) - 3, 1), SERIAL)
    planes = levels.pop()
    planes = blurred(planes, min(planes.shape[1:]) / 9, SERIAL)
    for level in reversed(levels):
        planes = doubled(planes, level.shape[1:], SERIAL)
    return planes


def _returns(forward: np.ndarray, backward: np.ndarray) -> np.ndarray:
    """From 1, where the round trip closes, to 0."""
    return 1 / (1 + np.square(forward + Sampler(backward, SERIAL).warp(forward)).sum(axis=0))


def _overlay(pair: np.ndarray, flow: np.ndarray, cell: int) -> np.ndarray | None:
    """Strokes that stay as they are, while much around them moves in a way that would show."""
    moving = np.abs(flow).sum(axis=0, keepdims=True) > 1.5 / cell
    around = _surroundings(np.concatenate([flow * moving, moving]))
    one, other = detail = pair - blurred(pair, 1.5, SERIAL)
    products = halved(np.array([one * other, one * one + other * other]), SERIAL)
    shared, energy = blurred(products, 1.2, SERIAL)
    around = around if cell == 2 else doubled(around, shared.shape, SERIAL)
    still = (shared > 0.3 * energy + _STROKE**2) & (around[2] > 0.25)
    if not still.any():
        return None
    along = doubled(around[:2] / (around[2] + 1e-3), one.shape, SERIAL, float(cell))
    carried = halved(one * Sampler(detail[1:], SERIAL).warp(along), SERIAL)
    still &= blurred(carried, 1.2, SERIAL)[0] < 0.7 * shared
    near = doubled(blurred(still[None].astype("f4"), 2.0, SERIAL), one.shape, SERIAL) > 0.2
    if not near.any():
        return None
    strokes = near & (np.abs(pair[0] - pair[1]) < _UNCHANGED + 0.3 * np.minimum(*np.abs(detail)))
    overlay = blurred(strokes.astype(np.float32), 0.8, SERIAL)[0] > 0.15
    return overlay if 0 < overlay.mean() < 0.5 else None


@helper
def _ends(cell: Any, time: float) -> tuple[Any, Any, Any, Any]:
    """From where a cell is at this time, x and y to where it is in the first and second image."""
    late = time * (np.float32(1) - time)
    x, y = late * cell[_BEND_X] - time * cell[_U], late * cell[_BEND_Y] - time * cell[_V]
    return x, y, x + cell[_U], y + cell[_V]


@helper
def _within(value: Any, last: int) -> Any:
    """In this form a NaN becomes zero, and cannot lead outside an array."""
    return min(np.float32(value), np.float32(last)) if value > 0 else np.float32(0)


@helper
def _candidate(splats: np.ndarray, offsets: np.ndarray, k: int, x: int, y: int) -> Any:
    row = min(max(y + offsets[k, 1], 0), splats.shape[1] - 1)
    return read(splats, (k % 2, row, min(max(x + offsets[k, 0], 0), splats.shape[2] - 1), 0), 8)


@helper
def _colour(image: np.ndarray, side: int, x: Any, y: Any) -> Any:
    x, y = _within(x, image.shape[2] - 2), _within(y, image.shape[1] - 2)
    left, top = int(x), int(y)
    upper, lower = read(image, (side, top, left, 0), 8), read(image, (side, top + 1, left, 0), 8)
    both = upper + (lower - upper) * (y - np.float32(top))
    return pick(both, 0, 1, 4) + (pick(both, 4, 1, 4) - pick(both, 0, 1, 4)) * (
        x - np.float32(left)
    )


@helper
def _shown(cells: np.ndarray, side: int, x: Any, y: Any, vector: Any) -> Any:
    """How likely an image shows, at (x, y), the surface that has this motion."""
    column, row = _within(x, cells.shape[2] - 1), _within(y, cells.shape[1] - 1)
    miss = read(cells, (side, int(row + 0.5), int(column + 0.5), 0), 8) - vector
    inside = max(1 - abs(x - column) - abs(y - row), 1e-3)
    return inside * (0.1 + 8 / (8 + miss[_U] * miss[_U] + miss[_V] * miss[_V]))


@kernel
def _splat(cells: np.ndarray, time: float, out: np.ndarray) -> None:
    """Each image's cells at the time, as weighted means. Where none lands, all values are 0."""
    for side, y, x in np.ndindex(cells.shape[:3]):
        cell = read(cells, (side, y, x, 0), 8)
        ends = _ends(cell, time)
        to_x, to_y = (x - ends[2], y - ends[3]) if side else (x - ends[0], y - ends[1])
        if -1 < to_x < cells.shape[2] and -1 < to_y < cells.shape[1]:
            for row in range(int(to_y), min(int(to_y + 2), cells.shape[1])):
                for column in range(int(to_x), min(int(to_x + 2), cells.shape[2])):
                    weight = (1 - abs(to_y - row)) * (1 - abs(to_x - column)) * cell[_WEIGHT]
                    place = side, row, column, 0
                    write(out, place, read(out, place, 8) + cell * weight)
    for side, y, x in np.ndindex(cells.shape[:3]):
        sums = read(out, (side, y, x, 0), 8)
        write(out, (side, y, x, 0), sums / max(sums[_COUNT], 1e-20))


@kernel
def _compare(
    colours: np.ndarray, splats: np.ndarray, offsets: np.ndarray, time: float, costs: np.ndarray
) -> None:
    """How much the images differ along each candidate's path."""
    for y, x in np.ndindex(costs.shape[1:]):
        own = read(splats, (0, y, x, 0), 8)
        for k in range(len(offsets)):
            cell = _candidate(splats, offsets, k, x, y)
            if k and abs(cell[_U] - own[_U]) + abs(cell[_V] - own[_V]) < _SAME:
                costs[k, y, x] = costs[0, y, x]
            else:
                a, b, c, d = _ends(cell, time)
                change = _colour(colours, 0, x + a, y + b) - _colour(colours, 1, x + c, y + d)
                costs[k, y, x] = total(abs(change))


@kernel
def _merge(
    cells: np.ndarray,
    splats: np.ndarray,
    offsets: np.ndarray,
    time: float,
    costs: np.ndarray,
    out: np.ndarray,
) -> None:
    """Weigh the candidates, and join those that are nearly equal, heaviest first."""
    weights, found = np.empty(len(offsets), np.float32), np.empty((len(offsets), 8), np.float32)
    for y, x in np.ndindex(costs.shape[1:]):
        for k in range(len(offsets)):
            write(found, (k, 0), _candidate(splats, offsets, k, x, y))
            cost = costs[k, y, x] + np.float32(_NOISE / 2 + _BORROWED * (k > 1))
            weights[k] = found[k, _FRONT] / (cost * cost * cost)
        whole = weights.sum()
        for layer in range(len(out)):
            best = weights.argmax()
            if layer and weights[best] <= 0.01 * whole:
                break
            leader = read(found, (best, 0), 8)
            sums, weight = leader * 0, np.float32(0)
            for k in range(len(offsets)):
                cell = read(found, (k, 0), 8)
                if abs(cell[_U] - leader[_U]) + abs(cell[_V] - leader[_V]) < _MERGED:
                    sums, weight, weights[k] = sums + cell * weights[k], weight + weights[k], 0
            cell = sums / weight
            a, b, c, d = _ends(cell, time)
            first = _shown(cells, 0, x + a, y + b, cell) * (1 - time)
            second = _shown(cells, 1, x + c, y + d, cell) * time
            share, values = weight / (whole * (first + second)), out[layer, y, x]
            values[0], values[1], values[2], values[3] = a, b, c, d
            values[4], values[5], values[6] = first * share, second * share, cell[_DOUBT]
