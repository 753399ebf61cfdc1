import numpy as np
import pytest

from flowkit import InputError
from flowkit.evaluation.sparse import filled

N = np.nan


def test_known_values():
    sparse = np.array([[N, N, N, N], [N, 5, N, 2], [N, N, N, N], [1, N, 4, N], [N, N, N, N]])
    expected = [[5, 5, 2, 2], [5, 5, 2, 2], [0, 0, 0, 0], [1, 1, 4, 4], [1, 1, 4, 4]]
    assert filled(sparse).tolist() == expected


def test_flow_takes_each_components_signed_minimum():
    assert filled(np.array([[(-9, 3), (N, N), (1, 2)]]))[0, 1].tolist() == [-9, 2]


@pytest.mark.parametrize("seed", range(10))
def test_against_a_plain_loop(seed):
    rng = np.random.default_rng(seed)
    flow = rng.normal(0, 9, (6, 11, 2)).astype(np.float32)
    holes = rng.random((6, 11)) < 0.7
    holes[np.arange(6), rng.integers(11, size=6)] = False
    flow[holes] = N
    expected = flow.copy()
    for y, x in zip(*np.nonzero(holes), strict=True):
        present = np.flatnonzero(~holes[y])
        ends = [*present[present < x][-1:], *present[present > x][:1]]
        expected[y, x] = flow[y, ends].min(axis=0)
    np.testing.assert_array_equal(filled(flow), expected)


def test_nothing_cannot_be_filled():
    with pytest.raises(InputError, match="every pixel"):
        filled(np.full((3, 3), N))
