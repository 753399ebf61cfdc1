import numpy as np
import pytest
import torch

from flowkit import FlowNetwork
from flowkit.nets.settings import Inference
from flowkit.nets.weights.files import save_weights
from tests.nets.examples import frames, network

onnxruntime = pytest.importorskip("onnxruntime")


@pytest.mark.parametrize(("name", "inputs"), [("guided", 2), ("guided", 3), ("raft-small", 2)])
def test_an_exported_model_gives_the_modules_flow_on_another_pair(cli, tmp_path, name, inputs):
    checkpoint = tmp_path / "weights.safetensors"
    save_weights(checkpoint, network(name), Inference(iters=1))
    outcome = cli(
        "export", checkpoint, "--size", "37x30", "-o", "model.onnx", *["--guided"] * (inputs - 2)
    )
    assert outcome.code == 0 and "solver" in outcome.out
    given = [*(image / 255 for image in frames(30, 37)), torch.rand(1, 3, 30, 37)][:inputs]
    session = onnxruntime.InferenceSession("model.onnx")
    [flow] = session.run(
        ["flow"],
        dict(zip(("first", "second", "start"), map(torch.Tensor.numpy, given), strict=False)),
    )
    with torch.no_grad():
        expected = FlowNetwork.load(checkpoint, device="cpu").module(*given)
    np.testing.assert_allclose(flow, expected, atol=1e-3)
    assert b"flowkit/nets" not in (tmp_path / "model.onnx").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--size 640 -o model.onnx", "640x480"),
        ("--size 2x64 -o model.onnx", "2×64"),
        ("--size 4000x4000 -o model.onnx", "4000×4000"),
        ("--size 64x64 -o model.png", ".onnx"),
        ("raft-small.safetensors --guided --size 64x64 -o model.onnx", "takes no start"),
        ("pyramid.safetensors --size 64x64 -o model.onnx", "cannot be exported"),
    ],
)
def test_a_refused_export_writes_nothing(cli, tmp_path, arguments, cause):
    for name in ("pyramid", "raft-small"):
        save_weights(tmp_path / f"{name}.safetensors", network(name), Inference(iters=1))
    outcome = cli("export", *arguments.split())
    assert outcome.code == 2 and cause in outcome.err
    assert not list(tmp_path.glob("model.*"))
