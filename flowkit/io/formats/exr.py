"""OpenEXR. Flow lies in R and G, in pixels, with v downward; disparity in Y."""

import io
import struct
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

from flowkit.core.errors import InputError
from flowkit.core.limits import check_size
from flowkit.io.files import decoding
from flowkit.io.formats.samples import as_float32, with_unknowns

SIGNATURE = b"v/1\x01"


def read_parts(stream: BinaryIO) -> list[tuple[dict[str, Any], dict[str, np.ndarray]]]:
    """Each part's attributes and channels, on one grid that covers all windows of all parts."""
    import OpenEXR

    with decoding("OpenEXR"):
        _check_complete(stream)
        stream.seek(0)
        headers = [part.header for part in OpenEXR.File(stream, header_only=True).parts]
        corners = np.array(
            [one[key] for one in headers for key in ("dataWindow", "displayWindow")], int
        )
        first, last = corners[:, 0].min(axis=0), corners[:, 1].max(axis=0)
        check_size(*(last - first + 1).tolist())
        stream.seek(0)
        file, parts = OpenEXR.File(stream, separate_channels=True), []
        if len(file.parts) < len(headers):
            raise InputError("truncated or corrupt OpenEXR")
        for part in file.parts:
            start, stop = part.header["dataWindow"]
            margins = np.transpose([start - first, last - stop])[::-1]
            if any(one.xSampling * one.ySampling > 1 for one in part.channels.values()):
                raise InputError("subsampled OpenEXR channels are not supported")
            header = {
                key: value
                for key, value in part.header.items()
                if key not in ("channels", "chunkCount")
            }
            header["dataWindow"] = first.astype(np.int32), last.astype(np.int32)
            parts.append(
                (header, {name: np.pad(one.pixels, margins) for name, one in part.channels.items()})
            )
        return parts


def _check_complete(stream: BinaryIO) -> None:
    """Its last chunk must be whole. The library would print a line for each one that is missing."""
    stream.seek(0)
    content, at = stream.read(), 8
    if not content.startswith(SIGNATURE) or content[5] & 8:
        raise InputError("not an OpenEXR file, or a deep one")
    is_tiled, several = content[5] & 2, bool(content[5] & 16)
    while content[at] or (several and content[at + 1]):
        at = content.index(0, content.index(0, at + 1) + 1) + 1  # Past a name and a type.
        at += 4 + struct.unpack_from("<I", content, at)[0]
    start = at + 1 + several
    first, last = len(content) + 1, 0
    while start < first:  # The table ends where the first chunk begins.
        (offset,) = struct.unpack_from("<Q", content, start)
        first, last, start = min(first, offset), max(last, offset), start + 8
    # In a file of several parts, a chunk's own header depends on its part.
    at = last + (16 if is_tiled else 4)
    end = at if several or at + 4 > len(content) else at + struct.unpack_from("<I", content, at)[0]
    if not first or end + 4 > len(content):
        raise InputError("truncated OpenEXR")


def encode_parts(parts: list[tuple[dict[str, Any], dict[str, np.ndarray]]]) -> bytes:
    """The inverse of `read_parts`."""
    import OpenEXR

    buffer, built = io.BytesIO(), []
    for header, channels in parts:
        pixels = {name: np.ascontiguousarray(values) for name, values in channels.items()}
        built.append(OpenEXR.Part(dict(header), pixels, header.get("name", "")))
    OpenEXR.File(built).write(buffer)
    return buffer.getvalue()


def encode_channels(channels: Mapping[str, np.ndarray], mark: str | None = None) -> bytes:
    """A file of (H, W) float16, float32 or uint32 channels, compressed without loss."""
    return encode_parts([({"software": mark} if mark else {}, dict(channels))])


def as_image(channels: Mapping[str, np.ndarray]) -> np.ndarray:
    """The colour or luminance of the shortest-named layer that has one; else the first channel."""
    for name in sorted(channels, key=len):
        for bands in ("RGB", "rgb", ("red", "green", "blue"), "Y"):
            names = [name.removesuffix(bands[0]) + band for band in bands]
            if all(one in channels for one in names):
                return as_float32(np.squeeze(np.dstack([channels[one] for one in names])))
    return as_float32(next(iter(channels.values())))


def is_colour(stream: BinaryIO) -> bool:
    """Whether a file is a picture, and so neither flow nor disparity."""
    return bool(np.nan_to_num(read_parts(stream)[0][1].get("B", 0)).any())


def decode(stream: BinaryIO) -> np.ndarray:
    channels = read_parts(stream)[0][1]
    if len(channels) == 1:
        return with_unknowns(as_float32(*channels.values()))
    for u, v in ("RG", "uv", "UV", "XY"):
        if u in channels and v in channels and not np.nan_to_num(channels.get("B", 0)).any():
            return with_unknowns(as_float32(np.dstack([channels[u], channels[v]])))
    raise InputError(
        f"its channels, {', '.join(channels)}, are not flow, which lies in R and G with no B but 0"
    )


def encode(field: np.ndarray) -> list[bytes | memoryview]:
    field = with_unknowns(field)
    if field.ndim == 2:
        return [encode_channels({"Y": field})]
    # Many viewers show nothing without all three colours.
    return [
        encode_channels(
            {"R": field[..., 0], "G": field[..., 1], "B": np.zeros(field.shape[:2], "f4")}
        )
    ]
