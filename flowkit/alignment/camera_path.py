"""The camera's motion through a video, as a coarse mesh for each frame, and where its shots end.

Positions count from the picture's centre, in square units of half its shorter side. `half` is half
the picture's width and height in those units.
"""

from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.ndimage import map_coordinates

from flowkit.alignment.transforms import node_weights
from flowkit.classical.flow.mode import solve
from flowkit.classical.job import new_job
from flowkit.classical.settings import SolverSettings
from flowkit.core.errors import NoMatchError
from flowkit.core.parallel import ahead
from flowkit.imageops.workers import SERIAL
from flowkit.io.containers.base import SourceFrame
from flowkit.io.pixels import shrunk
from flowkit.io.video import USUAL_RATE

_TRACKED_SIDE = 360
"""Pixels. Flow is found with the shorter side near this, where it is quick and precise enough."""
NODES = 7
"""Along each side of a mesh: enough for a rolling shutter's waves, too few to follow a person."""
_STIFFNESS = (1e4, 1e4, 1e3, 100, 10, 10)
"""A thin plate's weight beside a cell's, in each round. It bends only once outliers are known."""


class CameraPath(NamedTuple):
    meshes: list[np.ndarray]
    """For each frame, (2, NODES, NODES) flow to the last aligned one; zero where there is none."""
    times: list[float]
    """Seconds. A folder or a stack runs at the usual rate."""
    cuts: list[int]
    unaligned: list[int]


def tracked(
    frames: Iterable[SourceFrame], half: np.ndarray, ignore: np.ndarray | None, threads: int
) -> CameraPath:
    """Follow the background through the frames, of which only a few are held at a time."""
    spread, still = threads if threads > 1 else 0, np.zeros((2, NODES, NODES), np.float32)
    mask = None if ignore is None else _small(ignore.astype(np.float32)) > 0

    def images() -> Iterable[SourceFrame]:
        for frame in frames:
            path.times.append(float(frame.index / USUAL_RATE) if frame.time is None else frame.time)
            yield frame

    path, earlier, trust = CameraPath([still], [], [], []), still, None
    pairs = pairwise(ahead(lambda frame: _small(frame.image()), images(), spread))
    for index, (before, image, cells) in enumerate(
        ahead(lambda pair: (*pair, _cells(*pair, mask)), pairs, spread), 1
    ):
        found = _fitted(cells, trust, half)
        # One flash or blurred frame is no cut, if the shot goes on behind it.
        after_cut = not found and path.cuts[-1:] == [index - 1]
        if after_cut and (found := _fitted(_cells(earlier, image, mask), None, half)):
            path.unaligned.append(path.cuts.pop())
        if not found:
            path.cuts.append(index)
        mesh, trust = found or (still, None)
        path.meshes.append(mesh)
        earlier = before
    return path


def _small(image: np.ndarray) -> np.ndarray:
    return shrunk(image, 1 / max(round(min(image.shape[:2]) / _TRACKED_SIDE), 1))


def _cells(before: np.ndarray, image: np.ndarray, ignore: np.ndarray | None) -> np.ndarray | None:
    """(3, rows, columns) means: the flow back, in cells, and the texture. None across a cut."""
    try:
        job = new_job(image, before, SolverSettings(preset="fast"), SERIAL, ignore=ignore)
        flow = solve(job._replace(occlusion=False)).flow[:, ::2, ::2]
    except NoMatchError:
        return None
    energy = np.square(np.gradient(job.first[:, ::2, ::2].mean(axis=0)))
    if job.ignored:
        energy[:, job.ignored[0][::2, ::2]] = 0
    u, v, *energies = (shrunk(one, 4 * (NODES - 1) / min(one.shape)) for one in (*flow, *energy))
    down, across = np.divide(u.shape, image.shape[:2])
    return np.array([u * across, v * down, np.minimum(*energies)])


def _fitted(
    cells: np.ndarray | None, trust: np.ndarray | None, half: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """The mesh that most cells follow, by Geman and McClure's weights, and the trust in each cell.

    Trust moves on with the flow, so a passing thing stays an outlier when it fills the picture.
    Flow that mostly misses the mesh by a fifth of a cell is not a camera's, and gives None.
    """
    if cells is None:
        return None
    shape, (basis, bending) = cells.shape[1:], _thin_plate(cells.shape[1:], half[0] / half[1])
    flow, texture = cells[:2].reshape(2, -1).T, cells[2].ravel()
    votes = texture / (texture + texture.mean() / 10 + 1e-12) + 1e-9  # Area counts, not contrast.
    if trust is not None:
        there = np.indices(shape) + cells[1::-1]
        votes *= map_coordinates(trust, there, order=0, mode="nearest").ravel() + 0.05

    def median(values: np.ndarray) -> np.ndarray:
        return np.quantile(values, 0.5, axis=0, weights=votes, method="inverted_cdf")

    # What is fixed to the camera has no noise or parallax, so even a minority of it would win.
    speeds = np.square(flow).sum(axis=1) + 1e-12
    votes *= speeds / (speeds + median(speeds) / 25)
    fitted = median(flow)
    for stiffness in _STIFFNESS:
        misses = np.square(flow - fitted).sum(axis=1)
        weights = votes / (1 + misses / (6 * median(misses) + 1e-8)) ** 2
        weighted = basis.T * (weights / weights.mean())
        mesh = np.linalg.solve(weighted @ basis + stiffness * bending, weighted @ flow)
        fitted = basis @ mesh
    if median(misses) > 0.2**2:
        return None
    mesh = (mesh * 2 * half / shape[::-1]).T.reshape(2, NODES, NODES)
    # Parallax, which grows with the camera's speed, keeps its trust. Else an overlay, which has
    # no noise, would come to outvote the scene.
    tolerance = 6 * median(misses) + min(np.square(fitted).mean(), 0.1**2) + 1e-8
    return mesh.astype(np.float32), 1 / (1 + (misses.reshape(shape) / tolerance) ** 2)


@lru_cache(1)
def _thin_plate(shape: tuple[int, ...], aspect: float) -> tuple[np.ndarray, np.ndarray]:
    """The nodes' weights at the cells' centres, and the matrix of a mesh's bending energy."""
    basis = np.kron(*(node_weights(NODES, count, 1 - 1 / count).toarray() for count in shape))
    value, slope, curvature = (
        one @ one.T for one in (np.diff(np.eye(NODES), order) for order in range(3))
    )
    bending = np.kron(curvature, value) * aspect**2 + np.kron(value, curvature) / aspect**2
    # A trace of stretching energy settles the mesh where texture lies only on a spot or a line.
    stretching = (np.kron(slope, value) + np.kron(value, slope)) * 1e-4
    return basis.astype(float), bending + 2 * np.kron(slope, slope) + stretching
