"""Where a fitted spline measures nothing, and only joins its surroundings."""

import numpy as np
from scipy import ndimage

from flowkit.core.fields import leaving
from flowkit.filterflow.model.spline.basis import CELLS, DIFFERENCES, filtered
from flowkit.filterflow.model.spline.solver import FittedSpline
from flowkit.measurement.result import FAILED, MASKED, MEASURED

_WINDOWS = 3.0, 1.5
"""Cells, each a σ. The wide one spans gaps between particles; the narrow one finds small holes."""
_CHANCE = 0.15
"""The correlation that unrelated patterns or noise can reach in the wide window."""
_SPREADS = 5
"""A correlation this many quartile distances below the median is no fluctuation of the seeding."""
_OUTLIER = 4
"""A crack's residual variance and bending both exceed the usual ones by this factor."""
_LEAST_JUMP = 0.1
"""Pixels. A smaller third difference of the nodes is no crack, however smooth the rest is."""
_LEAST_ISLAND = 30
"""Cells that correlate clearly. A patch with fewer, about one window, can be chance."""
_CLEAR = 0.75
"""The share of the median correlation that a right match keeps."""
_BLEED = 2
"""Cells over which a basis function carries the evidence from beside a hole or a crack."""


def failed_cells(spline: FittedSpline) -> tuple[np.ndarray, float]:
    """(h, w) bool, and the share of cells that have a pattern but do not match."""
    fit, area = spline.fit, spline.grid.spacing**2

    def local_mean(values: np.ndarray, sigma: float) -> np.ndarray:
        sums = ndimage.gaussian_filter([values * fit.pixels, fit.pixels], sigma, axes=(1, 2))
        return (sums[0] / np.maximum(sums[1], area / 50))[CELLS]

    def correlation(window: float) -> np.ndarray:
        """In the weakest direction: an edge, or a sensor's banding, matches itself lengthwise."""
        xx, xy, yy = (local_mean(one, window) for one in fit.correlation)
        return xx + yy - np.hypot(xx - yy, 2 * xy)

    def largest_difference(order: int) -> np.ndarray:
        both = [filtered(spline.nodes, *DIFFERENCES[pair]) for pair in ([0, order], [order, 0])]
        return ndimage.maximum_filter(np.abs(both).max(axis=(0, 1))[CELLS], 3)

    # Weighted by texture, so that a blank background does not set the standard.
    texture = local_mean(fit.curvature[0] + fit.curvature[2], _WINDOWS[0]) + 1e-30
    wide, narrow = map(correlation, _WINDOWS)
    low, middle = np.quantile(narrow, [0.25, 0.5], method="inverted_cdf", weights=texture)
    unmatched = wide < max(_CHANCE, middle / 2)
    unmatched |= narrow < min(middle / 2, middle - _SPREADS * (middle - low))
    if unmatched.all():
        return unmatched, 1.0

    # A lost particle leaves a residual but no bend. A vortex has both, but is not sharp: in waves
    # of over six cells, fourth differences are smaller than second ones.
    second, third, fourth = map(largest_difference, (2, 3, 4))
    noise = np.exp(local_mean(np.log(fit.noise), 0.7))
    excess = noise / (_OUTLIER * np.median(noise[~unmatched]))
    bent = third > max(_OUTLIER * np.median(third[~unmatched]), _LEAST_JUMP)
    torn = excess * (bent & ((fourth > second) | (narrow < _CLEAR * middle)))
    # A crack goes on where half as much shows it, as an edge does for Canny.
    seeds = ndimage.binary_propagation(torn > 1, mask=torn > 0.5)
    seeds |= unmatched & (fit.pixels[CELLS] > area / 2)
    failed = ndimage.binary_dilation(seeds, iterations=_BLEED) | unmatched
    islands, _ = ndimage.label(~failed)
    clear = np.bincount(islands.ravel(), (wide > _CLEAR * middle).ravel())
    failed |= clear[islands] < min(_LEAST_ISLAND, failed.size / 4)
    return failed, float(np.mean(seeds & (narrow < _CLEAR * middle) & (excess > 0.5)))


def flags(
    failed: np.ndarray, spacing: int, flow: np.ndarray, masks: tuple[np.ndarray, ...] | None
) -> np.ndarray:
    """(H, W) uint8, from the failed cells, the (2, H, W) flow and each image's masked pixels."""
    _, height, width = flow.shape
    failed = failed.repeat(spacing, 1)[:, :width].repeat(spacing, 0)[:height] | leaving(flow)
    flag = np.where(failed, np.uint8(FAILED), np.uint8(MEASURED))
    if masks:
        x, y = np.rint(flow + np.indices((height, width), np.float32)[::-1]).astype(np.intp)
        landing = masks[1][y.clip(0, height - 1), x.clip(0, width - 1)]
        flag[masks[0] | landing] = MASKED
    return flag
