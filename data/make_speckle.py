"""Make `samples/speckle` and the picture in `docs/measure.md`: `python -m data.make_speckle`."""

from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.measure_scenes import speckle
from flowkit.measurement.measure import measure
from flowkit.measurement.preview import preview_of

ROOT = Path(__file__).parents[1]
SHAPE, RADIUS, STRAIN, POISSON = (200, 400), 32, 0.01, 0.3


def plate_with_a_hole(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Kirsch's solution for plane stress, under tension along x."""
    place = x - SHAPE[1] / 2 + 1j * (y - SHAPE[0] / 2)
    r, angle = np.maximum(abs(place) / RADIUS, 0.7), np.angle(place)
    kappa, size = (3 - POISSON) / (1 + POISSON), STRAIN * RADIUS * (1 + POISSON) / 4
    third = 2 * (1 / r - 1 / r**3) * np.exp(3j * angle)
    u = (kappa + 1) * (r + 2 / r) * np.cos(angle) + third.real
    v = ((kappa - 3) * r + 2 * (1 - kappa) / r) * np.sin(angle) + third.imag
    return size * u, size * v


if __name__ == "__main__":
    first, second, _ = speckle(plate_with_a_hole, SHAPE, hole=RADIUS)
    (folder := ROOT / "data" / "samples" / "speckle").mkdir(exist_ok=True)
    for name, image in ("first", first), ("second", second):
        Image.fromarray(image).save(folder / f"{name}.png", optimize=True)
    Image.fromarray(preview_of(measure(first, second))).save(
        ROOT / "docs/images/measure.jpg", quality=80
    )
