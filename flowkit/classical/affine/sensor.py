"""Taking out of a pair what is fixed to the sensor, and would pass for a scene at rest."""

import numpy as np

from flowkit.classical.affine.pyramids import BLUR, Pyramid, level_within
from flowkit.core.normalisation.extremes import hot_pixels
from flowkit.imageops.noise import noise_sigma
from flowkit.imageops.planes import blurred

UNCHANGED, _SHOWS_THROUGH = 0.97, 0.7
"""Local correlations: of detail that is fixed, and of an overlay while the scene behind changes."""
_WINDOW = 2.0
"""Pixels of a level: the σ within which detail is correlated."""
_FAINTEST_DETAIL, _FULL_DETAIL = 0.001, 0.01
"""RMS, of the range. Rounding to 8 bits stays below one, and a codec may freeze up to the other."""
_FAINTEST_SPIKE = 0.02
"""Of the range. A fainter hot pixel sways no alignment."""
_STRIPED = 0.6
"""The share of columns that stand out alike in both halves of both images. Chance gives ⅛."""


def without_sensor_noise(first: Pyramid, second: Pyramid) -> tuple[Pyramid, Pyramid]:
    """Both images, less the hot or dead pixels and the stripes that they share."""
    if first.shape != second.shape:
        return first, second
    planes = one, other = first.levels[0][0], second.levels[0][0]
    if len(spikes := hot_pixels(one, other, _FAINTEST_SPIKE)):
        one, other, around = one.copy(), other.copy(), [[1], [-1], [len(one.T)], [-len(one.T)]]
        for plane in one, other:
            plane.put(spikes, plane.take(spikes + around).mean(axis=0))
    for axis in (0, 1):
        if _striped(*((one.T, other.T) if axis else (one, other))):
            one, other = (plane - plane.mean(axis, keepdims=True) for plane in (one, other))
    if one is planes[0]:
        return first, second
    return first.changed(one[None]), second.changed(other[None])


def without_fixed_detail(first: Pyramid, second: Pyramid, level: int) -> tuple[Pyramid, Pyramid]:
    """Both images, ignoring the detail that is at the very same place in each at this level."""
    fixed = _compared(first, second, level)[0] > UNCHANGED
    # Widened, since its edge lies under whatever moved nearby.
    fixed = blurred(fixed[None].astype(np.float32), 1, first.workers)[0] > 0.1
    fixed = fixed.repeat(2**level, 0).repeat(2**level, 1)[: first.shape[0], : first.shape[1]]
    return first.ignoring(fixed), second.ignoring(fixed)


def still_and_changed(first: Pyramid, second: Pyramid) -> tuple[np.ndarray, np.ndarray, int]:
    """The strength of the detail that stands still, that of all other detail, and their level.

    It runs from 0, where the images show only noise or either is masked, to 1.
    """
    level = min(level_within(100_000, first.levels[0].size), len(first.levels) - 1)
    correlation, *energies = _compared(first, second, level)
    # White noise leaves 0.25 σ in the detail, and by chance up to twice that.
    noises = (0.5 * noise_sigma(image.levels[0]) / 2**level for image in (first, second))
    energy = np.maximum(*(own - noise**2 for own, noise in zip(energies, noises, strict=True)))
    masked = np.isnan(first.smoothed(level, BLUR) + second.smoothed(level, BLUR))
    energy[masked | (energy < _FAINTEST_DETAIL**2)] = 0
    strength = np.minimum(energy * (1 / _FULL_DETAIL**2), 1)
    still = strength * (correlation > _SHOWS_THROUGH)
    return still, strength - still, level


def _compared(first: Pyramid, second: Pyramid, level: int) -> tuple[np.ndarray, ...]:
    """The local correlation of the images' detail, and each one's mean square."""
    here, there = first.detail(level), second.detail(level)
    products = np.array([here * here, there * there, here * there])
    one, other, both = blurred(products, _WINDOW, first.workers)
    return both / (np.sqrt(one * other) + 1e-9), one, other


def _striped(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether each column has an offset of its own, as in thermal and sCMOS cameras."""
    rows = [plane[:: max(1, len(plane) // 64)] for plane in (one, other)]
    profiles = [half.mean(axis=0) for part in rows for half in np.array_split(part, 2)]
    signs = np.sign(np.diff(profiles, 2))
    # A picture's own stripes are wider than a pixel, so their curvature seldom changes sign.
    flips = (signs[0, 1:] * signs[0, :-1] < 0).mean()
    return bool((np.abs(signs.sum(axis=0)) == 4).mean() > _STRIPED and flips > _STRIPED)
