"""Aligning every frame to one image: the first frame, the mean of the frames, or a file."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from flowkit.classical.affine.registration import Reference
from flowkit.classical.affine.solver import MisfitError
from flowkit.core.errors import NoMatchError
from flowkit.core.samples import Plane
from flowkit.imageops.geometry import projected
from flowkit.imageops.warping import Warp

_CANDIDATES = 8
"""The first frames, among which a usable one is looked for."""
_NEIGHBOURS = 2
"""The frames after a candidate, one of which must match it."""
_LEAST_OVERLAP = 0.5
"""The share of a reference that a frame must show, for the fit to be well spread."""


def first_usable(
    images: Iterable[tuple[int, np.ndarray]], prepare: Callable[[np.ndarray], Reference]
) -> tuple[int, np.ndarray]:
    """The first frame that one of the next two matches, with its index; else the very first.

    A recording may begin with the shutter closed.
    """
    recent: list[tuple[int, np.ndarray]] = []
    for index, image in islice(images, _CANDIDATES):
        recent.append((index, image))
        for earlier in recent[-1 - _NEIGHBOURS : -1]:
            try:
                if earlier[1].min() != earlier[1].max():
                    prepare(earlier[1]).register(image)
                    return earlier
            except MisfitError:
                return earlier
            except NoMatchError:
                pass
    return recent[0]


class _Anchor(NamedTuple):
    reference: Reference
    shape: tuple[int, ...]
    matrix: np.ndarray
    """From the output to this image."""


class Follower:
    """Registers frames in order, each from where the one before was found.

    All are compared with the reference, so that errors do not add up. Only when the specimen has
    changed beyond recognition, or drifted mostly out of view, does a later frame take its place.
    """

    def __init__(self, reference: np.ndarray, prepare: Callable[[np.ndarray], Reference]) -> None:
        self._prepare = prepare
        self._anchors = [_Anchor(prepare(reference), reference.shape, np.eye(3))]
        self._latest: np.ndarray | None = None
        self._matrix = np.eye(3)
        self.misfit: str | None = None
        """Names the motion that would follow the frames better, once one has needed it."""

    def follow(self, image: np.ndarray) -> np.ndarray:
        """The matrix from the reference to this frame, or a `NoMatchError`."""
        failures = []
        for anchor in self._candidates():
            start = self._matrix @ np.linalg.inv(anchor.matrix)
            newest = np.array_equal(anchor.matrix, self._matrix)
            if not newest and overlap(start, anchor.shape, image.shape) < _LEAST_OVERLAP:
                continue
            try:
                found = anchor.reference.register(image, start) @ anchor.matrix
            except NoMatchError as failure:
                failures.append(failure)
                if isinstance(failure, MisfitError):
                    self.misfit = str(failure)
                continue
            if anchor is not self._anchors[0]:
                self._anchors[1:] = [anchor]
            self._matrix, self._latest = found / found[2, 2], image
            return self._matrix
        raise failures[0]

    def _candidates(self) -> Iterator[_Anchor]:
        yield from self._anchors
        if self._latest is not None:
            yield _Anchor(self._prepare(self._latest), self._latest.shape, self._matrix)


def overlap(matrix: np.ndarray, shape: tuple[int, ...], other: tuple[int, ...]) -> float:
    """The larger share of either image that the other shows."""
    grid, shares = (np.indices((8, 8)).reshape(2, -1) + 0.5) / 8, []
    sizes = np.array([shape[1::-1], other[1::-1]])[..., None]
    for onto, (here, there) in ((matrix, sizes), (np.linalg.inv(matrix), sizes[::-1])):
        landed = projected(onto, grid * here)
        shares.append(((landed >= 0) & (landed < there)).all(axis=0).mean())
    return max(shares)


def mean_of(frames: Iterable[tuple[np.ndarray, Warp]]) -> np.ndarray | None:
    """The grey mean of aligned frames, NaN where none shows anything; None without frames."""
    total = counts = None
    for image, warp in frames:
        grey = np.atleast_3d(image).mean(axis=2, dtype=np.float32)
        moved = warp(Plane(grey), "cubic", fill=np.nan)
        shown = np.isfinite(moved)
        if total is None or counts is None:
            total, counts = np.zeros(moved.shape), np.zeros(moved.shape, np.int32)
        # Frames that have bleached would otherwise leave a step where they end.
        both = shown & (counts > 0)
        offset = np.mean(total[both] / counts[both] - moved[both]) if both.any() else 0
        total += np.where(shown, moved + offset, 0)
        counts += shown
    if total is None or counts is None:
        return None
    return np.where(counts > 0, total / np.maximum(counts, 1), np.nan).astype(np.float32)
