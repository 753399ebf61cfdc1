"""What rectification has left: by how much the right image's rows miss the left one's.

On an edge that is nearly level, a tenth of a pixel moves the match by a whole one. So the error
is measured at the support points by Lucas–Kanade steps, and a cubic surface is fitted to it.
"""

from typing import Any, NamedTuple

import numpy as np

from flowkit.classical.stereo.support import Support
from flowkit.imageops.jit import helper, kernel
from flowkit.imageops.simd import LANES, load, ramp, spread, store, total
from flowkit.imageops.workers import Workers

_POWERS = np.array([(i, j) for i in range(4) for j in range(4 - i)])
"""Of x and y in a cubic, which follows a lens."""
_EXPECTED = np.array([10, 10, 0.1, 0.1])[_POWERS.sum(axis=1)]
"""The size of each term, in pixels, where the points do not tell it."""
_MOST_POINTS, _STEPS, _RADIUS = 1500, 4, 4
"""Points, which are plenty for ten terms; Lucas–Kanade steps; and a patch's rows each way."""
_LEAST_DEVIATION = 0.08
"""Pixels. No point is more exact, whatever its texture promises."""


class RowError(NamedTuple):
    """A point in row y of the left image lies at (x, y + error(x, y)) in the right."""

    terms: np.ndarray
    """For each of `_POWERS`, in coordinates that run from −1 to 1."""
    shape: tuple[int, ...]

    def at(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.einsum("k,kn->n", self.terms, _design(x, y, self.shape))

    def largest(self) -> float:
        y, x = np.indices((5, 5)).reshape(2, -1) / 4 * (np.array(self.shape)[:, None] - 1)
        return float(np.abs(self.at(x, y)).max())

    def flow(self, u: np.ndarray | None, workers: Workers) -> np.ndarray:
        """(2, H, W): `u` or zero, and the error where that leads."""
        flow = np.empty((2, *self.shape), np.float32)
        flow[0] = 0 if u is None else u
        workers.run(_evaluate, self.shape[0], self.terms, _POWERS, flow, least=48)
        return flow


def no_row_error(shape: tuple[int, ...]) -> RowError:
    return RowError(np.zeros(len(_POWERS)), shape)


def fit_row_error(
    x: np.ndarray,
    y: np.ndarray,
    vertical: np.ndarray,
    deviations: np.ndarray,
    shape: tuple[int, ...],
) -> RowError:
    """Robustly, to the vertical offsets of matches at (x, y) in the right image."""
    design = _design(x, y, shape)
    misses = vertical - np.median(vertical)
    for tolerance in (16, 8, 4, 2, 2):
        weighted = design / (deviations**2 + (misses / tolerance) ** 2 * 4)
        # Neighbouring points share their pixels and their mistakes, so ten count as one.
        normal = np.einsum("jn,kn->jk", weighted, design) + np.diag(10 / _EXPECTED**2)
        terms = np.linalg.solve(normal, np.einsum("kn,n->k", weighted, vertical))
        misses = vertical - np.einsum("k,kn->n", terms, design)
    return RowError(terms, shape)


def measure_row_error(
    left: np.ndarray, right: np.ndarray, points: Support, start: RowError, workers: Workers
) -> RowError:
    """From two smooth (1, H, W) grey images."""
    some = np.s_[:: -(-len(points.x) // _MOST_POINTS)]
    x, y, to_x = points.x[some], points.y[some], points.x[some] - points.disparity[some]
    found = np.array([to_x, start.at(to_x, y), 0 * to_x], np.float32)
    workers.run(_track, len(x), left, right, x.copy(), y.copy(), found, least=200)
    _, vertical, variances = found
    deviations = np.sqrt(variances + _LEAST_DEVIATION**2)
    return fit_row_error(to_x, y, vertical, deviations, start.shape)


def _design(x: np.ndarray, y: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    across, down = (np.vander(2 * v / n - 1, 4, True).T for v, n in ((x, shape[1]), (y, shape[0])))
    return across[_POWERS[:, 0]] * down[_POWERS[:, 1]]


@kernel
def _evaluate(
    terms: np.ndarray, powers: np.ndarray, flow: np.ndarray, start: int, stop: int
) -> None:
    _, height, width = flow.shape
    for y in range(start, stop):
        by_power = np.zeros(4)
        for k in range(len(terms)):
            by_power[powers[k, 0]] += terms[k] * (2 * y / height - 1) ** powers[k, 1]
        for x in range(0, width, LANES):
            at = (ramp(np.float32, LANES) + x + load(flow, (0, y, x))) * (2 / width) - 1
            at = min(max(at, -1), 1)
            error = ((at * by_power[3] + by_power[2]) * at + by_power[1]) * at + by_power[0]
            store(flow, (1, y, x), error)


@helper
def _between(image: np.ndarray, y: int, x: int, share: float) -> Any:
    before = load(image, (0, y, x))
    return before + (load(image, (0, y, x + 1)) - before) * share


@helper
def _covariance(products: Any, one: float, other: float) -> float:
    return total(products) - one * other / ((2 * _RADIUS + 1) * LANES)


@kernel
def _track(
    left: np.ndarray,
    right: np.ndarray,
    xs: np.ndarray,
    ys: np.ndarray,
    found: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Refine each point's x in the right image and its vertical disparity, with a variance.

    A patch has its own gain and offset.
    """
    zero = spread(0, np.float32, LANES)
    for n in range(start, stop):
        x, y, to_x, v = xs[n] - LANES // 2, ys[n], found[0, n] - LANES // 2, found[1, n]
        level = left[0, min(ys[n], left.shape[1] - 1), min(xs[n], left.shape[2] - 1)]
        for _ in range(_STEPS):
            column, row = int(np.floor(to_x)), int(np.floor(v))
            a = b = gx = gy = aa = ab = bb = xx = xy = yy = xa = xb = ya = yb = zero
            above = _between(right, y - _RADIUS + row, column, to_x - column)
            for at in range(y - _RADIUS, y + _RADIUS + 1):
                below = _between(right, at + row + 1, column, to_x - column)
                own, seen = load(left, (0, at, x)) - level, above + (below - above) * (v - row)
                dx = (load(left, (0, at, x + 1)) - load(left, (0, at, x - 1))) * 0.5
                dy = (load(left, (0, at + 1, x)) - load(left, (0, at - 1, x))) * 0.5
                seen, above = seen - level, below
                a, b, gx, gy = a + own, b + seen, gx + dx, gy + dy
                aa, ab, bb = aa + own * own, ab + own * seen, bb + seen * seen
                xx, xy, yy = xx + dx * dx, xy + dx * dy, yy + dy * dy
                xa, xb, ya, yb = xa + dx * own, xb + dx * seen, ya + dy * own, yb + dy * seen
            sa, sb, sx, sy = total(a), total(b), total(gx), total(gy)
            energy = max(_covariance(aa, sa, sa), 0) + 1e-7
            gain = np.sqrt(energy / (max(_covariance(bb, sb, sb), 0) + 1e-7))
            misfit = max(2 - 2 * gain * _covariance(ab, sa, sb) / energy, 0)
            by_x = _covariance(xa, sx, sa) - gain * _covariance(xb, sx, sb)
            by_y = _covariance(ya, sy, sa) - gain * _covariance(yb, sy, sb)
            hxx, hyy = _covariance(xx, sx, sx) + 1e-6, _covariance(yy, sy, sy) + 1e-6
            hxy = _covariance(xy, sx, sy)
            determinant = max(hxx * hyy - hxy * hxy, 1e-13)
            to_x += min(max((hyy * by_x - hxy * by_y) / determinant, -1), 1)
            v += min(max((hxx * by_y - hxy * by_x) / determinant, -1), 1)
        found[0, n], found[1, n] = to_x + LANES // 2, v
        # Smoothing leaves a patch about ten independent samples.
        found[2, n] = (misfit + 1e-4) * energy * hxx / determinant / 10
