"""PNG at its own depth: Pillow would silently cut 16 bits to 8."""

import struct
import zlib
from collections.abc import Sequence
from typing import BinaryIO

import imagecodecs
import numpy as np

from flowkit.core.errors import InputError
from flowkit.core.limits import check_size
from flowkit.io.files import decoding

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_HEADER = struct.Struct(">8s8xIIB")
PALETTE = 3
"""A colour type."""
_UP_FILTER = 2
"""PNG's number for storing each row as its difference from the one above."""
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


def chunks(stream: BinaryIO) -> list[tuple[bytes, bytes]]:
    """Each chunk's kind and content, in order."""
    stream.seek(len(SIGNATURE))
    found: list[tuple[bytes, bytes]] = []
    while not found or found[-1][0] != b"IEND":
        size, kind = struct.unpack(">I4s", stream.read(8))
        found.append((kind, stream.read(size + 4)[:-4]))
    return found


def encode(
    samples: np.ndarray, mark: str | None = None, like: Sequence[tuple[bytes, bytes]] = ()
) -> bytes:
    """8 or 16 bits of grey or RGB, either with alpha; or the depth and other chunks of `like`.

    Every row takes the Up filter, which is one subtraction, and libdeflate's quickest level.
    libpng takes several times as long, even at its own quickest.
    """
    height, width, channels = np.atleast_3d(samples).shape
    depth, colours = like[0][1][8:10] if like else (8 * samples.itemsize, _COLOUR_TYPES[channels])
    stored = np.ascontiguousarray(samples, samples.dtype.newbyteorder(">"))
    stored = stored.reshape(height, -1).view(np.uint8)
    if depth < 8:
        bits = np.unpackbits(samples.astype("u1")[..., None], axis=2)[..., -depth:]
        stored = np.packbits(bits.reshape(height, -1), axis=1)
    rows = np.empty((height, 1 + stored.shape[1]), np.uint8)
    rows[:, 0], rows[0, 1:] = _UP_FILTER, stored[0]
    np.subtract(stored[1:], stored[:-1], out=rows[1:, 1:])
    others = [
        one for one in like[1:-1] if one[0] not in (b"IDAT", b"iDOT")
    ]  # Apple's indexes IDAT.
    parts = (
        (b"IHDR", struct.pack(">IIBB3x", width, height, depth, colours)),
        *others,
        *([(b"tEXt", b"Software\0" + mark.encode())] if mark else []),
        (b"IDAT", imagecodecs.deflate_encode(rows, level=1)),
        (b"IEND", b""),
    )
    return b"".join([SIGNATURE, *(chunk(*part) for part in parts)])


def chunk(kind: bytes, data: bytes) -> bytes:
    """With its length and checksum."""
    checksum = zlib.crc32(data, zlib.crc32(kind))
    return b"".join([struct.pack(">I4s", len(data), kind), data, struct.pack(">I", checksum)])
