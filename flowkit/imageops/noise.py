"""Measuring an image's noise σ and compression blocks, and smoothing the blocks away."""

import numpy as np

from flowkit.imageops.planes import blurred, doubled, halved
from flowkit.imageops.workers import Workers

_LINES, _NOISE_LINES = 48, 16
"""Rows or columns that are looked at, for blocks and for noise. They hold thousands of pixels."""
NOISE_FLOOR = 0.003
"""Of the range, a pixel: about one 8-bit level. Weaker gradients are not taken at full strength."""
_BLOCK = 8
"""Pixels: the side of JPEG's blocks."""
_WEAK_STEP = 0.04
"""Of the range. Larger steps are the picture's own edges."""
_NOISE_ENERGY = 0.05
"""The squared gradient that unit noise keeps after a blur of one pixel."""
_BAND_NOISE = (2.0, 0.3, 0.07)
"""The variance to remove from each band of a Laplacian pyramid, over that of the noise."""


def noise_sigma(image: np.ndarray) -> float:
    """The σ of white noise, by Immerkær's mask (1996). Texture as fine as a pixel counts too."""
    step = max(1, image.shape[1] // _NOISE_LINES)
    curvature = (image[:, :-2:step] - 2 * image[:, 1:-1:step] + image[:, 2::step]).mean(axis=0)
    sizes = np.sort(np.abs(np.diff(curvature, 2)), axis=None)  # Sooner done than `np.median`.
    return float(sizes[len(sizes) // 2 - 1 : len(sizes) // 2 + 1].mean()) / (6 * 0.6745)


def blockiness(image: np.ndarray) -> float:
    """By how much weak steps gather on a grid of 8 pixels, along both axes, as after JPEG."""
    excess = []
    for planes in (image, image.transpose(0, 2, 1)):
        if planes.shape[2] <= 8 * _BLOCK:
            return 0.0
        lines = planes[len(planes) // 2, :: -(-planes.shape[1] // _LINES)]
        steps = np.abs(np.diff(lines))
        steps = np.where(steps < 4 * _WEAK_STEP, np.minimum(steps, _WEAK_STEP), 0).mean(axis=0)
        phases = np.sort(steps[: len(steps) // _BLOCK * _BLOCK].reshape(-1, _BLOCK).mean(axis=0))
        excess.append(float(phases[-1] - phases[_BLOCK // 2]))
    return min(excess)


def signal_share(image: np.ndarray, noise: float, workers: Workers) -> np.ndarray:
    """(H, W): from almost 0, where white noise of this σ explains the gradients nearby, to 1."""
    smooth = blurred(image.mean(axis=0, keepdims=True), 1.0, workers)
    down, across = np.gradient(smooth, axis=(1, 2))
    energy = blurred(across * across + down * down, 3.0, workers)[0]
    return np.clip(energy * (0.5 / (_NOISE_ENERGY * noise**2 + 1e-12)) - 0.5, 0.02, 1)


def denoised(image: np.ndarray, noise: float, workers: Workers, level: int = 0) -> np.ndarray:
    """A local Wiener filter on each band of a Laplacian pyramid."""
    if level == len(_BAND_NOISE):
        return image
    shape, low = image.shape[1:], halved(image, workers)
    band = image - doubled(low, shape, workers)
    energy = blurred(np.square(band).mean(axis=0, keepdims=True), 1.5, workers)
    band *= np.maximum(1 - _BAND_NOISE[level] * noise**2 / (energy + 1e-12), 0)
    return band + doubled(denoised(low, noise, workers, level + 1), shape, workers)
