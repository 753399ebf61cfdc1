"""Blurring and resizing (C, H, W) float32 planes."""

from functools import lru_cache
from typing import Any

import numpy as np

from flowkit.core.normalisation.extremes import sorted_values
from flowkit.core.normalisation.planes import Planes, normalised
from flowkit.imageops.jit import kernel
from flowkit.imageops.simd import LANES, join, load, pick, read, store, weave, write
from flowkit.imageops.workers import Workers

_PIXELS_IN_CACHE = 4096


def planes_of(
    first: np.ndarray, second: np.ndarray, workers: Workers, ignore: np.ndarray | None = None
) -> Planes:
    """A checked pair as planes that span [0, 1]."""

    def look_up(table: np.ndarray, planes: np.ndarray) -> np.ndarray:
        pixels = planes.transpose(1, 2, 0)
        if pixels.dtype != np.uint8:
            return table.take(planes)
        out = np.empty(planes.shape, np.float32)
        # One kind of array, so that nothing is compiled twice.
        flat = np.ascontiguousarray(pixels).reshape(-1)
        flat.flags.writeable = False
        _look_up(table, flat, out.reshape(len(out), -1))
        return out

    def sort(pixels: np.ndarray) -> np.ndarray:
        if pixels.dtype != np.uint8 or min(pixels.strides) < 0:
            return sorted_values(pixels)
        # Its memory as one row, since each layout of array would be compiled anew.
        span = 1 + sum((n - 1) * step for n, step in zip(pixels.shape, pixels.strides, strict=True))
        memory = np.lib.stride_tricks.as_strided(pixels, (span,), (1,), writeable=False)
        out = np.empty(pixels.size, np.uint8)
        _counting_sort(memory, pixels.shape, pixels.strides, np.zeros((3, 256), np.int32), out)
        return out

    return normalised(first, second, ignore, both=workers.both, look_up=look_up, sort=sort)


def interleaved(flow: np.ndarray, workers: Workers) -> np.ndarray:
    """(2, H, W) flow as (H, W, 2)."""
    out = np.empty((*flow.shape[1:], 2), np.float32)
    workers.run(_interleave, len(out), flow, out.reshape(len(out), -1), least=48)
    return out


@lru_cache
def gaussian_taps(sigma: float, reach: float = 2.3) -> np.ndarray:
    """`reach` is the radius, in sigmas."""
    radius = max(1, round(reach * sigma))
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return (taps / taps.sum()).astype(np.float32)


def blurred(planes: np.ndarray, sigma: float, workers: Workers, reach: float = 2.3) -> np.ndarray:
    out = np.empty_like(planes)
    workers.run(_blur, planes.shape[1], planes, gaussian_taps(sigma, reach), out, least=48)
    return out


def halved(planes: np.ndarray, workers: Workers) -> np.ndarray:
    """Half the size, rounded up. Pixel x of the result is centred on 2x + ½."""
    channels, height, width = planes.shape
    out = np.empty((channels, (height + 1) // 2, (width + 1) // 2), np.float32)
    workers.run(_halve, out.shape[1], planes, out, least=48)
    return out


def pyramid(planes: np.ndarray, levels: int, workers: Workers) -> list[np.ndarray]:
    """The planes and their halvings, finest first."""
    result = [planes]
    while len(result) < levels:
        result.append(halved(result[-1], workers))
    return result


def doubled(
    planes: np.ndarray, shape: tuple[int, ...], workers: Workers, factor: float = 1.0
) -> np.ndarray:
    """Carry planes to the next finer level bilinearly, times `factor`."""
    out = np.empty((len(planes), *shape), np.float32)
    workers.run(_double, shape[0], planes, factor, out, least=48)
    return out


def doubled_flow(flow: np.ndarray, shape: tuple[int, ...], workers: Workers) -> np.ndarray:
    """Carry (2, h, w) flow to the next finer level, whose size is `shape`."""
    return doubled(flow, shape, workers, 2.0)


def doubled_slopes(slopes: np.ndarray, shape: tuple[int, ...], workers: Workers) -> np.ndarray:
    """Carry planes to the next finer level by repeating each value."""
    out = np.empty((len(slopes), *shape), np.float32)
    workers.run(_repeat, shape[0], slopes, out, least=48)
    return out


@kernel
def _look_up(table: np.ndarray, pixels: np.ndarray, out: np.ndarray) -> None:
    channels, count = out.shape
    for start in range(0, count, _PIXELS_IN_CACHE):
        for c in range(channels):
            row, levels = out[c, start : start + _PIXELS_IN_CACHE], pixels[start * channels + c :]
            for pixel in range(len(row)):
                row[pixel] = table[levels[np.uint64(pixel * channels)]]


@kernel
def _counting_sort(
    memory: np.ndarray, shape: Any, strides: Any, counts: np.ndarray, out: np.ndarray
) -> None:
    """Each channel has its own counts, so that no step waits for the one before."""
    for y in range(shape[0]):
        for x in range(shape[1]):
            for c in range(3):
                if c < shape[2]:
                    counts[
                        c, memory[np.uint64(y * strides[0] + x * strides[1] + c * strides[2])]
                    ] += 1
    end = 0
    for level in range(256):
        start, end = end, end + counts[0, level] + counts[1, level] + counts[2, level]
        for at in range(np.uint64(start), np.uint64(end)):
            out[at] = level


@kernel
def _interleave(flow: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    for y in range(start, stop):
        for x in range(0, flow.shape[2], LANES):
            store(out, (y, 2 * x), weave(load(flow, (0, y, x)), load(flow, (1, y, x))))


@kernel
def _repeat(planes: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    for channel in range(len(planes)):
        for y in range(start, stop):
            for x in range(0, planes.shape[2], LANES):
                value = load(planes, (channel, y // 2, x))
                store(out, (channel, y, 2 * x), weave(value, value))


@kernel
def _blur(planes: np.ndarray, taps: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    channels, height, width = planes.shape
    radius, whole = len(taps) // 2, width - width % LANES
    row = np.zeros(width + 2 * radius + LANES, np.float32)
    for c in range(channels):
        for y in range(start, stop):
            for x in range(0, width, LANES):
                write(row, (x + radius,), load(planes, (c, y, x)) * taps[radius])
            for k in range(1, radius + 1):
                up, down, tap = max(y - k, 0), min(y + k, height - 1), taps[radius + k]
                for x in range(0, whole, LANES):
                    pair = read(planes, (c, up, x), LANES) + read(planes, (c, down, x), LANES)
                    write(row, (x + radius,), read(row, (x + radius,), LANES) + pair * tap)
                for x in range(whole, width):
                    row[x + radius] += (planes[c, up, x] + planes[c, down, x]) * tap
            for k in range(radius):
                row[k], row[width + radius + k] = row[radius], row[width + radius - 1]
            for x in range(0, width, LANES):
                value = read(row, (x + radius,), LANES) * taps[radius]
                for k in range(radius):
                    pair = read(row, (x + k,), LANES) + read(row, (x + 2 * radius - k,), LANES)
                    value += pair * taps[k]
                store(out, (c, y, x), value)


@kernel
def _halve(planes: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    """The binomial filter 1 3 3 1 along each axis."""
    channels, _, width = planes.shape
    row = np.empty((1, width), np.float32)
    for channel in range(channels):
        for y in range(start, stop):
            for x in range(0, width, LANES):
                outer = load(planes, (channel, 2 * y - 1, x))
                outer += load(planes, (channel, 2 * y + 2, x))
                inner = load(planes, (channel, 2 * y, x)) + load(planes, (channel, 2 * y + 1, x))
                store(row, (0, x), (outer + 3 * inner) * (1 / 64))
            for x in range(0, out.shape[2], LANES):
                left = join(load(row, (0, 2 * x - 1)), load(row, (0, 2 * x - 1 + LANES)))
                right = join(load(row, (0, 2 * x + 1)), load(row, (0, 2 * x + 1 + LANES)))
                outer = pick(left, 0, 2, LANES) + pick(right, 1, 2, LANES)
                inner = pick(left, 1, 2, LANES) + pick(right, 0, 2, LANES)
                store(out, (channel, y, x), outer + 3 * inner)


@kernel
def _double(planes: np.ndarray, factor: float, out: np.ndarray, start: int, stop: int) -> None:
    width = planes.shape[2]
    row = np.empty((1, width), np.float32)
    for channel in range(len(planes)):
        for y in range(start, stop):
            far = y // 2 + (1 if y % 2 else -1)
            for x in range(0, width, LANES):
                value = 3 * load(planes, (channel, y // 2, x)) + load(planes, (channel, far, x))
                store(row, (0, x), value * (factor / 16))
            for x in range(0, width, LANES):
                near = 3 * load(row, (0, x))
                even, odd = near + load(row, (0, x - 1)), near + load(row, (0, x + 1))
                store(out, (channel, y, 2 * x), weave(even, odd))


@kernel
def closest_marked(marked: np.ndarray) -> np.ndarray:
    """For each cell of a mask, the flat index of the closest marked one, in city-block steps."""
    rows, columns = marked.shape
    steps, closest = np.empty((rows, columns), np.int32), np.empty((rows, columns), np.int32)
    for i in range(rows):
        for j in range(columns):
            steps[i, j], closest[i, j] = 0 if marked[i, j] else 1 << 30, i * columns + j
    for way in (1, -1):
        for i in range(0 if way == 1 else rows - 1, rows if way == 1 else -1, way):
            for j in range(0 if way == 1 else columns - 1, columns if way == 1 else -1, way):
                for y, x in ((i - way, j), (i, j - way)):
                    if 0 <= y < rows and 0 <= x < columns and steps[y, x] + 1 < steps[i, j]:
                        steps[i, j], closest[i, j] = steps[y, x] + 1, closest[y, x]
    return closest
