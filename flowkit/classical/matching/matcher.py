"""From two images to reliable matches."""

import numpy as np

from flowkit.classical.matching import patchmatch
from flowkit.classical.matching.descriptors import Describer
from flowkit.classical.matching.repeats import is_repeating, shortest_flow
from flowkit.imageops.workers import Workers

_MOST_MATCHED_PIXELS = 1_500_000
"""Larger images are matched at a reduced size, where a descriptor spans more than noise."""
_LEAST_MATCHED_SIDE = 64
"""Pixels: room for two levels of descriptors."""
_HALF_PIXEL_COST = 1600
"""A descriptor cost. Another repeat may land closer to a whole pixel, and be this much cheaper."""


def matching_level(shape: tuple[int, ...], skipped: int) -> int:
    """How often to halve an image before matching it."""
    wanted = skipped + max(0, int(np.ceil(np.log2(np.prod(shape) / _MOST_MATCHED_PIXELS) / 2)))
    return max(0, min(wanted, int(np.log2(min(shape) / _LEAST_MATCHED_SIDE))))


def search_offsets(
    first: np.ndarray,
    second: np.ndarray,
    sweeps: int,
    workers: Workers,
    guess: np.ndarray | None = None,
    describer: Describer | None = None,
    noise: float = 0.0,
) -> patchmatch.MatchLevel:
    """PatchMatch's offsets, each way. Among repeats, `guess` decides, or else the shortest."""
    firsts, seconds = (describer or Describer()).pyramids(first, second, workers, noise)
    found = patchmatch.search(firsts, seconds, sweeps, workers)
    repeating = is_repeating(found)
    if guess is not None:
        patchmatch.prefer_guess(found, guess, workers)
    elif repeating:
        guess = shortest_flow(first, second, workers)
    if repeating and guess is not None:
        # No sweep follows, as it would wander off to those cheaper repeats.
        patchmatch.adopt(found, patchmatch.at_guess(found, guess, workers), _HALF_PIXEL_COST)
    return found
