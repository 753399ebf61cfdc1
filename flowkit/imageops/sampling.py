"""Reading an image between its pixels, bicubically."""

import numpy as np

from flowkit.imageops.jit import kernel
from flowkit.imageops.simd import LANES, cast, load, pick, ramp, read, store, weave, write
from flowkit.imageops.tone import UNCHANGED, Tone
from flowkit.imageops.workers import Workers

_CATMULL_ROM = np.array([[-1, 3, -3, 1], [2, -5, 4, -1], [-1, 0, 1, 0], [0, 2, 0, 0]]) / 2
"""The four taps' weights as polynomials in the fraction of a pixel, highest power first."""
_O_MOMS = np.array([[-7, 21, -21, 7], [21, -42, 21, 0], [-22, 3, 18, 1], [8, 26, 8, 0]]) / 42
"""The same for the cubic of least error (Blu, Thévenaz and Unser, 2001), without its prefilter."""
SMOOTH_BLUR = 0.6513
"""Pixels: the σ whose three taps are that cubic's at a whole pixel, 4 13 4."""


class Sampler:
    """One or three planes, stored pixel by pixel so that one vector holds a row of four taps.

    Catmull–Rom's cubic keeps the pixels' values, but draws fine detail toward the nearest whole
    pixel. A `smooth` sampler does not, and reads the planes as if blurred by `SMOOTH_BLUR`.
    """

    def __init__(
        self, planes: np.ndarray, workers: Workers, tone: Tone = UNCHANGED, *, smooth: bool = False
    ) -> None:
        self._cubic = (_O_MOMS if smooth else _CATMULL_ROM).astype(np.float32).repeat(4, axis=1)
        self._channels, height, width = planes.shape
        self._pixels = np.empty((height + 3, width + 3, 4), np.float32)
        self._workers = workers
        workers.run(_interleave, height + 3, planes, *tone, self._pixels, least=48)

    def warp(self, flow: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """The planes at each pixel plus its (2, H, W) flow. Beyond the image, its edge repeats."""
        if out is None:
            out = np.empty((self._channels, *flow.shape[1:]), np.float32)
        self._workers.run(_warp, flow.shape[1], self._pixels, flow, self._cubic, out)
        return out


@kernel
def _interleave(
    planes: np.ndarray, gain: np.ndarray, offset: np.ndarray, out: np.ndarray, start: int, stop: int
) -> None:
    channels, _, width = planes.shape
    rows, green, blue = out.reshape(len(out), -1), channels // 2, channels - 1
    for y in range(start, stop):
        for x in range(0, width + 3, LANES):
            first = load(planes, (0, y - 1, x - 1)) * gain[0] + offset[0]
            second = load(planes, (green, y - 1, x - 1)) * gain[green] + offset[green]
            third = load(planes, (blue, y - 1, x - 1)) * gain[blue] + offset[blue]
            store(rows, (y, 4 * x), weave(weave(first, third), weave(second, second)))


@kernel
def _warp(
    pixels: np.ndarray, flow: np.ndarray, cubic: np.ndarray, out: np.ndarray, start: int, stop: int
) -> None:
    channels, _, width = out.shape
    last_y, last_x = pixels.shape[0] - 4, pixels.shape[1] - 4
    c0, c1 = read(cubic, (0, 0), 16), read(cubic, (1, 0), 16)
    c2, c3 = read(cubic, (2, 0), 16), read(cubic, (3, 0), 16)
    flat, pitch = pixels.ravel(), 4 * pixels.shape[1]
    padded = -(-width // LANES) * LANES
    corners, weights = np.empty(padded, np.int32), np.empty((5, padded), np.float32)
    row = np.zeros(4 * padded, np.float32)
    for y in range(start, stop):
        for x in range(0, width, LANES):
            # In this order a NaN becomes zero, and cannot lead outside the array.
            at_x = min(max(load(flow, (0, y, x)) + (ramp(np.float32, LANES) + x), 0), last_x)
            at_y = min(max(load(flow, (1, y, x)) + y, 0), last_y)
            left, top = cast(at_x, np.int32), cast(at_y, np.int32)
            fy = at_y - cast(top, np.float32)
            write(corners, (x,), top * pitch + 4 * left)
            write(weights, (4, x), at_x - cast(left, np.float32))
            for k in range(4):
                weight = ((fy * cubic[0, 4 * k] + cubic[1, 4 * k]) * fy + cubic[2, 4 * k]) * fy
                write(weights, (k, x), weight + cubic[3, 4 * k])
        for x in range(width):
            corner, fx = corners[x], weights[4, x]
            taps = (
                read(flat, (corner,), 16) * weights[0, x]
                + read(flat, (corner + pitch,), 16) * weights[1, x]
                + read(flat, (corner + 2 * pitch,), 16) * weights[2, x]
                + read(flat, (corner + 3 * pitch,), 16) * weights[3, x]
            ) * (((c0 * fx + c1) * fx + c2) * fx + c3)
            pairs = pick(taps, 0, 1, 8) + pick(taps, 8, 1, 8)
            write(row, (4 * x,), pick(pairs, 0, 1, 4) + pick(pairs, 4, 1, 4))
        for x in range(0, width, LANES):
            mixed = read(row, (4 * x,), 64)
            planes = pick(mixed, 0, 4, LANES), pick(mixed, 1, 4, LANES), pick(mixed, 2, 4, LANES)
            for c in range(channels):
                store(out, (c, y, x), planes[c])
