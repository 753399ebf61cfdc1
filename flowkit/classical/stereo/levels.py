"""Semi-global matching of both views on a pyramid, down to the size at which the pair is clear."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from flowkit.classical.stereo.census import census, grey, reduced_mask
from flowkit.classical.stereo.consistency import disagreement
from flowkit.classical.stereo.merge import LevelMerge, Matching, fuse
from flowkit.classical.stereo.presets import StereoPreset
from flowkit.classical.stereo.search import Candidates, DisparityRange
from flowkit.classical.stereo.sgm import NO_MATCH, match_view
from flowkit.imageops.planes import blurred, doubled_flow, pyramid
from flowkit.imageops.workers import Workers

LEFT, RIGHT = 0, 1
_LEVELS, _LEAST_SIDE = 3, 32
"""Sizes that are matched, down to a quarter, and the pixels that their paths need."""
_LEAST_CLARITY = 0.8
"""A pair that is less clear than this at half size has only noise to add at full size."""
_CLARITIES, _BLURS, _COARSE_BLUR = (0.85, 1.0), (0.7, 0.5), 0.7
"""The σ before the census, in pixels: at two clarities, and on coarse levels. Noise flips the bits
of a sharp image."""
_GUIDE_BLUR = 1.0
"""Pixels: the σ that keeps noise from passing for an edge."""


class RectifiedPair(NamedTuple):
    """Rectified (C, H, W) planes, left then right, and the masks of their ignored pixels."""

    images: Sequence[np.ndarray]
    ignored: Sequence[np.ndarray | None]


class Matched(NamedTuple):
    level: int
    """How often the images were halved."""
    pair: RectifiedPair
    views: list[LevelMerge]
    """The left one, and the right one if it was asked for."""


def match_levels(
    pair: RectifiedPair, search: DisparityRange, preset: StereoPreset, both: bool, workers: Workers
) -> Matched:
    count = int(np.clip(np.log2(min(pair.images[0].shape[1:]) / _LEAST_SIDE) + 1, 1, _LEVELS))
    pyramids = workers.both(*(partial(pyramid, image, count, workers) for image in pair.images))
    wanted = (LEFT, RIGHT) if both else (LEFT,)
    views: list[LevelMerge] = []
    checks: list[np.ndarray] = []
    for level in reversed(range(count)):
        masks = [reduced_mask(mask, level, workers) for mask in pair.ignored]
        reduced = RectifiedPair([levels[level] for levels in pyramids], masks)
        blur = _COARSE_BLUR if level else _BLURS[-1]
        if level == count - 3:  # Only now has a level been compared with a coarser one.
            blur = float(np.interp(views[LEFT].clarity, _CLARITIES, _BLURS))
        checks_itself = level > 0 or preset.full_check or not checks
        rows = cache(partial(search.of_rows, level=level))
        found = _match(reduced, rows, blur, wanted, both or checks_itself, workers)
        if checks_itself:
            checks = [found[RIGHT][0], found[LEFT][0]]
        else:
            checks = [doubled(checks[side], found[side].shape[1:], workers) for side in wanted]
        above = views or (None, None)
        views = []
        for side in wanted:
            misses = disagreement(found[side][0], checks[side], side == LEFT, workers)
            if not checks_itself:
                misses *= 0.5  # In the pixels of the half-size view.
            views.append(fuse(Matching(*found[side]), misses, above[side], workers))
        if level == 1 < count - 1 and views[LEFT].clarity < _LEAST_CLARITY:
            break
    return Matched(level, reduced, views)


def doubled(disparity: np.ndarray, shape: tuple[int, ...], workers: Workers) -> np.ndarray:
    """Carry (h, w) disparity to the next finer level."""
    return doubled_flow(np.stack([disparity] * 2), shape, workers)[0]


def _match(
    pair: RectifiedPair,
    rows: Callable[[int, int], Candidates],
    blur: float,
    rated: Sequence[int],
    with_right: bool,
    workers: Workers,
) -> Sequence[np.ndarray]:
    def described(side: int) -> np.ndarray:
        return census(grey(pair.images[side], workers), blur, pair.ignored[side], workers)

    def matched(side: int) -> np.ndarray:
        guide = blurred(pair.images[side], _GUIDE_BLUR, workers)
        arguments = codes[side], codes[1 - side], guide, rows, side == LEFT, workers
        threads = workers.threads // (2 if with_right else 1)
        found = match_view(*arguments, threads=threads, rated=side in rated)
        if pair.ignored[side] is not None:
            found[0, pair.ignored[side]] = NO_MATCH
        return found

    codes = workers.both(partial(described, LEFT), partial(described, RIGHT))
    if not with_right:
        return [matched(LEFT)]
    return workers.both(partial(matched, LEFT), partial(matched, RIGHT))
