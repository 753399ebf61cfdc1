"""Choosing the container that reads a source."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from flowkit.core.errors import InputError, setting
from flowkit.core.types import PathLike
from flowkit.io.containers.array import ArrayFootage
from flowkit.io.containers.base import Footage
from flowkit.io.containers.folder import FolderFootage
from flowkit.io.containers.stack import StackFootage
from flowkit.io.frames import Frames, kind_of_sequence, list_images
from flowkit.io.selection import FrameSelection
from flowkit.io.stacks import Stack, set_files

Source = PathLike | np.ndarray | Sequence[PathLike] | Sequence[np.ndarray]


def open_footage(
    source: Source,
    *,
    pattern: str | None = None,
    channel: int | None = None,
    axes: str | None = None,
    start: str | float | None = None,
    end: str | float | None = None,
    threads: int = 1,
) -> Footage:
    """Open a TIFF stack, a folder or list of images, a video or an array.

    Parameters
    ----------
    source
        A path, a list of images' paths, or (T, H, W[, C]) frames.
    pattern
        A glob that picks among a folder's names.
    channel
        The one channel of a stack or an array that is matched, from 1. By default, all.
    axes
        Names a stack's axes, such as "TCYX".
    start, end
        The first and last frame; see `FrameSelection`.
    threads
        For encoding.

    Raises
    ------
    InputError
        If the source cannot be read, or an argument is not for its kind.
    """
    given: Any = source
    if isinstance(given, str | os.PathLike):
        given = Path(given)
        kind: str = kind_of_sequence(given)
    else:
        kind = (
            "folder"
            if len(given) and all(isinstance(one, str | os.PathLike) for one in given)
            else "array"
        )
    is_folder = isinstance(given, Path) and given.is_dir()
    files = set_files(list_images(given, pattern)) if is_folder else [given] * (kind == "stack")
    kind = "stack" if files else kind
    for name, value, fits, owner in (
        ("pattern", pattern, is_folder or kind == "folder", "folder"),
        ("channel", channel, kind in ("stack", "array"), "stack"),
        ("axes", axes, kind == "stack", "stack"),
    ):
        if value is not None and not fits:
            where = f"{given}: " if isinstance(given, Path) else ""
            raise InputError(f"{where}{setting(name)} is for a {owner}, not for this {kind}")
    if kind == "folder":
        return FolderFootage(Frames(given, pattern, start=start, end=end), threads)
    selection = FrameSelection.parse(1, start, end, timed=kind == "video")
    if kind == "stack":
        return StackFootage(given, Stack(files, axes), selection, channel, threads)
    if kind == "array":
        if len({np.shape(frame) for frame in given}) > 1:
            raise InputError("the frames differ in shape")
        chosen = selection.among(range(len(given))) or [0, -1]
        return ArrayFootage(np.asarray(given)[chosen[0] : chosen[-1] + 1], channel)
    from flowkit.io.containers.video import VideoFootage

    return VideoFootage(given, selection, threads)
