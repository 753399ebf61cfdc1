"""Deciding which of the oracle's taps to believe."""

from typing import Any, NamedTuple

import numpy as np

from flowkit.filterflow.descriptors import Descriptors, descriptor_at, tap_cost
from flowkit.filterflow.jit import Workers, helper, kernel
from flowkit.filterflow.oracle import Taps, TwoWays
from flowkit.filterflow.planes import closest_marked

_ROUND_TRIP = 2
"""The squared distance by which the reverse tap may miss home."""
_PROBES = ((0, 4), (4, 0), (3, 3), (3, -3))
_LINK = 3
"""Neighbouring taps that differ by no more than this belong to one island."""
_CONTINENT = 250.0
"""An island with this much evidence is believed outright."""
_LEAST_EVIDENCE, _SURPRISE_PIXELS, _LEAVING_FACTOR = 3.0, 10.0, 3.0


class Matches(NamedTuple):
    """On the grid of the oracle's seeds."""

    flow: np.ndarray
    """(2, rows, columns), sub-pixel."""
    weights: np.ndarray
    """From 0, for a tap that is not believed, to 1."""
    stride: int

    def believed(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The (n, 2) positions x, y in the first image and in the second, and the weights."""
        rows, columns = np.nonzero(self.weights)
        sources = np.stack([columns, rows], axis=1) * self.stride + self.stride // 2
        return sources, sources + self.flow[:, rows, columns].T, self.weights[rows, columns]


def reliable_matches(level: TwoWays, workers: Workers) -> Matches:
    """Keep taps that survive the round trip, stand out from nearby ones, and have company."""
    shape = level.forward.costs.shape
    flow, quality = np.empty((2, *shape), np.float32), np.empty(shape, np.float32)
    workers.run(_settle, shape[0], *level, flow, quality)
    weights = quality**0.7 * _plausibility(level.forward, quality, level.second)
    return Matches(flow, weights, level.forward.stride)


def _plausibility(taps: Taps, quality: np.ndarray, there: Descriptors) -> np.ndarray:
    """The further an island's motion is from the nearest continent's, the more evidence it needs.

    Wrong matches gather where the true one has left the image, so there it needs more still.
    """
    island, evidence = _islands(taps.offsets, quality)
    continent = evidence >= min(_CONTINENT, max(evidence.max(), 1e-9))
    closest = closest_marked(continent[island])
    needed = _needed_evidence(taps, quality, island, closest, len(evidence), *there[2:])
    needed = np.clip(needed / np.maximum(evidence, 1e-9), 1e-9, _CONTINENT)
    belief = np.where(continent & (evidence > 0), 1, np.clip(evidence / needed - 1, 0, 1))
    return belief.astype(np.float32)[island]


@helper
def _clamped_cost(own: Any, there: Descriptors, y: int, x: int) -> int:
    return tap_cost(own, there, min(max(y, 0), there.height - 1), min(max(x, 0), there.width - 1))


@helper
def _vertex(before: int, at: int, after: int) -> float:
    # Cost grows with the distance from the true position, so an exact match stays where it is.
    reach = min(2 * at / max(before + after, 1), 0.5)
    return min(max(0.5 * (before - after) / max(before + after - 2 * at, 1), -reach), reach)


@kernel
def _settle(
    here: Descriptors,
    there: Descriptors,
    taps: Taps,
    reverse: Taps,
    flow: np.ndarray,
    quality: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Each tap's sub-pixel position, and by how much it beats taps a few pixels away."""
    stride, (rows, columns) = taps.stride, reverse.costs.shape
    for i in range(start, stop):
        for j in range(taps.costs.shape[1]):
            u, v, cost = taps.offsets[i, j, 0], taps.offsets[i, j, 1], taps.costs[i, j]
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
            left, right = tap_cost(own, there, y, x - 1), tap_cost(own, there, y, x + 1)
            up, down = tap_cost(own, there, y - 1, x), tap_cost(own, there, y + 1, x)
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
def _islands(offsets: np.ndarray, quality: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the connected patches of similar taps from 1, and total each one's quality."""
    rows, columns = quality.shape
    island = np.zeros((rows, columns), np.int32)
    evidence = np.zeros(rows * columns + 1, np.float32)
    waiting = np.empty((rows * columns, 2), np.int32)
    count = 0
    for seed_i in range(rows):
        for seed_j in range(columns):
            if island[seed_i, seed_j] or quality[seed_i, seed_j] == 0:
                continue
            count += 1
            island[seed_i, seed_j], waiting[0, 0], waiting[0, 1], size = count, seed_i, seed_j, 1
            while size:
                size -= 1
                i, j = np.int64(waiting[size, 0]), np.int64(waiting[size, 1])
                evidence[count] += quality[i, j]
                for y, x in ((i - 1, j), (i + 1, j), (i, j - 1), (i, j + 1)):
                    if not (0 <= y < rows and 0 <= x < columns) or island[y, x]:
                        continue
                    step = abs(offsets[y, x, 0] - offsets[i, j, 0])
                    step += abs(offsets[y, x, 1] - offsets[i, j, 1])
                    if step <= _LINK and quality[y, x] > 0:
                        island[y, x], waiting[size, 0], waiting[size, 1] = count, y, x
                        size += 1
    return island, evidence[: count + 1]


@kernel
def _needed_evidence(
    taps: Taps,
    quality: np.ndarray,
    island: np.ndarray,
    closest: np.ndarray,
    count: int,
    height: int,
    width: int,
) -> np.ndarray:
    """For each island, the sum over its taps of their quality times what they need."""
    needed, offsets = np.zeros(count), taps.offsets.reshape(-1, 2)
    for i in range(island.shape[0]):
        for j in range(island.shape[1]):
            u, v = offsets[closest[i, j], 0], offsets[closest[i, j], 1]
            surprise = np.sqrt((u - taps.offsets[i, j, 0]) ** 2 + (v - taps.offsets[i, j, 1]) ** 2)
            stays = 0 <= j * taps.stride + u < width and 0 <= i * taps.stride + v < height
            need = _LEAST_EVIDENCE * (1 + surprise / _SURPRISE_PIXELS)
            needed[island[i, j]] += quality[i, j] * need * (1 if stays else _LEAVING_FACTOR)
    return needed
