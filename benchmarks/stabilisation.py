"""`flowkit align --to smooth` beside ffmpeg's vidstab, on generated and on hand-held clips."""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import islice, pairwise
from pathlib import Path

import cv2
import numpy as np

from benchmarks.cases import DATA
from benchmarks.footage import ShakyClip
from benchmarks.tables import THREADS, Targets, print_table
from flowkit.alignment.settings import MAX_ZOOM
from flowkit.io.frames import Frames
from flowkit.io.video import H264_OPTIONS

CLIPS = [("jitter", "steady"), ("hand", "stop and go"), ("walk", "steady")]
_SCORED_FRAMES = 240


def ours(source: Path, output: Path) -> float:
    """The zoom that it reports."""
    command = ["align", source, "-o", output, "--to", "smooth", "--threads", str(THREADS)]
    printed = subprocess.check_output([sys.executable, "-m", "flowkit_cli", *command, "--json"])
    return json.loads(printed)["zoom"]


def vidstab(source: Path, output: Path) -> None:
    """Both passes at their defaults, with our encoder's settings and no frame added or dropped."""
    encoder = [part for key, value in H264_OPTIONS.items() for part in (f"-{key}", value)]
    for arguments in (
        ["-vf", "vidstabdetect", "-f", "null", "-"],
        ["-vf", "vidstabtransform", "-c:v", "libx264", *encoder, "-threads", str(THREADS), output],
    ):
        subprocess.run(
            ["ffmpeg", "-y", "-i", source, "-fps_mode", "passthrough", *arguments],
            check=True,
            capture_output=True,
            cwd=output.parent,
            env={**os.environ, "OMP_NUM_THREADS": str(THREADS)},
        )


def shake_left(clip: ShakyClip, video: Path) -> tuple[float, float]:
    """How far the picture strays from the intended pan, in the source's pixels, and its zoom.

    OpenCV measures it, so that an error of our own tracker cannot hide. A constant offset or
    zoom is not shake.
    """
    width, height = clip.size
    probes = np.array([[x * width, y * height, 1] for x in (0.2, 0.8) for y in (0.2, 0.8)]).T
    places, zooms, matrix = [], [], np.eye(3)
    for frame, intended in zip(Frames(video), clip.intended, strict=True):
        seen = cv2.cvtColor(frame.read(), cv2.COLOR_RGB2GRAY)
        corners = cv2.goodFeaturesToTrack(seen, 400, 0.003, width / 50)
        for _ in range(2 if places else 5):
            wall = np.asarray(clip.view(intended @ matrix).convert("L"))
            found, _, _ = cv2.calcOpticalFlowPyrLK(seen, wall, corners, None)
            step, _ = cv2.estimateAffinePartial2D(corners, found, ransacReprojThreshold=0.7)
            matrix = matrix @ np.vstack([step, (0, 0, 1)])
        places.append((matrix @ probes)[:2])
        zooms.append(np.linalg.det(matrix) ** -0.5)
    return float(np.sqrt(np.var(places, axis=0).sum(axis=0).mean())), float(np.median(zooms))


def timed(job: Callable[[], object]) -> tuple[float, float]:
    """Seconds on the clock, and of child processes' CPU."""
    before, began = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    job()
    seconds = time.perf_counter() - began
    return seconds, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def greys(video: Path) -> Iterator[np.ndarray]:
    for frame in islice(Frames(video), _SCORED_FRAMES):
        yield cv2.cvtColor(frame.read(), cv2.COLOR_RGB2GRAY)


def similarity(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The 2×3 matrix that most of 200 corners follow, by Lucas–Kanade and RANSAC."""
    corners = cv2.goodFeaturesToTrack(first, 200, 0.01, 15)
    found, status, _ = cv2.calcOpticalFlowPyrLK(first, second, corners, None)
    kept = status.ravel() > 0
    return cv2.estimateAffinePartial2D(corners[kept], found[kept], ransacReprojThreshold=2)[0]


def jerks(video: Path) -> np.ndarray:
    """In pixels, the length of each change in the step of the picture's centre."""
    steps = [
        similarity(first, second) @ (first.shape[1] / 2, first.shape[0] / 2, 1)
        for first, second in pairwise(greys(video))
    ]
    return np.hypot(*np.diff(steps, axis=0).T)


def hand_held(targets: Targets, sources: list[Path], folder: Path) -> None:
    def rows() -> Iterator[list[str]]:
        for source in sources:
            zoom = ours(source, folder / "ours.mp4")
            vidstab(source, folder / "peer.mp4")
            found = [jerks(video) for video in (source, folder / "ours.mp4", folder / "peer.mp4")]
            before, own, peer = (np.sqrt(np.mean(one**2)) for one in found)
            pairs = islice(zip(greys(source), greys(folder / "peer.mp4"), strict=True), 0, None, 12)
            peer_zoom = np.median([np.hypot(*similarity(*pair)[0, :2]) for pair in pairs])
            ratios.append(own / peer)
            targets.at_most(f"Jerk over vidstab's, {source.stem}", own / peer, 1)
            targets.at_most(f"Zoom, {source.stem}", zoom, MAX_ZOOM)
            yield [
                source.stem,
                f"{before:.2f} px",
                f"{own:.2f} px, {zoom:.2f}×",
                f"{peer:.2f} px, {peer_zoom:.2f}×",
                f"{found[1].max():.2f} px",
            ]

    ratios: list[float] = []
    print_table(["RMS jerk", "Before", "flowkit", "vidstab", "flowkit's largest"], rows())
    targets.at_most("Jerk over vidstab's, geometric mean", np.exp(np.log(ratios).mean()), 0.6)


def generated(targets: Targets, folder: Path) -> None:
    def rows() -> Iterator[list[str]]:
        for seed, (shake, pan) in enumerate(CLIPS):
            clip = ShakyClip((640, 360), 150, shake, pan, seed)
            source = clip.save(folder / "shaky.mp4")
            ours(source, folder / "ours.mp4")
            vidstab(source, folder / "peer.mp4")
            left = [shake_left(clip, folder / f"{name}.mp4") for name in ("shaky", "ours", "peer")]
            targets.at_most(f"Shake left over vidstab's, {shake}", left[1][0] / left[2][0], 0.5)
            yield [shake, pan, *(f"{error:.2f} px, {zoom:.3f}×" for error, zoom in left)]

    print_table(["Shake", "Pan", "Before", "flowkit", "vidstab"], rows())


def speed(targets: Targets, folder: Path) -> None:
    source = ShakyClip((1920, 1080), 90, "hand", "steady").save(folder / "large.mp4")
    own = timed(lambda: ours(source, folder / "ours.mp4"))
    peer = timed(lambda: vidstab(source, folder / "peer.mp4"))
    print_table(
        ["90 frames of 1080p", "flowkit", "vidstab"],
        (
            [what, f"{own[at]:.1f} s", f"{peer[at]:.1f} s"]
            for at, what in enumerate(("Wall", "CPU"))
        ),
    )
    targets.at_most("Stabilisation's time over vidstab's", own[0] / peer[0], 1)


def draw() -> None:
    """The picture in `docs/stabilise.md`, from the repository's root."""
    source = Path("data/footage/shaky.mp4")
    with tempfile.TemporaryDirectory() as name:
        ours(source, output := Path(name, "steady.mp4"))
        slits = [np.array([one.read()[40] for one in Frames(video)]) for video in (source, output)]
    picture = np.hstack([slits[0], np.full_like(slits[0][:, :4], 255), slits[1]])
    cv2.imwrite("docs/images/stabilise.jpg", picture.repeat(4, axis=0)[..., ::-1])


def stabilisation(targets: Targets) -> None:
    if not shutil.which("ffmpeg"):
        print("Stabilisation is left out: it needs an ffmpeg with vidstab.")
        return
    with tempfile.TemporaryDirectory() as name:
        generated(targets, Path(name))
        speed(targets, Path(name))
        if sources := sorted(DATA.glob("shaky/*")):
            hand_held(targets, sources, Path(name))
        else:
            print("\nHand-held clips are left out: FLOWKIT_DATA has no folder `shaky`.")


if __name__ == "__main__":
    found = Targets()
    stabilisation(found)
    print_table(["Target", "Measured", "Limit", ""], found.rows)
    sys.exit(not found.all_met())
