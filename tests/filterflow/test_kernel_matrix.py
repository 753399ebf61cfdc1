"""Defocus and lighting, on pairs that SciPy made."""

import numpy as np
import pytest
from scipy import ndimage

from flowkit import FilterFlow, read_flow
from flowkit.filterflow.model.kernel_matrix import KernelMatrix
from flowkit.imageops.workers import Workers
from tests.classical.scenes import errors, noise, photo
from tests.helpers import save

SHAPE = 96, 128
INNER = np.s_[8:-8, 8:-8]
RAMP = np.linspace(0, 1, SHAPE[1]) + np.zeros((SHAPE[0], 1))
SHADOW = (0.8 + 0.3 * RAMP) * np.where(np.hypot(*(np.indices(SHAPE) - 50)) < 25, 0.5, 1)


def pair(motion, sigma=0.0, gain=1.0):
    """The first image blurred by σ, or the second by −σ; times the gain; moved; with noise."""
    sharp, rng = photo("gravel")[100:196, 100:228] * 0.7 + 20, np.random.default_rng(0)
    bank = np.array([ndimage.gaussian_filter(sharp, k / 20) for k in range(61)])
    first, second = (
        np.take_along_axis(bank, np.rint(20 * np.maximum(side, 0 * RAMP)).astype(int)[None], 0)[0]
        for side in (-sigma, sigma)
    )
    second = ndimage.shift(second * gain, motion[::-1], order=5, mode="reflect")
    return [np.uint8(np.rint(one + rng.normal(0, 1, SHAPE))) for one in (first, second)]


@pytest.mark.parametrize("sigma", [3 * RAMP, 1 + 1.5 * (RAMP > 0.5), 5 * RAMP - 2.5, 0 * RAMP])
def test_defocus_finds_signed_blur_and_motion(sigma):
    result = FilterFlow("defocus", threads=1).estimate(*pair((2.5, -1.3), sigma))
    assert result.blur.dtype == np.float32 and result.gain is None
    assert abs(result.blur - sigma)[INNER].mean() < 0.08
    assert errors(result.flow, (2.5, -1.3))[INNER].mean() < 0.1


@pytest.mark.parametrize("mode", ["flow", "stereo", "defocus"])
def test_lighting_finds_a_sharp_shadow(mode):
    sigma = (1 + RAMP) * (mode == "defocus")
    result = FilterFlow(mode, threads=1, lighting=True).estimate(*pair((-3.4, 0), sigma, SHADOW))
    assert abs(result.gain - SHADOW)[INNER].mean() < 0.015
    assert errors(result.flow, (-3.4, 0))[INNER].mean() < 0.1
    if mode == "stereo":
        np.testing.assert_array_equal(result.disparity, -result.flow[..., 0])


def test_the_right_views_disparity_keeps_its_sign():
    views = FilterFlow("stereo", threads=1, lighting=True).estimate_both(*pair((-3.4, 0), gain=0.8))
    for view, gain in zip(views, (0.8, 1.25), strict=True):
        assert np.median(view.disparity) == pytest.approx(3.4, abs=0.05)
        assert np.median(view.gain) == pytest.approx(gain, abs=0.01)


def test_a_large_photo_is_solved_at_a_reduced_size(monkeypatch):
    monkeypatch.setattr("flowkit.filterflow.applications.reduction.MOST_PIXELS", 5000)
    result = FilterFlow("defocus", threads=1, lighting=True).estimate(*pair((2.5, -1.3), -2.0, 0.7))
    assert result.blur.shape == result.gain.shape == SHAPE
    assert abs(result.blur + 2)[INNER].mean() < 0.08 and abs(result.gain - 0.7)[INNER].mean() < 0.01
    assert errors(result.flow, (2.5, -1.3))[INNER].mean() < 0.15


def test_the_gain_is_of_stored_values_whatever_their_range_and_holes():
    first, second = (one * 40.0 + 3000 for one in pair((1.5, 0.5)))
    second, first[30:45, 40:70] = second / 12, np.nan
    result = FilterFlow(threads=1, lighting=True).estimate(first, second)
    for part in (INNER, np.s_[30:45, 40:70]):
        assert abs(12 * result.gain[part] - 1).mean() < 0.005


@pytest.mark.parametrize("value", [0, 128])
def test_blank_images_have_no_blur_and_a_gain_of_one(value):
    blank = np.full((24, 32), value, np.uint8)
    result = FilterFlow("defocus", lighting=True).estimate(blank, blank)
    np.testing.assert_allclose([result.blur, result.gain - 1], 0, atol=0.01)


def test_the_effects_are_the_residuals_derivatives():
    first, visible = noise((3, 20, 24)) + np.float32(0.5), np.ones((20, 24), np.float32)
    kernels = KernelMatrix(first, ["log_gain", "blur"], 8.0, "features", Workers(1))
    maps = np.full((20, 24, 2), (-0.3, 1.0), np.float32)
    warped = np.float32(np.exp(-0.3) * ndimage.gaussian_filter(first, 1, axes=(1, 2)))
    one, other, _, effects = kernels.linearised(warped, maps, visible)
    for p, step in enumerate(np.eye(2, dtype=np.float32) * 0.01):
        changed, same, *_ = kernels.linearised(warped, maps + step, visible)
        measured = np.moveaxis(one - changed * other.mean() / same.mean(), 0, 2)[6:-6, 6:-6] / 0.01
        stated = effects[6:-6, 6:-6, p]
        assert abs(measured - stated).max() < 0.03 * abs(stated).max()


def test_the_command_writes_both_maps(cli, tmp_path):
    first, second = pair((1, 1), 2.0, 0.7)
    images = save(tmp_path / "a.png", first), save(tmp_path / "b.png", second)
    outcome = cli("filterflow", *images, "--mode", "defocus", "--lighting", "gain.npy")
    assert outcome.code == 0, outcome.err
    assert np.median(np.load("a_blur.npy")) == pytest.approx(2, abs=0.05)
    assert np.median(np.load("gain.npy")) == pytest.approx(0.7, abs=0.01)
    assert cli("filterflow", *images, "--mode", "defocus", "-o", "a.flo").code == 0
    assert np.median(errors(read_flow("a.flo"), (1, 1))) < 0.1


def test_stereo_filters_index_the_given_right_image():
    left, right = pair((-4.3, 2.0))
    filters = FilterFlow("stereo", "paper", 1).estimate(left, right).filters()
    assert np.median(abs((filters @ right.ravel()).reshape(SHAPE) - left)[INNER]) < 3
