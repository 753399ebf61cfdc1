"""Undoing a change of exposure or white balance between two images."""

from typing import NamedTuple

import numpy as np

_FEWEST_SAMPLES, _MOST_SAMPLES = 100, 4000
"""Matches: fewer give no sound gain, and more give no better one."""
_LEAST_SPREAD = 0.005
"""Of the range. A channel that varies less keeps a gain near one."""


class Tone(NamedTuple):
    """A gain and an offset for each channel."""

    gain: np.ndarray
    offset: np.ndarray


UNCHANGED = Tone(np.ones(4, np.float32), np.zeros(4, np.float32))


def matched_tone(
    first: np.ndarray, second: np.ndarray, sources: np.ndarray, targets: np.ndarray
) -> Tone:
    """What gives `second` the tones of `first`, judged at (n, 2) matched positions."""
    if len(sources) < _FEWEST_SAMPLES:
        return UNCHANGED
    step = -(-len(sources) // _MOST_SAMPLES)
    # Sorting pairs the quantiles, so noise and wrong matches cannot flatten the fit.
    wanted, found = _sorted_values(first, sources[::step]), _sorted_values(second, targets[::step])
    wanted_mean, found_mean = wanted.mean(axis=1), found.mean(axis=1)
    found -= found_mean[:, None]
    floor = found.shape[1] * _LEAST_SPREAD**2
    gain = (np.vecdot(found, wanted) + floor) / (np.vecdot(found, found) + floor)
    offset = wanted_mean - gain * found_mean
    return Tone(gain.astype(np.float32), offset.astype(np.float32))


def _sorted_values(planes: np.ndarray, points: np.ndarray) -> np.ndarray:
    y, x = (np.rint(points[:, axis]).astype(np.intp) for axis in (1, 0))
    places = np.ravel_multi_index((y, x), planes.shape[1:], mode="clip")
    return np.sort(planes.reshape(len(planes), -1).take(places, axis=1)).astype(np.float64)
