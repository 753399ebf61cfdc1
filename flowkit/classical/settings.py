"""The choices that the conventional solvers have. Light enough for `--help`."""

from dataclasses import dataclass
from typing import Literal, get_args

Motion = Literal["translation", "rigid", "similarity", "affine", "homography"]
MOTIONS: tuple[Motion, ...] = get_args(Motion)


@dataclass(frozen=True, kw_only=True)
class SolverSettings:
    preset: Literal["fast", "default"] = "default"
    min_disparity: float | None = None
    max_disparity: float | None = None
    motion: Motion = "affine"
    smoothness: float = 1.0
    """A factor on the smoothness that the solver chooses for the images."""
