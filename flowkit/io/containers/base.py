"""What every container gives, and what its writer takes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from flowkit.core.samples import Plane, joined
from flowkit.io.marks import ALIGNED


@dataclass(frozen=True, eq=False)
class SourceFrame:
    """One moment of some footage. Its functions may be called on any thread, at any later time."""

    index: int
    """Among the frames chosen, from 0."""
    image: Callable[[], np.ndarray]
    """What is matched: upright, (H, W) or (H, W, 3), and NaN where there is no data."""
    planes: Callable[[], list[Plane]]
    """All of its samples: every band, channel and depth."""
    time: float | None = None
    """Seconds from the source's first frame, chosen or not. Only a video has times."""
    stored: Any = None
    """The container's own record of it, for its writer."""
    series: int = 0
    """Its stage position. Positions follow one another, and have no motion between them."""


@dataclass(frozen=True, eq=False)
class OutputFrame:
    """A frame to write. All but its samples and its time come from `template`."""

    template: SourceFrame
    samples: Sequence[np.ndarray] | None = None
    """For each of the template's planes, an array of its type. None leaves them as they are."""
    offset: float = 0
    """How far it lies after its template, in source frames; negative if before."""
    time: float | None = None
    """A new frame's time on the source's clock, before `Target.slowdown`. None: the template's."""


@dataclass(frozen=True)
class Target:
    """Where footage is written, and how it differs from its source."""

    path: Path
    size: tuple[int, int]
    """Width and height, upright."""
    density: Fraction = Fraction(1)
    """Output frames for each source frame."""
    slowdown: Fraction = Fraction(1)
    """How many times longer it plays. The new rate is the old one × `density` / `slowdown`."""
    mark: str = ALIGNED
    """The tag by which a later run knows that it may replace the output."""
    overwrite: bool = False


class Footage(ABC):
    """The chosen frames of a stack, a folder, a video or an array. They can be read many times."""

    source: Path
    files: list[Path]
    """Every file that is read."""
    count: int | None
    """A video's follows from its header, if that has a length, and may be wrong."""
    size: tuple[int, int]
    """Width and height, upright."""
    notes: list[str]
    """Lines for the user. Writing adds one that names whatever the output cannot hold."""
    rate: Fraction | None = None
    """A video's frames a second."""
    pixel_aspect: float = 1
    """A pixel's width over its height, upright."""
    series: int = 1
    """How many stage positions it holds."""

    @abstractmethod
    def __iter__(self) -> Iterator[SourceFrame]: ...

    def name_of(self, index: int) -> str:
        """What a message calls a frame."""
        return numbered(index)

    @abstractmethod
    def outputs(self, target: Target) -> list[Path]:
        """The files that `write` may replace. Refuses a target that cannot hold this footage."""

    @abstractmethod
    def write(self, target: Target, frames: Iterable[OutputFrame]) -> None:
        """Write any number of frames, in order, whole or not at all."""

    def note_losses(self, lost: Iterable[str]) -> None:
        """Name, in one line, what the output could not hold."""
        if names := sorted(set(lost)):
            self.notes = [*self.notes, f"Note: the output cannot hold {'; '.join(names)}."]


def rejoined(
    frame: OutputFrame, layers: Callable[[], list[Plane]], size: tuple[int, int], period: int
) -> list[np.ndarray] | None:
    """A frame's new samples, put together as the `layers` that its planes were split from."""
    if frame.samples is None:
        return None
    planes, found = list(frame.samples), []
    for layer in layers():
        bands = layer.samples.shape[2:]
        count = bands[0] if bands else period**2
        found.append(joined(planes[:count], (size[1], size[0], *bands), period))
        del planes[:count]
    return found


def numbered(number: int) -> str:
    """The name of a frame in a video or stack."""
    return f"frame_{number:06}"
