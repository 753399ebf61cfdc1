"""Videos in, frame by frame; MP4 and GIF out."""

import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from flowkit.errors import InputError, naming
from flowkit.io.files import atomic_path, check_suffix, decoding, opened
from flowkit.limits import check_size

VIDEO_SUFFIXES = (
    *(".3gp", ".avi", ".flv", ".gif", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg"),
    *(".mts", ".mxf", ".ogv", ".ts", ".webm", ".wmv", ".y4m"),
)
_FASTEST_RATE = {".mp4": 1000, ".gif": 50}
ANIMATION_SUFFIXES = tuple(_FASTEST_RATE)
_DEMUXERS = "asf,avi,flv,gif,matroska,mov,mpeg,mpegts,mpegvideo,mxf,ogg,yuv4mpegpipe"
"""Containers only. A playlist under a video's name could open other files or the network."""


def frame_count(path: Path) -> int | None:
    """The number of frames that the header states or implies. Only decoding is exact."""
    with _video_stream(path) as stream:
        seconds = (stream.container.duration or 0) / 1e6
        return stream.frames or round(seconds * (stream.average_rate or 0)) or None


def video_frames(path: Path) -> Iterator[Callable[[], np.ndarray]]:
    """For each stored frame, once and in order, a function that returns it upright in RGB.

    Converting costs more than decoding, so a frame that is skipped is never converted.
    """
    with _video_stream(path) as stream:
        packets, end = 0, 0
        for packet in stream.container.demux(stream):
            if packet.size:
                packets += 1
                end = max(end, (packet.pts or packet.dts or 0) + (packet.duration or 0))
            frames = [] if packet.is_corrupt else packet.decode()
            if packet.is_corrupt or any(frame.is_corrupt for frame in frames):
                raise InputError(f"truncated or corrupt video, near frame {packets - 1}")
            yield from (partial(_upright_array, frame) for frame in frames)
        _check_complete(stream, packets, end)


def write_animation(path: Path, pictures: Iterable[np.ndarray], fps: float) -> None:
    """Stream 8-bit RGB pictures of one size into an MP4 or a GIF."""
    import av

    check_suffix(path, ANIMATION_SUFFIXES, "an animation")
    if not 0.01 <= fps <= _FASTEST_RATE[path.suffix.lower()]:
        raise InputError(
            f"{path}: the rate must be from 0.01 to {_FASTEST_RATE[path.suffix.lower()]} frames "
            f"a second, not {fps:g}"
        )
    gif = path.suffix.lower() == ".gif"
    rate = Fraction(fps).limit_denominator(1001)
    with (
        atomic_path(path) as temporary,
        temporary.open("wb") as file,
        av.open(file, "w", format="gif" if gif else "mp4") as container,
    ):
        stream: Any = container.add_stream("gif" if gif else "libx264", rate)
        stream.pix_fmt, stream.options = ("pal8", {}) if gif else ("yuv420p", {"crf": "16"})
        for index, picture in enumerate(pictures):
            if index == 0:
                shape = picture.shape
            elif picture.shape != shape:
                raise InputError(f"{path}: picture {index + 1} differs in size from the first")
            frame = _paletted_frame(picture) if gif else _even_frame(picture)
            if index == 0:
                stream.width, stream.height = frame.width, frame.height
            frame.pts = index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


@contextmanager
def _video_stream(path: Path) -> Iterator[Any]:
    import av

    with opened(path):
        pass  # For its messages about a missing, unreadable or empty file.
    options = {"format_whitelist": _DEMUXERS}
    with (
        naming(path),
        decoding("video"),
        av.open(f"file:{path}", container_options=options, metadata_errors="ignore") as container,
    ):
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream):
            raise InputError("it has no video stream")
        check_size(max(stream.width, 1), max(stream.height, 1))
        yield stream


def _check_complete(stream: Any, packets: int, end: int) -> None:
    """A file cut between two frames decodes without an error, so compare with its header."""
    if stream.frames > packets and stream.duration:
        stated = (stream.duration + (stream.start_time or 0)) * stream.time_base
    elif stream.container.format.name.startswith("matroska") and "DURATION" in stream.metadata:
        hours, minutes, seconds = map(float, stream.metadata["DURATION"].split(":"))
        stated = 3600 * hours + 60 * minutes + seconds
    else:
        return
    found = float(end * stream.time_base)
    if found < stated - 1.5 / float(stream.average_rate or 1):
        raise InputError(f"truncated: it ends at {found:.2f} s of {float(stated):.2f} s")


def _upright_array(frame: Any) -> np.ndarray:
    deep = frame.format.components[0].bits > 8
    image = frame.to_ndarray(format="rgb48le" if deep else "rgb24")
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        # It shows (x, y) at (a x + c y, b x + d y), which covers mirrors as well as turns.
        a, b, _, c, d = struct.unpack_from("=5i", bytes(matrix))
        if abs(b) > abs(a):
            image, a, d = image.swapaxes(0, 1), c, b
        image = image[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return np.ascontiguousarray(image)


def _even_frame(picture: np.ndarray) -> Any:
    """H.264, as players expect it, has no odd sizes. Padding leaves the pixels where they are."""
    import av

    padding = ((0, picture.shape[0] % 2), (0, picture.shape[1] % 2), (0, 0))
    return av.VideoFrame.from_ndarray(np.pad(picture, padding, mode="edge"), format="rgb24")


def _paletted_frame(picture: np.ndarray) -> Any:
    """The encoder's own fixed palette would band smooth flow badly."""
    import av
    from PIL import Image

    reduced = Image.fromarray(picture).quantize(255)
    colours = np.reshape(reduced.getpalette() or [], (-1, 3))
    palette = np.full((256, 4), 255, np.uint8)
    palette[: len(colours), 1:] = colours
    planes: Any = (np.asarray(reduced), palette)
    return av.VideoFrame.from_ndarray(planes, format="pal8")
