"""Comparing two images block by block, under a matrix.

Each block has its own gain, offset and slope of brightness, which absorb exposure, gamma, shadows
and vignetting. What remains gives its correlation and the Lucas–Kanade equations of its own shift.
"""

from typing import Any

import numpy as np

from flowkit.imageops.jit import helper, kernel
from flowkit.imageops.simd import LANES, load, ramp, read, spread, total, where, write
from flowkit.imageops.warping import resample
from flowkit.imageops.workers import Workers

SMALL, LARGE = LANES - 2, 2 * LANES - 2
"""The sides of blocks. With a margin for the gradients, their rows are whole vectors."""
_FLAT = 3e-4
"""Of the range. Blocks with a smaller standard deviation say nothing."""
_FEWEST_PIXELS = 40
"""Unmasked ones in a block. Fewer cannot fix its gain, offset, slope and shift."""
_ONE, _X, _Y, _F, _W, _FX, _FY, _WX, _WY = range(9)
"""A block's variables: 1, the position, the first and the warped image, and their gradients."""
_CHANCE, _AGREES = 5.6, 0.8
"""A block gains its weight between the correlations `_CHANCE / side` and `_AGREES`."""
_NOISE_ROUGHNESS = 0.62
"""Blurred white noise has at least this mean squared gradient. Pictures are smoother."""
_EDGE_VOTE = 0.1
"""A straight edge fits many motions, and the rim of a field of view is one."""

BLOCK = np.dtype(
    [
        (name, np.float64)
        for names in (
            "x y correlation",
            "texture",  # Its share of a whole block, or less where an image shows only noise.
            "alike",  # The same, or less as the correlation falls to what chance gives.
            "vote",  # The same, or less for an edge.
            "precision",  # One over the variance that the images do not share, up to a factor.
            "xx xy yy",  # The structure tensor of the images' mean, each at unit variance.
            "shared_xx shared_xy shared_yy",  # From one's gradient times the other's: no noise.
            "descent_x descent_y",  # The negative gradient: the tensor times the block's shift.
        )
        for name in names.split()
    ]
)
"""What is known of each block."""


def compare_blocks(
    first: np.ndarray,
    second: np.ndarray,
    matrix: np.ndarray,
    side: int,
    most: int,
    workers: Workers,
) -> np.ndarray:
    """The grid of `BLOCK`s between two (H, W) planes, in which NaN is masked.

    Where there would be more than `most`, they lie apart. One that is flat or unseen is all zeros.
    """
    pitch = max(side, int((first.size / most) ** 0.5))
    blocks = np.zeros([-(-(length - 4) // pitch) for length in first.shape], BLOCK)
    workers.run(_compare, len(blocks), first, second, matrix, side, pitch, blocks, least=8)
    return blocks.ravel()


@kernel
def _compare(
    first: np.ndarray,
    second: np.ndarray,
    matrix: np.ndarray,
    side: int,
    pitch: int,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    size = side + 2
    room = np.zeros((size + 1, size), np.float32)  # Reads run a little past the last row.
    patch, variables, gram = room[:size], np.empty((9, side * size), np.float32), np.empty((9, 9))
    for i in range(start, stop):
        for j in range(out.shape[1]):
            left, top = 1 + j * pitch, 1 + i * pitch
            resample(second, matrix, left, top, np.bool_(False), np.nan, patch)
            if _gather(first, room, left, top, variables) >= _FEWEST_PIXELS:
                _multiply(variables, gram)
                _summarise(gram, left, top, side, out[i, j])


@helper
def _gather(first: np.ndarray, patch: np.ndarray, left: int, top: int, out: np.ndarray) -> float:
    """The variables at each pixel inside the patch's margin, or zeros. Returns their count."""
    size, at = patch.shape[1], 0
    count = sum_f = sum_w = spread(0, np.float32, LANES)
    for row in range(1, size - 1):
        y = top + row
        for column in range(1, size, LANES):
            x, xs = left + column, ramp(np.float32, LANES) + column
            f, w = load(first, (y, x)), read(patch, (row, column), LANES)
            fx = load(first, (y, x + 1)) - load(first, (y, x - 1))
            fy = load(first, (y + 1, x)) - load(first, (y - 1, x))
            wx = read(patch, (row, column + 1), LANES) - read(patch, (row, column - 1), LANES)
            wy = read(patch, (row + 1, column), LANES) - read(patch, (row - 1, column), LANES)
            used = (abs(f + w + fx + fy + wx + wy) >= 0) & (xs < size - 1)  # False for NaN.
            one = where(used, 1, 0)
            write(out, (_ONE, at), one)
            write(out, (_X, at), one * xs)
            write(out, (_Y, at), one * row)
            f, w = where(used, f, 0), where(used, w, 0)
            write(out, (_F, at), f)
            write(out, (_W, at), w)
            write(out, (_FX, at), where(used, fx * 0.5, 0))
            write(out, (_FY, at), where(used, fy * 0.5, 0))
            write(out, (_WX, at), where(used, wx * 0.5, 0))
            write(out, (_WY, at), where(used, wy * 0.5, 0))
            count, sum_f, sum_w, at = count + one, sum_f + f, sum_w + w, at + LANES
    pixels = total(count)
    # Without their means, the sums of squares keep their precision in float32.
    mean_f, mean_w = total(sum_f) / pixels, total(sum_w) / pixels
    for at in range(0, out.shape[1], LANES):
        one = read(out, (_ONE, at), LANES)
        write(out, (_F, at), read(out, (_F, at), LANES) - one * mean_f)
        write(out, (_W, at), read(out, (_W, at), LANES) - one * mean_w)
    return pixels


@helper
def _multiply(variables: np.ndarray, gram: np.ndarray) -> None:
    """Every product of two variables, summed. Three at a time share their reads."""
    for a in range(9):
        for b in range(a - a % 3, 9, 3):
            one = two = three = spread(0, np.float32, LANES)
            for at in range(0, variables.shape[1], LANES):
                value = read(variables, (a, at), LANES)
                one += value * read(variables, (b, at), LANES)
                two += value * read(variables, (b + 1, at), LANES)
                three += value * read(variables, (b + 2, at), LANES)
            gram[a, b] = gram[b, a] = total(one)
            gram[a, b + 1] = gram[b + 1, a] = total(two)
            gram[a, b + 2] = gram[b + 2, a] = total(three)


@helper
def _summarise(gram: np.ndarray, left: int, top: int, side: int, out: Any) -> None:
    pixels = gram[_ONE, _ONE]
    x, y = left + gram[_ONE, _X] / pixels, top + gram[_ONE, _Y] / pixels
    # Gaussian elimination takes out of each variable what an offset and a slope explain.
    for k in range(_F):
        for a in range(k + 1, 9):
            factor = gram[a, k] / (gram[k, k] + 1e-9)
            for b in range(k + 1, 9):
                gram[a, b] -= factor * gram[k, b]
    if not min(gram[_F, _F], gram[_W, _W]) > pixels * _FLAT**2:
        return
    f, w = np.sqrt(pixels / gram[_F, _F]), np.sqrt(pixels / gram[_W, _W])
    correlation = gram[_F, _W] * f * w / pixels
    # The images' mean gradient, against each image.
    x_f, y_f = _mean_gradient(gram, _F, f, w)
    x_w, y_w = _mean_gradient(gram, _W, f, w)
    out.x, out.y, out.correlation = x, y, correlation
    out.descent_x, out.descent_y = x_f * f - x_w * w, y_f * f - y_w * w
    # What a change of gain could explain says nothing about the shift.
    scale = 1 / np.sqrt(2 * pixels * (1.001 + correlation))
    gain_x, gain_y = (x_f * f + x_w * w) * scale, (y_f * f + y_w * w) * scale
    x_axis, y_axis = np.intp(0), np.intp(1)  # Literals would each be compiled apart.
    out.xx, out.shared_xx = _tensor(gram, x_axis, x_axis, f, w, gain_x * gain_x)
    out.xy, out.shared_xy = _tensor(gram, x_axis, y_axis, f, w, gain_x * gain_y)
    out.yy, out.shared_yy = _tensor(gram, y_axis, y_axis, f, w, gain_y * gain_y)

    area, agreement = pixels / side**2, _rise(correlation, _CHANCE / side, _AGREES)
    rough_f, rough_w = gram[_FX, _FX] + gram[_FY, _FY], gram[_WX, _WX] + gram[_WY, _WY]
    roughness = min(rough_f * f * f, rough_w * w * w) / pixels
    out.texture = area * max(_rise(roughness, _NOISE_ROUGHNESS, _NOISE_ROUGHNESS - 0.15), agreement)
    out.alike, out.precision = area * agreement, agreement / (max(1 - correlation, 0) + 0.003)
    gap = np.sqrt((out.shared_xx - out.shared_yy) ** 2 + 4 * out.shared_xy**2)
    weaker = (out.shared_xx + out.shared_yy - gap) / (2 * abs(out.xx + out.yy) + 1e-12)
    out.vote = out.alike * max(_rise(weaker, 0.02, 0.12), _EDGE_VOTE)


@helper
def _mean_gradient(gram: np.ndarray, other: int, f: float, w: float) -> tuple[float, float]:
    x, y = gram[_FX, other] * f + gram[_WX, other] * w, gram[_FY, other] * f + gram[_WY, other] * w
    return x / 2, y / 2


@helper
def _tensor(
    gram: np.ndarray, a: int, b: int, f: float, w: float, gain: float
) -> tuple[float, float]:
    own = gram[_FX + a, _FX + b] * f * f + gram[_WX + a, _WX + b] * w * w
    shared = (gram[_FX + a, _WX + b] + gram[_WX + a, _FX + b]) * f * w
    return (own + shared) / 4 - gain, shared / 2 - gain


@helper
def _rise(value: float, zero: float, one: float) -> float:
    return min(max((value - zero) / (one - zero), 0), 1)
