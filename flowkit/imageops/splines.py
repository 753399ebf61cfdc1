"""Resampling by quintic B-splines (Unser and others).

Cubic convolution blurs by up to σ = 0.4 between pixels, which K would take for defocus.
"""

from functools import cache

import numpy as np
from scipy import ndimage

from flowkit.imageops.jit import kernel
from flowkit.imageops.simd import read, total
from flowkit.imageops.workers import Workers

_ORDER, _TAPS, _PHASES = 5, 6, 2048
"""The table rounds a position to 1/2048 px, far below what noise leaves."""


class Spline:
    def __init__(self, planes: np.ndarray, workers: Workers) -> None:
        def fit(start: int, stop: int) -> None:
            for c in range(start, stop):
                ndimage.spline_filter(planes[c], _ORDER, coefficients[c], "mirror")

        coefficients = np.empty_like(planes)
        workers.run(fit, len(planes), least=1)
        self._coefficients = np.pad(coefficients, ((0, 0), (2, 3), (2, 5)), "reflect")
        self._workers = workers

    def warp(self, flow: np.ndarray) -> np.ndarray:
        """The planes at each pixel plus its (2, H, W) flow. Beyond the image, its edge repeats."""
        out = np.empty((len(self._coefficients), *flow.shape[1:]), np.float32)
        self._workers.run(_warp, flow.shape[1], self._coefficients, flow, _weights(), out)
        return out


@cache
def _weights() -> np.ndarray:
    """For each fraction of a pixel, the six weights and two zeros."""
    impulse = np.eye(11)[5]
    places = 7 + np.arange(_PHASES + 1)[:, None] / _PHASES - np.arange(_TAPS)
    table = ndimage.map_coordinates(impulse, places[None], order=_ORDER, prefilter=False)
    return np.pad(table, ((0, 0), (0, 2))).astype(np.float32)


@kernel
def _warp(
    planes: np.ndarray, flow: np.ndarray, table: np.ndarray, out: np.ndarray, start: int, stop: int
) -> None:
    last_y, last_x = planes.shape[1] - 6, planes.shape[2] - 8
    for y in range(start, stop):
        for x in range(out.shape[2]):
            at_x, at_y = x + flow[0, y, x], y + flow[1, y, x]
            # In this form a NaN becomes zero, and cannot lead outside the array.
            at_x, at_y = min(at_x, last_x) if at_x > 0 else 0, min(at_y, last_y) if at_y > 0 else 0
            left, top = int(at_x), int(at_y)
            across = read(table, (int((at_x - left) * _PHASES + 0.5), 0), 8)
            down = int((at_y - top) * _PHASES + 0.5)
            for c in range(len(planes)):
                sums = read(planes, (c, top, left), 8) * table[down, 0]
                for row in range(1, _TAPS):
                    sums += read(planes, (c, top + row, left), 8) * table[down, row]
                out[c, y, x] = total(sums * across)
