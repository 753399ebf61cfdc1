"""`track`: points followed both ways through a whole sequence."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np

from flowkit.core.errors import InputError, naming
from flowkit.core.fields import lands_inside
from flowkit.core.types import Estimator, PathLike, Progress, silent
from flowkit.filterflow.estimator import FilterFlow
from flowkit.filterflow.settings import Preset
from flowkit.io.containers.base import numbered
from flowkit.io.containers.opening import open_footage
from flowkit.io.frames import Frame, Frames
from flowkit.tracking.tracker import Sightings, Tracker

_PIXELS_HELD = 2**26
"""Of the frames that are read at once in order to go through them backward."""


@dataclass(frozen=True, eq=False)
class Tracks:
    """Where N points are in T frames.

    Attributes
    ----------
    positions : ndarray, shape (T, N, 2), float32
        x and y in pixels, with a best guess where a point is hidden.
    visible : ndarray, shape (T, N), bool
        False where it is covered, outside the frame, lost or beyond a cut.
    confidence : ndarray, shape (T, N), float32
        1 in a point's own frame, falling with each flow that led from there and
        with that flow's doubt, and 0 where it is not visible.
    """

    positions: np.ndarray
    visible: np.ndarray
    confidence: np.ndarray


def track(
    frames: np.ndarray | PathLike,
    points: np.ndarray,
    *,
    preset: Preset = "default",
    estimator: Estimator | None = None,
    threads: int | None = None,
    progress: Progress = silent,
) -> Tracks:
    """Follow points through a sequence, forward and backward from where each is given.

    Parameters
    ----------
    frames : ndarray, shape (T, H, W) or (T, H, W, C), or path
        The path is a video's, a folder's or a stack's.
    points : array_like, shape (N, 2) or (N, 3)
        x and y in the first frame's pixels, or frame, x and y. All count from 0.
    preset : {"fast", "default", "paper"}, default "default"
        That of the `FilterFlow` that finds the motion.
    estimator : Estimator, optional
        Another method to find it, such as a `FlowNetwork`.
    threads : int, optional
        By default, every core.
    progress : callable, optional
        Is called with a stage's name, the frames done, and their total.

    Returns
    -------
    Tracks

    Raises
    ------
    InputError
        If the frames cannot be read, or a point lies outside them.

    Examples
    --------
    >>> image = np.random.default_rng(0).integers(0, 256, (64, 96), np.uint8)
    >>> frames = np.array([np.roll(image, 3 * t, axis=1) for t in range(3)])
    >>> track(frames, [[40, 30]]).positions[:, 0].round().tolist()
    [[40.0, 30.0], [43.0, 30.0], [46.0, 30.0]]
    """
    if isinstance(frames, str | os.PathLike):
        source: Frames | list[Frame] = Frames(frames)
    else:
        footage = open_footage(frames)
        names = ((numbered(one.index), one) for one in footage)
        source = [Frame(name, footage.source, name, one.image, one.index) for name, one in names]
    queries = checked_queries(points, source)
    estimator = estimator or FilterFlow(preset=preset, threads=threads, confidence=True)
    found = [one for _, one in in_order(follow(source, queries, estimator, progress=progress))]
    positions = np.full((len(found), len(queries), 2), np.nan, np.float32)
    confidence = np.zeros(positions.shape[:2], np.float32)
    for index, one in enumerate(found):
        positions[index, one.ids], confidence[index, one.ids] = one.positions, one.confidence
    for order in (positions, positions[::-1]):  # Beyond a cut, a point stays where it was.
        for earlier, later in pairwise(order):
            np.copyto(later, earlier, where=np.isnan(later))
    return Tracks(positions, confidence > 0, confidence)


def checked_queries(points: np.ndarray, frames: Iterable[Frame]) -> np.ndarray:
    """(N, 3) as frame, x, y, from points that may lack the frame."""
    first = next(iter(frames))
    try:
        points = np.asarray(points, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"the points are not a table of numbers: {error}") from error
    if points.ndim != 2 or points.shape[1] not in (2, 3) or not len(points):
        raise InputError(f"points are (N, 2) as x, y or (N, 3) as frame, x, y, not {points.shape}")
    queries = np.insert(points, [0] * (3 - points.shape[1]), first.number, axis=1)
    (height, width), starts = first.read().shape[:2], queries[:, 0]
    # A point may lie on the far edge, as tools that count from the corner of a pixel put it.
    for index in np.flatnonzero(~lands_inside(queries[:, 1], queries[:, 2], (height, width), 0.5)):
        x, y = queries[index, 1:]
        raise InputError(f"the point at x = {x:g}, y = {y:g} is outside the {width}×{height} frame")
    for start in starts[
        ~np.isfinite(starts) | (starts != starts.round()) | (starts < first.number)
    ]:
        raise InputError(
            f"a point's frame must be a whole number from {first.number}, not {start:g}"
        )
    return queries


def follow(
    frames: Iterable[Frame],
    queries: np.ndarray,
    estimator: Estimator,
    grid: int | None = None,
    progress: Progress = silent,
) -> Iterator[tuple[Frame, Sightings, bool]]:
    """Each frame with its points, and whether time runs forward: first backward, then forward.

    `frames` is read several times. With a `grid`, points are also seeded that many pixels apart.
    """
    latest, numbers = queries[:, 0].max(initial=-1), []
    for frame in frames:
        if frame.number > latest:
            break
        numbers.append(frame.number)
    if numbers and numbers[-1] < latest:
        raise InputError(f"there is no frame {latest:g} to start from; the last is {numbers[-1]}")
    for forward in (False, True) if len(numbers) > 1 else (True,):
        tracker, stage = Tracker(estimator), "Tracking" if forward else "Tracking backward"
        count = getattr(frames, "count", None) if forward else len(numbers)
        for done, frame in enumerate(frames if forward else _backward(frames, len(numbers))):
            progress(stage, done, count if isinstance(count, int) else None)
            new = np.flatnonzero(queries[:, 0] == frame.number)
            if len(tracker) or len(new) or grid or not done:
                image = frame.read()
                with naming(frame.label):
                    tracker.advance(image)
            if not forward:  # A point's own frame belongs to the forward pass.
                yield frame, tracker.sightings(), forward
            tracker.add(new, queries[new, 1:])
            if grid:
                tracker.seed(grid)
            if forward:
                yield frame, tracker.sightings(), forward


def in_order(passes: Iterable[tuple[Frame, Sightings, bool]]) -> Iterator[tuple[Frame, Sightings]]:
    """Each frame once, with the points of both passes."""
    earlier = {}
    for frame, found, forward in passes:
        if not forward:
            earlier[frame.number] = found
        elif frame.number in earlier:
            both = zip(found, earlier.pop(frame.number), strict=True)
            yield frame, Sightings(*map(np.concatenate, both))
        else:
            yield frame, found


def _backward(frames: Iterable[Frame], count: int) -> Iterator[Frame]:
    """The first `count` frames, last first. A video decodes only forward, so it goes by blocks."""
    height, width = next(iter(frames)).read().shape[:2]
    block = max(_PIXELS_HELD // (height * width), 1)
    for stop in range(count, 0, -block):
        held = list(islice(frames, max(stop - block, 0), stop))
        while held:
            yield held.pop()
