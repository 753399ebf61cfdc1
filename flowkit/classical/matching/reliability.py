"""Deciding which of PatchMatch's offsets are reliable matches."""

from typing import Any, NamedTuple

import numpy as np

from flowkit.classical.matching.descriptors import Descriptors, descriptor_at, matching_cost
from flowkit.classical.matching.patchmatch import MatchLevel, OffsetGrid
from flowkit.imageops.jit import helper, kernel
from flowkit.imageops.planes import closest_marked
from flowkit.imageops.workers import Workers

_ROUND_TRIP = 5
"""Square pixels by which the reverse offset may miss home, since seeds lie 3 pixels apart."""
_PROBES = ((0, 4), (4, 0), (3, 3), (3, -3))
"""Pixels (y, x) to a match's rivals: just past a cell, in four directions."""
_LINK = 5
"""Pixels. Neighbouring offsets that differ by no more belong to one component."""
_TRUSTED_SCORE = 250.0
"""A sum of qualities, about 50×50 pixels' worth, that chance does not reach."""
_LEAST_SCORE, _SURPRISE_PIXELS, _LEAVING_FACTOR = 4.5, 10.0, 3.0
"""The sum that a component needs, the pixels of unexpected motion that add as much again, and the
factor where the expected match has left the image."""


class Matches(NamedTuple):
    """On the grid of PatchMatch's seeds."""

    flow: np.ndarray
    """(2, rows, columns), sub-pixel."""
    weights: np.ndarray
    """From 0, for a rejected match, to 1."""
    stride: int

    def match_score(self) -> float:
        """From 0, with no match, to 1, where every seed has a distinct one."""
        return float(self.weights.mean())

    def distinctness(self) -> float:
        """The mean weight of the reliable matches."""
        return float(self.weights.sum()) / max(int(np.count_nonzero(self.weights)), 1)

    def seeds(self) -> tuple[np.ndarray, np.ndarray]:
        """The seeds' y, as a column, and their x."""
        y, x = (np.arange(count) * self.stride + self.stride // 2 for count in self.weights.shape)
        return y[:, None], x

    def points(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The (n, 2) positions x, y in the first image and in the second, and the weights."""
        rows, columns = np.nonzero(self.weights)
        sources = np.stack([columns, rows], axis=1) * self.stride + self.stride // 2
        return sources, sources + self.flow[:, rows, columns].T, self.weights[rows, columns]


def reliable_matches(level: MatchLevel, workers: Workers) -> Matches:
    """Keep offsets that survive the round trip, stand out from nearby ones, and have company."""
    shape = level.forward.costs.shape
    flow, quality = np.empty((2, *shape), np.float32), np.empty(shape, np.float32)
    workers.run(_subpixel_quality, shape[0], *level, flow, quality)
    weights = quality**0.7 * _plausibility(level.forward, quality, level.second)
    return Matches(flow, weights, level.forward.stride)


def _plausibility(grid: OffsetGrid, quality: np.ndarray, there: Descriptors) -> np.ndarray:
    """A component needs a higher score the further its motion is from the nearest trusted one's.

    Wrong matches gather where the true one has left the image, so there it needs more still.
    """
    component, match_score = np.zeros(quality.shape, np.int32), np.zeros(quality.size + 1, "f4")
    match_score = match_score[: _components(grid.offsets, quality, component, match_score) + 1]
    trusted = match_score >= min(_TRUSTED_SCORE, max(match_score.max(), 1e-9))
    closest = closest_marked(trusted[component])
    _needed_score(grid, quality, component, closest, *there[2:], needed := np.zeros(len(trusted)))
    needed = np.clip(needed / np.maximum(match_score, 1e-9), 1e-9, _TRUSTED_SCORE)
    plausibility = np.where(trusted & (match_score > 0), 1, np.clip(match_score / needed - 1, 0, 1))
    return plausibility.astype(np.float32)[component]


@helper
def _clamped_cost(own: Any, there: Descriptors, y: int, x: int) -> int:
    return matching_cost(
        own, there, min(max(y, 0), there.height - 1), min(max(x, 0), there.width - 1)
    )


@helper
def _vertex(before: int, at: int, after: int) -> float:
    # Cost grows with the distance from the true position, so an exact match stays where it is.
    limit = min(2 * at / max(before + after, 1), 0.5)
    return min(max(0.5 * (before - after) / max(before + after - 2 * at, 1), -limit), limit)


@kernel
def _subpixel_quality(
    here: Descriptors,
    there: Descriptors,
    grid: OffsetGrid,
    reverse: OffsetGrid,
    flow: np.ndarray,
    quality: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Each offset's sub-pixel position, and by how much it beats offsets a few pixels away."""
    stride, (rows, columns) = grid.stride, reverse.costs.shape
    for i in range(start, stop):
        for j in range(grid.costs.shape[1]):
            u, v, cost = grid.offsets[i, j, 0], grid.offsets[i, j, 1], grid.costs[i, j]
            flow[0, i, j], flow[1, i, j], quality[i, j] = u, v, 0
            y, x = i * stride + stride // 2 + v, j * stride + stride // 2 + u
            row, column = min(y // stride, rows - 1), min(x // stride, columns - 1)
            miss_u, miss_v = (
                u + reverse.offsets[row, column, 0],
                v + reverse.offsets[row, column, 1],
            )
            inside = 0 < x < there.width - 1 and 0 < y < there.height - 1
            if miss_u**2 + miss_v**2 > _ROUND_TRIP or not inside:
                continue
            own = descriptor_at(here, y - v, x - u)
            left, right = matching_cost(own, there, y, x - 1), matching_cost(own, there, y, x + 1)
            up, down = matching_cost(own, there, y - 1, x), matching_cost(own, there, y + 1, x)
            flow[0, i, j] += _vertex(left, cost, right)
            flow[1, i, j] += _vertex(up, cost, down)
            weakest, summed = 1 << 30, 0
            for dy, dx in _PROBES:
                rivals = _clamped_cost(own, there, y + dy, x + dx)
                rivals += _clamped_cost(own, there, y - dy, x - dx)
                weakest, summed = min(weakest, rivals), summed + rivals
            rival = (weakest + summed / len(_PROBES)) / 4
            margin = np.log(np.float32((rival + 100) / (cost + 100)))
            quality[i, j] = min(max((margin - 0.1) / 0.8, 0), 1)


@kernel
def _components(
    offsets: np.ndarray, quality: np.ndarray, component: np.ndarray, match_score: np.ndarray
) -> int:
    """Number the connected patches of similar offsets from 1, and total each one's quality."""
    rows, columns = quality.shape
    waiting = np.empty((rows * columns, 2), np.int32)
    count = 0
    for seed_i in range(rows):
        for seed_j in range(columns):
            if component[seed_i, seed_j] or quality[seed_i, seed_j] == 0:
                continue
            count += 1
            component[seed_i, seed_j], waiting[0, 0], waiting[0, 1], size = count, seed_i, seed_j, 1
            while size:
                size -= 1
                i, j = np.int64(waiting[size, 0]), np.int64(waiting[size, 1])
                match_score[count] += quality[i, j]
                for y, x in ((i - 1, j), (i + 1, j), (i, j - 1), (i, j + 1)):
                    if not (0 <= y < rows and 0 <= x < columns) or component[y, x]:
                        continue
                    step = abs(offsets[y, x, 0] - offsets[i, j, 0])
                    step += abs(offsets[y, x, 1] - offsets[i, j, 1])
                    if step <= _LINK and quality[y, x] > 0:
                        component[y, x], waiting[size, 0], waiting[size, 1] = count, y, x
                        size += 1
    return count


@kernel
def _needed_score(
    grid: OffsetGrid,
    quality: np.ndarray,
    component: np.ndarray,
    closest: np.ndarray,
    height: int,
    width: int,
    needed: np.ndarray,
) -> None:
    """For each component, the sum over its matches of their quality times what they need."""
    offsets = grid.offsets.reshape(-1, 2)
    for i in range(component.shape[0]):
        for j in range(component.shape[1]):
            u, v = offsets[closest[i, j], 0], offsets[closest[i, j], 1]
            surprise = np.sqrt((u - grid.offsets[i, j, 0]) ** 2 + (v - grid.offsets[i, j, 1]) ** 2)
            stays = 0 <= j * grid.stride + u < width and 0 <= i * grid.stride + v < height
            need = _LEAST_SCORE * (1 + surprise / _SURPRISE_PIXELS)
            needed[component[i, j]] += quality[i, j] * need * (1 if stays else _LEAVING_FACTOR)
