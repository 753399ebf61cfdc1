"""The camera's path through a video, and where its shots end."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from flowkit.classical.affine.registration import FrameToFrame
from flowkit.classical.settings import Motion
from flowkit.core.errors import NoMatchError
from flowkit.core.parallel import ahead
from flowkit.imageops.geometry import resizing
from flowkit.imageops.jit import Workers
from flowkit.io.containers.base import SourceFrame
from flowkit.io.pixels import shrunk

_TRACKED_SIDE = 500
"""Frames shrink by a whole factor while their shorter side stays this long."""
_UNTIMED_RATE = 25
"""Frames a second, for a folder or a stack."""


class CameraPath(NamedTuple):
    steps: list[np.ndarray]
    """Each frame's matrix from the one before; the identity where there is none."""
    times: list[float]
    cuts: list[int]
    unaligned: list[int]


class _Small(NamedTuple):
    time: float
    image: np.ndarray


def tracked(
    frames: Iterable[SourceFrame],
    size: tuple[int, int],
    motion: Motion,
    ignore: np.ndarray | None,
    threads: int,
) -> CameraPath:
    factor = max(min(size) // _TRACKED_SIDE, 1)
    whole = tuple(slice(side - side % factor) for side in size[::-1])
    mask = None if ignore is None else shrunk(ignore[whole].astype(np.float32), 1 / factor) > 0
    spread = threads if threads > 1 else 0

    def reduced(frame: SourceFrame) -> _Small:
        time = frame.index / _UNTIMED_RATE if frame.time is None else frame.time
        return _Small(time, shrunk(frame.image()[whole], 1 / factor))

    def step(before: _Small, after: _Small) -> np.ndarray | None:
        tracker = FrameToFrame(motion, Workers(1), mask)
        try:
            tracker.step(before.image)
            return resizing(factor) @ tracker.step(after.image) @ resizing(1 / factor)
        except NoMatchError:
            return None

    path, earlier = CameraPath([np.eye(3)], [0], [], []), None
    pairs = pairwise(ahead(reduced, frames, spread))
    for index, (before, after, found) in enumerate(
        ahead(lambda pair: (*pair, step(*pair)), pairs, spread), 1
    ):
        # One flash or blurred frame is no cut, if the shot goes on behind it.
        if found is None and earlier and path.cuts[-1:] == [index - 1]:
            found = step(earlier, after)
            if found is not None:
                path.unaligned.append(path.cuts.pop())
        if found is None:
            path.cuts.append(index)
        path.steps.append(np.eye(3) if found is None else found)
        path.times[-1:] = before.time, after.time
        earlier = before
    return path
