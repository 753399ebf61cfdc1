"""Gauss–Newton steps on a spline's nodes. The terms see its cells, and the objective is a χ²."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from flowkit.core.errors import InputError, NoMatchError, RunError
from flowkit.filterflow.model.levels import Images
from flowkit.filterflow.model.spline.basis import CELLS, VALUE, NodeGrid, filtered, padded
from flowkit.filterflow.model.spline.comparison import NodeFit, SplineComparison
from flowkit.filterflow.model.spline.step import gauss_newton_step, jacobian
from flowkit.filterflow.model.spline.stiffness import Stiffness
from flowkit.filterflow.model.state import State, read_only, summed
from flowkit.filterflow.model.terms import MISFIT_SCALE, Bending
from flowkit.imageops.planes import blurred
from flowkit.imageops.workers import Workers

if TYPE_CHECKING:
    from flowkit.filterflow.model.model import Model

_HALVING_NOISE = 0.6
"""The residual variance, over the typical one, at which robust `Data` halves a cell's weight."""
_NOISE_AREA = 7.0
"""Pixels that share one sample of noise, under a blur of 1 px. It goes as the blur to the 1.5."""
_TOLERANCES = 0.01, 0.001
"""Of a step's squared error over the variance that noise gives the result: early, and last."""
_SANDWICH = 0.65 / 0.23
"""Turns a node's squared gradient, over its curvature, into a factor on the variance. A basis
function's square has 0.23 of its sum, and 0.65 is fitted so that σ covers 68% of errors."""
_ALIASING_ERROR = 0.004
"""Pixels of bias per unit of aliasing, as particles of 1.5 px show it. No averaging removes it."""


@dataclass(frozen=True, eq=False)
class FittedSpline:
    """The solution on a spline basis. Its methods give float32 planes at the image's pixels.

    `flow()` and `sigma()` are (2, H, W): u and v, and one standard deviation of each, in pixels.
    `gradient()` is (2, 2, H, W): each component's derivatives along x and y. `resolution()` is
    (2, H, W): along x and y, the shortest wavelength that keeps half of its amplitude.

    Attributes
    ----------
    grid : NodeGrid
        Where the spline's nodes lie.
    """

    grid: NodeGrid
    nodes: np.ndarray = field(repr=False)
    """(2, h, w)."""
    variance: np.ndarray = field(repr=False)
    """Of u and v in each cell: the posterior's, which includes the bias of smoothing."""
    wavelengths: np.ndarray = field(repr=False)
    fit: NodeFit = field(repr=False)
    state: State = field(repr=False)
    history: list[dict[str, Any]] = field(repr=False)

    def flow(self) -> np.ndarray:
        """(2, H, W): u and v."""
        return self.grid.values(self.nodes)

    def gradient(self) -> np.ndarray:
        """(2, 2, H, W): the derivative of each component along x and y."""
        return np.stack([self.grid.values(self.nodes, *by) for by in ((1, 0), (0, 1))], 1)

    def sigma(self) -> np.ndarray:
        """(2, H, W): one standard deviation of u and of v, in pixels."""
        return self.grid.values(padded(np.sqrt(self.variance)))

    def resolution(self) -> np.ndarray:
        """(2, H, W): along x and y, the shortest wavelength that keeps half of its amplitude."""
        return self.grid.values(padded(self.wavelengths * self.grid.spacing))


def fit_spline(
    model: "Model",
    images: Images,
    start: np.ndarray,
    workers: Workers,
    progress: Callable[[float], None] | None = None,
) -> FittedSpline:
    """Descend from dense (2, H, W) flow, which must be right to about a pixel."""
    assert model.basis is not None
    grid, history = NodeGrid(start.shape[1:], model.basis.spacing), []
    comparison, nodes = SplineComparison(images, start, grid, workers), grid.nodes_of(start)
    bending = next((term for term in model.terms if isinstance(term, Bending)), Bending())
    stiffness = Stiffness(bending, nodes[CELLS].shape[1:])
    for epoch in range(1, model.epochs + 1):
        fit = comparison.at(nodes)
        weights, excess = _noise_weights(fit, comparison.blur, workers)
        seen = (fit.pixels[CELLS] / grid.spacing**2).astype(np.float32)
        stiffness.observe((fit.curvature[::2] * (weights / (1 + excess)))[CELLS], seen)
        state, dilation = _state(nodes, grid.spacing, excess[CELLS], stiffness)
        objective, totals = summed(model.terms, state)
        by_bending = np.broadcast_to(totals.get("by_bending", np.float32(0)), (*seen.shape, 2, 2))
        stiffness.adopt(by_bending.transpose(2, 3, 0, 1), tied="by_dilation" in totals)
        weights *= padded(np.broadcast_to(totals.get("by_misfit", 0), seen.shape))
        data = fit.curvature * weights, fit.gradient * weights
        tolerance = _TOLERANCES[epoch == model.epochs]
        step, fall = gauss_newton_step(
            nodes, grid.spacing, data, dilation, totals, stiffness, tolerance
        )
        if not np.isfinite(objective + fall):
            raise RunError("the model diverged: a term's weights are too large")
        nodes = nodes + step
        history.append({"level": 0, "epoch": epoch, "objective": objective, "gap": fall})
        if progress:
            progress(epoch / model.epochs)
    # The gradients' own scatter corrects the weights' scale. The fit has absorbed a part of it.
    scatter = _SANDWICH * np.square(data[1]).mean() / (data[0][::2].mean() + 1e-30)
    scatter /= (1 - min(stiffness.freedom.mean(), 0.5)) ** 3.8
    variance = scatter * stiffness.variance() + (_ALIASING_ERROR * comparison.aliasing) ** 2
    return FittedSpline(grid, nodes, variance, stiffness.wavelengths(), fit, state, history)


def _noise_weights(fit: NodeFit, blur: float, workers: Workers) -> tuple[np.ndarray, np.ndarray]:
    """What turns each node's sums into a χ², and its residual over that which halves a weight."""
    texture = fit.curvature[0] + fit.curvature[2]
    if not texture.any():
        raise NoMatchError("the images share no texture: one is blank, or they do not overlap")
    halving = _HALVING_NOISE * np.exp(np.vdot(np.log(fit.noise), texture) / texture.sum())
    # Noise in the gradients adds to the estimate's variance, but not to the curvature.
    trace = fit.correlation[::2].sum(axis=0, keepdims=True, dtype=np.float32)
    correlation = blurred(trace, 1, workers)[0].clip(0.02, 1)
    reliability = np.sqrt(2 * correlation / (1 + correlation))
    scale = (1 + _HALVING_NOISE) / (halving * _NOISE_AREA * blur**1.5)
    return reliability * scale, fit.noise / halving


def _state(
    nodes: np.ndarray, spacing: int, excess: np.ndarray, stiffness: Stiffness
) -> tuple[State, np.ndarray]:
    """What the terms see, and each node's relative change of area."""

    def no_taps() -> NoReturn:
        raise InputError("a spline basis stores no filters, so a term cannot read their moves")

    (ux, vx), (uy, vy) = slopes = jacobian(nodes, spacing)
    dilation, bending = ux + vy + ux * vy - uy * vx, stiffness.bending(nodes)
    slopes = slopes[CELLS] - slopes[CELLS].mean(axis=(2, 3), keepdims=True)
    found = {
        "visible": np.ones(excess.shape, np.float32),
        "edges": np.zeros((*excess.shape, 2), np.float32),
        "flow": filtered(nodes, VALUE, VALUE)[CELLS].transpose(1, 2, 0),
        "misfit": excess.astype(np.float32) * MISFIT_SCALE**2,
        "variance": np.zeros(excess.shape, np.float32),
        "roughness": np.square(slopes).sum(axis=1).transpose(1, 2, 0),
        "bending": bending.transpose(2, 3, 0, 1),
        "stiffness": stiffness.favoured(bending).transpose(2, 3, 0, 1),
        "precision": stiffness.precision.transpose(1, 2, 0),
        "resolution": stiffness.wavelengths().min(axis=0) * spacing,
        "dilation": dilation[CELLS] ** 2,
    }
    arrays = {name: read_only(array) for name, array in found.items()}
    return State(scale=spacing, filters=None, find_moves=no_taps, **arrays), dilation
