"""A video, written again with its frame times, colour tags and sound.

Its planes are given as they are stored, so colours are never converted.
"""

import io
from collections.abc import Iterable, Iterator
from contextlib import closing
from fractions import Fraction
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

import av
import numpy as np

from flowkit.core.errors import InputError
from flowkit.core.samples import Plane
from flowkit.io.colours import BT709, FULL, LIMITED, plane_arrays, reformatted
from flowkit.io.containers.base import Footage, OutputFrame, SourceFrame, Target
from flowkit.io.files import atomic_path, check_suffix
from flowkit.io.pixels import upright
from flowkit.io.selection import FrameSelection
from flowkit.io.video import H264_OPTIONS, Decoded, Video, video_stream

_ENCODERS = {
    "h264": ("libx264", H264_OPTIONS),
    "hevc": ("libx265", {"crf": "20", "preset": "veryfast", "x265-params": "log-level=none"}),
    "vp9": ("libvpx-vp9", {"crf": "24", "b": "0", "cpu-used": "5", "row-mt": "1"}),
    "prores": ("prores_ks", {}),
    "ffv1": ("ffv1", {}),
    "png": ("png", {}),
}
_LOSSLESS = ("ffv1", "png")
_CONTAINERS = {
    ".mp4": ("mp4", ("h264", "hevc", "vp9")),
    ".m4v": ("mp4", ("h264", "hevc")),
    ".mov": ("mov", ("h264", "hevc", "prores", "png")),
    ".mkv": ("matroska", ("h264", "hevc", "vp9", "prores", "ffv1")),
    ".webm": ("webm", ("vp9",)),
    ".avi": ("avi", ("h264", "ffv1")),
}
"""Each extension's muxer and codecs. The first codec serves where the source's is not listed."""
_RGB = 0
_COLOUR_TAGS = ("colorspace", "color_range", "color_primaries", "color_trc")


class VideoFootage(Footage):
    def __init__(self, source: Path, selection: FrameSelection, threads: int) -> None:
        self.source, self._video, self._threads = source, Video(source), threads
        self.files, self.size, self.rate = [source], self._video.size, self._video.rate
        self.count = selection.count(self._video.count, float(self.rate or 0))
        self._selection = selection
        self.notes: list[str] = []

    def __iter__(self) -> Iterator[SourceFrame]:
        for index, one in enumerate(self._video.frames(self._selection)):
            size = one.frame.width, one.frame.height
            if (size[::-1] if one.orientation > 4 else size) != self.size:
                raise InputError(f"{one.path}: its size changes at frame {one.number}")
            planar = cache(partial(_planar, one))
            yield SourceFrame(
                index,
                partial(_luma, one, planar),
                partial(_planes, one, planar),
                one.time,
                (one, planar),
            )

    def outputs(self, target: Target) -> list[Path]:
        output = target.path
        check_suffix(output, _CONTAINERS, "an aligned video")
        with video_stream(self._video.path) as stream:
            sounds = list(stream.container.streams.audio)
            refused = [one.codec_context.name for one in sounds if not _fits(one, output)]
        if refused:
            raise InputError(f"{output}: it cannot hold the {refused[0]} sound; use .mkv or .mov")
        return [output]

    def write(self, target: Target, frames: Iterable[OutputFrame]) -> None:
        output = target.path
        muxer, codecs = _CONTAINERS[output.suffix.lower()]
        with (
            closing(_source_then_sound(self._video.path)) as sound,
            atomic_path(output) as temporary,
            temporary.open("wb") as file,
            av.open(file, "w", format=muxer) as container,
        ):
            source = next(sound)
            built = map(_built, frames)
            first = next(built)
            tags = source.container.metadata
            container.metadata.update(_writable(tags))
            container.metadata["comment"] = _marked(
                container.metadata.get("comment", ""), target.mark
            )
            stream = self._add_video(container, source, codecs, target, *first[1:])
            copies = {
                one.index: _add_copy(container, one) for one in source.container.streams.audio
            }
            encoder = stream.codec_context
            start = (source.start_time or 0) * source.time_base
            waiting, tick = next(sound, None), -1
            for time, _, frame in chain([first], built):
                time *= target.slowdown
                while waiting is not None and waiting.dts * waiting.time_base <= start + time:
                    waiting.stream = copies[waiting.stream.index]
                    container.mux(waiting)
                    waiting = next(sound, None)
                frame = _for_encoder(frame, encoder)
                tick = max(round((start + time) / encoder.time_base), tick + 1)
                frame.pts, frame.time_base = tick, encoder.time_base
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
            for packet in chain([] if waiting is None else [waiting], sound):
                packet.stream = copies[packet.stream.index]
                container.mux(packet)

    def _add_video(
        self,
        container: Any,
        source: Any,
        codecs: tuple[str, ...],
        target: Target,
        first: Decoded,
        frame: Any,
    ) -> Any:
        codec = source.codec_context.codec
        alike = _LOSSLESS if codec.lossless and not codec.lossy else [codec.canonical_name]
        name, options = _ENCODERS[next((one for one in alike if one in codecs), codecs[0])]
        rate = (self.rate or Fraction(25)) * target.density / target.slowdown
        # AVI has no times but its frames' places.
        tick = 1 / rate if container.format.name == "avi" else source.time_base
        stream = container.add_stream(name, rate, options=dict(options), time_base=tick)
        encoder = stream.codec_context
        layouts = [one.name for one in encoder.codec.video_formats]
        if name not in _LOSSLESS:  # Few players show RGB or grey H.264.
            playable = "yuv" if frame.format.name.startswith("yuv") else "yuv420p"
            layouts = [one for one in layouts if one.startswith(playable)] or layouts
        layout: Any = av.codec.find_best_pix_fmt_of_list(layouts, frame.format.name)[0]
        encoder.pix_fmt, encoder.width, encoder.height = layout.name, frame.width, frame.height
        if name not in _LOSSLESS and _steps(encoder.format) != (1, 1):
            encoder.width, encoder.height = (
                side + side % 2 for side in (frame.width, frame.height)
            )
        for tag in _COLOUR_TAGS:
            setattr(encoder, tag, getattr(frame, tag))
        if layout.is_rgb:
            encoder.colorspace, encoder.color_range = _RGB, FULL
        elif frame.format.is_rgb or frame.colorspace == _RGB:
            encoder.colorspace, encoder.color_range = BT709, LIMITED
        if aspect := source.sample_aspect_ratio:
            encoder.sample_aspect_ratio = 1 / aspect if first.orientation > 4 else aspect
        if name == "libx265" and container.format.name != "matroska":
            encoder.codec_tag = "hvc1"  # Apple's players know no other.
        encoder.thread_type, encoder.thread_count = "FRAME", self._threads
        return stream


def _planar(decoded: Decoded) -> Any:
    """The frame with a plane for each component, in a layout that turning upright keeps."""
    frame, layout = decoded.frame, decoded.frame.format
    across, down = _steps(layout)
    separate = len(frame.planes) == len(layout.components) and not layout.has_palette
    plain = separate and not layout.is_big_endian and layout.name.startswith(("yuv", "gray", "gbr"))
    if plain and (across == down or decoded.orientation < 5):
        return frame
    deep = "16le" if layout.components[0].bits > 8 else ""
    name = "gbrp" if layout.is_rgb or layout.has_palette else "yuv444p"
    return reformatted(frame, (frame.width, frame.height), name + deep)


def _steps(layout: Any) -> tuple[int, int]:
    """How many pixels lie between chroma samples, in x and y."""
    return 64 // layout.chroma_width(64), 64 // layout.chroma_height(64)


def _luma(decoded: Decoded, planar: Any) -> np.ndarray:
    """Green, where the planes are RGB."""
    return upright(plane_arrays(planar())[0], decoded.orientation)


def _planes(decoded: Decoded, planar: Any) -> list[Plane]:
    frame = planar()
    layout = frame.format
    step = 2 ** (layout.components[0].bits - 8)
    is_yuv = layout.name.startswith("yuv")
    planes, limit = [], 256 * step - 1
    for index, samples in enumerate(plane_arrays(frame)):
        samples = upright(samples, decoded.orientation)
        if is_yuv and index in (1, 2):
            planes.append(Plane(samples, _steps(layout), black=128 * step, limit=limit))
        else:
            limited = is_yuv and index == 0 and frame.color_range != FULL
            planes.append(Plane(samples, black=16 * step * limited, limit=limit))
    return planes


def _built(frame: OutputFrame) -> tuple[Any, Decoded, Any]:
    """Its time, its template as it was decoded, and what the encoder gets."""
    decoded, planar = frame.template.stored
    samples = list(frame.samples or (plane.samples for plane in frame.template.planes()))
    time = decoded.time if frame.time is None else frame.time
    return time, decoded, _frame_of(samples, planar(), samples[0].shape[::-1])


def _frame_of(planes: list[np.ndarray], like: Any, size: tuple[int, ...]) -> Any:
    """A frame with the layout and colour tags of `like`. Short planes repeat their edge."""
    frame = av.VideoFrame(size[0], size[1], like.format.name)
    for target, plane in zip(plane_arrays(frame), planes, strict=True):
        lacking = np.subtract(target.shape, plane.shape)
        target[:] = np.pad(plane, [(0, n) for n in lacking], "edge") if lacking.any() else plane
    for tag in _COLOUR_TAGS:
        setattr(frame, tag, getattr(like, tag))
    return frame


def _for_encoder(frame: Any, encoder: Any) -> Any:
    size = encoder.width, encoder.height
    if size != (frame.width, frame.height):
        frame = _frame_of(plane_arrays(frame), frame, size)
    if (frame.format.name, frame.color_range) == (encoder.pix_fmt, encoder.color_range):
        return frame
    colours = {"src_color_range": frame.color_range, "dst_color_range": encoder.color_range}
    if encoder.colorspace == BT709:
        colours["dst_colorspace"] = "ITU709"
    return reformatted(frame, size, encoder.pix_fmt, **colours)


def _source_then_sound(path: Path) -> Any:
    """First the open video stream, then every packet of sound, with times that only rise.

    As a generator, it keeps a failure to write from being reported as the source's.
    """
    with video_stream(path) as stream:
        yield stream
        sounds = list(stream.container.streams.audio)
        ends: dict[int, tuple[int, int, int]] = {}
        for packet in stream.container.demux(sounds) if sounds else ():
            if packet.dts is None or packet.pts is None:
                continue
            last, length, shift = ends.get(packet.stream.index, (packet.dts - 1, 0, 0))
            if packet.dts + shift <= last:
                shift = last + max(length, 1) - packet.dts
            packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
            ends[packet.stream.index] = packet.dts, packet.duration or 0, shift
            yield packet


def _add_copy(container: Any, sound: Any) -> Any:
    copy = container.add_stream_from_template(sound, opaque=True)
    copy.metadata.update(_writable(sound.metadata))
    return copy


def _fits(sound: Any, output: Path) -> bool:
    """Only the muxer knows, and only once it writes its header."""
    try:
        with av.open(io.BytesIO(), "w", format=_CONTAINERS[output.suffix.lower()][0]) as trial:
            _add_copy(trial, sound)
            trial.start_encoding()
    except (ValueError, av.FFmpegError):
        return False
    return True


def _writable(tags: Any) -> dict[str, str]:
    return {key.lower(): value.encode(errors="ignore").decode() for key, value in tags.items()}


def _marked(comment: str, mark: str) -> str:
    return comment if mark in comment else f"{comment} {mark}".strip()
