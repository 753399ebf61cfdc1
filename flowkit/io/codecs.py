"""The byte layouts of flow and disparity files.

A field is (H, W, 2) flow or (H, W) disparity in float32, with NaN for unknown. Each format's own
marker for unknown pixels stays in this module.
"""

import io
import math
import re
import struct
from typing import BinaryIO

import numpy as np

from flowkit.errors import InputError
from flowkit.io import png
from flowkit.io.files import decoding
from flowkit.limits import check_size

_FLO_HEADER = struct.Struct("<4sii")
_FLO_LARGEST = 1e9
_FLO_UNKNOWN = 1e10
_PFM_HEADER = re.compile(
    rb"P([Ff])\s+(\d+)\s+(\d+)\s+([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)(\r\n|\s)"
)
_NPY_LONGEST_HEADER = 10_000
_KITTI_FLOW_STEPS = 64
_KITTI_FLOW_ZERO = 32768
_KITTI_DISPARITY_STEPS = 256


def decode_flo(stream: BinaryIO) -> np.ndarray:
    header = stream.read(_FLO_HEADER.size)
    if not header.startswith(b"PIEH"):
        raise InputError("not a .flo file: it does not start with PIEH")
    if len(header) < _FLO_HEADER.size:
        raise InputError("truncated inside its header")
    _, width, height = _FLO_HEADER.unpack(header)
    flow = _read_rest(stream, (height, width, 2), np.dtype("<f4"))
    flow[~((flow >= -_FLO_LARGEST) & (flow <= _FLO_LARGEST))] = np.nan
    return flow


def encode_flo(field: np.ndarray) -> bytes:
    if field.ndim != 3:
        raise InputError(".flo holds flow, not disparity; use .pfm, .png or .npy")
    _check_range(field, -_FLO_LARGEST, _FLO_LARGEST, ".flo")
    header = _FLO_HEADER.pack(b"PIEH", field.shape[1], field.shape[0])
    return header + np.where(np.isnan(field), _FLO_UNKNOWN, field).astype("<f4").tobytes()


def decode_pfm(stream: BinaryIO) -> np.ndarray:
    header = _PFM_HEADER.match(stream.read(256))
    if not header or float(header[4]) == 0:
        raise InputError("not a PFM file: its header is missing or malformed")
    shape = (int(header[3]), int(header[2]), 3 if header[1] == b"F" else 1)
    stream.seek(header.end())
    samples = _read_rest(stream, shape, np.dtype("<f4" if float(header[4]) < 0 else ">f4"))[::-1]
    if shape[2] == 1:
        return samples[..., 0]
    third = samples[..., 2]
    if not np.all((third == 0) | ~np.isfinite(third)):
        raise InputError("a colour picture, not flow: its third channel is not zero")
    return samples[..., :2]


def encode_pfm(field: np.ndarray) -> bytes:
    height, width = field.shape[:2]
    samples = np.where(np.isnan(field), np.inf, field)
    if field.ndim == 3:
        samples = np.pad(samples, ((0, 0), (0, 0), (0, 1)))
    header = f"{'PF' if field.ndim == 3 else 'Pf'}\n{width} {height}\n-1.0\n"
    return header.encode() + samples[::-1].astype("<f4").tobytes()


def decode_kitti(stream: BinaryIO) -> np.ndarray:
    if png.bit_depth(stream) != 16:
        raise InputError("an 8-bit picture, not flow or disparity, which KITTI stores in 16 bits")
    samples = png.decode(stream)
    if samples.ndim == 2:
        return np.where(samples > 0, samples / np.float32(_KITTI_DISPARITY_STEPS), np.nan)
    if samples.shape[2] != 3:
        raise InputError("a picture with alpha, not KITTI flow or disparity")
    validity = samples[..., 2:]
    if not np.all((validity == 0) | (validity == validity.max())):
        raise InputError("a picture, not KITTI flow: its blue channel is not a validity mask")
    flow = (samples[..., :2].astype(np.float32) - _KITTI_FLOW_ZERO) / _KITTI_FLOW_STEPS
    return np.where(validity > 0, flow, np.nan)


def kitti_range(field: np.ndarray) -> tuple[float, float]:
    """The least and the most that KITTI's PNG can hold of this kind of field."""
    if field.ndim == 2:
        return 0, 65535 / _KITTI_DISPARITY_STEPS
    return -_KITTI_FLOW_ZERO / _KITTI_FLOW_STEPS, (65535 - _KITTI_FLOW_ZERO) / _KITTI_FLOW_STEPS


def encode_kitti(field: np.ndarray) -> bytes:
    _check_range(field, *kitti_range(field), "KITTI's PNG")
    known = ~np.isnan(field)
    values = np.where(known, field, 0).astype(np.float64)
    if field.ndim == 2:
        # 0 means unknown, so a known zero takes the smallest step.
        samples = np.maximum(np.round(values * _KITTI_DISPARITY_STEPS), 1) * known
    else:
        steps = (np.round(values * _KITTI_FLOW_STEPS) + _KITTI_FLOW_ZERO) * known
        samples = np.dstack([steps, known[..., 0]])
    return png.encode(samples.astype(np.uint16))


def decode_npy(stream: BinaryIO) -> np.ndarray:
    # NumPy would allocate whatever length the header claims for itself.
    header = io.BytesIO(stream.read(_NPY_LONGEST_HEADER))
    with decoding(".npy file"):
        if np.lib.format.read_magic(header) == (1, 0):
            shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(header)
        else:
            shape, fortran_order, dtype = np.lib.format.read_array_header_2_0(header)
    stream.seek(header.tell())
    if dtype.kind not in "fi":
        raise InputError(f"it holds {dtype} values, not flow or disparity")
    if len(shape) == 3 and shape[0] == 2 and shape[2] != 2:
        raise InputError(
            f"its shape, {shape}, has the components first, and libraries disagree on their "
            "order; save (H, W, 2) with u before v"
        )
    if len(shape) < 2 or shape[2:] not in ((), (2,)):
        raise InputError(f"its shape, {shape}, is neither (H, W, 2) flow nor (H, W) disparity")
    field = _read_rest(stream, shape, dtype)
    return field.reshape(shape[::-1]).T if fortran_order else field


def encode_npy(field: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, field)
    return buffer.getvalue()


def _read_rest(stream: BinaryIO, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Read the samples that end a file, trusting the header only once the length agrees."""
    check_size(shape[1], shape[0])
    start = stream.tell()
    found, expected = stream.seek(0, io.SEEK_END) - start, math.prod(shape) * dtype.itemsize
    if found != expected:
        raise InputError(
            f"{'truncated' if found < expected else 'too long'}: {shape[1]}×{shape[0]} pixels "
            f"need {expected:,} bytes of data, and it has {found:,}"
        )
    stream.seek(start)
    try:
        with np.errstate(over="raise"):
            return np.frombuffer(stream.read(), dtype).reshape(shape).astype(np.float32)
    except FloatingPointError:
        raise InputError("some values are too large for float32") from None


def _check_range(field: np.ndarray, low: float, high: float, format_name: str) -> None:
    if np.any((field < low) | (field > high)):
        raise InputError(
            f"values run from {np.nanmin(field):g} to {np.nanmax(field):g}, but {format_name} "
            f"holds only {low:g} to {high:g}; use .pfm or .npy"
        )
