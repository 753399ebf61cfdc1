"""Which of a folder's images are its frames, and in what order. In doubt, it is refused."""

import glob
import os
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from decimal import Decimal
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path
from statistics import median_low
from typing import NamedTuple, NoReturn

from flowkit.core.errors import InputError, setting
from flowkit.core.text import natural_key, some_of
from flowkit.io.numbering import Column, Unclear, columns, template

_MOSTLY = 2 / 3
"""A part of the names that takes fewer values than this share of them labels several series."""
_LAST_COUNTS = (9999, 99_999, 235_959)
_SHOT = re.compile(r"(.*(?:[\d_. -]|img|frame|image))([ab]|(?<!\d)[12])", re.IGNORECASE)


class Series(NamedTuple):
    files: list[Path]
    numbers: list[Decimal]
    """Each file's counter, or its position from 0 if the names have none."""
    gaps: list[tuple[str, str]]
    """The names on both sides of each gap in the numbering."""


def one_series(images: list[Path]) -> Series:
    """The frames among one folder's images, in order. Single images of other names stay out."""
    if len(images) < 2:
        return _unnumbered(images)
    if len({path.stem for path in images}) < len(images):
        twins = next(group for group in _grouped(images, lambda path: path.stem) if len(group) > 1)
        raise InputError(
            f"{twins[0].name} and {twins[1].name} share a name; pick one kind, as with "
            f"{setting('pattern')} '*{twins[0].suffix}'"
        )
    groups = [group for group in _grouped(images, _start) if len(group) > 1]
    if len(groups) == 1 and (labelled := _labelled(groups[0])):
        return labelled
    groups = [group for group in _grouped(images, _template) if len(group) > 1]
    if len(groups) > 1:
        _refuse_several(groups, images)
    if not groups:
        return _lettered(images)
    try:
        series = _ordered(groups[0], images)
    except Unclear as doubt:
        raise InputError(f"the order of {groups[0][0].name} is unclear: {doubt}") from None
    # A file manager numbers every copy but the first.
    others = sorted(set(images) - set(series.files))
    bare = [path for path in others if path.stem.casefold() == _start(series.files[0])]
    series = series._replace(
        files=bare[:1] + series.files, numbers=[series.numbers[0] - 1][: len(bare)] + series.numbers
    )
    if 2 * len(series.files) < len(images):
        _refuse_several([series.files, others], images)
    return series


def shot_pairs(images: list[Path]) -> list[tuple[Path, Path]]:
    """PIV's double shots, `NAME_a` with `NAME_b` or `NAME_1` with `NAME_2`, if all are such."""
    shots = {path: _SHOT.fullmatch(path.stem) for path in images}
    pairs = _grouped(images, lambda path: (shot := shots[path]) and shot[1])
    endings = {"".join(path.stem[-1] for path in pair).lower() for pair in pairs}
    if len(pairs) < 2 or not all(shots.values()) or endings not in ({"ab"}, {"12"}):
        return []
    return [(first, second) for first, second in pairs]


def _start(path: Path) -> str:
    return re.split(r"\d", path.stem.casefold())[0].rstrip(" _-+.(")


def _template(path: Path) -> str:
    return template(path.stem)


def _grouped(paths: Iterable[Path], key: Callable[[Path], Hashable]) -> list[list[Path]]:
    groups: dict[Hashable, list[Path]] = {}
    for path in sorted(paths, key=lambda path: natural_key(path.name)):
        groups.setdefault(key(path), []).append(path)
    return list(groups.values())


def _labelled(files: list[Path]) -> Series | None:
    """A counter followed by a label of each frame's own, such as a hash; or `shot`, `shot (2)`."""
    parts = [[*re.split(r"(\d+(?:\.\d+)?)", path.stem, maxsplit=1), "0", ""] for path in files]
    counter = [Decimal(part[1]) for part in parts]
    labels = {template(part[2]) for part in parts}
    distinct = len({part[2] for part in parts})
    if len(labels) < 2 or len(set(counter)) < len(files) or distinct <= _MOSTLY * len(files):
        return None
    numbered = [part for part in parts if len(part) > 3]
    if len(set(map(_template, files))) == 1 or len({(p[0], not p[2]) for p in numbered}) > 1:
        return None
    return _in_order(files, Column(counter))


def _lettered(images: list[Path]) -> Series:
    """Names that differ in letters that count, as `a`, `b`, `c` or `xaz`, `xba` do."""
    stems = [path.stem.casefold() for path in images]
    start = len(os.path.commonprefix(stems))  # noqa: RUF071
    end = len(os.path.commonprefix([stem[start:][::-1] for stem in stems]))  # noqa: RUF071
    letters = [stem[start : len(stem) - end] for stem in stems]
    if all(re.fullmatch("[a-z]{1,3}", one) for one in letters):
        places = [
            sum((ord(char) - ord("a") + 1) * 26**at for at, char in enumerate(reversed(one)))
            for one in letters
        ]
        if len(set(places)) == len(images) and max(places) - min(places) < 2 * len(images):
            series = _in_order(images, Column(list(map(Decimal, places))))
            return _unnumbered(series.files)._replace(gaps=series.gaps)
    raise InputError(
        f"the names {some_of([path.name for path in images])} give no order; number the frames, "
        "or give two of them as a pair"
    )


def _ordered(files: list[Path], images: list[Path]) -> Series:
    """By the number that tells every frame apart. One that only labels them splits the series."""
    varying = columns([path.stem for path in files])
    keys = [column for column in varying if len(set(column.values)) == len(files)]
    labels = [
        column
        for column in varying
        if not (keys and (column.is_time or len(set(column.values)) > _MOSTLY * len(files)))
    ]
    if labels:
        fewest = min(labels, key=lambda column: len(set(column.values)))
        label = dict(zip(files, fewest.values, strict=True))
        groups = _grouped(files, label.get)
        if len(varying) > 1:
            _refuse_several(groups, images)
    if not keys:
        _refuse_several(_grouped(files, lambda path: len(path.stem)), images)
    key = next(filter(_is_counter, keys), None)
    if key is None:
        key = next((column for column in keys if column.is_time), keys[0])
        order = sorted(range(len(files)), key=key.values.__getitem__)
        others = ([column.values[at] for at in order] for column in varying)
        if not key.is_time and any(values != sorted(values) for values in others):
            raise Unclear("its numbers give different orders")
    if _wraps(sorted(key.values)):
        raise Unclear("its counter seems to start again from zero")
    return _in_order(files, key)


def _wraps(values: list[Decimal]) -> bool:
    """Whether a camera's counter passes 9999, or its clock midnight."""
    steps = sorted(after - before for before, after in pairwise(values))
    near = 2 * median_low(steps)
    at_ends = any(0 <= last - values[-1] < near for last in _LAST_COUNTS) and values[0] < near
    return at_ends and steps[-1] > max(values[-1] / 2, near)


def _is_counter(column: Column) -> bool:
    """Whether nearly all its steps are the same whole number."""
    steps = [after - before for before, after in pairwise(sorted(column.values))]
    return min(steps) % 1 == 0 and steps.count(min(steps)) > _MOSTLY * len(steps)


def _in_order(files: Sequence[Path], key: Column) -> Series:
    values, ordered = map(list, zip(*sorted(zip(key.values, files, strict=True)), strict=True))
    steps = [after - before for before, after in pairwise(values)]
    usual = 1 if min(steps) == 1 and not key.is_time else median_low(steps)
    gaps = [
        (before.stem, after.stem)
        for (before, after), step in zip(pairwise(ordered), steps, strict=True)
        if 2 * step > 3 * usual
    ]
    return Series(ordered, _unnumbered(ordered).numbers if key.is_time else values, gaps)


def _unnumbered(files: list[Path]) -> Series:
    return Series(files, list(map(Decimal, range(len(files)))), [])


def _refuse_several(groups: list[list[Path]], images: list[Path]) -> NoReturn:
    if len(groups) < 2:
        raise InputError(f"the numbers of {some_of([p.name for p in groups[0]])} repeat")
    pattern = next(filter(None, (_pattern(group, images) for group in groups[:5])), None)
    remedy = f"pick one, as with {setting('pattern')} '{pattern}', or " if pattern else ""
    raise InputError(
        f"it holds {len(groups)} series of frames, starting at "
        f"{some_of([group[0].name for group in groups])}; {remedy}give each its own folder"
    )


def _pattern(group: list[Path], images: list[Path]) -> str | None:
    """The plainest glob that matches this group and no other image."""
    parts = list(zip(*(re.split(r"(\d+)", path.name) for path in group), strict=False))
    for wildcard in (
        lambda digits: "*",
        lambda digits: "*[0-9]",
        lambda digits: "[0-9]*",
        lambda digits: "[0-9]" * len(digits),
    ):
        pieces = (wildcard(one[0]) if len(set(one)) > 1 else glob.escape(one[0]) for one in parts)
        pattern = re.sub(r"\*+", "*", "".join(pieces))
        if {path for path in images if fnmatchcase(path.name, pattern)} == set(group):
            return pattern
    return None
