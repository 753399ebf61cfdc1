"""What the formats share: raw samples, ranges and unknown pixels."""

import io
import math
from typing import BinaryIO

import numpy as np

from flowkit.core.errors import InputError
from flowkit.core.limits import check_size

LARGEST = float(np.finfo(np.float32).max)


def read_rest(stream: BinaryIO, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Read the samples that end a file, trusting the header only once the length agrees."""
    check_size(shape[1], shape[0])
    start = stream.tell()
    found, expected = stream.seek(0, io.SEEK_END) - start, math.prod(shape) * dtype.itemsize
    if found == expected:
        samples = np.empty(shape, dtype)
        stream.seek(start)
        found = stream.readinto(samples)  # type: ignore[attr-defined]
    if found != expected:
        raise InputError(
            f"{'truncated' if found < expected else 'too long'}: {shape[1]}×{shape[0]} pixels "
            f"need {expected:,} bytes of data, and it has {found:,}"
        )
    return as_float32(samples)


def as_float32(samples: np.ndarray) -> np.ndarray:
    try:
        with np.errstate(over="raise", invalid="ignore"):
            return np.asarray(samples, np.float32, order="C")
    except FloatingPointError:
        raise InputError("some values are too large for float32") from None


def with_unknowns(field: np.ndarray, largest: float = LARGEST, fill: float = np.nan) -> np.ndarray:
    """`fill` throughout each pixel with a component that is NaN or beyond ±`largest`.

    A field without such pixels is not copied.
    """
    with np.errstate(invalid="ignore"):  # Some bit patterns of NaN would print a warning.
        if -largest <= field.min() and field.max() <= largest:
            return np.ascontiguousarray(field)
        known = np.abs(field) <= largest
    if field.ndim == 3:
        # One comparison of both components' flags, read as a pair of bytes.
        both = np.ascontiguousarray(known).view(np.uint16) == 0x0101
        known = (both * np.uint16(0x0101)).view(bool)
    return np.ascontiguousarray(np.where(known, field, np.float32(fill)))


def extremes(field: np.ndarray) -> tuple[float, float]:
    """The least and the greatest known value; NaN if there is none."""
    return float(np.fmin.reduce(field, None)), float(np.fmax.reduce(field, None))


def check_range(field: np.ndarray, low: float, high: float, format_name: str) -> None:
    least, greatest = extremes(field)
    if least < low or greatest > high:
        raise InputError(
            f"values run from {least:g} to {greatest:g}, but {format_name} "
            f"holds only {low:g} to {high:g}; use .pfm or .npy"
        )
