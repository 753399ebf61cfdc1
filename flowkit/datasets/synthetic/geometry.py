"""Affine maps as 3×3 matrices, and outlines that can be tested at any real position."""

from dataclasses import dataclass

import numpy as np

_ANGLES = np.linspace(-np.pi, np.pi, 1441)
"""Radians at which an outline's radius is tabled: every quarter of a degree."""


def moved(matrix: np.ndarray, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Positions after an affine map, in their own precision."""
    (a, b, c), (d, e, f) = matrix[:2].tolist()
    return a * x + (b * y + c), d * x + (e * y + f)


def translation(x: float, y: float) -> np.ndarray:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], float)


def similarity(scale: float, angle: float = 0) -> np.ndarray:
    cos, sin = scale * np.cos(angle), scale * np.sin(angle)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def corners(left: float, top: float, right: float, bottom: float) -> np.ndarray:
    """A box's corners as homogeneous columns."""
    return np.array([[left, right, left, right], [top, top, bottom, bottom], [1, 1, 1, 1]], float)


def random_motion(rng: np.random.Generator, box: np.ndarray, reach: float) -> np.ndarray:
    """A shift, turn, zoom and shear under which no point of `box` travels over `reach` pixels."""
    centre = box[:2].mean(axis=1)
    radius = np.linalg.norm(box[:2, 0] - centre)
    zoom, turn = rng.uniform(-1, 1, 2)
    linear = np.array([[zoom, -turn], [turn, zoom]]) + rng.uniform(-0.4, 0.4, (2, 2))
    # The cap keeps small layers from folding over when they travel far.
    linear *= min(0.5 * reach / radius, 0.15)
    heading = rng.uniform(0, 2 * np.pi)
    shift = reach * rng.uniform(0.2, 1) * np.array([np.cos(heading), np.sin(heading)])
    change = np.zeros((3, 3))
    change[:2] = np.column_stack([linear, shift - linear @ centre])
    farthest = np.linalg.norm(change @ box, axis=0).max()
    return np.eye(3) + (change * (reach / farthest) if farthest > reach else change)


@dataclass(frozen=True, eq=False)
class Outline:
    """A closed curve that every ray from its centre crosses once."""

    centre: tuple[float, float]
    radii: np.ndarray
    """Distance to the curve at evenly spaced angles."""

    @classmethod
    def random(
        cls, rng: np.random.Generator, centre: tuple[float, float], radius: float
    ) -> "Outline":
        """A polygon or a blob within `radius` of `centre`."""
        if rng.random() < 0.4:
            sector = 2 * np.pi / rng.integers(3, 8)
            radii = 1 / np.cos((_ANGLES + rng.uniform(0, sector)) % sector - sector / 2)
        else:
            lobes = np.arange(2, 7)[:, None]
            waves = np.cos(lobes * _ANGLES + rng.uniform(0, 2 * np.pi, lobes.shape))
            radii = np.exp((rng.uniform(0, 0.5, lobes.shape) / lobes * waves).sum(axis=0))
        return cls(centre, (radii * (radius / radii.max())).astype(np.float32))

    def narrowed(self, factor: float, angle: float) -> "Outline":
        """The outline made `factor` times thinner across the direction `angle`."""
        squeeze = np.hypot(np.cos(_ANGLES - angle), factor * np.sin(_ANGLES - angle))
        return Outline(self.centre, (self.radii / squeeze).astype(np.float32))

    @property
    def box(self) -> np.ndarray:
        x = self.centre[0] + self.radii * np.cos(_ANGLES)
        y = self.centre[1] + self.radii * np.sin(_ANGLES)
        return corners(x.min() - 1, y.min() - 1, x.max() + 1, y.max() + 1)

    def depth(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """How far inside each position lies, along its ray; negative outside."""
        x, y = x - self.centre[0], y - self.centre[1]
        step = (np.arctan2(y, x) + np.pi) * ((len(_ANGLES) - 1) / (2 * np.pi))
        return self.radii.take((step + 0.5).astype(np.intp)) - np.sqrt(x * x + y * y)
