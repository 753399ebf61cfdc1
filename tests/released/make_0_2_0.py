"""Writes `0.2.0/`, when run in an empty folder with flowkit 0.2.0 (commit 73dd953)."""

import shutil
import signal
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image
from skimage import data

import flowkit
from flowkit.brightflow.engine import loop
from flowkit_cli.app import main


def run(command, code=0):
    assert main(command.split()) == code, command


def stop_at_step_2(recipe, step, learning_rate_at=loop.learning_rate_at):
    if step == 1:
        signal.raise_signal(signal.SIGINT)
    return learning_rate_at(recipe, step)


def crop(right, down):
    return data.camera()[120 - down :, 230 - right :][:64, :80]


assert flowkit.__version__ == "0.2.0"
Path("frames").mkdir()
Path("right").mkdir()
for index in range(3):  # Each pair moves 2 px right and 1 px down. The disparity is 8.
    Image.fromarray(crop(2 * index, index)).save(f"frames/f{index}.png")
    Image.fromarray(crop(2 * index - 8, index)).save(f"right/f{index}.png")
frames = [crop(2 * index, index) for index in range(3)]
tifffile.imwrite("stack.tif", np.array(frames), imagej=True, metadata={"axes": "TYX"})
for index in range(2):
    flowkit.write_flow(f"truth/f{index}.png", np.full((64, 80, 2), (2, 1), np.float32))

run("filterflow frames -o sequence --format png --both --confidence png")
run("filterflow frames right --mode stereo --scale 0.5 -o stereo")
run("evaluate sequence truth -o report.json")
run("filterflow frames/f0.png frames/f1.png --mode affine --motion homography -o homography.json")
run("align stack.tif -o aligned.tif --transforms drift.json")
run("align frames -o aligned")
run("align frames --to smooth --transforms smooth.json")
shutil.copy(Path(flowkit.__file__).parent / "nets/bundled.safetensors", "guided.safetensors")
run("infer frames/f0.png frames/f1.png --checkpoint guided.safetensors -o guided.png")

loop.learning_rate_at = stop_at_step_2
run(
    "train-bright --dataset frames --root frames --arch pyramid --steps 4 --device cpu --threads 1 "
    "--set data.crop=[32,40] --set monitoring.log_every=1 --set network.export=float16 --out run",
    130,
)
Path("run/.lock").unlink(missing_ok=True)
for folder in filter(Path.is_dir, Path("run").iterdir()):
    shutil.rmtree(folder)
# A run records where its frames lie, which is no part of the test.
record = Path("run/run.json")
record.write_text(record.read_text().replace(f"{Path.cwd()}/", ""))
