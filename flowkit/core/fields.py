"""Flow and disparity as arrays: what they hold, and following them into the other image."""

from collections.abc import Iterator

import numpy as np

from flowkit.core.errors import InputError
from flowkit.core.pairs import size_of

_BLOCK_PIXELS = 2**16
"""A few float32 planes of this size fit the processor's second-level cache."""
_ROW_ERROR, _ROW_ERROR_SHARE = 4, 0.02
"""Stereo corrects rows that are out of line by a few pixels, or a small share of the height."""


def row_blocks(array: np.ndarray) -> Iterator[slice]:
    """Bands of rows small enough for the cache, where NumPy is several times as fast."""
    height, step = len(array), max(1, _BLOCK_PIXELS // max(1, array.shape[1]))
    return (slice(top, min(top + step, height)) for top in range(0, height, step))


def as_flow(field: np.ndarray) -> np.ndarray:
    """Flow unchanged; disparity as the flow that it stands for."""
    return field if field.ndim == 3 else np.dstack([-field, field * 0])


def as_disparity(field: np.ndarray) -> np.ndarray:
    """Disparity unchanged; flow that keeps to its rows, as stereo's does, as `-u`."""
    if field.ndim == 2:
        return field
    allowed = max(_ROW_ERROR, _ROW_ERROR_SHARE * len(field))
    if np.any(np.abs(field[..., 1]) > allowed):
        raise InputError(
            f"it holds flow that leaves its rows by over {allowed:g} px, not disparity"
        )
    return -field[..., 0]


def magnitude(field: np.ndarray) -> np.ndarray:
    """The length of each vector of (..., 2) flow."""
    # As `hypot`, which NumPy has not vectorised.
    vectors = np.ascontiguousarray(field, np.result_type(field, np.float32))
    return np.abs(vectors.view(np.result_type(vectors, np.complex64))[..., 0])


def known(field: np.ndarray) -> np.ndarray:
    """The (H, W) mask of pixels that have a value."""
    finite = np.isfinite(field, order="C")
    # Both components' flags are read as one number.
    return finite.view(np.uint16)[..., 0] == 0x0101 if field.ndim == 3 else finite


def length(field: np.ndarray) -> np.ndarray:
    """The (H, W) size of the motion in flow or disparity."""
    return magnitude(field) if field.ndim == 3 else np.abs(field)


def kind_of(field: np.ndarray) -> str:
    return "flow" if field.ndim == 3 else "disparity"


def check_comparable(prediction: np.ndarray, truth: np.ndarray) -> None:
    for field in (prediction, truth):
        if field.ndim < 2 or field.shape[2:] not in ((), (2,)):
            raise InputError(f"the shape {field.shape} is neither (H, W, 2) nor (H, W)")
    if prediction.ndim != truth.ndim:
        raise InputError(f"the prediction is {kind_of(prediction)}, the truth {kind_of(truth)}")
    if prediction.shape != truth.shape:
        raise InputError(
            f"the prediction is {size_of(prediction)} and the truth {size_of(truth)}; if you "
            "resize the prediction, scale its vectors too"
        )


def lands_inside(
    x: np.ndarray, y: np.ndarray, shape: tuple[int, ...], margin: float = 0
) -> np.ndarray:
    """Whether an image of this shape has a pixel within `margin` of each position; not of NaN."""
    low = -0.5 - margin
    return (x >= low) & (x <= shape[1] - 1 - low) & (y >= low) & (y <= shape[0] - 1 - low)


def leaving(
    flow: np.ndarray, shape: tuple[int, ...] | None = None, margin: float = 0
) -> np.ndarray:
    """(H, W) bool: the pixels that (2, H, W) flow takes out of an image, by default of its size."""
    _, height, width = flow.shape
    x = flow[0] + np.arange(width, dtype=np.float32)
    y = flow[1] + np.arange(height, dtype=np.float32)[:, None]
    return ~lands_inside(x, y, shape or (height, width), margin)


class Warper:
    """An image laid out for bilinear sampling, one of `row_blocks` at a time."""

    def __init__(self, image: np.ndarray) -> None:
        height, width, channels = np.atleast_3d(image).shape
        self.planes = np.empty((channels, height + 1, width + 1), image.dtype)
        """With the last row and column repeated, so that every pixel has its four neighbours."""
        self.planes[:, :-1, :-1] = np.moveaxis(np.atleast_3d(image), 2, 0)
        self.planes[:, -1, :-1] = self.planes[:, -2, :-1]
        self.planes[..., -1] = self.planes[..., -2]

    def sample(self, flow: np.ndarray, rows: slice) -> tuple[list[np.ndarray], np.ndarray]:
        """Each channel in float32 where these rows of `flow` point, and which point inside."""
        _, height, width = (side - 1 for side in self.planes.shape)
        x = flow[rows, :, 0] + np.arange(flow.shape[1], dtype=np.float32)
        y = flow[rows, :, 1] + np.arange(rows.start, rows.stop, dtype=np.float32)[:, None]
        inside = lands_inside(x, y, (height, width))
        # Unlike `clip`, these replace NaN.
        across, down = np.fmin(np.fmax(x, 0), width - 1), np.fmin(np.fmax(y, 0), height - 1)
        left, top = np.floor(across), np.floor(down)
        across -= left
        down -= top
        index = (top.astype(np.int32) * (width + 1) + left.astype(np.int32)).astype(np.intp)

        def between(start: np.ndarray, end: np.ndarray, share: np.ndarray) -> np.ndarray:
            end -= start
            end *= share
            end += start
            return end

        channels = []
        for plane in self.planes.reshape(len(self.planes), -1):
            a, b, c, d = (
                plane[offset:].take(index, mode="wrap").astype(np.float32, copy=False)
                for offset in (0, 1, width + 1, width + 2)
            )
            channels.append(between(between(a, b, across), between(c, d, across), down))
        return channels, inside


def warp_bilinear(image: np.ndarray, flow: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sample the second image where `flow` points, bilinearly, to rebuild the first.

    Returns float32 samples in the image's own units, and an (H, W) mask of the pixels whose flow
    is known and lands inside the image. The others hold 0. This is `flowkit.warp`'s twin in NumPy,
    for the commands that run without numba.
    """
    warper = Warper(image)
    samples = np.empty((*flow.shape[:2], len(warper.planes)), np.float32)
    inside = np.empty(flow.shape[:2], bool)
    for rows in row_blocks(flow):
        channels, inside[rows] = warper.sample(flow, rows)
        for index, channel in enumerate(channels):
            samples[rows, :, index] = np.where(inside[rows], channel, 0)
    return samples.reshape(flow.shape[:2] + image.shape[2:]), inside


def occluded_by_round_trip(forward: np.ndarray, backward: np.ndarray) -> np.ndarray:
    """Pixels that leave the image, or that the backward flow does not bring home."""
    returning, inside = warp_bilinear(backward, forward)
    allowed = 0.01 * (magnitude(forward) ** 2 + magnitude(returning) ** 2) + 0.5
    return ~inside | (magnitude(forward + returning) ** 2 > allowed)
