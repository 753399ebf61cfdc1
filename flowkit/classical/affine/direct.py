"""Direct alignment: robust Lucas–Kanade steps on one matrix, with the two images' mean gradient.

That is the efficient second-order method of Benhimane and Malis. Every block has its own weight,
which follows its noise and leaves out whatever moves differently.
"""

import math
from functools import cached_property

import numpy as np

from flowkit.classical.affine.alignment import Alignment, zoom_of
from flowkit.classical.affine.blocks import LARGE, SMALL, compare_blocks
from flowkit.classical.affine.fitting import (
    majority_step,
    normal_equations,
    remaining,
    robust_step,
    spread,
)
from flowkit.classical.affine.motions import PARAMETERS, increment, jacobian
from flowkit.classical.affine.pyramids import BLUR, Pyramid
from flowkit.classical.affine.sensor import UNCHANGED
from flowkit.classical.settings import Motion
from flowkit.imageops.geometry import resizing

_PRECISE_BLUR = 0.7
"""Pixels: the least σ that keeps aliasing out of the last steps."""
_HOPELESS = 0.1
"""A start is dropped if, after a step, less than this share of the texture looks alike."""
_MOST_STEPS, _TRIALS = 14, 48
"""Steps, which a sound start needs a few of; and RANSAC's samples of the blocks."""
_LARGE_FROM = 48 * LARGE**2
"""The pixels from which a precise alignment takes large blocks, whose slopes absorb less."""
_INLIER = 1.0
"""Pixels of a level: as far as one Lucas–Kanade step can be trusted."""
_OUTLINE = 0.45
"""Inliers with less than this share of their full votes are mostly edges."""
_STILL = 0.1
"""A block that moves by fewer full-size pixels stands still."""
_IDENTITY, _CORNERS = np.eye(3), np.array([[-1, -1, 1, 1], [-1, 1, -1, 1]])
"""No motion, and the corners of a centred square."""
_DRAWS = np.random.default_rng(0).random((_TRIALS, 5))
"""Drawn once, so that a result depends on nothing but the images."""


def align(
    first: Pyramid,
    second: Pyramid,
    matrix: np.ndarray,
    motion: Motion,
    level: int,
    *,
    rough: bool,
    most_blocks: int = 5000,
) -> Alignment:
    """Improve a full-size matrix within its family, at one level of the first image.

    A `rough` alignment looks for the motion of the majority, and stops early.
    """
    level, zoom = min(level, len(first.levels) - 1), zoom_of(matrix, first.shape)
    other = min(max(round(level + math.log2(zoom)), 0), len(second.levels) - 1)
    ratio = min(max(zoom * 2.0 ** (level - other), 0.25), 4)
    sigma = BLUR if rough else _PRECISE_BLUR
    here = first.smoothed(level, sigma * max(1, 1 / ratio))
    there = second.smoothed(other, sigma * max(1, ratio))
    side = SMALL if rough or min(here.size, there.size / ratio**2) < _LARGE_FROM else LARGE
    up, down = resizing(2**level), resizing(0.5**other)
    most_votes, voting = 0.0, rough
    for number in range(_MOST_STEPS):
        grid = compare_blocks(here, there, down @ matrix @ up, side, most_blocks, first.workers)
        hopeless = rough and number and grid["alike"].sum() < _HOPELESS * grid["texture"].sum()
        if hopeless or np.count_nonzero(grid["alike"]) < 3:
            return Alignment(matrix)
        fit = _Fit(grid, PARAMETERS[motion], rough, voting)
        step = fit.step if rough or fit.largest_move(fit.unbiased_step) > 1 else fit.unbiased_step
        matrix, moved = matrix @ fit.as_matrix(step, level), fit.largest_move(step)
        # While the overlap that agrees keeps growing, there may be more to win.
        voting, most_votes = voting and fit.votes > 1.05 * most_votes, max(fit.votes, most_votes)
        settled = (0.15 if voting else 0.4) if rough else max(0.02, fit.uncertainty / 2)
        if not settled < moved < side:
            break
    return fit.judged(matrix, level, side)


def standing_still(first: Pyramid, second: Pyramid, level: int) -> Alignment:
    """The identity, judged by the blocks that are all but the same in both images."""
    here, there = first.smoothed(level, BLUR), second.smoothed(level, BLUR)
    grid = compare_blocks(here, there, _IDENTITY, SMALL, 1500, first.workers)
    moved = np.hypot(grid["descent_x"], grid["descent_y"]) * 2**level > _STILL * (
        grid["xx"] + grid["yy"]
    )
    grid["alike"][moved | (grid["correlation"] < UNCHANGED)] = 0
    if np.count_nonzero(grid["alike"]) < 3:
        return Alignment(_IDENTITY)
    return _Fit(grid, PARAMETERS["translation"], True, False).judged(_IDENTITY, level, SMALL)


class _Fit:
    """The step that the blocks which look alike ask for, and how well they agree on it."""

    def __init__(self, grid: np.ndarray, parameters: int, rough: bool, voting: bool) -> None:
        self._blocks = blocks = grid.take(grid["alike"].nonzero()[0])
        self._centres = np.array([blocks["x"], blocks["y"]])
        # Centred and scaled, so that the normal equations are well conditioned.
        self._textured = np.array([grid["x"], grid["y"], grid["texture"]]).compress(
            grid["texture"], 1
        )
        low, high = self._textured[:2].min(axis=1), self._textured[:2].max(axis=1)
        self._centre, extent = (low + high)[:, None] / 2, (high - low + SMALL)[:, None] / 2
        self._size = float(extent.max())
        self._jacobians = jacobian((self._centres - self._centre) / self._size, parameters)
        self._at_corners = jacobian(_CORNERS * (extent / self._size), parameters)

        odds, start = blocks["vote"].cumsum(), np.zeros(parameters)
        self.votes = float(odds[-1])
        if voting:
            samples = odds.searchsorted(_DRAWS[:, : (parameters + 3) // 2] * self.votes)
            start = majority_step(blocks, self._centres, self._jacobians, samples)
        self.step, self._weights, self._system = robust_step(blocks, self._jacobians, start, rough)

    @property
    def unbiased_step(self) -> np.ndarray:
        """Noise stiffens the equations and shortens `step`. This one is free of that."""
        return self._compliance @ self._system[:, -1]

    @cached_property
    def uncertainty(self) -> float:
        """The standard error at the corners, from the blocks' own scatter (Huber's sandwich)."""
        scatter = (self._jacobians * (self._left[3:] * self._weights).T[:, None]).sum(axis=2)
        effects = self._compliance @ self._at_corners
        noise = scatter.T @ scatter + _damped(self._system[:, :-1])
        return math.sqrt(abs((effects * (noise @ effects)).sum()) / 4)

    def largest_move(self, step: np.ndarray) -> float:
        """How far a step moves the corner that it moves most."""
        return math.sqrt(((step @ self._at_corners) ** 2).sum(axis=1).max())

    def as_matrix(self, step: np.ndarray, level: int) -> np.ndarray:
        """A step as a map of the full-size first image to itself."""
        size, (x, y) = self._size * 2**level, (self._centre[:, 0] + 0.5) * 2**level - 0.5
        out_of = np.array([[size, 0, x], [0, size, y], [0, 0, 1]])
        into = np.array([[1, 0, -x], [0, 1, -y], [0, 0, size]]) / size
        return _IDENTITY + out_of @ (increment(step / self._size) - _IDENTITY) @ into

    def judged(self, matrix: np.ndarray, level: int, side: int) -> Alignment:
        (misses, votes, *_), size = self._left, 2**level
        inside = misses < _INLIER**2
        areas = self._blocks["alike"] * inside
        inliers, blocks = float(areas.sum()), (side / SMALL) ** 2
        share = inliers / float(self._textured[2].sum())
        return Alignment(
            matrix,
            level,
            min(inliers * blocks - len(self.step) / 2, 2.5 * votes @ inside * blocks) * share,
            share,
            float(-np.log(1.02 - self._blocks["correlation"]) @ areas / (inliers + 1e-9)),
            math.sqrt(np.sort(misses)[len(misses) // 2]) * size,
            self.uncertainty * size,
            (self._centres.compress(inside, 1) + 0.5) * size - 0.5,
            votes[inside] * (side * size) ** 2,
            self._blocks["vote"] @ inside < _OUTLINE * inliers,
            spread(*self._textured) * size**2,
        )

    @cached_property
    def _left(self) -> np.ndarray:
        left = np.empty((5, len(self._blocks)))
        remaining(self._blocks, self._jacobians, self.step, left)
        return left

    @cached_property
    def _compliance(self) -> np.ndarray:
        """The inverse of the normal matrix, from the gradients that both images share."""
        normal, blocks = self._system[:, :-1], self._blocks.copy()
        for name in ("xx", "xy", "yy"):
            blocks[name] = blocks[f"shared_{name}"]
        shared = normal_equations(blocks, self._jacobians, self._weights)[:, :-1]
        sound = np.linalg.eigvalsh(shared)[0] > 0
        return np.linalg.inv(_damped(0.9 * shared + 0.1 * normal if sound else normal))


def _damped(normal: np.ndarray) -> np.ndarray:
    return normal + np.eye(len(normal)) * (1e-9 * abs(normal.trace()) + 1e-30)
