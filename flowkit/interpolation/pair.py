"""`interpolate`: the frame between two arrays."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np

from flowkit.core.checks import checked
from flowkit.core.errors import InputError, NoMatchError
from flowkit.core.pairs import checked_pair
from flowkit.core.samples import Plane, joined, split
from flowkit.core.types import Estimator
from flowkit.filterflow.estimator import FilterFlow
from flowkit.filterflow.settings import Preset
from flowkit.interpolation.blending import blended
from flowkit.interpolation.layers import PairMotion


def interpolate(
    first: np.ndarray,
    second: np.ndarray,
    at: float = 0.5,
    *,
    preset: Preset = "default",
    estimator: Estimator | None = None,
    keep_grain: bool = False,
    threads: int | None = None,
) -> np.ndarray:
    """The frame at a fraction of the way from one image to another.

    Across a cut it is the nearer image. Labels gain no new value, and NaN is never blended.

    Parameters
    ----------
    first, second : ndarray, shape (H, W) or (H, W, C)
        Of one shape and type.
    at : float, default 0.5
        From 0, the first image, to 1, the second.
    preset : {"fast", "default", "paper"}, default "default"
        That of the `FilterFlow` that finds the motion.
    estimator : Estimator, optional
        Another method to find it, such as a `FlowNetwork`.
    keep_grain : bool, default False
        Restore the fine detail that blending averages out, as the command does so that a clip
        does not flicker. A single frame is closer to the truth without.
    threads : int, optional
        By default, every core.

    Returns
    -------
    ndarray
        In the images' shape and type.

    Raises
    ------
    InputError
        If the images differ in shape or type, or `at` is out of range.

    Examples
    --------
    >>> image = np.random.default_rng(0).integers(0, 256, (64, 96), np.uint8)
    >>> middle = interpolate(image, np.roll(image, 8, axis=1), 0.25)
    >>> middle.shape, middle.dtype.name
    ((64, 96), 'uint8')
    """
    first, second = np.asarray(first), np.asarray(second)
    at = checked("at", at, Annotated[float, 0, 1])
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        kinds = (f"{image.dtype} {image.shape}" for image in (first, second))
        raise InputError("the images differ in shape or type: {} and {}".format(*kinds))
    many = first.ndim == 3 and first.shape[2] > 4
    images = checked_pair(*(one.mean(axis=2) if many else one for one in (first, second)))
    estimator = estimator or FilterFlow(preset=preset, threads=threads, occlusion=False)
    motion = motion_between(*images, estimator) if 0 < at < 1 else None
    if motion is None:
        return (second if at > 0.5 else first).copy()
    planes = between(split(Plane(first)), split(Plane(second)), motion, at, keep_grain=keep_grain)
    return joined(planes, first.shape).copy()


def motion_between(
    first: np.ndarray, second: np.ndarray, estimator: Estimator
) -> PairMotion | None:
    """None across a cut."""
    # The fast preset's flow has half the detail, so cells twice as wide lose little.
    cell = 4 if isinstance(estimator, FilterFlow) and estimator.settings.preset == "fast" else 2
    try:
        if both := getattr(estimator, "estimate_both", None):
            ways = both(first, second)
        else:
            ways = estimator.estimate(first, second), estimator.estimate(second, first)
    except NoMatchError:
        return None
    return PairMotion(first, second, *ways, cell=cell)


def between(
    first: Sequence[Plane], second: Sequence[Plane], motion: PairMotion, at: float, keep_grain: bool
) -> list[np.ndarray]:
    """The samples of each plane at that time."""
    layers, finest = motion.layers(at), min(plane.steps for plane in first)
    return [  # Subsampled chroma has no grain that shows.
        blended(one, other, at, layers, motion, keep_grain and one.steps == finest)
        for one, other in zip(first, second, strict=True)
    ]
