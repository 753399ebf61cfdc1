"""What `filterflow` and `infer` are asked to do: their shared options, and the method to run."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, fields
from pathlib import Path
from typing import Annotated, Any

import typer

from flowkit.core.types import Estimator
from flowkit.results.modes import MODES
from flowkit_cli.options import one_of, option

EXTRAS, SEQUENCES = "Further outputs", "Folders and videos"
_FORMATS: Any = one_of({suffix[1:]: None for mode in MODES.values() for suffix in mode.suffixes})

First = Annotated[
    Path,
    typer.Argument(metavar="IMG1|FOLDER|VIDEO", help="The first (or left) image, or a sequence."),
]
Second = Annotated[Path | None, typer.Argument(metavar="IMG2", help="The second (or right) image.")]
Output = Annotated[
    Path | None,
    option(
        "--output -o",
        "OUT",
        "The result, whose extension picks the format; for a sequence, a folder. "
        "Default: the result and a preview in the current folder.",
    ),
]
Preview = Annotated[Path | None, option("--preview", "PNG", "Also draw the result.")]
Ignore = Annotated[
    Path | None, option("--ignore", "MASK", "White pixels are no evidence, in either image.")
]
Overwrite = Annotated[
    bool, option("--overwrite", None, "Replace a file that flowkit did not write, or another run.")
]
Confidence = Annotated[
    Path | None,
    option(
        "--confidence",
        "FILE",
        "The chance that each pixel's error is within 1 px, as .npy, .pfm or .png. For a "
        "sequence, give only the format: npy, pfm or png.",
        group=EXTRAS,
    ),
]
Occlusion = Annotated[
    Path | None, option("--occlusion", "PNG", "A mask; white is occluded.", group=EXTRAS)
]
Both = Annotated[
    bool,
    option(
        "--both", None, "Backward flow, or the right view's disparity, and masks.", group=EXTRAS
    ),
]
Format = Annotated[
    _FORMATS | None, option("--format", None, "The format where -o names none.", group=SEQUENCES)
]
Pattern = Annotated[
    str | None,
    option("--pattern", "GLOB", "Take only these files of a folder: 'cam1_*'.", group=SEQUENCES),
]
Axes = Annotated[
    str | None, option("--axes", "TCYX", "Name a stack's axes, if it does not.", group=SEQUENCES)
]
Every = Annotated[
    int | None, option("--every", "N", "Take every Nth frame.", least=1, group=SEQUENCES)
]
Start = Annotated[
    str | None,
    option(
        "--start",
        "T",
        "The first frame. In a video, seconds, 1:30.5, or 120f for frame 120; in a folder or "
        "stack, its number.",
        group=SEQUENCES,
    ),
]
End = Annotated[str | None, option("--end", "T", "The last frame, likewise.", group=SEQUENCES)]
Scale = Annotated[
    float | None,
    option(
        "--scale",
        "S",
        "Shrink the frames by a factor such as 0.5. Results have that size, in those pixels.",
        group=SEQUENCES,
    ),
]
Resume = Annotated[bool, option("--resume", None, "Keep the finished pairs.", group=SEQUENCES)]
Shard = Annotated[
    str | None, option("--shard", "I/N", "Do part I of N, counting from 1.", group=SEQUENCES)
]


@dataclass(frozen=True)
class Request:
    """The options, each under its parameter's name in the commands."""

    first: Path
    second: Path | None = None
    output: Path | None = None
    _: KW_ONLY
    preview: Path | None = None
    occlusion: Path | None = None
    confidence: Path | None = None
    lighting: Path | None = None
    warped: Path | None = None
    init: Path | None = None
    ignore: Path | None = None
    both: bool = False
    file_format: str | None = None
    pattern: str | None = None
    axes: str | None = None
    right_pattern: str | None = None
    every: int | None = None
    start: str | None = None
    end: str | None = None
    scale: float | None = None
    resume: bool = False
    shard: str | None = None
    overwrite: bool = False
    threads: int | None = None
    as_json: bool = False

    @classmethod
    def among(cls, parameters: Mapping[str, Any]) -> "Request":
        return cls(
            **{one.name: parameters[one.name] for one in fields(cls) if one.name in parameters}
        )

    def suffix(self, mode: str) -> str:
        return f".{self.file_format}" if self.file_format else MODES[mode].suffixes[0]


@dataclass(frozen=True)
class ChosenMethod:
    """A method with its settings chosen."""

    make: Callable[[int, Callable[[float], None] | None], Estimator]
    """Gets the threads for one pair, and a progress callback. Called once the input is checked."""
    settings: Mapping[str, Any]
    """JSON values. `--resume` compares them, so leave out what cannot change the result."""
    mode: str = "flow"
    _: KW_ONLY
    weights: Collection[Path] = ()
    """Files that the method itself reads. No output replaces one."""
    account: Callable[[Mapping[str, Any]], Iterable[str]] = lambda report: ()
    """What to tell the user of a pair's report."""
    pixels_at_once: int = 0
    """Bounds the memory of the pairs that it solves side by side, with fewer threads each.
    Further threads share rows."""
    repeatable: bool = True
    """Whether the same input always gives the same bytes."""
