"""Conditional gradient on one pixel's blocks: its filter, its affine motion and its part of K.

Nothing here takes a lock. A worker writes its own pixel's blocks and the shared column norms, and
reads its neighbours as it finds them. Each vector holds eight taps of a filter's row, or one
affine motion. A tap is named by `row << 8 | column`.
"""

from typing import Any

import numpy as np

from flowkit.filterflow.model.problem import GLOBAL, NO_FIELD, Problem
from flowkit.filterflow.model.settings import TAP_GROUP
from flowkit.imageops.jit import helper, kernel
from flowkit.imageops.simd import (
    greatest,
    least,
    ramp,
    read,
    spread,
    sqrt,
    total,
    where,
    write,
)

TILE = 16
"""Pixels on a side of the squares that workers take, whose filters fit a core's cache."""
GROUP_SMOOTHING = np.float32(0.05)
"""The ε of √(‖column‖² + ε²) − ε, which gives an empty column a gradient."""
_PAIRWISE_STEPS = 2
"""A pairwise step moves the centroid along one line, and flow has two components."""
_OVER_RELAXATION = np.float32(1.5)
"""Overshooting the line's minimum spreads smoothness faster, and below 2 still descends."""

_ZERO, _ONE, _TWO, _HUGE = np.float32(0), np.float32(1), np.float32(2), np.float32(1e30)
"""Bare literals would promote the kernels to double precision."""

Lanes = Any


@helper
def _basis(problem: Problem, y: int, x: int) -> tuple[Lanes, Lanes]:
    """The vectors whose products with an affine motion give its u and v at this pixel."""
    lane = ramp(np.int32, 8)
    place = lane & 3
    point = where(place == 0, problem.coordinates[0, x], where(place == 2, 1, 0))
    point = where(place == 1, problem.coordinates[1, y], point)
    return where(lane < 4, point, 0), where(lane < 4, 0, point)


@helper
def as_motion(u: float, v: float) -> Lanes:
    """A shift as an affine motion."""
    lane = ramp(np.int32, 8)
    return where(lane == 2, u, where(lane == 6, v, 0))


@helper
def slack(problem: Problem, y: int, x: int) -> tuple[float, float]:
    """Aᵢpᵢ − m̄ᵢ."""
    motion = read(problem.field, (y, x, 0), 8)
    across, down = problem.coordinates[0, x], problem.coordinates[1, y]
    u = motion[0] * across + motion[1] * down + motion[2]
    v = motion[4] * across + motion[5] * down + motion[6]
    return u - problem.centroids[y, x, 0], v - problem.centroids[y, x, 1]


@helper
def neighbours(height: int, width: int, y: int, x: int) -> tuple[tuple[Any, ...], ...]:
    """Each neighbour's y and x, then the y, x and axis under which its link is stored."""
    left, up = max(x - 1, 0), max(y - 1, 0)
    return (
        (y, min(x + 1, width - 1), y, x, np.intp(0)),
        (min(y + 1, height - 1), x, y, x, np.intp(1)),
        (y, left, y, left if x else width - 1, np.intp(0)),  # Links out of the image are zero.
        (up, x, up if y else height - 1, x, np.intp(1)),
    )


@helper
def _neighbours(problem: Problem, y: int, x: int) -> tuple[tuple[Any, ...], ...]:
    height, width = problem.visible.shape
    return neighbours(height, width, y, x)


@helper
def _expected_lead(problem: Problem, links: np.ndarray, y: int, x: int) -> tuple[Any, Any]:
    """How far, weighted by its links, the Jacobian expects u and v above the neighbours'."""
    u = v = _ZERO
    for side, (_, _, at_y, at_x, axis) in enumerate(_neighbours(problem, y, x)):
        link = links[at_y, at_x, axis] if side > 1 else -links[at_y, at_x, axis]
        u += link * problem.jacobian[at_y, at_x, axis]
        v += link * problem.jacobian[at_y, at_x, 2 + axis]
    return u, v


@helper
def centroid_gradient(problem: Problem, y: int, x: int) -> tuple[Any, Any, Any]:
    """Half the gradient, by u and v, of what holds a centroid; and the isotropic stiffness."""
    u, v = problem.centroids[y, x, 0], problem.centroids[y, x, 1]
    stiffness = by_u = by_v = _ZERO
    if problem.field_kind != NO_FIELD:
        stiffness = problem.couplings[y, x]
        slack_u, slack_v = slack(problem, y, x)
        by_u, by_v = -stiffness * slack_u, -stiffness * slack_v
    if len(problem.flow_links):
        for near_y, near_x, at_y, at_x, axis in _neighbours(problem, y, x):
            link = problem.flow_links[at_y, at_x, axis]
            stiffness += link
            by_u += link * (u - problem.centroids[near_y, near_x, 0])
            by_v += link * (v - problem.centroids[near_y, near_x, 1])
        expected_u, expected_v = _expected_lead(problem, problem.flow_links, y, x)
        by_u, by_v = by_u - expected_u, by_v - expected_v
    if len(problem.quadratic):
        quadratic = problem.quadratic
        by_u += quadratic[0, y, x] * u + quadratic[1, y, x] * v - quadratic[3, y, x]
        by_v += quadratic[1, y, x] * u + quadratic[2, y, x] * v - quadratic[4, y, x]
    return by_u, by_v, stiffness


@helper
def _displacement(problem: Problem, y: int, x: int, away: int, toward: int) -> tuple[float, float]:
    """The u and v from one tap to another."""
    across, down = (
        np.float32((toward & 255) - (away & 255)),
        np.float32((toward >> 8) - (away >> 8)),
    )
    jacobian = read(problem.jacobian, (y, x, 0), 4)
    u, v = jacobian[0] * across + jacobian[1] * down, jacobian[2] * across + jacobian[3] * down
    return across + u, down + v


@helper
def filter_gradient(
    problem: Problem, y: int, x: int, row: int, column: int, by_u: float, by_v: float
) -> Lanes:
    """g_M for eight taps, up to a constant per filter, which the simplex does not see."""
    left, top = problem.corners[y, x, 0] + column, problem.corners[y, x, 1] + row
    data = spread(0, np.float32, TAP_GROUP)
    for c in range(len(problem.second)):
        data += read(problem.second, (c, top, left), TAP_GROUP) * problem.residuals[y, x, c]
    jacobian = read(problem.jacobian, (y, x, 0), 4)
    by_column = by_u + by_u * jacobian[0] + by_v * jacobian[2]
    by_row = by_v + by_u * jacobian[1] + by_v * jacobian[3]
    across = ramp(np.float32, TAP_GROUP) + (np.float32(column) - problem.anchors[y, x, 0])
    down = np.float32(row) - problem.anchors[y, x, 1]
    gradient = 2 * (data * problem.data_weights[y, x] + across * by_column + down * by_row)
    gradient += (across * across + down * down) * problem.variances[y, x]
    if len(problem.tap_costs):
        gradient += read(problem.tap_costs, (y, x, row, column), TAP_GROUP)
    taps = read(problem.filters, (y, x, row, column), TAP_GROUP)
    # A lost update may leave a column below its own tap, until the columns are next counted.
    norms = max(read(problem.columns, (top, left), TAP_GROUP), taps * taps)
    return gradient + taps * problem.group_norm / sqrt(norms + GROUP_SMOOTHING * GROUP_SMOOTHING)


@helper
def filter_oracle(
    problem: Problem, y: int, x: int, by_u: float, by_v: float
) -> tuple[np.intp, np.intp, float, float]:
    """The tap of least gradient, the used tap of greatest, their difference, and the gap."""
    _, _, rows, stride = problem.filters.shape
    lane = ramp(np.int32, TAP_GROUP)
    low, high = spread(_HUGE, np.float32, TAP_GROUP), spread(-_HUGE, np.float32, TAP_GROUP)
    best = worst = lane
    mean = spread(0, np.float32, TAP_GROUP)
    for column in range(0, stride, TAP_GROUP):
        inside = lane + column < problem.window
        for row in range(rows):
            gradient = filter_gradient(problem, y, x, row, column, by_u, by_v)
            taps = read(problem.filters, (y, x, row, column), TAP_GROUP)
            lower, higher = inside & (gradient < low), (taps > 0) & (gradient > high)
            places = lane + (row << 8 | column)
            low, best = where(lower, gradient, low), where(lower, places, best)
            high, worst = where(higher, gradient, high), where(higher, places, worst)
            mean += taps * gradient
    lowest, highest = least(low), greatest(high)
    toward = greatest(where(low == lowest, best, 0))
    away = greatest(where(high == highest, worst, 0))
    return np.intp(toward), np.intp(away), highest - lowest, total(mean) - lowest


@helper
def move_weight(problem: Problem, y: int, x: int, away: int, toward: int, amount: float) -> None:
    """Move weight between two taps, and update all that follows from it."""
    left, top = problem.corners[y, x, 0], problem.corners[y, x, 1]
    for tap, change in ((away, -amount), (toward, amount)):
        row, column = tap >> 8, tap & 255
        before = problem.filters[y, x, row, column]
        problem.filters[y, x, row, column] = before + change
        problem.columns[top + row, left + column] += change * (before + before + change)
    u, v = _displacement(problem, y, x, away, toward)
    problem.centroids[y, x, 0] += amount * u
    problem.centroids[y, x, 1] += amount * v
    for c in range(len(problem.second)):
        problem.residuals[y, x, c] += amount * _contrast(problem, y, x, c, away, toward)


@helper
def _contrast(problem: Problem, y: int, x: int, channel: int, away: int, toward: int) -> float:
    left, top = problem.corners[y, x, 0], problem.corners[y, x, 1]
    gained = problem.second[channel, top + (toward >> 8), left + (toward & 255)]
    return gained - problem.second[channel, top + (away >> 8), left + (away & 255)]


@helper
def _curvature(problem: Problem, y: int, x: int, away: int, toward: int, stiffness: float) -> float:
    """The second derivative along a pairwise step; for the group norm, a bound on it."""
    data = group = _ZERO
    for c in range(len(problem.second)):
        data += _contrast(problem, y, x, c, away, toward) ** 2
    left, top = problem.corners[y, x, 0], problem.corners[y, x, 1]
    for tap in (away, toward):
        norm = max(problem.columns[top + (tap >> 8), left + (tap & 255)], _ZERO)
        group += problem.group_norm / np.sqrt(norm + GROUP_SMOOTHING * GROUP_SMOOTHING)
    u, v = _displacement(problem, y, x, away, toward)
    held = stiffness * (u * u + v * v)
    if len(problem.quadratic):
        quadratic = problem.quadratic
        held += max(
            u * (quadratic[0, y, x] * u + _TWO * quadratic[1, y, x] * v)
            + quadratic[2, y, x] * v * v,
            _ZERO,
        )
    return _TWO * (problem.data_weights[y, x] * data + held) + group


@helper
def _step_filter(problem: Problem, y: int, x: int, scheduled: float) -> bool:
    """False if the filter was already the best."""
    by_u, by_v, stiffness = centroid_gradient(problem, y, x)
    toward, away, descent, _ = filter_oracle(problem, y, x, by_u, by_v)
    if scheduled:
        for row in range(problem.filters.shape[2]):
            for column in range(0, problem.window, TAP_GROUP):
                if greatest(read(problem.filters, (y, x, row, column), TAP_GROUP)) > 0:
                    for k in range(column, column + TAP_GROUP):
                        weight, tap = problem.filters[y, x, row, k], row << 8 | k
                        if weight > 0 and tap != toward:
                            move_weight(problem, y, x, tap, toward, scheduled * weight)
    elif descent > 0:
        amount = descent / _curvature(problem, y, x, away, toward, stiffness)
        amount = min(amount, problem.filters[y, x, away >> 8, away & 255])
        move_weight(problem, y, x, away, toward, amount)
    return descent > 0


@helper
def field_gradient(problem: Problem, y: int, x: int) -> tuple[Lanes, float]:
    """g_A, and the total weight of the smoothness terms in it."""
    motion = read(problem.field, (y, x, 0), 8)
    (along_u, along_v), (u, v) = _basis(problem, y, x), slack(problem, y, x)
    half = (along_u * u + along_v * v) * problem.couplings[y, x]
    if problem.field_kind == GLOBAL:
        stiffness = problem.field_links[y, x, 0]
        half += (motion - read(problem.consensus, (0,), 8)) * stiffness
    else:
        stiffness = _ZERO
        for near_y, near_x, at_y, at_x, axis in _neighbours(problem, y, x):
            link = problem.field_links[at_y, at_x, axis]
            stiffness += link
            half += (motion - read(problem.field, (near_y, near_x, 0), 8)) * link
        expected_u, expected_v = _expected_lead(problem, problem.field_links, y, x)
        half -= as_motion(expected_u, expected_v)
    return 2 * half, stiffness


@helper
def field_oracle(problem: Problem, y: int, x: int) -> tuple[Lanes, float, float]:
    """The way to the ball's best point, the gap, and the second derivative along that way."""
    gradient, stiffness = field_gradient(problem, y, x)
    length = np.sqrt(total(gradient * gradient))
    stretch = problem.bound / length if length > 1e-15 else _ZERO
    way = gradient * -stretch - read(problem.field, (y, x, 0), 8)
    along_u, along_v = _basis(problem, y, x)
    moved = total(way * along_u) ** 2 + total(way * along_v) ** 2
    curvature = _TWO * (problem.couplings[y, x] * moved + stiffness * total(way * way))
    return way, -total(gradient * way), curvature


@helper
def map_gradient(problem: Problem, y: int, x: int, p: int) -> tuple[float, float]:
    """The first and second derivative by one of K's parameters."""
    value, held = problem.maps[y, x, p], problem.map_quadratic[p, 0, y, x]
    along = strength = _ZERO
    for c in range(len(problem.second)):
        effect = problem.map_effects[y, x, p, c]
        along += effect * problem.residuals[y, x, c]
        strength += effect * effect
    half = problem.data_weights[y, x] * along + held * value - problem.map_quadratic[p, 1, y, x]
    stiffness = problem.data_weights[y, x] * strength + held
    for near_y, near_x, at_y, at_x, axis in _neighbours(problem, y, x):
        link = problem.map_links[p, at_y, at_x, axis]
        stiffness += link
        half += link * (value - problem.maps[near_y, near_x, p])
    return _TWO * half, _TWO * stiffness


@helper
def map_oracle(problem: Problem, y: int, x: int, p: int) -> tuple[float, float, float]:
    """The way to the interval's better end, the gap, and the second derivative along that way."""
    gradient, curvature = map_gradient(problem, y, x, p)
    way = problem.map_limits[y, x, p, 0 if gradient > 0 else 1] - problem.maps[y, x, p]
    return way, -gradient * way, curvature * way * way


@helper
def _amount(gap: float, curvature: float, scheduled: float) -> Any:
    return scheduled if scheduled else min(_OVER_RELAXATION * gap / curvature, _ONE)


@kernel
def sweep(
    problem: Problem, tiles: np.ndarray, order: np.ndarray, scheduled: float, start: int, stop: int
) -> None:
    """Visit the pixels of some tiles, in `order`. A `scheduled` step of 0 asks for line search."""
    height, width = problem.visible.shape
    for tile in range(start, stop):
        for place in order:
            y, x = tiles[tile, 0] + place // TILE, tiles[tile, 1] + place % TILE
            if y >= height or x >= width:
                continue
            for p in range(problem.maps.shape[2]):
                change, gap, curvature = map_oracle(problem, y, x, p)
                if gap > 0:
                    change *= _amount(gap, curvature, scheduled)
                    problem.maps[y, x, p] += change
                    for c in range(len(problem.second)):
                        problem.residuals[y, x, c] += change * problem.map_effects[y, x, p, c]
            for _ in range(1 if scheduled else _PAIRWISE_STEPS):
                if not _step_filter(problem, y, x, scheduled):
                    break
            if problem.field_kind != NO_FIELD:
                way, gap, curvature = field_oracle(problem, y, x)
                if gap > 0:
                    motion = read(problem.field, (y, x, 0), 8)
                    write(
                        problem.field, (y, x, 0), motion + way * _amount(gap, curvature, scheduled)
                    )
