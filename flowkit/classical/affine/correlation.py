"""Starting shifts from the cross-correlation of two images' local contrast, by FFT.

It needs no corners, so it serves faint cells, stars and blurred frames, under a rotation of a few
degrees at most.
"""

import numpy as np

from flowkit.classical.affine.alignment import Alignment
from flowkit.classical.affine.blocks import SMALL
from flowkit.classical.affine.pyramids import Pyramid
from flowkit.imageops.geometry import resizing
from flowkit.imageops.planes import blurred
from flowkit.imageops.warping import warped

_NEIGHBOURHOOD = 3.0
"""Pixels: the σ within which contrast is evened out, which is about a block."""
_REPEAT = 0.6
"""The least height of a repeat's peak, beside the highest."""


def likeliest_shifts(first: Pyramid, second: Pyramid, level: int) -> list[np.ndarray]:
    """The best shift, and the best one that a pattern fixed to the sensor cannot cause.

    Such a pattern's correlation is the same at opposite shifts, so their difference lacks it.
    """
    level = min(level, len(first.levels) - 1, len(second.levels) - 1)
    surface, wrap = _correlation(_contrast(first, level), _contrast(second, level))
    uneven = surface - np.roll(surface[::-1, ::-1], 1, (0, 1))
    peaks = np.vstack([_peaks(one, wrap, 1)[:1] for one in (surface, uneven)])
    return _as_matrices(peaks, level)


def fitting_shifts(first: Pyramid, second: Pyramid, level: int, side: int) -> list[np.ndarray]:
    """The two shortest of the shifts that fit a central window about equally well."""
    level = min(level, len(first.levels) - 1, len(second.levels) - 1)
    shared = np.minimum(first.levels[level].shape, second.levels[level].shape)[1:]
    window = tuple(slice(max(n - side, 0) // 2, (n + side) // 2) for n in shared)
    here, there = (_contrast(image, level, window) for image in (first, second))
    peaks = _peaks(*_correlation(here, there), _REPEAT)
    return _as_matrices(peaks[np.hypot(*peaks.T).argsort()[:2]], level)


def other_layer(first: Pyramid, second: Pyramid, found: Alignment) -> list[np.ndarray]:
    """The matrix of `found`, shifted to suit the blocks that it leaves out."""
    level, other = found.level, min(found.level, len(second.levels) - 1)
    here = _contrast(first, level)
    matrix = resizing(0.5**other) @ found.matrix @ resizing(2**level)
    there = warped(_contrast(second, other), matrix, first.workers, here.shape)
    for left, top in np.maximum(found.points.T / 2**level - SMALL / 2, 0).astype(int).tolist():
        here[top : top + SMALL + 2, left : left + SMALL + 2] = 0
    peaks = _peaks(*_correlation(here, there, margin=SMALL), 1)[:1]
    return [found.matrix @ shift for shift in _as_matrices(peaks, level)]


def _correlation(
    here: np.ndarray, there: np.ndarray, margin: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """The cyclic surface, and the (x, y) from which its indices stand for shifts left or up.

    The images are padded by `margin`, or else by a third of the smaller one.
    """
    sizes = np.array([here.shape, there.shape])
    shape = tuple(-(-(sizes.max(axis=0) + (margin or sizes.min(axis=0) // 3)) // 32) * 32)
    spectrum = np.fft.rfft2(here, shape).conj() * np.fft.rfft2(there, shape)
    return np.fft.irfft2(spectrum, shape), (shape + sizes[1] - sizes[0])[::-1] // 2


def _peaks(surface: np.ndarray, wrap: np.ndarray, share: float) -> np.ndarray:
    """(n, 2): the shifts at the local maxima that reach a share of the highest."""
    height, width = surface.shape
    y, x = np.divmod(np.flatnonzero(surface >= max(share * surface.max(), 1e-9)), width)
    steps = np.arange(-1, 2)[:, None]
    around = surface[(y + steps[:, None]) % height, (x + steps) % width]
    tops = around[1, 1] >= around.max(axis=(0, 1))
    before, top, after = np.stack([around[1, :], around[:, 1]], axis=1)[..., tops]
    fractions = (after - before) / (2 * (2 * top - before - after) + 1e-9)
    places = np.array([x, y])[:, tops].T
    return places - (places >= wrap) * (width, height) + fractions.T


def _contrast(image: Pyramid, level: int, window: tuple[slice, ...] = ()) -> np.ndarray:
    """Detail over its local strength, so that no one bright edge outweighs the rest."""
    detail = image.detail(level, window)[None]
    energy = blurred(detail * detail, _NEIGHBOURHOOD, image.workers)
    # Blank ground, which is most of a sparse picture, is not raised to the same strength.
    floor = 3 * float(np.median(energy[0, ::4, ::4])) + 1e-7
    return (detail / np.sqrt(energy + floor))[0]


def _as_matrices(shifts: np.ndarray, level: int) -> list[np.ndarray]:
    return [np.array([[1, 0, u], [0, 1, v], [0, 0, 1]]) for u, v in shifts * 2**level]
