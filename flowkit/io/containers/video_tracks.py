"""All of a video but its main pictures: sound, subtitles, further streams, chapters and tags."""

import io
import math
import re
from collections import Counter
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import av.filter
from av.stream import Discard, Disposition

from flowkit.io.containers.video_formats import VideoFormat
from flowkit.io.video import LONGEST_STEP, drained, video_stream

_OF_THE_ENCODING = re.compile(
    r"major_brand|minor_version|compatible_brands|vendor_id|timecode|alpha_mode"
    r"|(encoder|duration|bps|number_of_\w+|_statistics_\w+|location(?=-))(-\w+)?|\w+_(umid|uid|ul)|uid",
    re.IGNORECASE,
)
"""Tags that describe the old file's bytes, or that a muxer makes from others."""
_BITS_PER_CHANNEL = 96_000
"""A second, for lossy sound: more than AAC or Opus need to be transparent."""

Track = Callable[[Any], list[Any]]
"""Turns a packet of the source into those of the new file. None stands for the end."""


@dataclass(frozen=True)
class Timeline:
    """The part of the source's clock that is written, in seconds, and how much it is slowed."""

    start: Fraction
    end: float
    slowdown: Fraction
    is_cut: bool
    """Whether it starts after the first picture."""

    def span(self, first: int, length: int, unit: Fraction) -> tuple[int, int] | None:
        """The new start and length of a subtitle or chapter, in its own units, if any is left."""
        low, high = max(first * unit, self.start), (first + length) * unit
        high = Fraction(self.end) if self.end < high else high
        if high < low or (high == low and length):
            return None
        scale = self.slowdown / unit
        return round((low - self.start) * scale), round((high - low) * scale)


def tags_of(holder: Any) -> dict[str, str]:
    """A container's or a stream's tags that still hold for a new file."""
    return {
        key: value.encode(errors="ignore").decode()
        for key, value in holder.metadata.items()
        if not _OF_THE_ENCODING.fullmatch(key)
    }


def timecode_of(container: Any) -> str:
    """The first frame's timecode, wherever the file states it."""
    tags = (tag for holder in (container, *container.streams) for tag in holder.metadata.items())
    return next((value for key, value in tags if key.lower() == "timecode"), "")


def is_derived(stream: Any) -> bool:
    """Whether it is QuickTime's track for the timecode or the chapters, which a muxer makes."""
    return stream.type == "data" and (
        "timecode" in stream.metadata or stream.discard == Discard.all
    )


def is_cover(stream: Any) -> bool:
    """Whether it is one attached picture."""
    return bool(stream.disposition & Disposition.attached_pic)


def inventory(container: Any, streams: list[Any]) -> Counter[str]:
    """What a file holds beside its samples, in words, so that two files can be compared."""
    found = [f"the tag {key.lower()}" for key in tags_of(container)]
    found += ["the chapters"] * bool(container.chapters())
    found += ["the timecode"] * bool(timecode_of(container))
    for stream in streams:
        if is_cover(stream):
            found.append("the cover picture")
            continue
        tags = {key.lower() for key, value in tags_of(stream).items() if value != "und"}
        named = {
            "title" if key == "name" else key for key in tags - {"handler_name", "creation_time"}
        }
        found += [f"the {stream.type} tag {key}" for key in named - {"filename", "mimetype"}]
        found.append(f"every {stream.type} stream")
        has_rivals = sum(one.type == stream.type and not is_cover(one) for one in streams) > 1
        flags = [flag.name for flag in stream.disposition if has_rivals or flag.name != "default"]
        found += [f"the {stream.type} flag {flag}" for flag in flags]
    return Counter(found)


def add_track(
    container: Any, source: Any, form: VideoFormat, timeline: Timeline, is_alike: bool
) -> Track | None:
    """Copy a stream, or else convert it; None if the file has no place for it.

    `is_alike` says that the source is a whole file of the same format.
    """
    context = source.codec_context
    name = context.name if context else getattr(source, "name", None) or ""
    if is_cover(source) and form.muxer == "matroska":
        with video_stream(Path(source.container.name.removeprefix("file:"))) as again:
            picture = next(again.container.demux(again.container.streams[source.index]))
            kind, tags = name.removeprefix("m"), source.metadata
            filename = tags.get("filename", f"cover.{kind.replace('jpeg', 'jpg')}")
            container.add_attachment(filename, f"image/{kind}", bytes(picture))
        return lambda packet: []
    # FFmpeg writes a broken description for data that it has no name for, such as an iPhone's.
    fits = (
        (name or source.type == "attachment")
        and (is_alike or re.fullmatch(form.copied, name))
        and _fits(source, form)
    )
    lossless = bool(context and context.codec.lossless and not context.codec.lossy)
    if source.type == "audio":  # Lossless sound can be cut to the sample.
        copies = timeline.slowdown == 1 and not (timeline.is_cut and lossless)
    else:  # Most pictures cannot start between keyframes.
        copies = not (timeline.is_cut and source.type == "video" and not is_cover(source))
    if fits and copies:
        stream = container.add_stream_from_template(source, opaque=True)
        track = _copier(stream, source, timeline)
    elif context and source.type == "audio" and context.sample_rate:
        encoder = name if fits and name.startswith("pcm_s") else form.sound.split()[lossless]
        stream, track = _sound(container, context, encoder, timeline)
    elif context and source.type == "subtitle" and context.codec.text_sub and form.subtitles:
        stream, track = _text(container, source, form.subtitles, timeline)
    else:
        return None
    stream.metadata.update(tags_of(source))
    stream.disposition = source.disposition
    return track


def source_then_packets(path: Path, step: Fraction) -> Generator[Any, None, None]:
    """The open video stream, then the others' packets, on a clock that runs on across any joins.

    As a generator, it keeps a failure to write from being reported as the source's.
    """
    shifts = _shifts(path, step)
    with video_stream(path) as stream:
        yield stream
        others = [one for one in stream.container.streams if one.index != stream.index]
        parts: Counter[int] = Counter()
        last: dict[int, Fraction] = {}
        for packet in stream.container.demux(others) if others else ():
            if not packet.size:
                continue
            index = packet.stream.index
            if len(shifts) > 1 and packet.dts is not None and packet.pts is not None:
                time = packet.dts * packet.time_base
                parts[index] += not 0 <= time - last.get(index, time) <= LONGEST_STEP
                last[index] = time
                shift = round(shifts[min(parts[index], len(shifts) - 1)] / packet.time_base)
                packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
            yield packet
        yield from iter(lambda: None, ...)  # The file stays open for as long as it is written.


def _shifts(path: Path, step: Fraction) -> list[Fraction]:
    """For each part of a joined MPEG stream, the seconds that make its pictures follow on."""
    shifts, last, end = [Fraction(0)], None, Fraction(0)
    with video_stream(path) as stream:
        joinable = stream.container.format.name.startswith("mpeg")
        for packet in stream.container.demux(stream) if joinable else ():
            if packet.dts is not None and packet.pts is not None:
                time, shown = packet.dts * packet.time_base, packet.pts * packet.time_base
                if last is not None and not 0 <= time - last <= LONGEST_STEP:
                    shifts.append(end - shown)
                last, end = time, max(end, shown + shifts[-1] + step)
    return shifts


def _fits(source: Any, form: VideoFormat) -> bool:
    """Only the muxer knows, and only once it writes its header."""
    if is_cover(source) and form.muxer != "mp4":
        return False
    try:
        with form.open(io.BytesIO()) as trial:
            trial.add_stream_from_template(source, opaque=True).metadata.update(source.metadata)
            trial.start_encoding()
    except (ValueError, av.FFmpegError):
        return False
    return True


def _copier(stream: Any, source: Any, timeline: Timeline) -> Track:
    last = -math.inf

    def copy(packet: Any) -> list[Any]:
        nonlocal last
        if packet is None or (packet.pts is None and packet.dts is None and not is_cover(source)):
            return []
        unit, length = packet.time_base, packet.duration or 0
        if is_cover(source):
            packet.pts = packet.dts = 0
        elif source.type == "subtitle":
            if not (span := timeline.span(packet.pts, length, unit)):
                return []
            packet.pts, packet.dts, packet.duration = span[0], *span
        else:
            times = packet.pts, packet.dts
            pts, dts = (
                None if one is None else round((one - timeline.start / unit) * timeline.slowdown)
                for one in times
            )
            shown = (dts if pts is None else pts) or 0
            # A decoder needs the packet of sound before the first, and a picture a keyframe.
            early = shown + 2 * length < 0 if source.type == "audio" else shown < 0
            if (last == -math.inf and (early or not packet.is_keyframe)) or (
                dts is not None and dts <= last
            ):
                return []
            last = -(2**62) if dts is None else dts
            packet.pts, packet.dts, packet.duration = pts, dts, round(length * timeline.slowdown)
        packet.stream = stream
        return [packet]

    return copy


def _sound(container: Any, decoder: Any, name: str, timeline: Timeline) -> tuple[Any, Track]:
    """Sound encoded anew. Silence fills any gap, and slowing keeps the pitch."""
    codec = av.Codec(name, "w")
    rates = codec.audio_rates or [decoder.sample_rate]
    rate = decoder.sample_rate if decoder.sample_rate in rates else 48_000
    count = decoder.layout.nb_channels
    for layout in (decoder.layout.name, f"{count}c", f"{min(count, 6)}c", "stereo"):
        trial: Any = av.CodecContext.create(name, "w")
        trial.rate, trial.layout, trial.format = rate, layout, trial.codec.audio_formats[0]
        trial.bit_rate = 0 if codec.lossless else min(_BITS_PER_CHANNEL * count, 384_000)
        with suppress(av.FFmpegError):
            trial.open()
            break
    stream = container.add_stream(name, rate, layout=layout, bit_rate=trial.bit_rate or 0)
    formats = [one for one in codec.audio_formats or () if one.bytes >= decoder.format.bytes]
    stream.format = (formats or [stream.format])[0]
    graph: Any = None
    written, kind = 0, None

    def convert(packet: Any) -> list[Any]:
        nonlocal graph, written, kind
        frames, packets = [], []
        if packet and packet.pts is not None and packet.pts * packet.time_base < timeline.start - 1:
            return []  # A second is enough for any decoder to settle.
        with suppress(av.InvalidDataError):  # A broadcast may start within a packet.
            frames = decoder.decode(packet)
        for frame in frames:
            if frame.pts is not None:
                frame.pts -= round(timeline.start / frame.time_base)
            # A broadcast may change from stereo to surround.
            if kind != (kind := (frame.rate, frame.layout.name, frame.format.name)):
                graph = _sound_filters(frame, stream, timeline.slowdown, written / rate)
            graph.push(frame)
        if graph and packet is None:
            graph.push(None)
        for frame in drained(graph) if graph else ():
            if written >= (timeline.end - timeline.start) * timeline.slowdown * rate:
                continue
            frame.pts, frame.time_base = written, Fraction(1, rate)
            written += frame.samples
            packets += stream.encode(frame)
        return packets + (stream.encode() if packet is None else [])

    return stream, convert


def _sound_filters(first: Any, stream: Any, slowdown: Fraction, seconds_done: float) -> Any:
    graph = av.filter.Graph()
    stages = math.ceil(abs(math.log2(slowdown)))  # One stage slows by 2 at most.
    # atempo lets sound through early by half of its window, a power of two from 1/24 s.
    window = 2 ** math.ceil(math.log2(first.rate // 24)) if stages else 0
    start = seconds_done / slowdown * first.rate - window / 2 * (1 - 1 / slowdown)
    wanted = f"f={stream.format.name}:r={stream.rate}:cl={stream.layout.name}"
    graph.link_nodes(
        graph.add_abuffer(
            sample_rate=first.rate,
            format=first.format.name,
            layout=first.layout.name,
            time_base=first.time_base,
        ),
        graph.add("aresample", f"async=1:first_pts={round(start)}"),
        graph.add("apad", f"pad_len={window}"),
        *(graph.add("atempo", str(float(slowdown) ** (-1 / stages))) for _ in range(stages)),
        graph.add("aformat", wanted),
        graph.add("abuffersink"),
    ).configure()
    return graph


def _text(container: Any, source: Any, name: str, timeline: Timeline) -> tuple[Any, Track]:
    """Subtitles in another format."""
    decoder, stream = source.codec_context, container.add_stream(name)
    decoder.open(strict=False)
    stream.time_base = stream.codec_context.time_base = Fraction(1, 1000)
    stream.codec_context.subtitle_header = decoder.subtitle_header

    def convert(packet: Any) -> list[Any]:
        span = packet and timeline.span(packet.pts, packet.duration or 0, packet.time_base)
        if not span or not (text := decoder.decode2(packet)):
            return []
        new = stream.codec_context.encode_subtitle(text)
        new.stream, new.time_base = stream, packet.time_base
        new.pts, new.dts, new.duration = span[0], *span
        return [new]

    return stream, convert
