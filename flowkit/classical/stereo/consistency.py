"""Which disparities are consistent, and which pixels the other camera cannot see."""

import numpy as np

from flowkit.imageops.jit import kernel
from flowkit.imageops.workers import Workers

_SMOOTH_STEP = 1.0
"""Pixels of disparity between neighbours. A larger step is the edge of a surface."""
_OUT_OF_VIEW = 99
"""Pixels: a disagreement that fails any check."""


def disagreement(own: np.ndarray, other: np.ndarray, is_left: bool, workers: Workers) -> np.ndarray:
    """The left–right check: how far each disparity is from the other view's, at its match."""
    out = np.empty_like(own)
    workers.run(_disagreement, len(own), own, other, -1 if is_left else 1, out, least=48)
    return out


def drop_speckles(disparity: np.ndarray, kept: np.ndarray, size: int) -> None:
    """Clear the connected patches of `kept`, of smooth disparity, that are smaller than `size`."""
    _drop_speckles(disparity.ravel(), kept.ravel(), disparity.shape[1], size)


def occluded(disparity: np.ndarray, is_left: bool, workers: Workers) -> np.ndarray:
    """Pixels that land outside the other image, or behind a nearer surface."""
    if not is_left:
        return _mirrored(occluded(_mirrored(disparity), True, workers))
    out = np.empty(disparity.shape, np.bool_)
    workers.run(_occluded, len(disparity), disparity, out, least=48)
    return out


def backgrounds(
    disparity: np.ndarray, known: np.ndarray, is_left: bool, workers: Workers
) -> np.ndarray:
    """In gaps that a nearer surface hides, the disparity on their far side; elsewhere inf."""
    if not is_left:
        return _mirrored(backgrounds(_mirrored(disparity), _mirrored(known), True, workers))
    out = np.empty_like(disparity)
    workers.run(_backgrounds, len(disparity), disparity, known, out, least=48)
    return out


def _mirrored(plane: np.ndarray) -> np.ndarray:
    """In a mirror, the right view is a left one."""
    return plane[:, ::-1].copy()


@kernel
def _disagreement(
    own: np.ndarray, other: np.ndarray, sign: int, out: np.ndarray, start: int, stop: int
) -> None:
    width = own.shape[1]
    for y in range(start, stop):
        for x in range(width):
            to_x = x + sign * own[y, x] + 0.5
            in_view = 0 <= to_x < width
            out[y, x] = abs(other[y, np.uint32(to_x)] - own[y, x]) if in_view else _OUT_OF_VIEW


@kernel
def _drop_speckles(disparity: np.ndarray, agreed: np.ndarray, width: int, least: int) -> None:
    """A flood fill that stops as soon as its patch is large enough, or meets one that is."""
    large = np.zeros(len(agreed), np.bool_)
    patch = np.empty(least + 4, np.int64)
    for seed in range(len(agreed)):
        if not agreed[seed] or large[seed]:
            continue
        patch[0], agreed[seed], size, done, keep = seed, False, 1, 0, False
        while done < size and not keep:
            pixel = patch[done]
            done += 1
            x = np.uint32(pixel) % np.uint32(width)
            for step in (-1 if x else 0, -width, 1 if x < width - 1 else 0, width):
                beside = np.uint64(pixel + step)
                if beside >= len(agreed) or not agreed[beside]:
                    continue
                if abs(disparity[beside] - disparity[np.uint64(pixel)]) <= _SMOOTH_STEP:
                    keep = large[beside]
                    if keep:
                        break
                    patch[size], agreed[beside] = beside, False
                    size += 1
            keep |= size >= least
        if keep:
            for k in range(size):
                agreed[np.uint64(patch[k])] = large[np.uint64(patch[k])] = True


@kernel
def _occluded(disparity: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    width = disparity.shape[1]
    for y in range(start, stop):
        leftmost = np.inf
        for x in range(width - 1, -1, -1):
            to_x = x - disparity[y, x]
            out[y, x] = to_x > leftmost or not -0.5 <= to_x <= width - 0.5
            leftmost = min(leftmost, to_x)


@kernel
def _backgrounds(
    disparity: np.ndarray, known: np.ndarray, out: np.ndarray, start: int, stop: int
) -> None:
    width = disparity.shape[1]
    for y in range(start, stop):
        far = np.float32(np.inf)
        for x in range(width):
            far = disparity[y, x] if known[y, x] else far
            out[y, x] = far
        near, leftmost = -np.inf, np.inf
        for x in range(width - 1, -1, -1):
            if known[y, x]:
                near, leftmost = disparity[y, x], min(leftmost, x - disparity[y, x])
            if known[y, x] or near < out[y, x] + 2 or x - out[y, x] < leftmost - 2:
                out[y, x] = np.inf
