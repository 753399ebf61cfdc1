"""A flow's local Jacobian, and its median, between rounds."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from flowkit.classical.variational.occlusion import occluded
from flowkit.imageops.median import weighted_median
from flowkit.imageops.planes import blurred, doubled, halved
from flowkit.imageops.workers import Workers

_FINE_SIGMA, _BROAD_SIGMA = 1.0, 6.0
"""At half size."""
_LEAST_SPREAD, _SPREADS = 0.03, 3.0
"""A slope that lies this many times further from the usual than most do is a motion boundary."""
_TURBULENT_CURVATURE = 0.025
"""Per pixel. A Jacobian that changes more than this nearby is motion, and not noise."""
_KEPT_CURVATURES = 2.0
"""The median flattens a flow by about this many times its curvature; less change is dropped."""
_OTHER_SURFACE = 2.0
"""A median that jumps this far in every round would grow objects over what they cover."""
_STEP_SIDE = 9
"""Pixels: the width over which features straddle a step in disparity."""
_TRUSTED_MISFIT, _OCCLUDED_TRUST = 0.3, 0.05
"""The residual below which all matches are equally good, and a factor for covered pixels."""


class LocalJacobian(NamedTuple):
    jacobian: np.ndarray
    """(4, H, W): ∂u/∂x, ∂u/∂y, ∂v/∂x and ∂v/∂y, without the jumps at motion boundaries."""
    curvature: float
    """How much it usually changes within a few pixels."""


def local_jacobian(flow: np.ndarray, workers: Workers) -> LocalJacobian:
    """Averaged narrowly in a flow that curves everywhere, and widely where that would be noise."""
    by_y, by_x = np.gradient(halved(flow, workers) / 2, axis=(1, 2))
    jacobian = np.stack([by_x[0], by_y[0], by_x[1], by_y[1]])
    usual = np.median(jacobian[:, ::3, ::3], axis=(1, 2), keepdims=True)
    jacobian -= usual
    squares = blurred(np.einsum("khw,khw->hw", jacobian, jacobian)[None], _FINE_SIGMA, workers)
    spread = max(_LEAST_SPREAD**2, float(np.median(squares[:, ::3, ::3])))
    weights = 1 / (1 + squares / (_SPREADS**2 * spread)) ** 2
    weighted = np.concatenate([jacobian * weights, weights])
    fine, broad = (blurred(weighted, sigma, workers) for sigma in (_FINE_SIGMA, _BROAD_SIGMA))
    broad = broad[:4] / (broad[4] + 1e-4)
    detail = (fine[:4] - fine[4] * broad) / (fine[4] + 0.02)
    curvature = float(np.median(np.abs(detail[:, ::3, ::3]).sum(axis=0)))
    smooth = usual + broad + detail * (curvature**4 / (curvature**4 + _TURBULENT_CURVATURE**4))
    return LocalJacobian(doubled(smooth, flow.shape[1:], workers), curvature)


def with_steps_of(matched: np.ndarray, refined: np.ndarray) -> np.ndarray:
    """Beside a step in disparity, features straddle two surfaces, and the matcher knew better."""
    steps = ndimage.morphological_gradient(matched, _STEP_SIDE) > _OTHER_SURFACE
    return np.where(steps, matched, refined)


def plain_median(flow: np.ndarray, side: int, workers: Workers) -> np.ndarray:
    zeros = np.zeros((4, *flow.shape[1:]), np.float32)
    return weighted_median(flow, zeros, zeros[:1], zeros[0] + 1, side // 2, 1, workers)


def guided_median(
    flow: np.ndarray, side: int, image: np.ndarray, misfit: np.ndarray, workers: Workers
) -> np.ndarray:
    """Favours neighbours that have a pixel's colour and match well (Sun, Roth and Black)."""
    errors = blurred(np.sqrt(misfit)[None], 1.0, workers)[0]
    trust = 1 / (errors * errors + _TRUSTED_MISFIT**2)
    local, hidden = workers.both(
        lambda: local_jacobian(flow, workers), lambda: occluded(flow, errors, workers)
    )
    trust[hidden] *= _OCCLUDED_TRUST
    filtered = weighted_median(flow, local.jacobian, image, trust, side // 2, 1, workers)
    change = np.abs(filtered - flow).sum(axis=0)
    return np.where(
        (change > _KEPT_CURVATURES * local.curvature) & (change < _OTHER_SURFACE), filtered, flow
    )
