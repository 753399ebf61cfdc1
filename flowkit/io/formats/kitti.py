"""KITTI's 16-bit PNG."""

from typing import BinaryIO

import numpy as np

from flowkit.core.errors import InputError
from flowkit.io import png
from flowkit.io.formats.samples import check_range
from flowkit.io.marks import DRAWN

_FLOW_STEPS = 64
"""To a pixel, as KITTI's devkit defines them."""
_FLOW_ZERO = 32768
"""The stored value of no motion."""
_DISPARITY_STEPS = 256
"""To a pixel, as there."""
_BAND = 2**16
"""Pixels converted at a time, so that every pass over them stays in the cache."""


def value_range(field: np.ndarray) -> tuple[float, float]:
    """The least and the most that the format can hold of this kind of field."""
    if field.ndim == 2:
        return 0, 65535 / _DISPARITY_STEPS
    return -_FLOW_ZERO / _FLOW_STEPS, (65535 - _FLOW_ZERO) / _FLOW_STEPS


def decode(stream: BinaryIO) -> np.ndarray:
    if png.bit_depth(stream) != 16:
        raise InputError("an 8-bit picture, not flow or disparity, which KITTI stores in 16 bits")
    samples = png.decode(stream)
    if samples.ndim == 2:
        return np.where(samples > 0, samples / np.float32(_DISPARITY_STEPS), np.nan)
    if samples.shape[2] != 3:
        raise InputError("a picture with alpha, not KITTI flow or disparity")
    validity = samples[..., 2].copy()
    unknown = validity == 0
    if not np.all(unknown | (validity == validity.max())):
        raise InputError("a picture, not KITTI flow: its blue channel is not a validity mask")
    flow = np.empty((*validity.shape, 2), np.float32)
    flow[..., 0], flow[..., 1] = samples[..., 0], samples[..., 1]
    flow -= _FLOW_ZERO
    flow /= _FLOW_STEPS
    np.copyto(flow.view(np.complex64)[..., 0], complex(np.nan, np.nan), where=unknown)
    return flow


def encode(field: np.ndarray) -> list[bytes | memoryview]:
    check_range(field, *value_range(field), "KITTI's PNG")
    if field.ndim == 2:
        # 0 means unknown, so a known zero takes the smallest step.
        steps = np.fmax(np.maximum(np.rint(field * _DISPARITY_STEPS), 1), 0)
        return [png.encode(steps.astype(np.uint16), DRAWN)]
    vectors = field.reshape(-1, 2)
    samples = np.ones((len(vectors), 3), np.uint16)
    for start in range(0, len(vectors), _BAND):
        steps = np.rint(vectors[start : start + _BAND] * _FLOW_STEPS)
        steps += _FLOW_ZERO
        band = samples[start : start + _BAND]
        if np.isnan(steps.min()):
            unknown = np.isnan(steps[:, 0] + steps[:, 1])
            steps[unknown] = band[unknown] = 0
        band[:, 0], band[:, 1] = steps[:, 0], steps[:, 1]
    return [png.encode(samples.reshape(*field.shape[:2], 3), DRAWN)]
