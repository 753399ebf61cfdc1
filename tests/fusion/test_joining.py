"""What fusing promises, with the weights that ship."""

from functools import cache
from statistics import geometric_mean

import numpy as np
import pytest
from scipy import ndimage

from benchmarks.hard_pairs import hard_pair, outcome
from flowkit import FlowNetwork, InputError
from flowkit.datasets.synthetic import SceneSettings, flow_scene
from flowkit.fusion.cues import Candidates
from flowkit.fusion.joining import joined
from flowkit.imageops.workers import Workers
from flowkit.nets.settings import Inference
from flowkit.nets.weights.files import save_weights
from tests.nets.examples import network, scene

SCENES = SceneSettings(width=224, height=160, hard=True, motion=60, objects=8)
SEEDS = range(900, 906)


@cache
def bundled():
    return FlowNetwork.load(device="cpu", threads=1)


@cache
def pair(seed):
    return flow_scene(seed, SCENES)


def errors(method, one, init=None):
    return np.linalg.norm(method.estimate(one.first, one.second, init).flow - one.flow, axis=2)


@cache
def plain(seed):
    return errors(bundled(), pair(seed)).mean()


def ratio(candidate):
    """The typical EPE with a candidate made from the truth, over that with none."""
    found = [errors(bundled(), pair(seed), candidate(pair(seed).flow)).mean() for seed in SEEDS]
    return geometric_mean(found) / geometric_mean(map(plain, SEEDS))


def holed(truth):
    sparse = np.random.default_rng(0).random((*truth.shape[:2], 1)) < 0.5
    return np.where(sparse, np.nan, truth)


@pytest.mark.parametrize("candidate", [lambda truth: truth + 0.1, holed])
def test_a_good_candidate_helps(candidate):
    assert ratio(candidate) < 0.75


@pytest.mark.parametrize(
    "candidate",
    [
        lambda truth: 0 * truth + (25, 0),
        lambda truth: truth[::-1, ::-1] * 3,
        lambda truth: ndimage.gaussian_filter(truth, (25, 25, 0)),
        lambda truth: np.random.default_rng(0).normal(0, 1000, truth.shape),
    ],
)
def test_a_wrong_candidate_does_no_harm(candidate):
    assert ratio(candidate) < 1.02


def test_a_fused_network_with_random_weights_does_no_harm(tmp_path):
    save_weights(
        path := tmp_path / "weights.safetensors", network("raft-small"), Inference(iters=1)
    )
    own, fused = (FlowNetwork.load(path, device="cpu", fuse=fuse) for fuse in (None, True))
    assert fused.has_confidence and not own.has_confidence
    one = pair(SEEDS[0])
    assert errors(fused, one).mean() < 1.03 * plain(SEEDS[0]) < errors(own, one).mean()


def test_a_large_pair_is_fused_at_half_size(monkeypatch):
    one = scene(301, 459, 30)
    for module in ("nets.guided.model", "fusion.joining"):
        monkeypatch.setattr(f"flowkit.{module}.MOST_PIXELS", 50_000)
    before = errors(FlowNetwork.load(device="cpu", fuse=False), one).mean()
    assert errors(bundled(), one).mean() < before
    assert errors(bundled(), one, one.flow).mean() < 0.9 * before


@pytest.mark.parametrize("shape", [(8, 8), (9, 70), (33, 17)])
def test_the_smallest_images_are_fused(shape):
    image = scene().first
    found = bundled().estimate(image[: shape[0], : shape[1]], image[: shape[0], 1 : 1 + shape[1]])
    assert found.confidence.shape == shape and np.isfinite(found.flow).all()


def test_a_candidate_of_another_size_is_refused():
    with pytest.raises(InputError, match="starting guess is 40×30"):
        bundled().estimate(scene().first, scene().second, np.zeros((30, 40, 2)))


def test_flow_that_is_only_filled_in_is_unsure():
    image, mask = scene(140, 200).first, np.zeros((120, 180), bool)
    mask[40:80, 60:110] = True
    sure = bundled().estimate(image[:120, :180], image[1:121, 2:182], ignore=mask).confidence
    assert sure[44:76, 64:106].max() < 0.1 and np.median(sure[~mask]) > 0.8


def test_small_fast_objects_that_the_solver_finds_are_kept():
    outcomes = [outcome(hard_pair("ball", seed), bundled(), "flow") for seed in range(6)]
    assert sum(right for right, _ in outcomes) >= 5
    assert all(right or confidence < 0.5 for right, confidence in outcomes)


def test_an_object_that_the_best_flow_lost_with_confidence_is_restored():
    ground = np.moveaxis(scene(140, 200).first, 2, 0).astype(np.float32)
    first, second = ground[..., 1:].copy(), ground[..., :-1].copy()
    before, after = np.s_[:, 40:64, 50:74], np.s_[:, 50:74, 110:134]
    first[before] = second[after] = 255 - ground[:, 100:124, 10:34]
    flows, sure = np.zeros((2, 2, 140, 199), np.float32), np.ones((2, 140, 199), np.float32)
    flows[:, 0] = 1
    backward = np.concatenate([-flows[0], sure[:1]])
    flows[1][before] = np.reshape((60, 10), (2, 1, 1))
    backward[:2][after] = -flows[1][before]
    with Workers(1) as workers:
        flow, _ = joined(Candidates(first, second, flows, sure, backward), workers)
    error = np.hypot(*(flow - flows[1]))
    # The rim of one pixel, a sixth of the object, is blurred with the ground.
    assert np.mean(error[before[1:]] < 1) > 5 / 6 and np.mean(error < 1) > 0.995
