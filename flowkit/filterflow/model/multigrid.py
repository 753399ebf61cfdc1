"""Where the windows and K go between rounds: one Gauss–Newton step for all pixels together.

A sweep carries evidence about one pixel further, so it cannot cross a blank area. This step lowers
the same terms, for filters that slide without changing shape, by conjugate gradients with a
multigrid cascade. Each vector holds one pixel's u, v and parameters of K.
"""

from typing import Any, NamedTuple

import numpy as np

from flowkit.filterflow.model.frank_wolfe import (
    centroid_gradient,
    field_gradient,
    map_gradient,
    neighbours,
)
from flowkit.filterflow.model.problem import GLOBAL, NO_FIELD, Problem
from flowkit.imageops.jit import Workers, helper, kernel
from flowkit.imageops.simd import ramp, read, spread, where, write

_ITERATIONS, _SWEEPS = 4, 2
"""Of conjugate gradients, and of Gauss–Seidel on each level. Later rounds take up the rest."""
_DAMPING = np.float32(1e-4)
"""Levenberg's, in the terms' weights. It keeps a block without data invertible."""
_FLOW_DAMPING = 0.003
"""Holds the flow of a blank area, which its start may know better."""
_HELD = np.float32(1e12)
"""A curvature that no term can outweigh, for a variable that must not move."""


class _Grid(NamedTuple):
    blocks: np.ndarray
    """(H, W, 4, 4): half the second derivatives within a pixel, without its links."""
    links: np.ndarray
    """(H, W, 2, 4): to the right and below."""


def joint_step(problem: Problem, workers: Workers, *, move_flow: bool) -> np.ndarray:
    """(H, W, 4): the change in u, v and K's parameters."""
    shape = problem.visible.shape
    grids = [_Grid(np.zeros((*shape, 4, 4), np.float32), np.zeros((*shape, 2, 4), np.float32))]
    downhill = np.zeros((*shape, 4), np.float32)
    workers.run(_assemble, shape[0], problem, move_flow, grids[0], downhill)
    if move_flow and problem.field_kind == GLOBAL:
        return _affine_step(problem, grids[0].blocks, downhill)
    for k in range(2):
        grids[0].blocks[..., k, k] += _FLOW_DAMPING
    while max(grids[-1].links.shape[:2]) > 2:
        grids.append(_coarser(grids[-1]))

    step, earlier = np.zeros_like(downhill), None
    for _ in range(_ITERATIONS):
        way = _cascade(grids, downhill, workers)
        if earlier:
            way -= earlier[0] * (np.vdot(way, earlier[1]) / earlier[2])
        product = np.empty_like(way)
        workers.run(_multiply, shape[0], grids[0], way, product)
        if not (curvature := np.vdot(way, product)) > 1e-20:
            break
        amount = np.vdot(way, downhill) / curvature
        step += amount * way
        downhill -= amount * product
        earlier = way, product, curvature
    return step


def _affine_step(problem: Problem, blocks: np.ndarray, downhill: np.ndarray) -> np.ndarray:
    """The best step among those that are one affine motion."""
    height, width, _ = downhill.shape
    x, y = np.meshgrid(problem.coordinates[0, :width], problem.coordinates[1, :height])
    points = np.stack([x, y, np.ones_like(x)]).reshape(3, -1)
    pairs = (points[:, None] * points).reshape(9, -1)
    normal = (pairs @ blocks[..., :2, :2].reshape(-1, 4)).reshape(3, 3, 2, 2).swapaxes(1, 2)
    right = points @ downhill[..., :2].reshape(-1, 2)
    motion = np.linalg.lstsq(normal.reshape(6, 6), right.ravel())[0].reshape(3, 2)
    return (points.T @ np.pad(motion, ((0, 0), (0, 2)))).reshape(downhill.shape)


def _pooled(array: np.ndarray) -> np.ndarray:
    out = np.zeros((*((side + 1) // 2 for side in array.shape[:2]), *array.shape[2:]), np.float32)
    _pool(array.reshape(*array.shape[:2], -1), out.reshape(*out.shape[:2], -1))
    return out


def _coarser(grid: _Grid) -> _Grid:
    """Cells of 2×2, joined by the mean of the links between them."""
    crossing = grid.links / 2
    crossing[:, ::2, 0] = crossing[::2, :, 1] = 0
    return _Grid(_pooled(grid.blocks), _pooled(crossing))


def _cascade(grids: list[_Grid], downhill: np.ndarray, workers: Workers) -> np.ndarray:
    height, width, _ = downhill.shape
    if len(grids) > 1:
        coarse = _cascade(grids[1:], _pooled(downhill), workers)
        way = coarse.take(np.arange(width) // 2, axis=1).take(np.arange(height) // 2, axis=0)
    else:
        way = np.zeros_like(downhill)
    for colour in (0, 1) * _SWEEPS:
        workers.run(_relax, height, grids[0], downhill, colour, way, least=48)
    return way


@kernel
def _pool(array: np.ndarray, out: np.ndarray) -> None:
    for y in range(array.shape[0]):
        for x in range(array.shape[1]):
            for k in range(0, array.shape[2], 4):
                place = y // 2, x // 2, k
                write(out, place, read(out, place, 4) + read(array, (y, x, k), 4))


@kernel
def _assemble(
    problem: Problem, move_flow: bool, grid: _Grid, downhill: np.ndarray, start: int, stop: int
) -> None:
    _, width, rows, _ = problem.filters.shape
    second, lane, count = problem.second, ramp(np.int32, 4), problem.maps.shape[2]
    for y in range(start, stop):
        for x in range(width):
            left = problem.corners[y, x, 0] + problem.window // 2
            top = problem.corners[y, x, 1] + rows // 2
            # The resampling rotates and stretches the window, and this undoes it.
            jacobian = read(problem.jacobian, (y, x, 0), 4)
            area = (1 + jacobian[0]) * (1 + jacobian[3]) - jacobian[1] * jacobian[2]
            scale = np.float32(0.5 / area if area > 0.1 else 0)
            data = spread(0, np.float32, 4)
            for c in range(len(second)):
                across = (second[c, top, left + 1] - second[c, top, left - 1]) * scale
                down = (second[c, top + 1, left] - second[c, top - 1, left]) * scale
                effects = where(lane == 0, across + across * jacobian[3] - down * jacobian[2], 0)
                effects = where(
                    lane == 1, down + down * jacobian[0] - across * jacobian[1], effects
                )
                for p in range(count):
                    effects = where(lane == 2 + p, problem.map_effects[y, x, p, c], effects)
                weighted = effects * problem.data_weights[y, x]
                data += weighted * problem.residuals[y, x, c]
                for k in range(4):
                    place = y, x, k, 0
                    write(grid.blocks, place, read(grid.blocks, place, 4) + weighted * effects[k])
            for k in range(4):
                frozen = (k < 2 and not move_flow) or (k == 1 and rows == 1)
                grid.blocks[y, x, k, k] += _HELD if frozen else _DAMPING

            by_u, by_v, _ = centroid_gradient(problem, y, x)
            if problem.field_kind != NO_FIELD:  # Each Aᵢ slides with its filter.
                gradient, _ = field_gradient(problem, y, x)
                by_u, by_v = by_u + gradient[2] / 2, by_v + gradient[6] / 2
            downhill[y, x, 0], downhill[y, x, 1] = -data[0] - by_u, -data[1] - by_v
            if len(problem.quadratic):
                for k in range(4):
                    grid.blocks[y, x, k // 2, k % 2] += problem.quadratic[k // 2 + k % 2, y, x]
            for axis in range(2):
                link = problem.field_links[y, x, axis]
                if len(problem.flow_links):
                    link += problem.flow_links[y, x, axis]
                grid.links[y, x, axis, 0] = grid.links[y, x, axis, 1] = link
            for p in range(count):
                downhill[y, x, 2 + p] = -map_gradient(problem, y, x, p)[0] / 2
                grid.blocks[y, x, 2 + p, 2 + p] += problem.map_quadratic[p, 0, y, x]
                for axis in range(2):
                    grid.links[y, x, axis, 2 + p] = problem.map_links[p, y, x, axis]


@helper
def _row(grid: _Grid, values: np.ndarray, y: int, x: int) -> tuple[Any, Any]:
    """One pixel's part of the matrix times `values`, and the sum of its links."""
    height, width, _ = values.shape
    own = read(values, (y, x, 0), 4)
    product = linked = spread(0, np.float32, 4)
    for near_y, near_x, at_y, at_x, axis in neighbours(height, width, y, x):
        link = read(grid.links, (at_y, at_x, axis, 0), 4)
        product += link * (own - read(values, (near_y, near_x, 0), 4))
        linked += link
    for k in range(4):
        product += read(grid.blocks, (y, x, k, 0), 4) * own[k]
    return product, linked


@kernel
def _multiply(grid: _Grid, values: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    for y in range(start, stop):
        for x in range(values.shape[1]):
            write(out, (y, x, 0), _row(grid, values, y, x)[0])


@kernel
def _relax(
    grid: _Grid, downhill: np.ndarray, colour: int, values: np.ndarray, start: int, stop: int
) -> None:
    """Gauss–Seidel on one colour of a checkerboard."""
    for y in range(start, stop):
        for x in range((y + colour) % 2, values.shape[1], 2):
            product, linked = _row(grid, values, y, x)
            left = read(downhill, (y, x, 0), 4) - product
            for k in range(4):
                change = left[k] / (grid.blocks[y, x, k, k] + linked[k])
                values[y, x, k] += change
                left -= read(grid.blocks, (y, x, k, 0), 4) * change
