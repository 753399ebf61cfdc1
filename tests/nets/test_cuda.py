"""CUDA against the CPU. `make gpu-check` runs these."""

import numpy as np
import pytest
import torch

from flowkit.brightflow.engine.distributed import Processes
from flowkit.nets.estimator import NetworkEstimator
from flowkit.nets.settings import ARCHITECTURES
from tests.nets.examples import frames, network, scene

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def flow(name, **options):
    pair = scene(200, 300, 12)
    estimator = NetworkEstimator(network(name), iters=3, **options)
    return estimator.estimate(pair.first, pair.second).flow


@pytest.mark.parametrize("name", ARCHITECTURES)
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 2e-3), ("auto", 0.05)])
def test_cuda_agrees_with_the_cpu(name, precision, tolerance):
    difference = flow(name, device="cuda", precision=precision) - flow(name, device="cpu")
    assert np.abs(difference).mean() < tolerance


@pytest.mark.parametrize("name", ["raft", "gma"])
def test_correlation_on_demand_agrees_with_the_stored_volume(monkeypatch, name):
    stored = flow(name, device="cuda", precision="float32")
    monkeypatch.setattr("flowkit.nets.estimator.VOLUME_BYTES", 0)
    assert np.abs(flow(name, device="cuda", precision="float32") - stored).mean() < 1e-3


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_mixed_precision_gives_finite_gradients(name):
    model = network(name).train().cuda()
    start = torch.rand(2, 3, 64, 80, device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        flows = model(*(image.cuda() for image in frames()), 2, both=True, start=start)
    torch.stack(flows).abs().mean().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_ddp_over_nccl_gives_the_plain_gradients():
    """One process is all that one GPU allows, and still runs DDP's hooks and NCCL's reduction."""
    device = torch.device("cuda", 0)
    model, images = network("raft-small").train().to(device), [x.to(device) for x in frames()]

    def gradients(module):
        model.zero_grad()
        module(*images, 2)[-1].abs().mean().backward()
        return [parameter.grad.clone() for parameter in model.parameters()]

    plain = gradients(model)
    torch.distributed.init_process_group(
        "nccl", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    try:
        wrapped = Processes(device, launched=True).synchronised(model)
        assert isinstance(wrapped, torch.nn.parallel.DistributedDataParallel)
        shared = gradients(wrapped)
    finally:
        torch.distributed.destroy_process_group()
    torch.testing.assert_close(shared, plain, atol=1e-3, rtol=1e-2)
