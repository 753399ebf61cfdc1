"""Finding the size, and the alignment, at which two images match, or that they do not."""

from typing import NamedTuple

import numpy as np

from flowkit.classical.affine.pyramids import Pyramid
from flowkit.classical.affine.ransac import matched_matrices
from flowkit.classical.flow.presets import FlowPreset
from flowkit.classical.flow.views import View, aligned_view
from flowkit.classical.job import Job
from flowkit.classical.matching.matcher import matching_level, search_offsets
from flowkit.classical.matching.patchmatch import MatchLevel
from flowkit.classical.matching.reliability import Matches, reliable_matches
from flowkit.imageops.geometry import resizing, robust_matrix
from flowkit.imageops.noise import blockiness, denoised, noise_sigma
from flowkit.imageops.planes import blurred, pyramid
from flowkit.imageops.workers import Workers

_DISTINCT, _NOISE_COST = 0.6, 2.0
"""The mean match weight at which full size and half size are equally accurate, and what each unit
of noise σ adds to it. Anything from 0.6 to 0.7 does about as well."""
_CRISP = 0.88
"""A mean match weight. Above it, what looks like noise or blocks is texture, as of particles."""
_MILD_NOISE = 0.015
"""A σ, of the range. The stages' own floors already allow for less noise than this."""
_BLOCK_NOISE = 5.0
"""The noise σ that a unit of blockiness amounts to."""
_WELL_ALIGNED, _DOUBTFUL, _FEW_MATCHES = 0.7, 0.45, 0.25
"""Match scores: no rotation can be hidden; one may be, at a reduced size; too few to fit one to."""
_FITTED_SEEDS, _SCATTER = 600, 0.08
"""Seeds, which are plenty for a matrix, and the share of the picture by which they may miss it."""
_ROTATION, _ZOOM = np.radians(8), 1.2
"""Radians, and a factor: the most that descriptors tolerate."""


class Correspondence(NamedTuple):
    first: View
    second: View
    level: int
    """How often the images were halved for matching."""
    search: MatchLevel
    matches: Matches
    noise: float = 0.0
    """At full size, where it is what limits the matches."""
    damaged: bool = False
    """Whether noise, blur or compression hides the finest detail."""
    matrix: np.ndarray | None = None
    """Where `second` is the second image warped onto the first, the 3×3 matrix that did it."""

    def reversed(self, workers: Workers) -> "Correspondence":
        search = self.search.reversed()
        own, other = (view.ignored_share(self.level) for view in (self.second, self.first))
        matches = usable_matches(search, own, other, workers)
        return self._replace(first=self.second, second=self.first, search=search, matches=matches)


def correspond(job: Job, preset: FlowPreset) -> Correspondence:
    """Match the images as they are; if little matches, also rotated and zoomed onto each other."""
    ignored = job.ignored or (None, None)
    first, second = (
        View(job.first, ignored[0], job.workers),
        View(job.second, ignored[1], job.workers),
    )
    found = _at_best_size(first, second, job.dense_guess(), job, preset)
    for matrix in filter(_rotates_or_zooms, _global_motions(found, job, preset)):
        aligned = aligned_view(second, matrix, job.workers)
        rotated = _at_best_size(first, aligned, None, job, preset)._replace(matrix=matrix)
        if rotated.matches.match_score() > 1.1 * found.matches.match_score():
            return rotated
    return found


def _global_motions(found: Correspondence, job: Job, preset: FlowPreset) -> list[np.ndarray]:
    """The motion that most matches follow or, where they follow none, that oriented corners do."""
    match_score, level = found.matches.match_score(), found.level
    if match_score >= _WELL_ALIGNED:
        return []
    rough = _followed_motion(found.matches) if match_score >= _FEW_MATCHES else []
    # At a reduced size, a grid of round things also matches its own rotated copy.
    if not rough or (found.damaged and match_score < _DOUBTFUL):
        level = matching_level(job.first.shape[1:], preset.skipped_levels)
        one, other = (view.image(level).mean(axis=0, keepdims=True) for view in found[:2])
        pyramids = Pyramid(one, None, job.workers), Pyramid(other, None, job.workers)
        rough = matched_matrices(*pyramids)[:1]
    return [resizing(2.0**level) @ matrix @ resizing(0.5**level) for matrix in rough]


def _followed_motion(matches: Matches) -> list[np.ndarray]:
    """None where the matches scatter, as between round things that look alike at any rotation."""
    step = max(1, round((matches.weights.size / _FITTED_SEEDS) ** 0.5))
    seeds = np.s_[..., ::step, ::step]
    # These lie a little off their true places, which alters no rotation or zoom.
    some = Matches(matches.flow[seeds], matches.weights[seeds], matches.stride * step)
    sources, targets, weights = (values.T for values in some.points())
    if not len(weights):
        return []
    matrix, misses = robust_matrix(sources / 1, targets, weights, rounds=3)
    return [matrix] if np.quantile(misses, 0.75) < _SCATTER * np.ptp(sources) else []


def _at_best_size(
    first: View, second: View, guess: np.ndarray | None, job: Job, preset: FlowPreset
) -> Correspondence:
    """Halve the images while their matches are too vague to be worth the finer pixels.

    Noise, blur and compression all show as matches that hardly beat those a few pixels away. Each
    halving also doubles the error of a match, so the next one needs vaguer matches still.
    """
    workers, shape = job.workers, first.image(0).shape[1:]
    finest, level, coarsest = (matching_level(shape, k) for k in (0, preset.skipped_levels, 3))

    def matched(level: int, noise: float) -> Correspondence:
        start = None if guess is None else pyramid(guess, level + 1, workers)[level] / 2**level
        one, other = first.image(level), second.image(level)
        arguments = preset.sweeps, workers, start, job.describer, noise / 2**level
        search, _ = workers.both(
            lambda: search_offsets(one, other, *arguments),
            lambda: first.superpixels(level + 1, preset),
        )
        ignored = first.ignored_share(level), second.ignored_share(level)
        return Correspondence(
            first, second, level, search, usable_matches(search, *ignored, workers), noise
        )

    found = matched(level, 0.0)
    if not coarsest or found.matches.distinctness() >= _CRISP:
        return found
    images = first.image(0), second.image(0)
    blocks = 0 if preset.skipped_levels else _BLOCK_NOISE * max(map(blockiness, images))
    noise = max(blocks, *map(noise_sigma, images))
    if blocks > 1.5 * _MILD_NOISE:  # Blocks match each other, so that vagueness does not show them.
        first, second = (
            View(denoised(view.image(0), blocks * 2 / 3, workers), view.ignored, workers)
            for view in (first, second)
        )
        return matched(max(level, 1), blocks)._replace(damaged=True)
    if noise > _MILD_NOISE:
        found = found._replace(noise=noise)
    for level in range(found.level, coarsest):
        needed = (_DISTINCT + _NOISE_COST * noise / 2**level) / 1.6 ** (level - finest)
        if found.matches.distinctness() >= needed:
            break
        found = matched(level + 1, noise)._replace(damaged=True)
    return found


def usable_matches(
    search: MatchLevel,
    own_ignored: np.ndarray | None,
    other_ignored: np.ndarray | None,
    workers: Workers,
) -> Matches:
    """The reliable matches whose descriptors see little that is ignored, at either end."""
    matches = reliable_matches(search, workers)
    y, x = matches.seeds()
    if own_ignored is not None:
        matches.weights[blurred(own_ignored, 3.0, workers)[0, y, x] > 0.1] = 0
    if other_ignored is not None:
        u, v = search.forward.offsets[..., 0], search.forward.offsets[..., 1]
        matches.weights[blurred(other_ignored, 3.0, workers)[0, y + v, x + u] > 0.1] = 0
    return matches


def _rotates_or_zooms(matrix: np.ndarray) -> bool:
    (a, b), (c, d) = matrix[:2, :2]
    stretches = np.linalg.svd(matrix[:2, :2], compute_uv=False)
    if not 0.2 < stretches[1] <= stretches[0] < 5:
        return False
    return bool(
        abs(np.arctan2(c - b, a + d)) > _ROTATION or np.abs(np.log(stretches)).max() > np.log(_ZOOM)
    )
