"""Pairs made from the footage's own: those held out, and those with known motion."""

from collections.abc import Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from flowkit.brightflow.data.cache import Cache, key_of
from flowkit.brightflow.data.known_motion import known_motion, object_motions
from flowkit.brightflow.data.pairs import TrainingPair, generated_pair
from flowkit.brightflow.data.teacher import Labeller, cached_solutions

_PAIRS_PER_HELD_OUT, _MOST_HELD_OUT = 8, 4
"""Pairs. Each that is held out also costs training its two neighbours."""
_LEAST_STRIP = 32
"""Pixels: the smallest crop that a recipe allows."""

Item = TypeVar("Item")


def evenly_spaced(items: Sequence[Item], most: int) -> list[Item]:
    return [items[round(at)] for at in np.linspace(0, len(items) - 1, min(most, len(items)))]


def held_out(pairs: Sequence[TrainingPair]) -> tuple[list[TrainingPair], list[TrainingPair]]:
    """The pairs to train on, and others that share no pixel with them.

    A few pairs cannot spare a whole one, so each gives the last quarter of its longer side.
    """
    count = min(len(pairs) // _PAIRS_PER_HELD_OUT, _MOST_HELD_OUT)
    if not count:
        kept, strips = zip(*map(_split, pairs), strict=True)
        return list(kept), list(strips)
    chosen = evenly_spaced(range(len(pairs)), count)
    # A neighbour in a clip has one of the same frames.
    near = {index + step for index in chosen for step in (-1, 0, 1)}
    return [pair for at, pair in enumerate(pairs) if at not in near], [pairs[at] for at in chosen]


def known_motion_pairs(
    pairs: Sequence[TrainingPair], count: int, most: Sequence[int], solver: Labeller, cache: Cache
) -> list[TrainingPair]:
    """`count` pairs with truth, from windows of at most this height and width, made when used."""

    def made(index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        pair, rng = pairs[index % len(pairs)], np.random.default_rng(index)
        flow = cached_solutions(solver, pair, False, cache)[0][..., :2].astype(np.float32)
        starts = [
            rng.integers(max(side - size, 0) + 1)
            for side, size in zip(flow.shape, most, strict=False)
        ]
        window = tuple(slice(at, at + size) for at, size in zip(starts, most, strict=True))
        first, second = pair.load()
        return known_motion(rng, first[window], second[window], flow[window], object_motions(flow))

    def pair(index: int) -> TrainingPair:
        real = pairs[index % len(pairs)]
        key = key_of("known motion", real.key, index, list(most), dict(solver.describe()))
        return generated_pair(f"{real.name} with known motion", key, partial(made, index), cache)

    return list(map(pair, range(count)))


def _split(pair: TrainingPair) -> tuple[TrainingPair, TrainingPair]:
    def part(strip: bool) -> Sequence[np.ndarray]:
        frames = pair.load()
        axis = int(frames[0].shape[1] >= frames[0].shape[0])
        side = frames[0].shape[axis]
        if side < 2 * _LEAST_STRIP:  # Too small to divide.
            return frames
        cut = side - max(side // 4, _LEAST_STRIP)
        return [np.split(frame, [cut], axis)[strip] for frame in frames]

    kept, strip = (
        TrainingPair(pair.name, key_of(pair.key, strip), partial(part, strip), pair.files)
        for strip in (False, True)
    )
    return kept, strip
