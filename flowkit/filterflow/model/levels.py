"""One level of the pyramid: its images, and what each round is given of them."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from flowkit.core.normalisation.holes import filled
from flowkit.core.pairs import full_scale, luma
from flowkit.filterflow.model.features import features
from flowkit.filterflow.model.kernel_matrix import KernelMatrix
from flowkit.filterflow.model.problem import Linearisation
from flowkit.filterflow.model.smoothing import local_jacobian
from flowkit.imageops.planes import blurred, halved
from flowkit.imageops.splines import Spline
from flowkit.imageops.workers import Workers

if TYPE_CHECKING:
    from flowkit.filterflow.model.model import Model

_MISMATCH_SIGMA = 1.5
"""Pixels: enough features to compare two flows, within a small object."""
_BORDER = 2
"""Features nearer than this to an image's edge depend on what lies beyond it."""
_SETTLED_SHARE, _NUDGE, _NUDGE_SIGMA = 0.35, 2, 4.0
"""By chance, a fifth of a flow fits better than its four nudged copies."""


class Images(NamedTuple):
    """(C, H, W) planes, and for each image the (H, W) pixels that are masked."""

    first: np.ndarray
    second: np.ndarray
    ignored: tuple[np.ndarray, ...] | None = None

    @classmethod
    def raw(cls, images: Sequence[np.ndarray], ignored: tuple[np.ndarray, ...] | None) -> "Images":
        """A checked pair as K needs it: black is still zero, and the second spans about one."""
        holes = ignored or [np.zeros(image.shape[:2], bool) for image in images]
        used = images[1][~holes[1]] if ignored else images[1].reshape(-1, images[1].shape[2])
        low, high = np.quantile(used[::7].astype(np.float64), (0.001, 0.999))
        span = (high - low or abs(high) or 1) / full_scale(images[1])
        planes = []
        for image, hole in zip(images, holes, strict=True):
            values = np.moveaxis(image, 2, 0).astype(np.result_type(image, np.float32), order="C")
            values[:, hole] = 0
            values /= span * full_scale(image)
            planes.append(filled(values.clip(-1e4, 1e4).astype(np.float32, copy=False), hole))
        if len(planes[0]) != len(planes[1]):
            planes = [luma(one)[None] for one in planes]
        return cls(planes[0], planes[1], ignored)

    def halved(self, workers: Workers) -> "Images":
        masks = self.ignored and tuple(
            halved(mask[None].astype(np.float32), workers)[0] > 0.5 for mask in self.ignored
        )
        return Images(halved(self.first, workers), halved(self.second, workers), masks)


def level_count(shape: tuple[int, ...], least_side: int) -> int:
    """The levels of a pyramid that keeps `least_side` pixels each way."""
    return max(1, (min(shape[-2:]) // least_side).bit_length())


class ModelLevel:
    def __init__(self, model: "Model", images: Images, workers: Workers) -> None:
        self._model, self._images, self._workers = model, images, workers
        self.first, self.shape = images.first, images.first.shape[1:]
        self._second = Spline(images.second, workers)
        self._kernels = None
        if model.maps:
            self._kernels = KernelMatrix(
                images.first, model.maps, model.most_blur, model.data, workers
            )

    @cached_property
    def _features(self) -> np.ndarray:
        return features(self.first, self._model.data, self._workers)

    def edges(self) -> np.ndarray:
        edges = np.zeros((*self.shape, 2), np.float32)
        for axis, part in ((2, edges[:, :-1, 0]), (1, edges[:-1, :, 1])):
            part[:] = np.abs(np.diff(self.first, axis=axis)).max(axis=0)
        return edges

    def visible(self, flow: np.ndarray) -> np.ndarray:
        """(H, W) bool: pixels that are evidence, and land on evidence."""
        (height, width), margin = (
            self._images.second.shape[1:],
            self._model.shared * (_BORDER + 0.5),
        )
        x = flow[0] + np.arange(0.5, self.shape[1], dtype=np.float32)
        y = flow[1] + np.arange(0.5, self.shape[0], dtype=np.float32)[:, None]
        seen = (x >= margin) & (x <= width - margin) & (y >= margin) & (y <= height - margin)
        if self._model.shared:
            seen[:_BORDER] = seen[-_BORDER:] = seen[:, :_BORDER] = seen[:, -_BORDER:] = False
        if ignored := self._images.ignored:
            landing = y.clip(0, height - 1).astype(np.intp), x.clip(0, width - 1).astype(np.intp)
            hidden = (ignored[0] | ignored[1][landing])[None].astype(np.float32)
            seen &= blurred(hidden, 1.0, self._workers)[0] < 0.01  # Features reach this far.
        return seen

    def evidence(self, flow: np.ndarray, maps: np.ndarray | None) -> Linearisation:
        """The round that begins at `flow`. Without `maps`, K begins with a search."""
        model, workers = self._model, self._workers
        visible = self.visible(flow).astype(np.float32)
        second = self._second.warp(flow) if model.resample else self._images.second

        def channels() -> tuple[np.ndarray, ...]:
            if self._kernels:
                own = self._kernels.start(second, visible) if maps is None else maps
                return own, *self._kernels.linearised(second, own, visible)
            shapes = (), (2,), (len(self._features),)
            own, *rest = (np.zeros((*self.shape, 0, *more), np.float32) for more in shapes)
            return own, self._features, features(second, model.data, workers), *rest

        def jacobian() -> np.ndarray:
            if not model.resample:
                return np.zeros((*self.shape, 4), np.float32)
            return np.ascontiguousarray(np.moveaxis(local_jacobian(flow, workers).jacobian, 0, 2))

        compared, slopes = workers.both(channels, jacobian)
        own, one, other, limits, effects = compared
        shift = np.zeros_like(flow) if model.resample else flow
        return Linearisation(one, other, flow, shift, slopes, visible, own, limits, effects)

    def mismatch(self, flow: np.ndarray) -> np.ndarray:
        """(H, W): how badly the features around each pixel match under `flow`."""
        warped = features(self._second.warp(flow), self._model.data, self._workers)
        error = np.abs(warped - self._features).sum(axis=0, keepdims=True)
        return blurred(error, _MISMATCH_SIGMA, self._workers)[0]

    def settled(self, flow: np.ndarray) -> bool:
        """Whether much of `flow` fits better than it does when nudged along either axis."""
        workers = self._workers
        warped = features(self._second.warp(flow), self._model.data, workers)
        nudges = (0, 0), (0, _NUDGE), (0, -_NUDGE), (_NUDGE, 0), (-_NUDGE, 0)
        errors = np.array(
            [np.abs(np.roll(warped, n, (1, 2)) - self._features).sum(0) for n in nudges]
        )
        best = blurred(errors, _NUDGE_SIGMA, workers).argmin(axis=0)[self.visible(flow)]
        return np.count_nonzero(best == 0) >= _SETTLED_SHARE * best.size
