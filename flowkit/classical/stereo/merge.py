"""Joining the matches of a pyramid's levels.

Fine levels find thin things and exact edges. Coarse ones see through noise, blur and faint
texture. Each pixel takes the finest level whose matches around it are about as clear as the rest.
"""

from typing import NamedTuple

import numpy as np

from flowkit.classical.stereo.consistency import drop_speckles
from flowkit.imageops.jit import kernel
from flowkit.imageops.planes import blurred, doubled_slopes
from flowkit.imageops.simd import LANES, cast, load, store, total, where
from flowkit.imageops.workers import Workers

DISPARITY, WEIGHT, EVIDENCE = range(3)
"""The planes of a fused level."""
_AGREEMENT, _COARSE_AGREEMENT = 1.0, 1.5
"""Pixels: with the other view, and with the coarser level, whose own are larger."""
_CLEAR_MARGIN, _EVIDENCE_BLUR = 60, 3.0
"""The path cost by which a match beyond doubt wins, and the σ in pixels over which margins are
averaged."""
_LEAST_DIP, _DIP_BLUR = 1.0, 3.0
"""In a blank or burnt-out area both views agree on whatever their paths brought, with no dip."""
_COARSE_WEIGHT = 0.5
"""Of a match, for each halving, which doubles its error."""
_CLARITIES = 0.55, 0.75, 0.95
"""Of a level that is mostly noise, a usual one, and a sharp one. The next two follow them."""
_SPECKLE_SIZES = 150, 25, 12
"""Pixels. Smaller patches are chance, the more so in noise."""
_COARSE_BIASES = 1.2, 0.7, 0.3
"""The share of the coarser level's evidence that a match needs, which is more in noise."""
_SPARSE_EVIDENCES = 0.15, 0.35
"""Where most of the image has no match, small patches are chance too."""


class Matching(NamedTuple):
    """The planes of `match_view`."""

    disparity: np.ndarray
    margin: np.ndarray
    dip: np.ndarray


class LevelMerge(NamedTuple):
    """One view's matches, at one level of the pyramid and all coarser ones."""

    own: Matching
    """With the dip smoothed."""
    disagreement: np.ndarray
    evidence: np.ndarray
    """(H, W): the margin of consistent matches around each pixel, as a share of a clear one."""
    coarser: np.ndarray
    fused: np.ndarray
    """Both (3, H, W): the best match, its weight, and the most evidence of any level. The weight
    is one for this level's own, less for coarser ones', and zero where there is none."""
    mean_evidence: float
    clarity: float
    """The mean evidence over the coarser level's: near one in a sharp, clean pair."""


def fuse(
    own: Matching, misses: np.ndarray, above: LevelMerge | None, workers: Workers
) -> LevelMerge:
    """Add a level's matches to those `above`. `misses` is from the left–right check."""
    shape = own.disparity.shape
    dip = blurred(own.dip[None], _DIP_BLUR, workers)[0]
    known, margins = misses <= _AGREEMENT, np.empty((1, *shape), np.float32)
    mean = _mean_margin(own, known, margins, workers)
    clarity = mean / above.mean_evidence if above else _CLARITIES[1]
    size, bias = (np.interp(clarity, _CLARITIES, y) for y in (_SPECKLE_SIZES, _COARSE_BIASES))
    size = max(size, np.interp(mean, _SPARSE_EVIDENCES, _SPECKLE_SIZES[::2]))
    known &= dip > _LEAST_DIP
    drop_speckles(own.disparity, known, min(round(size), known.size // 20 + 1))
    _mean_margin(own, known, margins, workers)
    evidence = blurred(margins, _EVIDENCE_BLUR, workers)[0]
    fused = np.empty((3, *shape), np.float32)
    coarser = doubled_slopes(above.fused, shape, workers) if above else np.zeros_like(fused)
    arguments = own.disparity, known.view(np.uint8), evidence, coarser, bias, fused
    workers.run(_fuse, shape[0], *arguments, least=48)
    return LevelMerge(own._replace(dip=dip), misses, evidence, coarser, fused, mean, clarity)


def _mean_margin(own: Matching, known: np.ndarray, out: np.ndarray, workers: Workers) -> float:
    """Fill `out` with the known pixels' margins, as shares of a clear one."""
    sums = np.empty(len(known))
    workers.run(_known_margins, len(known), own.margin, known.view(np.uint8), out, sums, least=48)
    return float(sums.sum() / known.size + 1e-9)


@kernel
def _known_margins(
    margin: np.ndarray, known: np.ndarray, out: np.ndarray, sums: np.ndarray, start: int, stop: int
) -> None:
    for y in range(start, stop):
        sums[y] = 0
        for x in range(0, margin.shape[1], LANES):
            share = min(load(margin, (y, x)) * (1 / _CLEAR_MARGIN), 1)
            share *= cast(load(known, (y, x)), np.float32)
            store(out, (0, y, x), share)
            sums[y] += total(share)


@kernel
def _fuse(
    disparity: np.ndarray,
    known: np.ndarray,
    evidence: np.ndarray,
    coarser: np.ndarray,
    bias: float,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    for y in range(start, stop):
        for x in range(0, disparity.shape[1], LANES):
            fine, coarse = load(disparity, (y, x)), 2 * load(coarser, (DISPARITY, y, x))
            weight = load(coarser, (WEIGHT, y, x)) * _COARSE_WEIGHT
            own, rival = load(evidence, (y, x)), load(coarser, (EVIDENCE, y, x))
            clearer = own >= rival * bias
            confirmed = (abs(fine - coarse) < _COARSE_AGREEMENT) & (weight > 0)
            taken = (load(known, (y, x)) > 0) & (clearer | confirmed)
            store(out, (DISPARITY, y, x), where(taken, fine, coarse))
            store(out, (WEIGHT, y, x), where(taken, 1, where(clearer, 0, weight)))
            store(out, (EVIDENCE, y, x), max(own, rival * min(bias, 1)))
