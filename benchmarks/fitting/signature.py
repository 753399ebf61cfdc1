"""How the solver behaves, as a few figures that are kept beside whatever was fitted to it.

`python -m benchmarks.fitting.signature FILE` records them. Source text would be too strict a
record, and exact flow differs between processors.
"""

import json
import sys
import zlib
from pathlib import Path

import numpy as np

from flowkit import FilterFlow, NoMatchError
from flowkit.datasets.synthetic import SceneSettings, flow_scene, stereo_scene

SCHEMA = "flowkit.solver/1"
_SCENES = 12
"""Of each kind: enough that one scene's luck moves a figure by under a few percent."""
_KINDS = {
    "flow": {"plain": {}, "hard": {"hard": True}, "damaged": {"varied": True, "damage": 1.0}},
    "stereo": {"plain": {}, "shadowed": {"shadows": 2, "exposure": 0.5}},
}


def signature(mode: str) -> dict[str, float]:
    """For each kind of generated scene, the geometric mean of the median and the mean error."""
    make, figures = stereo_scene if mode == "stereo" else flow_scene, {}
    for kind, settings in _KINDS[mode].items():
        errors = []
        for seed in range(_SCENES):
            scene = make(seed, SceneSettings(width=192, height=144, **settings))
            try:
                flow = FilterFlow(mode, threads=1).estimate(scene.first, scene.second).flow
            except NoMatchError:
                flow = np.zeros_like(scene.flow)
            misses = np.linalg.norm(flow - scene.flow, axis=2)
            errors.append((np.median(misses), misses.mean()))
        median, mean = np.exp(np.log(errors, dtype=float).mean(axis=0)).round(4).tolist()
        figures |= {f"{kind}, median": median, f"{kind}, mean": mean}
    return figures


def record_of(fitted: Path) -> Path:
    return fitted.with_suffix(".solver.json")


def record(fitted: Path) -> None:
    """Call it with the solver that `fitted` has just been fitted to."""
    mode = "stereo" if fitted.parent.name == "stereo" else "flow"
    document = {"schema": SCHEMA, "crc32": zlib.crc32(fitted.read_bytes()), "mode": mode}
    text = json.dumps(document | {"errors": signature(mode)}, indent=2)
    record_of(fitted).write_text(text + "\n")


if __name__ == "__main__":
    record(Path(sys.argv[1]))
