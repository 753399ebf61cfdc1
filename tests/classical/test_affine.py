from itertools import pairwise

import numpy as np
import pytest
from scipy import ndimage
from skimage import transform

from benchmarks.hard_warps import KINDS, hard_pair
from benchmarks.warps import (
    WarpedPair,
    about_centre,
    grey_photo,
    least_affine_distance,
    mean_distance,
    oxford_pairs,
)
from flowkit import FilterFlow, InputError
from flowkit.classical.settings import MOTIONS
from flowkit.core.errors import NoMatchError
from tests.classical.scenes import moved, noise, photo


def about_centres(degrees, zoom, first_shape, second_shape, shear=0.05):
    turn = zoom * np.exp(1j * np.radians(degrees))
    linear = np.array([[turn.real, -turn.imag], [turn.imag, turn.real]]) @ [[1, shear], [0, 1]]
    first_centre, second_centre = (np.array(s[1::-1]) / 2 for s in (first_shape, second_shape))
    return np.column_stack([linear, second_centre - linear @ first_centre + (9.3, -6.1)])


def corner_error(found, matrix, shape):
    corners = np.array([[0, shape[1]] * 2, [0, 0, shape[0], shape[0]], [1] * 4])
    return np.hypot(*((found - matrix) @ corners)).max()


def align(first, second, preset="default", init=None, motion=None, ignore=None):
    return FilterFlow("affine", preset, motion=motion).estimate(first, second, init, ignore=ignore)


@pytest.mark.parametrize(("degrees", "zoom"), [(0, 1), (37, 0.5), (90, 2), (180, 1.2), (-115, 0.7)])
def test_any_turn_and_zoom_between_different_sizes(degrees, zoom):
    first = photo("chelsea")
    matrix = about_centres(degrees, zoom, first.shape, (380, 330))
    result = align(first, moved(first, matrix, (380, 330)))
    assert corner_error(result.affine, matrix, first.shape) < 0.1
    assert result.report["inlier_share"] > 0.8 and result.report["residual"] < 0.3
    np.testing.assert_allclose(result.flow[20, 70], matrix @ (70, 20, 1) - (70, 20), atol=0.1)
    assert not result.occluded[150, 225]
    assert result.occluded[0, 0] == (not (0 < matrix[0, 2] < 329 and 0 < matrix[1, 2] < 379))


@pytest.mark.parametrize(("preset", "limit"), [("default", 0.2), ("fast", 0.4), ("paper", 0.4)])
def test_exposure_blur_and_noise(preset, limit):
    first = photo()[:320, 60:460]
    matrix = about_centres(20, 0.9, first.shape, first.shape)
    second = ndimage.gaussian_filter(moved(first, matrix) / 255, (1.5, 1.5, 0))
    second = 0.6 * second**1.4 + np.random.default_rng(0).normal(0, 0.01, second.shape)
    assert corner_error(align(first / 255, second, preset).affine, matrix, first.shape) < limit


@pytest.mark.parametrize("slip", [2, 25])
def test_a_bold_moving_foreground_is_left_out(slip):
    first = photo("chelsea").copy()
    matrix = about_centres(10, 1, first.shape, first.shape)
    second, mask = moved(first, matrix), np.zeros(first.shape[:2], np.uint8)
    first[70:230, 120:330], mask[70:230, 120:330] = 255 * (noise((160, 210))[..., None] > 0.5), 255
    own = matrix + np.array([[0, 0, slip], [0, 0, 0]])
    covered = moved(mask, own) > 127
    second[covered] = moved(first, own)[covered]
    result = align(first, second)
    assert corner_error(result.affine, matrix, first.shape) < 0.1
    assert 0.5 < result.report["inlier_share"] < 0.85


def test_a_small_template_is_found_in_a_large_image():
    result = align(photo()[60:160, 170:290], photo())
    np.testing.assert_allclose(result.affine, [[1, 0, 170], [0, 1, 60]], atol=0.01)


@pytest.mark.parametrize("side", [48, 64])
def test_small_images(side):
    image = noise((side + 2, side + 1), sigma=2)
    np.testing.assert_allclose(align(image[2:, 1:], image[:-2, :-1]).affine[:, 2], (1, 2), atol=0.1)


def test_a_guess_decides_between_repeats_of_a_pattern():
    first = np.tile(noise((32, 32), sigma=2), (6, 8))
    second = np.roll(first, 3, axis=1)
    assert align(first, second).affine[0, 2] == pytest.approx(3, abs=0.01)
    guess = np.array([[1, 0, 34], [0, 1, 0]])
    assert align(first, second, init=guess).affine[0, 2] == pytest.approx(35, abs=0.01)


STRIPES = np.tile(noise((1, 300)), (200, 1))


@pytest.mark.parametrize(
    "pair",
    [
        (photo(), photo("coffee")),
        (photo("clock"), photo("moon")),
        (noise((200, 200), 1, 6), noise((200, 200), 2, 6)),
        (photo(), np.zeros_like(photo())),
        (np.ones((8, 8)), photo()),
        (STRIPES, np.roll(STRIPES, 2, axis=1)),
    ],
)
def test_unrelated_or_undetermined_images_are_refused(pair):
    with pytest.raises(NoMatchError, match="no affine map aligns"):
        align(*pair)


def test_noise_on_a_blank_has_not_moved():
    first, second = np.random.default_rng(0).normal(128, 4, (2, 200, 300)).astype(np.uint8)
    np.testing.assert_array_equal(align(first, second).matrix, np.eye(3))
    second[90:96, 100:106] += 20
    with pytest.raises(NoMatchError):
        align(first, second)


def test_identical_blank_images_have_not_moved():
    np.testing.assert_array_equal(align(np.ones((99, 99)), np.ones((99, 99))).matrix, np.eye(3))


@pytest.mark.parametrize("seed", range(100, 104))
@pytest.mark.parametrize("kind", KINDS)
def test_each_misleading_kind_comes_out_right(kind, seed):
    pair = hard_pair(kind, seed)
    assert mean_distance(align(pair.first, pair.second).matrix, pair) < 0.3


def test_a_fine_grid_in_a_large_image_takes_the_shortest_motion():
    y, x = np.ogrid[:700, :900]
    first, second = (1.0 * (((x - u) % 9 > 0) & ((y - v) % 9 > 0)) for u, v in ((0, 0), (3, -2)))
    np.testing.assert_allclose(align(first, second).affine, [[1, 0, 3], [0, 1, -2]], atol=0.01)


def test_an_ignored_majority_does_not_count():
    first, second = noise((200, 300)), np.roll(noise((200, 300)), 4, axis=1)
    second[:, :90] = np.roll(first, -3, axis=0)[:, :90]
    mask = np.broadcast_to(np.arange(300) >= 90, first.shape)
    np.testing.assert_allclose(align(first, second).affine[:, 2], (4, 0), atol=0.02)
    np.testing.assert_allclose(align(first, second, ignore=mask).affine[:, 2], (0, -3), atol=0.02)


def pair_moved_by(motion):
    """A pair that needs all of the family's freedom."""
    first, rank = grey_photo("astronaut")[100:388, 60:444], MOTIONS.index(motion)
    truth = about_centre(first.shape, 12 * (rank > 0), 1.15 if rank > 1 else 1, (7.3, -4.6))
    truth = truth @ [[1, 0.1 * (rank > 2), 0], [0, 1, 0], [5e-4 * (rank > 3), 0, 1]]
    return WarpedPair(motion, first, transform.warp(first, np.linalg.inv(truth), order=3), truth)


@pytest.mark.parametrize("motion", MOTIONS)
def test_each_family_is_found_and_kept_to(motion):
    pair = pair_moved_by(motion)
    result = align(pair.first, pair.second, motion=motion)
    assert mean_distance(result.matrix, pair) < 0.02
    (a, b, _), (c, d, _), last = result.matrix
    assert last[2] == 1 and (result.affine is None) == (motion == "homography") == last[:2].any()
    if motion == "translation":
        assert (a, b, c, d) == (1, 0, 0, 1)
    if motion in ("rigid", "similarity"):
        assert (a, b) == pytest.approx((d, -c), abs=1e-12)
    if motion == "rigid":
        assert np.hypot(a, b) == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize(("asked", "needed"), [*pairwise(MOTIONS), ("translation", "affine")])
def test_a_family_that_does_not_fit_names_the_simplest_that_does(asked, needed):
    pair = pair_moved_by(needed)
    with pytest.raises(NoMatchError, match=f"no {asked}.* fits .* Set motion to {needed},"):
        align(pair.first, pair.second, motion=asked)


def test_layers_at_different_depths_are_no_misfit():
    first = noise((240, 320))
    second = np.vstack(
        [
            np.roll(rows, u, 1)
            for rows, u in zip(np.split(first, [110, 180]), (3, 9, 16), strict=True)
        ]
    )
    np.testing.assert_allclose(align(first, second).affine, [[1, 0, 3], [0, 1, 0]], atol=0.02)


def test_the_paper_preset_is_affine_only():
    with pytest.raises(InputError, match="motion cannot be rigid"):
        align(photo(), photo(), "paper", motion="rigid")


def test_threads_do_not_change_the_matrix():
    pair = pair_moved_by("homography")
    one, many = (FilterFlow("affine", threads=n, motion="homography") for n in (1, 3))
    matrices = (solver.estimate(pair.first, pair.second).matrix for solver in (one, many))
    np.testing.assert_array_equal(*matrices)


def test_oxford_pairs_are_near_their_homographies(benchmark_data):
    pairs = list(oxford_pairs(benchmark_data))
    if not pairs:
        pytest.skip("FLOWKIT_DATA has no oxford-affine folder")
    for pair in pairs:
        if pair.name.startswith("graf"):
            with pytest.raises(NoMatchError, match="Set motion to homography"):
                align(pair.first, pair.second)
            assert (
                mean_distance(align(pair.first, pair.second, motion="homography").matrix, pair)
                < 0.5
            )
        else:
            distance = mean_distance(align(pair.first, pair.second).matrix, pair)
            assert distance < least_affine_distance(pair) + 0.6
