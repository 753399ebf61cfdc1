"""KITTI's way of filling the holes in a sparse prediction before it is scored."""

import numpy as np

from flowkit.core.errors import InputError
from flowkit.core.fields import known


def filled(field: np.ndarray) -> np.ndarray:
    """A gap in a row takes the smaller of its two ends, in each component.

    The ends of rows, then of columns, copy the nearest value. Empty rows between others become 0.
    """
    valid = known(field)
    if valid.all():
        return field
    if not valid.any():
        raise InputError("the prediction is unknown or NaN at every pixel")
    height, width = valid.shape
    rows, columns = np.arange(height)[:, None], np.arange(width)
    left = np.maximum.accumulate(np.where(valid, columns, 0), axis=1)
    right = np.minimum.accumulate(np.where(valid, columns, width - 1)[:, ::-1], axis=1)[:, ::-1]
    values = np.where(valid[..., None], np.atleast_3d(field), np.nan)
    # At a row's end one neighbour is itself NaN, which fmin passes over.
    values = np.fmin(values[rows, left], values[rows, right])
    top, bottom = np.flatnonzero(valid.any(axis=1))[[0, -1]]
    return np.nan_to_num(values[np.arange(height).clip(top, bottom)]).reshape(field.shape)
