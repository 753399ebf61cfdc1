"""Tracks beside OpenCV's Lucas–Kanade, on exact scenes and BADJA. Exits with 1 on a miss."""

import json
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
from scipy import ndimage
from skimage import data

from benchmarks.cases import DATA
from benchmarks.interpolation import FLOWKIT, usage
from benchmarks.tables import Targets, print_table
from flowkit import read_image
from flowkit.core.fields import lands_inside
from flowkit.tracking.points import track

Method = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
PHOTOS = (data.astronaut, data.coffee, data.chelsea, data.rocket)


def ours(frames: np.ndarray, points: np.ndarray, preset: str) -> tuple[np.ndarray, np.ndarray]:
    found = track(frames, points, preset=preset, threads=1)
    return found.positions, found.visible


def lucas_kanade(frames: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    positions, visible = [np.float32(points)], [np.ones(len(points), bool)]
    for pair in pairwise(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames):
        moved, found, _ = cv2.calcOpticalFlowPyrLK(*pair, positions[-1], None)
        back = cv2.calcOpticalFlowPyrLK(*pair[::-1], moved, None)[0]
        returns = np.linalg.norm(back - positions[-1], axis=1) < 1
        positions.append(moved)
        visible.append(visible[-1] & (found.ravel() > 0) & returns)
    return np.array(positions), np.array(visible)


def exact_scene(seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Frames, positions and visibility: a photo drifts, rotates, grows and dims behind a post."""
    rng, photo = np.random.default_rng(seed), PHOTOS[seed % len(PHOTOS)]().astype(np.float32)
    post, drift, speed = (
        data.brick()[..., None] * [1, 0.8, 0.6],
        rng.uniform(-40, 40, 2),
        rng.integers(7, 11),
    )
    pixels, centre = np.dstack(np.indices((256, 384))[::-1]), np.array([192, 128])
    frames, positions, visible = [], [], []
    for t, share in enumerate(np.linspace(0, 1, 48)):
        cos, sin = np.cos(np.radians(12) * share), np.sin(np.radians(12) * share)
        linear, shift = (
            (1 + share / 4) * np.array([[cos, sin], [-sin, cos]]),
            centre + drift * share,
        )
        places = (pixels - shift) @ np.linalg.inv(linear) + np.array(photo.shape[1::-1]) / 2
        bands = [
            ndimage.map_coordinates(band, places.transpose(2, 0, 1)[::-1], mode="mirror")
            for band in photo.transpose(2, 0, 1)
        ]
        frame, left = np.dstack(bands) * (1 - 0.3 * share), speed * t - 60
        columns = np.arange(max(left, 0), min(left + 56, 384))
        frame[:, columns] = post[:256, columns - left + 100]
        frames.append(np.uint8((frame + rng.normal(0, 2, frame.shape)).clip(0, 255)))
        positions.append((pixels[12::20, 12::20].reshape(-1, 2) - centre) @ linear + shift)
        x, y = positions[-1].T
        visible.append(lands_inside(x, y, (256, 384)) & (np.abs(x - left - 27.5) > 28))
    return np.array(frames), np.array(positions), np.array(visible)


def average_jaccard(
    method: Method, frames: np.ndarray, truth: np.ndarray, shown: np.ndarray
) -> float:
    """As in TAP-Vid (Doersch and others, 2022), with thresholds a quarter of theirs."""
    positions, visible = (values[1:] for values in method(frames, truth[0]))
    errors = np.linalg.norm(positions - truth[1:], axis=2)
    rights = [visible & shown[1:] & (errors < limit) for limit in (0.25, 0.5, 1, 2, 4)]
    return np.mean([right.sum() / (shown[1:].sum() + (visible & ~right).sum()) for right in rights])


def joints_found(method: Method, animal: str) -> float:
    """The share of later labels within 0.2 × the root of the animal's area."""
    paths = sorted((DATA / "davis2016/JPEGImages/480p" / animal).iterdir())
    labels = {
        int(Path(one["image_path"]).stem): (
            np.fliplr(one["joints"]) * 480 / 1080,
            np.array(one["visibility"]),
        )
        for one in json.loads((DATA / f"badja/joint_annotations/{animal}.json").read_text())
    }
    first, *later = sorted(k for k in labels if k < len(paths))
    joints, chosen = labels[first]
    positions, _ = method(
        np.array(list(map(read_image, paths[first : later[-1] + 1]))), joints[chosen]
    )
    hits = []
    for k in later:
        mask = np.atleast_3d(read_image(DATA / f"davis2016/Annotations/480p/{animal}/{k:05}.png"))
        errors = np.linalg.norm(positions[k - first] - labels[k][0][chosen], axis=1)
        hits += list(errors[labels[k][1][chosen]] < 0.2 * mask.any(axis=2).sum() ** 0.5)
    return np.mean(hits)


def main() -> int:
    targets, rows, scenes = Targets(), [], list(map(exact_scene, range(2, 6)))
    methods = {"Lucas–Kanade": lucas_kanade} | {
        p: partial(ours, preset=p) for p in ("fast", "default")
    }
    for name, method in methods.items():
        jaccard = np.mean([average_jaccard(method, *scene) for scene in scenes])
        animals = [joints_found(method, animal) for animal in ("camel", "dog")]
        rows.append([name, *(f"{value:.3f}" for value in (jaccard, np.mean(animals), *animals))])
    print_table(["", "Exact scenes", "BADJA", "camel", "dog"], rows)
    targets.at_least("Exact scenes, average Jaccard", jaccard, 0.85)
    targets.at_least("BADJA, joints found", np.mean(animals), 0.75)
    with tempfile.TemporaryDirectory() as folder:
        for preset, frames in (("default", 60), ("fast", 300)):
            clip = [DATA / "shaky/video-1.m4v", "--preset", preset, "--threads", 1, "--end"]
            plain, _ = usage(
                *FLOWKIT, "filterflow", *clip, f"{frames}f", "-o", f"{folder}/{preset}"
            )
            command = [*FLOWKIT, "track", "--grid", 16, "-o", f"{folder}/tracks.csv", *clip]
            seconds, peak = usage(*command, f"{frames}f")
            targets.at_most(f"CPU time over plain flow's, {preset}", seconds / plain, 3)
        _, short = usage(*command, "60f")
    targets.at_most(f"Memory for 301 frames over {short:.0f} MB for 61", peak / short, 1.15)
    print_table(["Target", "Measured", "Limit", ""], targets.rows)
    return 0 if targets.all_met() else 1


if __name__ == "__main__":
    sys.exit(main())
