"""How flowkit knows the files that it wrote: by a seal on each, and a tag in those with room.

A seal is the file's size and checksum. It lies outside the content, so every format can have one:
in an extended attribute or, where the system has none, in a hidden list in the file's folder.
An edit breaks it. A tag survives copying, and says which kind of command wrote the file.
"""

import os
import re
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

DRAWN = "Made by flowkit"
"""On results, masks, previews and animations."""
ALIGNED = "Aligned by flowkit"
"""On aligned footage, which no drawing may replace."""
SEALS = ".flowkit-written"
"""A folder's list of seals, one a line."""
_ATTRIBUTE = "user.flowkit.seal"
_TAG_RADIUS = 2**16
"""Bytes. Every format keeps its tags this close to one end of the file."""


def marks_of(path: Path) -> set[str]:
    """The tags that a file bears, such as `DRAWN`."""
    return {mark.decode() for mark in re.findall(rb"[A-Z][a-z]{2,20} by flowkit", _ends(path))}


def is_marked(path: Path, mark: str) -> bool:
    """Whether a file bears this tag."""
    return mark.encode() in _ends(path)


def seal(path: Path, parts: Iterable[bytes | memoryview] | None = None) -> None:
    """Record that flowkit wrote this file. The seal outlasts a new name in the same folder.

    Given the `parts` that it was written from, the file is not read again.
    """
    value = _seal_of(_blocks(path) if parts is None else parts)
    try:
        os.setxattr(path, _ATTRIBUTE, value)
    except (AttributeError, OSError):
        with suppress(OSError), path.with_name(SEALS).open("ab") as stream:
            stream.write(value + b"\n")


def unsealed(paths: Iterable[Path]) -> Iterable[Path]:
    """Those files that flowkit did not seal, or that have changed since."""
    lists: dict[Path, set[bytes]] = {}
    for path in paths:
        value, listing = _seal_of(_blocks(path)), path.resolve().with_name(SEALS)
        with suppress(AttributeError, OSError):
            if os.getxattr(path, _ATTRIBUTE) == value:
                continue
        if listing not in lists:
            lists[listing] = set(listing.read_bytes().split() if listing.is_file() else ())
        if value not in lists[listing]:
            yield path


def _seal_of(parts: Iterable[bytes | memoryview]) -> bytes:
    """Its version, the size and the CRC-32."""
    size = checksum = 0
    for part in parts:
        size, checksum = size + memoryview(part).nbytes, zlib.crc32(part, checksum)
    return f"1:{size}:{checksum:08x}".encode()


def _blocks(path: Path) -> Iterable[bytes]:
    with path.open("rb") as stream:
        while block := stream.read(2**18):
            yield block


def _ends(path: Path) -> bytes:
    with path.open("rb") as stream:
        head = stream.read(_TAG_RADIUS)
        stream.seek(max(stream.seek(0, os.SEEK_END) - _TAG_RADIUS, 0))
        return head + stream.read()
