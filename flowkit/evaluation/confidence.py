"""Whether a confidence ranks the errors, and whether it is the chance that it claims to be."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from flowkit.core.errors import InputError
from flowkit.core.fields import check_comparable, known, length
from flowkit.core.pairs import size_of

SHARES = np.arange(1, 21) / 20
"""The shares of the pixels, most confident first, at which the sparsification curve is taken."""
_HEADLINE_SHARE = 15
"""The index of 80% in `SHARES`."""
_TENTHS = np.arange(1, 10, dtype=np.float32) / np.float32(10)
"""The edges of the bins in which calibration is judged."""
_LEAST_JUDGED = 0.01
"""A tenth with a smaller share of the pixels does not count towards the calibration gap."""
_LEAST_RATIO = 1e-3
"""A single ratio of zero would otherwise make the geometric mean zero."""


@dataclass(frozen=True, eq=False)
class ConfidenceTally:
    """What one pair says about a confidence. `summarise_confidence` turns these into figures."""

    curves: np.ndarray | None
    """At each of `SHARES`, the EPE of the most confident pixels over the whole image's; below it,
    the same for a perfect ranking. None where there is no error to rank."""
    tenths: np.ndarray
    """For each tenth of the range: its pixels, their summed confidence, and those within 1 px."""


def measure_confidence(
    prediction: np.ndarray, truth: np.ndarray, confidence: np.ndarray
) -> ConfidenceTally:
    """Judge one pair's confidence, over the pixels that have truth.

    Parameters
    ----------
    prediction, truth : ndarray, shape (H, W, 2) or (H, W)
        In pixels. The truth is NaN where it is unknown.
    confidence : ndarray, shape (H, W)
        From 0 to 1.

    Returns
    -------
    ConfidenceTally
        For `summarise_confidence`.

    Raises
    ------
    InputError
        If the shapes differ, the prediction has holes, or the confidence is out of range.

    Examples
    --------
    >>> from flowkit.evaluation.confidence import summarise_confidence
    >>> tally = measure_confidence(np.array([[0, 4.0]]), np.zeros((1, 2)), np.array([[1, 0.25]]))
    >>> summarise_confidence([tally])["calibration_gap"]
    0.25
    """
    check_comparable(prediction, truth)
    if confidence.shape != truth.shape[:2]:
        raise InputError(f"the confidence is {size_of(confidence)} and the truth {size_of(truth)}")
    valid = known(truth)
    error, stated = (
        one[valid].astype(np.float32, copy=False)
        for one in (length(prediction - truth), confidence)
    )
    if not error.size or not np.isfinite(error).all():
        raise InputError("a confidence needs truth, and a prediction wherever there is truth")
    if not 0 <= stated.min() <= stated.max() <= 1:
        raise InputError("the confidence must be from 0 to 1 at every pixel with truth")
    stated, error = _sorted_together(np.abs(stated), error)
    edges = [0, *np.searchsorted(stated, _TENTHS), stated.size]
    parts = map(slice, edges, edges[1:])
    tenths = [
        (stated[part].size, stated[part].sum(dtype=float), np.count_nonzero(error[part] <= 1))
        for part in parts
    ]
    curves = None
    if error.any():
        ascending = np.sort(error)
        curves = np.array([_curve(-stated[::-1], error[::-1]), _curve(ascending, ascending)])
    return ConfidenceTally(curves, np.array(tenths))


def summarise_confidence(tallies: Iterable[ConfidenceTally]) -> dict[str, Any]:
    """Turn the tallies of `measure_confidence` into figures, as in its example.

    Parameters
    ----------
    tallies : iterable of ConfidenceTally

    Returns
    -------
    dict
        `epe_ratio_80` is the EPE of the 80% most confident pixels over the whole image's, as a
        geometric mean over the pairs; pixels of equal confidence share their error.
        `ideal_ratio_80` is that of a perfect ranking, and `sparsification` has both for every 5%
        `kept`. `tenths` has, for each tenth of the range, its `share` of all pixels, their mean
        `stated` confidence and the share `within_1` px. `calibration_gap` is the largest
        difference between those two, in the tenths that hold 1% of the pixels.
    """
    tallies = list(tallies)
    ranked = [tally.curves for tally in tallies if tally.curves is not None]
    ranked = ranked or [np.ones((2, SHARES.size))]
    curve, ideal = np.exp(np.log(np.maximum(ranked, _LEAST_RATIO)).mean(axis=0)).tolist()
    sums = np.sum([tally.tenths for tally in tallies], axis=0)
    total = float(sums[:, 0].sum())
    tenths = [
        {
            "from": index / 10,
            "share": pixels / total,
            "stated": stated / pixels,
            "within_1": within / pixels,
        }
        for index, (pixels, stated, within) in enumerate(sums.tolist())
        if pixels
    ]
    judged = [tenth for tenth in tenths if tenth["share"] >= _LEAST_JUDGED]
    return {
        "epe_ratio_80": curve[_HEADLINE_SHARE],
        "ideal_ratio_80": ideal[_HEADLINE_SHARE],
        "calibration_gap": max(abs(tenth["stated"] - tenth["within_1"]) for tenth in judged),
        "tenths": tenths,
        "sparsification": {"kept": SHARES.tolist(), "epe_ratio": curve, "ideal_ratio": ideal},
    }


def _sorted_together(keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Float32 without a sign sorts as its bits do, and one sort is far quicker than `argsort`."""
    packed = keys.view(np.uint32).astype(np.uint64) << 32 | values.view(np.uint32)
    packed.sort()
    high, low = ((packed >> shift).astype(np.uint32).view(np.float32) for shift in (32, 0))
    return high, low


def _curve(keys: np.ndarray, error: np.ndarray) -> np.ndarray:
    """Both are in ascending order of `keys`. Pixels of one key share their mean error, so that a
    constant confidence scores 1 wherever the errors lie."""
    counts = SHARES * keys.size
    last_keys = keys[np.ceil(counts).astype(int).clip(1, keys.size) - 1]
    ties = (np.searchsorted(keys, last_keys, "left"), np.searchsorted(keys, last_keys, "right"))
    edges = sorted({0, *np.concatenate(ties)})
    sums = np.append(0, np.add.reduceat(error, edges[:-1], dtype=float).cumsum())
    kept = np.interp(counts, edges, sums)
    return kept / sums[-1] / SHARES
