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
    """What a generated scene may hold. Lighting and damage leave a seed's layers and motion alone.

    Parameters
    ----------
    width, height : int, default 512 and 384
    motion : float, default 16
        The longest flow vector, or the largest disparity, in pixels.
    objects : int, default 5
        Layers in front of the background.
    shadows : int, default 0
        Soft shadows, each moving on its own.
    exposure : float, default 0
        The largest change of exposure between the frames, in stops.
    sharp_shadows, highlights : int, default 0
        Moving shadows whose edge is about a pixel wide, and moving bright spots.
    flicker : float, default 0
        The largest change of light in bands across the second frame, in stops.
    contrast : float, default 1
        The share of their contrast that textures keep.
    procedural : float, default 0.25
        The share of layers that get a pattern instead of a photo.
    photos : tuple of str, optional
        By default, all of `PHOTOS`.
    varied : bool, default False
        Make flow scenes more like footage. Each draws its own motion, objects, shadows and
        exposure, up to the values above, and may have thin parts, haze, bending, blur and noise.
    travel : bool, default False
        With `varied`: most of the motion is that of a camera that travels over the ground.
    hard : bool, default False
        Make flow scenes of what matching fails on. Each draws its own objects and lighting, up to
        the values above. Some vectors pass `motion`.
    fluid : bool, default False
        With `hard`: every scene is a turbulent fluid, most with fine particles.
    damage : float, default 0
        The share of flow scenes that are noisy, compressed, dark or blurred.
    """

    width: int = 512
    height: int = 384
    motion: _Amount = 16.0
    objects: _Count = 5
    shadows: _Count = 0
    exposure: _Amount = 0.0
    sharp_shadows: _Count = 0
    highlights: _Count = 0
    flicker: _Amount = 0.0
    contrast: _Share = 1.0
    procedural: _Share = 0.25
    photos: tuple[str, ...] = tuple(PHOTOS)
    varied: bool = False
    travel: bool = False
    hard: bool = False
    fluid: bool = False
    damage: _Share = 0.0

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
