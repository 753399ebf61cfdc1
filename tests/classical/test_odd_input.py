"""Seeded sizes and contents. `make bounds` runs these with every index checked."""

import numpy as np
import pytest

from flowkit import FilterFlow, InputError, NoMatchError, PaperSettings
from tests.classical.scenes import noise

SIDES = [1, 7, 8, 9, 15, 16, 17, 31, 33, 47, 64, 65, 97, 129, 150]
CONTENTS = {
    "texture": lambda rng, shape: noise(shape, rng.integers(99)),
    "white noise": lambda rng, shape: rng.random(shape),
    "saturated": lambda rng, shape: 1.0 * (noise(shape, rng.integers(99), 4) > 0.3),
    "constant": lambda rng, shape: np.full(shape, rng.random()),
    "one dot": lambda rng, shape: 1.0 * (np.arange(np.prod(shape)).reshape(shape) == 20),
    "ramp": lambda rng, shape: np.indices(shape)[1] * 1e30,
}


def odd_pair(rng):
    shape = tuple(rng.choice(SIDES, 2))
    contents = list(CONTENTS.values())
    first = rng.choice(contents)(rng, shape)
    second = np.roll(first, -rng.integers(4), 1)
    if rng.random() < 0.3:
        second = rng.choice(contents)(rng, shape)
    return [np.dstack([a, a[::-1], a]) if rng.random() < 0.5 else a for a in (first, second)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mode", ["flow", "stereo", "affine"])
@pytest.mark.parametrize("preset", ["fast", "default", "paper"])
def test_any_pair_gives_dense_finite_flow_or_a_refusal(mode, preset):
    paper = PaperSettings(epochs=2) if preset == "paper" else None
    solver, solved = FilterFlow(mode, preset, 3, paper=paper), 0
    for seed in range(100):
        rng = np.random.default_rng(seed)
        first, second = odd_pair(rng)
        guess = rng.normal(0, 10.0 ** rng.integers(5), (*first.shape[:2], 2))
        try:
            result = solver.estimate(first, second, guess if seed % 5 == 0 else None)
        except NoMatchError:
            continue
        except InputError:
            assert mode != "flow" or min(first.shape[:2]) < 8, seed
            continue
        assert result.flow.shape == (*first.shape[:2], 2), seed
        assert np.isfinite(result.flow).all(), seed
        solved += 1
    assert solved >= (40 if mode == "flow" else 3)


@pytest.mark.parametrize("content", CONTENTS)
@pytest.mark.parametrize("preset", ["fast", "default", "paper"])
def test_identical_images_do_not_move(content, preset):
    image = CONTENTS[content](np.random.default_rng(0), (130, 150))
    assert np.abs(FilterFlow(preset=preset).estimate(image, image).flow).max() < 0.1
