"""A folder or a list of images, written again file for file."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np

from flowkit.core.errors import InputError, setting
from flowkit.core.pairs import size_of
from flowkit.core.parallel import ahead
from flowkit.core.samples import Plane, split
from flowkit.io.containers.base import Footage, OutputFrame, SourceFrame, Target, numbered, rejoined
from flowkit.io.containers.stills import REWRITTEN, Still, read_still
from flowkit.io.files import atomic_folder
from flowkit.io.frames import Frame, Frames, list_images
from flowkit.io.images import is_image_name
from flowkit.io.marks import is_marked, unsealed
from flowkit.io.series import template
from flowkit.io.video import is_video_name


class FolderFootage(Footage):
    """Frames keep their names, unless some are added: then all are numbered anew."""

    def __init__(self, frames: Frames, threads: int) -> None:
        self._frames, self._threads = frames, threads
        self.files, self.count, self.size = frames.files, frames.count, frames.size
        self.source, self.notes = frames.source, frames.notes
        self.pixel_aspect = read_still(self.files[0]).pixel_aspect

    def __iter__(self) -> Iterator[SourceFrame]:
        for index, frame in enumerate(self._frames):
            still = cache(partial(read_still, frame.path))
            planes = cache(partial(self._planes, frame, still))
            yield SourceFrame(index, partial(self._image, frame), planes, stored=still)

    def name_of(self, index: int) -> str:
        return self._frames.names[index]

    def outputs(self, target: Target) -> list[Path]:
        output = target.path
        if not output.is_dir() and (
            is_image_name(output) or is_video_name(output) or output.exists()
        ):
            raise InputError(f"{output}: a folder of frames is written to a folder")
        if output.resolve() in {path.parent.resolve() for path in self.files}:
            raise InputError(f"{output}: it holds the frames themselves; use another folder")
        paths = [output / self._name(target, index, index) for index in range(len(self.files))]
        # Other frames that are named like these would pass for them.
        alike, planned = template(paths[-1]), set(paths)
        present = list_images(output) if output.is_dir() else []
        others = [path for path in present if path not in planned and template(path) == alike]
        if target.density != 1:
            return paths + [path for path in others if re.fullmatch(r"frame_\d+", path.stem)]
        foreign = {path for path in unsealed(others) if not is_marked(path, target.mark)}
        others = [path for path in others if path not in foreign]
        # Those of another series in the source, such as a second camera's, belong here.
        originals = {path.stem for path in list_images(self.source)} if self.source.is_dir() else ()
        stale = [path for path in others if self._frames.could_have(path.stem)]
        strays = [path for path in others if path.stem not in originals]
        if strays and not target.overwrite:
            raise InputError(
                f"{strays[0]}: it is of another sequence, and would pass for one of these frames; "
                f"use another folder, or remove that sequence with {setting('overwrite')}"
            )
        return paths + list({*stale, *strays})

    def write(self, target: Target, frames: Iterable[OutputFrame]) -> None:
        def write(job: tuple[int, OutputFrame]) -> Sequence[str]:
            number, frame = job
            still = frame.template.stored
            path = folder / self._name(target, frame.template.index, number)
            layers = rejoined(frame, lambda: still().layers, target.size, self._frames.period)
            return still().write(path, layers or (), target)

        with atomic_folder(target.path, self.outputs(target)) as folder:
            spread = self._threads if self._threads > 1 else 0
            lost = {name for names in ahead(write, enumerate(frames), spread) for name in names}
        self.note_losses(lost)

    def _name(self, target: Target, index: int, number: int) -> str:
        suffix = self.files[index].suffix
        stem = self._frames.names[index] if target.density == 1 else numbered(number)
        return stem + (suffix if suffix.lower() in REWRITTEN else ".tif")

    def _image(self, frame: Frame) -> np.ndarray:
        return self._checked(frame, frame.read())

    def _planes(self, frame: Frame, still: Callable[[], Still]) -> list[Plane]:
        self._checked(frame, still().layers[0].samples)
        return [plane for layer in still().layers for plane in split(layer, self._frames.period)]

    def _checked(self, frame: Frame, image: np.ndarray) -> np.ndarray:
        if image.shape[1::-1] != self.size:
            first = "×".join(map(str, self.size))
            raise InputError(f"{frame.path}: it is {size_of(image)}, and the first frame {first}")
        return image
