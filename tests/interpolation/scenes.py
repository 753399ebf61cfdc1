"""A texture at any position, and measuring that position again."""

from functools import cache

import numpy as np
from scipy import ndimage

INNER = np.s_[12:-12, 20:-20]


@cache
def _spectrum(seed):
    noise = np.random.default_rng(seed).normal(size=(128, 256))
    image = ndimage.gaussian_filter(noise, 1.2, mode="wrap")
    image += 3 * ndimage.gaussian_filter(noise, 5, mode="wrap")
    return np.fft.fft2(0.5 + 0.45 * image / np.abs(image).max())


def view(x, y=0, seed=0):
    """From 0 to 1, moved right and down."""
    return np.fft.ifft2(ndimage.fourier_shift(_spectrum(seed), (y, x))).real[:96, :128]


def eight_bit(x, y=0, seed=0):
    return np.rint(view(x, y, seed) * 255).astype(np.uint8)


def position(frame):
    """How far right an 8-bit frame of seed 0 has moved."""
    x = (
        np.fft.ifft2(np.fft.fft2(frame - frame.mean(), (128, 256)) * _spectrum(0).conj())
        .real[0]
        .argmax()
    )
    for _ in range(4):
        slope = (view(x + 0.05) - view(x - 0.05))[INNER] * 10
        x += ((frame / 255 - view(x))[INNER] * slope).sum() / (slope**2).sum()
    return (x + 8) % 256 - 8
