"""Fit the weights of stereo's confidence to generated scenes, and write them into the package.

Run it after any change to the stereo solver: `python -m benchmarks.fitting.stereo_confidence`.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import damage
from benchmarks.fitting.flow_confidence import fitted
from benchmarks.fitting.signature import record
from benchmarks.stereo_scenes import scene
from flowkit.classical.job import Job
from flowkit.classical.matching.descriptors import Describer
from flowkit.classical.settings import SolverSettings
from flowkit.classical.stereo import confidence
from flowkit.classical.stereo.levels import doubled
from flowkit.classical.stereo.mode import find_cues, survey
from flowkit.core.errors import NoMatchError
from flowkit.core.pairs import checked_pair
from flowkit.core.types import Sample
from flowkit.imageops.planes import planes_of
from flowkit.imageops.workers import Workers

_SEEDS, _PIXELS_A_PAIR = range(1000, 1064), 500
_TOLERANCE = 0.85
"""A real pair and its truth have errors that no scene here has, which take the rest of a pixel."""
_DAMAGES = [
    *damage.DAMAGES.values(),
    partial(damage.noise, sigma=4),
    partial(damage.jpeg, quality=40),
    partial(damage.dark, white=120),
    partial(damage.blur, length=5),
]


def pairs() -> Iterator[Sample]:
    for seed in _SEEDS:
        yield (clean := scene(seed))
        yield damage.damaged(clean, _DAMAGES[seed // 2 % len(_DAMAGES)], seed)


def examples(sample: Sample, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """For each preset, rows of features that end with the pixel's error."""
    ignore = np.zeros(sample.first.shape[:2], bool)
    for y, x in rng.integers(ignore.shape, size=(rng.choice((0, 0, 0, 2)), 2)):
        ignore[y : y + rng.integers(20, 120), x : x + rng.integers(20, 160)] = True
    with Workers(1) as workers, suppress(NoMatchError):
        left, right, masks = planes_of(*checked_pair(sample.first, sample.second), workers, ignore)
        for preset in ("default", "fast"):
            job = Job(
                left, right, None, SolverSettings(preset=preset), workers, float, Describer(), masks
            )
            pair, _, search = survey(job)
            (cues,), shape = find_cues(job, pair, search), left.shape[1:]
            disparity = doubled(cues.disparity, shape, workers) if cues.level else cues.disparity
            y, x = rng.integers(shape, size=(_PIXELS_A_PAIR, 2)).T
            seen = confidence.features(cues, workers)[y >> cues.level, x >> cues.level]
            yield np.column_stack([seen, np.abs(disparity - sample.truth)[y, x]])


def main() -> None:
    rng = np.random.default_rng(0)
    table = np.vstack([rows for sample in pairs() for rows in examples(sample, rng)])
    weights = fitted(table[:, :-1], table[:, -1] / _TOLERANCE, steps=4000, thresholds=(1,))
    target = Path(confidence.__file__).with_suffix(".json")
    target.write_text(json.dumps(weights) + "\n")
    record(target)


if __name__ == "__main__":
    main()
