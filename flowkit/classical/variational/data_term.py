"""What each pixel's appearance says about its motion, linearised around the current flow."""

from typing import Any

import numpy as np

from flowkit.imageops.jit import helper, kernel
from flowkit.imageops.noise import NOISE_FLOOR
from flowkit.imageops.simd import LANES, load, ramp, spread, sqrt, store, where
from flowkit.imageops.workers import Workers

_NOISE_GAIN = 0.5
"""What each unit of the images' noise σ adds to `NOISE_FLOOR`."""
_QUADRATIC_BELOW = 0.05
"""Pixels. Smaller residuals are noise, and are squared; larger ones may be outliers."""
_BRIGHTNESS_WEIGHT = 0.15
"""Beside a weight of one for the gradients, which changes of lighting disturb less."""


def linearise(
    first: np.ndarray,
    warped: np.ndarray,
    flow: np.ndarray,
    out: np.ndarray,
    workers: Workers,
    noise: float = 0.0,
    weights: np.ndarray | None = None,
) -> None:
    """Fill `out` with a₁₁, a₁₂, a₂₂, b₁, b₂: the best flow for a pixel alone solves A·f = b.

    `weights` is (H, W), and 0 where a pixel is masked.
    """
    if weights is None:
        weights = np.ones((1, 1), np.float32)
    floor = np.float32(NOISE_FLOOR**2 + (_NOISE_GAIN * noise) ** 2)
    workers.run(_linearise, flow.shape[1], first, warped, flow, weights, floor, out)


@helper
def _jet(image: np.ndarray, c: int, y: int, x: int) -> Any:
    """The value, then its derivatives by x, y, xx, xy and yy."""
    centre = load(image, (c, y, x))
    left, right = load(image, (c, y, x - 1)), load(image, (c, y, x + 1))
    up, down = load(image, (c, y - 1, x)), load(image, (c, y + 1, x))
    below = load(image, (c, y + 1, x + 1)) - load(image, (c, y + 1, x - 1))
    above = load(image, (c, y - 1, x + 1)) - load(image, (c, y - 1, x - 1))
    return (
        centre,
        (right - left) * 0.5,
        (down - up) * 0.5,
        left + right - 2 * centre,
        (below - above) * 0.25,
        up + down - 2 * centre,
    )


@helper
def _with_constraint(sums: Any, gx: Any, gy: Any, change: Any, floor: float) -> Any:
    """Add gx·du + gy·dv + change = 0 to the normal equations, whose last sum is the residual."""
    weight = 1 / (gx * gx + gy * gy + floor)
    wx, wy = weight * gx, weight * gy
    return (
        sums[0] + wx * gx,
        sums[1] + wx * gy,
        sums[2] + wy * gy,
        sums[3] + wx * change,
        sums[4] + wy * change,
        sums[5] + weight * change * change,
    )


@kernel
def _linearise(
    first: np.ndarray,
    warped: np.ndarray,
    flow: np.ndarray,
    weights: np.ndarray,
    floor: float,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    channels, height, width = first.shape
    zero, share = spread(0, np.float32, LANES), 1 / channels
    for y in range(start, stop):
        for x in range(0, width, LANES):
            edge = tone = (zero, zero, zero, zero, zero, zero)
            for c in range(channels):
                f, fx, fy, fxx, fxy, fyy = _jet(first, c, y, x)
                w, wx, wy, wxx, wxy, wyy = _jet(warped, c, y, x)
                tone = _with_constraint(tone, (fx + wx) * 0.5, (fy + wy) * 0.5, w - f, floor)
                edge = _with_constraint(edge, (fxx + wxx) * 0.5, (fxy + wxy) * 0.5, wx - fx, floor)
                edge = _with_constraint(edge, (fxy + wxy) * 0.5, (fyy + wyy) * 0.5, wy - fy, floor)
            u, v = load(flow, (0, y, x)), load(flow, (1, y, x))
            to_x, to_y = u + ramp(np.float32, LANES) + x, v + y
            inside = (to_x >= 0) & (to_x <= width - 1) & (to_y >= 0) & (to_y <= height - 1)
            weight = where(inside, load(weights, (y, x)) * share, 0)
            by_edge = weight / sqrt(edge[5] * share + _QUADRATIC_BELOW**2)
            by_tone = weight * _BRIGHTNESS_WEIGHT / sqrt(tone[5] * share + _QUADRATIC_BELOW**2)
            a11, a12 = by_edge * edge[0] + by_tone * tone[0], by_edge * edge[1] + by_tone * tone[1]
            a22 = by_edge * edge[2] + by_tone * tone[2]
            b1 = a11 * u + a12 * v - by_edge * edge[3] - by_tone * tone[3]
            b2 = a12 * u + a22 * v - by_edge * edge[4] - by_tone * tone[4]
            for k, value in enumerate((a11, a12, a22, b1, b2)):
                store(out, (k, y, x), value)
