"""PNG at its own depth: Pillow would silently cut 16 bits to 8."""

import struct
import zlib
from typing import BinaryIO

import imagecodecs
import numpy as np

from flowkit.core.errors import InputError
from flowkit.core.limits import check_size
from flowkit.io.files import decoding

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_HEADER = struct.Struct(">8s8xIIB")
_UP_FILTER = 2
_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}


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


def encode(samples: np.ndarray, mark: str | None = None) -> bytes:
    """8 or 16 bits of grey or RGB, either with alpha.

    Every row takes the Up filter, which is one subtraction, and libdeflate's quickest level.
    libpng takes several times as long, even at its own quickest.
    """
    height, width, channels = np.atleast_3d(samples).shape
    stored = np.ascontiguousarray(samples, samples.dtype.newbyteorder(">"))
    stored = stored.reshape(height, -1).view(np.uint8)
    rows = np.empty((height, 1 + stored.shape[1]), np.uint8)
    rows[:, 0], rows[0, 1:] = _UP_FILTER, stored[0]
    np.subtract(stored[1:], stored[:-1], out=rows[1:, 1:])
    header = struct.pack(">IIBB3x", width, height, 8 * samples.itemsize, _COLOUR_TYPES[channels])
    chunks = [
        (b"IHDR", header),
        *([(b"tEXt", b"Software\0" + mark.encode())] if mark else []),
        (b"IDAT", imagecodecs.deflate_encode(rows, level=1)),
        (b"IEND", b""),
    ]
    parts = [SIGNATURE]
    for kind, data in chunks:
        checksum = zlib.crc32(data, zlib.crc32(kind))
        parts += [struct.pack(">I4s", len(data), kind), data, struct.pack(">I", checksum)]
    return b"".join(parts)
