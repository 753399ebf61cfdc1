"""Affine mode's kernels, against plain NumPy."""

import numpy as np
import pytest
from skimage.transform import ProjectiveTransform

from benchmarks.warps import about_centre
from flowkit.classical.affine.blocks import LARGE, SMALL, compare_blocks
from flowkit.classical.affine.motions import PARAMETERS, increment, jacobian
from flowkit.imageops.warping import warped
from tests.classical.scenes import noise


def plain_bicubic(image, matrix, shape):
    """Keys' kernel with a repeated edge, and the mask of pixels that land inside."""
    places = ProjectiveTransform(matrix)(np.indices(shape)[::-1].reshape(2, -1).T)[:, ::-1]
    sizes = np.array(image.shape)
    inside = ((places >= -0.5) & (places <= sizes - 0.5)).all(axis=1)
    places = places.clip(0, sizes - 1)[..., None]
    taps = np.floor(places).astype(int) + np.arange(-1, 3)
    t = np.abs(places - taps)
    weights = np.where(t <= 1, 1.5 * t**3 - 2.5 * t**2 + 1, -0.5 * t**3 + 2.5 * t**2 - 4 * t + 2)
    taps = taps.clip(0, sizes[:, None] - 1)
    values = image[taps[:, 0, :, None], taps[:, 1, None, :]]
    summed = np.einsum("nij,ni,nj->n", values, weights[:, 0], weights[:, 1])
    return summed.reshape(shape), inside.reshape(shape)


@pytest.mark.parametrize("size", [(3, 2), (9, 13), (70, 45)])
@pytest.mark.parametrize(("degrees", "zoom", "tilt"), [(0, 1, 0), (2, 1.02, 0), (130, 0.7, 2e-3)])
def test_warp(size, degrees, zoom, tilt, workers):
    image, shape = noise(size), (size[0] + 3, size[1] + 5)
    matrix = about_centre(size, degrees, zoom, (0.3, -0.8)) @ [[1, 0, 0], [0, 1, 0], [tilt, 0, 1]]
    expected, inside = plain_bicubic(image, matrix, shape)
    np.testing.assert_allclose(warped(image, matrix, workers, shape, None), expected, atol=1e-4)
    filled = warped(image, matrix, workers, shape, np.nan)
    np.testing.assert_allclose(filled, np.where(inside, expected, np.nan), atol=1e-4)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int16, np.int32, np.float64])
def test_a_warp_keeps_type_and_channels_and_clips_its_overshoot(dtype, workers):
    limits = (0, 1) if dtype is np.float64 else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    image = np.where(noise((2, 30, 40)) > 0.5, *limits).astype(dtype).transpose(1, 2, 0)
    matrix = about_centre(image.shape, 5, 1, (0.5, 0))
    result = warped(image, matrix, workers, fill=None)
    expected = plain_bicubic(image[..., 1].astype(float), matrix, (30, 40))[0]
    if dtype is not np.float64:
        expected = np.rint(expected.clip(*limits))
    assert result.dtype == dtype and result.shape == image.shape
    np.testing.assert_allclose(
        result[..., 1], expected, atol=1e-4 * (limits[1] - limits[0]) + (dtype is np.uint8)
    )


def test_a_shift_by_whole_pixels_copies_them_exactly(workers):
    image = noise((20, 40)) * 65535
    result = warped(image, np.array([[1, 0, 3], [0, 1, 2]]), workers)
    np.testing.assert_array_equal(result[:-2, :-3], image[2:, 3:])


@pytest.mark.parametrize("side", [SMALL, LARGE])
def test_a_block_is_compared_without_its_gain_offset_and_slope(side, workers):
    first, other = noise((50, 70)), noise((50, 70), seed=1)
    second = np.float32(0.5 * first + 0.2 * other + 0.01 * np.arange(70) + 3)
    first[8, 9] = np.nan
    block = compare_blocks(first, second, np.eye(3), side, 1000, workers)[0]

    window = (slice(2, 2 + side),) * 2
    columns = [
        one[window] for image in (first, second) for one in (image, *np.gradient(image)[::-1])
    ]
    used = np.isfinite(columns).all(axis=0)
    y, x = np.array(np.nonzero(used)) + 2
    design, values = np.column_stack([x, y, x * 0 + 1]), np.float64(columns)[:, used].T
    f, w = np.split((values - design @ np.linalg.lstsq(design, values)[0]).T, 2)
    f, w = f / f[0].std(), w / w[0].std()
    gradient, mean = (f[1:] + w[1:]) / 2, f[0] + w[0]
    free = gradient - np.outer(gradient @ mean / (mean @ mean), mean)
    expected = [x.mean(), y.mean(), (f[0] * w[0]).mean(), *(free @ free.T).flat[[0, 1, 3]]]
    expected += list(gradient @ (f[0] - w[0]))
    names = ["x", "y", "correlation", "xx", "xy", "yy", "descent_x", "descent_y"]
    np.testing.assert_allclose([block[name] for name in names], expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("count", PARAMETERS.values())
def test_the_jacobian_is_the_slope_of_an_increment(count):
    rng = np.random.default_rng(0)
    points, step = rng.uniform(-1, 1, (5, 2)), rng.normal(0, 1e-6, count)
    moved = ProjectiveTransform(increment(step))(points) - points
    np.testing.assert_allclose(step @ jacobian(points.T, count), moved, atol=1e-10)
