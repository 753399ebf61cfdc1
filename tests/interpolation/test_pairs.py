import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from flowkit import Estimate, InputError
from flowkit.interpolation.pair import interpolate
from tests.interpolation.scenes import INNER, eight_bit, view


class Known:
    """Gives these flows in turn, with neither confidence nor occlusion."""

    def __init__(self, *flows):
        self.flows = [np.broadcast_to(np.float32(flow), (96, 128, 2)).copy() for flow in flows]

    def estimate(self, first, second):
        return Estimate(self.flows.pop(0))


def rms(one, other):
    return np.sqrt(np.mean((np.float64(one) - other)[INNER] ** 2))


@pytest.mark.parametrize(("at", "preset"), [(0.5, "default"), (0.2, "default"), (0.9, "fast")])
def test_a_moving_texture_is_where_it_should_be(at, preset):
    found = interpolate(eight_bit(0), eight_bit(7, -3), at, preset=preset, threads=1)
    assert found.dtype == np.uint8
    assert rms(found, view(7 * at, -3 * at) * 255) < 0.8


@pytest.mark.parametrize(
    ("dtype", "bands", "white"),
    [("u2", (4,), 4e4), ("f4", (1,), 1), ("f8", (), -50), ("i4", (6,), 1e8)],
)
def test_every_type_and_band_is_kept(dtype, bands, white):
    def frame(x):
        image = np.dstack([view(x, seed=k) for k in range(bands[0])]) if bands else view(x)
        return (image * white).astype(dtype)

    found = interpolate(frame(0), frame(5), estimator=Known((5, 0), (-5, 0)))
    assert (found.dtype, found.shape) == (dtype, (96, 128, *bands))
    assert rms(found, frame(2.5)) < 2e-3 * abs(white)


def test_the_ends_a_still_scene_and_a_cut_are_exact():
    first, second, other = eight_bit(0), eight_bit(4), eight_bit(0, seed=5)
    assert np.array_equal(interpolate(first, second, 0), first)
    assert np.array_equal(interpolate(first, second, 1), second)
    assert np.array_equal(interpolate(first, first), first)
    assert np.array_equal(interpolate(first, other, 0.4), first)
    assert np.array_equal(interpolate(first, other, 0.6), other)


@pytest.mark.parametrize("shift", [(70, -50), (400, 0)])
def test_corners_that_neither_image_shows_are_filled(shift):
    found = interpolate(view(0), view(9), estimator=Known(shift, np.negative(shift)))
    assert found.min() >= min(view(0).min(), view(9).min())


def test_labels_move_and_gain_no_value():
    def labels(x):
        return (
            np.int32([0, 70_000_001, 3, 900])[(view(x) * 7).astype(int) % 4]
            .repeat(2, 0)
            .repeat(2, 1)[:96, :128]
        )

    found = interpolate(labels(0), labels(4), estimator=Known((8, 0), (-8, 0)))
    assert np.array_equal(found[INNER], labels(2)[INNER])


def test_missing_samples_do_not_spread():
    first, second = view(0).astype("f4"), view(6).astype("f4")
    for image, x in ((first, 0), (second, 6)):
        image[20, 30] = image[60:70, 50 + x : 60 + x] = np.nan  # A dead pixel, and a moving gap.
    found = interpolate(first, second, estimator=Known((6, 0), (-6, 0)))
    expected = np.zeros((96, 128), bool)
    expected[20, 30] = expected[60:70, 53:63] = True
    assert np.array_equal(np.isnan(found), expected)
    assert np.nanmax(np.abs(found - view(3))[INNER]) < 1e-3


@pytest.mark.parametrize("outline", [0, 1])
def test_subtitles_stay_still_and_leave_no_ghost(outline):
    def frame(x):
        picture = Image.fromarray(eight_bit(x) // 2 + 20)
        font = ImageFont.load_default(16)
        ImageDraw.Draw(picture).text(
            (35, 60), "Who is it?", 255, font, stroke_width=outline, stroke_fill=0
        )
        return np.array(picture)

    found, truth = interpolate(frame(0), frame(10), threads=1).astype(int), frame(5)
    assert np.abs(found - truth)[truth > 200].max() < 12
    assert np.abs(found - truth)[INNER].max() < 50


def test_a_small_fast_thing_passes_in_front_of_a_still_background():
    def frame(x):
        image, flow = view(0), np.zeros((96, 128, 2))
        image[40:56, x : x + 16], flow[40:56, x : x + 16, 0] = view(0, seed=1)[:16, :16], 1
        return image, flow

    (first, forward), (second, backward) = frame(30), frame(70)
    found = interpolate(first, second, estimator=Known(40 * forward, -40 * backward))
    assert np.abs(found - frame(50)[0])[43:53, 53:63].mean() < 0.04  # Lost, it is 0.25.
    assert np.abs(found - view(0))[43:53, 33:43].mean() < 0.07  # Where it was.


def test_grain_is_kept_on_request():
    rng = np.random.default_rng(0)
    first, second = (view(x) + rng.normal(0, 0.03, (96, 128)) for x in (0, 5))
    plain, kept = (interpolate(first, second, keep_grain=keep, threads=1) for keep in (False, True))
    roughness = [np.diff(image[INNER], 2).std() for image in (first, plain, kept)]
    assert roughness[1] < 0.75 * roughness[0]
    assert roughness[2] == pytest.approx(roughness[0], rel=0.15)
    assert kept.mean() == pytest.approx(first.mean(), abs=2e-3)


def test_sparse_photon_counts_keep_their_brightness():
    first, second = np.random.default_rng(0).poisson(0.5, (2, 96, 128)) * 1000
    found = interpolate(first, second, estimator=Known((0.9, 0), (-0.9, 0)), keep_grain=True)
    assert found.min() == 0
    assert found.mean() == pytest.approx((first + second).mean() / 2, rel=0.01)


@pytest.mark.parametrize(
    ("second", "at", "cause"),
    [
        (view(0), 0.5, "shape or type"),
        (eight_bit(0), 1.5, "from 0 to 1"),
        (eight_bit(0), np.nan, "at must"),
    ],
)
def test_bad_arguments_are_refused(second, at, cause):
    with pytest.raises(InputError, match=cause):
        interpolate(eight_bit(0), second, at)
