"""Choosing the container that reads a source."""

from pathlib import Path

from flowkit.core.errors import InputError, setting
from flowkit.core.types import PathLike
from flowkit.io.containers.base import Footage
from flowkit.io.containers.folder import FolderFootage
from flowkit.io.containers.stack import StackFootage
from flowkit.io.frames import kind_of_sequence
from flowkit.io.selection import FrameSelection


def open_footage(
    source: PathLike,
    *,
    pattern: str | None = None,
    channel: int | None = None,
    start: str | float | None = None,
    end: str | float | None = None,
    threads: int = 1,
) -> Footage:
    """Open a TIFF stack, a folder of images or a video."""
    source = Path(source)
    kind = kind_of_sequence(source)
    for name, value, owner in (("pattern", pattern, "folder"), ("channel", channel, "stack")):
        if value is not None and kind != owner:
            raise InputError(f"{source}: {setting(name)} is for a {owner}, not for a {kind}")
    if kind == "folder":
        return FolderFootage(source, pattern, start, end)
    selection = FrameSelection.parse(1, start, end, timed=kind == "video")
    if kind == "stack":
        return StackFootage(source, channel)
    from flowkit.io.containers.video import VideoFootage

    return VideoFootage(source, selection, threads)
