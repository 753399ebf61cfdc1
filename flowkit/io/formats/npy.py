"""NumPy's .npy."""

import io
from typing import BinaryIO

import numpy as np

from flowkit.core.errors import InputError
from flowkit.io.files import decoding
from flowkit.io.formats.samples import read_rest, with_unknowns

_LONGEST_HEADER = 10_000
"""Bytes: NumPy's own limit."""


def decode(stream: BinaryIO) -> np.ndarray:
    # NumPy would allocate whatever length the header claims for itself.
    header = io.BytesIO(stream.read(_LONGEST_HEADER))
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
    field = read_rest(stream, shape, dtype)
    return with_unknowns(field.reshape(shape[::-1]).T if fortran_order else field)


def encode(field: np.ndarray) -> list[bytes | memoryview]:
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, np.lib.format.header_data_from_array_1_0(field))
    return [header.getvalue(), with_unknowns(field).data]
