"""The linear system of one Gauss–Newton step, by conjugate gradients with a multigrid cycle.

Stiffness can differ by ten orders of magnitude between the axes and from place to place. So each
row of nodes is solved exactly, and only the columns are coarsened (semi-coarsening).

A band array is (2, 5, h, w): for u and v, the entries between a node and the one 0 to 4 further on.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import cho_solve_banded, cholesky_banded

from flowkit.filterflow.model.spline.basis import DIFFERENCES, add_scaled
from flowkit.imageops.jit import helper, kernel

_DIRECT_ROWS = 6
"""Rows of nodes that a banded Cholesky factor solves as quickly as one more level would."""
_MOST_ITERATIONS = 12
"""Of conjugate gradients. The next Gauss–Newton step takes up what is left."""
_SUBDIVISION = np.array([1, 4, 6, 4, 1]) / 8
"""A cubic B-spline, as five of half its width."""


def banded(weights: np.ndarray, order: int, axis: int) -> np.ndarray:
    """The Hessian of ½·Σ weights·differences² along x (0) or y (1), for (2, h, w) weights."""
    bands = np.zeros((2, 5, *weights.shape[1:]))
    _add_bands(weights, DIFFERENCES[order], 1 - axis, axis, bands)
    return bands


def product(across: np.ndarray, down: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    out = np.zeros_like(nodes)
    _subtract(across, down, nodes, out)
    return np.negative(out, out=out)


def solved(
    across: np.ndarray,
    down: np.ndarray,
    times: Callable[[np.ndarray], np.ndarray],
    right: np.ndarray,
    tolerance: float,
) -> np.ndarray:
    """The (2, h, w) x at which `times(x)` is `right`. The bands must approximate `times`.

    The error's energy ends near `tolerance`.
    """
    cycle, residual = _cycle(across, down), right.copy()
    solution, direction, size = np.zeros_like(right), np.zeros_like(right), 1.0
    for _ in range(_MOST_ITERATIONS):
        descent = cycle(residual)
        size, before = np.vdot(descent, residual), size
        if not size > 0:
            break
        direction = descent + size / before * direction
        response = times(direction)
        length = size / np.vdot(direction, response)
        solution += length * direction
        residual -= length * response
        if length * size < tolerance:
            break
    return solution


def _cycle(across: np.ndarray, down: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A symmetric V-cycle."""
    _, _, height, width = across.shape
    if height <= _DIRECT_ROWS:
        bands = np.zeros((4 * height + 1, 2, width, height))
        bands[:5] = down.transpose(1, 0, 3, 2)
        bands[::height] += across.transpose(1, 0, 3, 2)
        factor = cholesky_banded(bands.reshape(len(bands), -1), lower=True, check_finite=False)
        return lambda right: (
            cho_solve_banded((factor, True), right.swapaxes(1, 2).ravel(), check_finite=False)
            .reshape(2, width, height)
            .swapaxes(1, 2)
            .copy()
        )
    factors, coarse = _factored(across, down), np.zeros((2, 2, 5, height // 2 + 2, width))
    _coarsen(across, down, coarse[0], coarse[1])
    inner = _cycle(*coarse)

    def cycle(right: np.ndarray) -> np.ndarray:
        values, left = np.zeros_like(right), right.copy()
        pooled = np.zeros((2, height // 2 + 2, width))
        _relax(factors, down, right, values, 1)
        _subtract(across, down, values, left)
        _transfer(left, pooled, False)
        _transfer(values, inner(pooled), True)
        _relax(factors, down, right, values, -1)
        return values

    return cycle


@helper
def _take(out: np.ndarray, weights: np.ndarray, values: np.ndarray) -> None:
    for x in range(min(len(out), len(values))):
        out[x] -= weights[x] * values[x]


@helper
def _take_other_rows(out: np.ndarray, down: np.ndarray, values: np.ndarray, y: int) -> None:
    for other in range(max(y - 4, 0), min(y + 5, len(values))):
        if other != y:
            _take(out, down[abs(other - y), min(other, y)], values[other])


@kernel
def _add_bands(
    weights: np.ndarray, taps: np.ndarray, by_x: int, by_y: int, bands: np.ndarray
) -> None:
    for c in range(2):
        for first in range(5):
            x, y = (first - 2) * by_x, (first - 2) * by_y
            for k in range(5 - first):
                factor = taps[first] * taps[first + k]
                if factor:
                    for row in range(max(y, 0), weights.shape[1] + min(y, 0)):
                        out = bands[c, k, row, max(x, 0) : weights.shape[2] + min(x, 0)]
                        add_scaled(out, factor, weights[c, row - y, max(-x, 0) :])


@kernel
def _subtract(across: np.ndarray, down: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    for c in range(2):
        for y in range(values.shape[1]):
            row, own = out[c, y], values[c, y]
            _take_other_rows(row, down[c], values[c], y)
            _take(row, down[c, 0, y], own)
            for k in range(5):
                _take(row, across[c, k, y], own[k:])
                if k:
                    _take(row[k:], across[c, k, y], own)


@kernel
def _factored(across: np.ndarray, down: np.ndarray) -> np.ndarray:
    """Each row's L·D·Lᵀ, with 1 / D in place of the diagonal."""
    out = across.copy()
    for c in range(2):
        for y in range(across.shape[2]):
            d0 = d1 = d2 = d3 = e0 = e1 = e2 = f0 = f1 = g0 = 0.0  # Owed by the nodes before.
            row = out[c, :, y]
            for x in range(across.shape[3]):
                inverse = 1 / (row[0, x] + down[c, 0, y, x] - d0)
                a1, a2, a3, a4 = row[1, x] - e0, row[2, x] - f0, row[3, x] - g0, row[4, x]
                l1, l2, l3, l4 = a1 * inverse, a2 * inverse, a3 * inverse, a4 * inverse
                d0, d1, d2, d3 = d1 + l1 * a1, d2 + l2 * a2, d3 + l3 * a3, l4 * a4
                e0, e1, e2 = e1 + l1 * a2, e2 + l2 * a3, l3 * a4
                f0, f1, g0 = f1 + l1 * a3, l2 * a4, l1 * a4
                row[0, x], row[1, x], row[2, x], row[3, x], row[4, x] = inverse, l1, l2, l3, l4
    return out


@kernel
def _relax(
    factors: np.ndarray, down: np.ndarray, right: np.ndarray, values: np.ndarray, way: int
) -> None:
    """Gauss–Seidel on whole rows, downward or upward."""
    _, height, width = values.shape
    for c in range(2):
        for step in range(height):
            y = step if way > 0 else height - 1 - step
            row, inverse = values[c, y], factors[c, 0, y]
            l1, l2, l3, l4 = factors[c, 1, y], factors[c, 2, y], factors[c, 3, y], factors[c, 4, y]
            for x in range(width):
                row[x] = right[c, y, x]
            _take_other_rows(row, down[c], values[c], y)
            last = link = a = b = d = e = 0.0
            for x in range(width):  # Only one product waits for the node before.
                last, link = (row[x] - a) - link * last, l1[x]
                a, b, d, e = b, d + l2[x] * last, e + l3[x] * last, l4[x] * last
                row[x] = last * inverse[x]
            a = b = d = e = 0.0
            for x in range(width - 1, -1, -1):
                a, b, d, e = row[x] - l4[x] * e - l3[x] * d - l2[x] * b - l1[x] * a, a, b, d
                row[x] = a


@kernel
def _transfer(fine: np.ndarray, coarse: np.ndarray, refine: bool) -> None:
    for c in range(2):
        for row in range(coarse.shape[1]):
            for tap in range(5):
                y = 2 * row + tap - 3
                if 0 <= y < fine.shape[1]:
                    if refine:
                        add_scaled(fine[c, y], _SUBDIVISION[tap], coarse[c, row])
                    else:
                        add_scaled(coarse[c, row], _SUBDIVISION[tap], fine[c, y])


@kernel
def _coarsen(
    across: np.ndarray, down: np.ndarray, coarse_across: np.ndarray, coarse_down: np.ndarray
) -> None:
    """Galerkin's operator along the columns. Rows are lumped, which bounds theirs from above."""
    height, rows = across.shape[2], coarse_across.shape[2]
    for c in range(2):
        for row in range(rows):
            for tap in range(5):
                y = 2 * row + tap - 3
                if 0 <= y < height:
                    for k in range(5):
                        add_scaled(coarse_across[c, k, row], _SUBDIVISION[tap], across[c, k, y])
                        for other in range(5 if row + k < rows else 0):
                            to = 2 * (row + k) + other - 3
                            if 0 <= to < height and abs(to - y) < 5:
                                weight = _SUBDIVISION[tap] * _SUBDIVISION[other]
                                entries = down[c, abs(to - y), min(to, y)]
                                add_scaled(coarse_down[c, k, row], weight, entries)
