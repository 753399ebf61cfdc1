"""Choosing some of a sequence's frames."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from flowkit.core.errors import InputError, setting

_SLACK = 1e-3
"""Seconds. Some containers round their times to milliseconds."""


class Bound(NamedTuple):
    value: float
    in_seconds: bool = False

    def lead(self, number: float, time: float) -> float:
        """Positive if the frame comes after this bound, negative if before."""
        if not self.in_seconds:
            return number - self.value
        return time - self.value if abs(time - self.value) > _SLACK else 0


@dataclass(frozen=True)
class FrameSelection:
    """Every `every`-th frame from `start` to `end`, both included."""

    every: int = 1
    start: Bound = Bound(-math.inf)  # noqa: RUF009
    end: Bound = Bound(math.inf)  # noqa: RUF009

    @classmethod
    def parse(
        cls, every: int, start: str | float | None, end: str | float | None, *, timed: bool
    ) -> Self:
        """Where frames have times, a bound is seconds, `1:30.5` or `120f`; elsewhere a number."""
        if not isinstance(every, int) or every < 1:
            raise InputError(f"{setting('every')} must be a whole number from 1, not {every!r}")
        first = cls.start if start is None else _bound("start", start, timed)
        last = cls.end if end is None else _bound("end", end, timed)
        if first.in_seconds == last.in_seconds and first.value >= last.value:
            raise InputError(f"{setting('end')}, {end}, must be after {setting('start')}, {start}")
        return cls(every, first, last)

    def among(self, numbers: Sequence[float]) -> list[int]:
        """The positions of the frames chosen."""
        low, high = self.start.value, self.end.value
        return [at for at, one in enumerate(numbers) if low <= one <= high][:: self.every]

    def count(self, frames: int | None, rate: float | None) -> int | None:
        """How many it chooses among frames at a steady rate."""
        if not frames or not rate:
            return None
        first, last = (
            (bound.value + slack) * rate if bound.in_seconds else bound.value
            for bound, slack in ((self.start, -_SLACK), (self.end, _SLACK))
        )
        chosen = range(math.ceil(max(first, 0)), math.floor(min(last, frames - 1)) + 1, self.every)
        return len(chosen)


def _bound(name: str, given: str | float, timed: bool) -> Bound:
    text = str(given).strip()
    if re.fullmatch(r"\d{1,18}f" if timed else r"-?\d{1,18}(\.\d*)?f?", text):
        return Bound(float(text.rstrip("f")))
    if timed and re.fullmatch(r"(\d{1,9}:){0,2}(\d{1,9}(\.\d*)?|\.\d+)s?", text):
        parts = reversed(text.rstrip("s").split(":"))
        return Bound(sum(float(part) * 60**at for at, part in enumerate(parts)), in_seconds=True)
    wanted = (
        "seconds, a time such as 1:30, or a frame such as 120f" if timed else "a frame's number"
    )
    raise InputError(f"{setting(name)} must be {wanted}, not {text!r}")
