"""What real footage has and clean cut-outs lack: thin parts, dull surfaces, bending and blur."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageFilter

from flowkit.datasets.synthetic.geometry import Outline, corners, random_motion
from flowkit.datasets.synthetic.travel import Travel

_BENDING_SHARE = 0.2
"""How much of the longest flow vector may come from bending."""
_SHUTTER_SAMPLES = 5
"""Moments that are averaged for motion blur."""
_LONGEST_SMEAR = 16
"""In pixels. Longer smears would show the separate samples."""


@dataclass(frozen=True, eq=False)
class Bend:
    """A smooth displacement of the first frame that vanishes at its border."""

    width: int
    height: int
    amplitudes: np.ndarray
    """(2, n, n): for u and v, the weight of each product of sines down and across."""

    @classmethod
    def random(cls, rng: np.random.Generator, width: int, height: int, reach: float) -> "Bend":
        orders = np.arange(1, 6)
        amplitudes = rng.normal(size=(2, 5, 5)) / np.hypot(orders[:, None], orders) ** 1.5
        # The cap keeps the frame from folding over.
        reach = min(reach, 0.1 * min(width, height))
        return cls(width, height, amplitudes * reach / np.hypot(*amplitudes).sum())

    def at(self, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The (H, W, 2) displacement on a grid of positions."""
        orders = np.pi * np.arange(1, self.amplitudes.shape[1] + 1)
        across = np.sin(orders[:, None] * np.clip(columns / (self.width - 1), 0, 1))
        down = np.sin(orders * np.clip(rows / (self.height - 1), 0, 1)[:, None])
        return np.moveaxis(down @ self.amplitudes @ across, 0, 2).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Camera:
    """How layers become frames. The default changes nothing."""

    bend: Bend | Travel | None = None
    overscan: int = 0
    """How many pixels beyond the first frame the bending brings into view."""
    shutter: tuple[float, ...] = (0.0,)
    """The moments that a frame averages, in frames from its own time."""
    noise: float = 0.0
    grey: bool = False

    @classmethod
    def random(cls, rng: np.random.Generator, width: int, height: int, reach: float) -> "Camera":
        bend = Bend.random(rng, width, height, _BENDING_SHARE * reach)
        open_for = rng.uniform(0.2, 1) * _LONGEST_SMEAR / (reach + 2 * _LONGEST_SMEAR)
        moments = np.linspace(-0.5, 0.5, _SHUTTER_SAMPLES) * open_for
        return cls(
            bend if rng.random() < 0.6 else None,
            shutter=tuple(moments.tolist()) if rng.random() < 0.25 else (0.0,),
            noise=3 * rng.random() ** 3,
            grey=rng.random() < 0.15,
        )


def varied_shapes(
    rng: np.random.Generator, width: int, height: int, objects: int, reach: float
) -> Iterator[tuple[Outline | None, np.ndarray]]:
    """Outlines and their motions, back to front. Many objects partly follow the background."""
    reach *= 1 - _BENDING_SHARE
    frame = corners(0, 0, width - 1, height - 1)
    background = random_motion(rng, frame, reach * rng.random() ** 1.5)
    if rng.random() < 0.3:  # The camera travels along its axis.
        focus = rng.uniform(0.2, 0.8, 2) * (width, height)
        zoom = min(reach / np.linalg.norm(frame[:2].T - focus, axis=1).max(), 0.25)
        zoom *= rng.uniform(-1, 1)
        background = np.diag([1 + zoom, 1 + zoom, 1])
        background[:2, 2] = -zoom * focus
    yield None, background
    count = rng.integers(objects // 4, objects + 1)
    radii = np.exp(rng.uniform(math.log(0.05), math.log(0.5), count))
    for radius in np.sort(radii)[::-1] * math.sqrt(width * height):
        outline = Outline.random(rng, (rng.uniform(0, width), rng.uniform(0, height)), radius)
        if rng.random() < 0.4:
            outline = outline.narrowed(rng.uniform(1.5, 2 + radius / 8), rng.uniform(0, np.pi))
        own = min(1, rng.uniform(0.05, 1.3))
        yield outline, own * random_motion(rng, outline.box, reach) + (1 - own) * background


def weathered(rng: np.random.Generator, texture: Image.Image) -> Image.Image:
    """The texture, perhaps magnified, out of focus, hazy or dark."""
    if rng.random() < 0.3:
        share = rng.uniform(0.3, 0.8)
        box = (0, 0, share * texture.width, share * texture.height)
        texture = texture.resize(texture.size, Image.Resampling.BICUBIC, box)
    if rng.random() < 0.15:
        texture = texture.filter(ImageFilter.GaussianBlur(rng.uniform(0.5, 2.5)))
    if rng.random() < 0.5:
        haze = np.clip(rng.uniform(0, 230) + rng.normal(0, 15, 3), 0, 255).astype(int)
        veil = Image.new("RGB", texture.size, tuple(haze.tolist()))
        texture = Image.blend(texture, veil, rng.uniform(0.2, 0.9))
    return texture
