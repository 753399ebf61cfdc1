"""A folder of images, a video or a TIFF stack, as consecutive pairs in constant memory."""

import hashlib
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, cached_property, partial
from itertools import groupby, pairwise
from pathlib import Path
from typing import Literal

import numpy as np

from flowkit.core.errors import InputError, setting
from flowkit.core.text import counted, some_of
from flowkit.core.types import PathLike
from flowkit.io.containers.base import numbered
from flowkit.io.containers.stills import image_of, period_of
from flowkit.io.files import opened
from flowkit.io.folders import LIST_SUFFIXES, list_files, listed_files
from flowkit.io.images import PICTURE_SUFFIXES, PREVIEW_ENDING, is_image_name
from flowkit.io.pixels import scaled_size, shrunk
from flowkit.io.selection import FrameSelection
from flowkit.io.series import Series, as_given, one_series, shot_pairs
from flowkit.io.stacks import Stack, is_stack, set_files
from flowkit.io.video import ANIMATION_SUFFIXES, Video, is_video, is_video_name

_DIGESTED_BYTES = 2**20
"""Fixed by the records that hold such a digest."""


@dataclass(frozen=True)
class Frame:
    """One frame of `Frames`, not yet decoded.

    Parameters
    ----------
    name : str
        A file's stem; in a video or stack, `frame_000000` onwards.
    path : Path
    label : str
        What to call it in a message.
    read : callable
        Gives the image. It decodes on the first call only, on any thread, however far the sequence
        has moved on.
    number : int
        Its position in the whole source, from 0.
    time : float, optional
        Seconds from a video's first frame.
    """

    name: str
    path: Path
    label: str
    read: Callable[[], np.ndarray]
    number: int = 0
    time: float | None = None


class Frames:
    """The images of a folder or a list, or the frames of a video or stack, each as a `Frame`.

    Parameters
    ----------
    source : path, or sequence of paths
        A folder is taken in the order of its names. Paths, or a text file of them, give their own.
    pattern : str, optional
        A glob that picks among the names. What it matches is taken even if the order is in doubt.
    every : int, default 1
        Take every such frame. Frames keep their names.
    start, end : float or str, optional
        The first and the last frame, both included. In a video: seconds, "1:30.5", or "120f" for
        frame 120. In a folder or stack: the frame's number.
    scale : float, default 1
        Shrinks the frames.
    doubles : bool, default False
        Take PIV's double shots, such as `1_a, 1_b, 2_a, 2_b`, each first shot before its second.
    axes : str, optional
        Names a stack's axes, such as "TCYX".

    Raises
    ------
    InputError
        If the source cannot be read, has under two frames, or its names give no single order.

    Examples
    --------
    >>> [(frame.name, frame.read().shape) for frame in Frames("data/samples/flow", scale=0.5)]
    [('frame10', (120, 160, 3)), ('frame11', (120, 160, 3))]
    """

    def __init__(
        self,
        source: PathLike | Sequence[PathLike],
        pattern: str | None = None,
        *,
        every: int = 1,
        start: str | float | None = None,
        end: str | float | None = None,
        scale: float = 1,
        doubles: bool = False,
        axes: str | None = None,
    ) -> None:
        listed = None
        if not isinstance(source, str | os.PathLike):
            listed = list(map(Path, source))
            source = os.path.commonpath([path.absolute().parent for path in listed] or [Path()])
        self.source = Path(source)
        self.kind = kind_of_sequence(self.source)
        if self.kind == "folder" and self.source.is_file():
            listed = listed_files(self.source)
        self.is_list = listed is not None
        self.files = [self.source]
        if self.kind == "folder" and not self.is_list:
            # An OME set of single images goes by their names, like any folder.
            files: list[Path] = set_files(list_images(self.source, pattern))
            if files and (is_stack(files[0]) or len(Stack(files).frames) < len(files)):
                self.kind, self.files = "stack", files
        self.is_video = self.kind != "folder"
        """Whether the frames have numbers, and no files of their own."""
        self.selection = FrameSelection.parse(every, start, end, timed=self.kind == "video")
        if not 0 < scale <= 1:
            raise InputError(f"{setting('scale')} must be above 0 and at most 1, not {scale:g}")
        self.pattern, self.scale, self.axes = pattern, scale, axes
        if axes is not None and self.kind != "stack":
            raise InputError(f"{source}: {setting('axes')} is for a stack, not for a {self.kind}")
        self.names: list[str] = []
        """What each of a folder's or a list's `files` is called as a frame. No two are alike."""
        self._in_doubt = False
        self.strays: list[Path] = []
        """Images in the folder that are not part of its series."""
        self.gaps: list[tuple[str, str]] = []
        """The names on both sides of each gap in a folder's numbering."""
        self.rate: float | None = None
        """A video's frames a second, before any are left out."""
        self.count: int | None
        """The frames chosen. For a video it follows from the header, if that has a length."""
        if pattern is not None and self.is_video and not self.source.is_dir():
            raise InputError(f"{source}: {setting('pattern')} picks among the files of a folder")
        if self.kind == "video":
            self._video = Video(self.source)
            self.rate = float(self._video.rate) if self._video.rate else None
            self.count = self.selection.count(self._video.count, self.rate)
        else:
            self._chosen = (
                self._open_stack(axes) if self.is_video else self._open_files(listed, doubles)
            )
            self.count = len(self._chosen)
            self._check_enough(self.count)
        self.pair_count = self.count - 1 if self.count else None

    def __iter__(self) -> Iterator[Frame]:
        if self.kind == "video":
            count = 0
            for one in self._video.frames(self.selection):
                count += 1
                yield self._numbered(one.number, partial(one.image, self.scale), one.time)
            self._check_enough(count)
        elif self.kind == "stack":
            for number in self._chosen:
                yield self._numbered(number, self._shrinking(self._stack.image, number))
        else:
            for number, name, path in zip(self._chosen, self.names, self.files, strict=True):
                read = cache(self._shrinking(self._image, path))
                yield Frame(name, path, str(path), read, number)

    @cached_property
    def period(self) -> int:
        """Pixels after which the colours of a folder's mosaics repeat; 1 if they are none."""
        return period_of(self.files)

    def pairs(self) -> Iterator[tuple[Frame, Frame]]:
        """Go through the consecutive frames.

        Returns
        -------
        iterator of (Frame, Frame)
        """
        return pairwise(self)

    @cached_property
    def source_size(self) -> tuple[int, int]:
        """The first frame's width and height, upright."""
        if self.kind == "video":
            return self._video.size
        image = self._stack.image(0) if self.is_video else image_of(self.files[0], 1)
        return image.shape[1], image.shape[0]

    @property
    def size(self) -> tuple[int, int]:
        """The first frame's width and height as it is read, after `scale`."""
        return scaled_size(self.source_size, self.scale)

    @property
    def notes(self) -> list[str]:
        """What the user should know about a folder's files."""
        notes = self._stack.notes if self.kind == "stack" else []
        if self._in_doubt:
            order = some_of([path.name for path in self.files], 8)
            notes.append(f"Note: the names leave the order in doubt; it is taken as {order}.")
        if self.strays:
            strays = some_of([path.name for path in self.strays])
            notes.append(f"Note: left out what is not named like {self.files[0].name}: {strays}.")
        if self.gaps:
            gaps = some_of([f"from {before} to {after}" for before, after in self.gaps])
            notes.append(f"Note: the numbering has {counted(len(self.gaps), 'gap')}: {gaps}.")
        return notes

    def named(self, names: Collection[str]) -> Iterator[tuple[str, tuple[np.ndarray, np.ndarray]]]:
        """The two images of each pair whose first frame has one of these names."""
        for first, second in self.named_pairs(names):
            yield first.name, (first.read(), second.read())

    def named_pairs(self, names: Collection[str]) -> Iterator[tuple[Frame, Frame]]:
        """Each pair whose first frame has one of these names, not yet read."""
        left = dict.fromkeys(names)
        if all(map(self.could_have, left)):
            for first, second in self.pairs():
                if first.name in left:
                    del left[first.name]
                    yield first, second
                if not left:
                    return
        absent = [name for name in left if not self.could_have(name)] or list(left)
        raise InputError(f"{self.source}: no pair starts with a frame named {some_of(absent)}")

    def could_have(self, name: str) -> bool:
        """Whether a frame of the source, chosen or not, may have this name."""
        return bool(re.fullmatch(r"frame_\d{6,}", name)) if self.is_video else name in self._names

    def fingerprints(self) -> dict[str, str]:
        """A hash of each file's whole content, by its name."""
        found = {}
        for path, name in zip(
            self.files, self.names or [one.stem for one in self.files], strict=True
        ):
            with opened(path) as stream:
                digest = hashlib.file_digest(stream, "sha256")  # type: ignore[call-overload]
            found[name + path.suffix] = digest.hexdigest()[:32]
        return found

    def digest(self) -> str:
        """What `flowkit.sequence/1` records know footage by: its names and its first megabyte."""
        digest = hashlib.sha256()
        for path in () if self.is_video else self.files:
            digest.update(os.fsencode(path.name) + b"\0")
        with opened(self.files[0]) as stream:
            digest.update(stream.read(_DIGESTED_BYTES))
            if self.is_video:
                digest.update(str(stream.seek(0, os.SEEK_END)).encode())
        return digest.hexdigest()[:32]

    def _open_files(self, listed: list[Path] | None, doubles: bool) -> list[int]:
        if listed is None:
            images = list_images(self.source, self.pattern)
            series = self._ordered(images, doubles)
        else:
            images = [path for path in listed if fnmatchcase(path.name, self.pattern or "*")]
            series = as_given(images)
            if absent := [path for path in images if not path.is_file()]:
                raise InputError(f"{self.source}: there is no such file as {some_of(absent, 2)}")
        names = [path.stem for path in series.files]
        if len({name.casefold() for name in names}) < len(names):
            names = [f"{at:06}_{name}" for at, name in enumerate(names)]
        chosen = self.selection.among(series.numbers)
        self.files = [series.files[at] for at in chosen]
        self.names, self._names = [names[at] for at in chosen], set(names)
        self.strays = sorted(set(images) - set(series.files))
        spanned = {path.stem for path in series.files[chosen[0] : chosen[-1]]} if chosen else ()
        self.gaps = [gap for gap in series.gaps if gap[0] in spanned]
        return chosen

    def _ordered(self, images: list[Path], doubles: bool) -> Series:
        if doubles and (shots := shot_pairs(images, anywhere=True)):
            return as_given([path for shot in shots for path in shot])
        try:
            return one_series(images)
        except InputError as doubt:
            if self.pattern is None:
                raise InputError(
                    f"{self.source}: {doubt}. To take all in natural order, give "
                    f"{setting('pattern')} '*'; for another order, a .txt file that lists them"
                ) from None
        self._in_doubt = True
        return as_given(images)

    def _open_stack(self, axes: str | None) -> list[int]:
        stack = self._stack = Stack(self.files, axes)
        series = stack.series[stack.frames[0].series]
        long = {axis: n for axis, n in zip(series.axes, series.shape, strict=True) if n > 1}
        if stack.positions > 1:
            raise InputError(
                f"{self.source}: it holds {stack.positions} stage positions, with no motion "
                "between them; give a file that holds one"
            )
        if len(long.keys() - {"C"}) > 1:
            sizes = " × ".join(f"{n} {axis}" for axis, n in long.items())
            raise InputError(
                f"{self.source}: its pages are {sizes}, so each frame is a volume; save one plane "
                "or a projection"
            )
        return self.selection.among(range(len(stack.frames)))

    def _image(self, path: Path) -> np.ndarray:
        return image_of(path, self.period)

    def _numbered(
        self, number: int, read: Callable[[], np.ndarray], time: float | None = None
    ) -> Frame:
        name = numbered(number)
        return Frame(name, self.source, f"{self.source} ({name})", cache(read), number, time)

    def _shrinking(self, read: Callable[..., np.ndarray], what: object) -> Callable[[], np.ndarray]:
        return lambda: shrunk(read(what), self.scale)

    def _check_enough(self, count: int) -> None:
        if count < 2:
            chosen = "" if self.selection == FrameSelection() else " in the part chosen"
            raise InputError(
                f"{self.source}: it has {counted(count, 'frame')}{chosen}, and a pair needs 2"
            )


def kind_of_sequence(path: Path) -> Literal["folder", "video", "stack"]:
    """A text file that lists images counts as a folder."""
    if not path.exists():
        raise InputError(f"{path}: there is no such file or folder")
    if path.is_dir() or path.suffix.lower() in LIST_SUFFIXES:
        return "folder"
    if is_stack(path):
        return "stack"
    if is_video_name(path) and path.suffix.lower() not in ANIMATION_SUFFIXES:
        return "video"  # Without loading Pillow's plugins.
    if is_image_name(path) and not is_video(path):
        raise InputError(f"{path}: it is one image; give two, a folder of frames or a video")
    return "video"


def is_sequence(path: Path) -> bool:
    """Whether this is a folder, a list, a video or a stack, and not one image."""
    return (
        path.is_dir()
        or path.suffix.lower() in LIST_SUFFIXES
        or (path.is_file() and (is_stack(path) or is_video(path)))
    )


def list_images(folder: Path, pattern: str | None = None, *, deep: bool = False) -> list[Path]:
    """The images that may be frames: no previews, animations, or raw files beside their JPEGs."""
    files = list_files(folder, deep=deep)
    if pattern is not None:
        files = [path for path in files if fnmatchcase(path.name, pattern)]
        if not files:
            raise InputError(f"{folder}: no file's name matches {setting('pattern')} '{pattern}'")
    common = {path.with_suffix("") for path in files if path.suffix.lower() in PICTURE_SUFFIXES}
    return [
        path
        for path in files
        if (path.suffix.lower() in PICTURE_SUFFIXES or path.with_suffix("") not in common)
        and is_image_name(path)
        and not path.name.endswith(PREVIEW_ENDING)
        and not (is_video_name(path) and is_video(path))
    ]


def find_clips(root: Path) -> list[Path]:
    """The folders of frames, videos and stacks in a tree. A folder of frames is not searched."""
    if not root.is_dir():
        return [root]
    images = list_images(root, deep=True)
    clips: list[Path] = []
    for folder, within in groupby(sorted(images, key=lambda path: path.parent), lambda p: p.parent):
        files = list(within)
        if is_stack(files[0]):
            clips += filter(is_stack, files)
        elif len(files) > 1 and folder == root:
            return [root]
        elif len(files) > 1:
            clips.append(folder)
    place = {path: at for at, one in enumerate(images) for path in (one, one.parent)}
    videos = [path for path in list_files(root, deep=True) if is_video_name(path)]
    return [*sorted(clips, key=place.__getitem__), *(v for v in videos if v not in place)] or [root]
