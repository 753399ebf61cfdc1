"""Each kind of misleading pair, on seeds that the solver was not developed on."""

import numpy as np
import pytest
from scipy import ndimage

from benchmarks.hard_pairs import KINDS, hard_pair, outcome
from flowkit import FilterFlow
from flowkit.core.normalisation.extremes import hot_pixels
from tests.classical.scenes import errors, noise, shifted_pair


@pytest.mark.parametrize(
    ("kind", "mode"), [(kind, mode) for kind, (_, modes, _) in KINDS.items() for mode in modes]
)
def test_each_kind_comes_out_right(kind, mode):
    solver = FilterFlow(mode, threads=1)
    wrong = [s for s in range(500, 504) if not outcome(hard_pair(kind, s, mode), solver, mode)[0]]
    assert not wrong


def test_an_object_that_is_seen_only_once_has_no_confidence():
    first, second = shifted_pair(2, 1)
    first[70:94, 100:124] = 255 * noise((24, 24))[..., None] * (0.2, 1, 0.2)
    confidence = FilterFlow().estimate(first, second).confidence
    assert np.median(confidence[70:94, 100:124]) < 0.2 and np.median(confidence) > 0.9


@pytest.mark.parametrize("shift", [0.1, 0.25, 0.8])
def test_speckle_is_not_drawn_toward_half_pixels(shift):
    first = noise((160, 160), sigma=0.8)
    second = np.fft.ifft2(ndimage.fourier_shift(np.fft.fft2(first), (0, shift))).real
    flow = FilterFlow().estimate(first, np.float32(second)).flow[20:-20, 20:-20]
    assert errors(flow.mean(axis=(0, 1)), (shift, 0)) < 0.005


def test_hot_and_dead_pixels_are_those_that_stay_and_do_not_spread():
    one, other = np.random.default_rng(0).normal(0.5, 0.002, (2, 20, 30))
    for plane in one, other:
        plane[5, 7], plane[12, 20] = 0.9, 0.1
        plane[14:17, 4:7] += 0.4 * np.outer([0.4, 1, 0.4], [0.4, 1, 0.4])  # A star.
    one[3, 25] = 1  # A cosmic ray.
    assert hot_pixels(one, other, 0.02).tolist() == [5 * 30 + 7, 12 * 30 + 20]
