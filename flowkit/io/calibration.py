"""Middlebury's and KITTI's calibration files, which are lines of a name and its numbers."""

import json
import re
from collections.abc import Mapping

import numpy as np

from flowkit.core.checks import check_choice
from flowkit.core.errors import InputError, setting
from flowkit.core.types import PathLike
from flowkit.depth import Calibration
from flowkit.io.files import opened

CAMERAS = {"grey": (0, 1), "colour": (2, 3)}
"""KITTI's two stereo pairs."""
_LARGEST = 2**20
_LINE = re.compile(r"^[^\S\n]*(\w+)[^\S\n]*[=:](.*)", re.MULTILINE)
_Entries = Mapping[str, list[str]]


def read_calibration(path: PathLike, cameras: str | None = None) -> Calibration:
    """`cameras` picks a KITTI pair; by default, the one that the file's benchmark uses."""
    with opened(path) as stream:
        content = stream.read(_LARGEST + 1)
        if len(content) > _LARGEST:
            raise InputError("it is too large to be a calibration file")
        text = content.decode(json.detect_encoding(content), "replace")
        entries: dict[str, list[str]] = {}
        for name, value in _LINE.findall("\n".join(text.splitlines())):
            entries.setdefault(name.lower(), []).append(value.partition("#")[0].strip())
        if "cam0" not in entries:
            return _kitti(entries, cameras)
        if cameras:
            raise InputError(f"it has one pair of cameras, so leave out {setting('cameras')}")
        return _middlebury(entries)


def _middlebury(entries: _Entries) -> Calibration:
    left = _numbers(entries, "cam0", 9).reshape(3, 3)
    if "doffs" in entries:
        (doffs,) = _numbers(entries, "doffs", 1)
    else:
        doffs = _numbers(entries, "cam1", 9)[2] - left[0, 2]
    size = None
    if "width" in entries or "height" in entries:
        size = np.r_[_numbers(entries, "width", 1), _numbers(entries, "height", 1)]
    (millimetres,) = _numbers(entries, "baseline", 1)
    return _calibration(left, millimetres / 1000, doffs, size)


def _kitti(entries: _Entries, cameras: str | None) -> Calibration:
    prefix = "p_rect_0" if any(name.startswith("p_rect_0") for name in entries) else "p"
    present = [name for name, pair in CAMERAS.items() if f"{prefix}{pair[0]}" in entries]
    if not present:
        raise InputError(
            "not a calibration file: Middlebury's has a line cam0=, and KITTI's P_rect_02: or P0:"
        )
    # Stereo 2012 and odometry use the grey pair. Later files have more entries, and use colour.
    usual = "grey" if prefix == "p" and not {"r0_rect", "r_rect"} & set(entries) else "colour"
    cameras = cameras or (usual if usual in present else present[0])
    check_choice(setting("cameras"), cameras, CAMERAS)
    left, right = (_numbers(entries, f"{prefix}{k}", 12).reshape(3, 4) for k in CAMERAS[cameras])
    name = f"s_rect_0{CAMERAS[cameras][0]}"
    size = _numbers(entries, name, 2) if name in entries else None
    baseline = (left[0, 3] - right[0, 3]) / (left[0, 0] or 1)
    return _calibration(left, baseline, right[0, 2] - left[0, 2], size)


def _calibration(
    left: np.ndarray, baseline: float, doffs: float, size: np.ndarray | None
) -> Calibration:
    whole = None if size is None else (round(size[0]), round(size[1]))
    return Calibration(left[0, 0], baseline, (left[0, 2], left[1, 2]), doffs, left[1, 1], whole)


def _numbers(entries: _Entries, name: str, count: int) -> np.ndarray:
    if name not in entries:
        raise InputError(f"it has no line for {name}")
    text, *others = set(entries[name])
    if others:
        raise InputError(f"it gives {name} twice, with different values")
    try:
        values = np.array([float(word) for word in re.findall(r"[^\s\[\];,]+", text)])
    except ValueError:
        values = np.empty(0)
    if len(values) != count or not np.isfinite(values).all():
        wanted = "a number" if count == 1 else f"{count} numbers"
        raise InputError(f"{name} must be {wanted}, with decimal points, not {text[:80]!r}")
    return values
