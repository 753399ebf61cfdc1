"""A whole video, folder or stack at another frame rate, in constant memory."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from flowkit.core.errors import InputError, naming, setting
from flowkit.core.parallel import ahead
from flowkit.core.types import Estimator, Progress, silent
from flowkit.interpolation.layers import PairMotion
from flowkit.interpolation.pair import between, motion_between
from flowkit.interpolation.timing import KeyFrame, key_frames, windows
from flowkit.io.containers.base import Footage, OutputFrame, SourceFrame, Target
from flowkit.io.files import check_outputs
from flowkit.io.outputs import check_replaceable

MARK = "Interpolated by flowkit"
"""The tag on outputs, which only another interpolation may replace."""
_MOST_DENSITY = 1000
"""Output frames for each source frame; more is a slip of the finger."""
_CLOCK_ROUNDING = 1.01e-3
"""In seconds: Matroska rounds times to milliseconds, so a frame this near its place is in it."""


@dataclass
class Interpolated:
    """What was written."""

    frames: int = 0
    repeats: int = 0
    """Source frames that only repeated the one before."""
    cuts: list[str] = field(default_factory=list)
    """The names of the frames that begin a new shot."""


class _Span(NamedTuple):
    first: KeyFrame
    second: KeyFrame
    start: float
    end: float
    motion: PairMotion | None
    """None across a cut, and after the last frame."""


def interpolate_footage(
    footage: Footage,
    output: Path,
    density: Fraction,
    estimator: Estimator,
    *,
    steady: bool = False,
    slow: bool = False,
    overwrite: bool = False,
    threads: int = 1,
    progress: Progress = silent,
) -> Interpolated:
    """Write `density` frames for each of the footage's, as the same kind of footage.

    With `steady`, all are evenly spaced, even if that drops originals that came at odd times.
    With `slow`, the rate stays and the time is stretched. `threads` render beside the estimator.
    """
    if not 1 / _MOST_DENSITY <= density <= _MOST_DENSITY:
        raise InputError(
            f"the rate can change by up to {_MOST_DENSITY} times, not {float(density):g}"
        )
    if slow and not footage.rate:
        raise InputError(f"{footage.source}: {setting('slow')} is for a video; this has no rate")
    target = Target(
        output, footage.size, density, density if slow else Fraction(1), MARK, overwrite
    )
    outputs = footage.outputs(target)
    check_outputs(outputs, footage.files)
    check_replaceable(outputs, overwrite=overwrite, mark=MARK)
    report = Interpolated()

    def jobs() -> Iterator[Callable[[], OutputFrame]]:
        for _, frames in groupby(footage, lambda frame: frame.series):
            spans = _spans(footage, frames, estimator, report)
            for job in _schedule(spans, float(footage.rate or 0), density, steady):
                progress(
                    "Interpolating", report.frames, footage.count and footage.count * float(density)
                )
                report.frames += 1
                yield job

    footage.write(target, ahead(lambda job: job(), jobs(), threads if threads > 1 else 0))
    return report


def _spans(
    footage: Footage, frames: Iterable[SourceFrame], estimator: Estimator, report: Interpolated
) -> Iterator[_Span]:
    """From each distinct frame to the next. A video's last frame lasts for one step."""
    ends: list[SourceFrame] = []

    def noted() -> Iterator[SourceFrame]:
        for frame in frames:
            ends[:] = [frame]
            yield frame

    for window, place in windows(key_frames(noted(), float(footage.rate or 0)), 1):
        (first, start), (second, end) = window[place], window[-1]
        if first is second:
            held = ends[-1].index - first.source.index
            report.repeats += held
            yield _Span(
                first, first, start, first.time + held + (1 if footage.rate else 1e-4), None
            )
            return
        report.repeats += second.source.index - first.source.index - 1
        name = footage.name_of(second.source.index)
        with naming(f"{footage.source}, {name}"):
            kinds = {tuple(p.samples.dtype for p in k.source.planes()) for k in (first, second)}
            if len(kinds) > 1:
                raise InputError("its bands or their type differ from the frame before")
            motion = motion_between(first.image, second.image, estimator)
        report.cuts += [name] * (motion is None)
        yield _Span(first, second, start, max(end, start + 1e-6), motion)


def _schedule(
    spans: Iterable[_Span], rate: float, density: Fraction, steady: bool
) -> Iterator[Callable[[], OutputFrame]]:
    """The work for each output frame. Their times are counted, not summed, and so cannot drift."""
    number, origin, slack = 0, None, min(_CLOCK_ROUNDING * rate, 0.25 / density) + 1e-6
    for window, place in windows(spans, 1):
        span = window[place]
        origin, duration = origin or span.first.source, span.end - span.start
        if span.motion:
            before, after = (
                (side.motion, (side.end - side.start) / duration) if side.motion else None
                for side in (window[0], window[-1])
            )
            span.motion.bend(before if place else None, after)
        # An original at an odd time takes the place of the frame that is nearest to it.
        odd = [not steady and t == key.time for key, t in zip(span[:2], span[2:4], strict=True)]
        end = span.end - (
            0.5 / density if odd[1] or (rate and span.first is span.second) else slack
        )
        moments = [span.start] * (odd[0] and abs(number / density - span.start) > slack)
        number += bool(moments) and number / density < span.start + 0.5 / density
        while number / density < end or (odd[0] and not moments):
            moments.append(float(number / density))
            number += 1
        for moment in moments:
            at = (moment - span.start) / duration if moment > span.start + slack else 0
            offset = moment - (span.first.source.index - origin.index)
            time = None if origin.time is None else origin.time + moment / rate
            yield partial(_frame, span, at, offset, time)


def _frame(span: _Span, at: float, offset: float, time: float | None) -> OutputFrame:
    first, second, samples = span.first.source, span.second.source, None
    if at and span.motion:
        samples = between(first.planes(), second.planes(), span.motion, at, keep_grain=True)
    return OutputFrame(first, samples, offset, time)
