"""Stored samples, with what a resampler must know about them."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Plane:
    """Samples that lie on one grid, in the type that their file stores.

    Attributes
    ----------
    samples
        (h, w) or (h, w, bands), upright.
    steps
        Pixels from one sample to the next, in x and y: (2, 2) for 4:2:0 chroma, and for each
        colour of a Bayer mosaic.
    siting
        The first sample's x and y, in pixels. None is the centre of the pixels that it covers.
    black
        What stands where a frame shows nothing: one value, or one for each band.
    limit
        The greatest value allowed, where that is less than the type's.
    no_data
        A value that, like NaN, marks a missing sample and is never blended into others.
    discrete
        Whether values name things, as labels and a palette's indices do, and so have no mean.
    """

    samples: np.ndarray
    steps: tuple[int, int] = (1, 1)
    siting: tuple[float, float] | None = None
    black: float | tuple[float, ...] = 0
    limit: float | None = None
    no_data: float | None = None
    discrete: bool = False

    @property
    def to_pixels(self) -> np.ndarray:
        """The 3×3 matrix from a sample's (column, row, 1) to its position in the frame."""
        across, down = self.steps
        left, top = self.siting or ((across - 1) / 2, (down - 1) / 2)
        return np.array([[across, 0, left], [0, down, top], [0, 0, 1]], np.float64)

    def shape_at(self, size: tuple[int, int]) -> tuple[int, int]:
        """Its rows and columns in a frame of this width and height."""
        return -(-size[1] // self.steps[1]), -(-size[0] // self.steps[0])
