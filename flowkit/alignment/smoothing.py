"""Smoothing paths by penalising their acceleration (Whittaker), freely or within limits.

That keeps a steady pan exactly, up to a shot's ends. Paths are (frames, columns).
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import solveh_banded


class Smoother:
    """For frames at these `phases`: times, in radians of the period that is half removed."""

    def __init__(self, phases: np.ndarray) -> None:
        intervals = np.diff(phases).clip(0.003)  # Closer frames would make the equations singular.
        before, after = intervals[:-1], intervals[1:]
        stencil = np.array([after, -before - after, before]) * 2 / (before + after)
        self._stencil = (stencil / (before * after))[..., None]
        self.radian = 1 / float(np.median(intervals))
        """In frames."""

    def acceleration(self, path: np.ndarray) -> np.ndarray:
        """At all frames but the first and the last."""
        before, own, after = self._stencil
        return before * path[:-2] + own * path[1:-1] + after * path[2:]

    def residual(self, path: np.ndarray, stiffness: np.ndarray | float = 1) -> np.ndarray:
        """The r that minimises Σ r² + Σ stiffness · acceleration(path − r)²."""
        return solveh_banded(self._bands(stiffness), self._gradient(path, stiffness), lower=True)

    def limited(
        self, wanted: np.ndarray, room: Callable[[np.ndarray], np.ndarray], uses: np.ndarray
    ) -> np.ndarray:
        """The r that leaves no `room(r)` negative, with the least energy in `r - wanted`.

        For a `residual`, that is the smoothest path's within the limits. `room` is (frames,
        limits), is positive at zero, and falls by about `r @ uses.T`. This is a primal-dual
        interior-point method.
        """
        if room(wanted).min() >= 0:
            return wanted
        (frames, count), found = wanted.shape, np.zeros(wanted.shape)
        slack, own = room(found), self._bands(1)[..., None]
        force = np.full(slack.shape, np.abs(wanted + self._gradient(wanted, 1)).max())
        for _ in range(200):
            gap, miss, ratio = np.mean(slack * force), room(found) - slack, force / slack
            if gap < 1e-10 and miss.min() > -1e-6:
                break
            bands, aim = np.zeros((2 * count + 1, frames, count)), max(gap / 5, 1e-11) / slack
            bands[::count] = own
            for k in range(count):
                bands[k, :, : count - k] += ratio @ (uses[:, k:] * uses[:, : count - k])
            bands[0] *= 1 + 1e-12  # Else rounding can leave the matrix indefinite.
            descent = (ratio * miss - aim) @ uses + wanted - found
            descent += self._gradient(wanted - found, 1)
            step = solveh_banded(bands.reshape(len(bands), -1), descent.ravel(), lower=True)
            step = step.reshape(frames, count)
            by_slack = miss - step @ uses.T
            by_force = aim - force - ratio * by_slack
            length = 0.95 / max(0.95, (-by_slack / slack).max(), (-by_force / force).max())
            found += length * step
            slack, force = slack + length * by_slack, force + length * by_force
        return found

    def _gradient(self, path: np.ndarray, stiffness: np.ndarray | float) -> np.ndarray:
        gradient, force = np.zeros(path.shape), stiffness * self.acceleration(path)
        for k, weights in enumerate(self._stencil):
            gradient[k : k + len(force)] += weights * force
        return gradient

    def _bands(self, stiffness: np.ndarray | float) -> np.ndarray:
        rows = self._stencil.shape[1]
        bands = np.outer([1.0, 0, 0], np.ones(rows + 2))
        for k in range(3):
            bands[: 3 - k, k : k + rows] += (stiffness * self._stencil[k] * self._stencil[k:])[
                ..., 0
            ]
        return bands
