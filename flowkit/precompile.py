"""Compiling every kernel ahead of its use, by solving a few small scenes in every way."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from skimage import data

import flowkit
from flowkit.alignment.run import align
from flowkit.classical.settings import MOTIONS
from flowkit.core.errors import InputError
from flowkit.core.types import Progress, silent
from flowkit.filterflow.estimator import FilterFlow
from flowkit.filterflow.model import Data, Model, Smoothness
from flowkit.filterflow.model.settings import PRINTED, PaperSettings
from flowkit.filterflow.settings import PRESETS
from flowkit.io.images import write_image
from flowkit.results.modes import MODES

_Images = tuple[np.ndarray, np.ndarray]


def precompile(progress: Progress = silent) -> None:
    """Fill the cache of machine code, so that no later run on this processor compiles."""
    with tempfile.TemporaryDirectory() as folder:
        jobs = [*_solves(), *_alignments(Path(folder)), *_applications()]
        for done, job in enumerate(jobs):
            progress("Compiling", done, len(jobs))
            with suppress(InputError):  # A refusal takes paths of its own, so some are meant.
                job()


def _view(shift: int = 0, drop: int = 0) -> np.ndarray:
    return data.astronaut()[40 + drop : 200 + drop, 120 + shift : 312 + shift].copy()


def _hard_pairs() -> Iterator[_Images]:
    """Content that sends the solvers down their rarer paths."""
    first, second = _view(), _view(6)
    noise = np.random.default_rng(0).normal(0, 16, (2, *first.shape))
    yield first, _view(6, 2)
    yield first, second // 3
    yield first + noise[0], second + noise[1]
    yield first, data.astronaut()[24:216, 136:296].swapaxes(0, 1)[::-1]
    yield first, data.coffee()[:160, :192]
    crossed = first.copy(), second.copy()
    crossed[0][20:44, 20:44] = crossed[1][90:114, 110:134] = data.coffee()[150:174, 200:224]
    yield crossed
    yield first[:16, :16], second[:16, :16]


def _solves() -> Iterator[Callable[[], object]]:
    def solve(images: _Images, *names: Any, given: Any = None, **settings: Any) -> object:
        paper = PaperSettings(epochs=2, recentre=1) if "paper" in names else None
        solver = FilterFlow(*names, **{"threads": 1, "paper": paper, **settings})
        return solver.estimate(*images, **given or {})

    pair = _view(), _view(6)
    mask, guess = np.tri(160, 192, -120, bool), np.full((160, 192, 2), (-6, 0), np.float32)
    guess[mask] = np.nan
    for mode, preset in product(MODES, PRESETS):
        yield partial(solve, pair, mode, preset)
        yield partial(solve, pair, mode, preset, given={"init": guess, "ignore": mask})
        yield partial(solve, pair, mode, preset, lighting=True)
    yield partial(solve, pair, "stereo", threads=2)
    for mode, images in product(MODES, _hard_pairs()):
        yield partial(solve, images, mode)
    # Kernels are compiled for each type and layout of array that reaches them.
    for kind, channels, frozen in product((np.uint8, np.uint16, float), (1, 3, 4), (False, True)):
        first, second = (np.dstack([one, one])[..., :channels].astype(kind) for one in pair)
        first.flags.writeable = second.flags.writeable = not frozen
        yield partial(solve, (first, second), "flow", "fast")
    for motion in MOTIONS:
        yield partial(solve, pair, "affine", motion=motion)
    for mode in MODES:
        yield partial(solve, pair, mode, "paper", paper=replace(PRINTED, window=5, epochs=2))
    bounded = Model([Data(), Smoothness()], [lambda x, y, u, v: v <= 0.5], epochs=2)
    yield partial(bounded.estimate, *pair, threads=1)
    yield lambda: FilterFlow(threads=1).refine(*pair, np.nan_to_num(guess))


def _alignments(folder: Path) -> Iterator[Callable[[], object]]:
    frames = folder / "frames"
    for number in range(4):
        write_image(frames / f"{number}.png", _view(2 * number, number % 2))
    ways = [("first", "rigid"), ("mean", "homography"), ("smooth", "rigid"), ("first", "flow")]
    for to, motion in ways:
        yield partial(align, frames, folder / f"{to}-{motion}", to=to, motion=motion, threads=1)


def _applications() -> Iterator[Callable[[], object]]:
    pair, still = (_view(), _view(6)), np.zeros((160, 192, 2), np.float32)
    for kind in (np.uint8, np.float32, np.float64):
        first, second = (one.astype(kind) for one in pair)
        yield partial(flowkit.warp, second, still + 0.5)
        yield partial(flowkit.interpolate, first, second, keep_grain=True, threads=1)
    yield partial(flowkit.track, np.array(pair), np.array([[20, 20]]), threads=1)
    yield partial(flowkit.measure, *pair, incompressible=True, init=still, threads=1)
    yield lambda: flowkit.FlowNetwork.load(device="cpu", threads=1).estimate(*pair, init=still)
