"""Balancing each pixel's data term against its neighbours.

Neighbours are expected to differ by the affine field's Jacobian, so a rotating or nearing
surface costs nothing. The penalty on the rest is robust, and weaker across the image's edges.
"""

from typing import Any

import numpy as np

from flowkit.imageops.jit import helper, kernel
from flowkit.imageops.simd import (
    LANES,
    load,
    ramp,
    read,
    spread,
    sqrt,
    store,
    where,
    write,
)
from flowkit.imageops.workers import Workers

_EDGE_SHARPNESS, _WEAKEST_LINK = 15.0, 0.05
"""One over the step, of the range, that leaves a link a quarter of its strength; and the strength
that holds texture together."""
_QUADRATIC_BELOW = 0.025
"""Pixels. Smaller differences between neighbours are squared; larger ones may be edges."""
_OVER_RELAXATION = 1.8
"""Near the limit of 2, where smooth errors fade fastest."""
_DAMPING = 0.01
"""The weight of staying in place, which keeps a blank solvable."""
_U, _V, _RIGHT, _DOWN, _GAIN_U, _GAIN_CROSS, _GAIN_V, _RHS_U, _RHS_V = range(9)
"""The planes of a row in the ring."""


def link_strengths(image: np.ndarray, smoothness: float, workers: Workers) -> np.ndarray:
    """(2, H, W): how firmly each pixel is tied to the one on its right, and the one below."""
    out = np.empty((2, *image.shape[1:]), np.float32)
    workers.run(_strengths, image.shape[1], image, smoothness, out, least=48)
    return out


def relax(
    data: np.ndarray,
    strengths: np.ndarray,
    flow: np.ndarray,
    jacobian: np.ndarray,
    sweeps: int,
    out: np.ndarray,
    workers: Workers,
) -> None:
    """Reweight the links at `flow`, then run red–black over-relaxation from it into `out`."""
    workers.run(_relax, flow.shape[1], data, strengths, flow, jacobian, sweeps, out, least=48)


@kernel
def _strengths(
    image: np.ndarray, smoothness: float, out: np.ndarray, start: int, stop: int
) -> None:
    channels, height, width = image.shape
    for y in range(start, stop):
        for x in range(0, width, LANES):
            across = down = spread(0, np.float32, LANES)
            for c in range(channels):
                here = load(image, (c, y, x))
                across = max(across, abs(load(image, (c, y, x + 1)) - here))
                down = max(down, abs(load(image, (c, y + 1, x)) - here))
            across, down = 1 + across * _EDGE_SHARPNESS, 1 + down * _EDGE_SHARPNESS
            sideways = where(ramp(np.int32, LANES) + x < width - 1, smoothness, 0)
            downward = smoothness if y < height - 1 else 0
            store(out, (0, y, x), sideways * (_WEAKEST_LINK + 1 / (across * across)))
            store(out, (1, y, x), downward * (_WEAKEST_LINK + 1 / (down * down)))


@helper
def _link(strengths: Any, flow: Any, jacobian: Any, axis: int, y: int, x: int) -> Any:
    """A link's robust weight, and that times the change in u and in v expected along it."""
    expected_u, expected_v = load(jacobian, (axis, y, x)), load(jacobian, (2 + axis, y, x))
    miss_u = load(flow, (0, y + axis, x + 1 - axis)) - load(flow, (0, y, x)) - expected_u
    miss_v = load(flow, (1, y + axis, x + 1 - axis)) - load(flow, (1, y, x)) - expected_v
    miss = sqrt(miss_u * miss_u + miss_v * miss_v + _QUADRATIC_BELOW**2)
    weight = load(strengths, (axis, y, x)) / miss
    return weight, weight * expected_u, weight * expected_v


@helper
def _sweep_row(rows: np.ndarray, above: int, here: int, below: int, colour: Any) -> None:
    # Read one step ahead: a load that straddles a fresh store would stall.
    left_u, left_v = (
        read(rows, (here, _U, LANES - 1), LANES),
        read(rows, (here, _V, LANES - 1), LANES),
    )
    for x in range(LANES, rows.shape[2] - LANES, LANES):
        left, right = read(rows, (here, _RIGHT, x - 1), LANES), read(rows, (here, _RIGHT, x), LANES)
        up, down = read(rows, (above, _DOWN, x), LANES), read(rows, (here, _DOWN, x), LANES)
        rhs_u = read(rows, (here, _RHS_U, x), LANES) + left * left_u
        rhs_v = read(rows, (here, _RHS_V, x), LANES) + left * left_v
        for weight, row, column in ((right, here, x + 1), (up, above, x), (down, below, x)):
            rhs_u += weight * read(rows, (row, _U, column), LANES)
            rhs_v += weight * read(rows, (row, _V, column), LANES)
        u, v = read(rows, (here, _U, x), LANES), read(rows, (here, _V, x), LANES)
        left_u = read(rows, (here, _U, x + LANES - 1), LANES)
        left_v = read(rows, (here, _V, x + LANES - 1), LANES)
        cross = read(rows, (here, _GAIN_CROSS, x), LANES)
        step_u = read(rows, (here, _GAIN_U, x), LANES) * rhs_u - cross * rhs_v
        step_v = read(rows, (here, _GAIN_V, x), LANES) * rhs_v - cross * rhs_u
        write(rows, (here, _U, x), where(colour, (1 - _OVER_RELAXATION) * u + step_u, u))
        write(rows, (here, _V, x), where(colour, (1 - _OVER_RELAXATION) * v + step_v, v))


@kernel
def _relax(
    data: np.ndarray,
    strengths: np.ndarray,
    flow: np.ndarray,
    jacobian: np.ndarray,
    sweeps: int,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """All sweeps pass down the rows together, each one row behind the last, so data stays in cache.

    A range starts early and ends late by a row for each half sweep, which makes its result
    exactly that of the whole image.
    """
    _, height, width = flow.shape
    stages = 2 * sweeps
    ring, padded = stages + 3, -(-width // LANES) * LANES + 2 * LANES
    rows = np.zeros((ring, 9, padded), np.float32)
    across, downward = np.zeros((3, padded), np.float32), np.zeros((3, padded), np.float32)
    lanes = ramp(np.int32, LANES)
    for y in range(max(start - stages, 0), stop + stages):
        for x in range(0, width, LANES):
            at = x + LANES
            up, up_u = read(downward, (0, at), LANES), read(downward, (1, at), LANES)
            up_v = read(downward, (2, at), LANES)
            right, right_u, right_v = _link(strengths, flow, jacobian, 0, y, x)
            down, down_u, down_v = _link(strengths, flow, jacobian, 1, y, x)
            for k, value in enumerate((right, right_u, right_v)):
                write(across, (k, at), value)
            for k, value in enumerate((down, down_u, down_v)):
                write(downward, (k, at), value)
            u, v = load(flow, (0, y, x)), load(flow, (1, y, x))
            tie = read(across, (0, at - 1), LANES) + right + up + down + _DAMPING
            a11, a22 = load(data, (0, y, x)) + tie, load(data, (2, y, x)) + tie
            a12 = load(data, (1, y, x))
            gain = _OVER_RELAXATION / (a11 * a22 - a12 * a12)
            rhs_u = read(across, (1, at - 1), LANES) - right_u + up_u - down_u + _DAMPING * u
            rhs_v = read(across, (2, at - 1), LANES) - right_v + up_v - down_v + _DAMPING * v
            rhs_u, rhs_v = rhs_u + load(data, (3, y, x)), rhs_v + load(data, (4, y, x))
            terms = u, v, right, down, a22 * gain, a12 * gain, a11 * gain, rhs_u, rhs_v
            for k, value in enumerate(terms):
                write(rows, (y % ring, k, at), value)
        for stage in range(1, stages + 1):
            row = y - stage
            if max(start - stages + stage, 0) <= row < height:
                colour = (lanes & 1) == (row + stage) & 1
                _sweep_row(rows, (row + ring - 1) % ring, row % ring, (row + 1) % ring, colour)
        if y - stages >= start:
            for k in range(2):
                for x in range(0, width, LANES):
                    done = read(rows, ((y - stages) % ring, k, x + LANES), LANES)
                    store(out, (k, y - stages, x), done)
