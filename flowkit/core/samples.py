"""Stored samples, with what a resampler must know about them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

INTERPOLATIONS = ("nearest", "linear", "cubic", "lanczos")
_MOST_EDGES = 0.35
"""The share of neighbours that may differ in a label image: regions of 3 px across reach 1/3."""
_MOST_RAMPS = (0.28, 0.1)
"""The share of a label image's edges that may go on one way, counted and weighed. Noise has 1/3."""
_FEW_VALUES = 8
"""So few are classes, however ragged, or else counts that rounding would bias."""
_CARRIER_SHARE = 0.2
"""Of the finest detail's energy, what a mosaic's colours hold at least. Noise gives 0.02."""
_JUDGED = 256
"""Pixels from an image's centre, within which a mosaic is looked for."""
_BLOCK = 16
"""Pixels over which a mosaic's colour is taken to be constant."""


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
    indexed
        Whether they point into a palette, so that no choice of interpolation may blend them.
    """

    samples: np.ndarray
    steps: tuple[int, int] = (1, 1)
    siting: tuple[float, float] | None = None
    black: float | tuple[float, ...] = 0
    limit: float | None = None
    no_data: float | None = None
    discrete: bool = False
    indexed: bool = False

    @property
    def blank(self) -> Any:
        """What stands for nothing: the no-data value, NaN where that is in use, or black."""
        if self.no_data is not None:
            return self.no_data
        return (
            np.nan
            if self.samples.dtype.kind == "f" and np.isnan(self.samples).any()
            else self.black
        )

    def bands(self) -> list["Plane"]:
        """One (h, w) plane for each band."""
        bands = np.moveaxis(np.atleast_3d(self.samples), 2, 0)
        blacks = np.broadcast_to(self.black, len(bands)).tolist()
        return [replace(self, samples=band, black=blacks[at]) for at, band in enumerate(bands)]

    @property
    def to_pixels(self) -> np.ndarray:
        """The 3×3 matrix from a sample's (column, row, 1) to its position in the frame."""
        across, down = self.steps
        left, top = self.siting or ((across - 1) / 2, (down - 1) / 2)
        return np.array([[across, 0, left], [0, down, top], [0, 0, 1]], np.float64)

    def shape_at(self, size: tuple[int, int]) -> tuple[int, int]:
        """Its rows and columns in a frame of this width and height."""
        return -(-size[1] // self.steps[1]), -(-size[0] // self.steps[0])


def split(image: Plane, period: int = 1) -> list[Plane]:
    """A plane for each band of an image, or each site of a mosaic that repeats after `period`.

    Labels are told from the samples.
    """
    samples, planes = image.samples, image.bands()
    if period > 1 and samples.ndim == 2:
        # A tile that the edge cuts is completed from the one before it.
        rows, columns = (
            np.r_[:n, n - period : n - n % period if n % period else 0] for n in samples.shape[:2]
        )
        whole = planes[0].samples[np.ix_(rows, columns)]
        return [
            replace(
                planes[0],
                samples=whole[y::period, x::period],
                steps=(period, period),
                siting=(x, y),
            )
            for y, x in np.ndindex(period, period)
        ]
    return [replace(one, discrete=one.indexed or is_labels(one.samples)) for one in planes]


def joined(planes: Sequence[np.ndarray], shape: tuple[int, ...], period: int = 1) -> np.ndarray:
    """The inverse of `split`, for an image of this shape."""
    if period == 1 or len(shape) > 2:
        return (np.dstack(planes) if len(planes) > 1 else planes[0]).reshape(shape)
    height, width = planes[0].shape
    tiles = np.dstack(planes).reshape(height, width, period, period).swapaxes(1, 2)
    return tiles.reshape(height * period, -1)[: shape[0], : shape[1]].reshape(shape)


def is_labels(samples: np.ndarray) -> bool:
    """Whether (H, W) values are flat regions with abrupt edges, as in labels and masks.

    An edge that was imaged takes several steps in one direction, within two pixels. Those are
    counted, and also weighed, so that neither faint noise nor one hard border hides them.
    """
    rows = samples[:: max(len(samples) // 32, 1)]
    if all(len(np.unique(one)) <= _FEW_VALUES for one in (rows[len(rows) // 2], rows, samples)):
        return True
    with np.errstate(all="ignore"):
        if np.count_nonzero(abs(np.diff(rows.astype(float))) > 0) > _MOST_EDGES * rows.size:
            return False
        edges, ramps = np.zeros(2), np.zeros(2)
        for lines in (samples, samples.T):
            y, x = np.nonzero(lines[:, 1:-2] != lines[:, :-3])
            before, here, after = (lines[y, x + k].astype(float) for k in (0, 1, 3))
            for sums, terms in (
                (edges, (here - before) ** 2),
                (ramps, (here - before) * (after - here)),
            ):
                terms = terms[(terms > 0) & (terms < np.inf)]
                sums += len(terms), terms.sum()
    return bool((ramps <= _MOST_RAMPS * edges).all())


def is_mosaic(samples: np.ndarray) -> bool:
    """Whether an image is a Bayer mosaic, whose colours ride on the highest frequencies.

    They lie on the checkerboard, or on rows and columns alike (Alleysson and others, 2005).
    Rows alone are a scanner's two directions, and columns alone a sensor's amplifiers.
    """
    if samples.ndim > 2 or min(samples.shape) < _BLOCK + 2:
        return False
    samples = samples[
        tuple(slice(max(n // 2 - _JUDGED, 0), n // 2 + _JUDGED) for n in samples.shape)
    ]
    if is_labels(samples):
        return False
    image, signs = samples.astype(np.float32), np.resize(np.array([1, -1], "f4"), _BLOCK)

    def share(down: int, across: int) -> float:
        detail = np.nan_to_num(np.diff(np.diff(image, down, 0), across, 1), posinf=0, neginf=0)
        height, width = (side // _BLOCK for side in detail.shape)
        blocks = detail[: height * _BLOCK, : width * _BLOCK].reshape(height, _BLOCK, width, _BLOCK)
        carrier = np.einsum("yixj,i,j->yx", blocks, signs ** bool(down), signs ** bool(across))
        energy = np.einsum("yixj,yixj->yx", blocks, blocks) * _BLOCK**2
        return np.mean(carrier[energy > 0] ** 2 / energy[energy > 0]) if energy.any() else 0

    with np.errstate(all="ignore"):
        return bool(max(share(1, 1), min(share(2, 0), share(0, 2))) > _CARRIER_SHARE)
