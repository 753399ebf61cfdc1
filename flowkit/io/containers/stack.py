"""A TIFF stack or an OME set as footage."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from flowkit.core.errors import InputError, setting
from flowkit.core.samples import Plane, split
from flowkit.io.containers.base import Footage, OutputFrame, SourceFrame, Target, numbered, rejoined
from flowkit.io.containers.stack_writer import StackWriter
from flowkit.io.files import atomic_folder, atomic_path, check_suffix
from flowkit.io.pixels import ORIENTATION_TAG
from flowkit.io.selection import FrameSelection
from flowkit.io.stacks import Stack, StackFrame


class StackFootage(Footage):
    """The frames of a `Stack`. A folder that holds a set is written to a folder."""

    def __init__(
        self,
        source: Path,
        stack: Stack,
        selection: FrameSelection,
        channel: int | None,
        threads: int,
    ) -> None:
        self.source, self.files, self.series = source, stack.paths, stack.positions
        self._stack, self._channel, self._threads = stack, channel and channel - 1, threads
        numbers = set(selection.among(range(max(one.number for one in stack.frames) + 1)))
        self._chosen = [at for at, one in enumerate(stack.frames) if one.number in numbers]
        self.count, self.notes = len(self._chosen), stack.notes
        plane, view = stack.plane(next(iter(stack.frames[0].pages.values())))
        self.size, self.pixel_aspect = (
            (plane.samples.shape[1], plane.samples.shape[0]),
            pixel_aspect(view),
        )
        channels = len(stack.channels()) or view.samplesperpixel
        if channel and channel > channels:
            raise InputError(
                f"{source}: it has no {setting('channel')} {channel}; its last is {channels}"
            )

    def __iter__(self) -> Iterator[SourceFrame]:
        for index, at in enumerate(self._chosen):
            frame, stack = self._stack.frames[at], self._stack
            layers = cache(partial(layers_of, stack, frame))
            yield SourceFrame(
                index,
                cache(partial(stack.image, at, self._channel)),
                cache(partial(self._planes, layers)),
                stored=(frame, layers),
                series=frame.position,
            )

    def name_of(self, index: int) -> str:
        return numbered(self._chosen[index])

    def outputs(self, target: Target) -> list[Path]:
        if not self.source.is_dir():
            check_suffix(target.path, (".tif", ".tiff", ".btf"), "a stack")
            return [target.path]
        if target.path.suffix.lower() in (".tif", ".tiff") and not target.path.is_dir():
            raise InputError(f"{target.path}: a folder of stacks is written to a folder")
        return [target.path / path.name for path in self.files]

    def write(self, target: Target, frames: Iterable[OutputFrame]) -> None:
        def with_layers(new: OutputFrame) -> tuple[StackFrame, float, list[np.ndarray] | None]:
            frame, layers = new.template.stored
            return frame, new.offset, rejoined(new, layers, target.size, self._stack.period)

        with ExitStack() as stack:
            if self.source.is_dir():
                folder = stack.enter_context(atomic_folder(target.path, self.outputs(target)))
                paths = {path: folder / path.name for path in self.files}
            else:
                paths = {self.source: stack.enter_context(atomic_path(target.path))}
            writer = StackWriter(self._stack, target)
            writer.write(paths, map(with_layers, frames), self._threads)
        self.note_losses(writer.lost)

    def _planes(self, layers: Callable[[], list[Plane]]) -> list[Plane]:
        return [plane for layer in layers() for plane in split(layer, self._stack.period)]


def layers_of(stack: Stack, frame: StackFrame) -> list[Plane]:
    """The samples of a frame's pages, each followed by those of its mask."""
    pages = [page for one in frame.pages.values() for page in (one, *stack.masks(one))]
    return [stack.plane(page)[0] for page in pages]


def pixel_aspect(view: Any) -> float:
    """From a page's resolution. Beyond 4 to 1, that is of a line scan, or was never meant."""
    across, down = view.resolution[:: -1 if view.tags.valueof(ORIENTATION_TAG, 1) > 4 else 1]
    return down / across if across / 4 <= down <= across * 4 and down else 1
