"""Stereo calibration files: Middlebury's and KITTI's lines of numbers, OpenCV's and ROS's YAML."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from flowkit.core.checks import check_choice
from flowkit.core.errors import InputError, naming, setting
from flowkit.core.types import PathLike
from flowkit.depth import Calibration
from flowkit.io.files import decoding, opened

CAMERAS = {"grey": (0, 1), "colour": (2, 3)}
"""KITTI's two stereo pairs."""
_LARGEST = 2**20
"""Bytes. Real files have a few thousand."""
_WIDEST_RIG = 2
"""Metres. A wider baseline in a file without units is likelier in millimetres, or in squares."""
_LINE = re.compile(r"^[^\S\n]*(\w+)[^\S\n]*[=: ](.*)", re.MULTILINE)
_Entries = Mapping[str, list[str]]


def read_calibration(
    path: PathLike, cameras: str | None = None, baseline: float | None = None
) -> Calibration:
    r"""Read the calibration of a rectified pair of cameras.

    Parameters
    ----------
    path : path
        Middlebury's text (`cam0`, `doffs` or `cam1`, and `baseline` in millimetres); KITTI's
        (`P_rect_0N` or `P0` to `P3`); OpenCV's YAML (`P1` and `P2`, or `Q`); or either camera's
        YAML from ROS, with which the file that has left and right swapped in its name is read too.
    cameras : {"grey", "colour"}, optional
        KITTI's cameras 0 and 1, or 2 and 3. By default grey for 2012 and odometry, else colour.
    baseline : float, optional
        In metres, for OpenCV's file, whose own is in the unit of the calibration target. It is
        needed if that is over 2.

    Returns
    -------
    Calibration

    Raises
    ------
    InputError
        If the file is none of these, or lacks a number.

    Examples
    --------
    >>> from pathlib import Path
    >>> lines = "cam0=[500 0 320; 0 500 240; 0 0 1]\ndoffs=0\nbaseline=120"
    >>> _ = Path("calib.txt").write_text(lines)
    >>> read_calibration("calib.txt").baseline
    0.12
    """
    path = Path(path)
    entries, is_yaml = _entries(path)
    is_ros = is_yaml and bool({"projection_matrix", "p"} & set(entries))
    with naming(path):
        if cameras and (is_yaml or "cam0" in entries):
            raise InputError(f"it has one pair of cameras, so leave out {setting('cameras')}")
        if baseline is not None and (is_ros or not is_yaml):
            raise InputError(f"it states its own baseline, which {setting('baseline')} contradicts")
        if is_yaml:
            return _ros(entries, path) if is_ros else _opencv(entries, baseline)
        return _middlebury(entries) if "cam0" in entries else _kitti(entries, cameras)


def _entries(path: Path) -> tuple[_Entries, bool]:
    """Each name's values as text, and whether the file is YAML."""
    with opened(path) as stream:
        content = stream.read(_LARGEST + 1)
        if len(content) > _LARGEST:
            raise InputError("it is too large to be a calibration file")
        text = "\n".join(content.decode(json.detect_encoding(content), "replace").splitlines())
        is_yaml = path.suffix.lower() in (".yaml", ".yml") or text.startswith("%YAML")
        entries: dict[str, list[str]] = {}
        for name, value in _yaml_lines(text) if is_yaml else _LINE.findall(text):
            entries.setdefault(name.lower(), []).append(value.partition("#")[0].strip(" \t=:"))
        return entries, is_yaml


def _yaml_lines(text: str) -> list[tuple[str, str]]:
    import yaml

    def numbers(node: yaml.Node, depth: int = 0) -> str:
        """The depth is bounded, since aliases let a small file nest without end."""
        if isinstance(node, yaml.MappingNode):
            return " ".join(
                numbers(one, 1) for key, one in node.value if key.value == "data" and not depth
            )
        if isinstance(node, yaml.SequenceNode):
            return " ".join(numbers(one, depth + 1) for one in node.value[:17] if depth < 2)
        return node.value

    with decoding("YAML"):  # OpenCV's first line is not valid, and only OpenCV knows its tags.
        document = next(yaml.compose_all(text.replace("%YAML:", "#", 1), yaml.BaseLoader))
        return [(key.value, numbers(value)) for key, value in document.value]


def _ros(entries: _Entries, path: Path) -> Calibration:
    """The right camera's file has the baseline. Without the left one's, their centres are one."""
    sides = {"left": "right", "right": "left"}
    other = path.with_name(re.sub("left|right", lambda side: sides[side[0]], path.name))
    both = [entries, _entries(other)[0] if other.is_file() else entries]
    matrices = [_numbers(one, "p" if "p" in one else "projection_matrix", 12) for one in both]
    right, left = sorted(matrices, key=lambda matrix: matrix[3])
    if right[3] == 0:
        raise InputError("its projection has no baseline; give the right camera's file of a pair")
    left[3] = 0
    return _projections(left, right, _size(entries))


def _opencv(entries: _Entries, baseline: float | None) -> Calibration:
    if {"p1", "p2"} <= set(entries):
        found = _projections(
            _numbers(entries, "p1", 12), _numbers(entries, "p2", 12), _size(entries)
        )
    elif "q" in entries:
        q = _numbers(entries, "q", 16).reshape(4, 4)
        left = np.array([[q[2, 3], 0, -q[0, 3]], [0, q[2, 3], -q[1, 3]]])
        # The sign of the last row differs between OpenCV's versions.
        length = 1 / q[3, 2] if q[3, 2] else 0
        found = _calibration(left, abs(length), q[3, 3] * length, _size(entries))
    else:
        raise InputError(
            "not the calibration of a rectified pair: OpenCV's has stereoRectify's P1 and P2, or "
            "Q, and ROS's a projection_matrix"
        )
    if baseline is None and found.baseline > _WIDEST_RIG:
        raise InputError(
            f"its baseline, {found.baseline:g}, is in the unit of the calibration target, which it "
            f"does not name; give it in metres with {setting('baseline')}"
        )
    return found if baseline is None else replace(found, baseline=baseline)


def _middlebury(entries: _Entries) -> Calibration:
    left = _numbers(entries, "cam0", 9).reshape(3, 3)
    if "doffs" in entries:
        (doffs,) = _numbers(entries, "doffs", 1)
    else:
        doffs = _numbers(entries, "cam1", 9)[2] - left[0, 2]
    (millimetres,) = _numbers(entries, "baseline", 1)
    return _calibration(left, millimetres / 1000, doffs, _size(entries))


def _kitti(entries: _Entries, cameras: str | None) -> Calibration:
    prefix = "p_rect_0" if any(name.startswith("p_rect_0") for name in entries) else "p"
    present = [name for name, pair in CAMERAS.items() if f"{prefix}{pair[0]}" in entries]
    if not present:
        raise InputError(
            "not a calibration file: Middlebury's has a line cam0=, and KITTI's P_rect_02: or P0:"
            ". OpenCV's and ROS's are named .yaml"
        )
    # Stereo 2012 and odometry use the grey pair. Later files have more entries, and use colour.
    usual = "grey" if prefix == "p" and not {"r0_rect", "r_rect"} & set(entries) else "colour"
    cameras = cameras or (usual if usual in present else present[0])
    check_choice(setting("cameras"), cameras, CAMERAS)
    left, right = (_numbers(entries, f"{prefix}{k}", 12) for k in CAMERAS[cameras])
    name = f"s_rect_0{CAMERAS[cameras][0]}"
    return _projections(left, right, _numbers(entries, name, 2) if name in entries else None)


def _size(entries: _Entries) -> np.ndarray | None:
    for prefix in ("image_", ""):
        if {f"{prefix}width", f"{prefix}height"} & set(entries):
            return np.r_[
                _numbers(entries, f"{prefix}width", 1), _numbers(entries, f"{prefix}height", 1)
            ]
    return None


def _projections(left: np.ndarray, right: np.ndarray, size: np.ndarray | None) -> Calibration:
    left, right = left.reshape(3, 4), right.reshape(3, 4)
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
