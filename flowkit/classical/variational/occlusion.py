"""Which pixels of the first image the second does not show."""

import numpy as np

from flowkit.imageops.jit import kernel
from flowkit.imageops.planes import blurred
from flowkit.imageops.simd import LANES, load, spread, store
from flowkit.imageops.workers import Workers

_SAME_SURFACE = 2.0
"""Pixels that land together, with flows closer than this, are one surface shrinking."""


def mismatch(first: np.ndarray, warped: np.ndarray, workers: Workers) -> np.ndarray:
    """(H, W): the local mean difference between two sets of planes."""
    out = np.empty((1, *first.shape[1:]), np.float32)
    workers.run(_difference, first.shape[1], first, warped, out, least=48)
    return blurred(out, 1.0, workers)[0]


def occluded(flow: np.ndarray, mismatches: np.ndarray, workers: Workers) -> np.ndarray:
    """Pixels that leave the image, or land where a pixel of another surface fits better."""
    height = len(mismatches)
    targets, owners = np.empty(mismatches.shape, np.int32), np.full(mismatches.size, -1, np.int32)
    out = np.empty(mismatches.shape, np.bool_)
    workers.run(_land, height, flow, targets, least=48)
    _claim(targets.ravel(), mismatches.ravel(), owners)
    arguments = flow.reshape(2, -1), targets.ravel(), owners, out.ravel()
    workers.run(_displaced, out.size, *arguments, least=1 << 15)
    return out


@kernel
def _difference(
    first: np.ndarray, warped: np.ndarray, out: np.ndarray, start: int, stop: int
) -> None:
    for y in range(start, stop):
        for x in range(0, first.shape[2], LANES):
            apart = spread(0, np.float32, LANES)
            for c in range(len(first)):
                apart += abs(load(first, (c, y, x)) - load(warped, (c, y, x)))
            store(out, (0, y, x), apart * (1 / len(first)))


@kernel
def _land(flow: np.ndarray, targets: np.ndarray, start: int, stop: int) -> None:
    height, width = targets.shape
    for y in range(start, stop):
        us, vs, row = flow[0, y], flow[1, y], targets[y]
        for x in range(width):
            to_x, to_y = x + us[x] + 0.5, y + vs[x] + 0.5
            inside = (to_x >= 0) & (to_x < width) & (to_y >= 0) & (to_y < height)
            row[x] = np.int32(to_y) * width + np.int32(to_x) if inside else -1


@kernel
def _claim(targets: np.ndarray, mismatches: np.ndarray, owners: np.ndarray) -> None:
    for pixel in range(len(targets)):
        if targets[pixel] >= 0:
            target = np.uint32(targets[pixel])
            if owners[target] < 0 or mismatches[pixel] < mismatches[np.uint32(owners[target])]:
                owners[target] = pixel


@kernel
def _displaced(
    flow: np.ndarray,
    targets: np.ndarray,
    owners: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    for pixel in range(np.uint64(start), np.uint64(stop)):
        if targets[pixel] < 0:
            out[pixel] = True
        else:
            owner = np.uint32(owners[np.uint32(targets[pixel])])
            apart = abs(flow[0, owner] - flow[0, pixel]) + abs(flow[1, owner] - flow[1, pixel])
            out[pixel] = apart > _SAME_SURFACE
