"""A result that can also be had as filters."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from flowkit.core.types import Estimate
from flowkit.imageops.filters import bilinear_filters


@dataclass(frozen=True, eq=False)
class FilterEstimate(Estimate):
    second_shape: tuple[int, ...] = field(kw_only=True, repr=False)
    dense_filters: Callable[[], Any] | None = field(default=None, repr=False)

    def filters(self) -> Any:
        """The SciPy sparse matrix M, such that `M @ second.ravel()` is close to `first.ravel()`.

        Row i is pixel i's filter: it is non-negative and sums to one.
        """
        if self.dense_filters:
            return self.dense_filters()
        return bilinear_filters(self.flow, self.second_shape)
