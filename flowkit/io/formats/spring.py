"""Spring's .flo5 and .dsp5: HDF5 with one dataset, `flow` or `disparity`."""

import io
from typing import BinaryIO

import numpy as np

from flowkit.core.errors import InputError
from flowkit.core.limits import check_size
from flowkit.io.files import decoding
from flowkit.io.formats.samples import as_float32, with_unknowns

_BANDS = {"flow": (2,), "disparity": ()}


def decode(name: str, stream: BinaryIO) -> np.ndarray:
    import h5py

    with decoding("HDF5 file"), h5py.File(stream) as file:
        # A link, or data that is stored outside, would read another file.
        data = file[name] if isinstance(file.get(name, getlink=True), h5py.HardLink) else None
        if not isinstance(data, h5py.Dataset) or data.external or data.is_virtual:
            raise InputError(f"it holds no dataset named '{name}'")
        if data.dtype.kind not in "fi" or data.ndim < 2 or data.shape[2:] != _BANDS[name]:
            raise InputError(f"{data.dtype} {data.shape} is not {name}")
        check_size(data.shape[1], data.shape[0])
        return with_unknowns(as_float32(data[()]))


def encode(name: str, field: np.ndarray) -> list[bytes | memoryview]:
    import h5py

    if field.shape[2:] != _BANDS[name]:
        raise InputError("Spring keeps flow in .flo5, and disparity in .dsp5")
    with h5py.File(buffer := io.BytesIO(), "w") as file:
        file.create_dataset(name, data=with_unknowns(field), compression="gzip", track_times=False)
    return [buffer.getvalue()]
