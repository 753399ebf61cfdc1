"""What each dataset name trains on, and what it is validated on."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cache as memoised
from functools import partial
from pathlib import Path

import numpy as np

from flowkit.brightflow.config.settings import TRAINING_DATASETS, Recipe
from flowkit.brightflow.data.cache import Cache, key_of
from flowkit.brightflow.data.derived import evenly_spaced
from flowkit.brightflow.data.footage import footage_pairs
from flowkit.brightflow.data.pairs import TrainingPair, file_pair, generated_pair
from flowkit.brightflow.data.teacher import Solver
from flowkit.brightflow.engine.listener import Listener
from flowkit.core.errors import InputError, setting
from flowkit.core.types import Sample
from flowkit.datasets.catalog import Dataset, open_dataset
from flowkit.datasets.layouts import Split
from flowkit.datasets.synthetic import SceneSettings, flow_scene

_TRAINING, _VALIDATION = 0, 1
"""Keys that keep validation's scenes apart from training's."""
_MOST_VALIDATION_SCENES = 32
"""They stay in memory, and are scored at every validation."""


@dataclass(frozen=True)
class Source:
    pairs: Sequence[TrainingPair]
    description: str
    validation: Sequence[tuple[str, Callable[[], Sample]]] = ()
    """Each scored pair's subset, such as a Sintel pass, and how to load it with its truth."""
    held_out: bool = True
    labelled: int | None = None
    """How many pairs have truth, of which `validation` may be a sample."""

    @property
    def digest(self) -> str:
        """Tells this list of pairs from another, wherever the files lie."""
        return key_of([pair.name for pair in self.pairs])


def open_source(
    dataset: str,
    root: Path | None,
    sintel_pass: str | None,
    pattern: str | None,
    recipe: Recipe,
    solver: Solver,
    cache: Cache,
    listener: Listener,
) -> Source:
    if dataset not in TRAINING_DATASETS:
        raise InputError(f"there is no dataset {dataset!r}; use {', '.join(TRAINING_DATASETS)}")
    if sintel_pass and dataset != "sintel":
        raise InputError("only sintel has passes")
    if pattern and dataset != "frames":
        raise InputError(f"{setting('pattern')} is for the dataset frames")
    if dataset == "synthetic":
        if root:
            raise InputError("synthetic scenes are generated, so they have no root")
        return _synthetic(recipe, cache)
    if dataset == "frames":
        if not root:
            raise InputError(f"the dataset frames needs {setting('root')}: a folder or a video")
        return Source(footage_pairs(root, pattern, recipe.data, solver, cache, listener), str(root))
    return _benchmark(dataset, root, sintel_pass, recipe.monitoring.validation_pairs, listener)


def _synthetic(recipe: Recipe, cache: Cache) -> Source:
    variants, seed = recipe.scene_settings(), recipe.data.scene_seed

    def arrays(seed: tuple[int, int, int], truth: bool) -> list[np.ndarray]:
        scene = flow_scene(seed, variants[seed[2] % len(variants)])
        return [scene.first, scene.second, np.dstack([scene.flow, ~scene.occluded])][: 2 + truth]

    def pair(index: int) -> TrainingPair:
        key = key_of(generators[index % len(variants)], seed, index)
        make = partial(arrays, (seed, _TRAINING, index), recipe.teacher.name == "truth")
        return generated_pair(f"scene {index}", key, make, cache)

    @memoised
    def unseen(index: int) -> Sample:
        scene = flow_scene((seed, _VALIDATION, index), variants[index % len(variants)])
        return Sample(f"unseen scene {index}", scene.first, scene.second, scene.flow)

    generators = [_generator_key(settings) for settings in variants]
    count = min(recipe.monitoring.validation_pairs, _MOST_VALIDATION_SCENES)
    validation = [("", partial(unseen, index)) for index in range(count)]
    return Source(list(map(pair, range(recipe.data.scenes))), "the scene generator", validation)


def _generator_key(settings: SceneSettings) -> str:
    """Includes one scene's pixels, so that a changed generator never meets old cached scenes."""
    pixels = flow_scene(0, settings).second.tobytes()
    return key_of(asdict(settings), hashlib.sha256(pixels).hexdigest())


def _benchmark(
    name: str, root: Path | None, sintel_pass: str | None, most: int, listener: Listener
) -> Source:
    def present(split: Split) -> Dataset | None:
        try:
            return open_dataset(
                name, root, sintel_pass=sintel_pass, split=split, skip_incomplete=True
            )
        except InputError:
            return None

    # FlyingChairs has its own training list; the others train on their unlabelled test split.
    test = None if name == "chairs" else present("test")
    training = test or open_dataset(name, root, sintel_pass=sintel_pass, split="training")
    files = [pair for pair in training.pairs if pair.subset == "final"] or training.pairs
    listed = training.benchmark.footage(files)
    pairs = [file_pair(pair.name, pair.first, pair.second) for pair in listed]
    labelled = present("labelled") if most else None
    scored = labelled.pairs if labelled else ()
    for note in labelled.notes if labelled else ():
        listener.say(note)
    part = f"{files[0].subset} pass of the " if name == "sintel" else ""
    return Source(
        pairs,
        f"the {part}{'test' if test else 'training'} split in {training.root}",
        [(pair.subset, pair.load) for pair in evenly_spaced(scored, most)],
        held_out=bool(test) or (name == "chairs" and not set(scored) & set(files)),
        labelled=len(scored),
    )
