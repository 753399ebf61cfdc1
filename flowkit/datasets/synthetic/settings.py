"""What a generated scene may hold."""

import math
from dataclasses import dataclass
from typing import Annotated

from flowkit.core.checks import Checked
from flowkit.core.errors import InputError
from flowkit.core.limits import MIN_SIDE, check_size
from flowkit.datasets.synthetic.textures import PHOTOS

_Count = Annotated[int, 0, math.inf]
_Amount = Annotated[float, 0, math.inf]
_Share = Annotated[float, 0, 1]


@dataclass(frozen=True, kw_only=True)
class SceneSettings(Checked):
    """Lighting and damage have their own random streams: changing them leaves a seed's layers
    and motion alone."""

    width: int = 512
    height: int = 384
    motion: _Amount = 16.0
    """The longest flow vector, or the largest disparity, in pixels."""
    objects: _Count = 5
    """Layers in front of the background."""
    shadows: _Count = 0
    """Soft shadows, each moving on its own."""
    exposure: _Amount = 0.0
    """The largest change of exposure between the frames, in stops."""
    sharp_shadows: _Count = 0
    """Moving shadows whose edge is about a pixel wide."""
    highlights: _Count = 0
    """Bright spots, each moving on its own."""
    flicker: _Amount = 0.0
    """The largest change of light in bands across the second frame, in stops."""
    contrast: _Share = 1.0
    """The share of their contrast that textures keep."""
    procedural: _Share = 0.25
    """The share of layers that get a pattern instead of a photo."""
    photos: tuple[str, ...] = tuple(PHOTOS)
    varied: bool = False
    """Make flow scenes more like footage. Each draws its own motion, objects, shadows and
    exposure, up to the values above, and may have thin parts, haze, bending, blur and noise."""
    travel: bool = False
    """With `varied`: most of the motion is that of a camera that travels over the ground."""
    hard: bool = False
    """Make flow scenes of what matching fails on. Each draws its own objects and lighting, up to
    the values above. `motion` is the usual reach, which some vectors pass."""
    fluid: bool = False
    """With `hard`: every scene is a turbulent fluid, most with fine particles."""
    damage: _Share = 0.0
    """The share of flow scenes that are noisy, compressed, dark or blurred."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_size(self.width, self.height)
        if min(self.width, self.height) < MIN_SIDE:
            raise InputError(f"each side of a scene needs {MIN_SIDE} pixels")
        if self.motion > max(self.width, self.height):
            raise InputError(f"a motion of {self.motion} pixels is larger than the scene")
        if self.travel and not self.varied:
            raise InputError("travel needs varied scenes")
        if self.fluid and not self.hard:
            raise InputError("fluid needs hard scenes")
        if self.hard and self.varied:
            raise InputError("scenes are varied or hard, not both")
        if not self.photos or not set(self.photos) <= set(PHOTOS):
            raise InputError(f"photos must be some of {', '.join(PHOTOS)}")
