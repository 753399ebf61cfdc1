"""Surfaces for layers: pieces of freely licensed photos, and procedural patterns."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files

import numpy as np
from PIL import Image

PHOTOS = {
    "astronaut": "astronaut.png",
    "brick": "brick.png",
    "camera": "camera.png",
    "chelsea": "chelsea.png",
    "coffee": "coffee.png",
    "coins": "coins.png",
    "grass": "grass.png",
    "gravel": "gravel.png",
    "hubble_deep_field": "hubble_deep_field.jpg",
    "ihc": "ihc.png",
    "retina": "retina.jpg",
    "rocket": "rocket.jpg",
}
"""Files inside scikit-image. Its motorcycle is a benchmark scene and must stay out."""

_LONGEST_SIDE = 720
"""Pixels. Larger photos are shrunk, so that a piece shows more than a blur."""


def photo_texture(
    rng: np.random.Generator, names: Sequence[str], width: int, height: int
) -> Image.Image:
    """A piece of one of the photos, mirrored at its edges where it is too small."""
    photo = _photo(names[int(rng.integers(len(names)))])
    rows, columns = _window(rng, photo.shape[0], height), _window(rng, photo.shape[1], width)
    piece = photo.take(rows, axis=0).take(columns, axis=1)
    return _coloured(rng, piece) if piece.ndim == 2 else Image.fromarray(piece)


def procedural_texture(rng: np.random.Generator, width: int, height: int) -> Image.Image:
    """Clouds, marble or patches, in random colours."""
    pattern = clouds(rng, width, height, roughness=rng.uniform(0.5, 0.9))
    kind = rng.integers(3)
    if kind == 1:
        across = np.arange(width, dtype=np.float32) * np.float32(rng.uniform(0.05, 0.3))
        pattern = 0.7 * np.sin(across + 12 * pattern) / 2 + 0.3 * pattern + 0.35
    elif kind == 2:
        pattern = 0.6 * np.floor(pattern * 5) / 4 + 0.3 * clouds(rng, width, height, roughness=1)
    return _coloured(rng, (np.clip(pattern, 0, 1) * 255).astype(np.uint8))


@cache
def _photo(name: str) -> np.ndarray:
    # Read as a file: importing `skimage.data` would load SciPy, and may download.
    with (files("skimage") / "data" / PHOTOS[name]).open("rb") as stream:
        picture = Image.open(stream)
        picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        return np.asarray(picture)


def _window(rng: np.random.Generator, available: int, wanted: int) -> np.ndarray:
    spare = available - wanted
    start = rng.integers(spare + 1) if spare >= 0 else spare // 2
    position = (start + np.arange(wanted)) % (2 * available)
    return np.minimum(position, 2 * available - 1 - position)


def clouds(rng: np.random.Generator, width: int, height: int, roughness: float) -> np.ndarray:
    """Noise in [0, 1], summed over cells of 64 down to 2 texels."""
    total = np.zeros((1, 1), np.float32)
    for octave, cell in enumerate((64, 32, 16, 8, 4, 2)):
        total = _resized(total, width // cell + 2, height // cell + 2)
        total = total + roughness**octave * rng.standard_normal(total.shape, np.float32)
    total = _resized(total, width, height)
    return (total - total.min()) / np.ptp(total)


def _resized(plane: np.ndarray, width: int, height: int) -> np.ndarray:
    return np.asarray(Image.fromarray(plane).resize((width, height), Image.Resampling.BICUBIC))


def _coloured(rng: np.random.Generator, grey: np.ndarray) -> Image.Image:
    """Map grey through a random dark, middle and light colour."""
    stops = rng.uniform([[0], [50], [190]], [[50], [200], [255]], (3, 3))
    palette = np.stack([np.interp(np.arange(256), (0, 128, 255), stop) for stop in stops.T], 1)
    return Image.fromarray(palette.astype(np.uint8).take(grey, axis=0))
