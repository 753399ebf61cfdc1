import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from flowkit import InputError
from flowkit.core import fields
from flowkit.evaluation.metrics import measure
from tests.helpers import constant


@pytest.mark.parametrize("shape", [(9, 14), (9, 14, 3), (1, 1, 2)])
@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_warping_agrees_with_scipy_across_blocks(monkeypatch, shape, dtype):
    monkeypatch.setattr(fields, "_BLOCK_PIXELS", 30)
    rng = np.random.default_rng(0)
    image = rng.integers(0, 256, shape).astype(dtype)
    flow = rng.normal(0, 2, (11, 12, 2)).astype(np.float32)
    flow[0, 0], flow[3, 3] = 0.25, np.nan
    y, x = np.mgrid[:11, :12] + np.moveaxis(np.nan_to_num(flow, nan=-99), 2, 0)[::-1]
    due = (np.abs(x - (shape[1] - 1) / 2) <= shape[1] / 2) & (
        np.abs(y - (shape[0] - 1) / 2) <= shape[0] / 2
    )
    planes = np.moveaxis(np.atleast_3d(image), 2, 0).astype(float)
    expected = np.dstack(
        [map_coordinates(one, (y, x), order=1, mode="nearest") * due for one in planes]
    )
    warped, inside = fields.warp_bilinear(image, flow)
    np.testing.assert_array_equal(inside, due)
    np.testing.assert_allclose(np.atleast_3d(warped), expected, atol=1e-3)


def test_metrics_do_not_depend_on_the_blocks(monkeypatch):
    rng = np.random.default_rng(0)
    found, truth = rng.normal(0, 9, (2, 11, 12, 2))
    truth[:4], where = np.nan, rng.random((11, 12)) < 0.5
    whole = measure(found, truth, where)
    monkeypatch.setattr(fields, "_BLOCK_PIXELS", 30)
    assert measure(found, truth, where).sums == pytest.approx(whole.sums)


def test_lengths_and_holes_of_any_layout():
    flow = np.asfortranarray(constant(3, -4, (2, 3)))
    flow[0, 1, 1] = np.inf
    assert fields.known(flow).tolist() == [[True, False, True], [True] * 3]
    assert fields.magnitude(flow[1] * 1e30) == pytest.approx([5e30] * 3)
    assert fields.magnitude(np.array([3, 4])) == 5


def test_only_flow_that_keeps_to_its_rows_is_disparity():
    assert (fields.as_disparity(constant(-7, 1.5)) == 7).all()
    with pytest.raises(InputError, match="leaves its rows"):
        fields.as_disparity(constant(-7, 9))
