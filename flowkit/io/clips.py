"""The pairs of a run: each frame with the next, or left with right."""

import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from flowkit.core.errors import InputError
from flowkit.io.frames import Frame, Frames


@dataclass(frozen=True)
class Clip:
    frames: Frames
    right: Frames | None = None
    """The other camera's frames, in stereo."""

    def __post_init__(self) -> None:
        if self.right:
            _check_cameras(self.frames, self.right)

    @property
    def sources(self) -> list[Frames]:
        return [self.frames, self.right] if self.right else [self.frames]

    @property
    def files(self) -> list[Path]:
        return [path for frames in self.sources for path in frames.files]

    @property
    def pair_count(self) -> int | None:
        return self.frames.count if self.right else self.frames.pair_count

    def pairs(self) -> Iterator[tuple[Frame, Frame]]:
        """A frame may be read from several threads, and is decoded once."""
        if not self.right:
            yield from pairwise(map(_shared, self.frames))
            return
        for left, right in zip_longest(self.frames, self.right):
            if left is None or right is None:
                lone: Any = left or right
                raise InputError(f"{lone.label}: the other camera has no frame for it")
            yield left, right


def _shared(frame: Frame) -> Frame:
    """Without a lock, two threads could both find that the frame is not decoded yet."""
    lock = threading.Lock()

    def read() -> np.ndarray:
        with lock:
            return frame.read()

    return replace(frame, read=read)


def _check_cameras(left: Frames, right: Frames) -> None:
    """Frames are paired in order, so refuse any sign that the two orders differ."""
    both = f"{left.source} and {right.source}"
    if left.files[0].samefile(right.files[0]):
        raise InputError(f"{both}: the left and the right frames are the same files")
    if (left.selection, left.scale) != (right.selection, right.scale):
        raise InputError(f"{both}: their frames are chosen or scaled differently")
    if left.count and right.count and left.count != right.count:
        raise InputError(f"{both}: they have {left.count:,} and {right.count:,} frames")
    if left.rate and right.rate and abs(left.rate / right.rate - 1) > 0.01:
        raise InputError(f"{both}: they have {left.rate:g} and {right.rate:g} frames a second")
    if not (left.is_video or right.is_video or left.is_list or right.is_list):
        places = (_changing_parts(left.files), _changing_parts(right.files))
        for one, other, place, other_place in zip(left.files, right.files, *places, strict=True):
            if place != other_place:
                raise InputError(
                    f"{one} and {other}: they would be paired, but are numbered differently"
                )


def _changing_parts(paths: list[Path]) -> list[list[int | str]]:
    """Of each name, the numbers and words that tell it from the camera's other frames."""
    parts = [
        [int(part) if part.isdecimal() else part for part in re.findall(r"\d+|[^\W\d_]+", stem)]
        for stem in (path.stem.casefold() for path in paths)
    ]
    changes = [len(set(column)) > 1 for column in zip_longest(*parts)]
    return [[part for part, kept in zip(one, changes, strict=False) if kept] for one in parts]
