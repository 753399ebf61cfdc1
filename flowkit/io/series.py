"""The order of a folder's frames: by the numbers in their names, left to right.

Names in which that order is in doubt are refused. A pattern or a list of files settles it.
"""

import glob
import os
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path
from statistics import median_low
from typing import Any, NamedTuple

from flowkit.core.errors import InputError, setting
from flowkit.core.text import natural_key, some_of

_MONTHS = "january february march april may june july august september october november december"
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth"
_WORDS = {
    **{word: str(at) for at, word in enumerate(_ORDINALS.split(), 1)},
    **{w[:n]: f"/{at:02}/" for at, w in enumerate(_MONTHS.split(), 1) for n in (3, 4, 9)},
}
_YEAR = r"(?:19|20)\d\d"
_SPELLINGS = {
    rf"(?<!\d)(\d\d?)[-_. ]?/(\d\d)/[-_. ]?({_YEAR})": r"\3-\2-\1",
    rf"/(\d\d)/[-_. ]?(\d\d?),?[-_. ]({_YEAR})": r"\3-\1-\2",
    rf"(?<!\d)(0[1-9]|[1-3]\d)(0[1-9]|[1-3]\d)({_YEAR})(?!\d)": r"\1-\2-\3",
    "/": "_",
}
"""Dates with a month's name get the year first. Others that end in a year get separators."""
_AMOUNT = r"(?:(?:week|day|hour)[-_ ]?\d+|(?<![a-z])[dh]\d+|\d+(?:d|hrs?|h|min|ms?|sec|s)(?![a-z]))"
_TIME = (
    rf"(?:{_YEAR}[-_. ]+\d\d?(?:[-_. ]+\d\d?)?(?!\d)|{_YEAR}\d{{4}}(?!\d)|\d\d[-:]\d\d(?!\d)"
    r"|(?:\d\d|(?<![a-z])\d)(?:[-_.:;]+\d\d){2})(?:(?:[-_.:;,t ]|at)*\d{2,}(?:\.\d+)?)*"
    rf"|(?:{_AMOUNT}[-_ ]?){{2,}}\d*"
)
"""Numbers that carry into each other: a date, a clock, a timecode, or days and hours."""
_FIELD = re.compile(rf"({_TIME}|(?:-+(?!{_TIME}))?\+?\d+(?:[.,]\d+)*)")
_MOSTLY = 2 / 3
"""A share of the frames. A part of their names with fewer values than this labels a series."""

_Values = list[tuple[float, ...]]
"""One field of each name, most significant number first."""


class Series(NamedTuple):
    """Frames in order."""

    files: list[Path]
    numbers: Sequence[float]
    """Each file's counter, or its position from 0 if the names have none."""
    gaps: Sequence[tuple[str, str]] = ()
    """The names on both sides of each gap in the numbering."""


def as_given(files: list[Path]) -> Series:
    """These files, numbered by their positions."""
    return Series(files, range(len(files)))


def one_series(images: list[Path]) -> Series:
    """The frames among images in natural order. Single images of other names stay out."""
    if len(images) < 2:
        return as_given(images)
    if twins := [group for group in _grouped(images, lambda path: path.stem) if len(group) > 1]:
        raise _several([[path] for path in twins[0]], images, f"*{twins[0][0].suffix}")
    groups = [group for group in _grouped(images, template) if len(group) > 1]
    if labelled := _labelled(images):
        return labelled
    if not groups:
        return _lettered(images)
    if len(groups) > 1 or 2 * len(groups[0]) < len(images):
        raise _several(_grouped(images, template), images)
    files, numbers, gaps = _by_numbers(groups[0], images)
    if shots := shot_pairs(files):
        doubt = _several([list(side) for side in zip(*shots, strict=True)], images)
        raise InputError(f"its names are those of double shots, so {doubt}")
    # A file manager numbers every copy but the first.
    start = re.split(r"[-_+ .(]*\d", _plain(files[0]))[0]
    bare = [path for path in images if path.stem.casefold() == start][:1]
    return Series(bare + files, [numbers[0] - 1] * len(bare) + list(numbers), gaps)


def shot_pairs(images: list[Path], *, anywhere: bool = False) -> list[tuple[Path, Path]]:
    """PIV's double shots, if all names pair up by a last `a` and `b`, `0` and `1` or `1` and `2`.

    With `anywhere`, the `a` and `b` may also stand earlier in the names.
    """
    for mark in [r"(.*)([ab])([^ab]*)"] * anywhere + [r"(.*)([ab012])()"]:
        found: Any = {path: re.fullmatch(mark, path.stem.casefold()) for path in images}
        if all(found.values()):
            pairs = _grouped(images, {path: one.group(1, 3) for path, one in found.items()}.get)
            endings = {"".join(found[path][2] for path in pair) for pair in pairs}
            if len(pairs) > 1 and endings in ({"ab"}, {"01"}, {"12"}):
                return [(first, second) for first, second in pairs]
    return []


def template(path: Path) -> str:
    """What the names of one series share: all but their numbers."""
    return _FIELD.sub("#", _plain(path))


def _plain(path: Path) -> str:
    """The stem, with months, ordinals and a 12-hour clock as plain numbers."""
    stem = re.sub(r"[a-z]+", lambda w: _WORDS.get(w[0], w[0]), path.stem.casefold())
    for spelling, plain in _SPELLINGS.items():
        stem = re.sub(spelling, plain, stem)
    return re.sub(
        r"(?<!\d)(\d\d?)((?:[-_.:]?\d\d){0,2})[-_\s]?([ap])\.?m(?![a-z])",
        lambda clock: f"{int(clock[1]) % 12 + 12 * (clock[3] == 'p'):02}{clock[2]}",
        stem.replace("−", "-"),
    )


def _grouped(paths: Iterable[Path], key: Callable[[Path], Hashable]) -> list[list[Path]]:
    groups: dict[Hashable, list[Path]] = {}
    for path in sorted(paths, key=lambda path: natural_key(path.name)):
        groups.setdefault(key(path), []).append(path)
    return list(groups.values())


def _labelled(images: list[Path]) -> Series | None:
    """A counter followed by a label of each frame's own, such as a hash; or `shot`, `shot (2)`."""
    parts = {path: [*re.split(r"(\d+)", _plain(path), maxsplit=1), "0", ""] for path in images}
    files = max(_grouped(images, lambda path: parts[path][0].rstrip(" (")), key=len)
    counts, labels = ([parts[path][at] for path in files] for at in (1, 2))
    distinct = len(set(map(int, counts))) == len(files) and len(set(labels)) > _MOSTLY * len(files)
    unlike = len(set(map(template, files))) > 1 and (all(labels) or "0" in counts)
    if distinct and unlike and 2 * len(files) > len(images):
        return _in_order(files, [(int(count),) for count in counts])
    return None


def _lettered(images: list[Path]) -> Series:
    """Names that differ in letters that count, as `a`, `b`, `c` or `xaz`, `xba` do."""
    stems = [path.stem.casefold() for path in images]
    start = len(os.path.commonprefix(stems))  # noqa: RUF071
    end = len(os.path.commonprefix([stem[start:][::-1] for stem in stems]))  # noqa: RUF071
    letters = [stem[start : len(stem) - end] for stem in stems]
    if all(re.fullmatch("[a-z]{1,3}", one) for one in letters):
        places = [sum((ord(c) - 96) * 26**at for at, c in enumerate(one[::-1])) for one in letters]
        if max(places) - min(places) < 2 * len(images):
            series = _in_order(images, [(place,) for place in places])
            return series._replace(numbers=range(len(images)))
    raise _unclear(images, "they are not numbered alike")


def _by_numbers(files: list[Path], images: list[Path]) -> Series:
    """By the field that tells every frame apart. One that only labels them splits the series."""
    parts = list(zip(*(_FIELD.split(_plain(path)) for path in files), strict=True))
    fields = [
        _values(texts, before[0], files)
        for before, texts in zip(parts[::2], parts[1::2], strict=False)
        if len(set(texts)) > 1
    ]
    if len(fields) == 2 and len(set(fields[0])) < len(files):
        (whole, *_), (fraction, *_) = map(max, fields)
        is_bare = re.search(r"(?<![a-z\d])\d+_\d", _plain(files[0]))  # Unlike `cam1_`.
        if 1e9 <= whole < 5e9 or (is_bare and 1e8 <= fraction < 1e9):  # Seconds and nanoseconds.
            fields = [[one + other for one, other in zip(*fields, strict=True)]]
    fields.sort(key=lambda values: len(set(values)))
    keys = [values for values in fields if len(set(values)) == len(files)]
    labels = [
        values
        for values in fields
        if not keys or (len(values[0]) == 1 and len(set(values)) <= _MOSTLY * len(files))
    ]
    if labels and len(fields) > 1:
        raise _several(_grouped(files, dict(zip(files, labels[0], strict=True)).get), images)
    if not keys:
        raise _several(_grouped(files, lambda path: len(path.stem)), images)
    counters = [key for key in keys if _steps(key).count(1) > _MOSTLY * (len(files) - 1)]
    orders = [_in_order(files, key) for key in counters or keys]
    if any(other.files != orders[0].files for other in orders):
        raise _unclear(files, "their numbers give different orders")
    return orders[0]


def _values(texts: Sequence[str], before: str, files: list[Path]) -> _Values:
    """One field of each name, as whole numbers, or as a decimal if that steps more evenly."""
    digits = [re.findall(r"\d+", text) for text in texts]
    whole: _Values = [tuple(map(int, one)) for one in digits]
    if not all(re.fullmatch(r"-*\+?\d+([.,]\d+)?", text) for text in texts):
        _check_time(whole, texts[0], files)
        points = [re.search(r"(?<=\d\d\D\d\d\D\d\d)\.\d+$", text) for text in texts]
        return [(*w[:-1], float(p[0])) if p else w for w, p in zip(whole, points, strict=True)]
    # A hyphen that every name has is a separator, unless it follows another separator.
    hyphens = [text.count("-") for text in texts]
    separators = min(*hyphens, 0 if before[-1:] in "_=" and max(hyphens) == 1 else 1)
    decimal: _Values = [
        ((-1 if count > separators else 1) * (float if one[1:] else int)(".".join(one)),)
        for count, one in zip(hyphens, digits, strict=True)
    ]
    steps, (low,), (high,) = _steps(decimal), min(decimal), max(decimal)
    if low < 0 < high and (0,) not in decimal and _unevenness(decimal) > 1.5:
        raise _unclear(files, "their hyphens may be minus signs or not")
    rolls = re.match(r"9{3}|235\d{3}$", str(high)) and max(steps) > high / 2 > 10 * min(steps)
    if rolls:
        raise _unclear(files, "their counter seems to start again from zero")
    fractions = [one[1] for one in digits if one[1:]]
    if len(fractions) < len(texts) or low < 0:
        return decimal
    labels = {path: one[0] for path, one in zip(files, whole, strict=True)}
    if len(set(labels.values())) > 1 and set(_steps(whole)) == {1} and _unevenness(decimal) > 50:
        raise _several(_grouped(files, labels.get), files)  # As `cam1.0002` and `cam2.0001` are.
    if len(set(map(len, fractions))) == 1 or any(one[0] == "0" != one for one in fractions):
        return decimal
    if any(one[-1] == "0" != one for one in fractions):
        return whole
    best = min(decimal, whole, key=_unevenness)
    agree = _in_order(files, whole).files == _in_order(files, decimal).files
    if not agree and (_unevenness(best) > 3 or len(files) < 3):
        raise _unclear(files, "their points may be decimal points or not")
    return best


def _check_time(times: _Values, example: str, files: list[Path]) -> None:
    """Refuse times whose numbers may not run from the largest unit to the smallest."""
    columns = list(map(set, zip(*times, strict=False)))
    years = [at for at, column in enumerate(columns) if min(column) >= 1900 and max(column) < 2100]
    if years and years[0] > 2:  # A constant number may stand before the date.
        columns = columns[years[0] - 2 :]
    is_timecode = len(columns) == 4 and max(columns[2]) < 60
    if not is_timecode and re.match(r"\d\d?[-_.]+\d\d?(?!\d)", example):
        smaller, larger = sorted(map(max, columns[:2]))
        is_date = smaller <= 12 and larger <= 31 and 0 not in columns[0] | columns[1]
        has_seconds = len(columns) > 2 and len(columns[2]) > 2 and max(columns[2]) < 60
        if is_date and not has_seconds and sum(len(column) > 1 for column in columns[:3]) > 1:
            raise _unclear(files, "their dates do not start with the year")
    if max(columns[0]) < 24 and any(b - a > 12 for a, b in pairwise(sorted(columns[0]))):
        raise _unclear(files, "their clock may pass midnight")
    last = columns[-1]
    if 1 < len(last) == max(last) - min(last) + 1 <= 4 and len(times) >= 2 * len(last):
        sides = dict(zip(files, (time[-1] for time in times), strict=True))
        raise _several(_grouped(files, sides.get), files)


def _steps(values: _Values) -> list[float]:
    """From each value to the next, where only the last number changes."""
    return [b[-1] - a[-1] for a, b in pairwise(sorted(values)) if a[:-1] == b[:-1]]


def _unevenness(values: _Values) -> float:
    steps = _steps(values) or [1]
    return max(steps) / min(steps) if min(steps) else float("inf")


def _in_order(files: list[Path], key: _Values) -> Series:
    values, ordered = map(list, zip(*sorted(zip(key, files, strict=True)), strict=True))
    steps = _steps(key) or [1]
    usual = 1 if min(steps) == 1 and len(key[0]) == 1 else median_low(steps)
    gaps = [
        (before.stem, after.stem)
        for (before, after), (a, b) in zip(pairwise(ordered), pairwise(values), strict=True)
        if a[:-1] == b[:-1] and b[-1] - a[-1] > 1.5 * usual
    ]
    plain = all(len(value) == 1 for value in values)
    return Series(ordered, [value[0] for value in values] if plain else range(len(files)), gaps)


def _unclear(files: list[Path], why: str) -> InputError:
    return InputError(f"the order of {some_of([path.name for path in files])} is unclear: {why}")


def _several(groups: list[list[Path]], images: list[Path], pattern: str = "") -> InputError:
    """Names a glob that matches one group and no other image, if there is one."""
    for group in () if pattern else sorted(groups, key=len, reverse=True)[:5]:
        parts = list(zip(*(re.split(r"(\d)", path.name) for path in group), strict=False))
        runs = list(zip(*(re.split(r"(\d+)", path.name) for path in group), strict=False))
        for pieces, any_number in ((runs, "*"), (runs, "*[0-9]"), (parts, "[0-9]")):
            guess = "".join(any_number if len(set(p)) > 1 else glob.escape(p[0]) for p in pieces)
            if {path for path in images if fnmatchcase(path.name, guess)} == set(group):
                pattern = pattern or guess
    remedy = f"; pick one, as with {setting('pattern')} '{pattern}'" if pattern else ""
    return InputError(
        f"it holds {len(groups)} series of frames, starting at "
        f"{some_of([group[0].name for group in groups])}{remedy}"
    )
