"""A matrix with the evidence for it, and the rules by which two are compared."""

from typing import NamedTuple

import numpy as np

from flowkit.classical.affine.fitting import spread, support
from flowkit.imageops.geometry import projected

FEW, MANY, MAJORITY, NEARLY_ALL = 0.15, 0.4, 0.55, 0.85
"""Shares of inliers. Scenes with much depth or foreground have only a few."""
AS_GOOD = 0.93
"""Among the repeats of a pattern, this share of the best one's quality ties with it."""
_AT_REST = 0.3
"""Pixels of a level. A shorter travel is within the error of a rough alignment."""
_WIDE = 0.6
"""Of the spread of all texture. An object that covers half of the picture stays below it."""
_MOST_STRETCH, _MOST_ZOOM = 3.5, 8.0
"""Factors. A matrix beyond them has collapsed onto a few chance matches."""


class Alignment(NamedTuple):
    """An inlier is a block that looks alike, and would move by under a pixel of its level alone."""

    matrix: np.ndarray
    level: int = 0
    evidence: float = 0
    """The inliers beyond those that any matrix could fit, times their share. Chance is under 1."""
    share: float = 0
    """Inliers, out of the blocks with texture that both images show."""
    likeness: float = 0
    """The inliers' mean of −log(1 − correlation)."""
    residual: float = np.inf
    """The median distance, in full-size pixels, by which blocks that look alike would move."""
    uncertainty: float = np.inf
    """The standard error at the corners of the texture, in full-size pixels."""
    points: np.ndarray = np.empty((2, 0))
    """The inliers' centres in the first image."""
    votes: np.ndarray = np.empty(0)
    """For each inlier: its area in full-size pixels, less for a loose fit or a mere edge."""
    outline: bool = False
    """Whether the inliers are mostly edges."""
    field: float = 0
    """The `spread` of all the blocks with texture."""

    @property
    def travel(self) -> float:
        """How far the inliers move, in full-size pixels."""
        return distance(self.matrix, np.eye(3), self.points)

    @property
    def at_rest(self) -> bool:
        return self.travel < _AT_REST * 2**self.level

    @property
    def clearly_moves(self) -> bool:
        """Whether the inliers move too far to be still ones that a few others pull along."""
        return self.travel > 2 * 2**self.level

    @property
    def quality(self) -> float:
        return self.share * self.likeness

    def convinces(self, share: float) -> bool:
        return (
            self.evidence >= 1
            and self.share >= share
            and self.uncertainty < 2**self.level
            and plausible(self.matrix, self.points)
        )

    def spans(self, field: float) -> bool:
        """Whether the inliers lie all over a field, as a scene's do and an object's do not."""
        return spread(*self.points, self.votes) > _WIDE * field

    def support_against(self, rival: "Alignment") -> float:
        """A minority at rest may be dust, if the rival moves all over the field."""
        doubtful = self.share < MAJORITY and self.at_rest and rival.spans(rival.field)
        return support(*self.points, self.votes) / (3 if doubtful else 1)


def unmoved() -> Alignment:
    """For images that are the same, or cannot show a motion."""
    return Alignment(np.eye(3), share=1, residual=0, uncertainty=0)


def distance(one: np.ndarray, other: np.ndarray, points: np.ndarray) -> float:
    """The mean distance between where two matrices send points. Of several in `one`, the least."""
    apart = projected(one, points) - projected(other, points)
    return float(np.hypot(apart[..., 0, :], apart[..., 1, :]).mean(axis=-1).min())


def plausible(matrix: np.ndarray, points: np.ndarray) -> bool:
    """Whether a matrix neither mirrors nor crushes the middle of (2, n) points."""
    if not np.isfinite(matrix).all():
        return False
    moved = projected(matrix, points.mean(axis=1, keepdims=True) + np.eye(2, 3))
    (a, b), (c, d) = (moved[:, :2] - moved[:, 2:]).tolist()
    rotating, mirroring = abs(complex(a + d, c - b)) / 2, abs(complex(a - d, c + b)) / 2
    longest, shortest = rotating + mirroring, rotating - mirroring
    return shortest > 1 / _MOST_ZOOM and longest < min(_MOST_ZOOM, _MOST_STRETCH * shortest)


def zoom_of(matrix: np.ndarray, shape: tuple[int, ...]) -> float:
    """How much larger the second image shows the first one's centre, within reason."""
    depth = abs(matrix[2] @ (shape[1] / 2, shape[0] / 2, 1)) + 1e-9
    return min(max(abs(np.linalg.det(matrix) / depth**3) ** 0.5, 0.1), 10)
