"""Threads, image size, memory and start-up. Memory is measured as Linux reports it."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.cases import pairs
from benchmarks.dense import seconds_a_pair
from benchmarks.methods import Method, ours
from benchmarks.tables import THREADS, Targets, best_seconds, print_table
from flowkit import FilterFlow, write_flow
from flowkit.core.types import Sample

# A child's `ru_maxrss` starts at its parent's, so the child reads its own peak.
_MEASURED_COMMAND = """
import pathlib, re, sys
from flowkit_cli.app import main
code = main(sys.argv[1:])
print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
sys.exit(code)
"""
_SMALL, _LARGE, _LARGE_STEREO = (1024, 436), (3238, 1379), (2864, 1924)


def threads(targets: Targets) -> None:
    rows, streets = [], pairs("KITTI 2015 stereo")
    for mode, samples in (("flow", pairs("Sintel final")), ("stereo", streets)):
        methods = {str(count): ours(mode, "default", count) for count in (1, 2)}
        methods["apart"] = partial(_twice_at_once, methods["1"])
        one, two, apart = seconds_a_pair(methods, samples, 5).values()
        rows.append([mode, f"{one:.3f}", f"{two:.3f}", f"{apart / 2:.3f}"])
        targets.at_least(
            f"Two threads against one, {mode}", one / two, min(1.7, 0.95 * 2 * one / apart)
        )
    print_table(
        ["Seconds a pair", "One thread", "Two threads", "Two pairs at once, a thread each"], rows
    )


def sizes(targets: Targets) -> None:
    sample, method = pairs("Sintel final")[0], ours("flow", "default")
    sized = {"{}×{}".format(*size): _resized(sample, size) for size in (_SMALL, _LARGE)}
    seconds = best_seconds({name: partial(method, *pair) for name, pair in sized.items()})
    memory = {name: _peak_megabytes(pair) for name, pair in sized.items()}
    rows = [[f"Flow, {name}", f"{seconds[name]:.2f}", f"{memory[name]:.0f}"] for name in sized]
    small, large = sized
    targets.at_most("Megabytes for a Sintel pair", memory[small], 600)
    targets.at_most("Time for ten times the pixels", seconds[large] / seconds[small], 11)
    targets.at_most("Memory for ten times the pixels", memory[large] / memory[small], 12)

    scene = next(s for s in pairs("MiddEval3") if "Motorcycle" in s.name)
    pair = _resized(scene, _LARGE_STEREO)
    solver = FilterFlow("stereo", threads=THREADS, max_disparity=300)
    taken = best_seconds({"": partial(solver.estimate, *pair)}, 2)[""]
    megabytes = _peak_megabytes(pair, "--mode=stereo", "--max-disparity=300")
    rows.append(["Stereo, {}×{}".format(*_LARGE_STEREO), f"{taken:.2f}", f"{megabytes:.0f}"])
    targets.at_most("Megabytes for large stereo with 300 disparities", megabytes, 3000)
    print_table(["Size", "s", "Peak MB of the whole command"], rows)


def start_up(targets: Targets) -> None:
    with tempfile.TemporaryDirectory() as folder:
        inputs = _saved(_resized(pairs("Middlebury")[0], (640, 480)), folder)
        write_flow(Path(folder, "truth.flo"), np.zeros((480, 640, 2)))
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(Path(folder, "cache"))}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.

        def seconds(repeats: int, *arguments: str) -> float:
            command = [sys.executable, "-m", "flowkit_cli", *arguments]
            options = {"cwd": folder, "env": environment, "capture_output": True, "check": True}
            return best_seconds({"": partial(subprocess.run, command, **options)}, repeats)[""]

        solve = "filterflow", *inputs, "-o", "out.flo"
        targets.at_most("Seconds for the first filterflow command", seconds(1, *solve), 25)
        targets.at_most("Seconds for a later one", seconds(5, *solve), 1)
        scoring = seconds(5, "evaluate", "out.flo", "truth.flo")
        targets.at_most("Seconds to evaluate two files", scoring, 0.5)


def _twice_at_once(method: Method, first: np.ndarray, second: np.ndarray) -> None:
    """Two jobs that never wait for each other show the most that the machine's cores can give."""
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(method, [first] * 2, [second] * 2))


def _resized(sample: Sample, size: tuple[int, int]) -> list[np.ndarray]:
    return [np.array(Image.fromarray(view).resize(size)) for view in (sample.first, sample.second)]


def _saved(pair: list[np.ndarray], folder: str) -> list[str]:
    paths = [str(Path(folder, name)) for name in ("a.png", "b.png")]
    for path, image in zip(paths, pair, strict=True):
        Image.fromarray(image).save(path, compress_level=1)
    return paths


def _peak_megabytes(pair: list[np.ndarray], *options: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        arguments = "filterflow", *_saved(pair, folder), f"--threads={THREADS}", *options
        command = [sys.executable, "-c", _MEASURED_COMMAND, *arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return int(done.stdout.split()[-1]) * 1024 / 1e6
