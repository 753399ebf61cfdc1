"""From matches to dense flow: edge-aware interpolation, then variational refinement."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from flowkit.classical.flow.blanks import without_noise_matches
from flowkit.classical.flow.correspondence import Correspondence
from flowkit.classical.flow.objects import add_lost_objects
from flowkit.classical.flow.presets import FlowPreset
from flowkit.classical.flow.rematch import rematched
from flowkit.classical.job import Job
from flowkit.classical.matching.interpolation import Field, interpolate
from flowkit.classical.variational.occlusion import occluded
from flowkit.classical.variational.refiner import Refiner
from flowkit.imageops.planes import doubled_flow, doubled_slopes
from flowkit.imageops.tone import matched_tone

_RADIUS, _NOISY_RADIUS, _MOST_NOISE = 1.4, 12.0, 0.06
"""A factor on how far matches count, what each unit of noise σ adds to it, and the σ at which that
ends. Each affine model rests on more matches, the noisier they are."""


class Fit(NamedTuple):
    mismatches: np.ndarray
    occluded: np.ndarray


class DenseFlow(NamedTuple):
    found: Correspondence
    level: int
    """How often the images are halved for the next two fields."""
    flow: np.ndarray
    fit: Fit | None
    """None unless the job wants occlusion or a confidence."""
    interpolated: np.ndarray
    """The flow before refinement, at half the matched size."""


def dense_flow(found: Correspondence, job: Job, preset: FlowPreset) -> DenseFlow:
    for _ in range(preset.rematches * (1 + found.damaged)):
        found = rematched(found, job.workers)
    workers, matches, base = job.workers, found.matches, found.level
    first, second, smoothness = found.first, found.second, job.settings.smoothness
    finest = min(base, preset.skipped_levels or found.damaged)
    if finest > preset.skipped_levels:  # The time that the finest level would take is free.
        preset = replace(preset, coarse_warps=8, fine_warps=6, median_radius=4)
    radius = smoothness**0.5 * (1 + _NOISY_RADIUS * min(found.noise, _MOST_NOISE))
    support = round(preset.support * min(max(radius, 1), 4))
    if found.noise:
        matches = without_noise_matches(found, workers)
    arguments = matches, support, preset.fit_rounds, workers, _RADIUS * radius
    start, tone = workers.both(
        lambda: interpolate(first.superpixels(base + 1, preset), *arguments),
        lambda: matched_tone(first.image(base), second.image(base), *matches.points()[:2]),
    )

    field = start
    for level in range(base + 1, finest - 1, -1):
        job.on_progress(0.5 + 0.5 / 3 ** (level - finest + 1))
        images = first.image(level), second.image(level)
        if level <= base:
            shape = images[0].shape[1:]
            field = Field(
                doubled_flow(field.flow, shape, workers),
                doubled_slopes(field.jacobian, shape, workers),
            )
        ignored = first.ignored_share(level), second.ignored_share(level)
        noise = found.noise / 2**level
        refiner = Refiner(
            *images, workers, tone, noise=noise, smoothness=smoothness, ignored=ignored
        )
        searching = level == finest and preset.rematches > 0
        unchanged = searching and add_lost_objects(field, refiner, workers)
        warps = preset.fine_warps if level == finest else preset.coarse_warps
        field = refiner.refine(field, warps, warped=unchanged)
    flow, fit, wanted = field.flow, None, job.occlusion or job.confidence
    if wanted or preset.median_radius:
        mismatches = refiner.mismatch(flow)
    if preset.median_radius:
        flow, mismatches = refiner.filter_boundaries(field, mismatches, preset.median_radius)
    if wanted:
        fit = Fit(mismatches, occluded(flow, mismatches, workers))
    return DenseFlow(found, finest, flow, fit, start.flow)
