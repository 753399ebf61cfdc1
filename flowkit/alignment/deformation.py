"""The smooth flow from a reference to each frame of a specimen that deforms.

Optical flow finds the motion. It allows for objects' edges, which tissue lacks, and so follows
noise more than it need. Gauss–Newton steps then fit a smoothing spline to the images themselves,
with the stiffness that best predicts pixels left out of the fit.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft

from flowkit.core.errors import NoMatchError
from flowkit.core.pairs import checked_pair, luma
from flowkit.filterflow.estimator import FilterFlow
from flowkit.imageops.geometry import fitted_matrix, matrix_flow, resizing
from flowkit.imageops.jit import Workers
from flowkit.imageops.planes import blurred, planes_of
from flowkit.imageops.sampling import Sampler
from flowkit.imageops.warping import warped

_ALONE = Workers(1)
_CELL = 4
"""Pixels between the spline's nodes."""
_ORDER = 4
"""Of the derivatives that are penalised."""
_REACHES = (8, 5.6, 4, 2.8, 2, 1.4, 1, 0.7)
"""The stiffnesses that are tried, as the number of cells over which each smooths."""
_BLUR = 0.8
_FLAT = 1e-5
_STEPS = 4
_ITERATIONS = 12
_FOLD = 3
"""The side, in cells, of the squares of the checkerboard that splits the evidence in two."""
_SHADING = 5.0
"""In cells: differences of brightness that vary more slowly than this are no motion."""


class NormalEquations(NamedTuple):
    """Each cell's linearised cost of a flow f, which is f·(curvature f) − 2 f·pull."""

    curvature: np.ndarray
    """(3, h, w): the entries xx, xy and yy."""
    pull: np.ndarray

    def times(self, flow: np.ndarray) -> np.ndarray:
        return self.curvature[:2] * flow[0] + self.curvature[1:] * flow[1]

    def cost(self, flow: np.ndarray) -> float:
        return float(np.vdot(flow, self.times(flow) - 2 * self.pull))

    def within(self, cells: np.ndarray) -> "NormalEquations":
        return NormalEquations(self.curvature * cells, self.pull * cells)


class Deformation:
    def __init__(self, reference: np.ndarray, ignore: np.ndarray | None) -> None:
        self._reference, self._ignore = reference, ignore
        self._solver = FilterFlow(threads=1, confidence=False)

    def flow_to(self, image: np.ndarray) -> np.ndarray:
        """(2, H, W), or a `NoMatchError`."""
        found = self._solver.estimate(self._reference, image, ignore=self._ignore).flow
        flow = np.ascontiguousarray(np.moveaxis(found, 2, 0))
        *planes, ignored = planes_of(*checked_pair(self._reference, image), _ALONE, self._ignore)
        comparison = _Comparison(luma(planes[0]), luma(planes[1]), ignored)
        # The spline is flat at the borders, so it carries only what an affine map leaves.
        affine = matrix_flow(fitted_matrix(flow), flow.shape[1:])
        nodes = blurred(_cell_means(flow - affine), 1.0, _ALONE)
        flow = affine + _between(nodes, flow.shape[1:])
        reach = None
        for _ in range(_STEPS):
            evidence = comparison.evidence(flow, nodes)
            if not evidence.curvature.any():
                raise NoMatchError("it is blank, or the reference is")
            reach = reach or _best_reach(evidence, nodes)
            nodes = _fitted(evidence, reach, nodes)
            flow = affine + _between(nodes, flow.shape[1:])
        return flow


class _Comparison:
    """The two images under one blur."""

    def __init__(
        self, first: np.ndarray, second: np.ndarray, ignored: tuple[np.ndarray, ...] | None
    ) -> None:
        self._first = blurred(first[None], _BLUR, _ALONE)[0]
        self._slopes = np.array(np.gradient(self._first)[::-1])
        self._second = Sampler(blurred(second[None], _BLUR, _ALONE), _ALONE)
        # Blurring mixes the border with its own copy.
        unusable = np.ones((2, *first.shape), bool)
        unusable[:, 2:-2, 2:-2] = False
        if ignored is not None:
            unusable |= ignored
        self._unusable = unusable[0]
        self._unusable_at = Sampler(unusable[1:].astype(np.float32), _ALONE)

    def evidence(self, flow: np.ndarray, nodes: np.ndarray) -> NormalEquations:
        curvature, gradient = self._terms(flow)
        curvature = blurred(curvature, 0.7, _ALONE)
        curvature[::2] = curvature[::2].clip(0)
        limit = np.sqrt(curvature[0] * curvature[2])
        curvature[1] = curvature[1].clip(-limit, limit)
        evidence = NormalEquations(curvature, gradient)
        return NormalEquations(curvature, evidence.times(nodes) - gradient)

    def _terms(self, flow: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        usable = ~self._unusable & (np.abs(self._unusable_at.warp(flow)[0]) < 0.01)
        first, second = self._first, self._second.warp(flow)[0]
        contrast = second[usable].std() if usable.any() else 0
        second *= first[usable].std() / contrast if contrast > _FLAT else 0
        residual = (second - first) * usable
        sums = blurred(_cell_means(np.array([residual, usable])), _SHADING, _ALONE)
        residual -= _between(sums[:1] / (sums[1] + 1e-6), first.shape)[0]
        residual *= usable
        slopes = np.array(np.gradient(second)[::-1]) * usable
        (ax, ay), (bx, by) = self._slopes, slopes
        # The two images' noise is independent, so it adds nothing to their slopes' product.
        products = [ax * bx, (ax * by + ay * bx) / 2, ay * by]
        products += [(ax + bx) / 2 * residual, (ay + by) / 2 * residual, residual**2]
        means = _cell_means(np.array(products))
        # Shot noise grows with brightness, and what has changed is no evidence.
        variance = blurred(means[5:], 1.5, _ALONE)[0]
        means /= variance + 0.5 * np.median(variance) + 1e-8
        return means[:3], means[3:5]


def _best_reach(evidence: NormalEquations, start: np.ndarray) -> float:
    y, x = np.indices(start.shape[1:]) // _FOLD
    halves = [evidence.within((x + y) % 2 == side) for side in (0, 1)]
    fits, costs = [start, start], []
    for reach in _REACHES:
        fits = [_fitted(half, reach, fit) for half, fit in zip(halves, fits, strict=True)]
        costs.append(halves[1].cost(fits[0]) + halves[0].cost(fits[1]))
    return _REACHES[int(np.argmin(costs))]


def _fitted(evidence: NormalEquations, reach: float, start: np.ndarray) -> np.ndarray:
    """By conjugate gradients on cosine coefficients, in which the penalty is diagonal."""
    down, across = (np.linspace(0, np.pi, n, endpoint=False, dtype="f4") for n in start.shape[1:])
    typical = evidence.curvature[::2].mean() + np.float32(1e-12)
    penalty = typical * (reach**2 * (down[:, None] ** 2 + across**2)) ** _ORDER

    def spectrum(flow: np.ndarray) -> np.ndarray:
        return fft.dctn(flow, axes=(1, 2), norm="ortho")

    def spatial(coefficients: np.ndarray) -> np.ndarray:
        return fft.idctn(coefficients, axes=(1, 2), norm="ortho")

    solution = spectrum(start)
    residual = spectrum(evidence.pull - evidence.times(start)) - penalty * solution
    direction, size = np.zeros_like(solution), np.float32(1)
    for _ in range(_ITERATIONS):
        descent = residual / (typical + penalty)
        size, before = np.vdot(descent, residual), size
        if size < 1e-12 * typical:
            break
        direction = descent + size / before * direction
        response = spectrum(evidence.times(spatial(direction))) + penalty * direction
        length = size / (np.vdot(direction, response) + np.float32(1e-30))
        solution += length * direction
        residual -= length * response
    return spatial(solution)


def _cell_means(planes: np.ndarray) -> np.ndarray:
    lacking = [(0, 0), *((0, -length % _CELL) for length in planes.shape[1:])]
    planes = np.pad(planes, lacking, "edge")
    rows = planes.reshape(len(planes), -1, _CELL, planes.shape[2]).mean(axis=2)
    return rows.reshape(*rows.shape[:2], -1, _CELL) @ np.full(_CELL, 1 / _CELL, np.float32)


def _between(nodes: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return np.array([warped(one, resizing(1 / _CELL), _ALONE, shape, None) for one in nodes])
