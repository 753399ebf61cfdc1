"""In-between frames beside ffmpeg's minterpolate, on $FLOWKIT_DATA. Exits with 1 on a miss."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from scipy import ndimage

from benchmarks.cases import DATA
from benchmarks.tables import Targets, print_table
from flowkit.interpolation.pair import interpolate
from flowkit.io.images import read_image, write_image

FLOWKIT = [sys.executable, "-m", "flowkit_cli"]
FFMPEG = ["ffmpeg", "-v", "error", "-y", "-threads", "1"]


def usage(*command: object) -> tuple[float, float]:
    """A command's CPU seconds and peak megabytes."""
    # A child starts with its parent's peak, so a small process stands between.
    code = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)"""
    said = subprocess.check_output([sys.executable, "-c", code, *map(str, command)])
    seconds, megabytes = map(float, said.split())
    return seconds, megabytes


def middlebury() -> Iterator[list[Path]]:
    for scene in sorted((DATA / "middlebury/other-gt-interp").iterdir()):
        pair = DATA / "middlebury/other-data" / scene.name
        yield [pair / "frame10.png", scene / "frame10i11.png", pair / "frame11.png"]


def davis() -> Iterator[list[Path]]:
    for clip in sorted((DATA / "davis2016/JPEGImages/480p").iterdir()):
        for k in (0, 10, 20, 30):
            yield [clip / f"{k + step:05}.jpg" for step in range(3)]


def minterpolate(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The filter needs a frame on each side of the pair, so both are repeated."""
    raw = ["-f", "rawvideo", "-pix_fmt", "rgb24"]
    size = f"{first.shape[1]}x{first.shape[0]}"
    command = [*FFMPEG, *raw, "-s", size, "-r", "1", "-i", "-"]
    command += ["-vf", "minterpolate=fps=2:scd=none", *raw, "-"]
    frames = np.array([first, first, second, second]).tobytes()
    made = subprocess.run(command, input=frames, capture_output=True, check=True).stdout
    return np.frombuffer(made, np.uint8).reshape(-1, *first.shape)[3]


def scores(
    first: np.ndarray, middle: np.ndarray, second: np.ndarray, made: np.ndarray
) -> list[float]:
    """PSNR, and the sharpness (RMS Laplacian) over that of the two neighbours."""
    sharpness = [ndimage.laplace(image.mean(axis=2)).std() for image in (made, first, second)]
    error = np.mean((made / 255 - middle / 255) ** 2)
    return [-10 * np.log10(error), sharpness[0] / np.mean(sharpness[1:])]


def on_pairs(method: Callable[..., np.ndarray], triplets: Iterator[list[Path]]) -> np.ndarray:
    images = (list(map(read_image, paths)) for paths in triplets)
    return np.mean([scores(*three, method(*three[::2])) for three in images], axis=0)


def on_clips(folder: Path) -> np.ndarray:
    """The command, which also sees the even frames before and after each DAVIS pair."""
    found = []
    for index, paths in enumerate(davis()):
        k, source = int(paths[0].stem), folder / f"in{index}"
        for number in range(max(k - 2, 0), k + 5, 2):
            write_image(
                source / f"{number // 2}.tif", read_image(paths[0].with_stem(f"{number:05}"))
            )
        usage(*FLOWKIT, "interpolate", source, "-o", folder / f"out{index}", "--threads", 1)
        made = read_image(folder / f"out{index}/frame_{3 if k else 1:06}.tif")
        found.append(scores(*map(read_image, paths), made))
    return np.mean(found, axis=0)


def main() -> int:
    targets, rows = Targets(), []
    methods: dict[str, Callable[..., np.ndarray]] = {
        "minterpolate": minterpolate,
        "fast": partial(interpolate, preset="fast", threads=1),
        "default": partial(interpolate, threads=1),
    }
    for name, method in methods.items():
        (one, _), (other, sharpness) = on_pairs(method, middlebury()), on_pairs(method, davis())
        rows.append([name, f"{one:.2f}", f"{other:.2f}", f"{sharpness:.2f}"])
    targets.at_least("Middlebury, dB", one, 36.5)
    targets.at_least("DAVIS pairs, dB", other, 27.6)
    with tempfile.TemporaryDirectory() as name:
        psnr, sharpness = on_clips(Path(name))
        rows.append(["the command", "", f"{psnr:.2f}", f"{sharpness:.2f}"])
        print_table(["", "Middlebury, dB", "DAVIS, dB", "Sharpness on DAVIS"], rows)
        clip, out = DATA / "shaky/video-1.m4v", Path(name) / "out.mp4"
        ours = [*FLOWKIT, "interpolate", clip, "-o", out, "--preset", "fast", "--threads", 1]
        (_, short), (seconds, peak) = usage(*ours, "--end", "50f"), usage(*ours)
        peer, _ = usage(*FFMPEG, "-i", clip, "-vf", "minterpolate=fps=60", "-threads", 1, out)
    targets.at_most(f"CPU time of fast over minterpolate's {peer:.0f} s", seconds / peer, 0.5)
    targets.at_most(f"Memory for 494 frames over {short:.0f} MB for 51", peak / short, 1.15)
    print_table(["Target", "Measured", "Limit", ""], targets.rows)
    return 0 if targets.all_met() else 1


if __name__ == "__main__":
    sys.exit(main())
