"""Finding where each frame of some footage lies."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from flowkit.alignment.camera_path import tracked
from flowkit.alignment.registration import Follower, first_usable, mean_of
from flowkit.alignment.settings import SMOOTHING, AlignSettings
from flowkit.alignment.transforms import Transforms
from flowkit.classical.affine.registration import Reference
from flowkit.core.errors import NoMatchError, naming
from flowkit.core.parallel import ahead
from flowkit.core.types import Progress
from flowkit.imageops.jit import Workers
from flowkit.imageops.warping import Warp
from flowkit.io.containers.base import Footage, SourceFrame

Locator = Callable[[SourceFrame], Warp | None]
"""Gives a frame's warp, or None if it cannot be aligned."""
_FRAMES_IN_MEAN = 50


@dataclass
class Aligner:
    footage: Footage
    settings: AlignSettings
    workers: Workers
    progress: Progress
    ignore: np.ndarray | None = None
    failures: dict[int, NoMatchError] = field(default_factory=dict)
    """Why each frame that could not be aligned failed."""
    notes: list[str] = field(default_factory=list)

    def reference(self) -> tuple[int | None, np.ndarray]:
        """The first frame and its index, or the mean of frames that were aligned to it."""
        index, first = first_usable((frame.image() for frame in self.footage), self._prepare)
        if self.settings.to == "first":
            return index, first
        stride = -(-(self.footage.count or 1) // _FRAMES_IN_MEAN)
        locate = self.locator(first, index)
        warps = ((frame.image(), locate(frame)) for frame in self._read("Averaging", stride))
        mean = mean_of((image, warp) for image, warp in warps if warp)
        self.failures.clear()
        self.notes.clear()
        return None, first if mean is None else mean

    def locator(self, reference: np.ndarray, index: int | None) -> Locator:
        """Only under flow may it be called out of order. `index` is the reference's own frame."""
        size = reference.shape[1], reference.shape[0]
        if self.settings.motion == "flow":
            from flowkit.alignment.deformation import Deformation

            deformation = Deformation(reference, self.ignore)
        else:
            follower = Follower(reference, self._prepare)

        def locate(frame: SourceFrame) -> Warp | None:
            if frame.index == index:
                return Warp(np.eye(3), size)
            image, name = frame.image(), self.footage.name_of(frame.index)
            try:
                with naming(name):
                    if self.settings.motion == "flow":
                        return Warp(np.eye(3), size, np.dstack(deformation.flow_to(image)))
                    matrix = follower.follow(image)
            except NoMatchError as failure:
                self.failures[frame.index] = NoMatchError(str(failure))  # Without its frames.
                return None
            if follower.misfit and not self.notes:
                self.notes.append(f"Note: for the reference and {name}, {follower.misfit}.")
            return Warp(matrix, size)

        return locate

    def registered(self, reference: np.ndarray, index: int | None) -> Transforms:
        locate = self.locator(reference, index)
        matrices = [np.eye(3)]
        for frame in self._read("Aligning"):
            warp = locate(frame)
            matrices.append(warp.matrix if warp else matrices[-1])
        self.check_some_aligned(len(matrices) - 1, index)
        size = reference.shape[1], reference.shape[0]
        return Transforms(np.array(matrices[1:]), size, self.footage.size, sorted(self.failures))

    def check_some_aligned(self, count: int, index: int | None) -> None:
        if self.failures and len(self.failures) + (index is not None) == count:
            cause = self.failures[min(self.failures)]
            raise NoMatchError(f"{self.footage.source}: no frame aligns. At {cause}")

    def stabilised(self) -> Transforms:
        from flowkit.alignment.stabilisation import stabilised

        motion: Any = self.settings.motion
        smoothing, size = self.settings.smoothing or SMOOTHING, self.footage.size
        path = tracked(self._counted("Tracking"), size, motion, self.ignore, self.workers.threads)
        steps, times = np.array(path.steps), np.array(path.times)
        shots = [
            stabilised(steps[start:stop], times[start:stop], size, smoothing)
            for start, stop in pairwise([0, *path.cuts, len(steps)])
        ]
        matrices, zooms = zip(*shots, strict=True)
        return Transforms(
            np.concatenate(matrices), size, size, path.unaligned, path.cuts, max(zooms)
        )

    def _prepare(self, image: np.ndarray) -> Reference:
        motion: Any = "affine" if self.settings.motion == "flow" else self.settings.motion
        return Reference(image, motion, self.workers, self.ignore)

    def _counted(self, stage: str) -> Iterator[SourceFrame]:
        for frame in self.footage:
            self.progress(stage, frame.index, self.footage.count)
            yield frame

    def _read(self, stage: str, stride: int = 1) -> Iterator[SourceFrame]:
        def read(frame: SourceFrame) -> SourceFrame:
            frame.image()
            return frame

        chosen = (frame for frame in self._counted(stage) if frame.index % stride == 0)
        return ahead(read, chosen, self.workers.threads - 1)
