"""Points read from a CSV file, and tracks written to one."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from flowkit.core.errors import InputError
from flowkit.io.files import atomic_path, opened
from flowkit.io.frames import Frame
from flowkit.tracking.tracker import Sightings

_LARGEST = 2**25
"""Bytes of a list of points: over a million of them."""
_HEADERS = ("frame x y", "t x y", "x y", "axis-0 axis-2 axis-1", "axis-1 axis-0")
"""The columns to take, by preference. The last two are how napari saves points."""
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?")
_Table = list[tuple[int, list[str]]]
"""Each row's line number and cells."""


def read_points(path: Path) -> np.ndarray:
    """(N, 2) as x, y or (N, 3) as frame, x, y, from the columns of those names or the only ones."""
    with opened(path) as stream:
        if len(content := stream.read(_LARGEST + 1)) > _LARGEST:
            raise InputError(f"it is over the limit of {_LARGEST >> 20} MiB")
        wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = content.decode("utf-16" if wide else "utf-8-sig", "replace").lower()
        text = re.sub(r"(?m)^# +(?=.*\bx\b)", "", text, count=1)  # As NumPy writes a header.
        tables = []
        for mark in "\t;, ":
            rows = csv.reader(io.StringIO(text, None), delimiter=mark, skipinitialspace=True)
            try:
                table = [(rows.line_num, [cell.strip() for cell in row]) for row in rows]
            except csv.Error as error:
                raise InputError(f"line {rows.line_num}: it is not CSV: {error}") from error
            tables.append([(line, row) for line, row in table if any(row)])
        for table in tables:
            for place, (line, row) in enumerate(table):
                names = [re.sub(r"\W*\b(px|pixels?)\W*$", "", cell) for cell in row]
                for header in (h.split() for h in _HEADERS if set(h.split()) <= set(names)):
                    if {"slice", "time", "axis-3"} & set(names) and header[0] not in ("frame", "t"):
                        raise InputError(f"line {line}: give the frame, from 0, in a column frame")
                    if any(names.count(name) > 1 for name in header):
                        raise InputError(f"line {line}: two columns have the same name")
                    body = [one for one in _uncommented(table[place + 1 :]) if one[1] != row]
                    return _numbers(body, list(map(names.index, header)), len(row))
        for table in map(_uncommented, tables):
            if table and len(row := table[0][1]) in (2, 3) and all(map(_NUMBER.fullmatch, row)):
                return _numbers(table, list(range(len(row))), len(row))
        raise InputError("it needs a line that names the columns x and y, and frame if it has one")


def _uncommented(table: _Table) -> _Table:
    """A row that begins with # is a comment, unless it holds numbers, as a point named #1 does."""
    return [
        one
        for one in table
        if one[1][0][:1] != "#" or sum(map(bool, map(_NUMBER.fullmatch, one[1]))) > 1
    ]


def _numbers(table: _Table, columns: list[int], width: int) -> np.ndarray:
    if not table:
        raise InputError("it lists no points")
    for line, row in table:
        if row[0] in ("total", "sum", "mean", "average"):
            raise InputError(f"line {line}: it holds a {row[0]}, not a point; remove it")
        if len(row) <= max(columns) or any(row[width:]):
            raise InputError(f"line {line}: it has {len(row)} columns, not {width}")
        for cell in (row[column] for column in columns if not _NUMBER.fullmatch(row[column])):
            raise InputError(f"line {line}: {cell[:40]!r} is not a number")
    return np.array([[float(row[k].replace(",", ".")) for k in columns] for _, row in table])


def writing_tracks(
    path: Path, frames: Iterable[tuple[Frame, Sightings]]
) -> Iterator[tuple[Frame, Sightings]]:
    """Pass the frames on, and write a row for each of their points."""
    with atomic_path(path) as temporary, temporary.open("w", newline="") as stream:
        stream.write("track_id,frame,x,y,visible,confidence\n")
        for frame, found in frames:
            rows = sorted(zip(*(values.tolist() for values in found), strict=True))
            stream.writelines(
                f"{track},{frame.number},{x:.3f},{y:.3f},{chance > 0:d},{chance:.3f}\n"
                for track, (x, y), chance in rows
            )
            yield frame, found
