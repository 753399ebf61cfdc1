"""Writes `0.1.0/`, when run in an empty folder with flowkit 0.1.0 (commit 2510c8e)."""

import shutil
import signal
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

import flowkit
from flowkit.brightflow import loop
from flowkit_cli.app import main

RECIPE = """
[network]
iters = 1
export = "float16"
[data]
crop = [32, 40]
scenes = 3
[scenes]
width = 64
height = 48
motion = 4
[schedule]
steps = 6
warmup_until = 0
teacher_alone_until = 1
corrector_from = 1
corrected_from = 2
forward_backward_from = 2
self_from = 3
self_full_from = 4
decay_from = 4
[monitoring]
log_every = 1
validation_pairs = 1
"""


def run(command, code=0):
    assert main(command.split()) == code, command


def stop_at_step_3(recipe, step, learning_rate_at=loop.learning_rate_at):
    if step == 2:
        signal.raise_signal(signal.SIGINT)
    return learning_rate_at(recipe, step)


assert flowkit.__version__ == "0.1.0"
Path("frames").mkdir()
for index in range(3):  # Each pair moves 2 px right and 1 px down.
    crop = data.camera()[120 - index :, 230 - 2 * index :][:64, :80]
    Image.fromarray(crop).save(f"frames/f{index}.png")
for index in range(2):
    flowkit.write_flow(f"truth/f{index}.png", np.full((64, 80, 2), (2, 1), np.float32))

run("filterflow frames -o sequence --format png")
run("evaluate sequence truth -o report.json")
run("filterflow frames/f0.png frames/f1.png --mode affine -o affine.json")
shutil.copy(Path(flowkit.__file__).parent / "nets/bundled.safetensors", "weights.safetensors")
run("infer frames/f0.png frames/f1.png --checkpoint weights.safetensors --no-refine -o network.png")

Path("tiny.toml").write_text(RECIPE)
loop.learning_rate_at = stop_at_step_3
run("train-bright --dataset synthetic --device cpu --threads 1 --recipe tiny.toml --out run", 130)
Path("tiny.toml").unlink()
Path("run/.lock").unlink()
for folder in filter(Path.is_dir, Path("run").iterdir()):
    shutil.rmtree(folder)
