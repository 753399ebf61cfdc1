"""A folder of images or a video, as consecutive pairs in constant memory."""

import hashlib
import os
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from flowkit.errors import InputError
from flowkit.io.files import opened
from flowkit.io.folders import by_name, list_files
from flowkit.io.images import IMAGE_SUFFIXES, PREVIEW_ENDING, read_image
from flowkit.io.video import VIDEO_SUFFIXES, frame_count, video_frames
from flowkit.text import counted, some_of
from flowkit.types import PathLike

_DIGESTED_BYTES = 2**20


@dataclass(frozen=True)
class Frame:
    name: str
    """A file's stem; in a video, `frame_000000` onwards."""
    path: Path
    label: str
    """What to call it in a message."""
    read: Callable[[], np.ndarray]
    """Decodes on the first call only."""


class Frames:
    """The images of a folder in natural order, or the frames of a video."""

    def __init__(self, source: PathLike) -> None:
        self.source = Path(source)
        self.is_video = not self.source.is_dir()
        self.pair_count: int | None
        """Exact for a folder; from the header, if any, for a video."""
        self.strays: list[Path] = []
        """Images in the folder that are not part of its numbered series."""
        if not self.is_video:
            images = list_files(self.source, IMAGE_SUFFIXES)
            images = [path for path in images if not path.name.endswith(PREVIEW_ENDING)]
            self.files = _one_series(self.source, images)
            self.strays = sorted(set(images) - set(self.files))
            self._names = by_name(self.source, self.files)
            self._check_enough(len(self.files))
            self.pair_count = len(self.files) - 1
        elif self.source.suffix.lower() in VIDEO_SUFFIXES:
            self.files = [self.source]
            count = frame_count(self.source)
            self.pair_count = count - 1 if count else None
        elif not self.source.exists():
            raise InputError(f"{source}: there is no such file or folder")
        elif self.source.suffix.lower() in IMAGE_SUFFIXES:
            raise InputError(f"{source}: it is one image; give two, a folder of frames or a video")
        else:
            raise InputError(f"{source}: neither a folder nor a video ({' '.join(VIDEO_SUFFIXES)})")

    def __iter__(self) -> Iterator[Frame]:
        if not self.is_video:
            for path in self.files:
                yield Frame(path.stem, path, str(path), cache(partial(read_image, path)))
            return
        count = 0
        for count, read in enumerate(video_frames(self.source), 1):
            name = f"frame_{count - 1:06}"
            yield Frame(name, self.source, f"{self.source} ({name})", cache(read))
        self._check_enough(count)

    def pairs(self) -> Iterator[tuple[Frame, Frame]]:
        return pairwise(self)

    def named(self, names: Collection[str]) -> Iterator[tuple[str, tuple[np.ndarray, np.ndarray]]]:
        """The two images of each pair whose first frame has one of these names."""
        left = dict.fromkeys(names)
        if all(map(self.could_have, left)):
            for first, second in self.pairs():
                if first.name in left:
                    del left[first.name]
                    yield first.name, (first.read(), second.read())
                if not left:
                    return
        absent = [name for name in left if not self.could_have(name)] or list(left)
        raise InputError(f"{self.source}: no pair starts with a frame named {some_of(absent)}")

    def could_have(self, name: str) -> bool:
        return bool(re.fullmatch(r"frame_\d{6,}", name)) if self.is_video else name in self._names

    def digest(self) -> str:
        """Tells this footage from other footage, wherever it lies, without reading all of it."""
        digest = hashlib.sha256()
        for path in () if self.is_video else self.files:
            digest.update(os.fsencode(path.name) + b"\0")
        with opened(self.files[0]) as stream:
            digest.update(stream.read(_DIGESTED_BYTES))
            if self.is_video:
                digest.update(str(stream.seek(0, os.SEEK_END)).encode())
        return digest.hexdigest()[:32]

    def _check_enough(self, count: int) -> None:
        if count < 2:
            raise InputError(f"{self.source}: it has {counted(count, 'frame')}, and a pair needs 2")


def _one_series(folder: Path, images: list[Path]) -> list[Path]:
    """Images whose names agree up to their first digit; all of them, if no such series leads."""
    groups: dict[str, list[Path]] = {}
    for path in images:
        prefix = re.split(r"\d", path.stem.casefold())[0].rstrip(" _-.(")
        groups.setdefault(prefix, []).append(path)
    series = [group for group in groups.values() if len(group) > 1]
    if len(series) > 1:
        starts = some_of([group[0].name for group in series])
        raise InputError(
            f"{folder}: it holds {len(series)} series of frames, starting at {starts}; give each "
            "its own folder"
        )
    return series[0] if series and 2 * len(series[0]) >= len(images) else images
