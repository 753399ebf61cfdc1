"""The built-in terms. Each is written as a user's would be."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np

from flowkit.core.checks import Checked
from flowkit.core.errors import InputError
from flowkit.filterflow.model.settings import Rate, Weight
from flowkit.filterflow.model.state import Penalty, State

MISFIT_SCALE, _MOTION_SCALE, _EDGE_SCALE = 0.3, 0.07, 0.05
"""The residual, difference in motion (px) and difference in colour that each halve a weight."""
_GAIN_SCALE, _BLUR_SCALE = 0.02, 0.04
"""Steps in log gain, and in σ (px), below which neighbours differ by noise alone."""


def _squares(
    weight: np.ndarray | float, squares: np.ndarray, scale: float | None
) -> tuple[np.ndarray, np.ndarray | float]:
    """Weighted squares, or with a `scale` Cauchy's function of them; and the derivative."""
    if scale is None:
        return weight * squares, weight
    ratio = squares * scale**-2
    ratio += 1
    derivative = weight / ratio
    np.log(ratio, out=ratio)
    ratio *= weight
    ratio *= scale**2
    return ratio, derivative


def _charbonnier(
    weight: float, squares: np.ndarray, scale: float, power: float
) -> tuple[np.ndarray, np.ndarray]:
    """Like the squares below `scale`, and like their `power` above; ½ is total variation."""
    ratio = squares * scale**-2 + 1
    raised = ratio**power
    return (raised - 1) * (weight * scale**2 / power), weight * raised / ratio


def _links(weight: float, state: State, robust: bool) -> np.ndarray | float:
    """The paper sums over each pixel's neighbours, which counts every link twice."""
    return (2 * weight * _EDGE_SCALE) / (state.edges + _EDGE_SCALE) if robust else 2 * weight


@dataclass(frozen=True)
class Data(Checked):
    """‖M·second − K·first‖², at the pixels that both images show.

    Parameters
    ----------
    weight : float, default 1
    robust : bool, default True
        Put each square through Cauchy's function, so that mismatched pixels weigh less.
    """

    weight: Weight = 1.0
    robust: bool = True

    def __call__(self, state: State) -> Penalty:
        scale = MISFIT_SCALE if self.robust else None
        value, by_misfit = _squares(self.weight * state.visible, state.misfit, scale)
        return Penalty(value, by_misfit=by_misfit)


@dataclass(frozen=True)
class GroupNorm(Checked):
    """The paper's compactness: the norms of M's columns.

    Parameters
    ----------
    weight : float, default 0.04
    """

    weight: Weight = 0.04

    def __call__(self, state: State) -> Penalty:
        return Penalty(self.weight * state.group_norm, by_group_norm=self.weight)


@dataclass(frozen=True)
class Variance(Checked):
    """Seitz and Baker's compactness: each filter's spatial variance.

    Parameters
    ----------
    weight : float, default 0.04
    """

    weight: Weight = 0.04

    def __call__(self, state: State) -> Penalty:
        return Penalty(self.weight * state.variance, by_variance=self.weight)


@dataclass(frozen=True)
class Smoothness(Checked):
    """Penalises the differences between neighbours' centroids.

    Parameters
    ----------
    weight : float, default 1.5
    robust : bool, default True
        Weaken it across image and motion edges.
    """

    weight: Weight = 1.5
    robust: bool = True

    def __call__(self, state: State) -> Penalty:
        links = _links(self.weight, state, self.robust)
        value, by = _squares(links, state.roughness, _MOTION_SCALE if self.robust else None)
        return Penalty(value, by_roughness=by)


@dataclass(frozen=True)
class _Coupled(Checked):
    """Ties each centroid to an affine motion, by a weight that rises at the rate `ascent`."""

    weight: Weight = 1.5
    coupling: Weight = 0.4
    ascent: Rate = 0.1
    robust: bool = True

    def _penalty(self, state: State, name: str, weight: np.ndarray | float) -> Penalty:
        assert state.slack is not None
        couplings = self.coupling + self.ascent * state.past_slack
        value, by = _squares(weight, getattr(state, name), _MOTION_SCALE if self.robust else None)
        total = value.sum() + (couplings * state.slack).sum()
        return Penalty(total, by_slack=couplings, **{f"by_{name}": by})


@dataclass(frozen=True)
class AffineSmoothness(_Coupled):
    """Each pixel has an affine motion, which its centroid follows and its neighbours share.

    Parameters
    ----------
    weight : float, default 1.5
        Of the differences between neighbours' motions.
    coupling : float, default 0.4
        The starting weight of a centroid's distance from its own motion.
    ascent : float, default 0.1
        The rate at which dual ascent raises `coupling`, which can raise the objective too.
    robust : bool, default True
        As for `Smoothness`.
    """

    block: ClassVar[str] = "field"

    def __call__(self, state: State) -> Penalty:
        return self._penalty(state, "field_roughness", _links(self.weight, state, self.robust))


@dataclass(frozen=True)
class GlobalAffine(_Coupled):
    """Each pixel's affine motion is tied to a single one, which becomes the result's `matrix`.

    Parameters
    ----------
    weight, coupling, ascent, robust
        As for `AffineSmoothness`, with the shared motion in the neighbours' place.
    """

    block: ClassVar[str] = "consensus"

    def __call__(self, state: State) -> Penalty:
        weight = self.weight + self.ascent * state.past_deviation
        return self._penalty(state, "deviation", weight * state.visible)


@dataclass(frozen=True, eq=False)
class Prior(Checked):
    """Draws the flow toward a given one, from any distance.

    Parameters
    ----------
    flow : ndarray, shape (H, W, 2)
        In pixels, with NaN where nothing is asked. A spline takes its mean over each cell.
    weight : float, default 1
        For each known pixel. With a spline basis it is 1/σ², in 1/px².
    """

    flow: np.ndarray
    weight: Weight = 1.0

    def __call__(self, state: State) -> Penalty:
        flow = np.asarray(self.flow)
        if flow.ndim != 3 or state.resized(flow).shape != state.flow.shape:
            raise InputError(f"the term Prior: its flow's shape, {flow.shape}, is wrong")
        known = np.isfinite(flow[..., :1] + flow[..., 1:])
        count, total = state.pooled(known), state.pooled(np.where(known, flow, 0))
        miss = state.flow - total / np.maximum(count, 1)
        weight = 2 * self.weight * count
        return Penalty(weight / 2 * miss**2, by_flow=weight * miss, flow_curvature=weight[..., 0])


@dataclass(frozen=True)
class Bending(Checked):
    """Penalises a spline's higher derivatives, as far as the evidence favours.

    Each region, component and axis gets a weight of its own.

    Parameters
    ----------
    order : {3, 4}, default 3
        Of the derivatives. 3 keeps kinks and extrapolates better; 4 suits gentle waves.
    pooling : float, default 1
        A factor on the size of the regions that share a weight.
    resolution : float, optional
        Fixes the weights instead: the wavelength in pixels that keeps half of its amplitude.

    Examples
    --------
    >>> Bending(resolution=40).resolution
    40.0
    """

    order: Literal[3, 4] = 3
    pooling: Annotated[float, 0.5, 100] = 1.0
    resolution: Annotated[float, 8, 500] | None = None
    block: ClassVar[str] = "spline"

    def __call__(self, state: State) -> Penalty:
        assert state.stiffness is not None and state.precision is not None
        weight = state.stiffness
        if self.resolution:
            cells = np.full(2, self.resolution / (2 * np.pi * state.scale))
            weight = state.precision[..., None] * cells ** (2 * self.order)
        return Penalty(weight * state.bending, by_bending=weight)


@dataclass(frozen=True)
class Divergence(Checked):
    """Keeps areas, as an incompressible flow in the plane does. It needs a spline basis.

    Parameters
    ----------
    weight : float, default 2
        Its strength over that of the images, for waves as short as the spline resolves.

    Examples
    --------
    >>> Divergence(10)
    Divergence(weight=10.0)
    """

    weight: Annotated[float, 0, 100] = 2.0
    block: ClassVar[str] = "spline"

    def __call__(self, state: State) -> Penalty:
        assert state.precision is not None and state.resolution is not None
        weight = self.weight * state.precision.mean(axis=2) * (state.resolution / (2 * np.pi)) ** 2
        return Penalty(weight * state.dilation, by_dilation=weight)


@dataclass(frozen=True)
class Lighting(Checked):
    """K holds a gain for each pixel. Its logarithm is smooth, except at a shadow's edge.

    Parameters
    ----------
    smoothness : float, default 100
        The weight of the logarithm's total variation.
    """

    smoothness: Weight = 100.0
    block: ClassVar[str] = "log_gain"

    def __call__(self, state: State) -> Penalty:
        assert state.gain_roughness is not None
        value, by = _charbonnier(self.smoothness, state.gain_roughness, _GAIN_SCALE, 0.5)
        return Penalty(value, by_gain_roughness=by)


@dataclass(frozen=True)
class Defocus(Checked):
    """K holds a Gaussian blur for each pixel, of either image. Its σ is smooth, except at steps.

    Parameters
    ----------
    smoothness : float, default 6
        The weight of σ's total variation.
    most : float, default 8
        The largest σ, in pixels.
    robust : bool, default True
        Keep steps sharper than total variation does, at the price of convexity.
    """

    smoothness: Weight = 6.0
    most: Annotated[float, 1, 64] = 8.0
    robust: bool = True
    block: ClassVar[str] = "blur"

    def __call__(self, state: State) -> Penalty:
        assert state.blur_roughness is not None
        power = 0.2 if self.robust else 0.5
        value, by = _charbonnier(self.smoothness, state.blur_roughness, _BLUR_SCALE, power)
        return Penalty(value, by_blur_roughness=by)
