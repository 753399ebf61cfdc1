"""`FilterFlow`: arrays in, an `Estimate` out, for every mode and preset."""

import math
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
from flowkit.imageops.planes import interleaved
from flowkit.imageops.workers import Workers
from flowkit.results.modes import MODES

_LEAST_SHARED = 30_000
"""Solved pixels. With fewer, handing rows to a second thread costs more than it saves."""


class FilterFlow:
    """Optical flow, stereo, alignment or defocus, with no training.

    One solver can serve several threads at once. It keeps its last pair's descriptors, so use one
    for all the pairs of a video, and a new one for each call that you time.

    Parameters
    ----------
    mode : {"flow", "stereo", "affine", "defocus"}, default "flow"
        What to estimate. Stereo takes a rectified pair, the left image first.
    preset : {"fast", "default", "paper"}, default "default"
        `paper` optimises the Filter Flow model; the others are conventional matchers.
    threads : int, optional
        By default, every core. It changes no result, except under `paper`.
    min_disparity, max_disparity : float, optional
        Stereo's range, in pixels. By default it is found from the images.
    paper : PaperSettings, optional
        The options of that preset.
    motion : {"translation", "rigid", "similarity", "affine", "homography"}, optional
        Affine mode's family of matrices, by default "affine".
    smoothness : float, optional
        A factor, from 0.001 to 1000, on what the solver chooses for the images. Under `paper` it
        is that model's weight itself, and replaces `paper.smoothness`.
    lighting : bool, default False
        Also solve for the gain between the images.
    confidence : bool, optional
        Whether results carry one. By default, only those of the preset "default" do.
    occlusion : bool, default True
        False lets flow mode leave `occluded` out, which is quicker.
    on_progress : callable, optional
        Is called with the fraction done.

    Raises
    ------
    InputError
        If a setting is out of its range, or is not for this mode or preset.

    Examples
    --------
    >>> import flowkit, skimage.data
    >>> photo = skimage.data.camera()
    >>> result = flowkit.FilterFlow().estimate(photo[100:260, 200:400], photo[98:258, 195:395])
    >>> result.flow[80, 100].round(1)
    array([5., 2.], dtype=float32)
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
        """List the settings that can change a result.

        Returns
        -------
        dict
            Plain JSON values.
        """
        return self.settings.describe()

    def estimate(
        self,
        first: np.ndarray,
        second: np.ndarray,
        init: np.ndarray | None = None,
        *,
        ignore: np.ndarray | None = None,
    ) -> FilterEstimate:
        """Find the motion from `first` to `second`.

        Parameters
        ----------
        first, second : ndarray, shape (H, W), (H, W, 3) or (H, W, 4)
            Integers or floats, which are not changed. Both are stretched alike to the range that
            they use. Alpha is dropped, grey beside colour is compared in grey, and NaN is masked.
            Only affine mode takes two sizes.
        init : ndarray, optional
            A guess in pixels: (H, W, 2) flow, (H, W) disparity, or a 2×3 or 3×3 matrix. NaN is
            where there is none.
        ignore : ndarray, shape (H, W), optional
            True or white pixels are masked in both images.

        Returns
        -------
        FilterEstimate

        Raises
        ------
        NoMatchError
            If the images show nothing in common.
        InputError
            If an array has the wrong shape or type.
        """
        with Workers(self._useful_threads(first)) as workers:
            job = self._job(first, second, init, ignore, workers)
            return self._finished(job, self._solve(job))

    def estimate_both(
        self, first: np.ndarray, second: np.ndarray, *, ignore: np.ndarray | None = None
    ) -> tuple[FilterEstimate, FilterEstimate]:
        """Find the motion each way, from one search.

        Parameters
        ----------
        first, second, ignore : ndarray
            As for `estimate`, which raises the same errors.

        Returns
        -------
        forward, backward : FilterEstimate
            In stereo mode, the left and the right view's.
        """
        with Workers(self.threads) as workers:
            job = self._job(first, second, None, ignore, workers)
            found, reverse = self._solve(job._replace(both=True)), job.reversed()
            backward = found.backward or self._solve(reverse)
            return self._finished(job, found), self._finished(reverse, backward)

    def check_match(
        self, first: np.ndarray, second: np.ndarray, *, ignore: np.ndarray | None = None
    ) -> bool:
        """Tell a cut from a pair that matches, as flow mode would, but sooner.

        Parameters
        ----------
        first, second, ignore : ndarray
            As for `estimate`.

        Returns
        -------
        bool
            False if both are blank, so that they cannot show a motion.

        Raises
        ------
        NoMatchError
            If the images show nothing in common.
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
        """Run only the sub-pixel stage, on another method's flow.

        Parameters
        ----------
        first, second : ndarray
            As for `estimate`.
        flow : ndarray, shape (H, W, 2)
            In pixels. Where it is NaN, the nearest vector is the start.
        ignore : ndarray, shape (H, W), optional
            As for `estimate`.

        Returns
        -------
        FilterEstimate
            With `flow` and `occluded`.
        """
        from flowkit.classical.variational.standalone import refine_flow

        with Workers(self.threads) as workers:
            job = new_job(first, second, self.settings.classical, workers, flow, ignore)
            refined, occluded = refine_flow(job)
            flow = interleaved(refined, workers)
        return FilterEstimate(flow, occluded=occluded, second_shape=job.second.shape[1:])

    def _useful_threads(self, image: np.ndarray) -> int:
        settings = self.settings
        if settings.mode != "flow" or settings.paper or settings.lighting:
            return self.threads
        pixels = math.prod(getattr(image, "shape", ())[:2])
        solved = pixels >> 2 * FLOW_PRESETS[settings.preset].skipped_levels
        return self.threads if solved >= _LEAST_SHARED else 1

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
