"""Constraints rule taps out. The flow stays in the convex hull of those that are left."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from flowkit.core.errors import InputError
from flowkit.filterflow.model.frank_wolfe import move_weight
from flowkit.filterflow.model.problem import FORBIDDEN, Problem, tap_moves
from flowkit.filterflow.model.state import Constraint, name_of
from flowkit.imageops.jit import kernel
from flowkit.imageops.workers import Workers

_DIRECTIONS = np.array([(1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, -1), (1, -1), (-1, 1)])
"""The eight neighbours, as x and y. The first two lie along the row."""
_SHORT_DISTANCES = 0.02, 0.05, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8
"""Pixels, tried before whole ones, so that a narrow allowed band is not stepped over."""


def feasible(
    constraints: Sequence[Constraint], flow: np.ndarray, scale: int, *, whole: bool, rows: int
) -> np.ndarray:
    """(2, H, W) flow whose windows are each centred on an allowed tap, a `whole` one if asked.

    The others move to the closest such tap along a row, a column or a diagonal.
    """
    if not constraints:
        return flow
    flow, grid = flow.copy(), np.indices(flow.shape[1:])
    y, x = np.nonzero(
        ~_allowed(constraints, grid[0], grid[1], np.rint(flow) if whole else flow, scale)
    )
    radius = max(flow.shape) + int(np.abs(flow).max())
    distances = [*(() if whole else _SHORT_DISTANCES), *range(1, radius + 1)]
    for distance, way in product(distances, _DIRECTIONS[: 2 if rows == 1 else None, :, None]):
        if not len(y):
            break
        moves = flow[:, y, x] + distance * way
        if distance >= 1:  # Bounds are often whole, and so may a narrow band's only tap be.
            moves = np.where(whole | (way != 0), np.rint(moves), moves)
        found = _allowed(constraints, y, x, moves, scale)
        flow[:, y[found], x[found]] = moves[:, found]
        y, x = y[~found], x[~found]
    if len(y):
        names = " and ".join(map(name_of, constraints))
        raise InputError(f"under {names}, pixel ({x[0] * scale}, {y[0] * scale}) has nowhere to go")
    return flow


def impose(
    constraints: Sequence[Constraint], problem: Problem, scale: int, workers: Workers
) -> np.ndarray | None:
    """Empty the forbidden taps into the windows' centres. Gives the costs that keep them empty."""
    if not constraints:
        return None
    y, x = np.indices(problem.visible.shape)[..., None, None]
    allowed = _allowed(constraints, y, x, np.moveaxis(tap_moves(problem), 4, 0), scale)
    costs = np.zeros_like(problem.filters)
    costs[..., : problem.window][~allowed] = FORBIDDEN
    costs[:, :, costs.shape[2] // 2, problem.window // 2] = 0  # Allowed, but for rounding.
    workers.run(_empty, len(costs), problem, costs)
    return costs


def _allowed(
    constraints: Sequence[Constraint],
    y: np.ndarray,
    x: np.ndarray,
    moves: np.ndarray,
    scale: int,
) -> np.ndarray:
    u, v = moves * scale
    result = np.ones(u.shape, bool)
    for constraint in constraints:
        mask = np.asarray(constraint(x * scale, y * scale, u, v))
        if mask.dtype != bool or mask.shape != u.shape:
            raise InputError(
                f"the constraint {name_of(constraint)} must give true or false in the shape of u, "
                f"{u.shape}, not {mask.dtype} in {mask.shape}"
            )
        result &= mask
    return result


@kernel
def _empty(problem: Problem, costs: np.ndarray, start: int, stop: int) -> None:
    _, width, rows, _ = costs.shape
    centre = (rows // 2) << 8 | problem.window // 2
    for y in range(start, stop):
        for x in range(width):
            for row in range(rows):
                for column in range(problem.window):
                    weight = problem.filters[y, x, row, column]
                    if weight > 0 and costs[y, x, row, column] > 0:
                        move_weight(problem, y, x, row << 8 | column, centre, weight)
