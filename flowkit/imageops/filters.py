"""A flow field as the filters that it stands for."""

from typing import Any

import numpy as np


def bilinear_filters(flow: np.ndarray, shape: tuple[int, ...]) -> Any:
    """For each pixel, the four-tap simplex filter whose centroid is its (H, W, 2) flow.

    `shape` is the second image's. A centroid outside it moves to the nearest point inside.
    """
    from scipy.sparse import csr_array

    height, width = shape
    y, x = np.indices(flow.shape[:2])
    x, y = (x + flow[..., 0]).clip(0, width - 1), (y + flow[..., 1]).clip(0, height - 1)
    left, top = np.minimum(x.astype(int), width - 2), np.minimum(y.astype(int), height - 2)
    across, down = x - left, y - top
    taps = (top * width + left)[..., None] + [0, 1, width, width + 1]
    weights = np.stack(
        [(1 - down) * (1 - across), (1 - down) * across, down * (1 - across), down * across],
        axis=-1,
        dtype=np.float32,
    )
    rows = np.arange(0, taps.size + 1, 4)
    filters = csr_array((weights.ravel(), taps.ravel(), rows), shape=(x.size, height * width))
    filters.eliminate_zeros()
    return filters
