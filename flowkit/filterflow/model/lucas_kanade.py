"""The paper's starting point: pyramidal Lucas–Kanade flow, here on feature channels."""

import numpy as np

from flowkit.core.pairs import luma
from flowkit.filterflow.model.features import features
from flowkit.filterflow.model.levels import level_count
from flowkit.filterflow.model.smoothing import plain_median
from flowkit.imageops.jit import helper, kernel
from flowkit.imageops.planes import blurred, doubled_flow, pyramid
from flowkit.imageops.workers import Workers

_LEAST_SIDE = 4
"""Pixels on the coarsest level: about one window."""
_WARPS = 4
"""Linearisations a level. Each follows about a pixel of motion."""
_WINDOW_SIGMA = 2.5
"""Pixels: small, since the result is only a start."""
_MEDIAN_SIDE = 5
"""Pixels. It removes the outliers that would spoil the next warp."""
_DAMPING = 0.03
"""Holds the coarser level's flow where a window has no texture, or only one edge."""


def lucas_kanade(
    first: np.ndarray, second: np.ndarray, workers: Workers, *, along_rows: bool = False
) -> np.ndarray:
    """(2, H, W) flow between two sets of planes of one size."""
    levels = level_count(first.shape, _LEAST_SIDE)
    firsts, seconds = (pyramid(luma(planes)[None], levels, workers) for planes in (first, second))
    flow = np.zeros((2, *firsts[-1].shape[1:]), np.float32)
    for pair in zip(firsts[::-1], seconds[::-1], strict=True):
        one, other = (features(planes, "features", workers) for planes in pair)
        shape = one.shape[1:]
        if flow.shape[1:] != shape:
            flow = doubled_flow(flow, shape, workers)
        products = np.empty((5, *shape), np.float32)
        for _ in range(_WARPS):
            workers.run(_products, shape[0], one, other, flow, products)
            sums = blurred(products, _WINDOW_SIGMA, workers)
            workers.run(_update, shape[0], sums, along_rows, flow)
        flow = plain_median(flow, _MEDIAN_SIDE, workers)
    return flow


@helper
def _sample(planes: np.ndarray, c: int, x: float, y: float) -> float:
    """Bilinear, at a point inside the image."""
    left, top = min(int(x), planes.shape[2] - 2), min(int(y), planes.shape[1] - 2)
    across, down = x - left, y - top
    upper = (1 - across) * planes[c, top, left] + across * planes[c, top, left + 1]
    lower = (1 - across) * planes[c, top + 1, left] + across * planes[c, top + 1, left + 1]
    return (1 - down) * upper + down * lower


@kernel
def _products(
    first: np.ndarray, second: np.ndarray, flow: np.ndarray, out: np.ndarray, start: int, stop: int
) -> None:
    """Each pixel's share of the normal equations, for the whole flow and not its change."""
    channels, height, width = first.shape
    for y in range(start, stop):
        for x in range(width):
            u, v = flow[0, y, x], flow[1, y, x]
            xx = xy = yy = xt = yt = 0.0
            if 0 <= x + u <= width - 1 and 0 <= y + v <= height - 1:
                for c in range(channels):
                    dx = (first[c, y, min(x + 1, width - 1)] - first[c, y, max(x - 1, 0)]) / 2
                    dy = (first[c, min(y + 1, height - 1), x] - first[c, max(y - 1, 0), x]) / 2
                    change = first[c, y, x] - _sample(second, c, x + u, y + v) + dx * u + dy * v
                    xx, xy, yy = xx + dx * dx, xy + dx * dy, yy + dy * dy
                    xt, yt = xt + dx * change, yt + dy * change
            out[0, y, x], out[1, y, x], out[2, y, x] = xx, xy, yy
            out[3, y, x], out[4, y, x] = xt, yt


@kernel
def _update(sums: np.ndarray, along_rows: bool, flow: np.ndarray, start: int, stop: int) -> None:
    """Solve each window's equations, and move at most the pixel over which they hold."""
    for y in range(start, stop):
        for x in range(flow.shape[2]):
            u, v = flow[0, y, x], flow[1, y, x]
            xx, xy, yy = sums[0, y, x] + _DAMPING, sums[1, y, x], sums[2, y, x] + _DAMPING
            xt, yt = sums[3, y, x] + _DAMPING * u, sums[4, y, x] + _DAMPING * v
            if along_rows:
                xy = yt = 0.0
            determinant = xx * yy - xy * xy
            flow[0, y, x] = min(max((yy * xt - xy * yt) / determinant, u - 1), u + 1)
            flow[1, y, x] = min(max((xx * yt - xy * xt) / determinant, v - 1), v + 1)
