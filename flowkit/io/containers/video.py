"""A video, written again with new pictures and everything else that it holds.

Its planes are given as they are stored, so colours are never converted. What the new file could
not take is found by reading it back.
"""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from fractions import Fraction
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

import av
import numpy as np

from flowkit.core.errors import InputError, naming
from flowkit.core.samples import Plane
from flowkit.io.colours import (
    FULL,
    chroma_steps,
    frame_of,
    has_alpha,
    planar,
    plane_arrays,
)
from flowkit.io.containers import video_tracks as tracks
from flowkit.io.containers.base import Footage, OutputFrame, SourceFrame, Target
from flowkit.io.containers.video_formats import FORMATS, OWN_FORMATS, VideoFormat
from flowkit.io.containers.video_pictures import ASPECT_TOLERANCE, Encoding, is_lossless
from flowkit.io.files import atomic_path, check_suffix
from flowkit.io.pixels import upright
from flowkit.io.selection import FrameSelection
from flowkit.io.video import USUAL_RATE, Decoded, Video, video_stream

_CLASSIC_TAGS = {
    "title",
    "artist",
    "album",
    "comment",
    "date",
    "genre",
    "location",
    "creation_time",
}
"""Those that QuickTime and MP4 hold without a table of keys, which would displace a cover."""
_SIDE_DATA = {
    "MASTERING_DISPLAY_METADATA": "the HDR mastering data",
    "CONTENT_LIGHT_LEVEL": "the HDR light levels",
    "AMBIENT_VIEWING_ENVIRONMENT": "the HDR viewing environment",
    "DYNAMIC_HDR_PLUS": "HDR10+",
    "DOVI_METADATA": "Dolby Vision",
    "A53_CC": "the closed captions",
    "SPHERICAL": "the 360° projection",
    "STEREO3D": "the 3D layout",
    "ICC_PROFILE": "the ICC profile",
}
_UNSPECIFIED = 2
"""As ITU-T H.273 numbers it."""
_FINE_CLOCK = 10_000
"""The fewest ticks a second for new frames, whose times need not lie on the source's clock."""


class VideoFootage(Footage):
    """The chosen frames of a video's main stream."""

    def __init__(self, source: Path, selection: FrameSelection, threads: int) -> None:
        self.source, self._video, self._threads = source, Video(source), threads
        self.files, self.size, self.rate = [source], self._video.size, self._video.rate
        self.count = selection.count(self._video.count, float(self.rate or 0))
        self._selection, self._step = selection, 1 / (self.rate or USUAL_RATE)
        self._first = self._video.first
        aspect = self._video.aspect or 1
        self.pixel_aspect = float(1 / aspect if self._first.orientation > 4 else aspect)
        self.notes: list[str] = []
        own = source.suffix.lower()
        self._formats = FORMATS | ({own: OWN_FORMATS[own]} if own in OWN_FORMATS else {})
        self._form = self._formats.get(own)

    def __iter__(self) -> Iterator[SourceFrame]:
        for index, one in enumerate(self._video.frames(self._selection)):
            if one.size != self.size:
                raise InputError(f"{one.path}: its size changes at frame {one.number}")
            planes = cache(partial(planar, one.frame))
            luma, stored = partial(_luma, one, planes), (one, planes)
            yield SourceFrame(index, luma, partial(_planes, one, planes), one.time, stored)

    def outputs(self, target: Target) -> list[Path]:
        check_suffix(target.path, self._formats, "a video")
        return [target.path]

    def write(self, target: Target, frames: Iterable[OutputFrame]) -> None:
        try:
            self._write(target, frames)
        except av.FFmpegError as error:
            raise InputError(
                f"{target.path}: it cannot hold this video ({error.strerror}); try .mkv"
            ) from error

    def _write(self, target: Target, frames: Iterable[OutputFrame]) -> None:
        form, frames = self._formats[target.path.suffix.lower()], iter(frames)
        first = next(frames, None)
        if first is None:
            raise InputError(f"{self.source}: it has no frames in the part chosen")
        with (
            closing(tracks.source_then_packets(self.source, self._step)) as packets,
            atomic_path(target.path) as temporary,
        ):
            source = next(packets)
            timeline = self._timeline(source, first, target)
            with naming(target.path):
                encoding, exact = self._encoding(source, first, target, form)
            unusual = {key.lower() for key in tracks.tags_of(source.container)} - _CLASSIC_TAGS
            has_cover = any(map(tracks.is_cover, source.container.streams))
            keyed = form.is_quicktime and unusual and not has_cover
            options = {"movflags": "use_metadata_tags"} if keyed else {}
            with temporary.open("wb") as file, form.open(file, **options) as container:
                self._add_tags(container, source, timeline, encoding.rate, target.mark)
                writer, others = self._add_streams(container, encoding, timeline, target)
                self._fill(
                    container, encoding, writer, others, timeline, chain([first], frames), packets
                )
            lost = self._lost(source, others, temporary) + ["exact samples"] * (not exact)
            for one in source.container.streams.video:
                if others.get(one.index) and not tracks.is_cover(one):
                    self.notes.append(f"Note: the pictures of stream {one.index} are unchanged.")
        self.note_losses(lost)

    @property
    def _clock_start(self) -> Fraction:
        """The first picture's time on the file's own clock."""
        frame = self._first.frame
        return Fraction(0) if frame.pts is None else frame.pts * frame.time_base

    def _timeline(self, source: Any, first: OutputFrame, target: Target) -> tracks.Timeline:
        start = min(Fraction(max(source.container.start_time or 0, 0), 10**6), self._clock_start)
        if is_cut := first.template.stored[0].number > 0:
            start = self._clock_start + Fraction(_time(first))
        last = self._selection.end
        end = self._clock_start + last.value * (1 if last.in_seconds else self._step) + self._step
        return tracks.Timeline(start, end, target.slowdown, is_cut)

    def _encoding(
        self, source: Any, first: OutputFrame, target: Target, form: VideoFormat
    ) -> tuple[Encoding, bool]:
        with video_stream(self.source) as stream:
            lossless = is_lossless(stream)
        rate = (target.density / target.slowdown / self._step).limit_denominator(1001)
        tick = 1 / rate if form.is_untimed else source.time_base
        if not form.is_untimed and (target.density, target.slowdown) != (1, 1):
            tick = Fraction(1, rate.numerator * math.ceil(_FINE_CLOCK / rate.numerator))
        stored, is_rotated = self._first.frame, self._first.orientation > 1
        make = partial(Encoding, source, stored=stored, form=form, rate=rate, tick=tick)
        make = partial(make, lossless=lossless, threads=self._threads)
        same = self._form == form
        # A header that announces Dolby Vision, or a rotation, must be true of the new pictures.
        if form.is_quicktime or not (is_rotated or "DOVI_METADATA" in _side_data(stored)):
            frame, aspect = _built(first, False), self._video.aspect
            best = make(first=frame, aspect=aspect, keeps_header=True).best(same)
            if not is_rotated or best[0].codec == source.codec_context.codec.canonical_name:
                return best
        aspect = Fraction(self.pixel_aspect).limit_denominator(1000)
        return make(first=_built(first, True), aspect=aspect).best(same)

    def _add_tags(
        self, container: Any, source: Any, timeline: tracks.Timeline, rate: Fraction, mark: str
    ) -> None:
        tags = tracks.tags_of(source.container)
        key = next((key for key in tags if key.lower() == "comment"), "comment")
        # The user's own comment stays as it is. The file's seal then stands in for the mark.
        if re.search("^$| by flowkit", tags.get(key, "")) and mark not in tags.get(key, ""):
            tags[key] = f"{tags.get(key, '')} {mark}".strip()
        skipped = round((timeline.start - self._clock_start) / self._step) * timeline.is_cut
        if code := _timecode(tracks.timecode_of(source.container), skipped, 1 / self._step, rate):
            tags["timecode"] = code
        container.metadata.update(tags)
        chapters = []
        for one in source.container.chapters():
            if span := timeline.span(one["start"], one["end"] - one["start"], one["time_base"]):
                chapters.append({**one, "start": span[0], "end": sum(span)})
        container.set_chapters(chapters)

    def _add_streams(
        self, container: Any, encoding: Encoding, timeline: tracks.Timeline, target: Target
    ) -> tuple[Any, dict[int, tracks.Track | None]]:
        """The pictures' stream and encoder, and the other streams by their index in the source."""
        source, form, others = encoding.source, encoding.form, {}
        alike = self._form == form and not (form.is_untimed and timeline.is_cut)
        streams = [one for one in source.container.streams if not tracks.is_derived(one)]
        # Matroska numbers its tracks before its attachments.
        for one in sorted(
            streams, key=lambda one: one.type == "attachment" or tracks.is_cover(one)
        ):
            if one.index == source.index:
                writer = encoding.add_to(container)
                writer[0].metadata.update(tracks.tags_of(one))
                writer[0].disposition = one.disposition
            else:
                others[one.index] = tracks.add_track(container, one, form, timeline, alike)
        return writer, others

    def _fill(
        self,
        container: Any,
        encoding: Encoding,
        writer: Any,
        others: dict[int, tracks.Track | None],
        timeline: tracks.Timeline,
        frames: Iterable[OutputFrame],
        packets: Iterator[Any],
    ) -> None:
        """Write the pictures, and with each the other streams' packets up to its time."""
        (stream, encoder), waiting, tick = writer, next(packets), -1

        def carry(until: Fraction | float, is_last: bool = False) -> None:
            nonlocal waiting
            while waiting is not None:
                stamp = waiting.pts if waiting.dts is None else waiting.dts
                is_due = stamp is None or stamp * waiting.time_base < until
                if not is_due and not is_last:
                    return
                if is_due and (track := others.get(waiting.stream.index)):
                    container.mux(track(waiting))
                waiting = next(packets)

        for frame in frames:
            time = self._clock_start + Fraction(_time(frame))
            carry(time)
            tick = max(round((time - timeline.start) * timeline.slowdown / encoding.tick), tick + 1)
            built = _built(frame, not encoding.keeps_header)
            container.mux(encoding.packets(stream, encoder, built, tick))
        container.mux(encoding.packets(stream, encoder, None))
        end = time + 1 / encoding.rate / timeline.slowdown
        carry(end if math.isfinite(timeline.end) else math.inf, is_last=True)
        for track in filter(None, others.values()):
            container.mux(track(None))

    def _lost(self, source: Any, others: dict[int, Any], written: Path) -> list[str]:
        streams = source.container.streams
        lost = [
            "the cover picture"
            if tracks.is_cover(streams[at])
            else f"{streams[at].type} stream {at}"
            for at, track in others.items()
            if not track
        ]
        kept = [source, *(streams[at] for at in others if others[at])]
        with video_stream(written) as stream:
            now = tracks.inventory(stream.container, list(stream.container.streams))
        lost += tracks.inventory(source.container, kept) - now
        video = Video(written)
        before, after = self._first.frame, video.first.frame
        bits, new_bits = (planar(one).format.components[0].bits for one in (before, after))
        aspect = (video.aspect or 1) ** (-1 if video.first.orientation > 4 else 1)
        changes = {
            "the alpha channel": has_alpha(before) > has_alpha(after),
            f"{bits} bits a sample": bits > new_bits,
            "the pixel aspect": not math.isclose(
                aspect, self.pixel_aspect, rel_tol=ASPECT_TOLERANCE
            ),
            "the transfer curve": before.color_trc not in (_UNSPECIFIED, after.color_trc),
            "the interlacing": source.codec_context.field_order > 1,
        }
        gone = _side_data(before) - _side_data(after)
        lost += [name for name, changed in changes.items() if changed]
        return lost + [name for kind, name in _SIDE_DATA.items() if kind in gone]


def _time(frame: OutputFrame) -> float:
    return frame.template.stored[0].time if frame.time is None else frame.time


def _side_data(frame: Any) -> set[str]:
    return {kind for kind in _SIDE_DATA if frame.side_data.get(kind) is not None}


def _timecode(code: str, skipped: int, old: Fraction, new: Fraction) -> str:
    """The timecode so many frames later, at a new rate. Drop-frame counts are not converted."""
    if (skipped, round(old)) == (0, round(new)):
        return code
    if not (parts := re.fullmatch(r"(\d+):(\d+):(\d+):(\d+)", code)):
        return ""
    hours, minutes, seconds, frames = map(int, parts.groups())
    more, frames = divmod(frames + skipped, max(round(old), 1))
    seconds += 3600 * hours + 60 * minutes + more
    return (
        f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}:{frames * new // old:02}"
    )


def _luma(decoded: Decoded, planes: Any) -> np.ndarray:
    """Green, where the planes are RGB."""
    return upright(plane_arrays(planes())[0], decoded.orientation)


def _planes(decoded: Decoded, planes: Any) -> list[Plane]:
    frame = planes()
    step = 2 ** (frame.format.components[0].bits - 8)
    is_yuv = frame.format.name.startswith("yuv")
    across, down = chroma_steps(frame.format)[:: -1 if decoded.orientation > 4 else 1]
    # MPEG puts a chroma sample on the first pixel of its row; JPEG centres it.
    is_left = decoded.orientation == 1 and frame.color_range != FULL
    siting = (0, (down - 1) / 2) if is_left else None
    found, limit = [], 256 * step - 1
    for index, samples in enumerate(plane_arrays(frame)):
        samples = upright(samples, decoded.orientation)
        if is_yuv and index in (1, 2):
            found.append(Plane(samples, (across, down), siting, 128 * step, limit))
        else:
            limited = is_yuv and index == 0 and frame.color_range != FULL
            found.append(Plane(samples, black=16 * step * limited, limit=limit))
    return found


def _built(frame: OutputFrame, stand_upright: bool) -> Any:
    """A new planar frame, that lies as the source stores it or else stands upright."""
    decoded, planes = frame.template.stored
    samples = plane_arrays(planes())
    if frame.samples is not None:
        back = {6: 8, 8: 6}.get(decoded.orientation, decoded.orientation)
        samples = [upright(one, back) for one in frame.samples]
    has_captions = not frame.offset and decoded.frame.side_data.get("A53_CC") is not None
    built = frame_of(samples, planes(), side_data=has_captions)
    if stand_upright and decoded.orientation > 1:
        if len(set(chroma_steps(built.format))) > 1:
            full = re.sub(r"4\d\d", "444", built.format.name)
            built = built.reformat(format=full, interpolation="POINT", threads=1)
        built = frame_of([upright(one, decoded.orientation) for one in plane_arrays(built)], built)
    return built
