"""Telling two unrelated images, as across a cut, from a pair that is only hard or blank.

This is the one rule of all modes. Detail that stands still may be a subtitle, a bar or a panel, so
it counts neither way: the images are unrelated if most of their detail has changed, and no more
of that matches than would by chance.
"""

from dataclasses import replace

import numpy as np

from flowkit.classical.affine.sensor import still_and_changed
from flowkit.classical.flow.correspondence import Correspondence, correspond
from flowkit.classical.flow.presets import FLOW_PRESETS, FlowPreset
from flowkit.classical.job import Job
from flowkit.core.errors import NoMatchError
from flowkit.core.pairs import is_quiet

_CHANCE = 0.035
"""A mean of squared match weights. Unrelated photos stay below it, and hard pairs reach 0.1."""


def related(job: Job, preset: FlowPreset = FLOW_PRESETS["fast"]) -> Correspondence | None:
    """The matches, or None for two blanks. Raises `NoMatchError` for unrelated images."""
    found = correspond(job, preset)
    matches = found.matches
    if matches.match_score() > 0.5:  # Most of the picture, whether it stands still or not.
        return found
    *details, level = still_and_changed(*job.pyramids())
    y, x = ((at << found.level) >> level for at in matches.seeds())
    still, changed = (detail[y, x] > 0 for detail in details)
    if featureless := not (still.any() or changed.any()):  # White noise is texture, or a blank.
        changed[:] = True
    if found.matrix is None:
        still |= (matches.weights > 0) & (np.abs(matches.flow).max(axis=0) <= 0.5)
    changed &= ~still
    if still.sum() >= changed.sum():
        return found
    if (matched := np.square(matches.weights[changed]).mean()) > _CHANCE:
        return found
    if featureless and all(map(is_quiet, job.images)):
        return None
    if preset.skipped_levels:  # Only a full search can call two images unrelated.
        return related(job, replace(preset, skipped_levels=0))
    raise NoMatchError(
        f"these images have nothing in common: {matched:.1%} of what changes between them "
        "matches, as by chance. They are unrelated, a cut lies between them, or one is blank"
    )
