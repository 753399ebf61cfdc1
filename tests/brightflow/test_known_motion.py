import numpy as np
import pytest
from scipy import ndimage

from flowkit import NoMatchError
from flowkit.brightflow.config.schedule import Phase
from flowkit.brightflow.data.cache import Cache
from flowkit.brightflow.data.derived import held_out
from flowkit.brightflow.data.known_motion import known_motion, object_motions
from flowkit.brightflow.data.loader import Loader
from flowkit.core.fields import warp_bilinear
from tests.brightflow.setups import SmoothFlows, noise_image, objective_of, pair_of, recipe_of


def shifted_pair(noise):
    """A smooth texture that moves 3 pixels to the right."""
    rng = np.random.default_rng(0)
    wide = 128 + 300 * ndimage.gaussian_filter(rng.standard_normal((64, 99, 3)), 3, axes=(0, 1))
    frames = np.stack([wide[:, 3:], wide[:, :-3]]) + rng.normal(0, noise, (2, 64, 96, 3))
    return frames.round().astype(np.uint8)


def mismatch(first, second, truth):
    rebuilt, inside = warp_bilinear(second, truth[..., :2].astype(np.float32))
    return (rebuilt - first)[inside & (truth[..., 2] > 0)][:, 0]


@pytest.mark.parametrize(("seed", "objects"), [(0, []), (1, []), (2, [4.0])])
def test_the_truth_is_exact_even_when_the_estimate_is_not(seed, objects):
    y, x = np.indices((64, 96))
    estimate = np.dstack([3 + 0.3 * np.sin(y / 2), 0.3 * np.cos(x / 2)]).astype(np.float32)
    first, second, truth = known_motion(
        np.random.default_rng(seed), *shifted_pair(0), estimate, objects
    )
    assert truth[..., 2].mean() > 0.75 and np.abs(truth[..., :2] - estimate).mean() > 0.1
    errors = [
        np.abs(mismatch(first, second, truth + np.array([*off, 0]))).mean()
        for off in [(0, 0), (0.2, 0), (-0.2, 0), (0, 0.2), (0, -0.2)]
    ]
    assert errors[0] < 2 and errors[0] == min(errors)


def test_only_a_flow_with_steps_has_objects():
    y, x = np.indices((96, 96))
    eddies = np.dstack([3 * np.sin(y / 12), 3 * np.cos(x / 12)]).astype(np.float32)
    assert not object_motions(eddies).size
    assert object_motions(np.dstack([5.0 * (x > 40), 0 * x])).max() == 5


def test_each_frame_keeps_noise_of_its_own():
    flow = np.full((64, 96, 2), (3, 0), np.float32)
    made = known_motion(np.random.default_rng(0), *shifted_pair(8), flow, object_motions(flow))
    # Shared noise would cancel. Interpolation takes a little of the second frame's.
    assert 8 < mismatch(*made).std() < 8 * 2**0.5


def test_held_out_pairs_share_no_pixel_with_the_others():
    frames = [np.arange(40 * 160).reshape(40, 160) + 10**4 * number for number in range(20)]
    for count, lengths in [(3, (3, 3)), (10, (8, 1)), (19, (15, 2))]:
        pairs = [pair_of(*frames[at : at + 2], str(at)) for at in range(count)]
        parts = held_out(pairs)
        assert tuple(map(len, parts)) == lengths
        assert not np.intersect1d(*([pair.load() for pair in part] for part in parts)).size


def test_a_pair_that_the_teacher_cannot_match_teaches_nothing(tmp_path):
    class Refusing:
        def describe(self):
            return {}

        def estimate(self, first, second):
            raise NoMatchError("nothing in common")

    recipe = recipe_of(teacher={"name": "filterflow", "occluded_weight": 1})
    loader = Loader([pair_of(noise_image(), noise_image(1))], recipe, Cache(tmp_path), Refusing())
    phase = Phase(teacher=1.0, photometric=False)
    objective = objective_of(SmoothFlows(2, 1), None, recipe, 1)
    assert objective(loader.batch(0, [0, 1], phase), phase)["loss"] == 0


def test_the_motion_does_not_repeat_the_estimates_guesses():
    """Otherwise the method that made them would seem the best on the rendered pair."""
    y, x = np.indices((64, 96))
    guess = (y < 20) & (x < 30)
    estimate = np.dstack([3 + 2 * guess, 0 * x]).astype(np.float32)
    for seed in range(4):
        truth = known_motion(np.random.default_rng(seed), *shifted_pair(0), estimate, [1e-3])[2]
        assert np.ptp(truth[..., 0]) < 0.1
    smooth = ndimage.gaussian_filter(estimate, 4, axes=(0, 1))
    speeds = np.abs(known_motion(np.random.default_rng(0), *shifted_pair(0), smooth, [])[2][..., 0])
    assert abs(speeds[guess].mean() - np.median(speeds)) < 0.1


def test_the_truth_is_exact_under_a_strong_zoom():
    y, x = np.indices((64, 96))
    ramps = np.dstack([2 * x, 3 * y, 0 * x]).astype(np.uint8)
    zoom = 0.6 * np.dstack([x - 48, y - 32]).astype(np.float32)
    for seed in range(4):
        made = known_motion(
            np.random.default_rng(seed), ramps, warp_bilinear(ramps, -zoom / 1.6)[0], zoom, []
        )
        assert np.median(np.abs(mismatch(*made))) < 0.5
