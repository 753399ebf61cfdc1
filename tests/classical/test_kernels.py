"""Each kernel against a plain twin, on sizes that are not whole vectors."""

import numpy as np
import pytest
from scipy import ndimage, sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import spsolve

from flowkit.classical.matching import descriptors, patchmatch
from flowkit.classical.matching.interpolation import interpolate
from flowkit.classical.matching.reliability import Matches
from flowkit.classical.matching.superpixels import nearest_among, slic
from flowkit.classical.variational import data_term, relaxation
from flowkit.classical.variational.occlusion import occluded
from flowkit.imageops import median, planes
from flowkit.imageops.sampling import Sampler
from flowkit.imageops.tone import matched_tone
from tests.classical.scenes import noise

SHAPES = [(3, 4), (9, 16), (101, 37)]
shapes = pytest.mark.parametrize("shape", SHAPES)


def random(*shape, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32)


def along_both_axes(values, taps, origin=0):
    for axis in (1, 2):
        values = ndimage.correlate1d(values, taps, axis, mode="nearest", origin=origin)
    return values


@shapes
@pytest.mark.parametrize("sigma", [0.5, 1.35, 8])
def test_blur(shape, sigma, workers):
    image = random(2, *shape)
    expected = along_both_axes(image, planes.gaussian_taps(sigma))
    np.testing.assert_allclose(planes.blurred(image, sigma, workers), expected, atol=1e-6)


@shapes
def test_halving(shape, workers):
    image = random(3, *shape)
    expected = along_both_axes(image, np.array([1, 3, 3, 1]) / 8, -1)[:, ::2, ::2]
    np.testing.assert_allclose(planes.halved(image, workers), expected, atol=1e-6)


@shapes
def test_doubling_scales_flow_but_not_slopes(shape, workers):
    small = random(2, (shape[0] + 1) // 2, (shape[1] + 1) // 2)
    points = np.indices(shape) / 2 - 0.25
    expected = [2 * ndimage.map_coordinates(p, points, order=1, mode="nearest") for p in small]
    np.testing.assert_allclose(planes.doubled_flow(small, shape, workers), expected, atol=1e-5)
    repeated = small.repeat(2, 1).repeat(2, 2)[:, : shape[0], : shape[1]]
    np.testing.assert_array_equal(planes.doubled_slopes(small, shape, workers), repeated)


def test_closest_marked():
    marked = random(20, 31) > 0.97
    y, x = np.divmod(planes.closest_marked(marked), 31)
    steps = np.abs(np.indices(marked.shape) - [y, x]).sum(axis=0)
    assert marked[y, x].all()
    np.testing.assert_array_equal(steps, ndimage.distance_transform_cdt(~marked, "taxicab"))


@shapes
@pytest.mark.parametrize("channels", [1, 3])
def test_warp_is_catmull_rom(shape, channels, workers):
    image, flow = random(channels, *shape), 12 * random(2, *shape, seed=1) - 6
    y, x = (np.indices(shape) + flow[::-1]).clip(0, np.reshape(shape, (2, 1, 1)) - 1)

    def weights(position, size):
        taps = np.floor(position).astype(int) + np.arange(-1, 3)[:, None, None]
        d = np.abs(taps - position)
        cubic = np.where(d < 1, 1.5 * d**3 - 2.5 * d**2 + 1, -0.5 * d**3 + 2.5 * d**2 - 4 * d + 2)
        return zip(taps.clip(0, size - 1), cubic, strict=True)

    expected = sum(
        image[:, row, column] * down * across
        for row, down in weights(y, shape[0])
        for column, across in weights(x, shape[1])
    )
    np.testing.assert_allclose(Sampler(image, workers).warp(flow), expected, atol=5e-5)


def test_warp_stays_inside_for_wild_flow(workers):
    image = random(1, 5, 7)
    for value, corner in ((np.nan, 0), (-np.inf, 0), (np.inf, -1), (1e30, -1)):
        warped = Sampler(image, workers).warp(np.full((2, 5, 7), value, np.float32))
        np.testing.assert_allclose(warped, image[0, corner, corner], atol=1e-6)


@shapes
def test_median(shape, workers):
    expected = flow = random(2, *shape)
    for size in ((1, 5, 1), (1, 1, 5)):
        expected = ndimage.median_filter(expected, size, mode="nearest")
    out = np.empty_like(flow)
    median.median(flow, out, workers)
    np.testing.assert_array_equal(out, expected)


def test_weighted_median(workers):
    flow, jacobian, trust = 9 * random(2, 11, 21), random(4, 11, 21, seed=1), random(11, 21, seed=2)
    guide = 0.2 * random(3, 11, 21, seed=3)
    found = median.weighted_median(flow, jacobian, guide, trust, 2, 2, workers)
    dy, dx = 2 * np.indices((5, 5)).reshape(2, -1) - 4
    for c, y, x in np.ndindex(flow.shape):
        ys, xs = (y + dy).clip(0, 10), (x + dx).clip(0, 20)
        unlike = ((guide[:, ys, xs].T - guide[:, y, x]) ** 2).mean(axis=1) / 0.06**2
        values = flow[c, ys, xs] - jacobian[2 * c, y, x] * dx - jacobian[2 * c + 1, y, x] * dy
        weights = trust[ys, xs] / (1 + unlike) ** 2
        expected = np.quantile(values, 0.5, weights=weights, method="inverted_cdf")
        assert found[c, y, x] == pytest.approx(expected, abs=0.006)


def test_data_term_points_at_a_known_shift(workers):
    image, shift = noise((3, 40, 50), sigma=3), (0.3, -0.2)
    second = ndimage.shift(image, (0, shift[1], shift[0]), mode="nearest")
    data = np.empty((5, 40, 50), np.float32)
    data_term.linearise(image, second, np.zeros((2, 40, 50), np.float32), data, workers)
    a11, a12, a22, b1, b2 = data[:, 5:-5, 5:-5].sum(axis=(1, 2))
    np.testing.assert_allclose(
        np.linalg.solve([[a11, a12], [a12, a22]], [b1, b2]), shift, atol=0.01
    )


@shapes
def test_relaxation_reaches_the_linear_systems_solution(shape, workers):
    flow, jacobian = random(2, *shape), random(4, *shape, seed=1) - 0.5
    data = random(5, *shape, seed=2) + np.float32([2, -0.5, 2, 0, 0])[:, None, None]
    strengths = relaxation.link_strengths(random(3, *shape, seed=3), 1.0, workers)
    out = np.empty_like(flow)
    relaxation.relax(data, strengths, flow, jacobian, 70, out, workers)

    size, numbers = flow[0].size, np.arange(flow[0].size).reshape(shape)
    identity, start = sparse.eye_array(size, format="csr"), flow.reshape(2, -1)
    laplacian, right = 0.01 * identity, data[3:].reshape(2, -1) + 0.01 * start
    for axis, (own, other) in enumerate([(np.s_[:, :-1], np.s_[:, 1:]), (np.s_[:-1], np.s_[1:])]):
        difference = identity[numbers[other].ravel()] - identity[numbers[own].ravel()]
        expected = np.array([jacobian[axis + k][own].ravel() for k in (0, 2)])
        miss = ((start @ difference.T - expected) ** 2).sum(axis=0)
        weights = strengths[axis][own].ravel() / np.sqrt(miss + relaxation._QUADRATIC_BELOW**2)
        laplacian = laplacian + difference.T @ sparse.diags_array(weights) @ difference
        right = right + (weights * expected) @ difference
    a11, a12, a22 = (sparse.diags_array(plane.ravel()) for plane in data[:3])
    system = sparse.block_array([[a11 + laplacian, a12], [a12, a22 + laplacian]], format="csc")
    np.testing.assert_allclose(out.ravel(), spsolve(system, right.ravel()), atol=1e-4)


def test_patchmatch_finds_a_far_offset_and_prices_it_by_l1_distance(workers):
    image = noise((3, 140, 230))
    views = image[:, 40:, 70:].copy(), image[:, :100, :160].copy()
    levels = (
        [descriptors.describe(p, workers) for p in planes.pyramid(v, 3, workers)] for v in views
    )
    first, second, taps, _ = patchmatch.search(*levels, 3, workers)
    assert (taps.offsets[4:15, 4:25] == (70, 40)).all()

    def whole(image, y, x):
        return image.cells[y : y + 12 : 3, image.columns[x] :][:, :32].astype(int)

    for i, j in np.ndindex(taps.costs.shape):
        y, x, (u, v) = 3 * i + 1, 3 * j + 1, taps.offsets[i, j]
        assert taps.costs[i, j] == np.abs(whole(first, y, x) - whole(second, y + v, x + u)).sum()


def test_nearest_superpixels_are_dijkstras(workers):
    superpixels = slic(noise((3, 50, 70)), 6, 2, workers)
    count, (own, slot) = len(superpixels.centres), np.nonzero(superpixels.touching >= 0)
    links = superpixels.lengths[own, slot], (own, superpixels.touching[own, slot])
    wanted = random(count) > 0.5
    expected = csgraph.dijkstra(sparse.csr_array(links, shape=(count, count)))
    found, distances = nearest_among(superpixels, wanted, 9, workers)
    np.testing.assert_allclose(distances, np.sort(expected[:, wanted])[:, :9], atol=0.03)
    np.testing.assert_allclose(distances, np.take_along_axis(expected, found, 1), atol=0.03)


@pytest.mark.parametrize("width", [120, 3000])
def test_the_field_extends_an_affine_motion_past_its_matches_and_ignores_outliers(width, workers):
    def motion(x, y):
        return np.array([3 + 0.02 * x - 0.05 * y, -7 + 0.04 * x + 0.01 * y], np.float32)

    y, x = 3 * np.indices((40, width // 3)) + 1
    flow, weights = motion(x, y), (x < 90).astype(np.float32)
    flow[:, random(*x.shape) < 0.15] += 40
    superpixels = slic(np.zeros((1, 60, width // 2), np.float32), 6, 1, workers)
    field = interpolate(superpixels, Matches(flow, weights, 3), 48, 3, workers)
    y, x = 2 * np.indices((60, width // 2)) + 0.5
    misses = np.abs(2 * field.flow - motion(x, y))
    assert (misses < 0.03 + 0.0005 * x).all()
    np.testing.assert_allclose(field.jacobian[:, 30, 20], (0.02, -0.05, 0.04, 0.01), atol=1e-3)


def test_the_worse_fitting_of_two_surfaces_is_occluded(workers):
    flow, mismatches = np.zeros((2, 3, 20), np.float32), np.ones((3, 20), np.float32)
    flow[0, :, 2:6], mismatches[:, 2:6], flow[0, :, -1] = 8, 0, 1
    assert np.flatnonzero(occluded(flow, mismatches, workers)[1]).tolist() == [10, 11, 12, 13, 19]


def test_tone_undoes_a_gain_and_an_offset():
    image, points = noise((3, 30, 30)), np.indices((30, 30)).reshape(2, -1).T
    tone = matched_tone(image, 0.5 * image + 0.2, points, points)
    np.testing.assert_allclose(tone, [[2] * 3, [-0.4] * 3], atol=0.01)
