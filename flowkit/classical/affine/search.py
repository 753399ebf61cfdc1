"""The rough matrix of a pair: correlation and keypoints propose, and blocks judge."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from flowkit.classical.affine.alignment import (
    AS_GOOD,
    FEW,
    MAJORITY,
    MANY,
    NEARLY_ALL,
    Alignment,
    distance,
    plausible,
    zoom_of,
)
from flowkit.classical.affine.correlation import fitting_shifts, likeliest_shifts, other_layer
from flowkit.classical.affine.direct import align
from flowkit.classical.affine.motions import closest_matrix
from flowkit.classical.affine.pyramids import Pyramid, level_within
from flowkit.classical.affine.ransac import matched_matrices
from flowkit.classical.affine.sensor import still_and_changed
from flowkit.classical.settings import Motion
from flowkit.imageops.geometry import projected

_KEYPOINTS = ((130_000, 16), (1_200_000, 12))
"""The largest level and the corners' spacing, for a quick search and then a thorough one."""
_JUDGED_PIXELS = 64_000
"""The size at which starts are judged: about 300 blocks, which tell the layers apart."""
_BEYOND_DOUBT = 3.0
"""The quality of nearly all the texture, at a correlation of 0.97."""
_REPEAT_WINDOW, _REPEAT_BLOCKS = 128, 300
"""The side, in pixels of a level, in which repeats are looked for, and the blocks that judge one.
Both are small, since every level is tried."""


class MatrixSearch:
    """Starts, ever more costly to find. A `hurried` search takes the first that convinces."""

    def __init__(
        self, first: Pyramid, second: Pyramid, guess: np.ndarray | None, *, hurried: bool = False
    ) -> None:
        self.first, self.second, self.guess, self._hurried = first, second, guess, hurried
        self._matched: dict[tuple[int, int], list[np.ndarray]] = {}
        height, width = first.shape
        self._grid = np.mgrid[0 : width - 1 : 9j, 0 : height - 1 : 9j].reshape(2, -1)

    def best(self, motion: Motion, known: Alignment | None = None) -> Alignment | None:
        """The best supported matrix. What is `known` from a simpler family is tried first."""
        best = known and self.judged(known.matrix, motion)
        tried: list[np.ndarray] = []
        for starts, enough in self._starts():
            best = self._challenged(best, starts, motion, tried)
            if best and best.share >= enough[best.at_rest]:
                break
        if best and best.share < NEARLY_ALL:
            # A bold object's peak can hide that of the faint background behind it.
            best = self._challenged(best, other_layer(self.first, self.second, best), motion, tried)
        return best

    def judged(self, start: np.ndarray, motion: Motion, coarse: bool = False) -> Alignment | None:
        """A rough alignment from `start`, unless too little agrees with it."""
        points = self._overlap(start)
        matrix = closest_matrix(motion, points, projected(start, points))
        level = self.judged_level(matrix)
        if coarse:
            wide = align(self.first, self.second, matrix, motion, level + 1, rough=True)
            matrix = wide.matrix if wide.convinces(FEW) else matrix
        found = align(self.first, self.second, matrix, motion, level, rough=True)
        return found if found.convinces(FEW) else None

    def judged_level(self, matrix: np.ndarray) -> int:
        shown = self.second.levels[0].size / zoom_of(matrix, self.first.shape) ** 2
        return level_within(_JUDGED_PIXELS, min(self.first.levels[0].size, shown))

    def shortest_repeat(self, best: Alignment | None, motion: Motion) -> Alignment | None:
        """In a repeating pattern, the shortest motion that fits as well. A guess overrules it."""
        if best and (self.guess is not None or best.at_rest):
            return best
        # Reduced sizes lose a fine pattern, or show a false one.
        for level in range(self.judged_level(np.eye(3)), -1, -1):
            starts = fitting_shifts(self.first, self.second, level, _REPEAT_WINDOW)
            if len(starts) > 1:
                start = self._grown(starts[0], motion, level)
            elif starts and (
                not best or self._length(starts[0]) < self._length(best.matrix) - 2**level
            ):
                start = starts[0]
            else:
                continue
            found = self._sampled(start, motion, level)
            if found.convinces(MAJORITY) and not found.outline:
                rival = best and self._sampled(best.matrix, motion, level)
                best = found if not rival or self._is_preferred(found, rival) else best
        return best

    def _starts(self) -> Iterator[tuple[list[np.ndarray], tuple[float, float]]]:
        """Groups of starts, and the share that ends the search there: in motion, and at rest.

        What is at rest may be only the sensor's own pattern. Earlier starts win ties.
        """
        enough = (0, 0) if self._hurried else (MAJORITY, NEARLY_ALL)
        if self.guess is not None:
            yield [self.guess], (MAJORITY, NEARLY_ALL)
        if self._hurried:
            yield self._shifts(_JUDGED_PIXELS // 4), enough
        yield [np.eye(3), *self._likeliest_shifts], enough
        for preset in _KEYPOINTS[:1] if self._hurried else _KEYPOINTS:
            if preset not in self._matched:
                self._matched[preset] = matched_matrices(self.first, self.second, *preset)
            yield self._matched[preset], (MANY, MANY)

    @cached_property
    def layers(self) -> tuple[np.ndarray, np.ndarray, int]:
        """`still_and_changed`, for images of one size."""
        return still_and_changed(self.first, self.second)

    @cached_property
    def _likeliest_shifts(self) -> list[np.ndarray]:
        return self._shifts(_JUDGED_PIXELS)

    def _shifts(self, pixels: int) -> list[np.ndarray]:
        level = level_within(pixels, max(self.first.levels[0].size, self.second.levels[0].size))
        return likeliest_shifts(self.first, self.second, level)

    def _challenged(
        self,
        best: Alignment | None,
        starts: list[np.ndarray],
        motion: Motion,
        tried: list[np.ndarray],
    ) -> Alignment | None:
        """The best after judging each start that is not close to one of those `tried`."""
        for start in (start for start in starts if plausible(start, self._grid)):
            near = 2 ** self.judged_level(start)
            if not tried or distance(np.array(tried), start, self._grid) > near:
                found = self.judged(start, motion, coarse=not (tried or self._hurried))
                tried += [start, found.matrix] if found else [start]
                if found and (best is None or self._beats(found, best)):
                    best = found
                    if best.quality > _BEYOND_DOUBT and not best.at_rest:
                        break
        return best

    def _beats(self, new: Alignment, old: Alignment) -> bool:
        if new.share + old.share > 1.5:  # Both explain the same texture, so it repeats, or nearly.
            return self._is_preferred(new, old)
        return new.support_against(old) > 1.02 * old.support_against(new)

    def _is_preferred(self, new: Alignment, old: Alignment) -> bool:
        """The policy on repeats: the shorter motion wins, unless the longer fits clearly better."""
        shorter = self._length(new.matrix) < self._length(old.matrix)
        return new.quality > old.quality * (AS_GOOD if shorter else 1 / AS_GOOD)

    def _grown(self, matrix: np.ndarray, motion: Motion, level: int) -> np.ndarray:
        """From the centre outward, since a slight rotation takes the corners to other repeats."""
        side, shape = _REPEAT_WINDOW // 2 << level, np.array(self.first.shape)
        while side < shape.max():
            top, left = np.maximum(shape - side, 0) // 2
            plane = self.first.levels[0][:, top : top + side, left : left + side].copy()
            corner = np.array([[1, 0, left], [0, 1, top], [0, 0, 1]])
            pair = Pyramid(plane, None, self.first.workers), self.second
            found = align(
                *pair, matrix @ corner, motion, level, rough=True, most_blocks=_REPEAT_BLOCKS
            )
            if found.convinces(MAJORITY):
                matrix = found.matrix @ np.linalg.inv(corner)
            side *= 2
        return matrix

    def _sampled(self, matrix: np.ndarray, motion: Motion, level: int) -> Alignment:
        pair = self.first, self.second
        return align(*pair, matrix, motion, level, rough=True, most_blocks=_REPEAT_BLOCKS)

    def _length(self, matrix: np.ndarray) -> float:
        """The mean distance from the guess, or from standing still."""
        return distance(matrix, np.eye(3) if self.guess is None else self.guess, self._grid)

    def _overlap(self, matrix: np.ndarray) -> np.ndarray:
        """Points of the first image that the second shows; all of them, if those are few."""
        x, y = projected(matrix, self._grid)
        shown = (x >= 0) & (x < self.second.shape[1]) & (y >= 0) & (y < self.second.shape[0])
        return self._grid[:, shown] if shown.sum() > 18 else self._grid
