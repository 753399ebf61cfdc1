"""`FilterFlow`: arrays in, an `Estimate` out, for every mode and preset."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from flowkit.classical.flow.presets import FLOW_PRESETS
from flowkit.classical.job import Job, Solution, new_job
from flowkit.classical.matching.descriptors import Describer
from flowkit.classical.settings import Motion
from flowkit.core.checks import checked
from flowkit.core.errors import InputError, setting
from flowkit.core.pairs import checked_pair
from flowkit.core.parallel import checked_threads
from flowkit.filterflow.estimate import FilterEstimate
from flowkit.filterflow.model.settings import PaperSettings
from flowkit.filterflow.settings import Preset, Settings
from flowkit.imageops.jit import Workers
from flowkit.imageops.planes import interleaved
from flowkit.results.modes import MODES


class FilterFlow:
    """Optical flow, stereo or affine alignment, with no training.

    `threads` defaults to every core. The disparity limits are for stereo, and `paper` holds the
    options of that preset. `confidence` says whether results carry one; by default only those of
    the preset "default" do. Without `occlusion`, flow mode may leave that out, and is quicker.
    `on_progress` is called with the fraction done.
    """

    def __init__(
        self,
        mode: str = "flow",
        preset: Preset = "default",
        threads: int | None = None,
        *,
        min_disparity: float | None = None,
        max_disparity: float | None = None,
        paper: PaperSettings | None = None,
        motion: Motion | None = None,
        smoothness: float | None = None,
        lighting: bool = False,
        confidence: bool | None = None,
        occlusion: bool = True,
        on_progress: Callable[[float], None] | None = None,
    ) -> None:
        self.settings = Settings(
            mode, preset, min_disparity, max_disparity, paper, motion, smoothness, lighting
        )
        self.threads = checked_threads(threads)
        if checked("confidence", confidence, bool | None) and not MODES[mode].dense:
            raise InputError(f"{mode} mode gives no {setting('confidence')}")
        self._confidence = preset == "default" if confidence is None else confidence
        self._occlusion = checked("occlusion", occlusion, bool) or lighting or mode != "flow"
        self._on_progress = on_progress or (lambda _: None)
        self._describer = Describer()

    def describe(self) -> dict[str, Any]:
        """The settings, as plain JSON values."""
        return self.settings.describe()

    def estimate(
        self,
        first: np.ndarray,
        second: np.ndarray,
        init: np.ndarray | None = None,
        *,
        ignore: np.ndarray | None = None,
    ) -> FilterEstimate:
        """The motion from `first` to `second`: grey, RGB or RGBA arrays, which are not changed.

        `init` is a guess: flow, disparity or a 2×3 matrix, with NaN where there is none.
        Pixels that are true or white in `ignore`, or NaN in an image, are no evidence.
        """
        with Workers(self.threads) as workers:
            job = self._job(first, second, init, ignore, workers)
            return self._finished(job, self._solve(job))

    def estimate_both(
        self, first: np.ndarray, second: np.ndarray, *, ignore: np.ndarray | None = None
    ) -> tuple[FilterEstimate, FilterEstimate]:
        """The motion each way, from one search. In stereo mode, the left and the right view's."""
        with Workers(self.threads) as workers:
            job = self._job(first, second, None, ignore, workers)
            found, reverse = self._solve(job._replace(both=True)), job.reversed()
            backward = found.backward or self._solve(reverse)
            return self._finished(job, found), self._finished(reverse, backward)

    def check_match(
        self, first: np.ndarray, second: np.ndarray, *, ignore: np.ndarray | None = None
    ) -> bool:
        """Raise `NoMatchError` if the images are unrelated, as flow mode would, but sooner.

        Returns False if both are blank, so that they cannot show a motion.
        """
        from flowkit.classical.flow.cuts import related

        checked_pair(first, second)
        with Workers(self.threads) as workers:
            job = self._job(first, second, None, ignore, workers)
            return related(job, FLOW_PRESETS["fast"]) is not None

    def refine(
        self,
        first: np.ndarray,
        second: np.ndarray,
        flow: np.ndarray,
        *,
        ignore: np.ndarray | None = None,
    ) -> FilterEstimate:
        """Run only the sub-pixel stage, on dense flow from another method."""
        from flowkit.classical.variational.standalone import refine_flow

        with Workers(self.threads) as workers:
            job = new_job(first, second, self.settings.classical, workers, flow, ignore)
            refined, occluded = refine_flow(job)
            flow = interleaved(refined, workers)
        return FilterEstimate(flow, occluded=occluded, second_shape=job.second.shape[1:])

    def _job(
        self,
        first: np.ndarray,
        second: np.ndarray,
        init: np.ndarray | None,
        ignore: np.ndarray | None,
        workers: Workers,
    ) -> Job:
        settings, same_size = self.settings, MODES[self.settings.mode].same_size
        if settings.paper:
            height, width = checked_pair(first, second, same_size=same_size)[0].shape[:2]
            settings.paper.check_memory(height, width, settings.mode)
        job = new_job(first, second, settings.classical, workers, init, ignore, same_size=same_size)
        return job._replace(
            on_progress=self._on_progress,
            describer=self._describer,
            confidence=self._confidence,
            occlusion=self._occlusion,
        )

    def _solve(self, job: Job) -> Solution:
        mode = MODES[self.settings.mode]
        if mode.classical and not self.settings.paper:
            return import_module(mode.classical).solve(job)
        return import_module(mode.application).solve(job, self.settings)

    def _finished(self, job: Job, found: Solution) -> FilterEstimate:
        if self.settings.lighting:
            from flowkit.filterflow.applications.lighting import with_gain

            found = with_gain(job, found)
        flow = interleaved(np.ascontiguousarray(found.flow), job.workers)
        job.on_progress(1.0)
        return FilterEstimate(
            flow,
            found.disparity,
            None if found.matrix is None or found.matrix[2, :2].any() else found.matrix[:2],
            found.occluded,
            found.report,
            found.dense_filters,
            confidence=found.confidence,
            matrix=found.matrix,
            blur=found.blur,
            gain=found.gain,
            second_shape=job.second.shape[1:],
        )
