"""Flow mode: the oracle's taps, the affine field through them, then sliding."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from flowkit.filterflow import oracle
from flowkit.filterflow.affine_field import Field, fit_field
from flowkit.filterflow.descriptors import Describer
from flowkit.filterflow.jit import Workers
from flowkit.filterflow.matches import Matches, reliable_matches
from flowkit.filterflow.occlusion import occluded
from flowkit.filterflow.planes import doubled_flow, doubled_slopes, halved, pyramid
from flowkit.filterflow.segments import segment
from flowkit.filterflow.settings import Effort
from flowkit.filterflow.sliding import Slider
from flowkit.filterflow.tone import matched_tone

_MOST_MATCHED_PIXELS = 1_500_000
"""Larger images are matched at a reduced size, where a descriptor spans more than noise."""
_LEAST_MATCHED_SIDE = 64


class FlowSolution(NamedTuple):
    flow: np.ndarray
    """(2, H, W)."""
    occluded: np.ndarray
    matched: float
    """The share of seeds whose tap was believed."""


def solve_flow(
    first: np.ndarray,
    second: np.ndarray,
    guess: np.ndarray | None,
    effort: Effort,
    describer: Describer,
    workers: Workers,
    progress: Callable[[float], None],
) -> FlowSolution:
    base = matching_level(first.shape[1:], effort.skipped_levels)
    finest = min(base, effort.skipped_levels)
    firsts, seconds = pyramid(first, base + 2, workers), pyramid(second, base + 2, workers)
    if guess is not None:
        guess = pyramid(guess, base + 1, workers)[base] / 2**base
    matches, segments = workers.both(
        lambda: find_matches(firsts[base], seconds[base], effort.sweeps, workers, guess, describer),
        lambda: segment(firsts[base + 1], effort.segment_size, effort.segment_rounds, workers),
    )
    progress(0.35)
    field, tone = workers.both(
        lambda: fit_field(segments, matches, effort.support, effort.fit_rounds, workers),
        lambda: matched_tone(firsts[base], seconds[base], *matches.believed()[:2]),
    )
    if guess is not None and not matches.weights.any():
        field = field._replace(flow=halved(guess, workers) / 2)

    for level in range(base + 1, finest - 1, -1):
        progress(0.5 + 0.5 / 3 ** (level - finest + 1))
        if level <= base:
            shape = firsts[level].shape[1:]
            field = Field(
                doubled_flow(field.flow, shape, workers),
                doubled_slopes(field.slopes, shape, workers),
            )
        slider = Slider(firsts[level], seconds[level], workers, tone)
        field = slider.slide(field, effort.fine_slides if level == finest else effort.slides)
    mismatches = slider.mismatch(field.flow)
    if effort.median_radius:
        field = slider.sharpen(field, mismatches, effort.median_radius)
    flow, hidden = field.flow, occluded(field.flow, mismatches, workers)
    for level in range(finest - 1, -1, -1):
        height, width = firsts[level].shape[1:]
        flow = doubled_flow(flow, (height, width), workers)
        # Two equal bytes repeat each column, many times faster than `repeat` does.
        hidden = (hidden * np.uint16(0x0101)).view(bool).repeat(2, axis=0)[:height, :width]
    return FlowSolution(flow, hidden, np.count_nonzero(matches.weights) / matches.weights.size)


def matching_level(shape: tuple[int, ...], skipped: int) -> int:
    """How often to halve an image before matching it."""
    wanted = skipped + max(0, int(np.ceil(np.log2(np.prod(shape) / _MOST_MATCHED_PIXELS) / 2)))
    return max(0, min(wanted, int(np.log2(min(shape) / _LEAST_MATCHED_SIDE))))


def find_matches(
    first: np.ndarray,
    second: np.ndarray,
    sweeps: int,
    workers: Workers,
    guess: np.ndarray | None = None,
    describer: Describer | None = None,
) -> Matches:
    """Reliable taps between two images, on every third pixel of the first."""
    firsts, seconds = (describer or Describer()).pyramids(first, second, workers)
    finest = oracle.search(firsts, seconds, sweeps, workers)[0]
    if guess is not None:
        oracle.favour(finest, guess, workers)
    return reliable_matches(finest, workers)
