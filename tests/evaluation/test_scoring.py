import numpy as np
import pytest

from flowkit import InputError
from flowkit.evaluation.scoring import Case, score
from tests.helpers import constant, texture


def by_column(*values):
    """Flow whose u is constant in each of several equal bands."""
    flow = constant(0, 0)
    flow[..., 0] = np.repeat(values, 32 // len(values))
    return flow


def figures(result, *regions):
    return [(result.regions[name].pixels, result.regions[name]["epe"]) for name in regions]


def test_speed_bands_include_their_lower_bound():
    truth = by_column(0, 9.5, 10, 40)
    result = score(Case("a", truth + by_column(1, 3, 5, 7), truth))
    bands = figures(result, "speed_0_10", "speed_10_40", "speed_40_up")
    assert bands == [(384, 2), (192, 5), (192, 7)]


def test_visible_pixels_are_scored_against_their_own_truth():
    noc = by_column(0.5, np.nan) + by_column(0, np.nan)[..., ::-1]
    visible = np.isfinite(noc[..., 0])
    case = Case("a", by_column(1, 8), constant(0, 0), visible=visible, visible_truth=noc)
    assert figures(score(case), "visible", "occluded") == [(384, 0.5), (384, 8)]


def test_brightness_quartiles_leave_out_occluded_pixels():
    first = np.zeros((24, 32), np.uint8)
    second = np.tile(np.repeat(np.array([200, 10, 90, 40], np.uint8), 8), (24, 1))
    prediction, visible = by_column(4, 1, 3, 2), np.ones((24, 32), bool)
    prediction[:4], visible[:4] = 99, False
    result = score(Case("a", prediction, constant(0, 0), (first, second), visible))
    quartiles = figures(result, *(f"brightness_q{n}" for n in (1, 2, 3, 4)))
    assert quartiles == [(160, 1), (160, 2), (160, 3), (160, 4)]


@pytest.mark.parametrize("store", [lambda image: image, lambda image: image * np.uint16(4) + 900])
def test_the_warp_residual_however_the_images_are_stored(store):
    first, second = texture(), texture(3)
    tally = score(Case("a", constant(3, 0), images=(store(first), store(second)))).whole
    assert (tally.pixels, tally["residual"]) == (24 * 29, 0)
    still = np.abs(first.astype(int) - second)[:, :29].mean()
    assert tally["zero_residual"] == pytest.approx(still, rel=0.01)


def test_flow_that_leaves_the_image_has_no_residual():
    with pytest.raises(InputError, match="outside"):
        score(Case("a", constant(99, 0), images=(texture(), texture())))
