"""From a checked pair to float planes, with whatever is masked marked and smoothed over."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from flowkit.core.errors import NoMatchError
from flowkit.core.normalisation.eight_bit import eight_bit_pair
from flowkit.core.normalisation.extremes import (
    Levels,
    defects,
    missing_data,
    sorted_values,
    value_ranges,
)
from flowkit.core.normalisation.holes import filled
from flowkit.core.pairs import checked_mask, luma

_STEPS = 4096
"""Levels of the range that are kept: 12 bits, which is finer than any noise."""


class Planes(NamedTuple):
    first: np.ndarray
    """(C, H, W) float32. C is 3 only when both images are in colour."""
    second: np.ndarray
    ignored: tuple[np.ndarray, np.ndarray] | None
    """For each image, (H, W) bool: the pixels that are masked. None if all are."""


def _in_turn(first: Callable[[], Any], second: Callable[[], Any]) -> tuple[Any, Any]:
    return first(), second()


def normalised(
    first: np.ndarray,
    second: np.ndarray,
    ignore: np.ndarray | None = None,
    *,
    for_network: bool = False,
    both: Callable[..., tuple[Any, Any]] = _in_turn,
    look_up: Callable[..., np.ndarray] = np.take,
    sort: Callable[[np.ndarray], np.ndarray] = sorted_values,
) -> Planes:
    """Stretch a checked pair so that it spans [0, 1], whatever its type and the range it uses.

    NaN, a raster's no-data value and pixels under `ignore` are masked. `for_network` gives
    [0, 255] and leaves 8-bit pictures their levels, since stretching those would move published
    scores by a few percent. A caller with threads and kernels may lend `both`, to run two jobs,
    and a faster `look_up` and `sort`.
    """
    marked = None if ignore is None else checked_mask(ignore, first, second)
    images, masks = (first, second), [_union(marked, missing_data(one)) for one in (first, second)]
    if any(mask is not None and mask.all() for mask in masks):
        raise NoMatchError("one of the images has no usable pixel: all are missing or ignored")
    images = _finite(first, masks[0]), _finite(second, masks[1])
    if for_network and (pictures := eight_bit_pair(*images)):
        planes = [np.moveaxis(image, 2, 0).astype(np.float32, order="C") for image in pictures]
    else:
        levels = both(*(partial(Levels, images[k], masks[k], sort) for k in (0, 1)))
        if (fixed := defects(*images, *levels)) is not None:
            masks = [_union(mask, fixed) for mask in masks]
            levels = Levels(images[0], masks[0]), Levels(images[1], masks[1])
        ranges = value_ranges(*images, *levels)
        planes = list(both(*(partial(_stretched, images[k], ranges[k], look_up) for k in (0, 1))))
        if for_network:
            planes = [one * 255 for one in planes]
    if len(planes[0]) != len(planes[1]):
        planes = [luma(one)[None] for one in planes]
    if masks[0] is None and masks[1] is None:
        return Planes(planes[0], planes[1], None)
    one, other = (
        np.zeros(image.shape[:2], bool) if mask is None else mask
        for image, mask in zip(images, masks, strict=True)
    )
    smooth = both(partial(filled, planes[0], one), partial(filled, planes[1], other))
    return Planes(*smooth, (one, other))


def _union(one: np.ndarray | None, other: np.ndarray | None) -> np.ndarray | None:
    union = other if one is None else one if other is None else one | other
    return union if union is not None and union.any() else None


def _finite(image: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """Masked pixels take a value that the picture already has, so they cannot sway its levels."""
    if mask is None or image.dtype == np.uint8:
        return image
    return np.where(mask[..., None], image[np.unravel_index(mask.argmin(), mask.shape)], image)


def _stretched(
    image: np.ndarray, limits: np.ndarray, look_up: Callable[..., np.ndarray]
) -> np.ndarray:
    low, high = limits

    def stretch(values: np.ndarray) -> np.ndarray:
        scaled = (values.astype(np.float64) - low) * (_STEPS / (high - low) if high > low else 0)
        # Snapping removes each data type's rounding error, which could tip a tie between two
        # matches. No 8-bit level falls within 1/512 of these steps.
        snapped = np.floor(np.clip(scaled, 0, _STEPS) + 1 / 512)
        return np.ascontiguousarray(snapped / _STEPS, np.float32)

    planes = image.transpose(2, 0, 1)
    if image.dtype in (np.uint8, np.uint16):
        return look_up(stretch(np.arange(np.iinfo(image.dtype).max + 1)), planes)
    return stretch(planes)
