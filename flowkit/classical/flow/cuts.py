"""Telling two unrelated images, as across a cut, from a pair that is only hard or blank."""

from dataclasses import replace

import numpy as np

from flowkit.classical.flow.correspondence import Correspondence, correspond
from flowkit.classical.flow.presets import FlowPreset
from flowkit.classical.flow.views import View
from flowkit.classical.job import Job
from flowkit.core.errors import NoMatchError
from flowkit.core.pairs import is_quiet
from flowkit.imageops.noise import noise_sigma

_BEYOND_CHANCE = 0.08
"""Unrelated images reach up to half of this evidence, when they are small."""
_LEAST_SHARE, _LEAST_MATCHES = 0.025, 100
_LONE_SHARE, _LONE_MATCHES = 0.3, 5
_ALIKE = 0.6


def related(job: Job, preset: FlowPreset) -> Correspondence | None:
    """The matches, or None for two blanks. Only a full search can call two images unrelated."""
    found = correspond(job, preset)
    try:
        return found if _has_evidence(found, job.images) else None
    except NoMatchError:
        if not preset.skipped_levels:
            raise
    return related(job, replace(preset, skipped_levels=0))


def _has_evidence(found: Correspondence, images: tuple[np.ndarray, ...]) -> bool:
    """False where the images agree but cannot show a motion. Raises `NoMatchError` if unrelated."""
    matches = found.matches
    if matches.match_score() >= _BEYOND_CHANCE:
        return True
    level = found.level + 1
    (own, own_edges), (other, other_edges) = (_edges(view, level) for view in found[:2])
    textured = max(own_edges.mean(), other_edges.mean())
    # A logo, a subtitle or a black bar stays in place across a cut.
    moving = matches.weights[np.abs(matches.flow).max(axis=0) > 0.5].sum()
    if moving >= max(_LEAST_MATCHES, _LEAST_SHARE * textured * matches.weights.size):
        return True
    lone = max(_LONE_MATCHES, _LONE_SHARE * textured * matches.weights.size)
    if textured > 0 and matches.weights[matches.weights > 0.9].sum() >= lone:
        return True
    either = own_edges | other_edges
    if either.any() and (own * other).sum(axis=0)[either].mean() > _ALIKE:
        return True
    if textured < 1e-3 and all(map(is_quiet, images)):
        return False
    raise NoMatchError(
        f"these images have nothing in common: {matches.match_score():.1%} of the first one "
        "matches, as by chance. They are unrelated, a cut lies between them, or one is blank"
    )


def _edges(view: View, level: int) -> tuple[np.ndarray, np.ndarray]:
    """Unit gradients at a reduced size, and the mask of those that stand out from the noise."""
    gradients = np.array(np.gradient(view.image(level).mean(axis=0)))
    lengths = np.hypot(*gradients)
    strong = lengths > 0.002 + 2.2 * noise_sigma(view.image(0)) / 2**level
    if (share := view.ignored_share(level)) is not None:
        strong &= share[0] == 0
    return gradients / (lengths + 1e-9), strong
