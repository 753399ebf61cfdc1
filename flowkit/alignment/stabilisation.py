"""From a shaky camera's path to the matrices that leave only its intended motion.

The path is smoothed by penalising its acceleration (Whittaker), which keeps a steady pan exactly,
up to a shot's ends. As in L1 trend filtering (Kim and others, 2009), the penalty gives way where
the acceleration is more than the shake could cause, so a pan may start and stop. Slower sway is
removed too, wherever it is small beside the shake.
"""

from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Any

import numpy as np
from scipy.linalg import solveh_banded
from scipy.ndimage import gaussian_filter1d

from flowkit.alignment.camera_path import tracked
from flowkit.alignment.settings import SMOOTHING, AlignSettings
from flowkit.alignment.transforms import Transforms
from flowkit.core.types import Progress
from flowkit.imageops.geometry import projected
from flowkit.io.containers.base import Footage, SourceFrame

_ROUNDS = 12
"""Of reweighting. The last two remove sway."""
_TERMS = 8
"""Of the series for a matrix's logarithm and exponential."""
_SHORTEST_INTERVAL = 0.003
"""In radians at the cutoff. Frames that lie closer would make the equations singular."""
_LARGEST_CORRECTION = 0.2
"""In half-heights of the frame: beyond it, the camera is followed and not cropped for."""
_LARGEST_ZOOM = 1.5
"""Beyond this factor, repeating the edge costs less than the crop."""
_INTENDED = 0.5
"""Acceleration at the cutoff, or slower sway, beyond this share of the shake counts as intended."""
_CALMER = 3.5
"""How many times slower than the cutoff that sway may be."""


def stabilised(
    footage: Footage,
    settings: AlignSettings,
    ignore: np.ndarray | None,
    threads: int,
    progress: Progress,
) -> Transforms:
    """Each shot and each stage position is stabilised on its own."""
    motion: Any = "rigid" if settings.motion == "flow" else settings.motion
    size, matrices, unaligned, cuts, zoom = footage.size, [], [], [], 1.0

    def frames() -> Iterator[SourceFrame]:
        for frame in footage:
            progress("Tracking", frame.index, footage.count)
            yield frame

    for _, series in groupby(frames(), lambda frame: frame.series):
        path = tracked(series, size, motion, ignore, threads)
        unaligned += [len(matrices) + at for at in path.unaligned]
        cuts += [len(matrices) + at for at in path.cuts]
        steps, times = np.array(path.steps), np.array(path.times)
        for start, stop in pairwise([0, *path.cuts, len(steps)]):
            part = slice(start, stop)
            shot, enlarged = _shot(steps[part], times[part], size, settings.smoothing or SMOOTHING)
            matrices.extend(shot)
            zoom = max(zoom, enlarged)
    return Transforms(np.array(matrices), size, size, unaligned, cuts, zoom)


def _shot(
    steps: np.ndarray, times: np.ndarray, size: tuple[int, int], smoothing: float
) -> tuple[np.ndarray, float]:
    """For one shot, each frame's matrix from the output, and the zoom that they include.

    `steps` are (n, 3, 3), from the frame before; the first is not used.
    """
    radius = min(size) / 2
    to_pixels = np.array(
        [[radius, 0, (size[0] - 1) / 2], [0, radius, (size[1] - 1) / 2], [0, 0, 1]]
    )
    centred = np.linalg.solve(to_pixels, steps @ to_pixels)
    centred[0] = np.eye(3)
    corrections = _exp(_corrections(centred, times, 2 * np.pi / smoothing))
    zoom = _least_zoom(corrections, (np.array(size) - 1) / 2 / radius)
    matrices = to_pixels @ corrections @ np.diag([1 / zoom, 1 / zoom, 1]) @ np.linalg.inv(to_pixels)
    return matrices / matrices[:, 2:, 2:], zoom


def _corrections(steps: np.ndarray, times: np.ndarray, cutoff: float) -> np.ndarray:
    """The logarithm of each frame's departure from the smooth path."""
    count = len(steps)
    shake = np.zeros((count, 9))
    if count < 3:
        return shake.reshape(-1, 3, 3)
    stiffness, fidelity = np.ones((count - 2, 9)), np.ones((count, 9))
    intervals = np.diff(times).clip(_SHORTEST_INTERVAL / cutoff)
    before, after = intervals[:-1], intervals[1:]
    stencil = np.array([after, -before - after, before]) * 2 / (before * after * (before + after))
    stencil = stencil[..., None] / cutoff**2
    for done in range(_ROUNDS):
        # Rotations and shifts do not commute, so the path is summed from the steps that the
        # corrections so far leave, and those corrections are added back.
        moved = _exp(shake.reshape(-1, 3, 3))
        left = np.linalg.solve(moved, steps @ np.concatenate([moved[:1], moved[:-1]]))
        path = np.cumsum(_log(left).reshape(count, 9), axis=0) + shake
        shake = _residuals(path, stencil, stiffness, fidelity)
        usual = 1.5 * np.median(np.abs(shake), axis=0) + 1e-9
        if done < _ROUNDS - 2:
            curvature = _curvature(path - shake, stencil) / (_INTENDED * usual)
            stiffness = 1 / np.sqrt(1 + curvature**2)
            fidelity *= np.maximum(np.abs(shake) / _LARGEST_CORRECTION, 1) ** 4
        else:
            sway = _residuals(path, stencil * _CALMER**2, np.ones_like(stiffness), fidelity) - shake
            span = 5 / cutoff / np.median(before)
            size = gaussian_filter1d(sway**2, span, axis=0) / (_INTENDED * usual) ** 2
            shake += sway / (1 + size**3)
    return shake.reshape(-1, 3, 3)


def _curvature(path: np.ndarray, stencil: np.ndarray) -> np.ndarray:
    return stencil[0] * path[:-2] + stencil[1] * path[1:-1] + stencil[2] * path[2:]


def _residuals(
    path: np.ndarray, stencil: np.ndarray, stiffness: np.ndarray, fidelity: np.ndarray
) -> np.ndarray:
    """For each column, the r that minimises Σ fidelity·r² + Σ stiffness·curvature(path − r)²."""
    bands, right_side = np.zeros((3, *path.shape)), np.zeros(path.shape)
    bands[0] = fidelity
    for one in range(3):
        rows = slice(one, len(path) - 2 + one)
        right_side[rows] += stiffness * stencil[one] * _curvature(path, stencil)
        for other in range(one, 3):
            bands[other - one, rows] += stiffness * stencil[one] * stencil[other]
    columns = zip(np.moveaxis(bands, 2, 0), right_side.T, strict=True)
    return np.column_stack([solveh_banded(*system, lower=True) for system in columns])


def _log(matrices: np.ndarray) -> np.ndarray:
    """By the series of the inverse hyperbolic tangent, which holds for rotations of up to 90°."""
    matrices = matrices / np.cbrt(np.linalg.det(matrices))[:, None, None]
    term = np.linalg.solve(matrices + np.eye(3), matrices - np.eye(3))
    total, squared = term, term @ term
    for power in range(3, _TERMS, 2):
        term = term @ squared
        total = total + term / power
    return 2 * total


def _exp(logarithms: np.ndarray) -> np.ndarray:
    total = np.eye(3) + logarithms / _TERMS
    for power in range(_TERMS - 1, 0, -1):
        total = np.eye(3) + logarithms @ total / power
    return total


def _least_zoom(corrections: np.ndarray, half: np.ndarray) -> float:
    """The least at which every output's corners lie inside its frame."""
    corners = half[:, None] * [[-1, 1, 1, -1], [-1, -1, 1, 1]]
    low, high = 1.0, _LARGEST_ZOOM
    for _ in range(20):
        middle = (low + high) / 2
        inside = (np.abs(projected(corrections, corners / middle)) <= half[:, None]).all()
        low, high = (low, middle) if inside else (middle, high)
    return high if low > 1 else 1.0
