"""`flowkit frames`: the order in which a folder's images are taken."""

from pathlib import Path
from typing import Annotated

import typer

from flowkit_cli.options import Pattern
from flowkit_cli.terminal import print_lines, say


def command(
    source: Annotated[Path, typer.Argument(metavar="FOLDER", help="A folder, or a list of files.")],
    pattern: Pattern = None,
) -> None:
    """List a folder's frames in their order. Saved as a .txt, the list is a source too."""
    from flowkit.io.frames import Frames

    frames = Frames(source, pattern)
    for note in frames.notes:
        say(note)
    print_lines(*map(str, frames.files))
