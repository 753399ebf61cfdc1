"""How much brightness changes along a motion field."""

from collections.abc import Iterable, Iterator

import numpy as np

from flowkit.core.errors import InputError
from flowkit.core.fields import Warper, as_flow, row_blocks, warp_bilinear
from flowkit.core.normalisation.extremes import Levels, value_ranges
from flowkit.core.normalisation.planes import normalised
from flowkit.core.pairs import checked_pair
from flowkit.evaluation.metrics import Tally


class Brightness:
    """Two images on a scale where 0 to 255 spans the range that they use, however stored."""

    def __init__(self, first: np.ndarray, second: np.ndarray) -> None:
        first, second = checked_pair(first, second)
        self._ignored = None
        # 8-bit pictures that share a range need no copy in floats, which would double the time.
        if span := _eight_bit_range(first, second):
            first, second = first.clip(*span), second.clip(*span)
        else:
            *planes, self._ignored = normalised(first, second)
            first, second = (np.moveaxis(one, 0, 2) for one in planes)
        self._first, self._second = first, Warper(second)
        self._gain = 255 / first.shape[2] / (span[1] - span[0] if span else 1)

    def change(self, field: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each pixel's absolute change, and the mask of those whose match can be seen."""
        blocks = [(_distance(one, warped), seen) for _, one, warped, seen in self._blocks(field)]
        change, seen = map(np.vstack, zip(*blocks, strict=True))
        return change * np.float32(self._gain), seen

    def residual(self, field: np.ndarray) -> Tally:
        """The change that `field` leaves, and that zero motion leaves at the same pixels."""
        pixels, sums = 0, {"residual": 0.0, "zero_residual": 0.0}
        for rows, first, warped, seen in self._blocks(field):
            pixels += int(np.count_nonzero(seen))
            unwarped = list(self._second.planes[:, rows, :-1])
            for name, other in zip(sums, (warped, unwarped), strict=True):
                sums[name] += float((_distance(first, other) * seen).sum()) * self._gain
        if not pixels:
            raise InputError("every vector of the prediction points outside the second image")
        return Tally(pixels, sums)

    def _blocks(
        self, field: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray, list[np.ndarray], np.ndarray]]:
        """For each band of rows: the first image's planes, the warped second's, and what counts."""
        flow, usable = as_flow(field), None
        if self._ignored:
            usable = ~self._ignored[0] & (warp_bilinear(self._ignored[1], flow)[0] == 0)
        for rows in row_blocks(flow):
            warped, inside = self._second.sample(flow, rows)
            first = np.moveaxis(self._first[rows], 2, 0).astype(np.float32, order="C")
            yield rows, first, warped, inside if usable is None else inside & usable[rows]


def _eight_bit_range(first: np.ndarray, second: np.ndarray) -> tuple[int, int] | None:
    if not first.dtype == second.dtype == np.uint8 or first.shape != second.shape:
        return None
    own, other = value_ranges(first, second, Levels(first, None), Levels(second, None)).round()
    return (int(own[0]), int(own[1])) if own[0] < own[1] and (own == other).all() else None


def _distance(first: Iterable[np.ndarray], second: Iterable[np.ndarray]) -> np.ndarray:
    total, *rest = (np.abs(one - other) for one, other in zip(first, second, strict=True))
    for channel in rest:
        total += channel
    return total
