"""`fast` on shrunken frames, as under `--scale`, beside the fastest use of DIS."""

import cv2
import numpy as np

from benchmarks.cases import FLOW_SETS
from benchmarks.dense import flow_errors, seconds_a_pair
from benchmarks.methods import METHODS
from benchmarks.tables import THREADS, Targets, print_table
from flowkit import Estimate, FilterFlow
from flowkit.core.types import Sample
from flowkit.datasets.synthetic import SceneSettings, flow_scene
from flowkit.io.pixels import shrunk

SCALE = 0.25
_OURS, _PEER = f"fast, at a scale of {SCALE}", "DIS fast"


def scaled(first: np.ndarray, second: np.ndarray) -> Estimate:
    """Both frames are shrunk afresh, and the flow is enlarged to their size, as the peer's is."""
    solver = FilterFlow(preset="fast", threads=THREADS, occlusion=False)
    flow = solver.estimate(shrunk(first, SCALE), shrunk(second, SCALE)).flow
    size = first.shape[1::-1]
    return Estimate(cv2.resize(flow * np.divide(size, flow.shape[1::-1], dtype=np.float32), size))


def real_time(targets: Targets) -> None:
    methods = {_OURS: scaled, _PEER: METHODS["flow"][_PEER]}
    errors = {
        name: np.array([flow_errors(method, label)[0] for label in FLOW_SETS])
        for name, method in methods.items()
    }
    settings = SceneSettings(width=1920, height=1080, motion=40)
    scenes = (flow_scene(seed, settings) for seed in range(4))
    seconds = seconds_a_pair(methods, [Sample("", one.first, one.second) for one in scenes], 5)
    print_table(
        ["Flow, EPE", *FLOW_SETS, "ms at 1080p"],
        (
            [name, *(f"{epe:.3f}" for epe in errors[name]), f"{1000 * seconds[name]:.1f}"]
            for name in methods
        ),
    )
    targets.at_most("Its EPE over DIS fast's, worst set", max(errors[_OURS] / errors[_PEER]), 1)
    targets.at_most("Its time over DIS fast's", seconds[_OURS] / seconds[_PEER], 1)
    targets.at_least("Its frames a second", 1 / seconds[_OURS], 30)
