"""Frames that are already in memory."""

from collections.abc import Iterable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np

from flowkit.core.errors import InputError, setting
from flowkit.core.limits import MIN_SIDE
from flowkit.core.samples import Plane, is_mosaic, split
from flowkit.io.containers.base import Footage, OutputFrame, SourceFrame, Target, rejoined
from flowkit.io.pixels import for_matching


class ArrayFootage(Footage):
    """A (T, H, W) or (T, H, W, C) array. What is written becomes `written`, and no file."""

    def __init__(self, frames: np.ndarray, channel: int | None) -> None:
        fits = frames.ndim in (3, 4) and frames.size and min(frames.shape[1:3]) >= MIN_SIDE
        if not fits or frames.dtype.kind not in "buif":
            raise InputError(
                f"frames are (T, H, W) or (T, H, W, C), with sides of {MIN_SIDE} or more, "
                f"not {frames.dtype} {frames.shape}"
            )
        if channel and channel > (channels := np.atleast_3d(frames[0]).shape[2]):
            raise InputError(
                f"the array has no {setting('channel')} {channel}; its last is {channels}"
            )
        self._frames, self._channel = frames, channel
        self._period = 1 + (is_mosaic(frames[0]) or is_mosaic(frames[len(frames) // 2]))
        self.source, self.files, self.notes = Path("the array"), [], []
        self.count, self.size = len(frames), (frames.shape[2], frames.shape[1])
        self.written = frames[:0]

    def __iter__(self) -> Iterator[SourceFrame]:
        for index, frame in enumerate(self._frames):
            image, planes = partial(self._image, frame), partial(split, Plane(frame), self._period)
            yield SourceFrame(index, cache(image), cache(planes), stored=frame)

    def outputs(self, target: Target) -> list[Path]:
        return []

    def write(self, target: Target, frames: Iterable[OutputFrame]) -> None:
        def samples(frame: OutputFrame) -> np.ndarray:
            old = frame.template.stored
            return (rejoined(frame, lambda: [Plane(old)], target.size, self._period) or [old])[0]

        shape = (*target.size[::-1], *self._frames.shape[3:])
        self.written = np.fromiter(map(samples, frames), np.dtype((self._frames.dtype, shape)))

    def _image(self, frame: np.ndarray) -> np.ndarray:
        if frame.ndim == 3 and self._channel:
            return frame[..., self._channel - 1]
        if frame.ndim == 3 and frame.shape[2] not in (3, 4):
            return frame.mean(axis=2, dtype=np.float32)
        return for_matching(frame, Plane(frame), self._period)
