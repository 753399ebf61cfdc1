"""Affine mode and registration, beside OpenCV's SIFT and ECC, and pystackreg."""

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from pystackreg import StackReg

import flowkit
from benchmarks.hard_stacks import hard_stacks
from benchmarks.hard_warps import KINDS, hard_pair
from benchmarks.tables import Targets, best_seconds, print_table
from benchmarks.warps import (
    WarpedPair,
    corner_error,
    drifting_stack,
    least_affine_distance,
    mean_distance,
    oxford_pairs,
    synthetic_warps,
)
from flowkit.alignment.aligner import Aligner
from flowkit.alignment.settings import AlignSettings
from flowkit.core.types import silent
from flowkit.imageops.workers import Workers
from flowkit.io.containers.array import ArrayFootage

_Aligner = Callable[[np.ndarray, np.ndarray], np.ndarray]
_Stack = list[np.ndarray]
_ECC_PEER, _MAGSAC_PEER = "SIFT + RANSAC + ECC", "SIFT + MAGSAC"
_GRAF_TARGETS = {"graf 2": 0.58, "graf 3": 1.51, "graf 4": 1.02}
_STACKS = (
    ("beads", 300, 256, 20),
    ("cells", 1000, 256, 20),
    ("immunohistochemistry", 300, 256, 20),
    ("camera", 100, 512, 10),
)
"""The specimen, photons, side and frames."""
_UNTIL = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-6


def affine(targets: Targets) -> None:
    """Every time is CPU time on one thread."""
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    oxford = list(oxford_pairs(Path(os.environ.get("FLOWKIT_DATA", "data"))))
    _affine_maps(targets, [pair for pair in oxford if pair.name not in _GRAF_TARGETS])
    if oxford:
        _homographies(targets, oxford)
    _hard_kinds(targets)
    _stacks(targets)
    hard_stacks(targets)
    cv2.setNumThreads(threads)


def _affine_maps(targets: Targets, oxford: list[WarpedPair]) -> None:
    methods = {"default": _ours(), "fast": _ours(preset="fast"), _ECC_PEER: _sift_ecc}
    warps = list(synthetic_warps())
    corners, linear, distances = {}, {}, {}
    for name, method in methods.items():
        found = [(method(pair.first, pair.second), pair) for pair in warps]
        corners[name] = [corner_error(matrix, pair) for matrix, pair in found]
        linear[name] = max(np.abs(matrix - pair.truth)[:2, :2].max() for matrix, pair in found)
        distances[name] = [mean_distance(method(p.first, p.second), p) for p in oxford]
    best, seconds = list(map(least_affine_distance, oxford)), _seconds(methods, warps[::3])
    rows = [
        [
            name,
            *(f"{summary(corners[name]):.3f}" for summary in (np.mean, np.max)),
            f"{linear[name]:.1e}",
            *(f"{distance:.2f}" for distance in distances[name]),
            f"{seconds[name]:.3f}",
        ]
        for name in methods
    ]
    print_table(
        ["Affine", "Corners, mean", "Worst", "Linear part", *(pair.name for pair in oxford), "s"],
        [*rows, ["Best possible", "", "", "", *(f"{distance:.2f}" for distance in best), ""]],
    )
    targets.at_most("Affine corner error", np.mean(corners["default"]), np.mean(corners[_ECC_PEER]))
    targets.at_most("Affine corner error, worst", max(corners["default"]), 0.2)
    targets.at_most("Affine linear part, worst", linear["default"], 1e-3)
    for pair, distance, least in zip(oxford, distances["default"], best, strict=True):
        targets.at_most(f"Affine above the best possible, {pair.name}", distance - least, 0.6)
    targets.at_most("Affine time over the peer's", seconds["default"] / seconds[_ECC_PEER], 1)


def _homographies(targets: Targets, oxford: list[WarpedPair]) -> None:
    methods = {"default": _ours("homography"), _MAGSAC_PEER: _sift_magsac}
    rows = []
    for pair in oxford:
        ours, peer = (mean_distance(one(pair.first, pair.second), pair) for one in methods.values())
        own_time, peer_time = _seconds(methods, [pair]).values()
        rows.append(
            [pair.name, f"{ours:.2f}", f"{peer:.2f}", f"{own_time:.3f}", f"{peer_time:.3f}"]
        )
        if pair.name in _GRAF_TARGETS:
            targets.at_most(f"Homography, {pair.name}", ours, _GRAF_TARGETS[pair.name])
            targets.at_most(
                f"Homography time over the peer's, {pair.name}", own_time / peer_time, 1
            )
    print_table(["Homography", "px", f"{_MAGSAC_PEER}, px", "s", f"{_MAGSAC_PEER}, s"], rows)


def _hard_kinds(targets: Targets) -> None:
    method, errors = _ours(), {}
    for kind in KINDS:
        pairs = [hard_pair(kind, seed) for seed in range(10)]
        errors[kind] = [mean_distance(method(pair.first, pair.second), pair) for pair in pairs]
    rows = [[kind, f"{np.median(own):.3f}", f"{max(own):.3f}"] for kind, own in errors.items()]
    print_table(["Affine, 10 pairs of each kind", "Median, px", "Worst"], rows)
    targets.at_most("Affine on the hard kinds, worst", max(map(max, errors.values())), 0.3)


def _stacks(targets: Targets) -> None:
    methods = {"flowkit": _registered, "ECC": _registered_by_ecc, "pystackreg": _stack_reg}
    rows = []
    _registered([frame for frame, _ in drifting_stack("beads", 2)])  # Loads the kernels.
    for specimen, photons, side, count in (*_STACKS, ("beads", 300, 256, 500)):
        frames, truths = zip(*drifting_stack(specimen, count, photons, side), strict=True)
        pairs = [WarpedPair("", frames[0], *one) for one in zip(frames, truths, strict=True)]
        errors, seconds = {}, {}
        for name, method in methods.items():
            began = time.process_time()
            matrices = method(list(frames))
            seconds[name] = (time.process_time() - began) / (count - 1)
            errors[name] = list(map(mean_distance, matrices, pairs[1:]))
        title = f"{specimen}, {photons} photons, {side}², {count} frames"
        rows.append(
            [title, *(f"{np.mean(errors[n]):.3f} / {seconds[n] * 1e3:.1f}" for n in methods)]
        )
        targets.at_most(f"Registration, {title}", np.mean(errors["flowkit"]), 0.02)
        targets.at_most("… time over pystackreg's", seconds["flowkit"] / seconds["pystackreg"], 0.5)
    targets.at_most("… its last 50 frames", np.mean(errors["flowkit"][-50:]), 0.02)
    print_table(["Rigid registration: px / ms a frame", *methods], rows)


def _seconds(methods: dict[str, _Aligner], pairs: list[WarpedPair]) -> dict[str, float]:
    def every_pair(method: _Aligner) -> None:
        for pair in pairs:
            method(pair.first, pair.second)

    jobs = {name: partial(every_pair, method) for name, method in methods.items()}
    return {name: s / len(pairs) for name, s in best_seconds(jobs, 2, time.process_time).items()}


def _ours(motion: str = "affine", preset: str = "default") -> _Aligner:
    estimator = flowkit.FilterFlow("affine", preset, threads=1, motion=motion)
    return lambda first, second: estimator.estimate(first, second).matrix


def _registered(frames: _Stack) -> _Stack:
    aligner = Aligner(ArrayFootage(np.array(frames), None), AlignSettings(), Workers(1), silent)
    return list(aligner.transforms(None).matrices[1:])


def _registered_by_ecc(frames: _Stack) -> _Stack:
    """With its default blur, which suits noise."""
    first, matrices = np.float32(frames[0]), [np.eye(3)]
    for frame in frames[1:]:
        matrices.append(_ecc(first, np.float32(frame), matrices[-1][:2], cv2.MOTION_EUCLIDEAN, 5))
    return matrices[1:]


def _stack_reg(frames: _Stack) -> _Stack:
    return [StackReg(StackReg.RIGID_BODY).register(frames[0], frame) for frame in frames[1:]]


def _sift_ecc(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    first, second = _grey(first), _grey(second)
    start, _ = cv2.estimateAffine2D(*_sift_matches(first, second))
    # ECC is four times as accurate on these warps without its default blur.
    return _ecc(first, second, start, cv2.MOTION_AFFINE, 1)


def _sift_magsac(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return cv2.findHomography(*_sift_matches(_grey(first), _grey(second)), cv2.USAC_MAGSAC, 3)[0]


def _ecc(
    first: np.ndarray, second: np.ndarray, start: np.ndarray, model: int, blur: int
) -> np.ndarray:
    _, matrix = cv2.findTransformECC(first, second, np.float32(start), model, _UNTIL, None, blur)
    return np.vstack([matrix, (0, 0, 1)])


def _sift_matches(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points that pass Lowe's ratio test."""
    (here, own), (there, others) = (
        cv2.SIFT_create().detectAndCompute(image, None) for image in (first, second)
    )
    candidates = cv2.BFMatcher().knnMatch(own, others, k=2)
    matches = [best for best, rival in candidates if best.distance < 0.75 * rival.distance]
    sources = np.float32([here[match.queryIdx].pt for match in matches])
    return sources, np.float32([there[match.trainIdx].pt for match in matches])


def _grey(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.ndim == 3 else image


if __name__ == "__main__":
    results = Targets()
    affine(results)
    print_table(["Target", "Measured", "Limit", ""], results.rows)
