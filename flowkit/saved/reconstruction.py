"""Turning saved disparities into files of depth or points."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from flowkit.core.errors import InputError, naming, setting
from flowkit.core.pairs import size_of
from flowkit.core.text import some_of
from flowkit.depth import Calibration
from flowkit.io.conversion import Converted, encoded
from flowkit.io.fields import FIELD_SUFFIXES
from flowkit.io.folders import by_name, list_files
from flowkit.io.frames import Frames
from flowkit.io.images import read_image
from flowkit.io.pixels import shrunk
from flowkit.io.ply import ply_parts
from flowkit.records import Record, read_record
from flowkit.saved.reading import read_confidence, read_prediction

DEPTH_SUFFIXES = (".npy", ".pfm", ".png", ".ply")
LEAST_CONFIDENCE = 0.5
"""A point is kept if it is likelier right than wrong."""


@dataclass(frozen=True, kw_only=True)
class Reconstruction:
    """`image` and `confidence` are files for one disparity; for a folder of them, the left frames
    and a folder."""

    calibration: Calibration
    calibration_file: Path | None = None
    image: Path | None = None
    confidence: Path | None = None
    least_confidence: float = LEAST_CONFIDENCE
    clip: bool = False

    def inputs(self) -> Iterator[Path]:
        """The files that no output may replace."""
        for path in filter(None, (self.calibration_file, self.image, self.confidence)):
            yield from list_files(path, FIELD_SUFFIXES) if path.is_dir() else [path]

    def jobs(self, source: Path, plan: Mapping[Path, Path]) -> Iterator[Callable[[], Converted]]:
        """One for each disparity in `plan`, all of which are `source` or lie under it."""
        record = read_record(source if source.is_dir() else source.parent)
        scale = record.scale if record else 1
        convert = partial(self._convert, record)
        if not source.is_dir():
            image = self.image and partial(lambda path: shrunk(read_image(path), scale), self.image)
            yield partial(convert, source, plan[source], image, self.confidence)
            return
        named = by_name(source, list(plan))
        confidences = {}
        if self.confidence:
            listed = list_files(self.confidence, FIELD_SUFFIXES, deep=True)
            confidences = by_name(self.confidence, listed)
            if missing := [name for name in named if name not in confidences]:
                raise InputError(f"{self.confidence}: it has no confidence for {some_of(missing)}")
        for name, read in self._frames(list(named), scale):
            path = named[name]
            yield partial(convert, path, plan[path], read, confidences.get(name))

    def _frames(self, names: list[str], scale: float) -> Iterator[tuple[str, Callable | None]]:
        if not self.image:
            yield from dict.fromkeys(names).items()
            return
        left = dict.fromkeys(names)
        for frame in Frames(self.image, scale=scale):
            if frame.name in left:
                del left[frame.name]
                yield frame.name, frame.read
            if not left:
                return
        raise InputError(f"{self.image}: it has no frame named {some_of(list(left))}")

    def _convert(
        self,
        record: Record | None,
        source: Path,
        target: Path,
        read: Callable | None,
        confidence: Path | None,
    ) -> Converted:
        disparity = read_prediction(source, "disparity")
        calibration, size = self.calibration, disparity.shape[::-1]
        if record and record.scale < 1 and size == tuple(record.document["pixels"]["results"]):
            size = tuple(record.document["pixels"]["source"])  # What the cameras took.
            calibration = replace(calibration, size=calibration.size or size)
        with naming(source):
            if self.calibration_file and not self.calibration.could_be_for(size[::-1]):
                raise InputError(
                    f"it is from images of {size[0]}×{size[1]}, far from twice the principal "
                    f"point in {self.calibration_file}. If they were resized or cropped, give "
                    f"their own {setting('focal')}, {setting('baseline')} and {setting('centre')}"
                )
            depth = calibration.depth(disparity)
        doubtful = 0
        if confidence:
            chance = read_confidence(confidence)
            if chance.shape != depth.shape or np.any((chance < 0) | (chance > 1)):
                raise InputError(
                    f"{confidence}: the confidence of {source} is {size_of(depth)}, from 0 to 1"
                )
            dropped = ~(chance >= self.least_confidence) & np.isfinite(depth)
            depth[dropped], doubtful = np.nan, int(np.count_nonzero(dropped))
        points = np.count_nonzero(np.isfinite(depth))
        ends = (float(end.reduce(depth, None)) if points else None for end in (np.fmin, np.fmax))
        figures = dict(zip(("nearest", "farthest"), ends, strict=True))
        figures |= {"points": int(points), "doubtful": doubtful}
        if target.suffix.lower() != ".ply":
            _, content, loss = encoded(source, target, depth, self.clip)
            return Converted(source, content, loss | figures)
        image = read() if read else None
        with naming(source):
            content = ply_parts(calibration.points(depth), image)
        return Converted(source, content, {"largest_change": 0.0, "clipped": 0, **figures})
