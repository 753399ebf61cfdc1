import numpy as np
import pytest
from skimage.transform import ProjectiveTransform

from flowkit.imageops.geometry import fitted_matrix, matrix_flow

AFFINE = np.array([[1.1, 0.2, -7], [-0.1, 0.9, 4], [0, 0, 1]])
HOMOGRAPHY = np.array([[1.1, 0.2, -7], [-0.1, 0.9, 4], [1e-3, -2e-3, 1]])


@pytest.mark.parametrize("matrix", [AFFINE, HOMOGRAPHY])
def test_flow_of_a_matrix(matrix, workers):
    points = np.indices((37, 53))[::-1].reshape(2, -1).T
    expected = (ProjectiveTransform(matrix)(points) - points).T.reshape(2, 37, 53)
    np.testing.assert_allclose(matrix_flow(matrix, (37, 53), workers), expected, atol=1e-5)


def test_flow_is_finite_beyond_the_horizon():
    assert np.isfinite(matrix_flow(HOMOGRAPHY, (900, 20))).all()


@pytest.mark.parametrize("matrix", [AFFINE, HOMOGRAPHY])
def test_a_fit_leaves_out_holes_and_a_moving_object(matrix):
    flow = matrix_flow(matrix, (90, 128))
    flow[:, :20], flow[:, 40:70, 30:80] = np.nan, 25
    found = fitted_matrix(flow, projective=matrix is HOMOGRAPHY)
    np.testing.assert_allclose(found / found[2, 2], matrix, atol=1e-3)


def test_one_known_pixel_gives_a_shift():
    flow = np.full((2, 9, 9), np.nan)
    flow[:, 3, 4] = 5, -2
    np.testing.assert_allclose(fitted_matrix(flow), [[1, 0, 5], [0, 1, -2], [0, 0, 1]], atol=1e-9)
