"""Listing the images, or the flow and disparity files, in a folder."""

import codecs
import os
from collections.abc import Collection, Iterator
from pathlib import Path

from flowkit.core.errors import InputError
from flowkit.core.text import natural_key
from flowkit.io import png
from flowkit.io.fields import FIELD_SUFFIXES
from flowkit.io.files import opened
from flowkit.io.formats import exr

LIST_SUFFIXES = (".txt", ".lst", ".list")
_LONGEST_LIST = 2**28
"""Bytes: a million long paths."""


def list_files(
    folder: Path, suffixes: Collection[str] | None = None, *, deep: bool = False
) -> list[Path]:
    """Files with these extensions, or all, in natural order. Hidden ones are ignored."""
    found = [p for p in _walk(folder, deep) if suffixes is None or p.suffix.lower() in suffixes]
    return sorted(found, key=lambda path: natural_key(name_under(folder, path)))


def listed_files(path: Path) -> list[Path]:
    """The paths in a text file, one a line, from its own folder or else from the current one."""
    with opened(path) as stream:
        content = stream.read(_LONGEST_LIST + 1)
        if len(content) > _LONGEST_LIST:
            raise InputError(f"it is over the limit of {_LONGEST_LIST >> 20} MiB")
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = content.decode("cp1252", "replace")
    if "\0" in text:
        raise InputError(f"{path}: it is not a text file that lists images")
    lines = [line.strip().strip('"').replace("\\", "/") for line in text.splitlines()]
    lines = [line for line in lines if line and not line.startswith("# ") and line != "#"]
    beside, here = ([up / line for line in lines] for up in (path.parent, Path()))
    return max(beside, here, key=lambda files: sum(map(os.path.isfile, files)))


def named_fields(folder: Path, *, deep: bool = False) -> dict[str, Path]:
    """Flow and disparity files by name, without the 8-bit photos, previews and masks among them.

    Unless `deep`, subfolders count only if the top has no such file, so that the backward flow
    under a sequence stays out.
    """
    paths = [path for path in list_files(folder, FIELD_SUFFIXES, deep=deep) if not is_picture(path)]
    if paths:
        return by_name(folder, paths)
    if not deep:
        return named_fields(folder, deep=True)
    raise InputError(f"{folder}: it has no flow or disparity files ({', '.join(FIELD_SUFFIXES)})")


def name_under(folder: Path, path: Path) -> str:
    """The relative path without its extension, by which files in two folders are matched."""
    return path.relative_to(folder).with_suffix("").as_posix()


def by_name(folder: Path, paths: list[Path]) -> dict[str, Path]:
    """Index files by `name_under`, refusing two that differ only in their extension."""
    named: dict[str, Path] = {}
    for path in paths:
        if (other := named.setdefault(name_under(folder, path), path)) != path:
            raise InputError(f"{other} and {path}: they share a name, so move one of them away")
    return named


def _walk(folder: Path, deep: bool, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    try:
        entries = [entry for entry in os.scandir(folder) if not entry.name.startswith(".")]
    except OSError as error:
        raise InputError(f"{folder}: cannot be read as a folder: {error.strerror}") from error
    above = (*above, folder.resolve())
    for entry in entries:
        path = folder / entry.name
        if not entry.is_dir():
            yield path
        elif deep and path.resolve() not in above:  # A link may lead back up.
            yield from _walk(path, deep, above)


def is_picture(path: Path) -> bool:
    """Whether this is a PNG of fewer bits than flow and disparity have, or an EXR in colour."""
    if (suffix := path.suffix.lower()) not in (".png", ".exr"):
        return False
    try:
        with opened(path) as stream:
            return exr.is_colour(stream) if suffix == ".exr" else png.bit_depth(stream) != 16
    except InputError:
        return False  # A damaged file stays listed, so that reading it reports the damage.
