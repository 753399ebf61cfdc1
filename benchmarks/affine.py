"""Affine alignment on known warps, beside SIFT, RANSAC and ECC."""

import os
from pathlib import Path

import numpy as np

from benchmarks.dense import ours, seconds_a_pair
from benchmarks.peers import SiftEcc
from benchmarks.tables import Targets, print_table
from benchmarks.warps import corner_error, homography_distance, oxford_pairs, synthetic_warps

_PEER = "SIFT + RANSAC + ECC"


def affine(targets: Targets) -> None:
    methods = {preset: ours("affine", preset) for preset in ("default", "fast")}
    methods[_PEER] = SiftEcc().estimate
    warps = list(synthetic_warps())
    oxford = list(oxford_pairs(Path(os.environ.get("FLOWKIT_DATA", "data"))))
    corners, linear, distances = {}, {}, {}
    for name, method in methods.items():
        found = [(method(pair.first, pair.second).affine, pair) for pair in warps]
        corners[name] = [corner_error(matrix, pair) for matrix, pair in found]
        linear[name] = max(np.abs(matrix - pair.truth[:2])[:, :2].max() for matrix, pair in found)
        distances[name] = [homography_distance(method(p.first, p.second).affine, p) for p in oxford]
    best = [homography_distance(None, pair) for pair in oxford]
    seconds = seconds_a_pair(methods, warps, 2)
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
    targets.at_most("Affine corner error", np.mean(corners["default"]), np.mean(corners[_PEER]))
    targets.at_most("Affine corner error, worst", max(corners["default"]), 0.2)
    targets.at_most("Affine linear part, worst", linear["default"], 1e-3)
    for pair, distance, least in zip(oxford, distances["default"], best, strict=True):
        targets.at_most(f"Affine above the best possible, {pair.name}", distance - least, 0.6)
    targets.at_most("Affine time over the peer's", seconds["default"] / seconds[_PEER], 1)
