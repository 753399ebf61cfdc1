"""Coarse-to-fine PatchMatch: each seed pixel's best offset, searched over the whole other image.

After PatchMatch (Barnes and others, 2009) and CPM (Hu, Song and Li, 2016).
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from flowkit.classical.matching.descriptors import Descriptors, descriptor_at, matching_cost
from flowkit.imageops.jit import helper, kernel
from flowkit.imageops.simd import cast, ramp, spread, where, write
from flowkit.imageops.workers import SERIAL, Workers

_BAND = 24
"""Seed rows that a sweep treats in sequence. Fixed, so that the thread count changes nothing."""
_SMOOTHNESS = 8
"""The price of each pixel of disagreement with a neighbour, up to `_SMOOTHNESS_CAP` pixels."""
_SMOOTHNESS_CAP = 4
"""Pixels. Beyond it a neighbour lies on another surface, and costs no more."""
_FINE_STRIDE, _COARSE_STRIDE = 3, 2
"""Pixels between seeds. Coarse levels are cheap, and small things need them closer."""
_TRIES = 8
"""Offsets that a seed tries in a sweep, which fill one vector."""
_NEAR = 24
"""Pixels: how far random offsets jump on the second finest level. Coarser ones jump anywhere."""
_CONVERGED = 2
"""On the two finest levels, a seed that agrees with its neighbours this well is not revisited."""
_FEWEST_SHARED = 500
"""Handing work to a thread takes longer than sweeping fewer seeds."""
_NEVER = 1 << 26
"""A cost above any real one, which still fits 32 bits when multiplied by `_TRIES`."""


class OffsetGrid(NamedTuple):
    """Seed (i, j) sits at pixel (i, j) * stride + stride // 2."""

    offsets: np.ndarray
    """(rows, columns, 2) int32: u and v."""
    costs: np.ndarray
    stride: int


class MatchLevel(NamedTuple):
    """One level's descriptors, with the offsets from each image into the other."""

    first: Descriptors
    second: Descriptors
    forward: OffsetGrid
    backward: OffsetGrid

    def reversed(self) -> "MatchLevel":
        return MatchLevel(self.second, self.first, self.backward, self.forward)


def search(
    firsts: Sequence[Descriptors],
    seconds: Sequence[Descriptors],
    sweeps: int,
    workers: Workers,
    limit: int | None = None,
) -> MatchLevel:
    """The finest level's offsets, found from coarse to fine. Levels are given finest first.

    With a `limit`, the search stays near zero, and all levels get the same number of sweeps.
    """
    forward = backward = OffsetGrid(np.zeros((1, 1, 2), np.int32), np.zeros((1, 1), np.int32), 1)
    for level in reversed(range(len(firsts))):
        first, second = firsts[level], seconds[level]
        stride = _COARSE_STRIDE if level else _FINE_STRIDE
        forward, backward = workers.both(
            partial(_inherited, first, second, stride, forward, 2, workers),
            partial(_inherited, second, first, stride, backward, 2, workers),
        )
        found = MatchLevel(first, second, forward, backward)
        if limit:
            _improve(found, sweeps, limit if level else 2, workers)
            continue
        anywhere = max(first.width, first.height) // 2
        radius = anywhere if level > 1 or level == len(firsts) - 1 else _NEAR if level else 2
        # Coarse levels are cheap, and a motion that they miss is seldom found later.
        _improve(found, sweeps + level if level < 2 else sweeps**2 + 1, radius, workers)
    return found


def prefer_guess(found: MatchLevel, guess: np.ndarray, workers: Workers) -> None:
    """Search around (2, H, W) flow, and prefer the outcome unless `found` is clearly better."""
    near = at_guess(found, guess, workers)
    _improve(near, 3, 2, workers)
    adopt(found, near, 100)
    _improve(found, 1, 1, workers)


def at_guess(level: MatchLevel, guess: np.ndarray, workers: Workers) -> MatchLevel:
    """The level's seeds, with the offsets of (2, H, W) flow and their costs."""
    first, second, stride = level.first, level.second, level.forward.stride
    limit = max(first.width, first.height)
    offsets = np.rint(np.moveaxis(guess, 0, 2).clip(-limit, limit)).astype(np.int32, order="C")
    forward = _inherited(first, second, stride, _without_costs(offsets, 1), 1, workers)
    hints = _hints(MatchLevel(first, second, forward, forward))
    returning = np.where(hints[..., 2:] < _NEVER, hints[..., :2], -forward.offsets)
    backward = _inherited(second, first, stride, _without_costs(returning, stride), 1, workers)
    return MatchLevel(first, second, forward, backward)


def adopt(found: MatchLevel, other: MatchLevel, slack: int) -> None:
    """Take the other level's offsets wherever they cost little more."""
    for grid, offered in ((found.forward, other.forward), (found.backward, other.backward)):
        as_good = offered.costs <= 1.15 * grid.costs + slack
        grid.offsets[as_good] = offered.offsets[as_good]
        grid.costs[as_good] = offered.costs[as_good]


def _without_costs(offsets: np.ndarray, stride: int) -> OffsetGrid:
    return OffsetGrid(offsets, np.zeros(offsets.shape[:2], np.int32), stride)


def _inherited(
    here: Descriptors,
    there: Descriptors,
    stride: int,
    parent: OffsetGrid,
    scale: int,
    workers: Workers,
) -> OffsetGrid:
    rows, columns = (len(range(stride // 2, side, stride)) for side in (here.height, here.width))
    grid = _without_costs(np.empty((rows, columns, 2), np.int32), stride)
    workers.run(_inherit, rows, here, there, parent, scale, grid)
    return grid


def _improve(level: MatchLevel, sweeps: int, radius: int, workers: Workers) -> None:
    """Sweep both directions side by side. Each takes hints from the other's last sweep."""
    if level.forward.costs.size < _FEWEST_SHARED:
        workers = SERIAL
    reverse, by_band = level.reversed(), workers if workers.threads > 2 else SERIAL

    def sweep(one: MatchLevel, hints: np.ndarray, number: int) -> np.ndarray:
        """Returns the hints for the other direction, if it sweeps again."""
        shift = number * 7 % _BAND  # So that no row stays at the edge of a band.
        converged = _CONVERGED if number and radius <= _NEAR else -1
        arguments = *one[:3], one.forward.offsets.copy(), hints, number, shift, radius, converged
        by_band.run(_sweep, -(-(len(hints) + shift) // _BAND), *arguments, least=1)
        return _hints(one) if number + 1 < sweeps else hints

    back, out = workers.both(partial(_hints, level), partial(_hints, reverse))
    for number in range(sweeps):
        back, out = workers.both(
            partial(sweep, level, out, number), partial(sweep, reverse, back, number)
        )


def _hints(level: MatchLevel) -> np.ndarray:
    """(rows, columns, 3), for each backward seed: the u, v and cost of a forward offset."""
    _invert(level.forward, hints := np.empty((*level.backward.costs.shape, 3), np.int32))
    return hints


@kernel
def _inherit(
    here: Descriptors,
    there: Descriptors,
    parent: OffsetGrid,
    scale: int,
    grid: OffsetGrid,
    start: int,
    stop: int,
) -> None:
    """Give each seed the cheapest offset of the four parents around it."""
    (rows, columns), stride = parent.costs.shape, grid.stride
    for i in range(start, stop):
        y = i * stride + stride // 2
        top = (y // scale - parent.stride // 2) // parent.stride
        up, down = min(max(top, 0), rows - 1), min(top + 1, rows - 1)
        passed = 0  # The parents that lie at or before x, counted since dividing is slow.
        for j in range(grid.costs.shape[1]):
            x = j * stride + stride // 2
            while scale * (passed * parent.stride + parent.stride // 2) <= x:
                passed += 1
            own, best = descriptor_at(here, y, x), _NEVER
            left, right = min(max(passed - 1, 0), columns - 1), min(passed, columns - 1)
            best_u = best_v = _NEVER
            for row, column in ((up, left), (up, right), (down, left), (down, right)):
                u, v = _offset(parent.offsets, row, column)
                u = min(max(x + scale * u, 0), there.width - 1) - x
                v = min(max(y + scale * v, 0), there.height - 1) - y
                if (u != best_u) | (v != best_v):
                    cost = matching_cost(own, there, y + v, x + u)
                    if cost < best:
                        best, best_u, best_v = cost, u, v
            grid.offsets[i, j, 0], grid.offsets[i, j, 1], grid.costs[i, j] = best_u, best_v, best


@kernel
def _invert(reverse: OffsetGrid, hints: np.ndarray) -> None:
    """Offer each seed the cheapest reverse offset that lands on it, turned round, or `_NEVER`."""
    rows, columns, _ = hints.shape
    stride, shrink = reverse.stride, np.float32(1.0000001 / reverse.stride)
    for i in range(rows):
        for j in range(columns):
            hints[i, j, 2] = _NEVER
    for i in range(reverse.costs.shape[0]):
        for j in range(reverse.costs.shape[1]):
            u, v, cost = reverse.offsets[i, j, 0], reverse.offsets[i, j, 1], reverse.costs[i, j]
            y = np.uint64(min(int(np.float32(i * stride + stride // 2 + v) * shrink), rows - 1))
            x = np.uint64(min(int(np.float32(j * stride + stride // 2 + u) * shrink), columns - 1))
            if cost < hints[y, x, 2]:
                hints[y, x, 0], hints[y, x, 1], hints[y, x, 2] = -u, -v, cost


@helper
def _smoothness_cost(us: Any, vs: Any, around: Any) -> Any:
    disagreement = spread(0, np.int32, _TRIES)
    for u, v in around:
        disagreement += min(abs(us - u) + abs(vs - v), _SMOOTHNESS_CAP)
    return _SMOOTHNESS * disagreement


@helper
def _jumps(seed: int, radius: int, octaves: int) -> Any:
    """A random u and v for each lane, each within the radius halved a random number of times."""
    bits = (ramp(np.uint32, _TRIES) + seed * _TRIES) * 0x9E3779B1
    bits = (bits ^ bits >> 15) * 0x85EBCA6B
    bits = cast(bits ^ bits >> 13, np.int32)
    limit = radius >> ((bits >> 24) * octaves >> 8)
    span = 2 * limit + 1
    return ((bits & 4095) * span >> 12) - limit, ((bits >> 12 & 4095) * span >> 12) - limit


@helper
def _offset(offsets: np.ndarray, i: int, j: int) -> tuple[Any, Any]:
    row, column = np.uint64(i), np.uint64(j)
    return offsets[row, column, 0], offsets[row, column, 1]


@kernel
def _sweep(
    here: Descriptors,
    there: Descriptors,
    grid: OffsetGrid,
    before: np.ndarray,
    hints: np.ndarray,
    number: int,
    shift: int,
    radius: int,
    converged: int,
    start: int,
    stop: int,
) -> None:
    """Each seed tries its four neighbours' offsets, its hint, and three random ones near its own.

    A seed rests while those five differ from its own by `converged` pixels or less in all.
    """
    rows, columns = grid.costs.shape
    offsets, lanes, octaves = grid.offsets, ramp(np.int32, _TRIES), int(np.log2(radius)) + 1
    tries = np.empty((3, _TRIES), np.int32)
    for band in range(start, stop):
        first, last = max(band * _BAND - shift, 0), min((band + 1) * _BAND - shift, rows) - 1
        for step_i in range(last - first + 1):
            i = last - step_i if number & 1 else first + step_i
            y = i * grid.stride + grid.stride // 2
            above, below = offsets if i > first else before, offsets if i < last else before
            for step_j in range(columns):
                j = columns - 1 - step_j if (number + number // 2) & 1 else step_j
                x = j * grid.stride + grid.stride // 2
                around = (
                    _offset(offsets, i, max(j - 1, 0)),
                    _offset(offsets, i, min(j + 1, columns - 1)),
                    _offset(above, max(i - 1, 0), j),
                    _offset(below, min(i + 1, rows - 1), j),
                )
                (u, v), cost = _offset(offsets, i, j), grid.costs[np.uint64(i), np.uint64(j)]
                hinted = hints[np.uint64(i), np.uint64(j), 2] < _NEVER
                hint = _offset(hints, i, j) if hinted else (u, v)
                disagreement = abs(hint[0] - u) + abs(hint[1] - v)
                for other_u, other_v in around:
                    disagreement += abs(other_u - u) + abs(other_v - v)
                if disagreement <= converged:
                    continue
                jump_u, jump_v = _jumps((number * rows + i) * columns + j, radius, octaves)
                us, vs = jump_u + u, jump_v + v
                for lane, (other_u, other_v) in enumerate(around + (hint,)):  # noqa: RUF005
                    us, vs = where(lanes == lane, other_u, us), where(lanes == lane, other_v, vs)
                xs, ys = min(max(us + x, 0), there.width - 1), min(max(vs + y, 0), there.height - 1)
                inside = (xs == us + x) & (ys == vs + y)
                write(tries, (0, 0), xs)
                write(tries, (1, 0), ys)
                write(tries, (2, 0), where(inside, _smoothness_cost(us, vs, around), _NEVER))

                staying = spread(u, np.int32, _TRIES), spread(v, np.int32, _TRIES)
                kept = (cost + _smoothness_cost(staying[0], staying[1], around)[0]) * _TRIES
                own, best = descriptor_at(here, y, x), kept
                for lane in range(_TRIES):
                    energy = (
                        matching_cost(own, there, tries[1, lane], tries[0, lane]) + tries[2, lane]
                    )
                    best = min(best, energy * _TRIES + lane)
                if best < kept:
                    winner, row, column = np.uint64(best % _TRIES), np.uint64(i), np.uint64(j)
                    offsets[row, column, 0] = tries[0, winner] - x
                    offsets[row, column, 1] = tries[1, winner] - y
                    grid.costs[row, column] = best // _TRIES - tries[2, winner]
