import pytest
import torch
from torch.overrides import TorchFunctionMode

from flowkit.nets.raft import correlation, sparse
from flowkit.nets.settings import ARCHITECTURES
from tests.nets.examples import frames, network
from tests.nets.twin import Twin

PUBLISHED = [
    ("raft", {}, 5_257_536),
    ("raft", {"context_norm": "instance"}, 5_254_656),
    ("raft-small", {}, 990_162),
    ("gma", {}, 5_879_873 - 81_664),
    ("scv", {}, 5_236_240),
    ("scv", {"stride": 8}, 5_347_264),
]


@pytest.mark.parametrize(("name", "changes", "parameters"), PUBLISHED)
@torch.no_grad()
def test_a_network_has_the_published_size_and_equals_its_plain_twin(name, changes, parameters):
    model = network(name, **changes)
    assert sum(parameter.numel() for parameter in model.parameters()) == parameters
    expected = Twin(model)(*frames(), 2)
    assert expected.abs().mean() > 0.05
    torch.testing.assert_close(model(*frames(), 2)[-1], expected.float(), atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", ARCHITECTURES)
@torch.no_grad()
def test_sharing_work_changes_no_flow(name):
    model, (first, second) = network(name), frames(43, 70)
    apart = torch.cat([model(first, second, 2)[-1], model(second, first, 2)[-1]])
    for memory in (None, 0):
        [shared] = model(first, second, 2, both=True, last_only=True, memory=memory)
        torch.testing.assert_close(shared, apart, atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", ARCHITECTURES)
@pytest.mark.parametrize("size", [(8, 8), (9, 75)])
def test_tiny_images_train_every_parameter(name, size):
    model = network(name).train()
    flows = model(*frames(*size), 2, both=True, start=torch.rand(2, 3, *size))
    assert all(flow.shape == (2, 2, *size) for flow in flows)
    torch.stack(flows).abs().mean().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


class Calls(TorchFunctionMode):
    def __init__(self):
        self.names = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.names.append(function.__name__)
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", ["pyramid", "guided"])
@torch.no_grad()
def test_off_the_cpu_a_large_pair_takes_few_gathers_and_copies_no_list(name):
    model, image = network(name).to("meta"), torch.empty(1, 3, 1080, 1920, device="meta")
    model.train()  # One step a level is enough to count, and the meta device is slow.
    with Calls() as calls:
        model(image, image, 1, last_only=True, start=image)
    assert calls.names.count("embedding") < 20
    assert not {"tensor", "new_tensor", "as_tensor"} & set(calls.names)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_training_pass_never_reads_from_the_device(name):
    """The meta device has no values, and refuses tensors that were left on the CPU."""
    model, image = network(name).train().to("meta"), torch.empty(1, 3, 32, 40, device="meta")
    assert model(image, image, 1, both=True)[-1].shape == (2, 2, 32, 40)


@pytest.mark.parametrize("name", ARCHITECTURES)
@torch.no_grad()
def test_mixed_precision_keeps_flow_in_float32(name):
    model = network(name)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = model(*frames(24, 32), 1)[-1]
    assert mixed.dtype == torch.float32
    assert (mixed - model(*frames(24, 32), 1)[-1]).abs().mean() < 0.1


@pytest.mark.parametrize("spread", [1, 30, 1e6])
def test_correlation_on_demand_equals_the_stored_volume(spread):
    torch.manual_seed(0)
    first, second = torch.randn(2, 2, 8, 19, 37)
    positions = 10 + spread * torch.randn(4, 19, 37, 2)
    stored, on_demand = (
        kind(first, second, 3, both=True)(positions)
        for kind in (correlation.StoredCorrelation, correlation.OnDemandCorrelation)
    )
    torch.testing.assert_close(on_demand, stored, atol=1e-4, rtol=0)


def test_matches_found_in_chunks_are_the_best_of_all(monkeypatch):
    monkeypatch.setattr(sparse, "_CHUNK_VALUES", 700)
    torch.manual_seed(0)
    sources, targets = torch.randn(2, 2, 50, 6)
    products = sources @ targets.mT
    expected = torch.cat([products, products.mT]).topk(4)
    torch.testing.assert_close(sparse.best_matches(sources, targets, 4, both=True), tuple(expected))
