"""The chance that a vector is within a pixel, from what the stages saw on their way to it.

One hidden layer joins the cues, as Mac Aodha and others (2013) learned to.
`python -m benchmarks.fitting.flow_confidence` fits its weights to generated scenes.
"""

import numpy as np
from PIL import Image

from flowkit.classical.flow.solver import DenseFlow
from flowkit.imageops.perceptron import predict, stored_weights
from flowkit.imageops.planes import blurred
from flowkit.imageops.simd import LANES
from flowkit.imageops.workers import SERIAL, Workers

_WIDEST = 0, 5
"""The local cues that are also averaged over a whole region: roughness, and matches that agree."""


def confidence(dense: DenseFlow, workers: Workers) -> np.ndarray:
    """(H, W) float32, at the images' size."""
    planes = cues(dense, workers)
    count, rows, columns = planes.shape
    chance = np.empty((rows, columns), np.float32)

    def judge(top: int, end: int) -> None:
        padded = np.zeros((count, end - top, columns + -columns % LANES), np.float32)
        padded[..., :columns] = planes[:, top:end]
        vectors = padded.reshape(count, end - top, -1, LANES).transpose(1, 2, 0, 3).copy()
        predict(vectors, *stored_weights(__package__), top, chance)

    workers.run(judge, rows)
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

    def of_image() -> list[np.ndarray]:
        """The strength of the gradients, and of those in the weakest direction."""
        down, across = np.gradient(found.first.image(found.level + 1).mean(axis=0))
        across, down = at_seeds(across, found.level + 1), at_seeds(down, found.level + 1)
        products = np.array([across * across, across * down, down * down])
        xx, xy, yy = blurred(products, 1.2, workers)
        weakest = np.sqrt(np.abs(xx + yy - np.sqrt((xx - yy) ** 2 + 4 * xy * xy)))
        return [np.sqrt(products[0] + products[2]), weakest]

    def of_round_trip() -> list[np.ndarray]:
        """Whether the flow stays in the image, and by how much the backward search misses home."""
        to_x, to_y = x.astype(np.float32) + flow[0] / size, y.astype(np.float32) + flow[1] / size
        rows, columns = backward.costs.shape
        inside = (to_x > 0) & (to_x < columns * stride) & (to_y > 0) & (to_y < rows * stride)
        landing = (to_y / stride).astype(np.int32).clip(0, rows - 1) * columns
        landing += (to_x / stride).astype(np.int32).clip(0, columns - 1)
        returning = backward.offsets.reshape(-1, 2).take(landing, axis=0).astype(np.float32)
        return [inside, _length(np.moveaxis(returning, 2, 0) * size + flow).clip(max=4 * size)]

    assert dense.fit is not None
    flow = at_seeds(dense.flow, dense.level) * 2**dense.level
    (texture, weakest), (inside, round_trip) = workers.both(of_image, of_round_trip)
    start = at_seeds(dense.interpolated, found.level + 1) * (2 * size)
    miss, smooth = _length(matches.flow * size - flow), blurred(flow, 2.0, workers)
    divergence = np.gradient(smooth[0], axis=1) + np.gradient(smooth[1], axis=0)
    residual, hidden = (at_seeds(plane, dense.level) for plane in dense.fit)
    # What neither noise nor an occlusion explains may be an object that was lost.
    unexplained = np.where(hidden, 0, residual - 3 * np.median(residual[::4, ::4])).clip(min=0)
    local = [
        (_roughness(flow) / size, 0.03),
        (_length(flow - start).clip(max=4), 0.03),
        (residual, 0.002),
        (texture, 0.002),
        (hidden, 0.05),
        (matches.weights / (1 + (miss / size) ** 2), 0.02),
        (miss.clip(max=4 * size), 0.1),
        (round_trip, 0.3),
        (_length(flow - smooth), 0.01),
        (weakest, 0.001),
        (unexplained, 0.02),
    ]
    whole = found.level, dense.level, 20 * min(found.noise, 0.1), 2 * matches.match_score()
    rest = np.log1p(_length(flow)), np.arcsinh(4 * divergence), inside, forward.costs * 1e-3, *whole
    out = np.empty((2 * len(local) + len(_WIDEST) + len(rest), *hidden.shape), np.float32)

    def surroundings(first: int, end: int) -> None:
        """Each local cue's logarithm over its floor, nearby and further around."""
        for k, (plane, floor) in enumerate(local[first:end], first):
            ratio = np.divide(plane[None], floor, dtype=np.float32)
            np.log1p(blurred(ratio, 0.8, SERIAL)[0], out=out[k])
            np.log1p(wide := blurred(ratio, 3.5, SERIAL)[0], out=out[len(local) + k])
            if k in _WIDEST:
                widest = np.log1p(blurred(wide[None, ::4, ::4].copy(), 3.0, SERIAL)[0])
                widest = widest.repeat(4, 1).repeat(4, 0)[: len(y), : len(x)]
                out[2 * len(local) + _WIDEST.index(k)] = widest

    workers.run(surroundings, len(local), least=1)
    for plane, cue in zip(out[-len(rest) :], rest, strict=True):
        plane[:] = cue
    out *= 0.5
    return out


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(vectors[0] * vectors[0] + vectors[1] * vectors[1])


def _roughness(planes: np.ndarray) -> np.ndarray:
    """(H, W): the sizes of the steps to the four neighbours, summed over the planes."""
    padded = np.pad(planes, ((0, 0), (1, 1), (1, 1)), "edge")
    across = np.abs(np.diff(padded[:, 1:-1], axis=2)).sum(axis=0)
    down = np.abs(np.diff(padded[:, :, 1:-1], axis=1)).sum(axis=0)
    return (across[:, 1:] + across[:, :-1] + down[1:] + down[:-1]) * 0.5
