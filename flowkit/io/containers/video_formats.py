"""What each kind of video file takes, where its source's own codecs do not fit."""

from typing import Any, BinaryIO, NamedTuple

import av


class VideoFormat(NamedTuple):
    """Lists are names with spaces between them, best first."""

    muxer: str
    lossy: str
    """Picture codecs."""
    lossless: str
    copied: str
    """A regular expression for the other codecs that players expect in it."""
    sound: str
    """The encoders for lossy and for lossless sound."""
    subtitles: str = ""
    """The encoder for text."""

    @property
    def is_quicktime(self) -> bool:
        """Whether it is MOV or MP4, whose players follow a rotation tag."""
        return self.muxer in ("mov", "mp4")

    @property
    def is_untimed(self) -> bool:
        """Whether its pictures come at a steady rate, with no times of their own."""
        return self.muxer in ("avi", "mpeg", "mxf")

    def open(self, file: BinaryIO, **options: str) -> Any:
        """An output container."""
        if self.sound.endswith("bluray"):
            options["mpegts_m2ts_mode"] = "1"
        return av.open(file, "w", format=self.muxer, container_options=options)


_APPLE = "h264|hevc|mjpeg|png|aac|e?ac3|alac|mp3.*|mov_text|bin_data"
_BROADCAST = "e?ac3|dca|truehd|pgssub"
_MP4 = VideoFormat(
    "mp4",
    "h264 hevc vp9 av1",
    "h264 hevc vp9 png ffv1",
    f"{_APPLE}|.*opus|flac|vp9|.*av1d?",
    "aac alac",
    "mov_text",
)
_AVCHD = VideoFormat("mpegts", "h264 hevc", "h264 hevc", _BROADCAST, "ac3 pcm_bluray")
FORMATS = {
    ".mp4": _MP4,
    ".m4v": _MP4,
    ".mov": VideoFormat(
        "mov",
        "h264 hevc prores dnxhd",
        "png h264 hevc ffv1",
        f"{_APPLE}|prores|pcm_[sf].*e",
        "aac alac",
        "mov_text",
    ),
    ".mkv": VideoFormat(
        "matroska", "h264 hevc vp9 prores av1", "ffv1 h264 hevc vp9", ".*", "aac flac", "ass"
    ),
    ".webm": VideoFormat("webm", "vp9 av1", "vp9", ".*", "libopus libopus", "webvtt"),
    ".avi": VideoFormat("avi", "h264", "ffv1", "", "pcm_s16le pcm_s24le"),
    ".ts": _AVCHD._replace(
        copied=f"{_BROADCAST}|h264|hevc|aac|mp[23].*|dvbsub|klv", sound="aac aac"
    ),
    ".mts": _AVCHD,
    ".m2ts": _AVCHD,
}
OWN_FORMATS = {
    ".mpg": VideoFormat("mpeg", "mpeg2video", "", "mp2.*|ac3", "mp2 mp2"),
    ".mxf": VideoFormat("mxf", "h264 dnxhd prores", "ffv1", "", "pcm_s24le pcm_s24le"),
    ".wmv": VideoFormat("asf", "wmv2", "", "wma.*", "wmav2 wmav2"),
}
"""These lose too much to be written from anything but a source of the same kind."""
