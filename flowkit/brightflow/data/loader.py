"""Batches as a pure function of the seed and the step, which is what makes resuming exact.

Workers are threads. Decoders release the interpreter's lock, and nothing is forked beside
another library's threads or left behind by a kill.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from flowkit.brightflow.config.schedule import Phase, goes_both_ways, phase_at, typical_phases
from flowkit.brightflow.config.settings import Recipe
from flowkit.brightflow.data.augmentation import Batch, colour_order, draw
from flowkit.brightflow.data.cache import Cache
from flowkit.brightflow.data.pairs import TrainingPair
from flowkit.brightflow.data.teacher import Labeller, cached_solutions

_SHUFFLE, _ORDER, _DRAW, _RENDERED = range(4)
"""Keys that keep the random streams of one seed apart."""
_DECODED_BYTES = 1 << 30
"""Frames stay in memory up to this, since decoding can take longer than a step."""


class Loader:
    """`teacher` labels the real pairs, and `guide` gives a network its start.

    `rendered` has the pairs with known motion. Their indices follow the real pairs'.
    """

    def __init__(
        self,
        pairs: Sequence[TrainingPair],
        recipe: Recipe,
        cache: Cache,
        teacher: Labeller | None = None,
        guide: Labeller | None = None,
        rendered: Sequence[TrainingPair] = (),
    ) -> None:
        self.pairs, self.real, self.recipe = [*pairs, *rendered], len(pairs), recipe
        self.teacher, self.guide, self.cache = teacher, guide, cache
        self._backward = any(goes_both_ways(recipe, phase) for phase in typical_phases(recipe))
        self._shuffled = lru_cache(2)(self._permutation)
        self._decoded: dict[int, Sequence[np.ndarray]] = {}
        self._room = _DECODED_BYTES

    def index(self, step: int, slot: int, known_motion: bool = False) -> int:
        """The pair at one place of a step's batch."""
        if known_motion:
            rng = np.random.default_rng((self.recipe.seed, _RENDERED, step, slot))
            return int(rng.integers(self.real, len(self.pairs)))
        epoch, place = divmod(step * self.recipe.data.batch + slot, self.real)
        return int(self._shuffled(epoch if self.recipe.data.reshuffle else 0)[place])

    def needs(self, start: int) -> dict[int, bool]:
        """The pairs that the steps from `start` use, and whether each needs labels."""
        needed: dict[int, bool] = {}
        for step in range(start, self.recipe.schedule.steps):
            phase = phase_at(self.recipe, step)  # The teacher's steps come first.
            for slot in range(self.recipe.data.batch):
                needed.setdefault(self.index(step, slot, phase.known_motion), phase.teacher > 0)
            if len(needed) == len(self.pairs):
                break
        return needed

    def frames(self, index: int) -> Sequence[np.ndarray]:
        """A pair's frames. Decoded files stay in memory while there is room."""
        if index in self._decoded:
            return self._decoded[index]
        frames = self.pairs[index].load()
        if self.pairs[index].files and self._room > 0:
            self._decoded[index] = frames
            self._room -= 2 * frames[0].nbytes
        return frames

    def labels(self, index: int) -> Sequence[np.ndarray]:
        pair = self.pairs[index]
        if self.teacher and index < self.real:
            return cached_solutions(self.teacher, pair, self.recipe.teacher.backward, self.cache)
        assert pair.truth is not None
        return list(pair.truth())

    def solutions(self, index: int) -> Sequence[np.ndarray]:
        assert self.guide is not None
        backward = self._backward and index < self.real
        return cached_solutions(self.guide, self.pairs[index], backward, self.cache)

    def batch(self, step: int, slots: Sequence[int], phase: Phase) -> Batch:
        """Some places of a step's batch. A pair's augmentation is the same however it is split."""
        data, settings, seed = self.recipe.data, self.recipe.augmentation, self.recipe.seed
        indices = [self.index(step, slot, phase.known_motion) for slot in slots]
        pairs = [self.frames(index) for index in indices]
        context = data.context if phase.photometric else 0
        generators = [np.random.default_rng((seed, _DRAW, step, slot)) for slot in slots]
        draws = [
            draw(rng, frames[0].shape[:2], data.crop, context, settings)
            for rng, frames in zip(generators, pairs, strict=True)
        ]
        labels = [self.labels(index) for index in indices] if phase.teacher else []
        directions = 1 + goes_both_ways(self.recipe, phase)
        guided = indices if self.guide and not phase.alone else []
        solutions = [self.solutions(index)[:directions] for index in guided]
        order = colour_order(np.random.default_rng((seed, _ORDER, step)), settings)
        return Batch.of(pairs, labels, solutions, draws, order, data.crop)

    def _permutation(self, epoch: int) -> np.ndarray:
        rng = np.random.default_rng((self.recipe.seed, _SHUFFLE, epoch))
        return rng.permutation(self.real)
