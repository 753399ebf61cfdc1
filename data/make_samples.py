"""Remake the samples: `python data/make_samples.py [FOLDER]`."""

import json
import sys
from dataclasses import replace
from pathlib import Path

from flowkit.datasets.synthetic import Scene, SceneSettings, affine_scene, flow_scene, stereo_scene
from flowkit.io.fields import write_disparity, write_flow
from flowkit.io.files import write_atomically
from flowkit.io.images import write_image

LARGE = SceneSettings(
    width=320,
    height=240,
    motion=14,
    objects=4,
    procedural=0.1,
    photos=("astronaut", "chelsea", "coffee", "rocket", "gravel", "ihc", "coins"),
)
SMALL = replace(LARGE, width=256, height=192)


def write_frames(scene: Scene, folder: Path, first: str, second: str) -> None:
    write_image(folder / first, scene.first)
    write_image(folder / second, scene.second)


def make_samples(root: Path) -> None:
    scene = flow_scene(3, LARGE)
    write_frames(scene, root / "flow", "frame10.png", "frame11.png")
    write_flow(root / "flow/flow10.flo", scene.flow)

    scene = flow_scene(19, replace(SMALL, motion=10, shadows=2, exposure=0.5))
    write_frames(scene, root / "shadows", "frame10.png", "frame11.png")
    write_flow(root / "shadows/flow10.png", scene.flow)

    scene = stereo_scene(15, replace(SMALL, motion=24))
    write_frames(scene, root / "stereo", "left.png", "right.png")
    write_disparity(root / "stereo/disparity.png", scene.disparity)

    scene = affine_scene(4, replace(SMALL, motion=30, objects=0, photos=("coffee",)))
    write_frames(scene, root / "affine", "first.png", "second.png")
    truth = json.dumps({"affine": scene.affine.tolist()})
    write_atomically(root / "affine/truth.json", f"{truth}\n".encode())


if __name__ == "__main__":
    make_samples(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "samples")
