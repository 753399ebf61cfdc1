"""`FilterFlow`: arrays in, an `Estimate` out, for every mode and preset."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from flowkit.errors import InputError
from flowkit.filterflow.filters import bilinear_filters
from flowkit.filterflow.flow import refine_flow, solve_flow
from flowkit.filterflow.jit import Workers, available_cores
from flowkit.filterflow.paper.settings import PaperSettings
from flowkit.filterflow.settings import FLOW_EFFORTS, Mode, Preset, Settings
from flowkit.pairs import checked_pair, size_of, stretched_planes
from flowkit.types import Estimate


@dataclass(frozen=True, eq=False)
class FilterEstimate(Estimate):
    filters: Callable[[], Any] = field(kw_only=True, repr=False)
    """Call it for the sparse matrix M, with `M @ second.reshape(H * W, -1)` close to `first`."""


class FilterFlow:
    def __init__(
        self,
        mode: Mode = "flow",
        preset: Preset = "default",
        threads: int | None = None,
        *,
        min_disparity: float | None = None,
        max_disparity: float | None = None,
        paper: PaperSettings | None = None,
        on_progress: Callable[[float], None] | None = None,
    ) -> None:
        if threads is not None and not (isinstance(threads, Integral) and threads >= 1):
            raise InputError(f"threads must be a whole number from 1, not {threads!r}")
        self.settings = Settings(mode, preset, min_disparity, max_disparity, paper)
        self.threads = int(threads or available_cores())
        self._on_progress = on_progress

    def describe(self) -> dict[str, Any]:
        return self.settings.describe()

    def estimate(
        self, first: np.ndarray, second: np.ndarray, init: np.ndarray | None = None
    ) -> FilterEstimate:
        planes = stretched_planes(*checked_pair(first, second))
        with Workers(self.threads) as workers:
            solution = solve_flow(
                *planes, None, FLOW_EFFORTS[self.settings.preset], workers, lambda _: None
            )
        flow = np.stack(solution.flow, axis=2)
        return FilterEstimate(
            flow,
            occluded=solution.occluded,
            filters=partial(bilinear_filters, flow, second.shape[:2]),
        )

    def refine(self, first: np.ndarray, second: np.ndarray, flow: np.ndarray) -> Estimate:
        planes = stretched_planes(*checked_pair(first, second))
        with Workers(self.threads) as workers:
            flow, occluded = refine_flow(
                *planes,
                np.ascontiguousarray(np.moveaxis(flow, 2, 0), np.float32),
                FLOW_EFFORTS["default"],
                workers,
            )
        return Estimate(np.stack(flow, axis=2), occluded=occluded)
