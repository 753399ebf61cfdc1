"""Everything that is measured on one pair."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np

from flowkit.core.errors import InputError, naming, setting
from flowkit.core.fields import check_comparable, known, length, row_blocks
from flowkit.core.pairs import size_of
from flowkit.evaluation.confidence import ConfidenceTally, measure_confidence
from flowkit.evaluation.diagnosis import diagnose
from flowkit.evaluation.metrics import Tally, measure, measure_regions
from flowkit.evaluation.photometric import Brightness
from flowkit.evaluation.sparse import filled

REGIONS = {
    "visible": "Visible (noc)",
    "occluded": "Occluded",
    "speed_0_10": "Speed under 10 px",
    "speed_10_40": "Speed 10 to 40 px",
    "speed_40_up": "Speed from 40 px",
    "brightness_q1": "Brightness change Q1 (least)",
    "brightness_q2": "Brightness change Q2",
    "brightness_q3": "Brightness change Q3",
    "brightness_q4": "Brightness change Q4 (most)",
}
"""The parts of an image that are also scored alone, with their labels."""


@dataclass(frozen=True, eq=False)
class Case:
    """A prediction, with its truth, its two images, or both."""

    name: str
    prediction: np.ndarray
    truth: np.ndarray | None = None
    images: tuple[np.ndarray, np.ndarray] | None = None
    visible: np.ndarray | None = None
    visible_truth: np.ndarray | None = None
    subset: str = ""
    files: Mapping[str, Path] = field(default_factory=dict)
    """Where the parts came from, by role."""
    seconds: float | None = None
    fill: bool = False
    """Whether holes are filled as KITTI does. Otherwise they are an error."""
    confidence: np.ndarray | None = None
    fine_truth: np.ndarray | None = None
    """Where `truth` was picked from four values a pixel, all of them."""

    @cached_property
    def scored(self) -> np.ndarray:
        return filled(self.prediction) if self.fill else self.prediction

    def against_closest(self, fine: np.ndarray) -> "Case":
        """As Spring scores: of a pixel's four true values, the closest to the prediction counts."""
        truth = fine[::2, ::2].copy()
        with naming(*(self.files.values() or [self.name])):
            check_comparable(self.prediction, truth)
        least = np.full(truth.shape[:2], np.inf, np.float32)
        for top, left in product((0, 1), repeat=2):
            error = length((values := fine[top::2, left::2]) - self.scored)
            closer = error < least
            truth[closer], least[closer] = values[closer], error[closer]
        return replace(self, truth=truth, fine_truth=fine)


@dataclass(frozen=True)
class Score:
    whole: Tally
    regions: Mapping[str, Tally]
    density: float
    """The percentage of the pixels due that the prediction had before any filling."""
    digests: Mapping[str, str]
    """They identify the truth and the images, whatever their names and formats."""
    hint: str | None = None
    confidence: ConfidenceTally | None = None


def score(case: Case) -> Score:
    """Score against the truth or, without one, by the warp residual."""
    with naming(*(case.files.values() or [case.name])):
        digests = {}
        if case.images:
            if case.images[0].shape[:2] != case.prediction.shape[:2]:
                sizes = f"{size_of(case.prediction)} and the first image {size_of(case.images[0])}"
                raise InputError(f"the prediction is {sizes}")
            digests["images"] = _digest(*case.images)
        if case.truth is None:
            if case.images is None:
                raise InputError("scoring needs the truth or the two images")
            density = _density(case)
            return Score(Brightness(*case.images).residual(case.scored), {}, density, digests)
        check_comparable(case.prediction, case.truth)
        density = _density(case)
        whole, regions = measure_regions(case.scored, case.truth, dict(_masks(case, case.truth)))
        if case.visible_truth is not None and case.visible is not None and case.visible.any():
            regions["visible"] = measure(case.scored, case.visible_truth)
        regions = {
            name: regions[name] for name in REGIONS if name in regions and regions[name].pixels
        }
        stored = case.truth if case.fine_truth is None else case.fine_truth
        digests["truth"] = _digest(stored, add=0.0)  # Adding zero turns -0.0 into 0.0.
        result = Score(whole, regions, density, digests, diagnose(case.scored, case.truth))
        if case.confidence is None:
            return result
        return replace(
            result, confidence=measure_confidence(case.scored, case.truth, case.confidence)
        )


def _density(case: Case) -> float:
    given = known(case.prediction)
    if given.all():
        return 100.0
    due = np.ones_like(given) if case.truth is None else known(case.truth)
    holes, pixels = np.count_nonzero(due & ~given), np.count_nonzero(due)
    if not pixels:
        raise InputError("the truth has no valid pixel")
    if not given.any():
        raise InputError("the prediction is unknown or NaN at every pixel")
    if holes and not case.fill:
        raise InputError(
            f"the prediction is unknown or NaN at {holes:,} of the {pixels:,} pixels to score; if "
            f"it is meant to be sparse, {setting('fill')} fills it as KITTI does"
        )
    return float(100 * (1 - holes / pixels))


def _masks(case: Case, truth: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    if case.visible is not None:
        if case.visible.shape != truth.shape[:2]:
            raise InputError(f"the mask is {size_of(case.visible)} and the truth {size_of(truth)}")
        yield "visible", case.visible
        yield "occluded", ~case.visible
    if case.images:
        change, seen = Brightness(*case.images).change(truth)
        if case.visible is not None:
            seen &= case.visible
        if (ordered := np.sort(change[seen])).size:
            low = -np.inf
            for quarter in range(1, 5):
                high = ordered[(ordered.size - 1) * quarter // 4]
                yield f"brightness_q{quarter}", seen & (change > low) & (change <= high)
                low = high


def _digest(*arrays: np.ndarray, add: float | None = None) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(str(array.shape).encode())
        for rows in row_blocks(array):
            digest.update(
                np.ascontiguousarray(array[rows] if add is None else array[rows] + add).data
            )
    return digest.hexdigest()[:32]
