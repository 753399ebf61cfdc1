"""The weights of `Bending` that the evidence favours, by MacKay's fixed point, region by region.

With weights a^k along x and b^k along y, a wave of frequency (p, q) costs (a·p² + b·q²)^k. At the
best weights, the penalty equals the degrees of freedom that the data determine. Those follow from
the smoother's transfer function, and both are summed over windows that grow with it.
"""

from math import comb

import numpy as np

from flowkit.filterflow.model.spline.basis import DIFFERENCES, filtered, padded
from flowkit.filterflow.model.terms import Bending
from flowkit.imageops.jit import kernel

_CELLS_PER_FREEDOM = 2.9
"""Along an axis, per radian of the cut-off's wave: π over the integral of the transfer function."""
_WINDOW = 1.5, 6.0
"""Radii along and across the derivative, in degrees of freedom. Narrow along it keeps a kink."""
_SHARE, _SATURATION = 1.65, 4.0
"""An axis's part of the freedom, times the order, and how it falls as the spline's own limit nears.
Both are fitted to generated scenes; at order 3 the continuous theory has 1.5 and 0."""
_KERNEL_RADIUS = 0.3
"""Of the smoother itself, in degrees of freedom."""
_OVERSHOOT = 3
"""The power of a rise in weight. Where there is only noise, the plain step merely triples it."""
_LARGEST_CHANGE = 100
"""A factor, in one step."""
_RANGE = 1e-3, 1e9
"""Of a weight over the mean precision: from free nodes to what double precision can solve."""


class Stiffness:
    """Arrays are float32, by component, then axis (x first), then cell."""

    def __init__(self, term: Bending, shape: tuple[int, ...]) -> None:
        self.order, self._pooling, self._tied = term.order, term.pooling, False
        self._longest = np.maximum(np.array(shape[::-1], np.float32) / 3, 1)[:, None, None]
        self.weights: np.ndarray | None = None
        self.lengths = np.full((2, 2, *shape), 3, np.float32)
        """The cells that share one degree of freedom."""

    def observe(self, precision: np.ndarray, seen: np.ndarray) -> None:
        """Take each cell's (2, h, w) precision, and the share of it that the images show."""
        self._own_precision, self._seen = precision, seen
        self.mean = np.float32(precision.mean() + 1e-12)
        sums = _windowed(precision, seen, _WINDOW[1] / 2 * self.lengths)
        self.precision = sums[:, 0] / (sums[:, 1] + 1e-9) + self.mean / 1000

    def adopt(self, weights: np.ndarray, *, tied: bool) -> None:
        """Take the weights that the terms gave. A divergence term has `tied` u to v."""
        self.weights, self._tied = np.maximum(weights, self.mean * _RANGE[0]), tied
        cubes = (self.weights / self.precision[:, None]) ** np.float32(1.5 / self.order)
        self.lengths = np.minimum(np.cbrt(1 + cubes * _CELLS_PER_FREEDOM**3), self._longest)

    @property
    def freedom(self) -> np.ndarray:
        """(2, h, w): degrees of freedom per cell."""
        return 1 / (self.lengths[:, 0] * self.lengths[:, 1])

    def wavelengths(self) -> np.ndarray:
        """(2, h, w): along x and y, the cells in a wave of which the finer component keeps half."""
        return self.lengths.min(axis=0) * (2 * np.pi / _CELLS_PER_FREEDOM)

    def variance(self) -> np.ndarray:
        """(2, h, w): the posterior's. It rises where the data end, as at an edge or in a gap."""
        radii = _KERNEL_RADIUS * self.lengths
        near = _windowed(self._own_precision, self._seen, radii)[:, 0]
        near *= np.tanh(0.5 / radii).prod(axis=1)  # Over the whole window's sum.
        shortfall = (self.precision / (near + 1e-6 * self.mean)).clip(1, 4)
        return self.freedom / self.precision * shortfall**2

    def bending(self, nodes: np.ndarray) -> np.ndarray:
        """The penalty's derivatives by the weights, whose ratio it takes from the last step."""
        order, out, weights = self.order, np.zeros_like(self.lengths), self.weights
        ratio = 1 if weights is None else (weights[:, 1] / weights[:, 0]) ** np.float32(1 / order)
        for by_x, by_y in enumerate(range(order, -1, -1)):
            squares = np.square(filtered(nodes, DIFFERENCES[by_y], DIFFERENCES[by_x]), dtype="f4")
            if by_x % 2:
                squares[..., 1:] = (squares[..., 1:] + squares[..., :-1]) / 2
            if by_y % 2:
                squares[:, 1:] = (squares[:, 1:] + squares[:, :-1]) / 2
            if by_x:
                out[:, 0] += comb(order - 1, by_y) * squares[:, 2:-2, 2:-2] * ratio**by_y
            if by_y:
                out[:, 1] += comb(order - 1, by_x) * squares[:, 2:-2, 2:-2] / ratio**by_x
        return out

    def penalties(self) -> list[np.ndarray]:
        """The nodes' weights on the differences of each order in x, from 0."""
        assert self.weights is not None
        order, roots = self.order, padded(self.weights ** np.float32(1 / self.order))
        return [
            on_differences(
                comb(order, by_x) * roots[:, 0] ** by_x * roots[:, 1] ** by_y, by_x, by_y
            )
            for by_x, by_y in enumerate(range(order, -1, -1))
        ]

    def favoured(self, bending: np.ndarray) -> np.ndarray:
        if self.weights is None:
            return np.full_like(bending, self.mean)
        freedom = self.freedom
        share = self._seen * freedom / (1 + _SATURATION * freedom)
        share *= _SHARE / self.order / (1 + self._tied)
        ratios, penalty = np.empty_like(bending), self.weights * bending
        for axis, radii in enumerate(np.array([_WINDOW, _WINDOW[::-1]], "f4") * self._pooling):
            sums = _windowed(penalty[:, axis], share, radii[:, None, None] * self.lengths) + 0.1
            ratios[:, axis] = sums[:, 1] / sums[:, 0]
        ratios = ratios.clip(1 / _LARGEST_CHANGE, _LARGEST_CHANGE ** (1 / _OVERSHOOT))
        ratios *= np.maximum(ratios, 1) ** (_OVERSHOOT - 1)
        return np.minimum(self.weights * ratios, self.mean * _RANGE[1])


def on_differences(weights: np.ndarray, by_x: int, by_y: int) -> np.ndarray:
    """(C, h, w) weights at the nodes, moved to `DIFFERENCES`. Those beyond the nodes get none."""
    halves = np.array([[0, 0, 1, 0, 0], [0, 0, 0.5, 0.5, 0]])
    out = filtered(np.ascontiguousarray(weights, np.float64), halves[by_y % 2], halves[by_x % 2])
    _, height, width = out.shape
    out[..., : by_x // 2] = out[..., width - (by_x + 1) // 2 :] = 0
    out[:, : by_y // 2] = out[:, height - (by_y + 1) // 2 :] = 0
    return out


def _windowed(first: np.ndarray, second: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """(2, 2, h, w): for u and v, each array's sums under exponential windows of varying radii."""
    decays = np.exp(-0.5 / radii)  # From a cell's centre to its edge.
    out = np.empty((2, 2, *first.shape[1:]), np.float32)
    out[:, 0], out[:, 1] = first, second
    _sum_columns(out, np.ascontiguousarray(decays[:, 1]))
    out = np.ascontiguousarray(out.swapaxes(2, 3))
    _sum_columns(out, np.ascontiguousarray(decays[:, 0].swapaxes(1, 2)))
    return np.ascontiguousarray(out.swapaxes(2, 3))


@kernel
def _sum_columns(planes: np.ndarray, decays: np.ndarray) -> None:
    _, _, height, width = planes.shape
    for c in range(2):
        for plane in planes[c]:
            values = plane.copy()
            for way in (1, -1):
                carried = np.zeros(width, np.float32)
                for step in range(height):
                    y = step if way > 0 else height - 1 - step
                    row, own, decay = plane[y], values[y], decays[c, y]
                    for x in range(width):
                        arrived = carried[x] * decay[x]
                        row[x] += arrived
                        carried[x] = (arrived + own[x]) * decay[x]
