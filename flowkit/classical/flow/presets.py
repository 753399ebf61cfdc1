"""How much work each stage of flow mode does, under each preset."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class FlowPreset:
    skipped_levels: int = 0
    """Solve at a size halved this many times, and interpolate."""
    sweeps: int = 3
    """Of PatchMatch, at the finest level; coarser levels get more."""
    superpixel_size: int = 6
    superpixel_rounds: int = 3
    support: int = 56
    """The superpixels whose matches each affine model is fitted to."""
    fit_rounds: int = 3
    coarse_warps: int = 2
    fine_warps: int = 3
    median_radius: int = 2
    rematches: int = 1
    """Searches on the warped image, after the first."""


FLOW_PRESETS = {
    "default": FlowPreset(),
    "fast": FlowPreset(
        skipped_levels=1,
        sweeps=2,
        superpixel_rounds=1,
        support=24,
        fit_rounds=2,
        coarse_warps=1,
        fine_warps=2,
        median_radius=0,
        rematches=0,
    ),
}
