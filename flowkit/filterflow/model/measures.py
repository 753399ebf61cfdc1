"""What is measured between sweeps: the quantities that terms weigh, and the duality gap."""

from typing import NamedTuple

import numpy as np

from flowkit.filterflow.model.frank_wolfe import (
    GROUP_SMOOTHING,
    as_motion,
    centroid_gradient,
    field_oracle,
    filter_oracle,
    map_oracle,
    slack,
)
from flowkit.filterflow.model.problem import GLOBAL, LOCAL, NO_FIELD, Problem
from flowkit.filterflow.model.settings import TAP_GROUP
from flowkit.imageops.jit import kernel
from flowkit.imageops.simd import ramp, read, spread, total, write
from flowkit.imageops.workers import Workers


class Measures(NamedTuple):
    """`State` says what each one is."""

    misfit: np.ndarray
    variance: np.ndarray
    slack: np.ndarray
    roughness: np.ndarray
    field_roughness: np.ndarray
    map_roughness: np.ndarray


def measure(problem: Problem, workers: Workers) -> Measures:
    """Also linearises the variance about the present centroids."""
    shape = problem.visible.shape
    shapes = shape, shape, shape, (*shape, 2), (*shape, 2), problem.map_links.shape
    out = Measures(*(np.zeros(one, np.float32) for one in shapes))
    workers.run(_measure, shape[0], problem, out)
    return out


def group_norm(problem: Problem, workers: Workers) -> float:
    """Recount the column norms, which racing workers may have left inexact, and total them."""
    rows = np.empty(len(problem.columns))
    workers.run(_count_columns, len(rows), problem, rows)
    return float(rows.sum())


def duality_gap(problem: Problem, workers: Workers) -> float:
    rows = np.empty(len(problem.visible))
    workers.run(_gaps, len(rows), problem, rows, pieces=4)
    return max(float(rows.sum()), 0.0)


@kernel
def _measure(problem: Problem, out: Measures, start: int, stop: int) -> None:
    height, width, rows, stride = problem.filters.shape
    for y in range(start, stop):
        for x in range(width):
            misfit = np.float32(0)
            for c in range(len(problem.second)):
                misfit += problem.residuals[y, x, c] ** 2
            out.misfit[y, x] = misfit

            by_x = by_y = squares = spread(0, np.float32, TAP_GROUP)
            middle_x, middle_y = problem.window // 2, rows // 2  # Small moments round less.
            for column in range(0, stride, TAP_GROUP):
                across = ramp(np.float32, TAP_GROUP) + np.float32(column - middle_x)
                for row in range(rows):
                    down = np.float32(row - middle_y)
                    taps = read(problem.filters, (y, x, row, column), TAP_GROUP)
                    by_x, by_y = by_x + taps * across, by_y + taps * down
                    squares += taps * (across * across + down * down)
            mean_x, mean_y = total(by_x), total(by_y)
            problem.anchors[y, x, 0], problem.anchors[y, x, 1] = (
                mean_x + middle_x,
                mean_y + middle_y,
            )
            out.variance[y, x] = max(total(squares) - mean_x * mean_x - mean_y * mean_y, 0)

            motion = read(problem.field, (y, x, 0), 8)
            for axis in range(2):
                near_y, near_x = y + axis, x + 1 - axis
                if near_y < height and near_x < width:
                    slope_u, slope_v = (
                        problem.jacobian[y, x, axis],
                        problem.jacobian[y, x, 2 + axis],
                    )
                    u = problem.centroids[near_y, near_x, 0] - problem.centroids[y, x, 0] - slope_u
                    v = problem.centroids[near_y, near_x, 1] - problem.centroids[y, x, 1] - slope_v
                    out.roughness[y, x, axis] = u * u + v * v
                    for p in range(problem.maps.shape[2]):
                        change = problem.maps[near_y, near_x, p] - problem.maps[y, x, p]
                        out.map_roughness[p, y, x, axis] = change * change
                    if problem.field_kind == LOCAL:
                        apart = read(problem.field, (near_y, near_x, 0), 8) - motion
                        apart -= as_motion(slope_u, slope_v)
                        out.field_roughness[y, x, axis] = total(apart * apart)
            if problem.field_kind == GLOBAL:
                apart = motion - read(problem.consensus, (0,), 8)
                out.field_roughness[y, x, 0] = total(apart * apart)
            if problem.field_kind != NO_FIELD:
                u, v = slack(problem, y, x)
                out.slack[y, x] = u * u + v * v


@kernel
def _gaps(problem: Problem, out: np.ndarray, start: int, stop: int) -> None:
    for y in range(start, stop):
        gap = 0.0
        for x in range(problem.visible.shape[1]):
            by_u, by_v, _ = centroid_gradient(problem, y, x)
            gap += filter_oracle(problem, y, x, by_u, by_v)[3]
            if problem.field_kind != NO_FIELD:
                gap += field_oracle(problem, y, x)[1]
            for p in range(problem.maps.shape[2]):
                gap += map_oracle(problem, y, x, p)[1]
        out[y] = gap


@kernel
def _count_columns(problem: Problem, out: np.ndarray, start: int, stop: int) -> None:
    """Each worker scans every window, but adds only to its own rows of the second image."""
    height, width, rows, stride = problem.filters.shape
    columns = problem.columns
    for y in range(start, stop):
        for x in range(columns.shape[1]):
            columns[y, x] = 0
    for y in range(height):
        # Overlapping windows in a row would each wait for the last one's store.
        for phase in range(TAP_GROUP):
            for x in range(phase, width, TAP_GROUP):
                left, top = problem.corners[y, x, 0], problem.corners[y, x, 1]
                for row in range(max(start - top, 0), min(stop - top, rows)):
                    for column in range(0, stride, TAP_GROUP):
                        taps = read(problem.filters, (y, x, row, column), TAP_GROUP)
                        place = top + row, left + column
                        write(columns, place, read(columns, place, TAP_GROUP) + taps * taps)
    smoothing = np.float64(GROUP_SMOOTHING)
    for y in range(start, stop):
        norms = 0.0
        for x in range(columns.shape[1]):
            norms += np.sqrt(columns[y, x] + smoothing * smoothing) - smoothing
        out[y] = norms
