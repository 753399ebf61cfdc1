"""A folder of images, written again under the same names."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from flowkit.core.errors import InputError, naming, setting
from flowkit.core.pairs import size_of
from flowkit.core.samples import Plane
from flowkit.io.containers.base import Footage, OutputFrame, SourceFrame, Target
from flowkit.io.files import write_atomically
from flowkit.io.frames import Frame, Frames, list_images
from flowkit.io.images import can_hold, encode_picture, is_image_name
from flowkit.io.marks import ALIGNED, is_marked
from flowkit.io.series import template
from flowkit.io.video import is_video_name


class FolderFootage(Footage):
    def __init__(
        self, source: Path, pattern: str | None, start: str | float | None, end: str | float | None
    ) -> None:
        self._frames = frames = Frames(source, pattern, start=start, end=end)
        self.files, self.count, self.size = frames.files, frames.count, frames.size
        self.source, self.notes = source, frames.notes

    def __iter__(self) -> Iterator[SourceFrame]:
        for index, frame in enumerate(self._frames):
            yield SourceFrame(
                index, partial(self._checked, frame), partial(self._planes, frame), stored=frame
            )

    def name_of(self, index: int) -> str:
        return self.files[index].stem

    def outputs(self, target: Target) -> list[Path]:
        output, overwrite = target.path, target.overwrite
        if not output.is_dir() and (is_image_name(output) or is_video_name(output)):
            raise InputError(f"{output}: a folder of frames is written to a folder")
        if output.resolve() == self.source.resolve():
            raise InputError(f"{output}: it holds the frames themselves; use another folder")
        if not overwrite and (others := self._leftovers(output)):
            raise InputError(
                f"{others[0]}: it is of another sequence, and would pass for one of these frames; "
                f"use another folder, or remove that sequence with {setting('overwrite')}"
            )
        return [output / _new_name(path) for path in self.files]

    def write(self, target: Target, frames: Iterable[OutputFrame]) -> None:
        output, moved = target.path, map(self._encoded, frames)
        leftovers = self._leftovers(output)
        for path, content in zip(self.files, moved, strict=True):
            write_atomically(output / _new_name(path), content)
        for path in leftovers:
            path.unlink()

    def _checked(self, frame: Frame) -> np.ndarray:
        image = frame.read()
        if image.shape[1::-1] != self.size:
            first = "×".join(map(str, self.size))
            raise InputError(f"{frame.path}: it is {size_of(image)}, and the first frame {first}")
        return image

    def _planes(self, frame: Frame) -> list[Plane]:
        return [Plane(self._checked(frame))]

    def _encoded(self, new: OutputFrame) -> bytes:
        frame = new.template.stored
        suffix = Path(_new_name(frame.path)).suffix
        image = new.samples[0] if new.samples else self._checked(frame)
        with naming(frame.path):
            return encode_picture(suffix, image, ALIGNED)

    def _leftovers(self, output: Path) -> list[Path]:
        """Aligned frames that are named like these, but have no original in the source."""
        originals = set(map(_new_name, list_images(self.source)))
        ours = template(self.files[-1])
        return [
            path
            for path in (list_images(output) if output.is_dir() else ())
            if path.name not in originals and template(path) == ours
            if is_marked(path, ALIGNED)
        ]


def _new_name(path: Path) -> str:
    """TIFF stands in for the formats that are only read."""
    return path.name if can_hold(path.suffix, "u1") else f"{path.stem}.tif"
