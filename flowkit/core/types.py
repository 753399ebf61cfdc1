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
    """Motion from a first image to a second, on the first image's grid."""

    flow: np.ndarray
    """(H, W, 2) float32: `first[y, x]` matches `second[y + v, x + u]`."""
    disparity: np.ndarray | None = None
    """(H, W) float32, equal to `-u`. Stereo only."""
    affine: np.ndarray | None = None
    """2×3 float64, sending (x, y, 1) to its position in the second image. Affine only."""
    occluded: np.ndarray | None = None
    """(H, W) bool: pixels that the second image does not show, where the method computes it."""
    report: Mapping[str, Any] = field(default_factory=dict)
    """The method's own figures, as plain JSON values."""
    confidence: np.ndarray | None = field(default=None, kw_only=True)
    """(H, W) float32: the chance that the error is within 1 px, where the method computes it."""
    matrix: np.ndarray | None = field(default=None, kw_only=True)
    """3×3 float64, from (x, y, 1) in the first image to the second. Affine mode only."""
    blur: np.ndarray | None = field(default=None, kw_only=True)
    """(H, W) float32: the Gaussian's σ that turns the first image into the second, or minus the
    reverse's where the first is the blurrier."""
    gain: np.ndarray | None = field(default=None, kw_only=True)
    """(H, W) float32: the second image's value at the match, over the first's."""


@dataclass(frozen=True, eq=False)
class Sample:
    """Two images, and whatever is known about the motion between them."""

    name: str
    first: np.ndarray
    second: np.ndarray
    truth: np.ndarray | None = None
    """(H, W, 2) flow or (H, W) disparity, with NaN where it is unknown."""
    visible: np.ndarray | None = None
    """(H, W) bool: pixels that both images show, where the dataset marks them."""
    visible_truth: np.ndarray | None = None
    """KITTI's `noc` truth. It is measured apart, and differs from `truth` at a few pixels."""


class Estimator(Protocol):
    """Anything that estimates motion. Settings, weights and device belong to its constructor."""

    def estimate(self, first: np.ndarray, second: np.ndarray) -> Estimate: ...
