"""From a shaky camera's path to the transforms that leave only its intended motion.

A matrix takes out the shake of the whole picture, within the crop, as in Grundmann and others
(2011). A field takes out the quick wobble that remains at each node of the mesh, as in MeshFlow
(Liu and others, 2016). Positions are those of `camera_path`.
"""

from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Any

import numpy as np
from scipy import ndimage

from flowkit.alignment.camera_path import NODES, tracked
from flowkit.alignment.settings import MAX_ZOOM, SMOOTHING, AlignSettings
from flowkit.alignment.smoothing import Smoother
from flowkit.alignment.transforms import Transforms
from flowkit.classical.affine.motions import PARAMETERS, closest_matrix, increment, jacobian
from flowkit.core.types import Progress
from flowkit.imageops.geometry import projected
from flowkit.io.containers.base import Footage, SourceFrame

_BAND = 3.5
"""A factor on the smoothing period. Sway may be so much slower, and wobble is so much faster."""
_UNSEEN = 0.004
"""In half-heights, or 2 px at 1080p. A line may bend by so much, and a still camera stray."""


def stabilised(
    footage: Footage,
    settings: AlignSettings,
    ignore: np.ndarray | None,
    threads: int,
    progress: Progress,
) -> Transforms:
    """Each shot and each stage position is stabilised, and enlarged, on its own."""
    size, shots, unaligned, cuts, count = footage.size, [], [], [], 0
    half = np.multiply(size, (footage.pixel_aspect, 1.0))
    half /= half.min()

    def frames() -> Iterator[SourceFrame]:
        for frame in footage:
            progress("Tracking", frame.index, footage.count)
            yield frame

    for _, series in groupby(frames(), lambda frame: frame.series):
        path = tracked(series, half, ignore, threads)
        meshes = np.array(path.meshes)
        times = np.array(path.times)
        for start, stop in pairwise([0, *path.cuts, len(times)]):
            used = np.setdiff1d(range(start, stop), path.unaligned)
            matrices, fields, zoom = corrections(meshes[used], times[used], half, settings)
            latest = used.searchsorted(range(start, stop), "right") - 1
            shots.append((matrices[latest], fields[latest], [zoom]))
        unaligned += [count + at for at in path.unaligned]
        cuts += [count + at for at in path.cuts]
        count += len(times)
    matrices, fields, zooms = map(np.concatenate, zip(*shots, strict=True))
    to_pixels = np.diag([*(scale := size / half / 2), 1])
    to_pixels[:2, 2] = np.subtract(size, 1) / 2
    matrices = to_pixels @ matrices @ np.linalg.inv(to_pixels)
    nodes = np.ascontiguousarray(np.moveaxis(fields, 1, 3) * scale, "f4") if fields.any() else None
    zoom = float(zooms.max())
    return Transforms(matrices / matrices[:, 2:, 2:], size, size, unaligned, cuts, zoom, nodes)


def corrections(
    meshes: np.ndarray, times: np.ndarray, half: np.ndarray, settings: AlignSettings
) -> tuple[np.ndarray, np.ndarray, float]:
    """For one shot, each frame's matrix and field from the output, and the zoom within them."""
    unmoved = np.tile(np.eye(3), (len(times), 1, 1)), np.zeros_like(meshes), 1.0
    if len(times) < 3 or (most := settings.max_zoom or MAX_ZOOM) == 1:
        return unmoved
    motion: Any = "rigid" if settings.motion == "flow" else settings.motion
    nodes = np.mgrid[-1 : 1 : NODES * 1j, -1 : 1 : NODES * 1j][::-1].reshape(2, -1) * half[:, None]
    flows = meshes.reshape(len(times), 2, -1)
    steps = np.array([closest_matrix(motion, nodes, nodes + flow) for flow in flows])
    travel = np.cumsum(meshes.mean(axis=(2, 3)), axis=0)
    smoother = Smoother(_clock(times, travel) * 2 * np.pi / (settings.smoothing or SMOOTHING))
    shake = _shake(steps, PARAMETERS[motion], smoother)
    # Only what is nearly twice as quick is worth a zoom. The rest goes as far as that crop allows.
    quick = smoother.residual(shake, 0.1)
    if np.abs(quick).max() < _UNSEEN:
        return unmoved
    matrices, zoom = _cropped(shake, quick, half, np.zeros(len(times)), smoother, most)
    if settings.motion != "flow":
        return matrices, unmoved[1], zoom
    # What the matrices leave of the flow, at the places that the output's nodes show.
    rest = np.empty(flows.shape, np.float32)
    for out, mesh, step, matrix in zip(rest, meshes, steps, matrices, strict=True):
        shown = projected(matrix, nodes).clip(-half[:, None], half[:, None])
        at = (shown / half[:, None] + 1)[::-1] * (NODES - 1) / 2
        flow = [ndimage.map_coordinates(one, at, order=1, mode="nearest") for one in mesh]
        out[:] = shown + flow - projected(step, shown)
    fields = _wobble(rest.reshape(meshes.shape), smoother, 1 - 1 / zoom)
    margins = np.linalg.norm(fields, axis=1).max(axis=(1, 2))
    matrices, zoom = _cropped(shake, quick, half, margins, smoother, most)
    return matrices, fields * zoom, zoom


def _clock(times: np.ndarray, travel: np.ndarray) -> np.ndarray:
    """Even times, unless the frames' own explain the travel clearly better: many files' are off."""

    def roughness(clock: np.ndarray) -> float:
        before, after = np.diff(clock)[:-1, None], np.diff(clock)[1:, None]
        between = (travel[:-2] * after + travel[2:] * before) / (before + after + 1e-9)
        return np.square(travel[1:-1] - between).sum()

    even = np.linspace(times[0], times[-1], len(times))
    return times if roughness(times) < 0.8 * roughness(even) else even


def _shake(steps: np.ndarray, count: int, smoother: Smoother) -> np.ndarray:
    """Each frame's departure from the intended path, as weights of `count` generators.

    As in trend filtering (Kim and others, 2009), the penalty gives way where a lasting acceleration
    is more than the shake nearby could cause, so that a pan may start and stop.
    """
    shake, stiffness = np.zeros((len(steps), count)), np.ones((count, len(steps) - 2, 1))
    nearby = min(round(4 * np.pi * smoother.radian), len(steps))
    for _ in range(10):
        # Rotations and shifts do not commute, so the path is summed from the steps that the
        # corrections so far leave, and those corrections are added back.
        moved = _exp(shake)
        left = np.linalg.solve(np.roll(moved, 1, axis=0), steps @ moved)
        path = shake - np.cumsum(_log(left, count), axis=0)
        shake = np.hstack(list(map(smoother.residual, path.T[..., None], stiffness)))
        medians = [ndimage.median_filter(one, nearby) for one in np.abs(shake.T)]
        sigma = 1.5 * np.transpose(medians) + 1e-9
        lasting = smoother.acceleration(path - shake)
        lasting = ndimage.gaussian_filter1d(lasting, 0.6 * smoother.radian, axis=0)
        stiffness = 1 / np.maximum((lasting / sigma[1:-1]).T[..., None] ** 2, 1)
    # Slower sway goes too, wherever it is small beside the shake.
    sway = smoother.residual(path, _BAND**4) - shake
    size = ndimage.gaussian_filter1d((2 * sway / sigma) ** 2, 5 * smoother.radian, axis=0)
    return shake + sway / (1 + size**3)


def _cropped(
    shake: np.ndarray,
    quick: np.ndarray,
    half: np.ndarray,
    margins: np.ndarray,
    smoother: Smoother,
    max_zoom: float,
) -> tuple[np.ndarray, float]:
    """The matrices of the smoothest path within the zoom that `quick` shake needs, and that zoom.

    They keep the output's corners inside each frame, by its margin.
    """
    corners, zoom = half[:, None] * [[-1, 1, 1, -1], [-1, -1, 1, 1]], 1.0
    bounds, needed = half[:, None] - margins[:, None, None], _exp(quick)
    for _ in range(8):
        zoom *= float(np.abs(projected(needed, corners / zoom) / bounds).max())
        zoom = min(max(zoom, 1 + _UNSEEN), max_zoom)

    def room(weights: np.ndarray) -> np.ndarray:
        shown = projected(_exp(weights), corners / zoom)
        return np.hstack([bounds - shown, bounds + shown]).reshape(len(shown), -1)

    uses = jacobian(corners / zoom, shake.shape[1]).transpose(2, 0, 1).reshape(8, -1)
    matrices = _exp(smoother.limited(shake, room, np.vstack([uses, -uses])))
    return matrices @ np.diag([1 / zoom, 1 / zoom, 1]), zoom


def _wobble(flow: np.ndarray, smoother: Smoother, crop: float) -> np.ndarray:
    """The field against the quick part of (frames, 2, NODES, NODES) flow.

    It fades wherever it would visibly bend a row or a column, or take over half of the `crop`.
    """
    fields = np.empty_like(flow)
    for row in np.ndindex(2, NODES):
        fields[:, *row] = smoother.residual(-flow[:, *row].cumsum(0, float), _BAND**-4)
    lines = np.vander(np.arange(NODES), 2)
    crooked = np.hstack([fields[:, 1], fields[:, 0].swapaxes(1, 2)])
    crooked -= crooked @ lines @ np.linalg.pinv(lines)
    excess = np.maximum(
        np.abs(crooked).max(axis=(1, 2)) / _UNSEEN,
        np.linalg.norm(fields, axis=1).max(axis=(1, 2)) * 2 / crop,
    )
    width = 2 * round(smoother.radian) + 1
    gain = ndimage.uniform_filter1d(ndimage.minimum_filter1d(1 / excess.clip(1), width), width)
    return fields * gain[:, None, None, None]


def _generators(count: int) -> np.ndarray:
    return np.array([(increment(one) - np.eye(3)).ravel() for one in np.eye(8)[:count]])


def _exp(weights: np.ndarray) -> np.ndarray:
    """Cayley's map, which like the exponential keeps a sum of generators in their family."""
    half = (weights @ _generators(weights.shape[1])).reshape(-1, 3, 3) / 2
    return np.linalg.solve(np.eye(3) - half, np.eye(3) + half)


def _log(matrices: np.ndarray, count: int) -> np.ndarray:
    half = np.linalg.solve(matrices + np.eye(3), matrices - np.eye(3))
    return (
        2 * (half - half[:, 2:, 2:] * np.eye(3)).reshape(-1, 9) @ np.linalg.pinv(_generators(count))
    )
