"""One image at every scale, prepared once for any number of alignments."""

import math

import numpy as np

from flowkit.core.normalisation.holes import filled
from flowkit.imageops.planes import blurred, pyramid
from flowkit.imageops.workers import Workers

BLUR, _SHADING = 0.8, 2.0
"""Pixels: the σ that images are compared at, and the one above which detail is only shading."""
_SMALLEST_SIDE = 16
"""Pixels: room for one block."""
_MOSTLY = 0.45
"""A blurred pixel is masked once this share of it was. Lone gaps are filled well."""


class Pyramid:
    """A (1, H, W) plane that spans about [0, 1] and is smooth where it is `ignored`."""

    def __init__(self, plane: np.ndarray, ignored: np.ndarray | None, workers: Workers) -> None:
        count = int(math.log2(min(plane.shape[1:]) / _SMALLEST_SIDE)) + 1
        self.levels = pyramid(plane, count, workers)
        self.shape: tuple[int, ...] = plane.shape[1:]
        self.workers, self.ignored = workers, ignored
        self._gaps = (
            [] if ignored is None else pyramid(ignored[None].astype(np.float32), count, workers)
        )
        self._smoothed: dict[tuple[int, float], np.ndarray] = {}

    def smoothed(self, level: int, sigma: float) -> np.ndarray:
        """A blurred (h, w) level. NaN marks what is masked, as at the image's edge."""
        key = level, round(sigma, 1)
        if key not in self._smoothed:
            plane = blurred(self.levels[level], key[1], self.workers)[0]
            if self._gaps:
                plane[blurred(self._gaps[level], key[1], self.workers)[0] > _MOSTLY] = np.nan
            plane[[0, -1]] = plane[:, [0, -1]] = np.nan
            self._smoothed[key] = plane
        return self._smoothed[key]

    def detail(self, level: int, window: tuple[slice, ...] = ()) -> np.ndarray:
        """A level without its finest noise and its shading; zero where it is masked."""
        plane = np.ascontiguousarray(self.levels[level][0][window])[None]
        detail = self.smoothed(level, BLUR)[window] - blurred(plane, _SHADING, self.workers)[0]
        detail[np.isnan(detail)] = 0
        return detail

    def featureless(self) -> bool:
        """Whether nothing stands out of white noise, which this blur weakens sevenfold."""
        plane = self.levels[0]
        smooth = blurred(plane, 2, self.workers)[0, 3:-3, 3:-3]
        return bool(np.abs(smooth - smooth.mean()).max() <= 6 / 7 * plane.std() + 1e-6)

    def changed(self, plane: np.ndarray) -> "Pyramid":
        return Pyramid(plane, self.ignored, self.workers)

    def ignoring(self, mask: np.ndarray) -> "Pyramid":
        mask = mask if self.ignored is None else mask | self.ignored
        return Pyramid(filled(self.levels[0], mask), mask, self.workers)


def level_within(pixels: int, size: float) -> int:
    """The finest level at which `size` pixels have become at most `pixels`."""
    return max(0, math.ceil(math.log2(size / pixels) / 2))
