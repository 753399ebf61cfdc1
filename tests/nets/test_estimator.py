import numpy as np
import pytest
import torch

from flowkit import FilterFlow, FlowNetwork, InputError, RunError
from flowkit.core.normalisation.planes import normalised
from flowkit.datasets.catalog import open_dataset
from flowkit.nets.devices import pick_device
from flowkit.nets.estimator import NetworkEstimator
from tests.nets.examples import network, scene

STORAGES = {
    "16 bits": lambda image: image.astype(np.uint16) * 257,
    "12 bits in 16": lambda image: image.astype(np.uint16) * 16,
    "floats to 1": lambda image: image.astype(np.float32) / 255,
    "floats to 255": lambda image: image.astype(np.float64),
    "half floats": lambda image: (image / 255).astype(np.float16),
    "with alpha": lambda image: np.dstack([image, np.full_like(image[..., 0], 255)]),
    "column-major": np.asfortranarray,
}


@pytest.fixture(scope="module")
def estimator():
    return NetworkEstimator(network("raft-small"), iters=2, device="cpu")


@pytest.mark.parametrize("store", STORAGES.values(), ids=STORAGES)
def test_storage_does_not_change_the_flow(estimator, store):
    pair = scene(45, 59)
    first, second = store(pair.first), store(pair.second)
    first.flags.writeable = second.flags.writeable = False
    flow = estimator.estimate(first, second).flow
    assert flow.shape == (45, 59, 2) and flow.dtype == np.float32
    np.testing.assert_allclose(flow, estimator.estimate(pair.first, pair.second).flow, atol=1e-4)


def test_deep_data_in_any_range_fills_the_networks_range():
    first, second = np.random.default_rng(0).uniform(2000, 2100, (2, 40, 40, 1))
    planes = np.array(normalised(first, second, for_network=True)[:2])
    np.testing.assert_allclose(
        planes[:, 0], (np.array([first, second])[..., 0] - 2000) * 2.55, atol=1
    )


def test_flat_images_give_finite_flow(estimator):
    assert np.isfinite(estimator.estimate(*np.zeros((2, 8, 8), np.uint8)).flow).all()


def test_a_network_in_training_is_left_as_it_was():
    model = network("raft").train()
    before = {key: value.clone() for key, value in model.state_dict().items()}
    NetworkEstimator(model, iters=1, device="cpu").estimate(scene().first, scene().second)
    assert all(module.training for module in model.modules())
    torch.testing.assert_close(model.state_dict(), before)


def test_non_finite_flow_is_an_error():
    model = network("raft-small")
    model.state_dict()["update_block.flow_head.conv2.bias"].fill_(3e38)
    with pytest.raises(RunError, match="not finite"):
        NetworkEstimator(model, iters=1, device="cpu").estimate(scene().first, scene().second)


def test_images_past_an_architectures_limit_are_refused():
    huge = np.broadcast_to(np.uint8(0), (4000, 4000))
    with pytest.raises(InputError, match="gma's limit"):
        NetworkEstimator(network("gma"), device="cpu").estimate(huge, huge)


@pytest.mark.parametrize(
    ("cuda", "mps", "expected"), [(2, True, "cuda"), (0, True, "mps"), (0, False, "cpu")]
)
def test_the_best_device_is_picked_and_absent_ones_are_refused(monkeypatch, cuda, mps, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(cuda))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert pick_device().type == expected
    for name in ("cuda:2", "gpu", "cuda:x"):
        with pytest.raises(InputError, match=name):
            pick_device(name)


def test_the_authors_raft_small_reproduces_its_score_and_gains_from_refinement(benchmark_data):
    raft = FlowNetwork.load(benchmark_data / "checkpoints/raft-small.pth", device="cpu")
    errors = []
    for pair in open_dataset("middlebury", benchmark_data / "middlebury"):
        flow = raft.estimate(pair.first, pair.second).flow
        flows = np.stack([flow, FilterFlow().refine(pair.first, pair.second, flow).flow])
        errors.append(np.nanmean(np.linalg.norm(flows - pair.truth, axis=3), axis=(1, 2)))
    alone, refined = np.mean(errors, axis=0)
    assert alone == pytest.approx(0.408, rel=0.01) and refined < 0.27
