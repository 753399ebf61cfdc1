"""What programs write about a whole stack, brought up to date with its frames and size."""

import json
import re
import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from flowkit.io.containers.directories import LONG, Directory
from flowkit.io.tiff import Tiff

DESCRIPTION = 270
"""A TIFF tag."""
_IMAGEJ_LENGTHS, _IMAGEJ_VALUES = 50838, 50839
"""ImageJ's tags for its labels, LUTs and regions."""
_IMAGEJ_AXES = {"T": "frames", "Z": "slices", "C": "channels"}
_SCANIMAGE, _INDEX_MAP = 0x07030301, 54773648
"""The numbers that open these programs' headers."""


class Change(NamedTuple):
    """How a new file differs from its source."""

    axes: str
    """Those that its pages lie along."""
    shape: Sequence[int]
    along: int
    """The axis of frames."""
    size: tuple[int, int]
    """Width and height, as stored."""
    factors: Mapping[str, float]
    """What multiplies each measure of the step between frames, by ImageJ's or OME's name."""
    sources: Sequence[int]
    """For each page, the one in the source that it was made from."""
    retimed: bool
    """Whether frames were added or left out."""


def update_imagej(first: Directory, change: Change) -> None:
    """Its text is in no one encoding, so it stays bytes. It may follow OME's, in a second tag."""
    at, tag = next(
        one for one in enumerate(first.tags) if one[1].value.startswith((b"ImageJ=", b"SCIFIO="))
    )
    sizes = {axis: n for axis, n in zip(change.axes, change.shape, strict=True) if n > 1}
    if not re.fullmatch("T?Z?C?", "".join(sizes)):  # ImageJ knows no other order.
        sizes = {"Z": len(change.sources)}
    counts = {"images": len(change.sources)} | {_IMAGEJ_AXES[axis]: n for axis, n in sizes.items()}
    text, lines = tag.value, "".join(f"{name}={n}\n" for name, n in counts.items())
    if change.retimed and re.search(rb"\n(images|slices|frames)=", text):
        text = re.sub(rb"(?m)^(images|channels|slices|frames)=\d+\n?", b"", text)
        text = text.replace(b"\n", b"\n" + lines.encode(), 1)
    for name, factor in change.factors.items():
        if factor != 1 and (old := re.search(rf"(?m)^{name}=([-+.\deE]+)".encode(), text)):
            text = text.replace(old[0], f"{name}={float(old[1]) * factor}".encode())
    first.tags[at] = tag._replace(value=text)
    if values := first.get(_IMAGEJ_VALUES):
        ends = np.frombuffer(first.get(_IMAGEJ_LENGTHS), first.order + "u4").cumsum().tolist()
        header, *items = (values[a:b] for a, b in zip([0, *ends], ends, strict=False))
        order, parts = ">" if header[:4] == b"IJIJ" else "<", [header[:4]]
        for kind, count in struct.iter_unpack(order + "II", header[4:]):
            chosen, items = items[:count], items[count:]
            if kind.to_bytes(4) == b"labl":
                chosen = [chosen[at] if at < count else b"" for at in change.sources]
            parts = [parts[0] + struct.pack(order + "II", kind, len(chosen)), *parts[1:], *chosen]
        first.set(_IMAGEJ_LENGTHS, LONG, list(map(len, parts)))
        first.set(_IMAGEJ_VALUES, 1, b"".join(parts))


def shaped(old: bytes, change: Change, page_axes: str, samples: int) -> bytes:
    """tifffile's description of an array."""
    described = json.loads(old.rstrip(b"\0")) if old.startswith(b"{") else {}
    sides = {"X": change.size[0], "Y": change.size[1], "S": samples}
    outer = {k: n for k, n in enumerate(change.shape) if n > 1}
    described.pop("truncated", None)
    described["shape"] = [*outer.values(), *map(sides.__getitem__, page_axes)]
    axes = "".join(change.axes[k] for k in outer)
    if "axes" in described or axes.strip("IQ"):
        described["axes"] = axes + page_axes
    return json.dumps(described).encode() + b"\0"


def scanimage_text(text: bytes, change: Change | None) -> bytes:
    """Its readers shape the pages by the frames that were planned."""
    if change is None or "Z" in change.axes:
        return text
    return re.sub(rb"(framesPerSlice = )\d+", rb"\g<1>%d" % change.shape[change.along], text)


def scanimage_header(tiff: Tiff, change: Change | None) -> bytes:
    """What lies between a BigTIFF's header and its first page."""
    magic, version, settings, regions = struct.unpack("<4I", tiff.read(16, 16))
    if magic != _SCANIMAGE:
        return b""
    text = scanimage_text(tiff.read(32, settings), change)
    return (
        struct.pack("<4I", magic, version, len(text), regions)
        + text
        + tiff.read(32 + settings, regions)
    )


class MicroManagerHeader:
    """Its summary, which opens the file, and the three blocks that close it."""

    def __init__(self, tiff: Tiff, change: Change | None) -> None:
        self._order = order = tiff.file.byteorder
        *self._words, length = struct.unpack(order + "8I", tiff.read(8, 32))
        self._summary, self._blocks = tiff.read(40, length), []
        if change:
            values = {"Width": change.size[0], "Height": change.size[1]}
            values[{"T": "Frames", "Z": "Slices"}.get(change.axes[change.along], "Channels")] = (
                change.shape[change.along]
            )
            with suppress(ValueError, TypeError):
                summary = json.loads(self._summary)
                summary |= {key: value for key, value in values.items() if key in summary}
                if "Interval_ms" in summary:
                    summary["Interval_ms"] *= change.factors.get("finterval", 1)
                self._summary = json.dumps(summary).encode()
        for at, width in zip(self._words[1:6:2], (20, 1, 1), strict=True):
            count = struct.unpack(order + "I", tiff.read(at + 4, 4))[0] if at else 0
            self._blocks.append(tiff.read(at, 8 + count * width) if at else b"")
        rows = np.frombuffer(self._blocks[0][8:], order + "u4").reshape(-1, 5).tolist()
        self.places = {row[4]: row[:4] for row in rows}
        """Channel, depth, time and position, by where a page's directory lay."""
        self.length = 32 + len(self._summary)

    @staticmethod
    def is_in(tiff: Tiff) -> bool:
        """Whether a file has one. Any may hold Micro-Manager's tags."""
        return not tiff.file.is_bigtiff and tiff.read(8, 4) == struct.pack(
            tiff.file.byteorder + "I", _INDEX_MAP
        )

    def encode(self, rows: Sequence[Sequence[int]], end: int) -> tuple[bytes, bytes]:
        """What opens and closes a file whose pages have these places and offsets, up to `end`."""
        index = (
            self._blocks[0][:4]
            + np.array([len(rows), *np.ravel(rows)], self._order + "u4").tobytes()
        )
        blocks, words = [index if self._blocks[0] else b"", *self._blocks[1:]], list(self._words)
        for at, block in enumerate(blocks):
            words[2 * at + 1], end = end if block else 0, end + len(block)
        return struct.pack(
            self._order + "8I", *words, len(self._summary)
        ) + self._summary, b"".join(blocks)
