"""A result that can also be had as filters."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from flowkit.core.types import Estimate
from flowkit.imageops.filters import bilinear_filters


@dataclass(frozen=True, eq=False)
class FilterEstimate(Estimate):
    """An `Estimate` from `FilterFlow`, which can also be had as filters."""

    second_shape: tuple[int, ...] = field(kw_only=True, repr=False)
    dense_filters: Callable[[], Any] | None = field(default=None, repr=False)

    def filters(self) -> Any:
        """Give the motion as the matrix M, such that `M @ second` is close to `first`.

        Returns
        -------
        scipy.sparse.csr_array, shape (pixels of first, pixels of second)
            Row i is pixel i's filter, which is non-negative and sums to one. Under `paper` these
            are the solver's own, before its last median; otherwise, four bilinear taps.
        """
        if self.dense_filters:
            return self.dense_filters()
        return bilinear_filters(self.flow, self.second_shape)
