"""Matching once more after a smooth warp, for surfaces that near, rotate or stretch.

A descriptor tolerates little deformation. The first matches tell enough of it to undo it, and
settle which of a fence's bars is meant.
"""

import numpy as np

from flowkit.classical.flow.correspondence import Correspondence, usable_matches
from flowkit.classical.flow.views import View
from flowkit.classical.matching import patchmatch
from flowkit.classical.matching.descriptors import describe
from flowkit.classical.matching.interpolation import interpolate
from flowkit.classical.matching.reliability import Matches
from flowkit.classical.matching.superpixels import slic
from flowkit.core.fields import leaving
from flowkit.imageops.median import median
from flowkit.imageops.planes import blurred, doubled_flow, halved
from flowkit.imageops.sampling import Sampler
from flowkit.imageops.workers import Workers

_WELL_MATCHED = 0.82
"""A match score above which a second search has nothing left to win."""
_LEAST_SIDE = 32
"""Pixels. A smaller image has no room for the warp, which is an eighth of its size."""
_SWEEPS, _RADIUS = 2, 16
"""Sweeps, and pixels at half size. The warp has already done most of the work."""
_BLUR = 3.5
"""Pixels at an eighth of the matched size: the σ that keeps steps out of the warp."""
_CONTRADICTION = 10
"""Pixels between a match and the warp, which is more than the warp's own error."""


def rematched(found: Correspondence, workers: Workers) -> Correspondence:
    """Each seed takes the better of its two matches."""
    level, matches, first = found.level, found.matches, found.first
    if matches.match_score() > _WELL_MATCHED or min(first.image(level).shape[1:]) < _LEAST_SIDE:
        return found
    noise = found.noise / 2**level
    prior, halved_first = workers.both(
        lambda: _smooth_flow(found, workers),
        lambda: describe(first.image(level + 1), workers, noise / 2),
    )
    gone = ignored = leaving(prior)
    if (share := found.second.ignored_share(level)) is not None:
        ignored = gone | (Sampler(share, workers).warp(prior)[0] > 0.1)
    warped = View(Sampler(found.second.image(level), workers).warp(prior), ignored, workers)
    firsts = found.search.first, halved_first
    seconds = [describe(warped.image(k), workers, noise / 2**k) for k in (0, 1)]
    search = patchmatch.search(firsts, seconds, _SWEEPS, workers, _RADIUS)
    again = usable_matches(search, first.ignored_share(level), warped.ignored_share(0), workers)

    y, x = again.seeds()
    u, v = search.forward.offsets[..., 0], search.forward.offsets[..., 1]
    cheaper = (matches.weights == 0) | (search.forward.costs < found.search.forward.costs)
    better = cheaper & (again.weights > 0)
    # Where the true match has left the image, any other is false.
    stray = gone[y, x] & (np.abs(matches.flow - prior[:, y, x]).sum(axis=0) > _CONTRADICTION)
    flow = np.where(better, again.flow + prior[:, y + v, x + u], matches.flow)
    weights = np.where(better, again.weights, matches.weights * ~stray)
    return found._replace(matches=Matches(flow, weights, matches.stride))


def _smooth_flow(found: Correspondence, workers: Workers) -> np.ndarray:
    level, matches = found.level, found.matches
    # Every second seed is a grid on the halved image, to within a pixel.
    seeds = np.s_[..., :-1:2, :-1:2]
    sparse = Matches(matches.flow[seeds] / 2, matches.weights[seeds].copy(), matches.stride)
    superpixels = slic(found.first.image(level + 2), 6, 1, workers)
    flow = halved(interpolate(superpixels, sparse, 48, 2, workers, 1.5).flow, workers) / 2
    median(flow.copy(), flow, workers)
    flow = blurred(flow, _BLUR, workers)
    for finer in (2, 1, 0):
        flow = doubled_flow(flow, found.first.image(level + finer).shape[1:], workers)
    return flow
