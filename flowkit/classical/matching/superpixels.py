"""SLIC superpixels (Achanta and others, 2012), and the geodesic distances between them."""

from typing import NamedTuple

import numpy as np

from flowkit.imageops.jit import kernel
from flowkit.imageops.simd import LANES, least, load, ramp, read, spread, store, where
from flowkit.imageops.workers import Workers

_COMPACTNESS = 0.08
"""The colour difference that counts as much as one cell's width."""
_COLOUR_LENGTH, _EDGE_LENGTH, _CONTRAST_POWER = 25.0, 15.0, 1.4
"""Cells that a unit of difference in mean colour, and across the border, adds to a distance. The
power lets one strong edge outweigh many faint ones."""
_MOST_TOUCHING = 16
"""Neighbours that are stored. A compact superpixel has about six."""
_MOST_VISITS = 1500
"""Bounds each search, which would otherwise cross the whole of an image with few matches."""


class Superpixels(NamedTuple):
    """Superpixel k grew from cell k, in row order, of a square grid."""

    labels: np.ndarray
    grid: tuple[int, int]
    centres: np.ndarray
    """(count, 5): x, y and three colours."""
    touching: np.ndarray
    """(count, 16): the superpixels that each one borders, then -1."""
    lengths: np.ndarray
    """(count, 16): how far away those are, in cells; a change of colour adds to it."""


def slic(image: np.ndarray, size: int, rounds: int, workers: Workers) -> Superpixels:
    """Local k-means in colour and position (SLIC), from a grid of `size`-pixel cells."""
    image = _opponent_colours(image)
    _, height, width = image.shape
    rows, columns = -(-height // size), -(-width // size)
    y, x = np.arange(height, dtype=np.int32), np.arange(width, dtype=np.int32)
    labels = y[:, None] // size * columns + x // size
    centres = np.zeros((rows * columns, 5), np.float32)
    _recentre(image, labels, np.zeros((len(centres), 6), np.float32), centres)
    for _ in range(rounds):
        cells = centres.reshape(rows, columns, 5)
        workers.run(_assign, height, image, cells, size, (_COMPACTNESS / size) ** 2, labels)
        _recentre(image, labels, np.zeros((len(centres), 6), np.float32), centres)

    touching = np.full((len(centres), _MOST_TOUCHING), -1, np.int32)
    lengths = np.zeros(touching.shape, np.float32)
    _borders(image, labels, centres, size, np.zeros_like(lengths), touching, lengths)
    return Superpixels(labels, (rows, columns), centres, touching, lengths)


def nearest_among(
    superpixels: Superpixels, wanted: np.ndarray, count: int, workers: Workers
) -> tuple[np.ndarray, np.ndarray]:
    """For each superpixel, the `count` closest that are `wanted`, and their distances.

    A list that comes up short is filled with the superpixel itself, at an infinite distance.
    """
    found = np.repeat(np.arange(len(wanted), dtype=np.int32)[:, None], count, axis=1)
    distances = np.full(found.shape, np.inf, np.float32)
    arguments = superpixels.touching, superpixels.lengths, wanted, found, distances
    workers.run(_nearest, len(wanted), *arguments, pieces=8)
    return found, distances


def _opponent_colours(image: np.ndarray) -> np.ndarray:
    if len(image) == 1:
        return image
    red, green, blue = image
    return np.stack([(red + green + blue) / 3, 2 * (red - green), 2 * blue - red - green])


@kernel
def _assign(
    image: np.ndarray,
    cells: np.ndarray,
    size: int,
    compactness: float,
    labels: np.ndarray,
    start: int,
    stop: int,
) -> None:
    channels, _, width = image.shape
    rows, columns, _ = cells.shape
    for y in range(start, stop):
        for x in range(0, width, LANES):
            xs = ramp(np.float32, LANES) + x
            best, label = spread(1e30, np.float32, LANES), spread(0, np.int32, LANES)
            c0, c1 = load(image, (0, y, x)), load(image, (channels // 2, y, x))
            c2 = load(image, (channels - 1, y, x))
            for i in range(max(y // size - 1, 0), min(y // size + 2, rows)):
                for j in range(max(x // size - 1, 0), min((x + LANES - 1) // size + 2, columns)):
                    dx, dy = xs - cells[i, j, 0], np.float32(y) - cells[i, j, 1]
                    d0, d1, d2 = c0 - cells[i, j, 2], c1 - cells[i, j, 3], c2 - cells[i, j, 4]
                    distance = (dx * dx + dy * dy) * compactness + d0 * d0 + d1 * d1 + d2 * d2
                    closer = (distance < best) & (xs >= (j - 1) * size) & (xs < (j + 2) * size)
                    best = where(closer, distance, best)
                    label = where(closer, i * columns + j, label)
            store(labels, (y, x), label)


@kernel
def _recentre(image: np.ndarray, labels: np.ndarray, sums: np.ndarray, centres: np.ndarray) -> None:
    channels, height, width = image.shape
    for y in range(height):
        for x in range(width):
            k = np.uint32(labels[y, x])
            sums[k, 0] += np.float32(x)
            sums[k, 1] += np.float32(y)
            sums[k, 2] += image[0, y, x]
            sums[k, 3] += image[np.uint32(channels // 2), y, x]
            sums[k, 4] += image[np.uint32(channels - 1), y, x]
            sums[k, 5] += np.float32(1)
    for index in range(len(centres)):
        if sums[index, 5] > 0:
            for c in range(5):
                centres[index, c] = sums[index, c] / sums[index, 5]


@kernel
def _borders(
    image: np.ndarray,
    labels: np.ndarray,
    centres: np.ndarray,
    size: int,
    pixels: np.ndarray,
    touching: np.ndarray,
    lengths: np.ndarray,
) -> None:
    """Which superpixels touch, and how far apart they are in place, in colour and at the border."""
    (channels, height, width), edges = image.shape, lengths  # At first, the mean change across it.
    for y in range(height):
        for x in range(width):
            for next_y, next_x in ((min(y + 1, height - 1), x), (y, min(x + 1, width - 1))):
                one, other = labels[y, x], labels[next_y, next_x]
                if one == other:
                    continue
                change = np.float32(0)
                for c in range(channels):
                    change += (image[c, y, x] - image[c, next_y, next_x]) ** 2
                for own, beside in ((np.uint32(one), other), (np.uint32(other), one)):
                    for k in range(_MOST_TOUCHING):
                        if touching[own, k] == beside or touching[own, k] < 0:
                            touching[own, k] = beside
                            pixels[own, k] += np.float32(1)
                            edges[own, k] += (np.sqrt(change) - edges[own, k]) / pixels[own, k]
                            break
    for index in range(len(centres)):
        for slot in range(_MOST_TOUCHING):
            near, colour = touching[index, slot], np.float32(0)
            if near < 0:
                break
            for c in range(2, 2 + channels):
                colour += (centres[index, c] - centres[near, c]) ** 2
            dx, dy = centres[index, 0] - centres[near, 0], centres[index, 1] - centres[near, 1]
            contrast = _COLOUR_LENGTH * np.sqrt(colour) + _EDGE_LENGTH * edges[index, slot]
            power = np.float32(contrast) ** np.float32(_CONTRAST_POWER)
            lengths[index, slot] = np.sqrt(dx * dx + dy * dy) / size + power


@kernel
def _nearest(
    touching: np.ndarray,
    lengths: np.ndarray,
    wanted: np.ndarray,
    found: np.ndarray,
    distances: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Dijkstra's search. A key is the distance, in 256ths, above the superpixel's number.

    The frontier is short, so scanning it for the least key beats a heap, whose branches are random.
    """
    settled, nothing = _MOST_VISITS * _MOST_TOUCHING + LANES, 1 << 62  # A spare slot, and a key.
    frontier, slots = np.empty(settled + 1, np.int64), np.empty((len(wanted), 2), np.int64)
    frontier[:], slots[:] = nothing, -1  # Each one's slot, and the source that it is valid for.
    for source in range(start, stop):
        frontier[0], slots[source, 1] = source, source
        slots[source, 0], size, held, visits = 0, 1, 0, 0
        while size and held < found.shape[1] and visits < _MOST_VISITS:
            keys = read(frontier, (0,), LANES)
            for at in range(LANES, size, LANES):
                keys = min(keys, read(frontier, (at,), LANES))
            node, distance = np.uint32(least(keys)), least(keys) >> 32
            size, visits = size - 1, visits + 1
            hole, last = np.uint64(slots[node, 0]), frontier[np.uint64(size)]
            frontier[hole], slots[np.uint32(last), 0] = last, hole
            frontier[np.uint64(size)], slots[node, 0] = nothing, settled
            if wanted[node]:
                found[source, held], distances[source, held] = node, distance / 256
                held += 1
            for k in range(_MOST_TOUCHING):
                if touching[node, k] < 0:
                    break
                beside = np.uint32(touching[node, k])
                key = (distance + np.int64(lengths[node, k] * np.float32(256))) << 32 | beside
                fresh = slots[beside, 1] != source
                slot = np.uint64(slots[beside, 0] + fresh * (size - slots[beside, 0]))
                frontier[slot], size = min(frontier[slot], key), size + fresh
                slots[beside, 0], slots[beside, 1] = slot, source
        frontier[:size] = nothing
