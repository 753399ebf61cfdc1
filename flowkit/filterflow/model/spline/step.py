"""One Gauss–Newton step: the terms' quadratic bound, as a linear system on the nodes."""

import numpy as np

from flowkit.filterflow.model.descent import flow_quadratic
from flowkit.filterflow.model.spline.basis import CELLS, DIFFERENCES, SLOPE, VALUE, filtered, padded
from flowkit.filterflow.model.spline.stiffness import Stiffness, on_differences
from flowkit.filterflow.model.spline.system import banded, product, solved

_LUMPED = 0.2
"""The share of the data's Hessian that stays on the diagonal, lest a lone particle overshoot."""
_ROUNDING = 1e-13
"""Of the diagonal. It keeps the preconditioner positive where stiff nodes have no data."""
_DAMPING = 1e-8
"""Levenberg's, over the mean precision. It holds nodes that neither data nor a term decide.
More would keep the start's errors where there is no data, and the evidence would count them."""


def jacobian(nodes: np.ndarray, spacing: int) -> np.ndarray:
    """(2, C, h, w): the derivatives per pixel along x and along y."""
    slope = SLOPE / spacing
    return np.array([filtered(nodes, VALUE, slope), filtered(nodes, slope, VALUE)])


def gauss_newton_step(
    nodes: np.ndarray,
    spacing: int,
    data: tuple[np.ndarray, np.ndarray],
    dilation: np.ndarray,
    totals: dict[str, np.ndarray],
    stiffness: Stiffness,
    tolerance: float,
) -> tuple[np.ndarray, float]:
    """The nodes' change, and the fall that it predicts. `data` is a curvature and a gradient."""
    order, penalties, cells = stiffness.order, stiffness.penalties(), nodes[CELLS].shape[1:]
    across, down = banded(penalties[-1], order, 0), banded(penalties[0], order, 1)

    def mixed(values: np.ndarray) -> np.ndarray:
        out = np.zeros_like(values)
        for by_x in range(1, order):
            taps = DIFFERENCES[order - by_x], DIFFERENCES[by_x]
            weighted = penalties[by_x] * filtered(values, *taps)
            out += filtered(weighted, *(one[::-1].copy() for one in taps))
        return out

    right = -data[1] - product(across, down, nodes) - mixed(nodes)
    # The preconditioner's bands also stand in for what acts on values, or between u and v.
    proxy = np.zeros((2, *across.shape))
    across[:, 0] += _LUMPED * data[0][::2] + _DAMPING * stiffness.mean
    curvature = data[0] * (1 - _LUMPED)
    if "by_roughness" in totals:
        links = np.broadcast_to(totals["by_roughness"] / spacing**2, (2, *cells, 2))
        bands = _links(*padded(np.moveaxis(links, 3, 0)))
        slopes = jacobian(nodes, 1)[CELLS].mean(axis=(2, 3))
        right -= product(
            *bands, nodes - np.tensordot(slopes[::-1].T, np.indices(right[0].shape), 1)
        )
        across, down = across + bands[0], down + bands[1]
    if any("flow" in key for key in totals):
        own = np.zeros((5, *nodes.shape[1:]))
        own[CELLS] = flow_quadratic(np.zeros((*cells, 2), np.float32), totals, 1)
        right += filtered(own[3:], VALUE, VALUE)
        curvature += own[:3]
    if "by_dilation" in totals:
        areas = np.zeros((1, *dilation.shape))
        areas[CELLS] = totals["by_dilation"]
        right += jacobian(areas * dilation, spacing)[:, 0]
        proxy += _links(*(np.eye(2)[..., None, None] * areas / (2 * spacing**2)))
    proxy[1, :, 0] += curvature[::2]
    proxy[0, :, 0] += _ROUNDING * (across[:, 0] + down[:, 0])

    def times(step: np.ndarray) -> np.ndarray:
        values = filtered(step, VALUE, VALUE)
        out = filtered(curvature[::2] * values + curvature[1] * values[::-1], VALUE, VALUE)
        out += product(across, down, step) + mixed(step)
        if "by_dilation" in totals:
            out -= jacobian(areas * np.trace(jacobian(step, spacing)), spacing)[:, 0]
        return out

    step = solved(
        across + proxy[0], down + proxy[1], times, right, tolerance * stiffness.freedom.sum()
    )
    return step, float(np.vdot(step, right))


def _links(across: np.ndarray, down: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bands of first differences, with these (2, h, w) weights."""
    return banded(on_differences(across, 1, 0), 1, 0), banded(on_differences(down, 0, 1), 1, 1)
