"""From samples as a file stores them to an image as it is seen."""

import numpy as np

from flowkit.core.pairs import full_scale
from flowkit.core.samples import Plane

ORIENTATION_TAG = 274
"""In EXIF and TIFF."""


def without_alpha(image: np.ndarray) -> np.ndarray:
    if image.ndim == 2:
        return image
    return image[..., :3] if image.shape[2] >= 3 else image[..., 0]


def upright(image: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF orientation, 1 to 8, as a view."""
    if orientation in (5, 6, 7, 8):
        image = image.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        image = image[:, ::-1]
    if orientation in (3, 4, 7, 8):
        image = image[::-1]
    return image


def scaled_size(size: tuple[int, int], scale: float) -> tuple[int, int]:
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def shrunk(image: np.ndarray, scale: float) -> np.ndarray:
    """Shrink an image by averaging over areas, as `--scale` does.

    Parameters
    ----------
    image : ndarray, shape (H, W) or (H, W, C)
    scale : float
        Above 0 and at most 1. The sides are rounded. At 1, `image` itself is returned.

    Returns
    -------
    ndarray
        Integers keep their type; the rest become float32.

    Examples
    --------
    >>> shrunk(np.array([[0, 2, 4, 8], [0, 2, 4, 8]], np.uint8), 0.5)
    array([[1, 6]], dtype=uint8)
    """
    from PIL import Image

    if scale == 1:
        return image
    size = scaled_size((image.shape[1], image.shape[0]), scale)
    # A box filter gives each pixel to one side only, which displaces edges unless it fits.
    fits = image.shape[1] % size[0] == image.shape[0] % size[1] == 0
    kernel = Image.Resampling.BOX if fits else Image.Resampling.BILINEAR
    if image.dtype == np.uint8:
        # A gap of 1 lets Pillow sum whole blocks, which is several times quicker.
        return np.array(Image.fromarray(image).resize(size, kernel, None, 1 if fits else None))
    planes = np.moveaxis(np.atleast_3d(image), 2, 0).astype(np.float32, order="C")
    small = np.dstack([np.asarray(Image.fromarray(plane).resize(size, kernel)) for plane in planes])
    small = small.reshape(small.shape[:2] + image.shape[2:])
    return np.rint(small).astype(image.dtype) if image.dtype.kind in "ui" else small


def as_stored(image: np.ndarray, orientation: int) -> np.ndarray:
    """The inverse of `upright`."""
    return upright(image, {6: 8, 8: 6}.get(orientation, orientation))


def for_matching(image: np.ndarray, stored: Plane, period: int = 1) -> np.ndarray:
    """The picture of some samples, with NaN for no data, and without a mosaic's pattern."""
    if stored.no_data is None and period == 1:
        return image
    grey = (image / full_scale(image)).astype(np.float32)
    if stored.no_data is not None:
        grey[np.atleast_3d(stored.samples == stored.no_data).all(axis=2)] = np.nan
    for _ in range(2 * (period > 1)):  # A triangle of this width weighs every site alike.
        padded = np.pad(grey, ((period - 1, period - 1), (0, 0)), "reflect")
        weights = (period - abs(np.arange(1 - period, period, dtype="f4"))) / period**2
        grey = np.transpose(sum(padded[k : k + len(grey)] * w for k, w in enumerate(weights)))
    return grey
