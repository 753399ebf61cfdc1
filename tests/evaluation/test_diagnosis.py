import numpy as np
import pytest

from flowkit import read_flow
from flowkit.datasets.catalog import open_dataset
from flowkit.evaluation.diagnosis import diagnose
from tests.helpers import SAMPLES, constant

TRUTH = read_flow(SAMPLES / "flow" / "flow10.flo")
GOOD = TRUTH + np.random.default_rng(0).normal(0, 0.2, TRUTH.shape)
MISTAKES = [
    (lambda flow: flow[..., ::-1], "u and v look swapped;"),
    (lambda flow: -flow, "the sign looks flipped"),
    (lambda flow: flow * (1, -1), "sign of v looks flipped"),
    (lambda flow: flow * (-1, 1), "sign of u looks flipped"),
    (lambda flow: flow[::-1], "rows look flipped, top"),
    (lambda flow: flow[::-1] * (1, -1), "rows look flipped, and"),
    (lambda flow: flow / 2, "the values look 0.5"),
    (lambda flow: flow * (0.25, 2), "u and v look 0.249 and 2 times"),
]


@pytest.mark.parametrize(("mistake", "verdict"), MISTAKES)
def test_each_slip_is_named(mistake, verdict):
    assert verdict in diagnose(mistake(GOOD), TRUTH)


def test_negative_disparity_is_named():
    assert "not disparity" in diagnose(-np.abs(GOOD[..., 0]), np.abs(TRUTH[..., 0]))


def test_other_errors_get_no_excuse():
    noise = np.random.default_rng(1).normal(0, 9, TRUTH.shape)
    for prediction in (TRUTH, GOOD, 0 * TRUTH, noise, TRUTH + noise, TRUTH + 20):
        assert diagnose(prediction, TRUTH) is None
    assert diagnose(constant(3, 4), constant(0, 0)) is None


def test_on_a_real_estimate(benchmark_data):
    found, truth = (read_flow(benchmark_data / f"kitti-devkit/flow_{n}.png") for n in ("est", "gt"))
    assert diagnose(found, truth) is None
    assert "swapped" in diagnose(found[..., ::-1], truth)
    assert "sign looks flipped" in diagnose(-found, truth)
    assert all(diagnose(0 * one.truth + 1, one.truth) is None for one in open_dataset("kitti"))
