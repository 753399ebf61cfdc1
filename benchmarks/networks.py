"""RAFT beside torchvision's: agreement and speed. `python -m benchmarks.networks --help`.

Needs torchvision, which flowkit does not install. Weights are random, so nothing is downloaded.
"""

import argparse
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import torch

from flowkit.datasets.synthetic import Scene, SceneSettings, flow_scene
from flowkit.nets.architectures import build
from flowkit.nets.checkpoints import load_checkpoint
from flowkit.nets.devices import computing_in
from flowkit.nets.estimator import NetworkEstimator
from flowkit.nets.settings import ARCHITECTURES

ITERS = 12
TOLERANCE = 1e-3
"""In pixels, between two float32 implementations."""
PEERS = {"raft-small": "raft_small", "raft": "raft_large"}


def sintel_sized_scene() -> Scene:
    return flow_scene(0, SceneSettings(width=1024, height=440))


def best_seconds(
    runs: Mapping[str, Callable[[], object]], repeats: int, device: str
) -> dict[str, float]:
    """The runs take turns, so that a busy machine slows them alike. Call each once beforehand."""
    clock = time.process_time if device == "cpu" else time.perf_counter
    best = dict.fromkeys(runs, np.inf)
    for _ in range(repeats):
        for name, run in runs.items():
            start = clock()
            run()
            best[name] = min(best[name], clock() - start)
    return best


def compare(name: str, device: str, repeats: int, *, compile: bool = False) -> bool:
    """Print one network's agreement and timings, from arrays to an array. True if they agree."""
    from torchvision.models import optical_flow

    torch.manual_seed(0)
    peer = getattr(optical_flow, PEERS[name])().eval()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "peer.pth")
        torch.save(peer.state_dict(), path)
        model = load_checkpoint(path).model
    peer.to(device)
    scene = sintel_sized_scene()

    @torch.inference_mode()
    def theirs() -> np.ndarray:
        first, second = (
            torch.from_numpy(image).to(device).permute(2, 0, 1)[None].contiguous() / 127.5 - 1
            for image in (scene.first, scene.second)
        )
        return peer(first, second, ITERS)[-1][0].permute(1, 2, 0).cpu().numpy()

    estimator = partial(NetworkEstimator, model, iters=ITERS, device=device)
    with computing_in("float32", torch.device(device)):
        expected = theirs()
    exact = estimator(precision="float32").estimate(scene.first, scene.second).flow
    difference = np.abs(exact - expected).max()

    ours = partial(estimator(compile=compile).estimate, scene.first, scene.second)
    if compile or device != "cpu":  # These settings choose other kernels than the runs above.
        ours(), theirs()
    seconds = best_seconds({"ours": ours, "theirs": theirs}, repeats, device)
    print(
        f"{name}{', compiled' if compile else ''} on {device}: flowkit {seconds['ours']:.3f} s, "
        f"torchvision {seconds['theirs']:.3f} s, {seconds['theirs'] / seconds['ours']:.2f}× as "
        f"fast; largest float32 difference {difference:.1e} px",
        flush=True,
    )
    return bool(difference < TOLERANCE)


def memory_at_4k(name: str) -> None:
    first, second = np.random.default_rng(0).integers(0, 256, (2, 2160, 3840, 3), np.uint8)
    NetworkEstimator(build(ARCHITECTURES[name]), iters=2, device="cpu").estimate(first, second)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"{name} at 3840×2160: {peak / (1e9 if sys.platform == 'darwin' else 1e9 / 1024):.1f} GB")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument(
        "--memory", choices=ARCHITECTURES, help="instead, the process's peak memory on a 4K pair"
    )
    options = parser.parse_args()
    if options.memory:
        memory_at_4k(options.memory)
        return 0
    agreed = [
        compare(name, options.device, options.repeats, compile=options.compile) for name in PEERS
    ]
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
