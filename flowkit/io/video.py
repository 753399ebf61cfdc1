"""Videos in, frame by frame; MP4 and GIF out."""

import mimetypes
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from flowkit.core.errors import InputError, naming
from flowkit.core.limits import check_size
from flowkit.io.colours import BT709, LIMITED, as_rgb, reformatted
from flowkit.io.files import atomic_path, check_suffix, decoding, opened
from flowkit.io.marks import DRAWN
from flowkit.io.pixels import scaled_size, upright
from flowkit.io.selection import Bound, FrameSelection

_SUFFIXES = (
    *(".3gp", ".avi", ".flv", ".gif", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg"),
    *(".mts", ".mxf", ".ogv", ".ts", ".webm", ".wmv", ".y4m"),
    *(".264", ".265", ".dv", ".h264", ".h265", ".hevc", ".ivf", ".mjpeg", ".nut", ".vob"),
)
"""For searching folders. A file that is given by name opens whatever its extension."""
FASTEST_RATE = {".mp4": 1000, ".gif": 50}
ANIMATION_SUFFIXES = tuple(FASTEST_RATE)
H264_OPTIONS = {"crf": "18", "preset": "veryfast"}
_NOT_FOOTAGE = {"concat", "dash", "hls", "image2", "imf", "rtp", "rtsp", "sdp", "tty"}
"""These open other files or the network, or would typeset a text file."""
_MOST_HELD_PACKETS = 1000
"""Bounds the memory spent on looking for the keyframe before a start."""
USUAL_RATE = Fraction(25)
"""Frames a second, for a stream that states none."""
LONGEST_STEP = 10
"""Seconds. An MPEG clock that jumps further has started anew; this is FFmpeg's own threshold."""
_ORIENTATIONS = {
    (False, False, False): 1,
    (False, True, False): 2,
    (False, True, True): 3,
    (False, False, True): 4,
    (True, False, False): 5,
    (True, True, False): 6,
    (True, True, True): 7,
    (True, False, True): 8,
}
"""EXIF's numbers, by whether a frame is transposed, then mirrored, then turned upside down."""


@dataclass(frozen=True)
class Decoded:
    """One frame as the decoder left it. Converting costs more, so that waits to be asked for."""

    path: Path
    number: int
    time: float
    """Seconds from the first frame. It runs on where the file's own clock starts again."""
    frame: Any

    @property
    def orientation(self) -> int:
        """How it is shown, as EXIF numbers it."""
        if (matrix := self.frame.side_data.get("DISPLAYMATRIX")) is None:
            return 1
        # It shows (x, y) at (a x + c y, b x + d y), which covers mirrors as well as turns.
        a, b, _, c, d = struct.unpack_from("=5i", bytes(matrix))
        return _ORIENTATIONS[(True, c < 0, b < 0) if abs(b) > abs(a) else (False, a < 0, d < 0)]

    @property
    def size(self) -> tuple[int, int]:
        """Width and height, upright."""
        size = self.frame.width, self.frame.height
        return size[::-1] if self.orientation > 4 else size

    def image(self, scale: float = 1) -> np.ndarray:
        """Upright, in RGB."""
        with naming(self.path), decoding("video"):
            image = as_rgb(self.frame, scaled_size((self.frame.width, self.frame.height), scale))
        return np.ascontiguousarray(upright(image, self.orientation))


class Video:
    """Whatever FFmpeg decodes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with video_stream(path) as stream:
            self.rate: Fraction | None = stream.average_rate or stream.guessed_rate
            if not stream.container.duration:  # A raw stream, whose average is FFmpeg's default.
                self.rate = stream.guessed_rate or self.rate
            self.aspect: Fraction | None = stream.sample_aspect_ratio or None
            """A stored pixel's width over its height."""
            seconds = (stream.container.duration or 0) / 1e6
            if stream.duration:
                seconds = stream.duration * stream.time_base
            # A clip that was trimmed without encoding stores frames that it does not show.
            counts = filter(None, (stream.frames, round(seconds * (self.rate or 0))))
            self.count: int | None = min(counts, default=None)
            """What the header states or implies. Only decoding is exact."""

    @cached_property
    def first(self) -> Decoded:
        """The first frame."""
        for first in self.frames():
            return first
        raise InputError(f"{self.path}: it has no frames")

    @property
    def size(self) -> tuple[int, int]:
        """Width and height, upright."""
        return self.first.size

    def frames(self, selection: FrameSelection | None = None) -> Iterator[Decoded]:
        """Each stored frame that is chosen, once and in order, without interlacing."""
        selection = selection or FrameSelection()
        with video_stream(self.path) as stream:
            skipped, packets = _from_keyframe(stream, _checked_packets(stream), selection.start)
            clock = _Clock(stream, self.rate, from_start=not skipped)
            seen = 0
            decoded = _decoded(decoder_of(stream), packets, skipped)
            for number, frame in enumerate(_progressive(decoded), skipped):
                time = clock.time_of(frame)
                if selection.end.lead(number, time) > 0:
                    return
                if selection.start.lead(number, time) >= 0:
                    if seen % selection.every == 0:
                        yield Decoded(self.path, number, time, frame)
                    seen += 1


def is_video_name(path: Path) -> bool:
    """Whether the extension is a video's."""
    suffix = path.suffix.lower()
    return suffix in _SUFFIXES or mimetypes.types_map.get(suffix, "").startswith("video/")


def is_video(path: Path) -> bool:
    """Whether FFmpeg finds more than one frame in the file."""
    with opened(path) as file:
        head = file.read(256)
    # The usual images are told without loading FFmpeg. An animated PNG announces itself early.
    if head.startswith((b"\xff\xd8", b"\x89PNG", b"II", b"MM", b"BM", b"P5", b"P6")) and not (
        b"acTL" in head or is_video_name(path)
    ):
        return False
    try:
        with video_stream(path) as stream:
            packets = (packet for packet in stream.container.demux(stream) if packet.size)
            return all(next(packets, None) is not None for _ in range(2))
    except InputError:
        return is_video_name(path)  # So that reading it says what is wrong.


@contextmanager
def video_stream(path: Path) -> Iterator[Any]:
    """The file's main video stream, open. Any failure inside is reported as the file's."""
    import av

    with opened(path):
        pass  # For its messages about a missing, unreadable or empty file.
    options = {"format_whitelist": _demuxers()}
    # Tags that are not UTF-8 are no reason to refuse a video. PyAV 19 needs no telling.
    lenient: Any = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
    with naming(path):
        try:
            container = av.open(f"file:{path}", container_options=options, **lenient)
        except av.FFmpegError as error:
            raise InputError(f"truncated, corrupt or not a video ({error.strerror})") from error
        with container, decoding("video"):
            stream = max(container.streams.video, key=_rank, default=None)
            if stream is None:
                raise InputError("it has no video stream")
            if stream.codec_context is None:
                raise InputError("FFmpeg has no decoder for its video")
            check_size(max(stream.codec_context.width, 1), max(stream.codec_context.height, 1))
            stream.codec_context.thread_count = 1  # The caller's threads have other work.
            yield stream


def _rank(stream: Any) -> tuple[bool, bool, int]:
    """FFmpeg's own choice goes by bit rate, so it could differ between a video and its copy."""
    flags, context = stream.disposition, stream.codec_context
    area = context.width * context.height if context else 0
    return area > 0 and not flags & flags.attached_pic, bool(flags & flags.default), area


def decoder_of(stream: Any) -> Any:
    """A video stream's decoder. FFmpeg's own would pass over WebM's alpha."""
    import av

    name = {"vp8": "libvpx", "vp9": "libvpx-vp9"}.get(stream.codec_context.name)
    if name and {key.lower(): tag for key, tag in stream.metadata.items()}.get("alpha_mode") == "1":
        return av.CodecContext.create(name, "r")
    return stream.codec_context


def drained(graph: Any) -> Iterator[Any]:
    """The frames that a filter graph has ready."""
    with suppress(BlockingIOError, EOFError):
        while True:
            yield graph.pull()


@cache
def _demuxers() -> str:
    import av

    return ",".join(sorted(av.formats_available - _NOT_FOOTAGE))


class _Clock:
    """Frames' times, made to rise: raw streams have none, and joined ones start again."""

    def __init__(self, stream: Any, rate: Fraction | None, *, from_start: bool) -> None:
        self._step = 1 / (rate or USUAL_RATE)
        self._origin = None if from_start else (stream.start_time or 0) * stream.time_base
        self._last = -self._step
        joinable = from_start and stream.container.format.name.startswith("mpeg")
        self._longest = LONGEST_STEP if joinable else float("inf")

    def time_of(self, frame: Any) -> float:
        time = self._last + self._step
        if frame.pts is not None and frame.time_base:
            stamp = frame.pts * frame.time_base
            if self._origin is None or not 0 < stamp - self._origin - self._last <= self._longest:
                self._origin = stamp - time
            time = stamp - self._origin
        self._last = time
        return float(time)


def _checked_packets(stream: Any) -> Iterator[Any]:
    """Every packet, unless one is damaged or the file ends early."""
    packets, end, suspect = 0, 0, None
    # Where transport streams were joined, the packets before the new keyframe look damaged.
    patience = 3 if stream.container.format.name == "mpegts" else 0
    for packet in stream.container.demux(stream):
        if packet.size:
            packets += 1
            end = max(end, (packet.pts or packet.dts or 0) + (packet.duration or 0))
        if packet.is_keyframe:
            suspect = None
        if packet.is_corrupt and suspect is None:
            suspect = packets
        if suspect is not None and (packets - suspect >= patience or not packet.size):
            raise InputError(f"truncated or corrupt video, near frame {suspect - 1}")
        yield packet
    _check_complete(stream, packets, end)


def _from_keyframe(stream: Any, packets: Iterator[Any], start: Bound) -> tuple[int, Iterator[Any]]:
    """Pass over the packets that no frame from `start` on needs, and count their frames.

    Only where a packet is a frame, and only up to a keyframe that nothing after it looks behind.
    """
    skipped = 0
    held: list[Any] = []
    countable = stream.container.format.name.startswith(("mov", "matroska"))
    if start.value > 0 and countable and stream.codec_context.name != "vp8":
        for number, packet in enumerate(packets):
            held.append(packet)
            if packet.pts is None or len(held) > _MOST_HELD_PACKETS:
                break
            time = float((packet.pts - (stream.start_time or 0)) * stream.time_base)
            if start.lead(number, time) >= 0:
                break
            if len(held) > 2 and held[-2].is_keyframe and packet.pts > held[-2].pts:
                skipped += sum(not one.is_discard for one in held[:-2])
                del held[:-2]
    return skipped, chain(held, packets)


def _decoded(decoder: Any, packets: Iterable[Any], skipped: int) -> Iterator[Any]:
    frames = (frame for packet in packets for frame in decoder.decode(packet))
    for number, frame in enumerate(frames, skipped):
        if frame.is_corrupt:
            raise InputError(f"truncated or corrupt video, near frame {number}")
        yield frame


def _progressive(frames: Iterator[Any]) -> Iterator[Any]:
    """From the first interlaced frame on, each such frame shows the moment of its first field."""
    import av.filter

    for first in frames:
        if first.interlaced_frame:
            break
        yield first
    else:
        return
    graph = av.filter.Graph()
    source = graph.add_buffer(
        width=first.width, height=first.height, format=first.format, time_base=first.time_base
    )
    deinterlacer = graph.add("bwdif", "mode=send_frame:deint=interlaced")
    graph.link_nodes(source, deinterlacer, graph.add("buffersink")).configure()
    for frame in chain([first], frames, [None]):
        graph.vpush(frame)
        yield from drained(graph)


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


def write_animation(path: Path, pictures: Iterable[np.ndarray], fps: float | Fraction) -> None:
    """Stream 8-bit RGB pictures of one size into an MP4 or a GIF."""
    import av

    check_suffix(path, ANIMATION_SUFFIXES, "an animation")
    if not 0.01 <= fps <= FASTEST_RATE[path.suffix.lower()]:
        raise InputError(
            f"{path}: the rate must be from 0.01 to {FASTEST_RATE[path.suffix.lower()]} frames "
            f"a second, not {float(fps):g}"
        )
    gif = path.suffix.lower() == ".gif"
    rate = Fraction(fps).limit_denominator(1001)
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        with av.open(file, "w", format="gif" if gif else "mp4") as container:
            container.metadata["comment"] = DRAWN
            stream: Any = container.add_stream("gif" if gif else "libx264", rate)
            encoder = stream.codec_context
            encoder.pix_fmt = "pal8" if gif else "yuv420p"
            if not gif:
                encoder.options = dict(H264_OPTIONS)
                encoder.colorspace = encoder.color_primaries = encoder.color_trc = BT709
                encoder.color_range, encoder.thread_type = LIMITED, "FRAME"
            for index, picture in enumerate(pictures):
                if index == 0:
                    shape = picture.shape
                elif picture.shape != shape:
                    raise InputError(f"{path}: picture {index + 1} differs in size from the first")
                frame = _paletted_frame(picture) if gif else _even_frame(picture)
                if index == 0:
                    encoder.width, encoder.height = frame.width, frame.height
                frame.pts = index
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
        if gif:  # FFmpeg writes no tags here, so a comment block goes before the trailer.
            file.seek(-1, 2)
            file.write(b"\x21\xfe" + bytes([len(DRAWN)]) + DRAWN.encode() + b"\0;")


def _even_frame(picture: np.ndarray) -> Any:
    """H.264, as players expect it, has no odd sizes. Padding leaves the pixels where they are."""
    import av

    if picture.shape[0] % 2 or picture.shape[1] % 2:
        padding = ((0, picture.shape[0] % 2), (0, picture.shape[1] % 2), (0, 0))
        picture = np.pad(picture, padding, mode="edge")
    frame = av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(picture), format="rgb24")
    size = frame.width, frame.height
    return reformatted(frame, size, "yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG")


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
