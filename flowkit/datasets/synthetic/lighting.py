"""Moving shadows, highlights, flicker and exposure changes, known at any real position."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from flowkit.datasets.synthetic.geometry import Outline, moved, random_motion
from flowkit.datasets.synthetic.settings import SceneSettings


@dataclass(frozen=True, eq=False)
class Patch:
    """A shadow or a highlight, which moves on its own."""

    outline: Outline
    motion: np.ndarray
    strength: float
    penumbra: float
    """The width of the soft edge, in pixels."""

    @classmethod
    def random(
        cls, rng: np.random.Generator, width: int, height: int, size: float = 1, reach: float = 1
    ) -> "Patch":
        side = min(width, height)
        centre = (rng.uniform(0, width), rng.uniform(0, height))
        outline = Outline.random(rng, centre, size * side * rng.uniform(0.25, 0.55))
        motion = random_motion(rng, outline.box, reach * 0.25 * side)
        return cls(outline, motion, rng.uniform(0.3, 0.6), side * rng.uniform(0.02, 0.08))

    def amount(self, x: np.ndarray, y: np.ndarray, *, second: bool) -> np.ndarray:
        if second:
            x, y = moved(np.linalg.inv(self.motion), x, y)
        inside = np.clip(self.outline.depth(x, y) / self.penumbra + 0.5, 0, 1)
        return self.strength * inside * inside * (3 - 2 * inside)


@dataclass(frozen=True, eq=False)
class SceneLighting:
    shadows: Sequence[Patch]
    highlights: Sequence[Patch]
    exposure: np.ndarray
    """The second frame's gain for red, green and blue."""
    flicker: tuple[float, float, float]
    """The second frame's bands of light: their height in stops, frequency and phase."""

    @classmethod
    def random(cls, rng: np.random.Generator, settings: SceneSettings) -> "SceneLighting":
        frame = settings.width, settings.height
        change = settings.exposure * (0.9 * rng.uniform(-1, 1) + 0.1 * rng.uniform(-1, 1, 3))
        shadows = [Patch.random(rng, *frame) for _ in range(settings.shadows)]
        # These move no further than the surfaces do, so that their edges pass for real motion.
        reach = min(1, 4 * max(settings.motion, 1) / min(frame))
        shadows += [
            replace(Patch.random(rng, *frame, 0.6, reach), penumbra=rng.uniform(1, 2.5))
            for _ in range(settings.sharp_shadows)
        ]
        highlights = [Patch.random(rng, *frame, 0.25, reach) for _ in range(settings.highlights)]
        frequency = 2 * np.pi * rng.uniform(0.5, 4) / settings.height
        flicker = settings.flicker * rng.uniform(0.5, 1), frequency, rng.uniform(0, 2 * np.pi)
        return cls(shadows, highlights, np.exp2(change).astype(np.float32), flicker)

    @property
    def is_neutral(self) -> bool:
        return not (self.shadows or self.highlights or self.flicker[0] or any(self.exposure != 1))

    def lit(self, colours: np.ndarray, x: np.ndarray, y: np.ndarray, *, second: bool) -> np.ndarray:
        """What (H, W, 3) surface colours in [0, 255] look like at these places in a frame."""
        stops, frequency, phase = self.flicker
        gain = np.exp2(stops * np.sin(frequency * y + phase)) if second else np.ones_like(x)
        for shadow in self.shadows:
            gain *= 1 - shadow.amount(x, y, second=second)
        shaded = colours * gain[..., None]
        for highlight in self.highlights:
            shaded += (255 - shaded) * highlight.amount(x, y, second=second)[..., None]
        return np.minimum(shaded * self.exposure, 255) if second else shaded
