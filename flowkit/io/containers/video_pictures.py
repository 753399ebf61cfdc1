"""Encoding a video's pictures as nearly like their source as the new file allows.

No table says which codec keeps what in which container. One frame is written and read back.
"""

import io
import math
import os
import struct
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import av
import numpy as np

from flowkit.core.errors import InputError
from flowkit.io.colours import (
    BT709,
    COLOUR_TAGS,
    FULL,
    LIMITED,
    RGB,
    chroma_steps,
    frame_of,
    has_alpha,
    planar,
    plane_arrays,
    reformatted,
)
from flowkit.io.containers.video_formats import VideoFormat
from flowkit.io.video import H264_OPTIONS, decoder_of

_VP9 = {"b": "0", "cpu-used": "5", "row-mt": "1"}
_ENCODERS = {
    "h264": ("libx264", H264_OPTIONS, {"qp": "0", "preset": "veryfast"}),
    "hevc": ("libx265", {"crf": "20", "preset": "veryfast"}, {"preset": "veryfast"}),
    "vp9": ("libvpx-vp9", {**_VP9, "crf": "24"}, {**_VP9, "lossless": "1"}),
    "vp8": ("libvpx", {"crf": "6", "b": "100M", "auto-alt-ref": "0"}, {}),
    "av1": ("libsvtav1", {"crf": "24"}, {}),
    "prores": ("prores_ks", {}, {}),
    "dnxhd": ("dnxhd", {}, {}),
    "ffv1": ("ffv1", {}, {"level": "3"}),
}
"""Each codec's encoder, with its options for lossy and for lossless video."""
_FINE_QUANTISER = {"qmin": "2", "qmax": "2"}
"""For the older lossy codecs, whose default is a low bit rate."""
ASPECT_TOLERANCE = 0.01
"""A fraction of the aspect. Containers round it, by storing a display size in whole pixels."""
_PRORES = ("Proxy", "LT", "Standard", "HQ", "4444", "XQ")


def is_lossless(stream: Any) -> bool:
    """Whether an unread stream stores its samples exactly. Some codecs do in one mode only."""
    context = stream.codec_context
    name = context.codec.canonical_name
    if name not in ("h264", "hevc", "vp9"):
        return context.codec.lossless and name not in ("gif", "av1")
    if name == "hevc":  # x265 notes its settings.
        start = (context.extradata or b"") + bytes(next(stream.container.demux(stream)))
        return b" lossless " in start
    context.options = {"export_side_data": "venc_params"}
    quantiser = next(stream.container.decode(stream)).side_data.get("VIDEO_ENC_PARAMS")
    allowed = name == "vp9" or "4:4:4" in (context.profile or "")
    return allowed and quantiser is not None and quantiser.qp == 0


@dataclass(frozen=True)
class Encoding:
    """How pictures are stored. `source` is the open stream, and `first` a planar frame."""

    source: Any
    first: Any
    stored: Any
    """The source's first frame, as it was decoded."""
    form: VideoFormat
    rate: Fraction
    tick: Fraction
    """Seconds in one unit of the new stream's clock."""
    aspect: Fraction | None
    lossless: bool
    threads: int
    codec: str = ""
    keeps_header: bool = False
    """Whether the source's header may be copied, if the codec stays."""

    def best(self, same_format: bool) -> tuple["Encoding", bool]:
        """With the first codec that loses nothing, or else the least; and whether it is exact."""
        own = self.source.codec_context.codec.canonical_name
        codecs = [*self.form.lossless.split() * self.lossless, *self.form.lossy.split()]
        if same_format or own in (self.form.lossless if self.lossless else self.form.lossy).split():
            codecs.insert(0, own)
        tried = []
        for codec in dict.fromkeys(codecs):
            with suppress(ValueError, IndexError, StopIteration, av.FFmpegError):
                encoding = replace(self, codec=codec)
                tried.append((encoding._kept(), encoding))
                if all(tried[-1][0]):
                    break
        if not tried:
            raise InputError(
                f"it cannot hold pictures of this size at {float(self.rate):g} a second"
            )
        kept, encoding = max(tried, key=lambda one: one[0])
        return encoding, kept[1]

    def add_to(self, container: Any) -> tuple[Any, Any]:
        """The new stream, and its open encoder."""
        name, *modes = _ENCODERS.get(self.codec, (self.codec, _FINE_QUANTISER, {}))
        source, first = self.source.codec_context, self.first
        is_own = self.codec == source.codec.canonical_name
        name += "rgb" * (name == "libx264" and first.format.is_rgb and (self.lossless or is_own))
        # A copy of the header carries what PyAV cannot set: rotation, chroma siting, HDR, 360°.
        if copies := is_own and self.keeps_header:
            stream = container.add_stream_from_template(self.source, opaque=True)
            encoder: Any = av.CodecContext.create(name, "w")
            encoder.flags |= av.codec.context.Flags.global_header
        else:
            stream = container.add_stream(name, self.rate)
            encoder = stream.codec_context
        layouts = [one.name for one in encoder.codec.video_formats or [self.stored.format]]
        layouts = [one for one in layouts if not one.startswith(("nv", "pal", "mono", "bayer"))]
        if name.startswith("libvpx"):  # WebM has alpha with 4:2:0 only.
            layouts = [one for one in layouts if one == "yuva420p" or "a" not in one]
        if not (self.lossless or is_own):  # Few players show RGB or grey.
            playable = "yuv" if first.format.name.startswith("yuv") else ("yuv420p", "yuva")
            layouts = [one for one in layouts if one.startswith(playable)] or layouts
        layout: Any = av.codec.find_best_pix_fmt_of_list(layouts, first.format, has_alpha(first))[0]
        if layout is None:
            raise ValueError(f"{name} has no layout for these samples")
        steps = chroma_steps(layout) if name.startswith("libx26") else (1, 1)
        for context in (encoder, stream.codec_context):
            context.pix_fmt, context.framerate = layout.name, self.rate
            context.width = first.width + -first.width % steps[0]
            context.height = first.height + -first.height % steps[1]
            for tag in COLOUR_TAGS:
                setattr(context, tag, getattr(first, tag))
            if layout.is_rgb:
                context.colorspace, context.color_range = RGB, FULL
            elif first.format.is_rgb:
                context.colorspace, context.color_range = BT709, LIMITED
            elif len(first.planes) < len(layout.components):  # Grey keeps its values.
                context.colorspace, context.color_range = BT709, first.color_range or FULL
            if self.aspect:
                context.sample_aspect_ratio = self.aspect
        stream.time_base = encoder.time_base = self.tick
        encoder.options = {
            **(modes[self.lossless] or modes[0]),
            **self._options(is_own, layout.name),
        }
        encoder.thread_type, encoder.thread_count = "AUTO", self.threads
        if self.codec == "hevc" and self.form.is_quicktime:
            encoder.codec_tag = "hvc1"  # Apple's players know no other.
        os.environ.setdefault("SVT_LOG", "0")  # That encoder has no option to stop its printing.
        encoder.open()
        if copies:
            for field in ("extradata", "codec_tag"):
                setattr(stream.codec_context, field, getattr(encoder, field))
            stream.codec_context.field_order = 1  # Progressive.
        return stream, encoder

    def packets(self, stream: Any, encoder: Any, frame: Any, tick: int = 0) -> list[Any]:
        """What the encoder gives for a planar frame, or at the end for None."""
        if frame is not None:
            size = encoder.width, encoder.height
            if size != (frame.width, frame.height):
                frame = frame_of(plane_arrays(frame), frame, size)
            colours = {}
            if frame.format.is_rgb != encoder.format.is_rgb or len(frame.planes) == 1:
                colours = {"dst_color_range": encoder.color_range}
            if frame.format.is_rgb and not encoder.format.is_rgb:
                colours["dst_colorspace"] = "ITU709"
            frame = reformatted(frame, size, encoder.pix_fmt, **colours)
            frame.pts, frame.time_base, frame.pict_type = tick, self.tick, 0
        packets = encoder.encode(frame)
        for packet in packets:
            packet.stream, packet.duration = stream, round(1 / self.rate / self.tick)
            if packet.dts is not None and not 0 <= packet.pts - packet.dts < 2**31:
                packet.dts = packet.pts  # x265 leaves it unset in a video of one or two frames.
        return packets

    def _kept(self) -> tuple[bool, ...]:
        """Whether a trial keeps the alpha, lossless samples, the bit depth and the aspect."""
        with self.form.open(file := io.BytesIO()) as container:
            writer = self.add_to(container)
            container.mux(self.packets(*writer, self.first) + self.packets(*writer, None))
        with av.open(io.BytesIO(file.getvalue()), "r", format=self.form.muxer) as container:
            stream = container.streams.video[0]
            decoder, aspect = decoder_of(stream), stream.sample_aspect_ratio or 1
            back = planar(next(frame for one in container.demux() for frame in decoder.decode(one)))
        same = map(np.array_equal, plane_arrays(self.first), plane_arrays(back))
        return (
            has_alpha(back) >= has_alpha(self.first),
            not self.lossless or all(same),
            back.format.components[0].bits >= min(self.first.format.components[0].bits, 10),
            math.isclose(aspect, self.aspect or 1, rel_tol=ASPECT_TOLERANCE),
        )

    def _options(self, is_own: bool, layout: str) -> dict[str, str]:
        """The source's profile, and its HDR mastering data."""
        profile = (self.source.codec_context.profile or "") if is_own else ""
        if self.codec == "prores":
            usual = "4444" if "444" in layout else "HQ"
            return {"profile": str(_PRORES.index(profile if profile in _PRORES else usual))}
        if self.codec == "dnxhd":
            usual = "444" if "422" not in layout else "hqx" if "10" in layout else "hq"
            return {"profile": "dnxhr_" + (profile[6:].lower() or usual)}
        if self.codec not in ("h264", "hevc"):
            return {}
        is_hevc, side = self.codec == "hevc", self.stored.side_data
        settings = ["log-level=none", f"lossless={self.lossless:d}"] * is_hevc
        settings += ["bframes=0"] * self.form.is_untimed
        if data := side.get("MASTERING_DISPLAY_METADATA"):
            parts = struct.unpack_from("=20i", bytes(data))
            units = [50_000] * 8 + [10_000] * 2  # Steps in 1 of chromaticity, and in 1 cd/m².
            values = [
                round(u * n / (d or 1))
                for u, n, d in zip(units, parts[::2], parts[1::2], strict=True)
            ]
            text = "G({2},{3})B({4},{5})R({0},{1})WP({6},{7})L({9},{8})".format(*values)
            settings.append(f"{'master' if is_hevc else 'mastering'}-display={text}")
        if data := side.get("CONTENT_LIGHT_LEVEL"):
            levels = "{},{}".format(*struct.unpack_from("=2I", bytes(data)))
            settings.append(f"{'max-' * is_hevc}cll={levels}")
        options = {"x265-params" if is_hevc else "x264-params": ":".join(settings)}
        if not is_hevc and profile.endswith(("Baseline", "Main")):
            options["profile"] = profile.split()[-1].lower()
        return options
