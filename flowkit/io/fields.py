"""Reading and writing flow and disparity. The extension picks the format; NaN means unknown."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from flowkit.core.errors import InputError, naming
from flowkit.core.limits import check_size
from flowkit.core.types import PathLike
from flowkit.io.files import opened, write_atomically
from flowkit.io.formats import exr, flo, kitti, npy, pfm, spring
from flowkit.io.formats.samples import LARGEST, extremes


class Format(NamedTuple):
    decode: Callable[[BinaryIO], np.ndarray]
    encode: Callable[[np.ndarray], list[bytes | memoryview]]
    """Gives the file in parts, so that samples reach the disk without a copy."""


FIELD_FORMATS = {
    ".flo": Format(flo.decode, flo.encode),
    ".png": Format(kitti.decode, kitti.encode),
    ".pfm": Format(pfm.decode, pfm.encode),
    ".npy": Format(npy.decode, npy.encode),
    ".exr": Format(exr.decode, exr.encode),
    ".flo5": Format(partial(spring.decode, "flow"), partial(spring.encode, "flow")),
    ".dsp5": Format(partial(spring.decode, "disparity"), partial(spring.encode, "disparity")),
}
FIELD_SUFFIXES = tuple(FIELD_FORMATS)
FLOW_SUFFIXES = tuple(suffix for suffix in FIELD_SUFFIXES if suffix != ".dsp5")


def read_field(path: PathLike) -> np.ndarray:
    """Read whichever the file holds: (H, W, 2) flow or (H, W) disparity, as float32."""
    with opened(path) as stream:
        return decode_field(path, stream)


def read_flow(path: PathLike) -> np.ndarray:
    """Read optical flow from a file.

    Parameters
    ----------
    path : path
        A `.flo`, KITTI `.png`, `.pfm`, `.npy`, `.exr` or `.flo5`.

    Returns
    -------
    ndarray, shape (H, W, 2), float32
        u and v in pixels, with NaN where they are unknown.

    Raises
    ------
    InputError
        If the file is missing, damaged or too large, or holds no flow.

    Examples
    --------
    >>> flowkit.read_flow("data/samples/flow/flow10.flo").shape
    (240, 320, 2)
    """
    field = read_field(path)
    if field.ndim != 3:
        raise InputError(f"{path}: it has one channel, so it is not flow")
    return field


def read_disparity(path: PathLike) -> np.ndarray:
    """Read disparity from a file.

    Parameters
    ----------
    path : path
        A KITTI `.png`, `.pfm`, `.npy`, `.exr` or `.dsp5`.

    Returns
    -------
    ndarray, shape (H, W), float32
        In pixels, with NaN where it is unknown.

    Raises
    ------
    InputError
        If the file is missing, damaged or too large, or holds no disparity.

    Examples
    --------
    >>> flowkit.read_disparity("data/samples/stereo/disparity.png").shape
    (192, 256)
    """
    field = read_field(path)
    if field.ndim != 2:
        raise InputError(f"{path}: it holds flow, not disparity")
    return field


def write_field(path: PathLike, field: np.ndarray) -> None:
    """Write flow or disparity, or refuse if the format cannot hold its values."""
    with naming(path):
        parts = field_parts(path, field)
    write_atomically(path, *parts, sealed=False)


def decode_field(path: PathLike, stream: BinaryIO) -> np.ndarray:
    """The field in the bytes of a file of this name."""
    return _format(path).decode(stream)


def write_flow(path: PathLike, flow: np.ndarray) -> None:
    """Write optical flow, whole or not at all. A file of that name is replaced.

    Parameters
    ----------
    path : path
        Its extension picks the format, as for `read_flow`.
    flow : ndarray, shape (H, W, 2)
        In pixels, with NaN where it is unknown.

    Raises
    ------
    InputError
        If the shape is wrong, or the format cannot hold the values.

    Examples
    --------
    >>> flowkit.write_flow("out.png", np.array([[[1.5, -2]]]))
    >>> flowkit.read_flow("out.png").tolist()
    [[[1.5, -2.0]]]
    """
    if np.ndim(flow) != 3:
        raise InputError(f"{path}: flow has the shape (H, W, 2), not {np.shape(flow)}")
    write_field(path, flow)


def write_disparity(path: PathLike, disparity: np.ndarray) -> None:
    """Write disparity, whole or not at all. A file of that name is replaced.

    Parameters
    ----------
    path : path
        Its extension picks the format, as for `read_disparity`.
    disparity : ndarray, shape (H, W)
        In pixels, with NaN where it is unknown.

    Raises
    ------
    InputError
        If the shape is wrong, or the format cannot hold the values.

    Examples
    --------
    >>> flowkit.write_disparity("out.pfm", np.array([[4, np.nan]]))
    >>> flowkit.read_disparity("out.pfm").tolist()
    [[4.0, nan]]
    """
    if np.ndim(disparity) != 2:
        raise InputError(f"{path}: disparity has the shape (H, W), not {np.shape(disparity)}")
    write_field(path, disparity)


def _format(path: PathLike) -> Format:
    suffix = Path(path).suffix.lower()
    if suffix not in FIELD_FORMATS:
        raise InputError(f"not a flow or disparity extension; use {', '.join(FIELD_SUFFIXES)}")
    return FIELD_FORMATS[suffix]


def field_parts(path: PathLike, field: np.ndarray) -> list[bytes | memoryview]:
    """The bytes that a file of this name would hold, in parts that may be views of `field`."""
    field, encode = np.asarray(field), _format(path).encode
    if field.dtype.kind not in "fiu" or field.ndim < 2 or field.shape[2:] not in ((), (2,)):
        raise InputError(f"{field.dtype} {field.shape} is neither flow nor disparity")
    check_size(field.shape[1], field.shape[0])
    least, greatest = extremes(field)
    if least < -LARGEST or greatest > LARGEST:
        raise InputError("some values are infinite in float32; mark unknown pixels with NaN")
    return encode(np.ascontiguousarray(field, np.float32))
