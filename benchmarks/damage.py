"""What real footage does to a clean 8-bit image. Each image of a pair is damaged on its own."""

import io
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from PIL import Image
from scipy import ndimage

from flowkit.core.types import Sample

Damage = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def noise(image: np.ndarray, rng: np.random.Generator, sigma: float = 12) -> np.ndarray:
    """Gaussian, the same in all channels."""
    grain = rng.normal(0, sigma, image.shape[:2])
    return _eight_bit(image + grain.reshape(grain.shape + (1,) * (image.ndim - 2)))


def jpeg(image: np.ndarray, rng: np.random.Generator, quality: int = 12) -> np.ndarray:
    Image.fromarray(image).save(stream := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(stream))


def dark(image: np.ndarray, rng: np.random.Generator, white: float = 30) -> np.ndarray:
    """Poisson counts, stored as they are."""
    return _eight_bit(rng.poisson(image / 255 * white))


def blur(image: np.ndarray, rng: np.random.Generator, length: int = 11) -> np.ndarray:
    """A line in a random direction."""
    angle, along = rng.uniform(0, np.pi), np.linspace(-1, 1, 8 * length) * (length - 1) / 2
    line = np.zeros((length | 1, length | 1))
    y, x = np.rint(np.outer((np.sin(angle), np.cos(angle)), along)).astype(int) + length // 2
    np.add.at(line, (y, x), 1 / len(along))
    return _eight_bit(ndimage.convolve(image.astype(np.float32), line, axes=(0, 1)))


DAMAGES: dict[str, Damage] = {"Noise": noise, "JPEG": jpeg, "Dark": dark, "Blur": blur}


def damaged(sample: Sample, damage: Damage, seed: int) -> Sample:
    rng = np.random.default_rng(seed)
    return replace(sample, first=damage(sample.first, rng), second=damage(sample.second, rng))


def _eight_bit(values: np.ndarray) -> np.ndarray:
    return np.rint(values).clip(0, 255).astype(np.uint8)
