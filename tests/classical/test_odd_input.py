"""Seeded sizes and contents. `make bounds` runs these with every index checked."""

import numpy as np
import pytest

from flowkit import FilterFlow, InputError, NoMatchError, PaperSettings
from tests.classical.scenes import errors, noise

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
    """Two images, and the u between them if they show one smooth texture that is large enough."""
    shape, u = tuple(rng.choice(SIDES, 2)), -rng.integers(4)
    name = rng.choice([*CONTENTS, "texture", "texture"])
    scene = CONTENTS[name](rng, (shape[0], shape[1] + 3))
    pair = [scene[:, start : start + shape[1]] for start in (0, -u)]
    if unrelated := rng.random() < 0.3:
        pair[1] = rng.choice(list(CONTENTS.values()))(rng, shape)
    known = name == "texture" and min(shape) >= 47 and not unrelated
    return *(
        np.dstack([a, a**0.9, a]) if rng.random() < 0.5 else a for a in pair
    ), u if known else None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mode", ["flow", "stereo", "affine"])
@pytest.mark.parametrize("preset", ["fast", "default", "paper"])
def test_a_textured_pair_is_solved_and_any_other_gives_finite_flow_or_a_refusal(mode, preset):
    paper = PaperSettings(epochs=2) if preset == "paper" else None
    solver, checked = FilterFlow(mode, preset, 3, paper=paper), 0
    for seed in range(100):
        rng = np.random.default_rng(seed)
        first, second, u = odd_pair(rng)
        guess = rng.normal(0, 10.0 ** rng.integers(5), (*first.shape[:2], 2))
        guess = guess if seed % 5 == 0 and u is None else None
        if min(first.shape[:2]) < 8:
            with pytest.raises(InputError, match="too small"):
                solver.estimate(first, second, guess)
            continue
        try:
            flow = solver.estimate(first, second, guess).flow
        except InputError as error:
            assert u is None, seed
            assert isinstance(error, NoMatchError) or "swapped" in str(error), seed
            continue
        assert flow.shape == (*first.shape[:2], 2) and np.isfinite(flow).all(), seed
        if u is not None:
            assert np.median(errors(flow, (u, 0))) < 0.25, seed
            checked += 1
    assert checked >= 4


@pytest.mark.parametrize("content", CONTENTS)
@pytest.mark.parametrize("preset", ["fast", "default", "paper"])
def test_identical_images_do_not_move(content, preset):
    image = CONTENTS[content](np.random.default_rng(0), (130, 150))
    assert np.abs(FilterFlow(preset=preset).estimate(image, image).flow).max() < 0.1
