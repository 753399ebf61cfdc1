"""A user's starting guess, in whichever form, as flow."""

import numpy as np

from flowkit.core.errors import InputError
from flowkit.core.fields import as_flow
from flowkit.core.pairs import size_of

_LONGEST = 1e6
"""Pixels. Longer flow is the mark by which files say "unknown"."""


def checked_guess(guess: np.ndarray, first: np.ndarray) -> np.ndarray:
    """(2, H, W) float32 from flow, disparity or a matrix. Unknown pixels are NaN."""
    guess = np.asarray(guess)
    if guess.dtype.kind not in "uif" or guess.ndim < 2 or guess.shape[2:] not in ((), (2,)):
        raise InputError(
            f"the starting guess, {guess.dtype} of shape {guess.shape}, is not flow, disparity or "
            "a 2×3 or 3×3 matrix"
        )
    guess = guess.astype(np.float64)
    if guess.shape in ((2, 3), (3, 3)):
        from flowkit.imageops.geometry import matrix_flow

        flow = matrix_flow(guess, first.shape[:2])
    elif guess.shape[:2] == first.shape[:2]:
        flow = np.moveaxis(as_flow(guess), 2, 0)
    else:
        raise InputError(f"the starting guess is {size_of(guess)}, the image {size_of(first)}")
    known = (np.abs(flow) < _LONGEST).all(axis=0)
    if not known.any():
        raise InputError("the starting guess has no known pixel")
    return np.ascontiguousarray(np.where(known, flow, np.nan), np.float32)
