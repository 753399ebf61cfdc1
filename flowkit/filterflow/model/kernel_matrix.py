"""K, after Seitz and Baker: for each pixel, a gain and a Gaussian blur of either image.

The blur is a blend of two neighbours in a bank. A positive σ acts on the first image and a negative
one on the second. Each round linearises the residual in both parameters.
"""

from collections.abc import Sequence

import numpy as np

from flowkit.core.normalisation.holes import filled
from flowkit.core.pairs import luma
from flowkit.filterflow.model.features import NOISE_SIGMA, features
from flowkit.filterflow.model.settings import Data
from flowkit.imageops.median import median
from flowkit.imageops.planes import blurred, gaussian_taps
from flowkit.imageops.workers import Workers

_REACH = 4.0
"""A shorter Gaussian has less than its nominal variance."""
_ALIASING_SIGMA = 0.85
"""Both images lose the finest detail, whose loss in resampling would pass for defocus."""
_LEAST_SIGMA, _SIGMA_STEP, _SIGMA_RATIO = 0.52, 0.17, 1.2
"""A narrower sampled Gaussian is so near the identity that the images hardly tell its σ."""
_MOST_LOG_GAIN = 5.5
"""A gain of 245: about the whole range of an 8-bit image."""
_DARK = 0.03
"""Below this share of the mean, a ratio is noise."""
_SEARCH_STRIDE, _SEARCH_SIGMA = 2, 2.0
"""Pixels between the places searched, and their window's σ in those steps. Blur varies slowly."""
_CLEAR = 2.0
"""The search believes a window in which a blur three steps away costs this many times more."""
_TYPICAL_RESIDUAL, _NOISE = 0.1, (5e-4, 5e-3)
"""Raw channels are scaled to this median residual, as long as noise of this range explains it."""


class KernelMatrix:
    """`maps` are (H, W, P) parameters, in the order of `names`."""

    def __init__(
        self, first: np.ndarray, names: Sequence[str], most: float, data: Data, workers: Workers
    ) -> None:
        self._names, self._data, self._workers = names, data, workers
        self._first, self._smooth_first = first, self._smooth(first)
        sigmas = [0.0, _LEAST_SIGMA]
        while sigmas[-1] < most:
            sigmas.append(min(max(sigmas[-1] + _SIGMA_STEP, sigmas[-1] * _SIGMA_RATIO), most))
        self._sigmas = np.array([-sigma for sigma in sigmas[:0:-1]] + sigmas, np.float32)
        self._noises = np.array([_noise_left(abs(sigma)) for sigma in self._sigmas], np.float32)

    def start(self, warped: np.ndarray, visible: np.ndarray) -> np.ndarray:
        """Each pixel's best blur in the bank, and then the local ratio of the images."""
        first, second, found = self._smooth_first, self._smooth(warped), {}
        if "blur" in self._names:
            found["blur"] = self._searched(luma(first)[None], luma(second)[None], visible)
            first, second, *_ = self._equally_sharp(second, found["blur"])
        if "log_gain" in self._names:
            one, other = (np.abs(planes).mean(axis=0, keepdims=True) for planes in (first, second))
            ratio = np.log((other + 1e-6) / (one + 1e-6)).clip(-_MOST_LOG_GAIN, _MOST_LOG_GAIN)
            known = (visible > 0) & ((one > _DARK * one.mean()) & (other > _DARK * other.mean()))[0]
            found["log_gain"] = self._median(_continued(ratio, known))[0]
        return np.dstack([found[name] for name in self._names])

    def linearised(
        self, warped: np.ndarray, maps: np.ndarray, visible: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """`Linearisation`'s first and second channels, and its limits and effects of the maps."""
        values = dict(zip(self._names, np.moveaxis(maps, 2, 0).copy(), strict=True))
        gain, blur = np.exp(values.get("log_gain", np.float32(0))), values.get("blur")
        first, second = self._smooth_first, self._smooth(warped)
        # For each parameter: the derivatives of the residual and of the noise that it holds.
        changes: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        own_noise = other_noise = np.ones(visible.shape, np.float32)
        if blur is not None:
            first, second, by_first, by_second = self._equally_sharp(second, blur)
            left = np.interp(blur, self._sigmas, self._noises).astype(np.float32)
            own_noise, other_noise = np.where(blur > 0, left, 1), np.where(blur > 0, 1, left)
            by_blur = (np.diff(self._noises) / np.diff(self._sigmas))[self._segments(blur)[0]]
            changes["blur"] = by_second - gain * by_first, by_blur * np.where(blur > 0, gain**2, 1)
        first, own_noise = gain * first, gain**2 * own_noise
        changes["log_gain"] = -first, 2 * own_noise

        # K also scales the noise, and would shrink it by blurring or darkening a blank area. As in
        # total least squares, only a change in the residual over its noise counts.
        residuals, noise = second - first, own_noise + other_noise
        effects = np.array(
            [
                changes[name][0] - residuals * (changes[name][1] / (2 * noise))
                for name in self._names
            ]
        )
        lengths = np.sqrt(np.einsum("chw,chw->hw", residuals, residuals))[visible > 0][::5]
        scale = _TYPICAL_RESIDUAL / float(
            np.clip(np.median(lengths) if lengths.size else 0, *_NOISE)
        )
        first, second, effects = first * scale, second * scale, effects * scale
        if blur is None:
            # Light is rarely a gain alone. Features forgive the rest, and ignore a smooth gain.
            one, other = self._workers.both(
                lambda: features(gain * self._first, self._data, self._workers),
                lambda: features(warped, self._data, self._workers),
            )
            first, second = np.concatenate([first, one]), np.concatenate([second, other])
            effects = np.pad(effects, ((0, 0), (0, len(one)), (0, 0), (0, 0)))

        most = np.array(
            [_MOST_LOG_GAIN if n == "log_gain" else self._sigmas[-1] for n in values],
            np.float32,
        )
        radius = np.maximum(np.abs(maps), 1)
        limits = np.stack(
            [np.maximum(maps - radius, -most), np.minimum(maps + radius, most)], axis=3
        )
        return first, second, limits, np.ascontiguousarray(effects.transpose(2, 3, 0, 1))

    def _smooth(self, planes: np.ndarray) -> np.ndarray:
        """The raw channels. A gain alone is judged in grey, which a change of hue disturbs less."""
        if "blur" not in self._names:
            return blurred(planes.mean(axis=0, keepdims=True), NOISE_SIGMA, self._workers)
        return blurred(planes, _ALIASING_SIGMA, self._workers, _REACH)

    def _blurred(self, planes: np.ndarray, sigma: float) -> np.ndarray:
        return blurred(planes, float(sigma), self._workers, _REACH) if sigma > 0 else planes

    def _median(self, planes: np.ndarray) -> np.ndarray:
        out = np.empty_like(planes)
        median(planes, out, self._workers)
        return out

    def _segments(self, blur: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The bank's entry below each σ, and how far σ lies beyond it."""
        segment = np.zeros(blur.shape, np.uint8)
        for sigma in self._sigmas[1:-1]:  # Several times as fast as `searchsorted`.
            segment += blur > sigma
        return segment, blur - self._sigmas[segment]

    def _equally_sharp(self, second: np.ndarray, blur: np.ndarray) -> tuple[np.ndarray, ...]:
        """Both images, the sharper one blurred to match; and their derivatives by σ."""
        images = self._smooth_first, second
        results = [planes.reshape(len(planes), -1).copy() for planes in images]
        jacobian = [np.zeros_like(planes) for planes in results]
        segment, beyond = (part.ravel() for part in self._segments(blur))
        above: tuple[float, np.ndarray] | None = None
        for k in np.flatnonzero(np.bincount(segment)):
            low, high = self._sigmas[k : k + 2]
            side, pixels = int(low < 0), np.flatnonzero(segment == k)
            shared = above is not None and above[0] == low and low != 0
            lower = above[1] if above and shared else self._blurred(images[side], abs(low))
            above = high, self._blurred(images[side], abs(high))
            for c in range(len(second)):
                base = lower[c].take(pixels)
                jacobian[side][c, pixels] = slope = (above[1][c].take(pixels) - base) / (high - low)
                results[side][c, pixels] = base + slope * beyond[pixels]
        return tuple(planes.reshape(second.shape) for planes in results + jacobian)

    def _searched(self, first: np.ndarray, second: np.ndarray, visible: np.ndarray) -> np.ndarray:
        """The σ under which windows match best up to a gain, continued over blank ones."""
        every = slice(None), slice(None, None, _SEARCH_STRIDE), slice(None, None, _SEARCH_STRIDE)
        # Without the overall gain, the sums below cancel to nothing in single precision.
        ratio = (np.abs(second).mean() + 1e-6) / (np.abs(first).mean() + 1e-6)
        overall, costs = np.float32(ratio if "log_gain" in self._names else 1), []
        for sigma, noise in zip(self._sigmas, self._noises, strict=True):
            one, other = self._blurred(first, sigma)[every], self._blurred(second, -sigma)[every]
            apart = other - overall * one
            products = np.concatenate([apart * apart, apart * one, one * one]) * visible[every[1:]]
            squares, cross, own = blurred(products, _SEARCH_SIGMA, self._workers)
            if "log_gain" in self._names:
                squares -= cross * cross / (own + 1e-12)
            costs.append(np.maximum(squares, 0) / (1 + noise) + 1e-9)
        stack = np.array(costs)
        best, least = stack.argmin(axis=0), stack.min(axis=0)
        rivals = [
            np.take_along_axis(stack, (best + k).clip(0, len(stack) - 1)[None], 0)[0]
            for k in (-3, 3)
        ]
        contrast = (rivals[0] + rivals[1]) / (2 * least)
        known = (contrast > min(_CLEAR, np.quantile(contrast, 0.7))) & (visible[every[1:]] > 0)
        coarse = self._median(_continued(self._sigmas[best][None], known))[0]
        return coarse.repeat(_SEARCH_STRIDE, 0).repeat(_SEARCH_STRIDE, 1)[
            : len(visible), : visible.shape[1]
        ]


def _continued(planes: np.ndarray, known: np.ndarray) -> np.ndarray:
    return filled(np.where(known, planes, 0), ~known).astype(np.float32)


def _noise_left(sigma: float) -> float:
    """The share of the smoothed images' white noise, in energy, that a further blur leaves."""
    own = gaussian_taps(_ALIASING_SIGMA, _REACH)
    both = np.convolve(own, gaussian_taps(sigma, _REACH)) if sigma else own
    return float((both @ both) / (own @ own)) ** 2
