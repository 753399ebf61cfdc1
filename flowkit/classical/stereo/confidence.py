"""The chance that a disparity is within a pixel, from what the stages saw on their way to it.

One hidden layer joins the cues, as in learned confidence measures (Haeusler, Nair and Kondermann,
2013). `python -m benchmarks.fitting.stereo_confidence` fits its weights to generated scenes.
"""

from typing import Any, NamedTuple

import numpy as np

from flowkit.classical.stereo.merge import DISPARITY, EVIDENCE, WEIGHT, LevelMerge
from flowkit.imageops.jit import helper, kernel
from flowkit.imageops.perceptron import predict, stored_weights
from flowkit.imageops.planes import blurred, doubled_slopes, halved
from flowkit.imageops.simd import (
    LANES,
    cast,
    load,
    ramp,
    spread,
    sqrt,
    where,
    write,
)
from flowkit.imageops.workers import Workers

FEATURES = 24
"""The cues at each pixel."""
_ROWS = 8
"""The features of this many rows at a time stay in cache."""
_SURROUNDINGS_BLUR = 5.0
"""Half-size pixels: the σ over which votes tell of a whole doubtful area."""


class Cues(NamedTuple):
    """One view's result, and what led to it."""

    disparity: np.ndarray
    occluded: np.ndarray
    planes: np.ndarray
    """What interpolation alone gives."""
    votes: np.ndarray
    view: LevelMerge
    is_left: bool
    level: int
    full_check: bool


def confidence(cues: Cues, workers: Workers) -> np.ndarray:
    """(H, W) float32, at the size of the cues."""
    out, inputs = np.empty_like(cues.disparity), _inputs(cues, workers)

    def some_rows(start: int, stop: int) -> None:
        rows = np.empty((_ROWS, -(-out.shape[1] // LANES), FEATURES, LANES), np.float32)
        for top in range(start, stop, _ROWS):
            _features(*inputs, top, rows[: stop - top])
            predict(rows[: stop - top], *stored_weights(__package__), top, out)
        out[start:stop] = 0.5 + 0.5 * np.tanh(0.5 * out[start:stop])

    workers.run(some_rows, len(out), least=48)
    return out


def features(cues: Cues, workers: Workers) -> np.ndarray:
    """(H, W, `FEATURES`), each from about 0 to 1."""
    height, width = cues.disparity.shape
    rows = np.empty((height, -(-width // LANES), FEATURES, LANES), np.float32)
    _features(*_inputs(cues, workers), 0, rows)
    return rows.swapaxes(2, 3).reshape(height, -1, FEATURES)[:, :width]


def _inputs(cues: Cues, workers: Workers) -> tuple[Any, ...]:
    view, shape = cues.view, cues.disparity.shape
    wide = blurred(halved(cues.votes[1:], workers), _SURROUNDINGS_BLUR, workers)
    whole = min(view.clarity, 1.1), view.mean_evidence, cues.level, cues.full_check
    return (
        cues.disparity,
        cues.occluded.view(np.uint8),
        cues.planes,
        cues.votes,
        doubled_slopes(wide, shape, workers),
        *view.own,
        view.disagreement,
        view.evidence,
        view.fused,
        view.coarser,
        np.array(whole, np.float32),
        cues.is_left,
    )


@helper
def _squashed(value: Any, half: float) -> Any:
    """From 0 toward 1, and ½ at `half`."""
    return abs(value) / (abs(value) + half)


@helper
def _curvature(disparity: np.ndarray, y: int, x: int, radius: int) -> Any:
    """The largest second difference, which a slanted plane does not have."""
    twice = 2 * load(disparity, (y, x))
    across = load(disparity, (y, x - radius)) + load(disparity, (y, x + radius)) - twice
    down = load(disparity, (y - radius, x)) + load(disparity, (y + radius, x)) - twice
    return max(abs(across), abs(down))


@helper
def _margin_of_view(disparity: Any, x: int, width: int, is_left: bool) -> Any:
    """How far inside the other image the match lies, on the side by which matches leave it."""
    columns = ramp(np.float32, LANES) + x
    return (columns if is_left else width - 1 - columns) - disparity


@kernel
def _features(
    disparity: np.ndarray,
    occluded: np.ndarray,
    planes: np.ndarray,
    votes: np.ndarray,
    wide_votes: np.ndarray,
    matched: np.ndarray,
    margin: np.ndarray,
    dip: np.ndarray,
    disagreement: np.ndarray,
    evidence: np.ndarray,
    fused: np.ndarray,
    coarser: np.ndarray,
    whole: np.ndarray,
    is_left: bool,
    top: int,
    out: np.ndarray,
) -> None:
    for y in range(top, top + len(out)):
        for x in range(0, disparity.shape[1], LANES):
            result = load(disparity, (y, x))
            coarse = _squashed(result - 2 * load(coarser, (DISPARITY, y, x)), 1.5)
            values = (
                load(fused, (WEIGHT, y, x)),
                cast(load(occluded, (y, x)), np.float32),
                _squashed(load(margin, (y, x)), 30),
                load(dip, (y, x)) * 0.1,
                _squashed(load(disagreement, (y, x)), 1),
                sqrt(load(evidence, (y, x))),
                sqrt(load(coarser, (EVIDENCE, y, x))),
                _squashed(result - load(matched, (y, x)), 1),
                _squashed(result - load(planes, (y, x)), 1),
                where(load(coarser, (WEIGHT, y, x)) > 0, coarse, 1),
                load(votes, (1, y, x)),
                _squashed(load(votes, (2, y, x)), 0.1),
                load(wide_votes, (0, y, x)),
                _squashed(load(wide_votes, (1, y, x)), 0.1),
                _squashed(_curvature(disparity, y, x, 1), 0.5),
                _squashed(_curvature(disparity, y, x, 4), 1),
                _squashed(_curvature(disparity, y, x, 12), 4),
                _squashed(_curvature(disparity, y, x, 2), 8),
                _squashed(result - load(planes, (y, x)), 8),
                _squashed(min(_margin_of_view(result, x, disparity.shape[1], is_left), 0), 10),
            )
            for k, value in enumerate(values):
                write(out, (y - top, x // LANES, k, 0), value)
            for k in range(len(whole)):
                value = spread(whole[k], np.float32, LANES)
                write(out, (y - top, x // LANES, len(values) + k, 0), value)
