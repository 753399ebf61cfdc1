"""Drawing saved results: one file, or a folder of them on one scale."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self, TypeVar

import numpy as np

from flowkit.core.errors import InputError, naming, setting
from flowkit.core.fields import kind_of
from flowkit.core.parallel import ahead
from flowkit.core.types import Progress, silent
from flowkit.io.field_index import FieldIndex
from flowkit.io.fields import read_field
from flowkit.io.folders import is_picture, named_fields
from flowkit.io.frames import Frames
from flowkit.io.images import read_image
from flowkit.records import read_record, unmatched
from flowkit.saved.reading import (
    Reader,
    frames_behind,
    read_confidence,
    read_prediction,
    with_frames,
    workers_for,
)
from flowkit.viz import MAP_FOLDERS
from flowkit.viz.colours import Scale
from flowkit.viz.maps import map_picture, map_scale
from flowkit.viz.pictures import Pictures

_SAMPLED_FILES, _SAMPLED_PIXELS = 100, 40_000
"""A folder's scale comes from this many files, evenly spaced, and this many pixels of each."""
_Made = TypeVar("_Made")


def plain_style(source: Path) -> str:
    """A map's own style if the name ends in its word, as `a_blur.npy` does; otherwise colour."""
    word = re.split("[_-]", source.stem)[-1]
    for style, folder in MAP_FOLDERS.items():
        if word and word in (style, folder):
            first = next(iter(named_fields(source).values())) if source.is_dir() else source
            if is_picture(first) or read_field(first).ndim == 2:
                return style
    return "colour"


@dataclass(frozen=True)
class Drawing:
    """Results or maps by name, with their truth and their images where those are at hand."""

    fields: Mapping[str, Path]
    style: str
    truths: Mapping[str, Path] = field(default_factory=dict)
    images: tuple[Path, ...] = ()
    """For a single result: its first image, or both."""
    frames: Frames | None = None
    frame_rate: float | None = None
    """Results for each second of the footage, if that is known."""

    @classmethod
    def of_folder(
        cls, folder: Path, style: str, truths: Path | None, frames: Path | None, pattern: str | None
    ) -> Self:
        """A map's style takes the maps that a sequence wrote under this folder, if it has any."""
        run = folder.parent if folder.name == MAP_FOLDERS.get(style) else folder
        maps = run / MAP_FOLDERS.get(style, "")
        fields = named_fields(maps if maps.is_dir() else folder)
        cuts = unmatched(run)
        matched = {}
        if truths:
            index = FieldIndex(truths)
            due = [name for name in fields if name not in cuts or index.candidates(name, [name])]
            matched = index.match({name: [name] for name in due}, "truth")
        footage = frames_behind(run, frames, pattern) if frames else None
        record = read_record(run)
        rate = record.frame_rate if record else None
        if not rate and footage and footage.rate:
            rate = footage.rate / footage.selection.every
        return cls(fields, style, matched, frames=footage, frame_rate=rate)

    @property
    def inputs(self) -> list[Path]:
        footage = self.frames.files if self.frames else self.images
        return [*self.fields.values(), *self.truths.values(), *footage]

    def scale(self, max_flow: float | None, threads: int | None, progress: Progress) -> Scale:
        """Up to `max_flow`, else one that suits all the truths, else all the results."""
        paths = list((self.truths or self.fields).values())
        if max_flow is not None:
            if not 1e-6 <= max_flow < math.inf:
                raise InputError(
                    f"{setting('max_flow')} must be a positive number of pixels, not {max_flow:g}"
                )
            is_signed = self.style == "blur" or Scale.of(self._read(paths[0])).low < -max_flow / 10
            return Scale(-max_flow if is_signed else 0, max_flow)
        paths = paths[:: math.ceil(len(paths) / _SAMPLED_FILES)]
        samples = []
        for sample in ahead(
            self._read if len(paths) == 1 else self._sample, paths, workers_for(threads)
        ):
            samples.append(sample)
            progress("Measuring", len(samples), len(paths))
        if self.style in MAP_FOLDERS:
            with naming(paths[0]):
                return map_scale(self.style, np.concatenate([one.ravel() for one in samples])[None])
        return Scale.of(samples[0]) if len(samples) == 1 else Scale.of_sequence(samples)

    def draw(
        self,
        scale: Scale,
        finish: Callable[[str, np.ndarray], _Made],
        *,
        legend: bool = True,
        threads: int | None = None,
        progress: Progress = silent,
    ) -> Iterator[_Made]:
        """What `finish` makes of each name and its picture, in order. It runs on worker threads."""

        def make(job: tuple[str, Sequence[Reader]]) -> _Made:
            name, readers = job
            values = self._read(self.fields[name])
            truth = None
            if self.truths:  # A cut may have none.
                truth = self._read(self.truths[name]) if name in self.truths else values * np.nan
            images = [*(read() for read in readers), *map(read_image, self.images)]
            with naming(self.fields[name], *filter(None, [self.truths.get(name)]), *self.images):
                if self.style in MAP_FOLDERS:
                    picture = map_picture(self.style, values, scale=scale, legend=legend)
                else:
                    picture = Pictures(values, truth, images, scale=scale, legend=legend).draw(
                        self.style
                    )
            return finish(name, picture)

        with closing(
            ahead(make, with_frames(self.fields, self.frames), workers_for(threads))
        ) as results:
            for done, result in enumerate(results, 1):
                yield result
                progress("Drawing", done, len(self.fields))

    @cached_property
    def _kind(self) -> str:
        """The first truth's, else the first result's."""
        return kind_of(read_field(next(iter((self.truths or self.fields).values()))))

    def _read(self, path: Path) -> np.ndarray:
        if self.style == "confidence":
            return read_confidence(path)
        if self.truths:
            return read_prediction(path, self._kind)
        values = read_field(path)
        if self.style in MAP_FOLDERS and values.ndim != 2:
            raise InputError(f"{path}: it holds flow, and a {self.style} map has one value a pixel")
        if len(self.fields) > 1 and kind_of(values) != self._kind:
            raise InputError(
                f"{next(iter(self.fields.values()))} and {path}: flow and disparity cannot share "
                "a scale; draw them apart"
            )
        return values

    def _sample(self, path: Path) -> np.ndarray:
        values = self._read(path)
        step = max(1, round(math.sqrt(values.shape[0] * values.shape[1] / _SAMPLED_PIXELS)))
        return values[::step, ::step].copy()
