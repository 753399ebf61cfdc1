"""Finding where each frame of some footage lies."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from flowkit.alignment.registration import Follower, first_usable, mean_of
from flowkit.alignment.settings import AlignSettings
from flowkit.alignment.transforms import Transforms, nodes_of
from flowkit.classical.affine.registration import Reference
from flowkit.core.errors import NoMatchError, naming
from flowkit.core.parallel import ahead
from flowkit.core.types import Progress
from flowkit.imageops.jit import Workers
from flowkit.imageops.warping import Warp, warped
from flowkit.io.containers.base import Footage, SourceFrame

Locator = Callable[[SourceFrame], Warp | None]
"""Gives a frame's warp, or None if it cannot be aligned."""
_FRAMES_IN_MEAN = 50
"""Enough to leave a seventh of one frame's noise."""


class Aligner:
    """Each stage position is aligned on its own, and in square pixels."""

    def __init__(
        self,
        footage: Footage,
        settings: AlignSettings,
        workers: Workers,
        progress: Progress,
        ignore: np.ndarray | None = None,
    ) -> None:
        self._footage, self._settings = footage, settings
        self._workers, self._progress = workers, progress
        self._failures: dict[int, NoMatchError] = {}
        self._series = 0
        self.notes: list[str] = []
        # The other motions are the same in pixels of any shape.
        aspect = footage.pixel_aspect if settings.motion in ("rigid", "similarity") else 1
        across, down = self._stretch = max(aspect, 1), max(1 / aspect, 1)
        self._to_square = np.array(
            [[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2], [0, 0, 1]]
        )
        self._ignore = None if ignore is None else self._square(ignore.astype("f4")) > 0.1

    def transforms(self, reference: np.ndarray | None) -> Transforms:
        """Onto `reference`, or else onto what the settings name."""
        found = self._registered(reference)
        matrices = np.linalg.solve(self._to_square, found.matrices @ self._to_square)
        return replace(found, matrices=matrices / matrices[:, 2:, 2:])

    def _registered(self, file: np.ndarray | None) -> Transforms:
        size = self._footage.size if file is None else (file.shape[1], file.shape[0])
        is_flow, threads = self._settings.motion == "flow", self._workers.threads
        matrices, anchors, fields = [], 0, None
        with tempfile.TemporaryFile() as spool:  # Fields would fill the memory.
            for series in range(self._footage.series):
                self._series = series
                index, reference = self._reference() if file is None else (None, self._square(file))
                anchors += index is not None
                locate, matrix = self._locator(reference, index), np.eye(3)
                for warp in ahead(
                    locate, self._read("Aligning"), threads * (is_flow and threads > 1)
                ):
                    matrices.append(matrix := warp.matrix if warp else matrix)
                    if is_flow:
                        spool.write((nodes := nodes_of(warp.flow if warp else None, size)).data)
            if is_flow:
                spool.flush()
                fields = np.memmap(spool, np.float32, "r", shape=(len(matrices), *nodes.shape))
        if self._failures and len(self._failures) + anchors == len(matrices):
            cause = self._failures[min(self._failures)]
            raise NoMatchError(f"{self._footage.source}: no frame aligns. At {cause}")
        return Transforms(
            np.array(matrices), size, self._footage.size, sorted(self._failures), fields=fields
        )

    def _reference(self) -> tuple[int | None, np.ndarray]:
        """The first frame and its index, or the mean of frames that were aligned to it."""
        index, first = first_usable(
            ((one.index, one.image()) for one in self._frames()), self._prepare
        )
        if self._settings.to == "first":
            return index, first
        stride = -(-(self._footage.count or 1) // (_FRAMES_IN_MEAN * self._footage.series))
        locate, before = self._locator(first, index), (dict(self._failures), list(self.notes))
        warps = ((frame.image(), locate(frame)) for frame in self._read("Averaging", stride))
        mean = mean_of((image, warp) for image, warp in warps if warp)
        self._failures, self.notes = before
        return None, first if mean is None else mean

    def _locator(self, reference: np.ndarray, index: int | None) -> Locator:
        """Only under flow may it be called out of order. `index` is the reference's own frame."""
        size = reference.shape[1], reference.shape[0]
        if self._settings.motion == "flow":
            from flowkit.alignment.deformation import Deformation

            deformation = Deformation(reference, self._ignore)
        else:
            follower = Follower(reference, self._prepare)

        def locate(frame: SourceFrame) -> Warp | None:
            if frame.index == index:
                return Warp(np.eye(3), size)
            image, name = frame.image(), self._footage.name_of(frame.index)
            try:
                with naming(name):
                    if self._settings.motion == "flow":
                        return Warp(np.eye(3), size, np.moveaxis(deformation.flow_to(image), 0, 2))
                    matrix = follower.follow(image)
            except NoMatchError as failure:
                self._failures[frame.index] = NoMatchError(str(failure))  # Without its frames.
                return None
            if follower.misfit and not self.notes:
                self.notes.append(f"Note: for the reference and {name}, {follower.misfit}.")
            return Warp(matrix, size)

        return locate

    def _prepare(self, image: np.ndarray) -> Reference:
        motion: Any = "affine" if self._settings.motion == "flow" else self._settings.motion
        return Reference(image, motion, self._workers, self._ignore)

    def _square_size(self, size: tuple[int, ...]) -> tuple[int, int]:
        return round(size[0] * self._stretch[0]), round(size[1] * self._stretch[1])

    def _square(self, image: np.ndarray) -> np.ndarray:
        if self._stretch == (1, 1):
            return image
        shape = self._square_size(image.shape[1::-1])[::-1]
        return warped(image, np.linalg.inv(self._to_square), Workers(1), shape, None)

    def _frames(self, stage: str | None = None) -> Iterator[SourceFrame]:
        """Those of the present stage position."""
        for frame in self._footage:
            if frame.series == self._series:
                if stage:
                    self._progress(stage, frame.index, self._footage.count)
                yield replace(
                    frame, image=cache(partial(lambda read: self._square(read()), frame.image))
                )

    def _read(self, stage: str, stride: int = 1) -> Iterator[SourceFrame]:
        def read(frame: SourceFrame) -> SourceFrame:
            frame.image()
            return frame

        chosen = (frame for frame in self._frames(stage) if frame.index % stride == 0)
        return ahead(read, chosen, self._workers.threads - 1)
