"""What a mode's solver is given, and what it gives back."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from flowkit.classical.affine.pyramids import Pyramid
from flowkit.classical.guesses import checked_guess
from flowkit.classical.matching.descriptors import Describer
from flowkit.classical.settings import SolverSettings
from flowkit.core.pairs import checked_pair, luma
from flowkit.core.types import silent
from flowkit.imageops.planes import blurred, closest_marked, planes_of
from flowkit.imageops.sampling import Sampler
from flowkit.imageops.workers import Workers

_BRIDGED_GAP = 2.0
"""Pixels, a σ. The flow in a gap this narrow, such as a dead pixel, is as good as measured."""


class Job(NamedTuple):
    first: np.ndarray
    second: np.ndarray
    guess: np.ndarray | None
    settings: SolverSettings
    workers: Workers
    on_progress: Callable[[float], None]
    describer: Describer
    ignored: tuple[np.ndarray, np.ndarray] | None = None
    """For each image, (H, W) bool: pixels that are masked. The planes are smooth there."""
    images: tuple[np.ndarray, ...] = ()
    """The two (H, W, C) images as they were given, for what needs their raw intensities."""
    confidence: bool = False
    """Whether a confidence is wanted."""
    occlusion: bool = True
    """Whether the occluded pixels are wanted. A solver may give them all the same."""
    both: bool = False
    """Whether the reverse result is wanted too. A solver gives it where that saves work."""

    def reversed(self) -> "Job":
        """From the second image to the first, without a guess."""
        return self._replace(
            first=self.second,
            second=self.first,
            guess=None,
            ignored=self.ignored and (self.ignored[1], self.ignored[0]),
            images=self.images[::-1],
        )

    def as_start(self) -> "Job":
        """One direction without progress, for a result that other work goes on from."""
        return self._replace(both=False, on_progress=silent)

    def dense_guess(self) -> np.ndarray | None:
        """The guess, in which each unknown pixel takes the closest known one's value."""
        if self.guess is None:
            return None
        return self.guess.reshape(2, -1).take(closest_marked(np.isfinite(self.guess[0])), axis=1)

    def pyramids(self) -> tuple[Pyramid, Pyramid]:
        """The images' brightness at every scale."""
        own, other = self.ignored or (None, None)
        return self.workers.both(
            lambda: Pyramid(luma(self.first)[None], own, self.workers),
            lambda: Pyramid(luma(self.second)[None], other, self.workers),
        )

    def where_measured(self, confidence: np.ndarray | None, flow: np.ndarray) -> np.ndarray | None:
        """The confidence, falling to zero where (2, H, W) flow starts or ends on masked pixels.

        There the flow only continues its surroundings, and anything may move under a mask.
        """
        if confidence is None or self.ignored is None:
            return confidence
        own, other = (mask[None].astype(np.float32) for mask in self.ignored)
        masked = np.maximum(own, Sampler(other, self.workers).warp(flow))
        return confidence * (1.5 - 2 * blurred(masked, _BRIDGED_GAP, self.workers)[0]).clip(0, 1)


class Solution(NamedTuple):
    flow: np.ndarray
    """(2, H, W)."""
    occluded: np.ndarray | None
    report: dict[str, Any]
    matrix: np.ndarray | None = None
    """3×3."""
    dense_filters: Callable[[], Any] | None = None
    disparity: np.ndarray | None = None
    confidence: np.ndarray | None = None
    blur: np.ndarray | None = None
    gain: np.ndarray | None = None
    backward: "Solution | None" = None


def new_job(
    first: np.ndarray,
    second: np.ndarray,
    settings: SolverSettings,
    workers: Workers,
    init: np.ndarray | None = None,
    ignore: np.ndarray | None = None,
    *,
    same_size: bool = True,
) -> Job:
    """Check a user's arrays, and bring them to the form that the solvers take."""
    images = checked_pair(first, second, same_size=same_size)
    guess = None if init is None else checked_guess(init, images[0])
    one, other, ignored = planes_of(*images, workers, ignore)
    return Job(one, other, guess, settings, workers, silent, Describer(), ignored, images)


def grey_job(first: Pyramid, second: Pyramid) -> Job:
    """The job of two prepared images of one size, with default settings."""
    own, other = (
        np.zeros(one.shape, bool) if one.ignored is None else one.ignored for one in (first, second)
    )
    planes = first.levels[0], second.levels[0]
    return Job(*planes, None, SolverSettings(), first.workers, silent, Describer(), (own, other))
