"""The portable float map, as Middlebury's stereo and FlyingThings use it."""

import re
from typing import BinaryIO

import numpy as np

from flowkit.core.errors import InputError
from flowkit.io.formats.samples import read_rest, with_unknowns

_HEADER = re.compile(
    rb"P([Ff])\s+(\d+)\s+(\d+)\s+([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)(\r\n|\s)"
)


def decode(stream: BinaryIO) -> np.ndarray:
    header = _HEADER.match(stream.read(256))
    if not header or float(header[4]) == 0:
        raise InputError("not a PFM file: its header is missing or malformed")
    shape = (int(header[3]), int(header[2]), 3 if header[1] == b"F" else 1)
    stream.seek(header.end())
    samples = read_rest(stream, shape, np.dtype("<f4" if float(header[4]) < 0 else ">f4"))[::-1]
    if shape[2] == 1:
        return with_unknowns(samples[..., 0])
    third = samples[..., 2]
    with np.errstate(invalid="ignore"):
        if third.any() and not np.all((third == 0) | ~np.isfinite(third)):
            raise InputError("a colour picture, not flow: its third channel is not zero")
    return with_unknowns(np.dstack([samples[..., 0], samples[..., 1]]))


def encode(field: np.ndarray) -> list[bytes | memoryview]:
    height, width = field.shape[:2]
    samples = with_unknowns(field, fill=np.inf)[::-1]
    if field.ndim == 3:
        samples = np.dstack([samples[..., 0], samples[..., 1], np.zeros((height, width), "f4")])
    header = f"{'PF' if field.ndim == 3 else 'Pf'}\n{width} {height}\n-1.0\n"
    return [header.encode(), np.ascontiguousarray(samples, "<f4").data]
