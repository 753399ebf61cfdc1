"""Pairs to train on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from flowkit.brightflow.data.cache import Cache, file_key, key_of
from flowkit.core.errors import naming
from flowkit.core.normalisation.planes import normalised
from flowkit.core.pairs import checked_pair
from flowkit.io.images import read_image


@dataclass(frozen=True)
class TrainingPair:
    name: str
    key: str
    """Identifies its pixels in the cache."""
    load: Callable[[], Sequence[np.ndarray]]
    """Two (H, W, 3) uint8 frames."""
    files: tuple[Path, ...] = ()
    """The images that `load` decodes each time, if any."""
    truth: Callable[[], np.ndarray] | None = None
    """(1, H, W, 3) float16: u, v and visibility. Only a generated pair has it."""


def file_pair(name: str, first: Path, second: Path) -> TrainingPair:
    key = key_of(file_key(first), file_key(second))
    return TrainingPair(name, key, partial(_read, first, second), (first, second))


def generated_pair(
    name: str, key: str, make: Callable[[], Sequence[np.ndarray]], cache: Cache
) -> TrainingPair:
    """`make` gives two frames and perhaps their truth. It runs once, whichever is asked for."""

    def part(kind: str) -> np.ndarray:
        if (found := cache.get(f"{key}.{kind}")) is not None:
            return found
        first, second, *truth = make()
        parts = {"truth": np.array(truth, np.float16)} if truth else {}
        parts["frames"] = np.stack([first, second])
        return {kind: cache.put(f"{key}.{kind}", array) for kind, array in parts.items()}[kind]

    return TrainingPair(name, key, lambda: list(part("frames")), truth=partial(part, "truth"))


def eight_bit(first: np.ndarray, second: np.ndarray) -> Sequence[np.ndarray]:
    """Any two images as RGB, at the levels that a network sees them at during inference."""
    first, second = checked_pair(first, second)
    images = [first, second]
    if not (first.dtype == second.dtype == np.uint8 and first.shape == second.shape):
        planes = normalised(first, second, for_network=True)[:2]
        images = [
            np.moveaxis(plane, 0, 2).round().clip(0, 255).astype(np.uint8) for plane in planes
        ]
    return [np.broadcast_to(image, (*image.shape[:2], 3)) for image in images]


def _read(first: Path, second: Path) -> Sequence[np.ndarray]:
    images = read_image(first), read_image(second)
    with naming(first, second):
        return eight_bit(*images)
