"""Semi-global matching (Hirschmüller, 2008) in bytes, along four directions.

Bands of rows are solved apart, each with a run-up from above and below. That bounds the memory,
lets any number of threads give one result, and lets each band search its own disparities.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from flowkit.classical.stereo.census import ALIKE, BLOCKED, GROUP, NARROW, SLOPE, WIDE
from flowkit.classical.stereo.search import Candidates
from flowkit.imageops.jit import helper, kernel
from flowkit.imageops.simd import (
    LANES,
    cast,
    count_bits,
    join,
    least,
    load,
    pick,
    ramp,
    read,
    spread,
    store,
    where,
    write,
)
from flowkit.imageops.workers import Workers

NO_MATCH = -1e5
"""A disparity that fails the left–right check from either side."""
_BAND, _RUN_UP = 96, 24
"""Rows: of a band, which then stays in cache, and in which a path forgets its start."""
_MOST_BYTES = 1 << 29
"""Threads are left idle rather than have one view's bands together take more."""
_SLOPE_CAP = 5
"""Cost. A difference of gradients settles ties, and must not outweigh the census."""
_P1_ACROSS, _P1_DOWN = 14, 5
"""The cost of a step of one pixel. It is less from row to row, where the ground changes fast."""
_P2, _P2_AT_EDGE, _EDGE = 90, 16, 0.02
"""The cost of a larger jump, which falls where the image changes by more than `_EDGE`."""
_FORBIDDEN = 255 - _P2
"""The highest cost that still fits a byte with a jump added."""
_UP, _RIGHTWARD, _LEFTWARD, _BLANK, _DOWN = 0, 2, 3, 4, 5
"""The rows of a band's paths: `_UP` has two that alternate, and `_DOWN` one for each image row."""


def match_view(
    own: np.ndarray,
    other: np.ndarray,
    guide: np.ndarray,
    search: Callable[[int, int], Candidates],
    is_left: bool,
    workers: Workers,
    *,
    threads: int,
    rated: bool,
) -> np.ndarray:
    """From both images' census, and the own image's planes, whose edges make jumps cheaper.

    `search` is asked about each band's range of rows. The result is (1, H, W) disparity. If
    `rated`, two planes follow: the margin, by which its total cost beats that of every
    disparity over a pixel away; and the dip, by which the pixel's own cost beats its mean
    two pixels to either side.
    """
    _, height, width = guide.shape
    out = np.empty((3 if rated else 1, height, width), np.float32)
    p2 = np.empty((2, height, width), np.uint8)
    workers.run(_jump_penalties, height, guide, p2, least=48)
    bands = 2 * -(-height // (2 * _BAND))
    edges = [height * band // bands for band in range(bands + 1)]
    candidates = list(map(search, edges[:-1], edges[1:]))
    shapes = [(_DOWN + -(-height // bands), width + 2, len(one.allowed)) for one in candidates]
    size = max(map(math.prod, shapes))

    def solve(start: int, stop: int) -> None:
        memory = np.empty(size + 3 * GROUP, np.uint8)
        aligned = memory[GROUP + -memory.ctypes.data % GROUP :]
        for band in range(start, stop):
            paths = aligned[: math.prod(shapes[band])].reshape(shapes[band])
            paths[:_DOWN] = 0
            disparities, lanes = candidates[band].disparities, _lanes(candidates[band])
            rows = edges[band : band + 2]
            _solve(own, other, is_left, disparities, lanes, p2, paths, out, *rows)

    # Each range of bands pays for a buffer, so there are no more than this view has threads.
    share = bands // max(1, min(threads, _MOST_BYTES // size))
    workers.run(solve, bands, least=max(share, 1))
    return out


def _lanes(candidates: Candidates) -> np.ndarray:
    """For each its least cost; 255 if it lacks a neighbour below, and above; 1 if credible."""
    disparities, allowed, credible = candidates
    gaps = 255 * np.r_[True, np.diff(disparities) != 1, True]
    return np.array([_FORBIDDEN * ~allowed, gaps[:-1], gaps[1:], credible], np.uint8)


@kernel
def _jump_penalties(guide: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    """For a jump in disparity from the pixel on the left, and from the one above."""
    for y in range(start, stop):
        for x in range(0, guide.shape[2], LANES):
            for axis in range(2):
                edge = spread(0, np.float32, LANES)
                for c in range(len(guide)):
                    before = load(guide, (c, y - axis, x - 1 + axis))
                    edge = max(edge, abs(load(guide, (c, y, x)) - before))
                flatness = 1 / (1 + edge * edge * (1 / _EDGE**2))
                penalty = _P2_AT_EDGE + (_P2 - _P2_AT_EDGE) * flatness
                store(out, (axis, y, x), cast(cast(penalty, np.int32), np.uint8))


@helper
def _next_group(d: int, count: int) -> int:
    """Negative after the last. A `range` gets unrolled, which slows loops of two or three turns."""
    return (d + GROUP) | (count - 1 - d - GROUP) >> 63


@helper
def _differing(other: Any, plane: int, y: int, at: int, bits: Any, counted: Any) -> Any:
    return count_bits((read(other, (plane, y, at), GROUP) ^ bits) & counted)


@helper
def _byte(own: Any, plane: int, y: int, x: int) -> Any:
    return spread(own[plane, np.uint64(y), np.uint64(GROUP + x)], np.uint8, GROUP)


@helper
def _row_costs(
    own: Any, other: Any, is_left: bool, disparities: Any, lanes: Any, y: int, costs: Any
) -> None:
    """Only neighbours that look like the pixel count, as the others may lie on another surface."""
    width, count = costs.shape
    for x in range(width):
        a, b, c = _byte(own, WIDE, y, x), _byte(own, WIDE + 1, y, x), _byte(own, WIDE + 2, y, x)
        of_a, of_b = _byte(own, ALIKE, y, x), _byte(own, ALIKE + 1, y, x)
        of_c, own_slope = _byte(own, ALIKE + 2, y, x), _byte(own, SLOPE, y, x)
        narrow, ignored = _byte(own, NARROW, y, x), _byte(own, BLOCKED, y, x)
        # Where nothing can be seen: worse than a match, and better than a mismatch.
        unseen = 3 + ((count_bits(of_a) + count_bits(of_b) + count_bits(of_c)) * 3 >> 3)
        d = 0
        while d >= 0:
            at = x + 1 - disparities[d] if is_left else x + GROUP + disparities[d]
            at = min(max(at, 0), width + GROUP)
            slope = read(other, (SLOPE, y, at), GROUP)
            cost = min(max(slope, own_slope) - min(slope, own_slope), _SLOPE_CAP)
            cost += _differing(other, NARROW, y, at, narrow, 255)
            cost += _differing(other, WIDE, y, at, a, of_a)
            cost += _differing(other, WIDE + 1, y, at, b, of_b)
            cost += _differing(other, WIDE + 2, y, at, c, of_c)
            cost = where((read(other, (BLOCKED, y, at), GROUP) | ignored) > 0, unseen, cost)
            cost = pick(cost, 63, -1, GROUP) if is_left else cost
            write(costs, (x, d), max(cost, read(lanes, (0, d), GROUP)))
            d = _next_group(d, count)


@helper
def _extend(costs: Any, lanes: Any, paths: Any, ends: Any, p1: int, p2: int, cheapest: int) -> int:
    """Extend the paths at one place in `paths`, whose least is `cheapest`, to the next."""
    source, target = ends
    low, d = spread(255, np.uint8, GROUP), 0
    while d >= 0:
        # Shuffled, because a load that straddles two fresh stores would stall.
        same = read(paths, (*source, d), GROUP)
        below = pick(join(read(paths, (*source, d - GROUP), GROUP), same), 63, 1, GROUP)
        above = pick(join(same, read(paths, (*source, d + GROUP), GROUP)), 1, 1, GROUP)
        below, above = below | read(lanes, (1, d), GROUP), above | read(lanes, (2, d), GROUP)
        changed = min(min(below, above) - cheapest, p2 - p1) + p1
        total = min(same - cheapest, changed)
        total += read(costs, (target[1] - 1, d), GROUP)
        write(paths, (*target, d), total)
        low, d = min(low, total), _next_group(d, costs.shape[1])
    return least(low)


@helper
def _choose(paths: Any, down: int, up: int, x: int, totals: Any) -> tuple[int, Any]:
    """Sum the paths into `totals`, and give the index of the least, and its sub-pixel shift."""
    count, best, lowest_key, d = len(totals), 0, 1 << 16, 0
    while d >= 0:
        total = spread(0, np.uint16, GROUP)
        for row in (down, up, _RIGHTWARD, _LEFTWARD):
            total += cast(read(paths, (row, x + 1, d), GROUP), np.uint16)
        write(totals, (d,), total)
        key: Any = np.int64(least(total << 6 | ramp(np.uint16, GROUP)))
        if key | 63 < lowest_key:
            best, lowest_key = d + (key & 63), key
        d = _next_group(d, count)
    at = np.float32(lowest_key >> 6)
    below = np.float32(totals[np.uint64(max(best - 1, 0))]) - at
    above = np.float32(totals[np.uint64(min(best + 1, count - 1))]) - at
    # Every path adds P1 on both sides of the best. Left in, that would favour whole pixels.
    locking = np.float32(2 * (_P1_ACROSS + _P1_DOWN))
    slope = max(max(below, above) - locking, abs(below - above), np.float32(1))
    shift = np.float32(0.5) * (below - above) / slope
    return best, shift if 0 < best < count - 1 else np.float32(0)


@helper
def _margin(totals: Any, best: int) -> Any:
    rival, d = spread(1023, np.uint16, GROUP), 0
    while d >= 0:
        apart = ramp(np.uint16, GROUP) + (d + 1 - best) > 2
        rival = where(apart, min(rival, read(totals, (d,), GROUP)), rival)
        d = _next_group(d, len(totals))
    return np.float32(least(rival)) - np.float32(totals[np.uint64(best)])


@helper
def _dip(costs: Any, x: int, best: int) -> Any:
    at = np.float32(costs[x, np.uint64(best)])
    below = np.float32(costs[x, np.uint64(max(best - 2, 0))])
    above = np.float32(costs[x, np.uint64(min(best + 2, costs.shape[1] - 1))])
    below, above = below if below < _FORBIDDEN else at, above if above < _FORBIDDEN else at
    return np.float32(0.5) * (below + above) - at


@kernel
def _solve(
    own: np.ndarray,
    other: np.ndarray,
    is_left: bool,
    disparities: np.ndarray,
    lanes: np.ndarray,
    p2: np.ndarray,
    paths: np.ndarray,
    out: np.ndarray,
    top: int,
    bottom: int,
) -> None:
    """Solve one band: down its rows, then up them and along each."""
    (_, height, width), count = out.shape, len(disparities)
    costs, totals = np.empty((width, count), np.uint8), np.empty(count, np.uint16)
    cheapest = np.empty(width, np.uint8)
    for way in (1, -1):
        first = max(top - _RUN_UP, 0) if way == 1 else min(bottom + _RUN_UP, height) - 1
        before = _BLANK
        cheapest[:] = 0
        for y in range(first, bottom if way == 1 else top - 1, way):
            _row_costs(own, other, is_left, disparities, lanes, y, costs)
            now = _DOWN + y - top if way == 1 and y >= top else _UP + (y & 1)
            jumps, last = p2[1, min(y + (way < 0), height - 1)], way == -1 and y < bottom
            sideways, rightward, leftward = p2[0, y], 0, 0
            for x in range(width):
                ends = (before, x + 1), (now, x + 1)
                cheapest[x] = _extend(costs, lanes, paths, ends, _P1_DOWN, jumps[x], cheapest[x])
                if last:
                    ends = (_RIGHTWARD, x), (_RIGHTWARD, x + 1)
                    rightward = _extend(
                        costs, lanes, paths, ends, _P1_ACROSS, sideways[x], rightward
                    )
                    ends = (_LEFTWARD, width - x + 1), (_LEFTWARD, width - x)
                    jump = sideways[np.uint64(width - max(x, 1))]
                    leftward = _extend(costs, lanes, paths, ends, _P1_ACROSS, jump, leftward)
            before = now
            for x in range(width if last else 0):
                best, shift = _choose(paths, _DOWN + y - top, now, x, totals)
                row, index = np.uint64(y), np.uint64(best)
                out[0, row, x] = disparities[index] + shift if lanes[3, index] else NO_MATCH
                if len(out) > 1:
                    out[1, row, x], out[2, row, x] = _margin(totals, best), _dip(costs, x, best)
