"""Rough matrices that many keypoint matches agree on, by RANSAC (Fischler and Bolles)."""

import numpy as np

from flowkit.classical.affine.keypoints import Keypoints, closest_descriptors, find_keypoints
from flowkit.classical.affine.pyramids import Pyramid
from flowkit.imageops.geometry import matrix_between, projected
from flowkit.imageops.workers import Workers

_MOST_MATCHES, _MOST_SEEDS, _MOST_TRIES = 600, 100, 4
"""The best matches that are used, those of them that seed a group, and the motions looked for. They
bound the time."""
_FEWEST_SUPPORTERS = 5
"""Matches: two more than any affine map fits."""
_FRAME_TOLERANCE = 0.6
"""How far a match's rotation and zoom, as a complex number, may be from the seed's, relatively."""


def matched_matrices(
    first: Pyramid, second: Pyramid, pixels: int = 130_000, spacing: int = 16
) -> list[np.ndarray]:
    """Unchecked 3×3 matrices at any rotation and zoom, from levels of at most `pixels`."""
    workers = first.workers
    here, there = workers.both(
        lambda: find_keypoints(first.levels, pixels, spacing, workers),
        lambda: find_keypoints(second.levels, pixels, spacing, workers),
    )
    return _agreed_matrices(here, there, workers)


def _agreed_matrices(first: Keypoints, second: Keypoints, workers: Workers) -> list[np.ndarray]:
    """One matrix for each motion in the scene, the best supported first.

    A single match gives a rotation, a zoom and a shift, so every match can be a seed.
    """
    if min(len(first.positions), len(second.positions)) < _FEWEST_SUPPORTERS:
        return []
    partners, ratios = closest_descriptors(first.descriptors, second.descriptors, workers)
    chosen = np.argsort(ratios, kind="stable")[:_MOST_MATCHES]
    # Many corners that claim one partner would support a matrix that collapses the image.
    chosen = chosen[np.sort(np.unique(partners[chosen], return_index=True)[1])]
    sources, targets = first.positions[chosen], second.positions[partners[chosen]]
    sizes = np.abs(second.frames[partners[chosen]])
    rotations = second.frames[partners[chosen]] / first.frames[chosen]

    seeds = slice(_MOST_SEEDS)
    expected = rotations[seeds, None] * (sources - sources[seeds, None])
    miss = np.abs(targets - targets[seeds, None] - expected)
    agree = (miss < 3 * sizes + 0.3 * np.abs(expected)) & (
        np.abs(rotations - rotations[seeds, None])
        < _FRAME_TOLERANCE * np.abs(rotations[seeds, None])
    )
    found = []
    for _ in range(_MOST_TRIES):
        seed = agree.sum(axis=1).argmax()
        if agree[seed].sum() < _FEWEST_SUPPORTERS:
            break
        for matrix, supporters in _consensus(sources, targets, sizes, agree[seed]):
            if supporters.sum() >= _FEWEST_SUPPORTERS:
                found.append((supporters.sum(), matrix))
        if supporters.sum() >= _FEWEST_SUPPORTERS:
            agree[:, supporters] = agree[supporters[seeds]] = False
        else:
            agree[agree[seed, seeds]] = False
    return [matrix for _, matrix in sorted(found, key=lambda entry: -entry[0])]


def _consensus(
    sources: np.ndarray, targets: np.ndarray, sizes: np.ndarray, group: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The affine map that most of a loosely agreeing group fits closely, with its supporters.

    The homography that grows from it follows, if it gains many more.
    """
    points = np.column_stack([sources.real, sources.imag, np.ones(len(sources))])
    members = np.flatnonzero(group)
    triples = members[np.random.default_rng(0).integers(len(members), size=(64, 3))]
    corners = points[triples]
    corners[np.abs(np.linalg.det(corners)) < 1] = np.eye(3)
    maps = np.linalg.solve(corners, targets[triples][..., None])[..., 0]
    misses = np.abs(np.einsum("tk,nk->tn", maps, points[members]) - targets[members])
    best = maps[np.minimum(misses / sizes[members], 2).sum(axis=1).argmin()]
    here, there = points.T[:2], np.array([targets.real, targets.imag])
    supporters, fits = np.abs(points @ best - targets) < 2 * sizes, []
    for projective, tolerances in ((False, (2, 2)), (True, (6, 6, 4, 3, 2))):
        for tolerance in tolerances:
            weights = (supporters + 1e-12) / sizes**2
            matrix = matrix_between(here, there, weights, projective=projective)
            supporters = np.hypot(*(projected(matrix, here) - there)) < tolerance * sizes
        fits.append((matrix, supporters))
        if supporters.sum() < 1.5 * _FEWEST_SUPPORTERS:
            break
    return fits if fits[-1][1].sum() > 1.2 * fits[0][1].sum() + 3 else fits[:1]
