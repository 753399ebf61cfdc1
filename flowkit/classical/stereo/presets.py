"""How much work each stage of stereo mode does, under each preset."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, kw_only=True, eq=False)
class StereoPreset:
    full_check: bool
    """Whether the left–right check has the other view at full size, or only at half."""
    superpixel_size: int
    superpixel_rounds: int
    support: int
    """The superpixels whose matches each plane is fitted to."""
    fit_rounds: int
    warps: int
    """Of variational refinement."""
    voters: np.ndarray
    """(n, 2): the offsets of the neighbours that vote on a pixel's disparity."""


def _grid(radius: int, step: int) -> np.ndarray:
    return step * (np.argwhere(np.ones((2 * radius + 1,) * 2)) - radius)


STEREO_PRESETS = {
    "default": StereoPreset(
        full_check=True,
        superpixel_size=12,
        superpixel_rounds=2,
        support=48,
        fit_rounds=3,
        warps=1,
        voters=_grid(3, 2),
    ),
    "fast": StereoPreset(
        full_check=False,
        superpixel_size=12,
        superpixel_rounds=1,
        support=24,
        fit_rounds=2,
        warps=0,
        voters=_grid(2, 2),
    ),
}
