"""Moving shadows and exposure changes, as gains that are known at any real position."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from flowkit.datasets.synthetic.geometry import Outline, moved, random_motion


@dataclass(frozen=True, eq=False)
class Shadow:
    outline: Outline
    motion: np.ndarray
    darkness: float
    penumbra: float
    """The width of the soft edge, in pixels."""

    @classmethod
    def random(cls, rng: np.random.Generator, width: int, height: int) -> "Shadow":
        side = min(width, height)
        centre = (rng.uniform(0, width), rng.uniform(0, height))
        outline = Outline.random(rng, centre, side * rng.uniform(0.25, 0.55))
        motion = random_motion(rng, outline.box, reach=0.25 * side)
        return cls(outline, motion, rng.uniform(0.3, 0.6), side * rng.uniform(0.02, 0.08))

    def gain(self, x: np.ndarray, y: np.ndarray, *, second: bool) -> np.ndarray:
        if second:
            x, y = moved(np.linalg.inv(self.motion), x, y)
        inside = np.clip(self.outline.depth(x, y) / self.penumbra + 0.5, 0, 1)
        return 1 - self.darkness * inside * inside * (3 - 2 * inside)


@dataclass(frozen=True, eq=False)
class Lighting:
    shadows: Sequence[Shadow]
    exposure: np.ndarray
    """The second frame's gain for red, green and blue."""

    @classmethod
    def random(
        cls, rng: np.random.Generator, width: int, height: int, shadows: int, stops: float
    ) -> "Lighting":
        change = stops * (0.9 * rng.uniform(-1, 1) + 0.1 * rng.uniform(-1, 1, 3))
        cast = [Shadow.random(rng, width, height) for _ in range(shadows)]
        return cls(cast, np.exp2(change).astype(np.float32))

    def lit(self, colours: np.ndarray, x: np.ndarray, y: np.ndarray, *, second: bool) -> np.ndarray:
        """What (H, W, 3) surface colours in [0, 255] look like at these places in a frame."""
        gain = np.ones_like(x)
        for shadow in self.shadows:
            gain *= shadow.gain(x, y, second=second)
        shaded = colours * gain[..., None]
        return np.minimum(shaded * self.exposure, 255) if second else shaded
