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
"""Cells. A smaller patch, about one window, can correlate by chance."""
_BLEED = 2
"""Cells over which a basis function carries the evidence from beside a hole or a crack."""


def flags(
    spline: FittedSpline, flow: np.ndarray, masks: tuple[np.ndarray, ...] | None
) -> np.ndarray:
    """(H, W) uint8, for the spline's (2, H, W) flow and each image's masked pixels."""
    fit, spacing, (_, height, width) = spline.fit, spline.grid.spacing, flow.shape

    def local_mean(values: np.ndarray, sigma: float) -> np.ndarray:
        sums = ndimage.gaussian_filter([values * fit.count, fit.count], sigma, axes=(1, 2))
        return sums[0] / np.maximum(sums[1], 0.02 * spacing**2)

    def correlation(window: float) -> np.ndarray:
        """In the weakest direction: an edge, or a sensor's banding, matches itself lengthwise."""
        xx, xy, yy = (local_mean(one, window) for one in fit.correlation)
        return xx + yy - np.hypot(xx - yy, 2 * xy)

    wide, narrow = map(correlation, _WINDOWS)
    # Weighted by texture, so that a blank background does not set the standard.
    texture = local_mean(fit.curvature[0] + fit.curvature[2], _WINDOWS[0])[CELLS] + 1e-30
    low, middle = np.quantile(narrow[CELLS], [0.25, 0.5], method="inverted_cdf", weights=texture)
    unmatched = wide < max(_CHANCE, middle / 2)
    unmatched |= narrow < min(middle / 2, middle - _SPREADS * (middle - low))
    failed = unmatched & (fit.count > spacing**2 / 2)
    if (matched := ~unmatched[CELLS]).any():
        # A lost particle leaves a residual and a vortex bends the spline; only a jump does both.
        thirds = [filtered(spline.nodes, *DIFFERENCES[order]) for order in ([0, 3], [3, 0])]
        bending = ndimage.maximum_filter(np.abs(thirds).max(axis=(0, 1))[CELLS], 3)
        noise = np.exp(local_mean(np.log(fit.noise), 0.7))[CELLS]
        torn = bending > max(_OUTLIER * np.median(bending[matched]), _LEAST_JUMP)
        excess = torn * noise / (_OUTLIER * np.median(noise[matched]))
        # A crack goes on where half as much shows it, as an edge does for Canny.
        failed[CELLS] |= ndimage.binary_propagation(excess > 1, mask=excess > 0.5)
    failed = (ndimage.binary_dilation(failed, iterations=_BLEED) | unmatched)[CELLS]
    islands, _ = ndimage.label(~failed)
    failed |= np.bincount(islands.ravel())[islands] < min(_LEAST_ISLAND, failed.size / 4)
    failed = failed.repeat(spacing, 1)[:, :width].repeat(spacing, 0)[:height] | leaving(flow)
    flag = np.where(failed, np.uint8(FAILED), np.uint8(MEASURED))
    if masks:
        x, y = np.rint(flow + np.indices((height, width), np.float32)[::-1]).astype(np.intp)
        landing = masks[1][y.clip(0, height - 1), x.clip(0, width - 1)]
        flag[masks[0] | landing] = MASKED
    return flag
