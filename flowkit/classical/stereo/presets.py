"""How much work each stage of stereo mode does, under each preset."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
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
    median_radius: int
    """In steps of two pixels: the neighbours that vote on a pixel's disparity."""


STEREO_PRESETS = {
    "default": StereoPreset(
        full_check=True,
        superpixel_size=12,
        superpixel_rounds=2,
        support=48,
        fit_rounds=3,
        warps=1,
        median_radius=3,
    ),
    "fast": StereoPreset(
        full_check=False,
        superpixel_size=12,
        superpixel_rounds=1,
        support=24,
        fit_rounds=2,
        warps=0,
        median_radius=2,
    ),
}
