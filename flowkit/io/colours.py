"""A video's frames as RGB, and back, by the matrix and range that their tags name."""

import threading
from typing import Any

import numpy as np

from flowkit.core.errors import InputError

BT709, _YCGCO = 1, 8
"""Matrices as ITU-T H.273 numbers them."""
_CONVERTED = (0, 1, 2, 4, 5, 6, 7, 9)
LIMITED, FULL = 1, 2
_per_thread = threading.local()


def as_rgb(frame: Any, size: tuple[int, int]) -> np.ndarray:
    """(H, W, 3) at this size: 8 bits, or 16 if the frame has more than 8."""
    deep = frame.format.components[0].bits > 8
    if frame.colorspace == _YCGCO and not frame.format.is_rgb:
        return _from_ycgco(frame, size, deep)
    if frame.colorspace not in _CONVERTED:
        raise InputError(f"its colour matrix, number {frame.colorspace} of H.273, is not supported")
    return reformatted(frame, size, "rgb48le" if deep else "rgb24").to_ndarray()


def reformatted(frame: Any, size: tuple[int, int], layout: str, **options: Any) -> Any:
    from av.video.reformatter import VideoReformatter

    # Setting a converter up takes as long as using it, and it serves one thread only.
    converters = vars(_per_thread)
    if layout not in converters:
        converters[layout] = VideoReformatter()
    kernel = "BILINEAR" if size == (frame.width, frame.height) else "AREA"
    return converters[layout].reformat(
        frame, *size, layout, interpolation=kernel, threads=1, **options
    )


def plane_arrays(frame: Any) -> list[np.ndarray]:
    """Views of a planar frame's samples."""
    dtype = np.dtype("u1" if frame.format.components[0].bits <= 8 else "<u2")
    return [
        np.frombuffer(plane, dtype, plane.height * plane.line_size // dtype.itemsize).reshape(
            plane.height, -1
        )[:, : plane.width]
        for plane in frame.planes
    ]


def _from_ycgco(frame: Any, size: tuple[int, int], deep: bool) -> np.ndarray:
    """FFmpeg's scaler refuses this matrix, so it only gets to resample the planes."""
    frame.colorspace = BT709
    try:
        planes = plane_arrays(reformatted(frame, size, "yuv444p16le" if deep else "yuv444p"))
    finally:
        frame.colorspace = _YCGCO
    step, white = (256, 65535) if deep else (1, 255)
    black, span = (0, white) if frame.color_range == FULL else (16 * step, 219 * step)
    luma, green, orange = (plane.astype(np.float32) for plane in planes)
    luma, green, orange = luma - black, green - 128 * step, orange - 128 * step
    rgb = np.dstack([luma - green + orange, luma + green, luma - green - orange])
    return np.rint(rgb * (white / span)).clip(0, white).astype(planes[0].dtype)
