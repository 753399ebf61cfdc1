"""Finding where each frame of some footage lies."""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from flowkit.alignment.registration import Follower, Pose, held, mean_of, only_shifts
from flowkit.alignment.settings import MOTIONS, AlignSettings
from flowkit.alignment.transforms import Transforms, nodes_of
from flowkit.core.errors import NoMatchError, setting
from flowkit.core.parallel import ahead
from flowkit.core.types import Progress
from flowkit.imageops.warping import Warp, warped
from flowkit.imageops.workers import SERIAL, Workers
from flowkit.io.containers.base import Footage, SourceFrame

_SAMPLE = 14
"""The frames that are held in memory, to choose a reference and a motion and to find a pattern."""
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
        self.motion = settings.motion or "translation"
        """The one given, or else the widest that any position has needed."""
        # The other motions are the same in pixels of any shape.
        aspect = footage.pixel_aspect if settings.motion in (None, "rigid", "similarity") else 1
        across, down = self._stretch = max(aspect, 1), max(1 / aspect, 1)
        self._to_square = np.array(
            [[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2], [0, 0, 1]]
        )
        self._ignore = None if ignore is None else self._square(ignore.astype("f4")) > 0.1

    def transforms(self, file: np.ndarray | None) -> Transforms:
        """Onto the image in `file`, or else onto what the settings name."""
        size = self._footage.size if file is None else (file.shape[1], file.shape[0])
        file = None if file is None else self._square(file)
        is_flow = self._settings.motion == "flow"
        matrices: list[np.ndarray] = []
        fields = None
        with tempfile.TemporaryFile() as spool:  # Fields would fill the memory.
            for series in range(self._footage.series):
                self._series = series
                if not is_flow:
                    matrices.extend(self._matrices(file))
                    continue
                for warp in self._flows(file):
                    matrices.append(np.eye(3))
                    spool.write((nodes := nodes_of(warp.flow if warp else None, size)).data)
            if is_flow:
                spool.flush()
                fields = np.memmap(spool, np.float32, "r", shape=(len(matrices), *nodes.shape))
        references = self._footage.series * (file is None)
        if self._failures and len(self._failures) + references >= len(matrices):
            name, cause = self._footage.name_of(at := min(self._failures)), self._failures[at]
            raise NoMatchError(f"{self._footage.source}: no frame aligns. At {name}: {cause}")
        found = np.linalg.solve(self._to_square, np.array(matrices) @ self._to_square)
        found /= found[:, 2:, 2:]
        return Transforms(found, size, self._footage.size, sorted(self._failures), fields=fields)

    def _matrices(self, file: np.ndarray | None) -> np.ndarray:
        motion: Any = self._settings.motion
        follower, (sample, whole) = Follower(motion, self._workers, self._ignore), self._sample()
        surveyed = follower.survey([one.image() for one in sample], file)
        located: Iterator[tuple[SourceFrame, Any]] = zip(sample, surveyed, strict=True)

        def followed(frames: Iterable[SourceFrame]) -> Iterator[tuple[SourceFrame, Any]]:
            follower.rewind()
            return ((frame, follower.follow(frame.image())) for frame in frames)

        if to_mean := self._settings.to == "mean":
            known = (one for one in followed(self._averaged()) if isinstance(one[1], Pose))
            follower.average((frame.image(), pose.matrix) for frame, pose in known)
        if to_mean or not whole:
            located = followed(self._read("Aligning"))
        poses: list[Pose | None] = []
        for frame, pose in located:
            if not isinstance(pose, Pose):
                self._failures[frame.index], pose = pose, None
            poses.append(pose)
        if follower.misfit and not self.notes:
            self.notes.append(
                f"Note: {setting('motion')} {follower.misfit} fits these frames better."
            )
        if motion is None and follower.motion == "rigid" and only_shifts(list(filter(None, poses))):
            matrices = held([pose and pose.shift for pose in poses])
        else:
            matrices = held([pose and pose.matrix for pose in poses])
            self.motion = max(self.motion, follower.motion, key=MOTIONS.index)
        return matrices @ np.linalg.inv(matrices[0]) if file is None else matrices

    def _flows(self, file: np.ndarray | None) -> Iterator[Warp | None]:
        from flowkit.alignment.deformation import Deformation

        def locate(frame: SourceFrame) -> Warp | None:
            if frame.index == index:
                return Warp(np.eye(3), size)
            try:
                return Warp(np.eye(3), size, np.moveaxis(deformation.flow_to(frame.image()), 0, 2))
            except NoMatchError as failure:
                self._failures[frame.index] = NoMatchError(str(failure))  # Without its frames.
                return None

        index, reference = None, file
        if reference is None:
            follower, sample = Follower("affine", self._workers, self._ignore), self._sample()[0]
            follower.survey([one.image() for one in sample], None, plain=True)
            index, reference = sample[follower.chosen].index, sample[follower.chosen].image()
        size, threads = (reference.shape[1], reference.shape[0]), self._workers.threads
        deformation = Deformation(reference, self._ignore)
        if self._settings.to == "mean":
            before = dict(self._failures)
            warps = ((frame.image(), locate(frame)) for frame in self._averaged())
            mean = mean_of((image, warp) for image, warp in warps if warp)
            index, self._failures = None, before
            deformation = Deformation(reference if mean is None else mean, self._ignore)
        return ahead(locate, self._read("Aligning"), threads * (threads > 1))

    def _sample(self) -> tuple[list[SourceFrame], bool]:
        """The first few frames and others evenly up to the last, and whether that is all."""
        sample, whole = [], True
        for frame in self._frames("Sampling"):
            sample.append(frame)
            if len(sample) > _SAMPLE:
                at = np.array([one.index for one in sample])
                del sample[4 + (at[5:] - at[3:-2]).argmin()]
                whole = False
        return sample, whole

    def _averaged(self) -> Iterator[SourceFrame]:
        most = _FRAMES_IN_MEAN * self._footage.series
        return self._read("Averaging", -(-(self._footage.count or 1) // most))

    def _square_size(self, size: tuple[int, ...]) -> tuple[int, int]:
        return round(size[0] * self._stretch[0]), round(size[1] * self._stretch[1])

    def _square(self, image: np.ndarray) -> np.ndarray:
        if self._stretch == (1, 1):
            return image
        shape = self._square_size(image.shape[1::-1])[::-1]
        return warped(image, np.linalg.inv(self._to_square), SERIAL, shape, None)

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
