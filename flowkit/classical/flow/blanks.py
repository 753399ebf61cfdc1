"""What to make of the matches in areas that show nothing but noise."""

import numpy as np

from flowkit.classical.flow.correspondence import Correspondence
from flowkit.classical.matching.reliability import Matches
from flowkit.imageops.geometry import robust_matrix
from flowkit.imageops.noise import signal_share
from flowkit.imageops.workers import Workers

_APART = 4
"""Seeds this far apart share no pixels, so they differ by noise even where the motion is one."""
_FEWEST = 30
"""Pairs of seeds. Fewer give no quartile of their noise."""
_CLEARLY_WORSE = 1.3
"""A factor on the miss. A Jacobian must earn its place, since its error grows across the blanks."""


def without_noise_matches(found: Correspondence, workers: Workers) -> Matches:
    """Weigh matches by their signal. Where the picture moves as one, its blanks go with it."""
    matches = found.matches
    y, x = np.broadcast_arrays(*matches.seeds())
    level = max(found.level, 1)  # Soft detail that noise hides pixel by pixel still matches.
    signal = signal_share(found.first.image(level), found.noise / 2**level, workers)
    signal = signal[y >> (level - found.level), x >> (level - found.level)]
    matches = matches._replace(weights=matches.weights * signal)
    common = _common_motion(matches, np.array([x, y], np.float32))
    if common is None:
        return matches
    blank = signal < 1
    flow = np.where(blank, common, matches.flow).astype(np.float32)
    return Matches(flow, np.where(blank, np.float32(0.5), matches.weights), matches.stride)


def _common_motion(matches: Matches, seeds: np.ndarray) -> np.ndarray | None:
    """A shift, or else an affine motion, that the matches miss by no more than their own noise."""
    flow, strong = matches.flow, matches.weights > 0.5
    both = strong[:, _APART:] & strong[:, :-_APART]
    if both.sum() < _FEWEST:
        return None
    noise = np.quantile(np.hypot(*(flow[..., _APART:] - flow[..., :-_APART])[:, both]), 0.75)
    shift = np.median(flow[:, strong], axis=1)[:, None, None]
    misses = np.hypot(*(flow - shift)[:, strong])
    if (shift_miss := np.quantile(misses, 0.75)) <= noise:
        return shift
    sources = seeds[:, strong].astype(np.float64)
    matrix, misses = robust_matrix(sources, sources + flow[:, strong], rounds=4)
    motion = matrix[:2] - np.eye(2, 3)
    affine = np.einsum("ck,kij->cij", motion[:, :2], seeds) + motion[:, 2:, None]
    if (miss := np.quantile(misses, 0.75)) > noise:
        return None
    return affine if shift_miss > _CLEARLY_WORSE * miss else shift
