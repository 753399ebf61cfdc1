"""The values that cross package borders."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

PathLike = str | os.PathLike[str]
Progress = Callable[[str, float, float | None], None]
"""Is called with the name of a stage, the work done in it, and all of its work if that is known."""


def silent(*_: object) -> None:
    """The callback that ignores everything."""


@dataclass(frozen=True, eq=False)
class Estimate:
    """Motion from a first image to a second, on the first image's grid.

    All but `flow` and `report` are None unless the method gives them.

    Parameters
    ----------
    flow : ndarray, shape (H, W, 2), float32
        In pixels, dense and finite: `first[y, x]` matches `second[y + v, x + u]`.
    disparity : ndarray, shape (H, W), float32, optional
        Stereo's `-u`.
    affine : ndarray, shape (2, 3), optional
        The first two rows of `matrix`, unless it has perspective.
    occluded : ndarray, shape (H, W), bool, optional
        The pixels that the second image does not show.
    report : dict, optional
        The method's own figures, as plain JSON values.
    confidence : ndarray, shape (H, W), float32, optional
        The chance that the error is within 1 px.
    matrix : ndarray, shape (3, 3), optional
        Affine mode's, from (x, y, 1) in the first image to the second.
    blur : ndarray, shape (H, W), float32, optional
        In pixels, the σ of the Gaussian that turns the first image into the second; negative
        where the first is the blurrier.
    gain : ndarray, shape (H, W), float32, optional
        The second image's value at the match, over the first's.
    """

    flow: np.ndarray
    disparity: np.ndarray | None = None
    affine: np.ndarray | None = None
    occluded: np.ndarray | None = None
    report: Mapping[str, Any] = field(default_factory=dict)
    confidence: np.ndarray | None = field(default=None, kw_only=True)
    matrix: np.ndarray | None = field(default=None, kw_only=True)
    blur: np.ndarray | None = field(default=None, kw_only=True)
    gain: np.ndarray | None = field(default=None, kw_only=True)


@dataclass(frozen=True, eq=False)
class Sample:
    """Two images, and whatever is known about the motion between them.

    Parameters
    ----------
    name : str
    first, second : ndarray, shape (H, W) or (H, W, 3)
    truth : ndarray, shape (H, W, 2) or (H, W), optional
        Flow or disparity in pixels, with NaN where it is unknown.
    visible : ndarray, shape (H, W), bool, optional
        The pixels that both images show, where the dataset marks them.
    visible_truth : ndarray, optional
        KITTI's `noc` truth. It is measured apart, and differs from `truth` at a few pixels.
    """

    name: str
    first: np.ndarray
    second: np.ndarray
    truth: np.ndarray | None = None
    visible: np.ndarray | None = None
    visible_truth: np.ndarray | None = None


class Estimator(Protocol):
    """Anything that estimates motion. Settings, weights and device belong to its constructor."""

    def estimate(self, first: np.ndarray, second: np.ndarray) -> Estimate:
        """Find the motion between two images, or raise `NoMatchError` across a cut.

        Parameters
        ----------
        first, second : ndarray, shape (H, W) or (H, W, C)
            Of any type. They must not be changed.

        Returns
        -------
        Estimate
        """
