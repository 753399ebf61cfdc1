"""Reading and writing flow and disparity. The extension picks the format; NaN means unknown."""

from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from flowkit.errors import InputError, naming
from flowkit.io import codecs
from flowkit.io.files import opened, write_atomically
from flowkit.limits import check_size
from flowkit.types import PathLike


class _Codec(NamedTuple):
    decode: Callable[[BinaryIO], np.ndarray]
    encode: Callable[[np.ndarray], bytes]


_CODECS = {
    ".flo": _Codec(codecs.decode_flo, codecs.encode_flo),
    ".png": _Codec(codecs.decode_kitti, codecs.encode_kitti),
    ".pfm": _Codec(codecs.decode_pfm, codecs.encode_pfm),
    ".npy": _Codec(codecs.decode_npy, codecs.encode_npy),
}
FIELD_SUFFIXES = tuple(_CODECS)


def read_field(path: PathLike) -> np.ndarray:
    """Read whichever the file holds: (H, W, 2) flow or (H, W) disparity, as float32."""
    with opened(path) as stream:
        return decode_field(path, stream)


def read_flow(path: PathLike) -> np.ndarray:
    """Read (H, W, 2) float32 flow from .flo, KITTI .png, .pfm or .npy."""
    field = read_field(path)
    if field.ndim != 3:
        raise InputError(f"{path}: it has one channel, so it is not flow")
    return field


def read_disparity(path: PathLike) -> np.ndarray:
    """Read (H, W) float32 disparity from KITTI .png, .pfm or .npy."""
    field = read_field(path)
    if field.ndim != 2:
        raise InputError(f"{path}: it holds flow, not disparity")
    return field


def write_field(path: PathLike, field: np.ndarray) -> None:
    """Write flow or disparity, or refuse if the format cannot hold its values."""
    with naming(path):
        content = encode_field(path, field)
    write_atomically(path, content)


def encode_field(path: PathLike, field: np.ndarray) -> bytes:
    """The bytes that a file of this name would hold."""
    field, codec = np.asarray(field), _codec(path)
    if field.dtype.kind not in "fiu" or field.ndim < 2 or field.shape[2:] not in ((), (2,)):
        raise InputError(f"{field.dtype} {field.shape} is neither flow nor disparity")
    check_size(field.shape[1], field.shape[0])
    if np.any(np.abs(field) > np.finfo(np.float32).max):
        raise InputError("some values are infinite in float32; mark unknown pixels with NaN")
    return codec.encode(_with_whole_unknowns(field))


def decode_field(path: PathLike, stream: BinaryIO) -> np.ndarray:
    """The field in the bytes of a file of this name."""
    with np.errstate(invalid="ignore"):  # Some bit patterns of NaN would print a warning.
        return _with_whole_unknowns(_codec(path).decode(stream))


def write_flow(path: PathLike, flow: np.ndarray) -> None:
    """Write (H, W, 2) flow as .flo, KITTI .png, .pfm or .npy."""
    if np.ndim(flow) != 3:
        raise InputError(f"{path}: flow has the shape (H, W, 2), not {np.shape(flow)}")
    write_field(path, flow)


def write_disparity(path: PathLike, disparity: np.ndarray) -> None:
    """Write (H, W) disparity as KITTI .png, .pfm or .npy."""
    if np.ndim(disparity) != 2:
        raise InputError(f"{path}: disparity has the shape (H, W), not {np.shape(disparity)}")
    write_field(path, disparity)


def _codec(path: PathLike) -> _Codec:
    suffix = Path(path).suffix.lower()
    if suffix not in _CODECS:
        raise InputError(f"not a flow or disparity extension; use {', '.join(FIELD_SUFFIXES)}")
    return _CODECS[suffix]


def _with_whole_unknowns(field: np.ndarray) -> np.ndarray:
    """A float32 copy in which a pixel with any non-finite component is NaN throughout."""
    field = np.array(field, np.float32, order="C")
    known = np.isfinite(field)
    if not known.all():
        field[~(known[..., 0] & known[..., 1] if field.ndim == 3 else known)] = np.nan
    return field
