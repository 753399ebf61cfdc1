"""Checking two image arrays and bringing them to one form, however they were stored."""

from collections.abc import Callable
from typing import Any

import numpy as np

from flowkit.errors import InputError, naming
from flowkit.limits import MIN_SIDE, check_size

LUMA = np.array([0.299, 0.587, 0.114], np.float32)

_IGNORED_TAIL = 0.0002
"""The share of samples at each end of the range that may be hot or dead pixels."""
_RANGE_SAMPLES = 100_000
_LEVELS = 4096


def checked_pair(
    first: np.ndarray, second: np.ndarray, *, same_size: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Return (H, W, 1) or (H, W, 3) views of two usable images, without alpha."""
    with naming("the first image"):
        first = _checked(first)
    with naming("the second image"):
        second = _checked(second)
    if same_size and first.shape[:2] != second.shape[:2]:
        raise InputError(f"the images differ in size: {size_of(first)} and {size_of(second)}")
    return first, second


def size_of(array: np.ndarray) -> str:
    return f"{array.shape[1]}×{array.shape[0]}"


def full_scale(image: np.ndarray) -> float:
    """The value that stands for white in this data type."""
    return float(np.iinfo(image.dtype).max) if image.dtype.kind in "ui" else 1.0


def _in_turn(first: Callable[[], Any], second: Callable[[], Any]) -> tuple[Any, Any]:
    return first(), second()


def stretched_planes(
    first: np.ndarray,
    second: np.ndarray,
    both: Callable[..., tuple[Any, Any]] = _in_turn,
    look_up: Callable[..., np.ndarray] = np.take,
) -> tuple[np.ndarray, np.ndarray]:
    """Turn a checked pair into (C, H, W) float32 planes that together span [0, 1].

    C is 3 only when both images are in colour. The result does not depend on the data type, or
    on which part of its range the pictures use. A caller with threads and kernels
    may lend `both`, to run two jobs, and a faster `look_up`.
    """
    own = both(lambda: _used_range(first), lambda: _used_range(second))
    ranges = _shared_ranges(first, second, np.array(own))
    one, other = both(
        lambda: _stretched(first, ranges[0], look_up),
        lambda: _stretched(second, ranges[1], look_up),
    )
    if len(one) != len(other):
        return luma(one)[None], luma(other)[None]
    return one, other


def luma(planes: np.ndarray) -> np.ndarray:
    """The (H, W) brightness of (C, H, W) planes."""
    if len(planes) == 1:
        return planes[0]
    return LUMA[0] * planes[0] + LUMA[1] * planes[1] + LUMA[2] * planes[2]


def _checked(image: np.ndarray) -> np.ndarray:
    image = np.asarray(image)
    if image.dtype.kind not in "buif":
        raise InputError(f"its type, {image.dtype}, does not hold pixel values")
    if image.ndim == 2:
        image = image[..., None]
    if image.ndim != 3 or not 1 <= image.shape[2] <= 4:
        raise InputError(f"its shape, {image.shape}, is not (H, W), (H, W, 3) or (H, W, 4)")
    if min(image.shape[:2]) < MIN_SIDE:
        raise InputError(f"{size_of(image)} is too small; each side needs {MIN_SIDE} pixels")
    check_size(image.shape[1], image.shape[0])
    image = image[..., :3] if image.shape[2] >= 3 else image[..., :1]
    if image.dtype.kind == "f" and not np.isfinite(image).all():
        raise InputError("it has non-finite values (NaN or infinity)")
    # The sparse look settles most colour images without a pass over every pixel.
    if image.shape[2] == 3 and _is_grey(image[::16, ::16]) and _is_grey(image):
        return image[..., :1]
    return image


def _is_grey(image: np.ndarray) -> bool:
    red, green, blue = np.moveaxis(image, 2, 0)
    return np.array_equal(red, green) and np.array_equal(red, blue)


def _used_range(image: np.ndarray) -> tuple[float, float]:
    step = max(1, round((image.size / _RANGE_SAMPLES) ** 0.5))
    samples = np.sort(image[::step, ::step].astype(np.result_type(image, np.float32)), axis=None)
    tail = round(samples.size * _IGNORED_TAIL)
    low, high = samples[tail], samples[-1 - tail]
    if low == high:  # A few dots on a flat ground are the picture, not faults.
        low, high = image.min(), image.max()
    return float(low), float(high)


def _shared_ranges(first: np.ndarray, second: np.ndarray, own: np.ndarray) -> np.ndarray:
    """For each image, the two stored values that become 0 and 1."""
    scales = np.array([[full_scale(first)], [full_scale(second)]])
    nominal = own / scales
    low, high = nominal.min(), nominal.max()
    # Two data types need not share a scale: 8 bits beside 12 bits kept in 16, say.
    if first.dtype != second.dtype and np.ptp(nominal, axis=1).min() < (high - low) / 2:
        return own
    return np.array([low, high]) * scales


def _stretched(
    image: np.ndarray, limits: np.ndarray, look_up: Callable[..., np.ndarray]
) -> np.ndarray:
    low, high = limits

    def stretch(values: np.ndarray) -> np.ndarray:
        scaled = (values.astype(np.float64) - low) * (_LEVELS / (high - low) if high > low else 0)
        # Snapping removes each data type's rounding error, which could tip a tie between two
        # matches. No 8-bit level falls within 1/512 of these steps.
        snapped = np.floor(np.clip(scaled, 0, _LEVELS) + 1 / 512)
        return np.ascontiguousarray(snapped / _LEVELS, np.float32)

    planes = np.moveaxis(image, 2, 0)
    if image.dtype in (np.uint8, np.uint16):
        return look_up(stretch(np.arange(full_scale(image) + 1)), planes)
    return stretch(planes)
