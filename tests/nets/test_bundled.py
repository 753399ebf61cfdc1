"""The weights that ship in the package, on pairs that they never trained on."""

from statistics import geometric_mean

import numpy as np
import pytest

from flowkit import FilterFlow, FlowNetwork
from flowkit.datasets.catalog import open_dataset
from flowkit.datasets.synthetic import SceneSettings, flow_scene
from flowkit.nets.weights.checkpoints import BUNDLED_WEIGHTS
from tests.nets.examples import scene


@pytest.fixture(scope="module")
def alone():
    return FlowNetwork.load(device="cpu", alone=True)


@pytest.fixture(scope="module")
def guided():
    return FlowNetwork.load(device="cpu")


def errors(method, first, second, truth):
    return np.linalg.norm(method.estimate(first, second).flow - truth, axis=2)


def test_the_weights_are_small_enough_to_ship():
    assert BUNDLED_WEIGHTS.stat().st_size <= 5e6


@pytest.mark.parametrize(("u", "v"), [(0, 1), (3, -2), (-70, 25)])
def test_the_network_alone_recovers_a_shift(alone, u, v):
    image = scene(300, 460).first
    first, second = image[30:260, 10:380], image[30 - v : 260 - v, 10 - u : 380 - u]
    assert errors(alone, first, second, (u, v)).mean() < 0.5


@pytest.mark.parametrize("damage", [0, 1])
def test_it_passes_the_solver_and_knows_where_it_is_wrong(guided, damage):
    settings = SceneSettings(width=200, height=160, motion=14, damage=damage)
    ratios, claims, right = [], [], []
    for seed in range(8):
        pair = flow_scene(seed, settings)
        found = guided.estimate(pair.first, pair.second)
        error = np.linalg.norm(found.flow - pair.flow, axis=2)
        solvers = errors(FilterFlow(), pair.first, pair.second, pair.flow)
        ratios.append(error.mean() / solvers.mean())
        claims.append(found.confidence)
        right.append(error < 1)
    claims, right = np.array(claims), np.array(right)
    assert claims[right].mean() > claims[~right].mean() + 0.3
    assert abs(claims.mean() - right.mean()) < 0.1
    assert geometric_mean(ratios) < 0.98


def test_a_large_pair_is_improved_at_half_size(guided, monkeypatch):
    monkeypatch.setattr("flowkit.nets.guided.model.MOST_PIXELS", 50_000)
    pair = scene(300, 460)
    ours, solvers = (
        errors(one, pair.first, pair.second, pair.flow) for one in (guided, FilterFlow())
    )
    assert ours.mean() < solvers.mean()


@pytest.mark.parametrize(("name", "dis"), [("middlebury", 0.620), ("kitti2015", 1.50)])
def test_on_real_pairs_it_passes_the_solver_and_alone_opencv(
    benchmark_data, alone, guided, name, dis
):
    pairs = list(open_dataset(name, benchmark_data / name))
    ours, solvers, own = (
        np.mean([np.nanmean(errors(method, p.first, p.second, p.truth)) for p in pairs])
        for method in (guided, FilterFlow(), alone)
    )
    assert ours < solvers and own < dis
