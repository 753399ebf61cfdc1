"""Searching again where the flow explains nothing, for small things that move far.

A coarse-to-fine search loses whatever moves by more than its own size. Such a thing leaves a
residual in both images, so the pixels of one are compared with every place in the other.
"""

from functools import cache

import numpy as np

from flowkit.classical.matching.interpolation import Field
from flowkit.classical.variational.occlusion import mismatch
from flowkit.classical.variational.refiner import Refiner
from flowkit.core.fields import leaving
from flowkit.imageops.jit import kernel
from flowkit.imageops.noise import NOISE_FLOOR
from flowkit.imageops.planes import blurred, halved
from flowkit.imageops.simd import LANES, load, spread, write
from flowkit.imageops.workers import Workers

_CELL = 4
"""Pixels: the side of the cells in which the residual is judged."""
_RADIUS = 128
"""Pixels: how far an object may move beside its ground."""
_SIZE = 32
"""Pixels: the side of the largest object that one search covers."""
_PIXELS_A_SEARCH = 30_000
"""One more search for each this many pixels keeps them under a tenth of the solver's time."""
_BETTER = 2.0
"""The factor by which a new match must beat both the flow so far and every other place."""


def add_lost_objects(field: Field, refiner: Refiner, workers: Workers) -> bool:
    """Move each patch with a high residual that clearly fits elsewhere. True if there is none."""
    residual, pair, unchanged = refiner.mismatch(field.flow), cache(refiner.pair), True
    height, width = residual.shape
    cells = blurred(halved(halved(residual[None], workers), workers), 1.0, workers)[0]
    flow = field.flow[:, ::_CELL, ::_CELL] / _CELL
    stays = ~leaving(flow)
    high = 3 * np.median(cells[::2, ::2]) + 0.01  # Beyond noise, and beyond rounding.
    unexplained = np.ones(cells.shape, np.uint8)  # The second image's, on which nothing fits.
    x, y = np.rint(np.indices(cells.shape)[::-1] + flow).astype(int)
    fits = stays & (cells < high)
    unexplained.put(np.ravel_multi_index((y[fits], x[fits]), cells.shape, mode="clip"), 0)
    cells *= stays
    for _ in range(6 + residual.size // _PIXELS_A_SEARCH):
        i, j = divmod(int(cells.argmax()), cells.shape[1])
        if (peak := cells[i, j]) < high:
            break
        cells[_around(i, j, _SIZE // 2 // _CELL)] = 0
        rows, columns = _around(i * _CELL + _CELL // 2, j * _CELL + _CELL // 2, _SIZE // 2)
        points = np.argwhere(residual[rows, columns][::3, ::3] > peak / 2) * 3
        points = np.add(points[:: len(points) // 48 + 1], (rows.start, columns.start))
        if len(points) < 12:  # A line or a speck fits anywhere.
            continue
        if shift := _best_shift(pair(), points, field.flow, residual, unexplained, workers):
            (first, second), unchanged = pair(), False
            i, j = points.mean(axis=0).astype(int)
            rows, columns = _around(i, j, _SIZE)
            y, x = np.meshgrid(range(height)[rows], range(width)[columns], indexing="ij")
            to_y, to_x = np.clip(y + shift[1], 0, height - 1), np.clip(x + shift[0], 0, width - 1)
            new = mismatch(first[:, y, x].copy(), second[:, to_y, to_x].copy(), workers)
            old = residual[rows, columns]
            gain = (old - _BETTER * new - high / 8) / (old + _BETTER * new + high)
            # Ground that the object has covered may fit too, but it lands where all is explained.
            gain = np.minimum(gain, unexplained[to_y // _CELL, to_x // _CELL])
            taken = blurred(gain[None], 2.0, workers)[0] > 0
            y, x = y[taken], x[taken]
            field.flow[:, y, x], field.jacobian[:, y, x] = np.array(shift)[:, None], 0
            residual[y, x], cells[y // _CELL, x // _CELL] = new[taken], 0
    return unchanged


def _best_shift(
    pair: tuple[np.ndarray, np.ndarray],
    points: np.ndarray,
    flow: np.ndarray,
    residual: np.ndarray,
    unexplained: np.ndarray,
    workers: Workers,
) -> tuple[int, int] | None:
    """The (u, v) that alone fits (n, 2) points y, x. Near their flow, they are only occluded."""
    y, x = points.T
    left, top = np.rint(flow[:, y, x].mean(axis=1)).astype(int) - _RADIUS
    costs = np.full((2 * _RADIUS, 2 * _RADIUS), np.inf, np.float32)
    places = y.copy(), x.copy(), tuple(points.sum(axis=0) // len(points))
    workers.run(_costs, len(costs), *pair, *places, unexplained, top, left, costs)
    row, column = divmod(int(costs.argmin()), len(costs))
    best = costs[row, column] + NOISE_FLOOR / 2  # A blank fits exactly, which proves nothing.
    costs[_around(row, column, 6)] = np.inf  # A plain object fits nearly as well a little off.
    far = np.hypot(row - _RADIUS, column - _RADIUS) > _SIZE / 3
    clear = _BETTER * best < min(costs.min(), residual[y, x].mean())
    return (left + column, top + row) if far and clear else None


def _around(y: int, x: int, radius: int) -> tuple[slice, slice]:
    return np.s_[max(y - radius, 0) : y + radius + 1, max(x - radius, 0) : x + radius + 1]


@kernel
def _costs(
    first: np.ndarray,
    second: np.ndarray,
    ys: np.ndarray,
    xs: np.ndarray,
    centre: tuple[int, int],
    unexplained: np.ndarray,
    top: int,
    left: int,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """The points' mean difference at each shift from (left, top) on that is worth trying."""
    channels, height, width = first.shape
    y, x = centre
    for row in range(max(-y - top, start), min(height - y - top, stop)):
        v = top + row
        for column in range(0, out.shape[1], LANES):
            u, wanted = left + column, 0
            for to_x in range(max(x + u, 0), min(x + u + LANES, width), _CELL):
                wanted += unexplained[(y + v) // _CELL, to_x // _CELL]
            if wanted:
                cost = spread(0, np.float32, LANES)
                for n in range(len(ys)):
                    i, j = ys[n], xs[n]
                    for c in range(channels):
                        cost += abs(load(second, (c, i + v, j + u)) - first[c, i, j])
                write(out, (row, column), cost * (1 / (channels * len(ys))))
