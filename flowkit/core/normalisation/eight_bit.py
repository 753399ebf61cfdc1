"""Recognising 8-bit pictures inside deeper types."""

import numpy as np

from flowkit.core.pairs import full_scale

_WHITE = 255
"""The highest 8-bit level."""
_TOLERANCE = 0.3
"""How far from a level, in levels, rounding to 10 bits or to float16 can leave a value."""
_EVIDENCE = 32
"""Fewer distinct values than this could be evenly spaced by chance."""


def eight_bit_pair(first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
    """The two uint8 pictures that a finite pair are scaled copies of; none unless both are."""
    if first.dtype == second.dtype:
        return _eight_bit_levels(first, second)
    images = _eight_bit_levels(first) + _eight_bit_levels(second)
    return images if len(images) == 2 else []


def _eight_bit_levels(*images: np.ndarray) -> list[np.ndarray]:
    """The 8-bit pictures that these images are scaled copies of; none if they are not."""
    if images[0].dtype == np.uint8:
        return list(images)
    if len(np.unique(images[0][::8, ::8])) > _WHITE + 1:
        return []
    values = np.unique(np.concatenate([np.unique(image) for image in images]))
    levels = _levels_of(values.astype(np.float64), full_scale(images[0]))
    return [] if levels is None else [levels[np.searchsorted(values, image)] for image in images]


def _levels_of(values: np.ndarray, white: float) -> np.ndarray | None:
    """The 8-bit level of each distinct stored value, in rising order."""
    nominal = values * (_WHITE / white)
    if np.abs(nominal - np.rint(nominal)).max() < _TOLERANCE / 4 and _usable(np.rint(nominal)):
        return np.rint(nominal).astype(np.uint8)
    if not _EVIDENCE <= len(values) <= _WHITE + 1:
        return None
    span = values[-1] - values[0]
    for steps in range(len(values) - 1, _WHITE + 1):
        scaled = (values - values[0]) * (steps / span)
        levels = np.rint(scaled)
        if np.abs(scaled - levels).max() < _TOLERANCE and _usable(levels):
            # An offset has erased where black was; the darkest value is the best guess.
            from_zero = levels + np.rint(values[0] * (steps / span))
            return (from_zero if _usable(from_zero) else levels).astype(np.uint8)
    return None


def _usable(levels: np.ndarray) -> bool:
    return bool(levels[0] >= 0 and levels[-1] <= _WHITE and np.diff(levels).all())
