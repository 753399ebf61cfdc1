"""What `FlowNetwork` promises with any weights."""

import numpy as np
import pytest
import torch

from flowkit import FlowNetwork, InputError
from flowkit.core.errors import NoMatchError
from flowkit.datasets.synthetic import SceneSettings, flow_scene
from flowkit.nets.settings import Inference
from flowkit.nets.weights.files import save_weights
from tests.nets.examples import frames, network, scene


@pytest.fixture(scope="module", params=["guided", "raft-small"])
def loaded(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "weights.safetensors"
    save_weights(path, network(request.param), Inference(iters=1))
    return FlowNetwork.load(path, device="cpu", threads=1)


def test_unrelated_images_are_refused(loaded):
    settings = SceneSettings(width=200, height=160, procedural=0)
    with pytest.raises(NoMatchError):
        loaded.estimate(flow_scene(1, settings).first, flow_scene(2, settings).first)


def test_blank_or_identical_images_have_zero_flow(loaded):
    grey = np.full((40, 56), 128, np.uint8)
    for pair in ((grey, grey), (grey, grey - 9), (scene().first, scene().first)):
        assert not loaded.estimate(*pair).flow.any()


def test_what_lies_under_the_mask_is_no_evidence(loaded):
    mask = np.zeros((64, 80), bool)
    mask[20:36, 30:50] = True
    first, second = scene().first.copy(), scene().second.copy()
    before = loaded.estimate(first, second, ignore=mask).flow
    first[mask] = second[mask] = np.random.default_rng(0).integers(256, size=(mask.sum(), 3))
    np.testing.assert_array_equal(loaded.estimate(first, second, ignore=mask).flow, before)
    assert np.median(np.linalg.norm(before - scene().flow, axis=2)[mask]) < 2


def test_the_module_gives_each_pair_of_a_batch_the_networks_own_flow(loaded):
    first, second = (image / 255 for image in frames())
    flows = loaded.module(torch.cat([second, first]), torch.cat([first, second]))
    expected = loaded.network.estimate(scene().first, scene().second).flow
    np.testing.assert_allclose(flows[1].detach().movedim(0, 2), expected, atol=2e-3)
    assert flows.requires_grad
    with pytest.raises(InputError, match="floats from 0 to 1"):
        loaded.module(first.byte(), second.byte())


def test_the_callers_thread_count_is_kept(loaded):
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    loaded.estimate(scene().first, scene().second)
    after = torch.get_num_threads()
    torch.set_num_threads(before)
    assert after == 2
