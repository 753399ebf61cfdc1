"""16-bit PNG, which Pillow would silently cut to 8 bits."""

import struct
from typing import BinaryIO

import imagecodecs
import numpy as np

from flowkit.errors import InputError
from flowkit.io.files import decoding
from flowkit.limits import check_size

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_HEADER = struct.Struct(">8s8xIIB")


def bit_depth(stream: BinaryIO) -> int:
    """Check the header and return the bits per sample."""
    stream.seek(0)
    header = stream.read(_HEADER.size)
    if len(header) < _HEADER.size or not header.startswith(SIGNATURE):
        raise InputError("not a PNG file")
    _, width, height, depth = _HEADER.unpack(header)
    check_size(width, height)
    return depth


def decode(stream: BinaryIO) -> np.ndarray:
    """Return the stored samples unchanged."""
    bit_depth(stream)
    stream.seek(0)
    with decoding("PNG"):
        return imagecodecs.png_decode(stream.read())


def encode(samples: np.ndarray) -> bytes:
    # The default level takes eight times as long for a few percent of size.
    return bytes(imagecodecs.png_encode(np.ascontiguousarray(samples), level=1))
