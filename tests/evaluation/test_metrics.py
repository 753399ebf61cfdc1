import math

import numpy as np
import pytest

from flowkit import InputError, read_flow
from flowkit.evaluation.metrics import average, measure


def row(*vectors):
    return np.array([vectors], np.float32)


def test_known_values():
    truth = row((0, 0), (100, 0), (100, 0), (0, 0), (np.nan, np.nan))
    found = row((3, 4), (104, 0), (106, 0), (3, 0), (np.nan, np.nan))
    tally = measure(found, truth)
    assert tally.pixels == 4
    assert tally["epe"] == pytest.approx((5 + 4 + 6 + 3) / 4)
    assert tally["er"] == 50  # 4 px is within 5% of 100, and exactly 3 px is not over 3.
    assert (tally["bad_2"], tally["bad_4"]) == (100, 50)


def test_against_the_definitions_pixel_by_pixel():
    rng = np.random.default_rng(0)
    truth = rng.normal(0, 40, (7, 9, 2)).astype(np.float32)
    found = (truth + rng.normal(0, 2.5, truth.shape)).astype(np.float32)
    where = rng.random((7, 9)) < 0.6
    rows = []
    for one, true in zip(found[where].tolist(), truth[where].tolist(), strict=True):
        error = math.dist(one, true)
        cosine = (np.dot(one, true) + 1) / math.hypot(*one, 1) / math.hypot(*true, 1)
        outlier = error > max(3, math.hypot(*true) / 20)
        bad = [100 * (error > limit) for limit in (0.5, 1, 2, 4)]
        rows.append([error, 100 * outlier, math.degrees(math.acos(cosine)), *bad])
    means = measure(found, truth, where).means()
    assert list(means.values()) == pytest.approx(np.mean(rows, axis=0))


def test_disparity_has_no_angle():
    means = measure(row(10, 14), row(11, 10)).means()
    assert means == {"epe": 2.5, "er": 50, "bad_0.5": 100, "bad_1": 50, "bad_2": 50, "bad_4": 0}


def test_the_two_averages():
    tallies = [measure(row(1), row(0)), measure(row(5, 5, 5), row(0, 0, 0))]
    assert average(tallies)["epe"] == 3
    assert average(tallies, "pooled")["epe"] == 4


@pytest.mark.parametrize(
    ("found", "truth", "cause"),
    [
        (row(np.nan, 1), row(1, 1), "unknown or NaN at 1 of the 2"),
        (row(np.inf, 1), row(1, 1), "unknown or NaN"),
        (row(1), row(np.nan), "no valid pixel"),
        (row(1), row(1, 1), "1×1 and the truth 2×1"),
        (row((1, 1)), row(1), "is flow, the truth disparity"),
    ],
)
def test_unscorable_fields_are_refused(found, truth, cause):
    with pytest.raises(InputError, match=cause):
        measure(found, truth)


def test_the_kitti_devkit_figures(benchmark_data):
    devkit = benchmark_data / "kitti-devkit"
    tally = measure(read_flow(devkit / "flow_est.png"), read_flow(devkit / "flow_gt.png"))
    assert tally.pixels == 111_326
    assert tally["epe"] == pytest.approx(12.2007, abs=1e-4)
    assert tally["er"] == pytest.approx(20.688, abs=1e-3)
