"""One image of a pair, at whichever sizes the stages ask for."""

import numpy as np

from flowkit.classical.flow.presets import FlowPreset
from flowkit.classical.matching.superpixels import Superpixels, slic
from flowkit.core.fields import leaving
from flowkit.imageops.geometry import matrix_flow
from flowkit.imageops.planes import blurred, halved
from flowkit.imageops.sampling import Sampler
from flowkit.imageops.workers import Workers


class View:
    """(C, H, W) planes, and the (H, W) mask of their pixels that are masked, if any."""

    def __init__(self, planes: np.ndarray, ignored: np.ndarray | None, workers: Workers) -> None:
        self.ignored = ignored if ignored is not None and ignored.any() else None
        self._images, self._workers = {0: planes}, workers
        self._superpixels: dict[int, Superpixels] = {}
        self._shares = {} if self.ignored is None else {0: self.ignored[None].astype(np.float32)}

    def image(self, level: int) -> np.ndarray:
        """The planes, halved `level` times."""
        return self._halved(self._images, level)

    def ignored_share(self, level: int) -> np.ndarray | None:
        """(1, h, w): how much of each pixel of that size is ignored."""
        return None if self.ignored is None else self._halved(self._shares, level)

    def superpixels(self, level: int, preset: FlowPreset) -> Superpixels:
        """Those of that size. They are kept, so they can be drawn while something else runs."""
        if level not in self._superpixels:
            self._superpixels[level] = slic(
                self.image(level), preset.superpixel_size, preset.superpixel_rounds, self._workers
            )
        return self._superpixels[level]

    def _halved(self, known: dict[int, np.ndarray], level: int) -> np.ndarray:
        if level not in known:
            known[level] = halved(self._halved(known, level - 1), self._workers)
        return known[level]


def aligned_view(view: View, matrix: np.ndarray, workers: Workers) -> View:
    """The view as seen through a 3×3 matrix, on a grid of its own size."""
    image, zoom = view.image(0), abs(np.linalg.det(matrix[:2, :2])) ** 0.5
    flow = matrix_flow(matrix, image.shape[1:], workers)
    if zoom > 1.2:
        image = blurred(image, 0.5 * (zoom**2 - 1) ** 0.5, workers)
    ignored = leaving(flow)
    if (share := view.ignored_share(0)) is not None:
        ignored |= Sampler(share, workers).warp(flow)[0] > 0.1
    return View(Sampler(image, workers).warp(flow), ignored, workers)
