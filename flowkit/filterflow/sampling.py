"""Reading an image between its pixels, bicubically."""

import numpy as np

from flowkit.filterflow.jit import Workers, kernel
from flowkit.filterflow.simd import pick, read
from flowkit.filterflow.tone import UNCHANGED, Tone

# Catmull–Rom weights as polynomials in the fraction, highest power first.
_CUBIC = np.array(
    [[-0.5, 1.5, -1.5, 0.5], [1, -2.5, 2, -0.5], [-0.5, 0, 0.5, 0], [0, 1, 0, 0]], np.float32
).repeat(4, axis=1)


class Sampler:
    """Up to four planes, stored pixel by pixel so that one vector holds a row of four taps."""

    def __init__(self, planes: np.ndarray, workers: Workers, tone: Tone = UNCHANGED) -> None:
        self._channels, height, width = planes.shape
        self._pixels = np.empty((height + 3, width + 3, 4), np.float32)
        self._workers = workers
        workers.run(_interleave, height + 3, planes, *tone, self._pixels, least=48)

    def warp(self, flow: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """The planes at each pixel plus its (2, H, W) flow. Beyond the image, its edge repeats."""
        if out is None:
            out = np.empty((self._channels, *flow.shape[1:]), np.float32)
        self._workers.run(_warp, flow.shape[1], self._pixels, flow, _CUBIC, out)
        return out


@kernel
def _interleave(
    planes: np.ndarray, gain: np.ndarray, offset: np.ndarray, out: np.ndarray, start: int, stop: int
) -> None:
    (channels, height, width), zero = planes.shape, np.float32(0)
    for y in range(start, stop):
        row = np.uint64(min(max(y - 1, 0), height - 1))
        for x in range(width + 3):
            column = np.uint64(min(max(x - 1, 0), width - 1))
            for c in range(4):
                value = planes[c, row, column] * gain[c] + offset[c] if c < channels else zero
                out[np.uint64(y), x, c] = value


@kernel
def _warp(
    pixels: np.ndarray, flow: np.ndarray, cubic: np.ndarray, out: np.ndarray, start: int, stop: int
) -> None:
    channels, _, width = out.shape
    last_y, last_x = np.float32(pixels.shape[0] - 4), np.float32(pixels.shape[1] - 4)
    c0, c1 = read(cubic, (0, 0), 16), read(cubic, (1, 0), 16)
    c2, c3 = read(cubic, (2, 0), 16), read(cubic, (3, 0), 16)
    corners, fractions = np.empty((2, width), np.int32), np.empty((2, width), np.float32)
    zero = np.float32(0)
    for y in range(start, stop):
        us, vs = flow[0, y], flow[1, y]
        for x in range(width):
            # In this order a NaN becomes zero, and cannot lead outside the array.
            at_x = min(max(zero, np.float32(x) + us[x]), last_x)
            at_y = min(max(zero, np.float32(y) + vs[x]), last_y)
            corners[0, x], corners[1, x] = np.int32(at_x), np.int32(at_y)
            fractions[0, x], fractions[1, x] = at_x - np.floor(at_x), at_y - np.floor(at_y)
        for x in range(width):
            left, top, fx, fy = corners[0, x], corners[1, x], fractions[0, x], fractions[1, x]
            down = ((c0 * fy + c1) * fy + c2) * fy + c3
            taps = (
                read(pixels, (top, left, 0), 16) * down[0]
                + read(pixels, (top + 1, left, 0), 16) * down[4]
                + read(pixels, (top + 2, left, 0), 16) * down[8]
                + read(pixels, (top + 3, left, 0), 16) * down[12]
            ) * (((c0 * fx + c1) * fx + c2) * fx + c3)
            pairs = pick(taps, 0, 1, 8) + pick(taps, 8, 1, 8)
            pixel = pick(pairs, 0, 1, 4) + pick(pairs, 4, 1, 4)
            for c in range(4):
                if c < channels:
                    out[c, np.uint64(y), x] = pixel[c]
