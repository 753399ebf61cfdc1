"""Finding the slip of convention that would explain a large error."""

from collections.abc import Iterator

import numpy as np

from flowkit.core.fields import known

_SAMPLES = 4000
"""Pixels on which each usual mistake is tried, to keep that quick."""
_SEARCHED = 500_000
"""The samples come from evenly spaced rows that hold about this many values."""
_LARGE = 0.1
"""An error is worth explaining from this share of the true motion."""
_EXPLAINED = 0.5
"""A repair must leave at most this share of the error, and of the error of zero motion."""
_CLEARLY_BETTER = 0.8
"""The share of the error that undoing a mistake must get below, to be named."""


def diagnose(prediction: np.ndarray, truth: np.ndarray) -> str | None:
    """Name the mistake whose repair removes most of a large error, if there is one."""
    step = 1 + truth.size // _SEARCHED
    if not (valid := np.flatnonzero(known(truth[::step]))).size:
        return None
    chosen = valid[np.linspace(0, valid.size - 1, min(valid.size, _SAMPLES)).astype(int)]
    rows, columns = np.divmod(chosen, truth.shape[1])
    true, found, mirrored = (
        np.nan_to_num(np.atleast_3d(field)[rows * step, columns]).astype(np.float64)
        for field in (truth, prediction, prediction[::-1])
    )

    def error_of(vectors: np.ndarray) -> float:
        return float(np.linalg.norm(vectors - true, axis=1).mean())

    error, motion = error_of(found), error_of(0 * true)
    if error <= _LARGE * motion:
        return None
    verdict, to_beat = None, _EXPLAINED * min(error, motion)
    for mistake, repaired in _repairs(found, mirrored, true):
        if (left := error_of(repaired)) < to_beat:
            verdict = f"{mistake}; undoing that leaves an EPE near {left:.2f} px"
            to_beat = _CLEARLY_BETTER * left - 1e-6
    return verdict


def _repairs(
    found: np.ndarray, mirrored: np.ndarray, true: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """The likeliest first, since a later one has to do clearly better."""
    is_flow = true.shape[1] == 2
    reason = "as if the images were swapped" if is_flow else "as if it were u, not disparity"
    yield f"the sign looks flipped, {reason}", -found
    if is_flow:
        yield "u and v look swapped", found[:, ::-1]
        yield "the sign of v looks flipped; v points down", found * (1, -1)
        yield "the sign of u looks flipped; u points right", found * (-1, 1)
        yield "u and v look swapped, and their signs flipped", -found[:, ::-1]
    yield "the rows look flipped, top to bottom", mirrored
    if is_flow:
        yield "the rows look flipped, and the sign of v with them", mirrored * (1, -1)
    cause = "as after a resize that left them unscaled"
    factor = _factor(np.linalg.norm(found, axis=1), np.linalg.norm(true, axis=1))
    yield f"the values look {1 / factor:.3g} times their true size, {cause}", found * factor
    if is_flow:
        across, down = map(_factor, np.abs(found.T), np.abs(true.T))
        sizes = f"u and v look {1 / across:.3g} and {1 / down:.3g} times their true size"
        yield f"{sizes}, {cause}", found * (across, down)


def _factor(found: np.ndarray, true: np.ndarray) -> float:
    """The usual ratio of two sizes, judged where the motion is larger."""
    usable = (true >= _middle(true)) & (true > 0) & (found > 0)
    return _middle(true[usable] / found[usable]) if usable.any() else 1.0


def _middle(values: np.ndarray) -> float:
    """`np.median` imports masked arrays, which takes longer than the whole diagnosis."""
    return float(np.sort(values)[values.size // 2])
