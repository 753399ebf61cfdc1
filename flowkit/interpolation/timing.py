"""A clip's distinct frames, and the moments that they show."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from typing import TypeVar

import numpy as np

from flowkit.core.errors import InputError
from flowkit.filterflow.estimator import FilterFlow
from flowkit.imageops.planes import blurred, pyramid
from flowkit.imageops.sampling import Sampler
from flowkit.imageops.workers import SERIAL
from flowkit.io.containers.base import SourceFrame

_Item = TypeVar("_Item")
_ROUNDING, _CODING_NOISE = 0.005, 0.1
"""Shares of a thumbnail's range: the most that rounding, and that compression, change a repeat."""
_REPEAT_SHARE = 0.3
"""A repeat changes by less than this share of the steps before and after it."""
_MOST_COPIES, _LONGEST_HOLD = 4, 0.135
"""In frames, and in seconds: a picture that is shown for longer than both is a pause."""
_CADENCE_RADIUS = 8
"""Distinct frames on each side that show a cadence: two periods of telecine."""


@dataclass(eq=False)
class KeyFrame:
    source: SourceFrame
    image: np.ndarray
    thumbnail: np.ndarray
    time: float
    """In steps of the nominal rate, from the first frame."""
    flow: np.ndarray | None = None


def windows(items: Iterable[_Item], radius: int) -> Iterator[tuple[list[_Item], int]]:
    """For each item, those within the radius, and its own place among them."""
    source = iter(items)
    window, place = list(islice(source, radius + 1)), 0
    while place < len(window):
        yield window, place
        window = [*window[place == radius :], *islice(source, 1)]
        place += place < radius


def key_frames(frames: Iterable[SourceFrame], rate: float) -> Iterator[tuple[KeyFrame, float]]:
    """Each frame that is no repeat, with its time. `rate` is 0 for frames that have no times."""
    distinct = _without_repeats(_keys(frames, rate), max(_MOST_COPIES, rate * _LONGEST_HOLD))
    for window, place in windows(distinct, _CADENCE_RADIUS):
        yield window[place], float(_even_times(window)[place])


def _keys(frames: Iterable[SourceFrame], rate: float) -> Iterator[KeyFrame]:
    start = None
    for frame in frames:
        image, time = frame.image(), frame.index if frame.time is None else frame.time * rate
        start = time if start is None else start
        planes = np.nan_to_num(np.atleast_3d(image).transpose(2, 0, 1).astype("f4", order="C"))
        levels = max(2, int(math.log2(min(image.shape[:2]) / 45)))
        yield KeyFrame(frame, image, pyramid(planes, levels, SERIAL)[-1], time - start)


def _without_repeats(keys: Iterator[KeyFrame], most_copies: float) -> Iterator[KeyFrame]:
    """A repeat is one of a few frames that change by no more than noise, in the midst of motion."""
    held, noise, steps = list[KeyFrame](), 0.0, list[tuple[float, KeyFrame, KeyFrame]]()
    expected = 0  # The frame up to which another repeat is no surprise.
    for last, key in pairwise(chain([None], keys, [None])):
        if last and key:
            change = _change(last, key)
            # Deep stills are measurements, of which only an exact copy may be dropped.
            is_coded = key.source.time is not None or key.image.dtype == np.uint8
            most = min(
                [_CODING_NOISE if is_coded else 1e-9, *(_REPEAT_SHARE * step[0] for step in steps)]
            )
            # A moment of rest looks like a badly coded repeat, but comes alone and does move.
            likely = steps and (
                key.source.index < expected or change < _REPEAT_SHARE**2 * steps[0][0]
            )
            if (
                change < most
                and len(held) < most_copies
                and (likely or not _moves(change, last, key))
            ):
                last.flow, held, noise = None, [*held, key], max(noise, change)
                continue
            steps.append((change, last, key))
        brief = 0 < len(held) <= most_copies - 1 and steps
        if brief and all(noise < _REPEAT_SHARE * one[0] and _moves(*one) for one in steps):
            expected = held[-1].source.index + 2 * _CADENCE_RADIUS
        else:
            yield from held
        if key:
            yield key
        held, noise, steps = [], 0.0, steps[-1:]


def _moves(change: float, one: KeyFrame, other: KeyFrame) -> bool:
    """Whether a change is too great for noise, or flow explains most of it."""
    if not _ROUNDING < change < 2 * _CODING_NOISE:
        return change > _ROUNDING
    moved = Sampler(other.thumbnail, SERIAL).warp(_flow(one, other))
    after, before = (np.square(one.thumbnail - image).sum() for image in (moved, other.thumbnail))
    return bool(after < before / 2)


def _change(one: KeyFrame, other: KeyFrame) -> float:
    """The greatest local change, so that a small thing's motion counts in full."""
    if one.thumbnail.shape != other.thumbnail.shape:
        return 1
    change = blurred(np.abs(one.thumbnail - other.thumbnail), 0.8, SERIAL).max()
    return float(change / (np.ptp(one.thumbnail) + 1e-30))


def _even_times(window: list[KeyFrame]) -> np.ndarray:
    """Telecine shows equal steps for unequal times, whereas a dropped frame makes a longer step."""
    times, holds = np.array([key.time for key in window]), np.diff([k.source.index for k in window])
    long = holds > holds.min(initial=2**30)
    if min(long.sum(), (~long).sum()) < 2:
        return times
    order = np.arange(len(times))
    even = np.polyval(np.polyfit(order, times, 1), order)
    if np.abs(even - times).max() > 0.6:
        return times
    travels = np.array([np.hypot(*_flow(*pair)).mean() for pair in pairwise(window)])
    expected = np.sqrt(holds[long].mean() / holds.min()) * np.median(travels[~long])
    return even if np.median(travels[long]) < expected else times


def _flow(one: KeyFrame, other: KeyFrame) -> np.ndarray:
    """(2, h, w), from a thumbnail to the next distinct one."""
    if one.flow is None:
        one.flow = np.zeros((2, *one.thumbnail.shape[1:]), np.float32)
        with suppress(InputError):
            found = FilterFlow(threads=1, confidence=False).estimate(
                one.thumbnail[0], other.thumbnail[0]
            )
            one.flow[:] = found.flow.transpose(2, 0, 1)
    return one.flow
