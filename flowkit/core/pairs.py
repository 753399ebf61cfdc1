"""Checking two image arrays, and the mask that goes with them."""

import numpy as np

from flowkit.core.errors import InputError, naming
from flowkit.core.limits import MIN_SIDE, check_size

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
"""The weights of red, green and blue in ITU-R BT.601."""


def checked_pair(
    first: np.ndarray, second: np.ndarray, *, same_size: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Return (H, W, 1) or (H, W, 3) views of two usable images, without alpha."""
    with naming("the first image"):
        first = _checked(first)
    with naming("the second image"):
        second = _checked(second)
    if same_size and first.shape[:2] != second.shape[:2]:
        raise InputError(f"the images differ in size: {size_of(first)} and {size_of(second)}")
    return first, second


def checked_mask(mask: np.ndarray, *images: np.ndarray) -> np.ndarray:
    """(H, W) bool from true or white pixels, in a mask that must have the images' size."""
    with naming("the mask to ignore"):
        values = _checked(mask)
        for image in images:
            if values.shape[:2] != image.shape[:2]:
                raise InputError(f"it is {size_of(values)}, and the image {size_of(image)}")
        marked = (values > np.nanmax(values) / 2).any(axis=2)
        if marked.all():
            raise InputError("it covers every pixel")
    return marked


def size_of(array: np.ndarray) -> str:
    return f"{array.shape[1]}×{array.shape[0]}"


def full_scale(image: np.ndarray) -> float:
    """The value that stands for white in this data type."""
    return float(np.iinfo(image.dtype).max) if image.dtype.kind in "ui" else 1.0


def is_quiet(image: np.ndarray) -> bool:
    """Whether a picture of nothing but noise would be a blank, and not a random texture."""
    values = image[np.isfinite(image)].astype(np.float64)
    return bool(values.std() < 0.1 * max(full_scale(image), abs(values.mean())))


def luma(planes: np.ndarray) -> np.ndarray:
    """The (H, W) brightness of (C, H, W) planes."""
    if len(planes) == 1:
        return planes[0]
    return LUMA[0] * planes[0] + LUMA[1] * planes[1] + LUMA[2] * planes[2]


def _checked(image: np.ndarray) -> np.ndarray:
    image = np.asarray(image)
    if image.dtype.kind not in "buif":
        raise InputError(f"its type, {image.dtype}, does not hold pixel values")
    if image.ndim == 2:
        image = image[..., None]
    if image.ndim != 3 or not 1 <= image.shape[2] <= 4:
        raise InputError(f"its shape, {image.shape}, is not (H, W), (H, W, 3) or (H, W, 4)")
    if min(image.shape[:2]) < MIN_SIDE:
        raise InputError(f"{size_of(image)} is too small; each side needs {MIN_SIDE} pixels")
    check_size(image.shape[1], image.shape[0])
    image = image[..., :3] if image.shape[2] >= 3 else image[..., :1]
    # The sparse look settles most colour images without a pass over every pixel.
    if image.shape[2] == 3 and _is_grey(image[::16, ::16]) and _is_grey(image):
        return image[..., :1]
    return image


def _is_grey(image: np.ndarray) -> bool:
    red, nan = image[..., 0], image.dtype.kind == "f"
    return np.array_equal(red, image[..., 1], nan) and np.array_equal(red, image[..., 2], nan)
