"""Which disparities to search in which rows."""

import math
from typing import NamedTuple

import numpy as np

from flowkit.classical.stereo.census import GROUP
from flowkit.classical.stereo.support import Support
from flowkit.core.errors import InputError, setting

Limits = tuple[float | None, float | None]
_TAIL = 0.01
"""Every row searches the disparities of the main surfaces, less this share at each end."""
_SLACK = 0.12
"""Thin things have no support points, so the search goes beyond those by this share."""
_RADIUS, _ROW_RADIUS = 4, 8
"""How far around a support point to search, in the pixels in which it was found."""
_LEAST_WITHIN = 0.01
"""The share of support points within the user's limits that chance could give."""
_SWAPPED_SHARE = 0.95
"""Of the non-zero disparities. Cameras that converge give both signs."""
_CLEARLY_MOVED, _NOISE_POINTS, _SHARED_NOISE = 4, 1500, 0.1
"""The disparity in pixels from which a scene's own detail no longer coincides, the points that are
looked at, and the excess share of equal signs that shows fixed noise."""


class Candidates(NamedTuple):
    disparities: np.ndarray
    """Rising, in whole groups."""
    allowed: np.ndarray
    credible: np.ndarray
    """The other allowed ones are decoys. In pure noise they win, and leave no match."""


class DisparityRange(NamedTuple):
    low: int
    high: int
    """The disparities that every row searches."""
    least: int
    most: int
    """The disparities beyond which none may."""
    rows: np.ndarray
    disparities: np.ndarray
    """Of the support points beyond `low` and `high`, which only their own rows search for."""
    scale: int
    repeats: Support | None
    """The support points, if the scene is mostly a repeating pattern."""
    avoids_zero: bool
    """Whether a pattern fixed to the sensor makes everything match at zero."""
    out_of_range: float
    """The share of support points that the user's limits exclude."""

    def of_rows(self, top: int, bottom: int, level: int) -> Candidates:
        """For some rows of a pyramid's level."""
        size, radius = 2**level, _ROW_RADIUS * self.scale
        here = (self.rows + radius >= top * size) & (self.rows - radius < bottom * size)
        around = np.arange(-_RADIUS * self.scale, _RADIUS * self.scale + 1)
        wanted = np.r_[self.low : self.high + 1, (self.disparities[here, None] + around).ravel()]
        wanted = wanted.clip(self.least, self.most)
        wanted = np.union1d(wanted // size, -(-wanted // size))
        starts = [wanted[0]]
        while (rest := wanted[wanted >= starts[-1] + GROUP]).size:
            starts.append(rest[0])
        disparities = (np.array(starts)[:, None] + np.arange(GROUP)).ravel()
        # At full size the rest of a group is free, and may find something thin and near.
        credible = np.isin(disparities, wanted) if level else disparities <= self.most
        allowed = credible if self.repeats or not level else np.ones_like(credible)
        off_zero = allowed & (np.abs(disparities) * size > 1)
        allowed = off_zero if self.avoids_zero and off_zero.any() else allowed
        return Candidates(disparities, allowed, credible)

    def span(self, height: int) -> list[int]:
        disparities, _, credible = self.of_rows(0, height, 0)
        return disparities[credible][[0, -1]].tolist()


def plan_search(
    points: Support, left: np.ndarray, right: np.ndarray, limits: Limits, guess: np.ndarray | None
) -> DisparityRange:
    """Cover the points and any guessed disparity, or else the user's `limits`.

    `left` and `right` are the planes as the sensor gave them.
    """
    width, fixed = left.shape[2], _has_fixed_pattern(points, left, right)
    (least, most), scale, main = limits, points.scale, points.disparity[points.main]
    _refuse_swapped(main, scale, least)
    tail = 0.25 if points.repeating else _TAIL
    low, high = np.quantile(main, (tail, 1 - tail))
    floor = max(1 - width if least is None else math.floor(least), 1 - width)
    ceiling = min(width - 1 if most is None else math.ceil(most), width - 1)
    within = (points.disparity >= floor - scale) & (points.disparity <= ceiling + scale)
    if within.mean() < _LEAST_WITHIN or floor >= ceiling:
        raise InputError(
            f"its disparities run from {low:.0f} to {high:.0f}, outside the range that was given"
        )
    if guess is not None:
        low, high = min(low, guess.min()), max(high, guess.max())
    slack = 1.5 * scale if points.repeating else 3 * scale + _SLACK * (high - low)
    if least is None and low > -scale:  # Only cameras that converge have negative disparities.
        floor = min(-2 * scale, ceiling - 1)
    low, high = np.clip([math.floor(low - slack), math.ceil(high + slack)], floor, ceiling).tolist()
    low, high = low if least is None else floor, high if most is None else ceiling
    if points.repeating:  # Any further repeat would fit as well.
        floor, ceiling = low, high
    found = np.rint(points.disparity).astype(int)
    beyond = points.unique & (found >= floor) & (found <= ceiling)
    beyond &= (found < low + scale) | (found > high - scale)
    excluded = float(1 - within.mean())
    rows, found = points.y[beyond], found[beyond]
    repeats = points if points.repeating else None
    return DisparityRange(low, high, floor, ceiling, rows, found, scale, repeats, fixed, excluded)


def _has_fixed_pattern(points: Support, left: np.ndarray, right: np.ndarray) -> bool:
    """Whether the images share their finest noise even where the scene is known to have moved."""
    moved = points.unique & (np.abs(points.disparity) > _CLEARLY_MOVED)
    step = np.count_nonzero(moved) // _NOISE_POINTS + 1
    y, x = points.y[moved][::step, None], points.x[moved][::step, None] + np.arange(-2, 3)
    y, x = y.clip(0, left.shape[1] - 1), x.clip(0, left.shape[2] - 1)
    one, other = (np.diff(image[len(image) // 2][y, x], 2) for image in (left, right))
    agreement = np.sign(one * other).sum()
    return bool(agreement > _SHARED_NOISE * one.size + 4 * np.sqrt(one.size))


def _refuse_swapped(disparities: np.ndarray, scale: int, least: float | None) -> None:
    negative, positive = (np.mean(sign * disparities > 0.4 * scale) for sign in (-1, 1))
    if negative > max(0.25, _SWAPPED_SHARE * (negative + positive)) and (least or 0) >= 0:
        raise InputError(
            f"the pair is probably swapped: {negative:.0%} of its matches have negative disparity. "
            "Give the left image first, or allow this with a "
            f"{setting('min_disparity')} below zero"
        )
