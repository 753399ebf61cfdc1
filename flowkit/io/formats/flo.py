"""Middlebury's .flo."""

import struct
from typing import BinaryIO

import numpy as np

from flowkit.core.errors import InputError
from flowkit.io.formats.samples import check_range, read_rest, with_unknowns

_HEADER = struct.Struct("<4sii")
_LARGEST = 1e9
"""Pixels. The format takes anything beyond as unknown."""
_UNKNOWN = 1e10
"""What Middlebury's own code writes for that."""


def decode(stream: BinaryIO) -> np.ndarray:
    header = stream.read(_HEADER.size)
    if not header.startswith(b"PIEH"):
        raise InputError("not a .flo file: it does not start with PIEH")
    if len(header) < _HEADER.size:
        raise InputError("truncated inside its header")
    _, width, height = _HEADER.unpack(header)
    return with_unknowns(read_rest(stream, (height, width, 2), np.dtype("<f4")), _LARGEST)


def encode(field: np.ndarray) -> list[bytes | memoryview]:
    if field.ndim != 3:
        raise InputError(".flo holds flow, not disparity; use .pfm, .png or .npy")
    samples = with_unknowns(field, _LARGEST, _UNKNOWN)
    if samples is not field:
        check_range(field, -_LARGEST, _LARGEST, ".flo")
    header = _HEADER.pack(b"PIEH", field.shape[1], field.shape[0])
    return [header, samples.astype("<f4", copy=False).data]
