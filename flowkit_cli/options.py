"""Options that several commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from flowkit.core.errors import InputError


def option(
    flags: str,
    metavar: str | None,
    help: str,
    *,
    least: float | None = None,
    most: float | None = None,
    group: str | None = None,
) -> Any:
    """An option spelt in any of `flags`, such as "--output -o". `group` heads it in the help."""
    return typer.Option(
        *flags.split(), metavar=metavar, help=help, min=least, max=most, rich_help_panel=group
    )


def one_of(names: Iterable[str]) -> Any:
    """The type of an option whose choices are a table's keys. Annotate its alias as `Any`."""
    return Literal[tuple(names)]


def flag_of(setting: str) -> str:
    """The option that stands for a setting of the library."""
    return f"--{setting.replace('_', '-')}"


def refuse_given(reason: str, **options: object) -> None:
    """Refuse options that would otherwise be ignored. `max_epe=1` stands for `--max-epe`."""
    for name, value in options.items():
        if value is not None and value is not False:
            raise InputError(f"{flag_of(name)} {reason}")


Json = Annotated[bool, option("--json", None, "Print one JSON object instead of text.")]
Threads = Annotated[int | None, option("--threads", "N", "Default: every core.", least=1)]
Pattern = Annotated[
    str | None, option("--pattern", "GLOB", "Take only these frames of a folder: 'left_*'.")
]
Axes = Annotated[
    str | None, option("--axes", "TCYX", "Name a stack's axes, where its file does not.")
]
Images = Annotated[
    tuple[Path, Path] | None,
    option("--images", "FIRST SECOND", "The two images behind a single file."),
]
FrameSource = Annotated[
    Path | None, option("--frames", "FOLDER|VIDEO", "The frames behind a folder of results.")
]
