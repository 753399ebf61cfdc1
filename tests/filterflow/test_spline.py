from functools import cache, partial

import numpy as np
import pytest
from scipy.interpolate import BSpline

from benchmarks.measure_scenes import affine, speckle, wave
from flowkit import InputError
from flowkit.filterflow.model import (
    Bending,
    Data,
    Divergence,
    Lighting,
    Model,
    Prior,
    Smoothness,
    SplineBasis,
    Variance,
)
from flowkit.filterflow.model.spline.basis import NodeGrid
from flowkit.filterflow.model.spline.stiffness import on_differences
from flowkit.filterflow.model.spline.system import banded, product, solved


@cache
def shifted():
    return speckle(affine(shift=(1.3, -0.6)), (80, 96))


def fitted(scene, *terms, **options):
    model = Model([Data(), *terms], basis=SplineBasis(), epochs=8)
    return model.estimate(scene.first, scene.second, scene.flow + 0.3, threads=1, **options)


def test_the_basis_is_scipys():
    grid = NodeGrid((13, 22), 4)
    nodes = np.random.default_rng(0).normal(size=(1, *grid.nodes))
    down, across = (
        BSpline((np.arange(count + 4) - 3.5) * 4 - 0.5, np.eye(count), 3) for count in grid.nodes
    )
    for by_x, by_y in (0, 0), (1, 0), (0, 1):
        expected = down(np.arange(13), by_y) @ nodes[0] @ across(np.arange(22), by_x).T
        np.testing.assert_allclose(grid.values(nodes, by_x, by_y)[0], expected, atol=1e-6)


@pytest.mark.parametrize("order", [1, 3, 4])
def test_the_bands_hold_the_penalty_and_multigrid_solves_them(order):
    rng = np.random.default_rng(order)
    weights = np.geomspace(0.1, 1e5, 17) * np.ones((2, 29, 1))
    along_x, along_y = on_differences(weights, order, 0), on_differences(weights, 0, order)
    across, down = banded(along_x, order, 0), banded(along_y, order, 1)
    nodes, start = rng.normal(size=weights.shape), order // 2
    penalty = (along_x[..., start : start + 17 - order] * np.diff(nodes, order, 2) ** 2).sum()
    penalty += (along_y[:, start : start + 29 - order] * np.diff(nodes, order, 1) ** 2).sum()
    assert np.vdot(nodes, product(across, down, nodes)) == pytest.approx(penalty)

    across[:, 0] += rng.uniform(0.5, 1.5, weights.shape)
    matrix = [product(across, down, one.reshape(nodes.shape)).ravel() for one in np.eye(nodes.size)]
    expected = np.linalg.solve(matrix, nodes.ravel()).reshape(nodes.shape)
    found = solved(across, down, partial(product, across, down), nodes, 0)
    np.testing.assert_allclose(found, expected, atol=0.01)


def test_a_fixed_resolution_halves_a_wave_of_that_length():
    scene = speckle(wave(0.03, 48), (160, 240))
    found = fitted(scene, Bending(resolution=48))
    truth = scene.flow[..., 0] - 0.3
    kept = np.vdot(found.flow[:, 48:-48, 0], truth[:, 48:-48]) / np.square(truth[:, 48:-48]).sum()
    assert kept == pytest.approx(0.5, abs=0.07)
    assert np.median(found.spline.resolution()[0]) == pytest.approx(48, rel=0.1)


def test_a_prior_fills_in_where_the_images_are_masked():
    ignore, target = np.zeros((80, 96), bool), np.full((80, 96, 2), np.nan)
    ignore[:, 48:], target[:, 80:] = True, (3, 1)
    flow = fitted(shifted(), Bending(), Prior(target, 100), ignore=ignore).flow
    np.testing.assert_allclose(flow[40, [20, 90]], [(1.3, -0.6), (3, 1)], atol=0.02)


@pytest.mark.parametrize(
    ("terms", "basis", "tolerance"),
    [([Variance(), Smoothness()], None, 0.05), ([Bending()], SplineBasis(), 2)],
)
def test_a_prior_moves_a_far_pin_there(terms, basis, tolerance):
    scene, target = shifted(), np.full((80, 96, 2), np.nan)
    target[41, 49] = 20, 0
    model = Model([Data(), *terms, Prior(target, 1e6)], basis=basis)
    flow = model.estimate(*scene[:2], scene.flow, threads=1).flow
    np.testing.assert_allclose(flow[41, 49], (20, 0), atol=tolerance)
    assert np.median(np.abs(flow - scene.flow)) < 0.1


def test_smoothness_alone_keeps_a_uniform_stretch():
    scene = speckle(affine(stretch=0.03, centre=40), (80, 96))
    assert np.abs(fitted(scene, Smoothness(1e5, False)).flow - scene.flow).mean() < 0.01


def test_the_checker_passes_the_splines_terms():
    terms = [Data(), Bending(), Divergence(), Smoothness(), Prior(shifted().flow)]
    Model(terms, basis=SplineBasis()).check(*shifted())


def test_terms_and_basis_must_suit_each_other():
    with pytest.raises(InputError, match="need basis"):
        Model([Data(), Divergence()])
    with pytest.raises(InputError, match="Lighting"):
        Model([Data(), Lighting()], basis=SplineBasis())
