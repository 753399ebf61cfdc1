"""A video's frames as RGB, and back, by the matrix and range that their tags name."""

import re
import threading
from typing import Any

import numpy as np

from flowkit.core.errors import InputError

RGB, BT709, _YCGCO = 0, 1, 8
"""Matrices as ITU-T H.273 numbers them."""
_CONVERTED = (0, 1, 2, 4, 5, 6, 7, 9)
"""The colour matrices that FFmpeg's scaler converts, as ITU-T H.273 numbers them."""
LIMITED, FULL = 1, 2
"""FFmpeg's numbers for the two ranges of values."""
COLOUR_TAGS = ("colorspace", "color_range", "color_primaries", "color_trc")
_PLANAR = re.compile(r"(gray|gbra?p|yuv[aj]?4\d\dp)((9|1[0246])le)?")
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


def planar(frame: Any) -> Any:
    """The frame with a plane for each component, of at most 16 bits."""
    layout = frame.format
    if _PLANAR.fullmatch(layout.name):
        return frame
    bits, alpha = max(one.bits for one in layout.components), "a" * has_alpha(frame)
    name = {(2, 2): "yuv420p", (2, 1): "yuv422p"}.get(chroma_steps(layout), f"yuv{alpha}444p")
    if layout.is_rgb or layout.has_palette or len(layout.components) == 2:
        name = f"gbr{alpha}p"
    elif len(layout.components) == 1:
        name = "gray"
    depth = "" if bits <= 8 else f"{bits if bits in (10, 12) else 16}le"
    return reformatted(frame, (frame.width, frame.height), name + depth)


def frame_of(
    planes: list[np.ndarray], like: Any, size: Any = None, *, side_data: bool = False
) -> Any:
    """A frame with the layout and colour tags of `like`. Short planes repeat their edge."""
    size, name = size or planes[0].shape[::-1], like.format.name
    frame = type(like)(*size, name)
    if side_data:  # PyAV copies that only when it converts a frame.
        frame = like.reformat(16, 16, interpolation="POINT").reformat(*size, interpolation="POINT")
    for target, plane in zip(plane_arrays(frame), planes, strict=True):
        lacking = np.subtract(target.shape, plane.shape)
        target[:] = np.pad(plane, [(0, n) for n in lacking], "edge") if lacking.any() else plane
    for tag in COLOUR_TAGS:
        setattr(frame, tag, getattr(like, tag))
    return frame


def has_alpha(frame: Any) -> bool:
    """Whether it has a component for opacity."""
    return len(frame.format.components) in (2, 4)


def chroma_steps(layout: Any) -> tuple[int, int]:
    """How many pixels lie between chroma samples, in x and y."""
    return 64 // layout.chroma_width(64), 64 // layout.chroma_height(64)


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
