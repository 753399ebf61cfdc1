from itertools import islice

import numpy as np
import pytest
from scipy import ndimage

from benchmarks.stereo_scenes import scene, with_near_object
from flowkit import FilterFlow, InputError
from flowkit.core.errors import NoMatchError
from flowkit.core.types import Sample
from flowkit.datasets.catalog import open_dataset
from flowkit.evaluation.confidence import measure_confidence, summarise_confidence
from flowkit.evaluation.metrics import measure
from tests.classical.scenes import moved, noise, photo, shifted_pair, square_over_ground


def stereo(left, right, preset="default", **limits):
    return FilterFlow("stereo", preset, **limits).estimate(left, right)


@pytest.mark.parametrize("preset", ["default", "fast"])
@pytest.mark.parametrize("disparity", [0, 3.4, 90.7])
def test_known_disparities_without_a_range(disparity, preset):
    result = stereo(*shifted_pair(-disparity, 0, (160, 300), (30, 40)), preset)
    assert np.abs(result.disparity - disparity).mean() < (0.06 if preset == "default" else 0.25)
    np.testing.assert_array_equal(result.flow, np.dstack([-result.disparity, 0 * result.disparity]))


@pytest.mark.parametrize("ground", [4, -8])
def test_occlusions_are_filled_from_the_background_and_reported(ground):
    left, right, u, covered = square_over_ground(-ground - 20, -ground)
    result = stereo(left, 0.4 * right**1.5 + np.linspace(0, 0.3, 240))
    assert np.mean(np.abs(result.disparity + u) > 1) < 0.01
    assert np.mean(np.abs(result.disparity - ground)[covered] < 1) > 0.9
    assert result.occluded[covered].mean() > 0.9
    assert result.occluded[:, 10:-10][~covered[:, 10:-10]].mean() < 0.02


@pytest.mark.parametrize("rows", [(0, 1, 1.5), (0, 1, -2.5), (0.008, 1, -2)])
def test_small_vertical_errors_are_ordinary(rows):
    result = stereo(photo()[:300], moved(photo(), [[1, 0, -12.3], rows], (300, 512)))
    assert np.median(np.abs(result.disparity - 12.3)) < 0.05
    assert result.flow[150, 400, 1] == pytest.approx(400 * rows[0] + rows[2], abs=0.2)


@pytest.mark.parametrize("preset", ["fast", "default", "paper"])
def test_swapped_pairs_are_refused_unless_allowed(preset):
    pair = shifted_pair(6, 0, (96, 128))
    for limits in ({}, {"max_disparity": 30}, {"min_disparity": 0}):
        with pytest.raises(InputError, match="probably swapped"):
            stereo(*pair, preset, **limits)
    assert np.median(stereo(*pair, preset, min_disparity=-20).disparity) == pytest.approx(
        -6, abs=0.1
    )


@pytest.mark.parametrize("rows", [(0, 1, 7), (0.06, 1, -15)])
def test_unrectified_pairs_are_refused(rows):
    with pytest.raises(InputError, match="not rectified"):
        stereo(photo()[:300], moved(photo(), [[1, 0, -12], rows], (300, 512)))


@pytest.mark.parametrize(
    "pair",
    [
        (photo()[:300, :400], photo("coffee")[:300, :400]),
        *(
            (noise(shape, seed, sigma), noise(shape, seed + 7, sigma))
            for shape in ((8, 200), (20, 600), (40, 300))
            for seed, sigma in ((0, 1.2), (1, 3))
        ),
        (np.zeros((50, 60)), noise((50, 60))),
    ],
)
def test_unrelated_pairs_are_refused(pair):
    with pytest.raises(NoMatchError, match=r"unrelated|nothing in common|not rectified"):
        stereo(*pair)


@pytest.mark.parametrize("preset", ["fast", "default", "paper"])
def test_identical_blank_images_have_zero_disparity(preset):
    result = stereo(np.full((50, 60), 0.5), np.full((50, 60), 0.5), preset)
    assert not result.disparity.any() and not result.flow.any()


@pytest.mark.parametrize("shape", [(8, 200), (16, 24), (300, 20)])
def test_small_and_thin_pairs(shape):
    image = noise((shape[0], shape[1] + 2))
    assert np.median(stereo(image[:, :-2], image[:, 2:]).disparity) == pytest.approx(2, abs=0.1)


def test_a_lone_object_on_a_blank_ground():
    left = np.zeros((400, 600), np.float32)
    left[100:150, 200:250] = noise((50, 50))
    disparity = stereo(left, np.roll(left, -17, axis=1)).disparity
    assert np.median(disparity[100:150, 200:250]) == pytest.approx(17, abs=0.05)


@pytest.mark.parametrize("preset", ["default", "fast"])
@pytest.mark.parametrize("seed", range(4))
def test_a_small_near_object_is_found(seed, preset):
    left, right = shifted_pair(-12, 0, (160, 480), (10, 40))
    sample, mask = with_near_object(Sample("", left, right, np.full((160, 480), 12.0)), seed)
    errors = np.abs(stereo(sample.first, sample.second, preset).disparity - sample.truth)
    assert np.mean(errors[mask] < 1) > 0.8 and np.mean(errors < 1) > 0.97


def test_a_bent_row_error_is_measured_and_undone():
    image = noise((200, 420), sigma=1.5)
    y, x = np.indices((200, 400))
    drops = 0.9 * (x / 200 - 1) ** 2 - 0.6 * (y / 100 - 1) * (x / 200 - 1)
    result = stereo(
        image[:, :400], ndimage.map_coordinates(image, [y - drops, x + 20], mode="mirror")
    )
    assert np.abs(result.flow[5:-5, 20:, 1] - drops[5:-5, :-20]).mean() < 0.08
    assert np.abs(result.disparity - 20).mean() < 0.06


def test_the_papers_filters_index_the_right_image_as_it_was_given():
    left, right = shifted_pair(-4, 2, (64, 96))
    rows = np.indices((64, 96))[0].ravel()
    drops = stereo(left, right, "paper").filters() @ rows - rows
    assert np.median(drops) == pytest.approx(2, abs=0.1)


def test_ignored_pixels_are_no_evidence_and_have_less_confidence():
    left, right = shifted_pair(-9, 0)
    mask = np.zeros(left.shape[:2], bool)
    mask[40:100, 60:150] = True
    left[mask] = right[mask] = photo("coffee")[:160, :224][mask]
    assert np.median(stereo(left, right).disparity[mask]) < 1
    result = FilterFlow("stereo").estimate(left, right, ignore=mask)
    assert np.abs(result.disparity - 9)[mask].mean() < 0.3
    assert np.median(result.confidence[mask]) < np.quantile(result.confidence[~mask], 0.25)


def test_smoothness_is_a_factor_on_the_automatic_amount():
    rng = np.random.default_rng(0)
    pair = [view + rng.normal(0, 8, view.shape) for view in shifted_pair(-6, 0)]
    loose, usual, unset, firm = (stereo(*pair, smoothness=s).disparity for s in (0.2, 1, None, 5))
    np.testing.assert_array_equal(usual, unset)
    assert loose.std() > usual.std() > firm.std()


def test_confidence_ranks_and_states_the_errors_of_scenes_that_it_was_not_fitted_to():
    samples = [scene(seed) for seed in range(4)]
    results = [stereo(sample.first, sample.second) for sample in samples]
    found = summarise_confidence(
        measure_confidence(result.disparity, sample.truth, result.confidence)
        for result, sample in zip(results, samples, strict=True)
    )
    assert found["epe_ratio_80"] < 0.5 and found["calibration_gap"] < 0.15


@pytest.mark.parametrize("preset", ["default", "fast"])
def test_both_views(preset):
    left, right, u, _ = square_over_ground(-24, -4)
    solver = FilterFlow("stereo", preset)
    one, other = solver.estimate_both(left, right)
    np.testing.assert_array_equal(one.flow, solver.estimate(left, right).flow)
    assert np.mean(np.abs(other.disparity + np.roll(u, -24, axis=1)) > 1) < 0.015
    np.testing.assert_array_equal(other.flow[..., 0], other.disparity)
    assert other.occluded[40:110, 146:166].mean() > 0.9 and other.occluded[:, -4:].mean() > 0.9


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_the_right_view_keeps_its_own_rows(preset):
    left, right, *_ = square_over_ground(-8, -4)
    _, other = FilterFlow("stereo", preset).estimate_both(left[3:], right[:-3])
    assert np.median(other.flow[..., 1]) == pytest.approx(-3, abs=0.1)
    rows = np.flatnonzero(np.median(other.disparity[:, 100:150], axis=1) > 6)
    np.testing.assert_allclose(rows[[0, -1]], (40, 109), atol=1)


@pytest.mark.parametrize("preset", ["default", "fast"])
def test_threads_change_nothing(preset):
    pair = shifted_pair(-20.5, 0.7, (260, 300), (30, 40))
    one, many = (FilterFlow("stereo", preset, n, confidence=True).estimate(*pair) for n in (1, 5))
    for name in ("flow", "confidence", "occluded"):
        np.testing.assert_array_equal(getattr(one, name), getattr(many, name))


def test_limits_bound_the_result_and_report_what_they_exclude():
    left, right, *_ = square_over_ground(-30, -4)
    result = stereo(left, right, max_disparity=10.5)
    assert result.disparity.max() <= 10.5 and 0.05 < result.report["out_of_range_share"] < 0.25
    assert stereo(left, right, max_disparity=1e9).report["disparity_range"][1] == 239
    with pytest.raises(InputError, match="outside the range"):
        stereo(left, right, min_disparity=100, max_disparity=120)


@pytest.mark.parametrize(
    ("name", "metric", "limit"), [("middeval3", "bad_1", 8.5), ("kitti", "er", 6.8)]
)
def test_accuracy_on_real_pairs(name, metric, limit, benchmark_data):
    scores = [
        measure(
            stereo(sample.first, sample.second).disparity,
            sample.truth,
            sample.visible if name == "middeval3" else None,
        )[metric]
        for sample in islice(open_dataset(name, mode="stereo"), 8)
    ]
    assert np.mean(scores) < limit
