"""Where the windows and K go between rounds: one Gauss–Newton step for all pixels together.

A sweep carries evidence about one pixel further, so it cannot cross a blank area. This step lowers
the same terms, for filters that slide without changing shape, by conjugate gradients with a
multigrid cascade. A pixel has four unknowns: u, v and the parameters of K.
"""

from typing import Any, NamedTuple

import numpy as np

from flowkit.filterflow.model.frank_wolfe import centroid_gradient, field_gradient, map_gradient
from flowkit.filterflow.model.problem import GLOBAL, NO_FIELD, Problem
from flowkit.imageops.jit import helper, kernel
from flowkit.imageops.planes import doubled
from flowkit.imageops.simd import LANES, join, load, pick, ramp, read, spread, store, where
from flowkit.imageops.workers import Workers

_ITERATIONS, _SWEEPS = 4, 2
"""Of conjugate gradients, and of Gauss–Seidel on each level. Later rounds take up the rest."""
_BAND = 32
"""Rows that are relaxed together. Fixed, so that the thread count changes nothing."""
_DAMPING = np.float32(1e-4)
"""Levenberg's, in the terms' weights. It keeps a block without data invertible."""
_FLOW_DAMPING = 0.003
"""Holds the flow of a blank area, which its start may know better."""
_HELD = np.float32(1e12)
"""A curvature that no term can outweigh, for a variable that must not move."""


class _Grid(NamedTuple):
    blocks: np.ndarray
    """(10, H, W): half the second derivatives within a pixel, without its links. See `_entry`."""
    links: np.ndarray
    """(8, H, W): each unknown's to the right, and then below."""


def joint_step(problem: Problem, workers: Workers, *, move_flow: bool) -> np.ndarray:
    """(4, H, W): the change in u, v and K's parameters."""
    shape = problem.visible.shape
    grids = [_Grid(np.empty((10, *shape), np.float32), np.zeros((8, *shape), np.float32))]
    downhill = np.zeros((4, *shape), np.float32)
    workers.run(_assemble, shape[0], problem, move_flow, grids[0], downhill)
    if move_flow and problem.field_kind == GLOBAL:
        return _affine_step(problem, grids[0].blocks, downhill)
    grids[0].blocks[0:3:2] += _FLOW_DAMPING
    while max(grids[-1].links.shape[1:]) > 2:
        grids.append(_coarser(grids[-1], workers))
    factored = [_Grid(np.empty_like(grid.blocks), grid.links) for grid in grids]
    for grid, (factors, _) in zip(grids, factored, strict=True):
        workers.run(_factor, factors.shape[1], grid, factors, least=48)

    step, earlier = np.zeros_like(downhill), None
    for _ in range(_ITERATIONS):
        way = _cascade(factored, downhill, workers)
        if earlier:
            _add(way, -np.vdot(way, earlier[1]) / earlier[2], earlier[0])
        product = np.empty_like(way)
        workers.run(_multiply, shape[0], grids[0], way, product, least=48)
        if not (curvature := np.vdot(way, product)) > 1e-20:
            break
        amount = np.vdot(way, downhill) / curvature
        _add(step, amount, way)
        _add(downhill, -amount, product)
        earlier = way, product, curvature
    return step


def _affine_step(problem: Problem, blocks: np.ndarray, downhill: np.ndarray) -> np.ndarray:
    """The best step among those that are one affine motion."""
    _, height, width = downhill.shape
    x, y = np.meshgrid(problem.coordinates[0, :width], problem.coordinates[1, :height])
    points = np.stack([x, y, np.ones_like(x)]).reshape(3, -1)
    pairs = (points[:, None] * points).reshape(9, -1)
    normal = (pairs @ blocks[[0, 1, 1, 2]].reshape(4, -1).T).reshape(3, 3, 2, 2).swapaxes(1, 2)
    right = points @ downhill[:2].reshape(2, -1).T
    motion = np.linalg.lstsq(normal.reshape(6, 6), right.ravel())[0].reshape(3, 2)
    return (np.pad(motion.T, ((0, 2), (0, 0))) @ points).reshape(downhill.shape)


def _pooled(planes: np.ndarray, workers: Workers) -> np.ndarray:
    """Sums over cells of 2×2."""
    out = np.empty((len(planes), *((side + 1) // 2 for side in planes.shape[1:])), np.float32)
    workers.run(_pool, out.shape[1], planes, out, least=48)
    return out


def _coarser(grid: _Grid, workers: Workers) -> _Grid:
    """Cells of 2×2, joined by the mean of the links between them."""
    crossing = grid.links / 2
    crossing[:4, :, ::2] = crossing[4:, ::2] = 0
    return _Grid(_pooled(grid.blocks, workers), _pooled(crossing, workers))


def _cascade(factored: list[_Grid], downhill: np.ndarray, workers: Workers) -> np.ndarray:
    if len(factored) > 1:
        coarse = _cascade(factored[1:], _pooled(downhill, workers), workers)
        way = doubled(coarse, downhill.shape[1:], workers)
    else:
        way = np.zeros_like(downhill)
    for first in (0, 1):  # Bands that do not touch can be relaxed at once.
        count = len(range(first * _BAND, way.shape[1], 2 * _BAND))
        workers.run(_relax, count, *factored[0], downhill, first, way, least=1)
    return way


@kernel
def _add(total: np.ndarray, factor: float, values: np.ndarray) -> None:
    """NumPy would pass over the memory twice."""
    sums, terms = total.ravel(), values.ravel()
    for i in range(len(sums)):
        sums[i] += factor * terms[i]


@kernel
def _pool(planes: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    for c in range(len(planes)):
        for y in range(start, stop):
            for x in range(0, out.shape[2], LANES):
                left = load(planes, (c, 2 * y, 2 * x)) + load(planes, (c, 2 * y + 1, 2 * x))
                right = load(planes, (c, 2 * y, 2 * x + LANES))
                both = join(left, right + load(planes, (c, 2 * y + 1, 2 * x + LANES)))
                store(out, (c, y, x), pick(both, 0, 2, LANES) + pick(both, 1, 2, LANES))


@helper
def _entry(row: int, column: int) -> int:
    """The plane that holds an entry of a symmetric block: its lower triangle, row by row."""
    return max(row, column) * (max(row, column) + 1) // 2 + min(row, column)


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
            data = by_0 = by_1 = by_2 = by_3 = spread(0, np.float32, 4)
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
                by_0, by_1 = by_0 + weighted * effects[0], by_1 + weighted * effects[1]
                by_2, by_3 = by_2 + weighted * effects[2], by_3 + weighted * effects[3]
            for k, row in enumerate((by_0, by_1, by_2, by_3)):
                frozen = (k < 2 and not move_flow) or (k == 1 and rows == 1)
                for column in range(k):
                    grid.blocks[_entry(k, column), y, x] = row[column]
                grid.blocks[_entry(k, k), y, x] = row[k] + (_HELD if frozen else _DAMPING)

            by_u, by_v, _ = centroid_gradient(problem, y, x)
            if problem.field_kind != NO_FIELD:  # Each Aᵢ slides with its filter.
                gradient, _ = field_gradient(problem, y, x)
                by_u, by_v = by_u + gradient[2] / 2, by_v + gradient[6] / 2
            downhill[0, y, x], downhill[1, y, x] = -data[0] - by_u, -data[1] - by_v
            for k in range(3 if len(problem.quadratic) else 0):
                grid.blocks[k, y, x] += problem.quadratic[k, y, x]
            for axis in range(2):
                link = problem.field_links[y, x, axis]
                if len(problem.flow_links):
                    link += problem.flow_links[y, x, axis]
                grid.links[4 * axis, y, x] = grid.links[4 * axis + 1, y, x] = link
            for p in range(count):
                downhill[2 + p, y, x] = -map_gradient(problem, y, x, p)[0] / 2
                grid.blocks[_entry(2 + p, 2 + p), y, x] += problem.map_quadratic[p, 0, y, x]
                for axis in range(2):
                    grid.links[4 * axis + 2 + p, y, x] = problem.map_links[p, y, x, axis]


@helper
def _links(links: np.ndarray, k: int, y: int, x: int) -> tuple[Any, ...]:
    """To the right, left, below and above. At the first row and column, one leads back home."""
    right, left = load(links, (k, y, x)), load(links, (k, y, x - 1))
    return right, left, load(links, (4 + k, y, x)), load(links, (4 + k, y - 1, x))


@helper
def _linked(links: np.ndarray, values: np.ndarray, own: Any, k: int, y: int, x: int) -> Any:
    """The sum of the neighbours' values less `own`, each times its link."""
    right, left, below, above = _links(links, k, y, x)
    total = right * (load(values, (k, y, x + 1)) - own) + left * (load(values, (k, y, x - 1)) - own)
    total += below * (load(values, (k, y + 1, x)) - own)
    return total + above * (load(values, (k, y - 1, x)) - own)


@kernel
def _multiply(grid: _Grid, values: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    for y in range(start, stop):
        for x in range(0, values.shape[2], LANES):
            for k in range(4):
                product = 0 - _linked(grid.links, values, load(values, (k, y, x)), k, y, x)
                for j in range(4):
                    product += load(grid.blocks, (_entry(k, j), y, x)) * load(values, (j, y, x))
                store(out, (k, y, x), product)


@kernel
def _factor(grid: _Grid, factors: np.ndarray, start: int, stop: int) -> None:
    """Each block with its links as LDLᵀ: L below the diagonal, and D's inverse on it."""
    for y in range(start, stop):
        for x in range(0, factors.shape[2], LANES):
            for k in range(4):
                right, left, below, above = _links(grid.links, k, y, x)
                whole = load(grid.blocks, (_entry(k, k), y, x)) + right + left + below + above
                for j in range(k + 1):
                    entry = whole if j == k else load(grid.blocks, (_entry(k, j), y, x))
                    for i in range(j):
                        both = load(factors, (_entry(k, i), y, x))
                        both *= load(factors, (_entry(j, i), y, x))
                        entry -= both / load(factors, (_entry(i, i), y, x))
                    if j == k:  # Rounding must not leave a pivot at zero.
                        entry = 1 / max(entry, 1e-5 * whole)
                    else:
                        entry *= load(factors, (_entry(j, j), y, x))
                    store(factors, (_entry(k, j), y, x), entry)


@kernel
def _relax(
    factors: np.ndarray,
    links: np.ndarray,
    downhill: np.ndarray,
    first: int,
    values: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Red–black Gauss–Seidel. Each colour's pass is one row behind the last, and so in cache."""
    _, height, width = values.shape
    for band in range(start, stop):
        top = (2 * band + first) * _BAND
        end = min(top + _BAND, height)
        for front in range(top, end + 2 * _SWEEPS - 1):
            for y in range(min(front, end - 1), max(front - 2 * _SWEEPS, top - 1), -1):
                colour = (ramp(np.int32, LANES) & 1) == front & 1
                for x in range(0, width, LANES):
                    for k, value in enumerate(_solved(factors, links, downhill, values, y, x)):
                        store(values, (k, y, x), where(colour, value, load(values, (k, y, x))))


@helper
def _solved(
    factors: np.ndarray, links: np.ndarray, downhill: np.ndarray, values: np.ndarray, y: int, x: int
) -> tuple[Any, ...]:
    """The four unknowns that suit the neighbours' present values."""
    l10, l20, l21 = load(factors, (1, y, x)), load(factors, (3, y, x)), load(factors, (4, y, x))
    l30, l31, l32 = load(factors, (6, y, x)), load(factors, (7, y, x)), load(factors, (8, y, x))
    a = load(downhill, (0, y, x)) + _linked(links, values, 0, 0, y, x)
    b = load(downhill, (1, y, x)) + _linked(links, values, 0, 1, y, x) - l10 * a
    c = load(downhill, (2, y, x)) + _linked(links, values, 0, 2, y, x) - l20 * a - l21 * b
    d = load(downhill, (3, y, x)) + _linked(links, values, 0, 3, y, x)
    d = (d - l30 * a - l31 * b - l32 * c) * load(factors, (9, y, x))
    c = c * load(factors, (5, y, x)) - l32 * d
    b = b * load(factors, (2, y, x)) - l21 * c - l31 * d
    return a * load(factors, (0, y, x)) - l10 * b - l20 * c - l30 * d, b, c, d
