"""Telling a picture's own range of values from no-data marks, stamps and hot pixels."""

from collections.abc import Callable

import numpy as np

from flowkit.core.pairs import full_scale

_SAMPLES = 100_000
"""Values that are sorted: enough for twenty in each tail."""
_TAIL = 0.0002
"""The share of samples at each end of the range that may be hot or dead pixels."""
_BULK = 0.1
"""The bulk of a picture lacks this share of its samples at each end."""
_FAR = 16
"""Values this many times the bulk's span beyond it are extreme."""
_NO_DATA_GAP = 2
"""A lowest value this many spans below all others is a mark, and no measurement."""
_HUGE = 1e30
"""No measurement is this large; the limits of float32 mark missing data."""
_UNEQUAL = 2.5
"""Two images are stretched apart once their joint span is this many times one's own."""


def sorted_values(pixels: np.ndarray) -> np.ndarray:
    """All the values of an array, in rising order, as floats."""
    # As planes, since NumPy copies three channels at a time several times more slowly.
    planes = np.ascontiguousarray(np.moveaxis(pixels, -1, 0))
    # For 8 and 16 bits, the stable sort is a radix sort.
    values = np.sort(planes, None, stable=pixels.itemsize <= 2)
    return values.astype(np.result_type(pixels, np.float32), copy=False)


class Levels:
    """The values of an (H, W, C) image outside a mask, from a sparse grid of its pixels."""

    def __init__(
        self,
        image: np.ndarray,
        mask: np.ndarray | None,
        sort: Callable[[np.ndarray], np.ndarray] = sorted_values,
    ) -> None:
        step = max(1, round((image.size / _SAMPLES) ** 0.5))
        if mask is not None and mask[::step, ::step].mean() > 0.9:
            step = 1
        self._grid = grid = image[::step, ::step]
        self.values = sort(grid if mask is None else grid[~mask[::step, ::step]][None])
        self.bulk = _trimmed(self.values, _BULK)
        span = self.bulk[1] - self.bulk[0]
        margin = _FAR * span if span else np.inf
        self.fences = self.bulk[0] - margin, self.bulk[1] + margin

    def used_range(self, image: np.ndarray) -> tuple[float, float]:
        low, high = _trimmed(self.values, _TAIL)
        if low == high:  # A few dots on a flat ground are the picture, not faults.
            return float(image.min()), float(image.max())
        if self.fences[0] <= low and high <= self.fences[1]:
            return low, high
        inner = self.values[slice(*np.searchsorted(self.values, self.fences))]
        far = self.values[(self.values < self.fences[0]) | (self.values > self.fences[1])]
        if far[0] != far[-1] and not self._bulk_is_a_picture():
            return low, high  # Stars or cells on a dark ground: the extremes are the picture.
        # The extremes are clipped, with enough room that they still stand out.
        bottom, top = _trimmed(inner, 0.01)
        return max(low, 2 * bottom - top), min(high, 2 * top - bottom)

    def _bulk_is_a_picture(self) -> bool:
        """In noise, neighbouring pixels differ as much as distant ones."""
        values = self._grid.astype(np.result_type(self._grid, np.float32)).clip(*self.bulk)
        near, far = (np.abs(values[:, lag:] - values[:, :-lag]).mean() for lag in (1, 4))
        return bool(far > 1.3 * near)


def missing_data(image: np.ndarray) -> np.ndarray | None:
    """(H, W) bool: NaN, infinity, and a no-data mark such as −9999 that lies far below the rest."""
    if image.dtype.kind in "bu":
        return None
    low, high = float(image.min()), float(image.max())
    missing = np.zeros(image.shape, bool)
    if not -_HUGE < low <= high < _HUGE:
        missing = ~np.isfinite(image)
        huge = np.abs(image, dtype=np.float64) >= _HUGE
        if np.unique(image[huge & ~missing]).size <= 2:
            missing |= huge
        low = float(image.min(where=~missing, initial=np.inf))
    if low <= -999:
        rest = image[~missing & (image > low)]
        least, most = (float(rest.min()), float(rest.max())) if rest.size else (low, low)
        if 0 < _NO_DATA_GAP * (most - least) < least - low:
            missing |= image == low
    return np.asarray(missing.any(axis=2)) if missing.any() else None


def defects(first: np.ndarray, second: np.ndarray, *levels: Levels) -> np.ndarray | None:
    """(H, W) bool: extreme values that stay in place, as hot pixels and a burnt-in stamp do."""
    if first.shape[:2] != second.shape[:2] or levels[0].fences[1] >= _greatest(first):
        return None
    one, other = first.max(axis=2), second.max(axis=2)
    saturated = one == one.max()
    stamped = saturated & (one > levels[0].fences[1])
    if not np.array_equal(saturated, other == other.max()) or other.max() <= levels[1].fences[1]:
        stamped[:] = False
    if (one > levels[0].fences[1])[~stamped].any():
        stamped.flat[hot_pixels(one, other, min(own.fences[1] - own.bulk[1] for own in levels))] = 1
    return stamped if stamped.any() else None


def hot_pixels(one: np.ndarray, other: np.ndarray, faintest: float) -> np.ndarray:
    """The flat indices of pixels that are hot, or dead, in both (H, W) planes.

    Light always spreads. Such a pixel stands out from its eight neighbours by `faintest`, plus
    twice as much as those stand out from the ground around them.
    """
    width = one.shape[1]
    ring = (np.array([[-width], [0], [width]]) + np.arange(-1, 2)).ravel()
    ring = np.r_[ring[ring != 0], -2, 2, -2 * width, 2 * width]
    # The same test on two neighbours alone leaves few pixels to gather the others for.
    likely = np.ones(one.size - 2, bool)
    for plane in one, other:
        row = np.asarray(plane, np.float32).ravel()
        step, across = row[1:-1] - row[2:], row[2:] - row[:-2]
        np.abs(step, out=step)
        step -= np.abs(across, out=across)
        likely &= np.subtract(step, across, out=step) > faintest
    places = np.flatnonzero(likely[width:-width]) + width + 1
    for plane in one, other:
        value = plane.take(places).astype(np.float32)
        around = plane.take(places + ring[:, None], mode="clip").astype(np.float32)
        low, high = around[:8].min(axis=0), around[:8].max(axis=0)
        hot = value - high - 2 * (high - around.min(axis=0))
        dead = low - value - 2 * (around.max(axis=0) - low)
        places = places[np.maximum(hot, dead) > faintest]
    return places


def value_ranges(first: np.ndarray, second: np.ndarray, *levels: Levels) -> np.ndarray:
    """For each image, the two stored values that become 0 and 1."""
    own = np.array([levels[0].used_range(first), levels[1].used_range(second)])
    scales = np.array([[full_scale(first)], [full_scale(second)]])
    # Two data types need not share a scale: 8 bits beside 12 bits kept in 16, say.
    if first.dtype != second.dtype:
        apart = _differ(own / scales, 2)
    else:
        most = np.array([_trimmed(one.values, 0.01) for one in levels])
        apart = _differ(own, _UNEQUAL) and _differ(most, _UNEQUAL)
    return own if apart else np.array([(own / scales).min(), (own / scales).max()]) * scales


def _differ(ranges: np.ndarray, factor: float) -> bool:
    return bool(factor * np.ptp(ranges, axis=1).min() < np.ptp(ranges))


def _greatest(image: np.ndarray) -> float:
    return 255 if image.dtype == np.uint8 else float(image.max())


def _trimmed(values: np.ndarray, share: float) -> tuple[float, float]:
    tail = round(values.size * share)
    return float(values[tail]), float(values[-1 - tail])
