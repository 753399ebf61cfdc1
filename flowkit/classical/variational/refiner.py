"""Variational refinement by warping, after Brox and others (2004), with median filters."""

import numpy as np

from flowkit.classical.matching.interpolation import Field
from flowkit.classical.variational.data_term import linearise
from flowkit.classical.variational.occlusion import mismatch, occluded
from flowkit.classical.variational.relaxation import link_strengths, relax
from flowkit.imageops.median import median, weighted_median
from flowkit.imageops.noise import signal_share
from flowkit.imageops.planes import blurred
from flowkit.imageops.sampling import SMOOTH_BLUR, Sampler
from flowkit.imageops.tone import UNCHANGED, Tone
from flowkit.imageops.workers import Workers

_NOISY_SMOOTHNESS = 20.0
"""What each unit of noise σ adds to a smoothness of one."""
_SWEEPS = 6
"""Of relaxation for each warp. The start is close, so errors are local."""
_TRUSTED_MISMATCH, _OCCLUDED_TRUST = 0.05, 0.05
"""The residual, of the range, that halves a vote in the median; and the share of its vote that an
occluded pixel keeps."""
_MEDIAN_STEP = 2
"""Pixels between the median's neighbours, which widens it for free."""
_TOLERATED_RISE = 1.1
"""The factor by which the median may raise the residual, since it also undoes overfitting."""


class Refiner:
    """One level's two images, prepared for the steps that compare them pixel by pixel."""

    def __init__(
        self,
        first: np.ndarray,
        second: np.ndarray,
        workers: Workers,
        tone: Tone = UNCHANGED,
        *,
        noise: float = 0.0,
        smoothness: float = 1.0,
        ignored: tuple[np.ndarray | None, np.ndarray | None] = (None, None),
    ) -> None:
        self._sharp, self._tone, self._workers = (first, second), tone, workers
        self._noise, self._smoothness = noise, smoothness * (1 + _NOISY_SMOOTHNESS * noise)
        self._first = blurred(first, SMOOTH_BLUR, workers)
        self._warped = np.empty_like(second)
        self._second = Sampler(second, workers, tone, smooth=True)
        # Derivatives reach past a pixel, so the weights fall beside an ignored one too.
        own, other = (
            None if share is None else np.maximum(1 - 8 * blurred(share, 1.0, workers), 0)
            for share in ignored
        )
        self._own_weights = None if own is None else own[0]
        if noise:
            signal = signal_share(first, noise, workers)
            self._own_weights = signal if own is None else signal * own[0]
        self._other_weights = None if other is None else Sampler(other, workers)

    def refine(self, field: Field, steps: int, *, warped: bool = False) -> Field:
        """`warped` says that the last `mismatch` was of this very flow, which saves a warp."""
        workers, (flow, jacobian) = self._workers, field
        strengths = link_strengths(self._first, self._smoothness, workers)
        data = np.empty((5, *flow.shape[1:]), np.float32)
        relaxed, filtered = np.empty_like(flow), np.empty_like(flow)
        for step in range(steps):
            linearise(
                self._first,
                self._warped if warped and not step else self._second.warp(flow, self._warped),
                flow,
                data,
                workers,
                self._noise,
                self._weights(flow),
            )
            relax(data, strengths, flow, jacobian, _SWEEPS, relaxed, workers)
            median(relaxed, filtered, workers)
            flow = filtered
        return Field(flow, jacobian)

    def _weights(self, flow: np.ndarray) -> np.ndarray | None:
        if self._other_weights is None:
            return self._own_weights
        weights = self._other_weights.warp(flow)[0].clip(0, 1)
        return weights if self._own_weights is None else weights * self._own_weights

    def pair(self) -> tuple[np.ndarray, np.ndarray]:
        """The two images as they are compared: slightly blurred, and in the first one's tones."""
        second = blurred(self._sharp[1], SMOOTH_BLUR, self._workers)
        for plane, gain, offset in zip(second, *self._tone, strict=False):
            plane *= gain
            plane += offset
        return self._first, second

    def mismatch(self, flow: np.ndarray) -> np.ndarray:
        return mismatch(self._first, self._second.warp(flow, self._warped), self._workers)

    def occluded(self, flow: np.ndarray) -> np.ndarray:
        return occluded(flow, self.mismatch(flow), self._workers)

    def filter_boundaries(
        self, field: Field, mismatches: np.ndarray, radius: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Move motion boundaries to the image's edges, ignoring pixels that fit badly.

        Returns the flow and its mismatches.
        """
        hidden, trust = self._workers.both(
            lambda: occluded(field.flow, mismatches, self._workers),
            lambda: 1 / (mismatches * mismatches + _TRUSTED_MISMATCH**2),
        )
        trust[hidden] *= _OCCLUDED_TRUST
        flow = weighted_median(*field, self._sharp[0], trust, radius, _MEDIAN_STEP, self._workers)
        after = self.mismatch(flow)
        # The median also flattens eddies and ridges, which shows as a worse fit over an area.
        rise = blurred((after - _TOLERATED_RISE * mismatches)[None], 3.0, self._workers)[0]

        def restore(top: int, end: int) -> None:
            new, old = flow[:, top:end], field.flow[:, top:end]
            harm = (rise[top:end] > 0) & (np.abs(new[0] - old[0]) + np.abs(new[1] - old[1]) < 1)
            np.copyto(new, old, where=harm)
            np.copyto(after[top:end], mismatches[top:end], where=harm)

        self._workers.run(restore, len(rise), least=48)
        return flow, after
