"""What a mode's solver is given, and what it gives back."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from flowkit.filterflow.guesses import checked_guess
from flowkit.filterflow.kernels.jit import Workers
from flowkit.filterflow.kernels.planes import closest_marked, planes_of
from flowkit.filterflow.matching.descriptors import Describer
from flowkit.filterflow.settings import Settings
from flowkit.modes import MODES
from flowkit.pairs import checked_pair


class Job(NamedTuple):
    first: np.ndarray
    second: np.ndarray
    guess: np.ndarray | None
    settings: Settings
    workers: Workers
    progress: Callable[[float], None]
    describer: Describer
    ignored: tuple[np.ndarray, np.ndarray] | None = None
    """For each image, (H, W) bool: pixels that are no evidence. The planes are smooth there."""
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

    def dense_guess(self) -> np.ndarray | None:
        """The guess, in which each unknown pixel takes the closest known one's value."""
        if self.guess is None:
            return None
        return self.guess.reshape(2, -1).take(closest_marked(np.isfinite(self.guess[0])), axis=1)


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
    settings: Settings,
    workers: Workers,
    init: np.ndarray | None = None,
    ignore: np.ndarray | None = None,
) -> Job:
    """Check a user's arrays, and bring them to the form that the solvers take."""
    images = checked_pair(first, second, same_size=MODES[settings.mode].same_size)
    guess = None if init is None else checked_guess(init, images[0])
    if settings.paper:
        settings.paper.check_memory(images[0].shape[0], images[0].shape[1], settings.mode)
    one, other, ignored = planes_of(*images, workers, ignore)
    return Job(one, other, guess, settings, workers, lambda _: None, Describer(), ignored, images)
