"""Aligning many frames: each to one reference, or each to the one before.

Frames are (H, W) or (H, W, C) arrays of any type, in which NaN is missing. `ignore` is an (H, W)
mask of the pixels that are masked in every frame.
"""

import numpy as np

from flowkit.classical.affine.alignment import MANY, Alignment
from flowkit.classical.affine.direct import align
from flowkit.classical.affine.motions import closest_matrix
from flowkit.classical.affine.pyramids import Pyramid
from flowkit.classical.affine.search import MatrixSearch
from flowkit.classical.affine.solver import behind_fixed_pattern, refuse_cut, solve_matrix
from flowkit.classical.settings import Motion
from flowkit.core.errors import NoMatchError
from flowkit.core.normalisation.extremes import Levels, missing_data
from flowkit.core.normalisation.holes import filled
from flowkit.core.pairs import checked_pair, luma
from flowkit.imageops.geometry import projected
from flowkit.imageops.jit import Workers

_FEWEST_SAMPLES = 1000
"""Pixels. Fewer cannot show how the noise grows with the light."""


class Reference:
    """An image that is prepared once, for any number of frames and threads."""

    def __init__(
        self, image: np.ndarray, motion: Motion, workers: Workers, ignore: np.ndarray | None = None
    ) -> None:
        self._motion, self._workers, self._ignore = motion, workers, ignore
        plane, ignored = _grey(image, ignore)
        self._dark = _dark_level(plane[0], ignored)
        self._pyramid = self._evened(plane, ignored)

    def register(self, frame: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
        """The 3×3 matrix from the reference to the frame, or a `NoMatchError`.

        `start`, such as the previous frame's matrix, saves the search unless it is far off.
        """
        pyramid = self._evened(*_grey(frame, self._ignore))
        return solve_matrix(self._pyramid, pyramid, self._motion, start, quick=False).matrix

    def _evened(self, plane: np.ndarray, ignored: np.ndarray | None) -> Pyramid:
        """Shot noise is equally strong everywhere in the light's square root (Anscombe)."""
        if self._dark is not None:
            plane = np.sqrt(np.maximum(plane, np.float32(self._dark)) - np.float32(self._dark))
            plane *= np.float32(2 * (0.5 - self._dark) ** 0.5)
        return Pyramid(plane, ignored, self._workers)


class FrameToFrame:
    """The camera's motion from each frame of a video to the next, found at a reduced size."""

    def __init__(self, motion: Motion, workers: Workers, ignore: np.ndarray | None = None) -> None:
        self._motion, self._workers, self._ignore = motion, workers, ignore
        self._previous: Pyramid | None = None

    def step(self, frame: np.ndarray) -> np.ndarray:
        """The 3×3 matrix from the previous frame to this one; for the first, the identity.

        A cut raises `NoMatchError`, and the next step starts from this frame all the same.
        """
        current = Pyramid(*_grey(frame, self._ignore), self._workers)
        previous, self._previous = self._previous, current
        if previous is None or np.array_equal(previous.levels[-1], current.levels[-1]):
            return np.eye(3)
        search = MatrixSearch(previous, current, None, hurried=True)
        found = search.best(self._motion)
        if found and _may_be_an_overlay(search, found):
            search, found = behind_fixed_pattern(search, found, self._motion)
            refuse_cut(search, found)
        if found:
            level = max(found.level - 1, 0)
            finer = align(
                search.first, search.second, found.matrix, self._motion, level, rough=False
            )
            return (finer if finer.convinces(found.share / 3) else found).matrix
        # Depth, or a zoom that the family lacks, is no cut.
        if found := search.best("homography"):
            return closest_matrix(self._motion, found.points, projected(found.matrix, found.points))
        raise NoMatchError("the frame has nothing in common with the one before")


def _may_be_an_overlay(search: MatrixSearch, found: Alignment) -> bool:
    """Whether what was found stands still, or nearly and on its own, while much else changes."""
    if search.first.shape != search.second.shape:
        return False
    if not (found.outline or found.at_rest) and (found.clearly_moves or found.share > MANY):
        return False
    still, changed, _ = search.layers
    return 4 * changed.sum() > still.sum()


def _dark_level(plane: np.ndarray, ignored: np.ndarray | None) -> float | None:
    """The value at which the noise's variance would reach zero; None unless it grows with light."""
    step = 2 * max(1, round(plane.size**0.5 / 256))
    a, b, c, d = (
        plane[y : y - 1 or None : step, x : x - 1 or None : step] for y in (0, 1) for x in (0, 1)
    )
    used = np.ones(a.shape, bool) if ignored is None else ~ignored[:-1:step, :-1:step]
    light, noise = (a + b + c + d)[used] / 4, np.abs(a - b - c + d)[used]
    if len(light) < _FEWEST_SAMPLES:
        return None
    order = light.argsort()
    ends = order[: len(order) // 2], order[-len(order) // 5 :]
    (low, high), (faint, strong) = (
        [float(np.median(one[end])) for end in ends] for one in (light, noise)
    )
    if strong <= 1.1 * faint:
        return None
    return min(low - (high - low) * faint**2 / (strong**2 - faint**2), -0.03)


def _grey(frame: np.ndarray, ignore: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
    """Blocks have their own gain, so each frame can be stretched without regard to the others."""
    image, _ = checked_pair(frame, frame)
    ignored = missing_data(image)
    if ignore is not None:
        ignored = ignore if ignored is None else ignore | ignored
    if ignored is not None:
        if ignored.all():
            raise NoMatchError("the frame has no usable pixel: all are missing or ignored")
        usable = image[np.unravel_index(ignored.argmin(), ignored.shape)]
        image = np.where(ignored[..., None], usable, image)
    low, high = Levels(image, ignored).used_range(image)
    exact = np.result_type(image, np.float32)
    planes = np.subtract(np.moveaxis(image, 2, 0), low, dtype=exact, order="C")
    planes *= 1 / ((high - low) or 1)
    plane = luma(planes.astype(np.float32, copy=False))[None]
    return plane if ignored is None else filled(plane, ignored), ignored
