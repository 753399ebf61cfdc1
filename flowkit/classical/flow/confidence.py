"""The chance that a vector is within a pixel, from what the stages saw on their way to it.

One hidden layer joins the cues, as Mac Aodha and others (2013) learned to.
`python -m benchmarks.fitting.flow_confidence` fits its weights to generated scenes.
"""

import numpy as np
from PIL import Image

from flowkit.classical.flow.solver import DenseFlow
from flowkit.imageops.jit import Workers
from flowkit.imageops.perceptron import predict, stored_weights
from flowkit.imageops.planes import blurred
from flowkit.imageops.simd import LANES


def confidence(dense: DenseFlow, workers: Workers) -> np.ndarray:
    """(H, W) float32, at the images' size."""
    planes = cues(dense, workers)
    count, rows, columns = planes.shape
    padded = np.pad(planes, ((0, 0), (0, 0), (0, -columns % LANES)))
    vectors = np.ascontiguousarray(padded.reshape(count, rows, -1, LANES).transpose(1, 2, 0, 3))
    chance = np.empty((rows, columns), np.float32)
    weights = stored_weights(__package__)
    workers.run(lambda top, end: predict(vectors[top:end], *weights, top, chance), rows)
    chance = 0.5 + 0.5 * np.tanh(0.5 * chance)
    _, height, width = dense.found.first.image(0).shape
    spacing = dense.found.matches.stride * 2**dense.found.level
    extended = Image.fromarray(np.pad(chance, ((0, 1), (0, 1)), "edge"))
    box = 0, 0, width / spacing, height / spacing
    return np.array(extended.resize((width, height), Image.Resampling.BILINEAR, box))


def cues(dense: DenseFlow, workers: Workers) -> np.ndarray:
    """(count, rows, columns) on PatchMatch's seeds, each of about unit size."""
    found = dense.found
    matches, (_, _, forward, backward) = found.matches, found.search
    stride, size = matches.stride, 2**found.level
    y, x = matches.seeds()

    def at_seeds(planes: np.ndarray, level: int) -> np.ndarray:
        rows, columns = (((at + 0.5) * 2.0 ** (found.level - level)).astype(int) for at in (y, x))
        return planes.take(rows[:, 0], axis=-2, mode="clip").take(columns, axis=-1, mode="clip")

    assert dense.fit is not None
    flow = at_seeds(dense.flow, dense.level) * 2**dense.level
    start = at_seeds(dense.interpolated, found.level + 1) * (2 * size)
    to_x, to_y = (
        x.astype(np.float32) + flow[0] / size,
        y.astype(np.float32) + flow[1] / size,
    )
    rows, columns = backward.costs.shape
    inside = (to_x > 0) & (to_x < columns * stride) & (to_y > 0) & (to_y < rows * stride)
    landing = (to_y / stride).astype(np.int32).clip(0, rows - 1) * columns
    landing += (to_x / stride).astype(np.int32).clip(0, columns - 1)
    returning = backward.offsets.reshape(-1, 2).take(landing, axis=0).astype(np.float32)
    miss = _length(matches.flow * size - flow)
    grey = found.first.image(found.level + 1).mean(axis=0, keepdims=True)
    smooth = blurred(flow, 2.0, workers)
    across, down = np.gradient(grey[0])[::-1]
    products = at_seeds(np.array([across * across, across * down, down * down]), found.level + 1)
    xx, xy, yy = blurred(products, 1.2, workers)
    weakest = np.sqrt(np.abs(xx + yy - np.sqrt((xx - yy) ** 2 + 4 * xy * xy)))
    divergence = np.gradient(smooth[0], axis=1) + np.gradient(smooth[1], axis=0)
    residual, hidden = (at_seeds(plane, dense.level) for plane in dense.fit)
    local = np.array(
        [
            _roughness(flow) / size,
            _length(flow - start).clip(max=4),
            residual,
            np.sqrt(products[0] + products[2]),
            hidden,
            matches.weights / (1 + (miss / size) ** 2),
            miss.clip(max=4 * size),
            _length(np.moveaxis(returning, 2, 0) * size + flow).clip(max=4 * size),
            _length(flow - smooth),
            weakest,
            # What neither noise nor an occlusion explains may be an object that was lost.
            np.where(hidden, 0, residual - 3 * np.median(residual[::4, ::4])).clip(min=0),
        ],
        np.float32,
    )
    least = 0.03, 0.03, 0.002, 0.002, 0.05, 0.02, 0.1, 0.3, 0.01, 0.001, 0.02
    floors = np.array(least, np.float32)[:, None, None]
    wide = blurred(local, 3.5, workers)
    logs = workers.both(
        lambda: np.log1p(blurred(local, 0.8, workers) / floors), lambda: np.log1p(wide / floors)
    )
    sparse = blurred(np.ascontiguousarray(wide[[0, 5], ::4, ::4]), 3.0, workers)
    widest = np.log1p(sparse / floors[[0, 5]]).repeat(4, 2).repeat(4, 1)[:, : len(y), : len(x)]
    whole = found.level, dense.level, 20 * min(found.noise, 0.1), 2 * matches.match_score()
    rest = [
        np.log1p(_length(flow)),
        np.arcsinh(4 * divergence),
        inside,
        forward.costs * np.float32(1e-3),
        *whole,
    ]
    return np.concatenate([*logs, widest, np.array(np.broadcast_arrays(*rest), np.float32)]) * 0.5


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(vectors[0] * vectors[0] + vectors[1] * vectors[1])


def _roughness(planes: np.ndarray) -> np.ndarray:
    """(H, W): the sizes of the steps to the four neighbours, summed over the planes."""
    padded = np.pad(planes, ((0, 0), (1, 1), (1, 1)), "edge")
    across = np.abs(np.diff(padded[:, 1:-1], axis=2)).sum(axis=0)
    down = np.abs(np.diff(padded[:, :, 1:-1], axis=1)).sum(axis=0)
    return (across[:, 1:] + across[:, :-1] + down[1:] + down[:-1]) * 0.5
