import threading
from itertools import islice

import numpy as np
import pytest

from flowkit import FilterFlow, InputError
from flowkit.datasets.catalog import open_dataset
from flowkit.evaluation.metrics import measure
from tests.classical.scenes import errors, moved, noise, photo, shifted_pair, square_over_ground

presets = pytest.mark.parametrize("preset", ["default", "fast"])


@presets
@pytest.mark.parametrize("shift", [(0, 0), (0.3, -0.6), (-7.5, 4.25), (60, -45)])
def test_known_shifts(shift, preset):
    flow = FilterFlow(preset=preset).estimate(*shifted_pair(*shift)).flow
    assert flow.shape == (160, 224, 2) and flow.dtype == np.float32
    staying = errors(flow, shift)[45:-5, 8:-60]
    assert staying.mean() < (0.05 if preset == "default" else 0.2)
    assert errors(flow, shift).mean() < (0.25 if preset == "default" else 0.8)


def test_a_motion_of_hundreds_of_pixels():
    image = photo("coffee")
    flow = FilterFlow().estimate(image[:300, :380], image[90:390, 210:590]).flow
    assert errors(flow, (-210, -90))[100:, 220:].mean() < 0.05


def test_turn_zoom_and_a_change_of_exposure():
    matrix = np.array([[1.08, -0.12, 5], [0.12, 1.08, -25]])
    first = photo()[:240, 100:400]
    second = (
        0.5
        * (moved(photo(), matrix - np.c_[np.zeros((2, 2)), matrix[:, 0] * 100], (240, 300)) / 255)
        ** 1.3
    )
    result = FilterFlow().estimate(first / 255, second)
    y, x = np.indices((240, 300))
    truth = np.dstack([x, y, np.ones_like(x)]) @ (matrix - np.eye(2, 3)).T
    assert np.median(errors(result.flow, truth)) < 0.15
    assert errors(result.flow, truth)[~result.occluded].mean() < 0.4


def test_occlusion_is_reported():
    first, second, u, covered = square_over_ground(14, -3)
    result = FilterFlow().estimate(first, second)
    covered[:, :3] = True
    assert (result.occluded & covered).sum() > 0.8 * (result.occluded | covered).sum()
    assert np.mean(np.abs(result.flow[..., 0] - u) > 1) < 0.01


@pytest.mark.parametrize("mode", ["flow", "stereo", "affine"])
@presets
def test_any_thread_count_gives_the_same_result(mode, preset):
    pair = shifted_pair(-9.3, 0.2, (430, 430), (30, 30))
    one, *others = (FilterFlow(mode, preset, threads).estimate(*pair) for threads in (1, 2, 7))
    for other in others:
        np.testing.assert_array_equal(one.flow, other.flow)
        np.testing.assert_array_equal(one.occluded, other.occluded)


def test_one_solver_serves_several_threads_at_once():
    solver, pair, flows = FilterFlow(), shifted_pair(3, 1), []
    callers = [
        threading.Thread(target=lambda: flows.append(solver.estimate(*pair).flow)) for _ in range(3)
    ]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    np.testing.assert_array_equal(flows, [solver.estimate(*pair).flow] * 3)


@pytest.mark.parametrize(
    "store",
    [
        lambda image: image.astype(np.uint16) * 257,
        lambda image: image.astype(np.uint16) * 3 + 20_000,
        lambda image: image / 255,
        lambda image: image.astype(np.float32) * 0.01 - 40,
        lambda image: np.dstack([image, image[..., 0]]),
        np.asfortranarray,
    ],
)
def test_storage_changes_nothing(store):
    pair = shifted_pair(4.4, -2.7)
    stored = [store(image) for image in pair]
    for image in stored:
        image.flags.writeable = False
    expected = FilterFlow().estimate(*pair).flow
    assert errors(FilterFlow().estimate(*stored).flow, expected).mean() < 0.002


def test_grey_beside_colour():
    first, second = shifted_pair(5, 3)
    grey = np.rint(first @ [0.299, 0.587, 0.114]).astype(np.uint8)
    assert errors(FilterFlow().estimate(grey, second).flow, (5, 3)).mean() < 0.05


@presets
@pytest.mark.parametrize("shape", [(8, 8), (9, 13), (17, 16), (8, 700), (500, 9), (33, 65)])
def test_small_and_thin_images(shape, preset):
    image = noise((shape[0] + 1, shape[1] + 1), sigma=1.5)
    flow = FilterFlow(preset=preset).estimate(image[1:, 1:], image[:-1, :-1]).flow
    assert np.median(errors(flow, (1, 1))) < 0.25


@presets
@pytest.mark.parametrize("levels", [(0, 0), (255, 255), (10, 200)])
def test_blank_images_do_not_move(levels, preset):
    result = FilterFlow(preset=preset).estimate(*(np.full((140, 150), v, np.uint8) for v in levels))
    assert np.abs(result.flow).max() < 1e-3 and not result.occluded.any()


def test_a_lone_object_on_a_blank_ground():
    first = np.zeros((500, 900), np.float32)
    first[40:80, 40:80] = noise((40, 40))
    flow = FilterFlow().estimate(first, np.roll(first, (11, 23), (0, 1))).flow
    assert errors(flow, (23, 11))[40:80, 40:80].mean() < 0.05
    assert np.abs(flow).max() < 40


def test_a_guess_decides_between_repeats_of_a_pattern():
    first = np.tile(noise((16, 16)), (8, 12))
    second = np.roll(first, 3, axis=1)
    for u in (3, 19, -29):
        guess = np.full((128, 192, 2), (u + 1, 0.5))
        guess[::2] = np.nan
        flow = FilterFlow().estimate(first, second, guess).flow
        assert np.median(errors(flow, (u, 0))) < 0.05


@presets
def test_a_wrong_guess_does_no_harm(preset):
    guess = np.full((160, 224, 2), (-500, 30))
    flow = FilterFlow(preset=preset).estimate(*shifted_pair(40, -9), init=guess).flow
    assert errors(flow, (40, -9))[9:, :-40].mean() < 0.15


def test_refinement_corrects_rough_flow():
    flow = FilterFlow().refine(*shifted_pair(6.3, -2.1), np.full((160, 224, 2), (7, -1.5))).flow
    assert errors(flow, (6.3, -2.1)).mean() < 0.05


@pytest.mark.parametrize("mode", ["flow", "stereo", "affine"])
@pytest.mark.parametrize("preset", ["fast", "default", "paper"])
def test_filters_rebuild_the_first_image(mode, preset):
    first, second = shifted_pair(-2.5, 0, (96, 128), (170, 60))
    result = FilterFlow(mode, preset).estimate(first, second)
    filters = result.filters()
    assert filters.min() >= 0
    np.testing.assert_allclose(filters.sum(axis=1), 1, atol=1e-4)
    rebuilt = (filters @ second.reshape(-1, 3)).reshape(first.shape)
    assert (
        np.abs(rebuilt - first)[~result.occluded].mean() < 0.2 * np.abs(second / 1 - first).mean()
    )
    centroids = (filters @ np.tile(np.arange(128), 96)).reshape(96, 128) - np.arange(128)
    assert np.median(np.abs(centroids + 2.5)) < 0.1


def test_the_pair_before_does_not_change_a_result():
    frames = [np.roll(photo()[:96, :128], 3 * index, axis=1) for index in range(3)]
    solver = FilterFlow()
    solver.estimate(*frames[:2])
    for _ in range(2):
        np.testing.assert_array_equal(
            solver.estimate(*frames[1:]).flow, FilterFlow().estimate(*frames[1:]).flow
        )
        frames[1][41:60, 50:70] //= 2  # A reader may fill the same array again.


def test_progress_rises_to_one():
    seen = []
    FilterFlow(on_progress=seen.append).estimate(*shifted_pair(1, 1))
    assert seen == sorted(seen) and seen[0] > 0 and seen[-1] == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"mode": "depth"}, "flow, stereo, affine"),
        ({"preset": "best"}, "fast, default, paper"),
        ({"threads": 0}, "threads"),
        ({"max_disparity": 9}, "for stereo"),
        ({"mode": "stereo", "min_disparity": 9, "max_disparity": 2}, "must be below"),
        ({"mode": "stereo", "max_disparity": float("nan")}, "must be a number, not nan"),
    ],
)
def test_bad_settings(options, cause):
    with pytest.raises(InputError, match=cause):
        FilterFlow(**options)


@pytest.mark.parametrize(
    ("guess", "cause"),
    [
        (np.zeros((9, 9, 2)), "9×9, the image 224×160"),
        (np.zeros((2, 160, 224)), "is not flow"),
        (np.full((160, 224, 2), np.nan), "no known pixel"),
    ],
)
def test_bad_guesses(guess, cause):
    with pytest.raises(InputError, match=cause):
        FilterFlow().estimate(*shifted_pair(0, 0), init=guess)


@pytest.mark.parametrize(
    ("name", "sintel_pass", "limit"),
    [("middlebury", None, 0.21), ("sintel", "clean", 3.2), ("kitti2015", None, 0.95)],
)
def test_accuracy_on_real_pairs(name, sintel_pass, limit, benchmark_data):
    samples = open_dataset(name, benchmark_data / name, sintel_pass=sintel_pass)
    scores = [
        measure(FilterFlow().estimate(sample.first, sample.second).flow, sample.truth)["epe"]
        for sample in islice(samples, 5)
    ]
    assert np.mean(scores) < limit


@presets
def test_leaving_out_the_occlusion_changes_no_flow(preset):
    pair = shifted_pair(-7.5, 4.25)
    whole, lean = (
        FilterFlow(preset=preset, confidence=False, occlusion=wanted).estimate(*pair)
        for wanted in (True, False)
    )
    assert np.array_equal(whole.flow, lean.flow)
    assert whole.occluded[:, :6].all() and lean.occluded is None
