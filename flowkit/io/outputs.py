"""What an output may replace: a file that flowkit wrote, and nothing else."""

import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from flowkit.core.errors import InputError, setting
from flowkit.io.marks import DRAWN, is_marked, marks_of, unsealed


def check_replaceable(paths: Iterable[Path], *, overwrite: bool, mark: str | None = DRAWN) -> None:
    """Unless `overwrite`, refuse a file that flowkit did not write, or tagged without `mark`.

    With no `mark`, only a seal counts: for names that the user did not choose one by one.
    """
    taken = [] if overwrite else [path for path in paths if path.is_file() and path.stat().st_size]
    doubtful = [p for p in taken if not mark or not (is_marked(p, mark) or _is_document(p))]
    others = (path for path in doubtful if marks_of(path) - {mark or DRAWN})
    for path in chain(others, unsealed(doubtful)):
        raise InputError(
            f"{path}: it exists, and is not known as an earlier result of this kind; "
            f"choose another name, or replace it with {setting('overwrite')}"
        )


def check_unchanged(path: Path, content: bytes, *, overwrite: bool) -> None:
    """A default name replaces only a file of the same bytes, unless `overwrite`."""
    if not overwrite and path.exists() and path.read_bytes() != content:
        raise InputError(
            f"{path}: it exists, and is not this command's result; name another with "
            f"{setting('output')}, or replace it with {setting('overwrite')}"
        )


def _is_document(path: Path) -> bool:
    with path.open("rb") as stream:
        return bool(re.match(rb'\s*\{\s*"schema": *"flowkit\.', stream.read(64)))
