"""Moving one frame's planes, by a matrix or by flow."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from flowkit.core.fields import leaving
from flowkit.imageops.jit import Workers
from flowkit.imageops.sampling import Sampler
from flowkit.imageops.warping import as_stored, warped

_ALONE = Workers(1)
"""Frames are spread over the threads, so one frame's rows are not."""


class Warp(Protocol):
    def __call__(
        self, plane: np.ndarray, steps: tuple[int, int] = (1, 1), fill: float | None = 0
    ) -> np.ndarray:
        """(H, W) or (H, W, C) samples that lie `steps` pixels apart in x and y, moved.

        The type is kept. What the frame does not show gets `fill`, or for None its edge.
        """


@dataclass(frozen=True, eq=False)
class MatrixWarp:
    matrix: np.ndarray
    size: tuple[int, int]
    repeat_edge: bool = False

    def __call__(
        self, plane: np.ndarray, steps: tuple[int, int] = (1, 1), fill: float | None = 0
    ) -> np.ndarray:
        across, down = steps
        shape = -(-self.size[1] // down), -(-self.size[0] // across)
        if shape == plane.shape[:2] and np.array_equal(self.matrix, np.eye(3)):
            return plane
        to_pixels = np.array([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2], [0, 0, 1]])
        matrix = np.linalg.solve(to_pixels, self.matrix @ to_pixels)
        return warped(plane, matrix, _ALONE, shape, None if self.repeat_edge else fill)


@dataclass(frozen=True, eq=False)
class FlowWarp:
    flow: np.ndarray
    """(2, H, W), from the output to the frame."""

    def __call__(
        self, plane: np.ndarray, steps: tuple[int, int] = (1, 1), fill: float | None = 0
    ) -> np.ndarray:
        flow = self.flow[:, :: steps[1], :: steps[0]] / np.array(steps, np.float32)[:, None, None]
        out = np.empty_like(plane, order="C")
        for channel in np.ndindex(plane.shape[2:]):
            samples = np.require(plane[(None, ..., *channel)], np.float32, ("C", "W"))
            out[(..., *channel)] = as_stored(Sampler(samples, _ALONE).warp(flow)[0], plane.dtype)
        if fill is not None:
            out[leaving(flow)] = fill
        return out
