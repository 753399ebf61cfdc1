"""One epoch's convex problem and its current solution, in arrays that all workers share."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from flowkit.filterflow.model.settings import TAP_GROUP, stored_shape
from flowkit.imageops.jit import kernel
from flowkit.imageops.workers import Workers

NO_FIELD, LOCAL, GLOBAL = range(3)
"""No affine motions; one a pixel, tied to its neighbours'; one a pixel, tied to a shared one."""
FORBIDDEN = np.float32(1e20)
"""The cost of a tap that a constraint rules out."""

_BOUND_MARGIN = 4
"""Steps toward the ball's surface zigzag unless the motions lie well inside it."""


class Linearisation(NamedTuple):
    """What one round compares. Planes are (·, H, W), and all arrays are float32."""

    first: np.ndarray
    second: np.ndarray
    """The channels that the filters rebuild, and those that they act on."""
    flow: np.ndarray
    shift: np.ndarray
    """The motion so far, and the part of it that `second` has not been resampled by."""
    jacobian: np.ndarray
    """(H, W, 4): the resampling's ∂u/∂x, ∂u/∂y, ∂v/∂x and ∂v/∂y."""
    visible: np.ndarray
    """(H, W): 1 where both images show the pixel, else 0."""
    maps: np.ndarray
    """(H, W, P): K's parameters."""
    map_limits: np.ndarray
    """(H, W, P, 2): the interval in which each may move."""
    map_effects: np.ndarray
    """(H, W, P, C): the derivatives of the residuals by them."""


class Problem(NamedTuple):
    """Arrays are float32 and indexed by the first image's (y, x), unless they say otherwise."""

    field_kind: int
    window: int
    bound: np.float32
    """√C: the radius of the ball that holds each affine motion."""
    second: np.ndarray
    """(C, ·, ·) channels, whose edges repeat for one window on every side."""
    coordinates: np.ndarray
    """(2, ·): each column's x and each row's y, centred and scaled."""
    corners: np.ndarray
    """(H, W, 2) int32: the (x, y) in `second` of each window's first tap."""
    origins: np.ndarray
    """(H, W, 2): the displacement that the first tap stands for."""
    jacobian: np.ndarray
    visible: np.ndarray
    map_limits: np.ndarray
    map_effects: np.ndarray

    filters: np.ndarray
    """(H, W, rows, columns): M. Columns beyond the window stay zero."""
    field: np.ndarray
    """(H, W, 8): the two rows of each affine motion, each followed by a zero."""
    consensus: np.ndarray
    """(8,): the shared affine motion."""
    maps: np.ndarray

    residuals: np.ndarray
    """(H, W, C): M·second − K·first."""
    centroids: np.ndarray
    """(H, W, 2): the flow."""
    columns: np.ndarray
    """The squared norm of each column of M, laid out like one plane of `second`."""
    anchors: np.ndarray
    """(H, W, 2): the column and row about which the variance is linearised."""

    # The terms set the rest. An array that none of them needs is `UNUSED`.
    group_norm: np.float32
    data_weights: np.ndarray
    variances: np.ndarray
    couplings: np.ndarray
    """Each (H, W)."""
    flow_links: np.ndarray
    field_links: np.ndarray
    """(H, W, 2): smoothness to the right and below; for a global field, to the consensus and 0."""
    quadratic: np.ndarray
    """(5, H, W): a, b, c, d, e of the cost a·u² + 2b·uv + c·v² − 2d·u − 2e·v."""
    tap_costs: np.ndarray
    """Like `filters`."""
    map_links: np.ndarray
    """(P, H, W, 2)."""
    map_quadratic: np.ndarray
    """(P, 2, H, W): a and d of the cost a·θ² − 2d·θ."""


def unused(dimensions: int) -> np.ndarray:
    """Stands for an array of zeros, at no cost, and needs no second compilation."""
    return np.zeros((0,) * dimensions, np.float32)


def pose(
    evidence: Linearisation, field_kind: int, rows: int, window: int, workers: Workers
) -> Problem:
    """Centre the windows on the flow, and start from the bilinear filters that give it."""
    (channels, height, width), count = evidence.first.shape, evidence.maps.shape[2]
    margins = (0, 0), (window, window), (window, window + TAP_GROUP)
    padded = np.pad(evidence.second, margins, "edge")
    diagonal = np.arange(max(height, width))
    coordinates = normalising((height, width))[:2] @ (diagonal, diagonal, np.ones_like(diagonal))

    def zeros(*shape: int) -> np.ndarray:
        return np.zeros((height, width, *shape), np.float32)

    problem = Problem(
        field_kind=field_kind,
        window=window,
        bound=np.float32(_BOUND_MARGIN * (np.abs(evidence.flow).max() + window / 2)),
        second=padded,
        coordinates=coordinates.astype(np.float32),
        corners=np.empty((height, width, 2), np.int32),
        origins=zeros(2),
        jacobian=evidence.jacobian,
        visible=evidence.visible,
        map_limits=evidence.map_limits,
        map_effects=evidence.map_effects,
        filters=zeros(*stored_shape(rows, window)),
        field=zeros(8),
        consensus=np.zeros(8, np.float32),
        maps=evidence.maps.copy(),
        residuals=zeros(channels),
        centroids=zeros(2),
        columns=np.zeros(padded.shape[1:], np.float32),
        anchors=zeros(2),
        group_norm=np.float32(0),
        data_weights=zeros(),
        variances=zeros(),
        couplings=zeros(),
        flow_links=unused(3),
        field_links=zeros(2),
        quadratic=unused(3),
        tap_costs=unused(4),
        map_links=np.zeros((count, height, width, 2), np.float32),
        map_quadratic=np.zeros((count, 2, height, width), np.float32),
    )
    workers.run(_start, height, problem, evidence.first, evidence.flow, evidence.shift)
    return problem


def tap_moves(problem: Problem) -> np.ndarray:
    """(H, W, rows, window, 2): the displacement that each tap stands for."""
    row, column = np.indices((problem.filters.shape[2], problem.window), np.float32)[..., None]
    axes = problem.jacobian[:, :, None, None] + np.array([1, 0, 0, 1], np.float32)
    return problem.origins[:, :, None, None] + axes[..., ::2] * column + axes[..., 1::2] * row


def normalising(shape: tuple[int, ...]) -> np.ndarray:
    """Centres and scales coordinates, without which the steps on A are ill-conditioned."""
    height, width = shape
    side = max(shape)
    return np.array([[2, 0, 1 - width], [0, 2, 1 - height], [0, 0, side]]) / side


def filter_matrix(problem: Problem) -> sparse.csr_array:
    """M over the pixels of `Linearisation.second`. Taps beyond it count for the nearest."""
    height, width = problem.visible.shape
    y, x, row, column = np.nonzero(problem.filters)
    left, top = problem.corners[y, x].T - problem.window
    taps = (top + row).clip(0, height - 1) * width + (left + column).clip(0, width - 1)
    weights = problem.filters[y, x, row, column]
    return sparse.csr_array((weights, (y * width + x, taps)), shape=(height * width,) * 2)


@kernel
def _start(
    problem: Problem, first: np.ndarray, flow: np.ndarray, shift: np.ndarray, start: int, stop: int
) -> None:
    channels, height, width = first.shape
    window, rows, jacobian = problem.window, problem.filters.shape[2], problem.jacobian
    for y in range(start, stop):
        for x in range(width):
            u, v = flow[0, y, x], flow[1, y, x]
            first_x = np.rint(shift[0, y, x]) - window // 2
            first_y = np.rint(shift[1, y, x]) - rows // 2
            across, down = shift[0, y, x] - first_x, shift[1, y, x] - first_y
            left = int(min(max(x + first_x, -window), width)) + window
            top = int(min(max(y + first_y, -window), height)) + window
            problem.origins[y, x, 0] = (
                u - (1 + jacobian[y, x, 0]) * across - jacobian[y, x, 1] * down
            )
            problem.origins[y, x, 1] = (
                v - jacobian[y, x, 2] * across - (1 + jacobian[y, x, 3]) * down
            )
            problem.corners[y, x, 0], problem.corners[y, x, 1] = left, top
            problem.centroids[y, x, 0] = problem.field[y, x, 2] = u
            problem.centroids[y, x, 1] = problem.field[y, x, 6] = v
            for c in range(channels):
                problem.residuals[y, x, c] = -first[c, y, x]
            for row in range(int(down), min(int(down) + 2, rows)):
                for column in range(int(across), int(across) + 2):
                    weight = (1 - abs(row - down)) * (1 - abs(column - across))
                    if weight > 0:
                        problem.filters[y, x, row, column] = weight
                        for c in range(channels):
                            tap = problem.second[c, top + row, left + column]
                            problem.residuals[y, x, c] += weight * tap
