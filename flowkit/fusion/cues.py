"""What can be measured about a candidate flow, whoever made it. Nothing here is learned.

Cues are measured at every pixel and averaged over cells. Each has a range of about one, and
changing any constant of theirs calls for training the chooser again.
"""

from typing import NamedTuple

import numpy as np

from flowkit.imageops.jit import helper, kernel
from flowkit.imageops.planes import blurred
from flowkit.imageops.sampling import Sampler
from flowkit.imageops.simd import LANES, load, ramp, read, sqrt, store, where, write
from flowkit.imageops.workers import Workers

CELL = 4
"""In pixels: the side of a cell, as in the guided network."""
PIXEL_CUES, CELL_CUES, SHARED_CUES = 5, 32, 9
"""How many planes `Cues` has of each kind."""
_SUMS = 16
"""How many planes `_measure` averages over cells."""
_LOCAL = 20
"""How many of a cell's cues `_relate` gives. The rest are its flow's record."""
_FAR = 3**0.25 - 0.45
"""Three pixels, as `_root` gives them: the usual limit for an outlier."""
_RINGS = (2, 5, 12)
"""In cells: the distances at which a candidate looks for the same motion, from a limb to a body."""


class Candidates(NamedTuple):
    """A pair of images and flows for it, as float32 planes."""

    first: np.ndarray
    second: np.ndarray
    """(C, H, W), from 0 to 255."""
    flows: np.ndarray
    """(K, 2, H, W). The first is the best so far, and the order of the rest does not matter."""
    confidences: np.ndarray
    """(2, H, W): two opinions on whether the first flow is within 1 px."""
    backward: np.ndarray
    """(3, H, W): u, v and confidence from the second image to the first."""


class Cues(NamedTuple):
    pixels: np.ndarray
    """(K, `PIXEL_CUES`, H, W), for each candidate."""
    cells: np.ndarray
    """(K, h, w, `CELL_CUES`), for each candidate."""
    shared: np.ndarray
    """(1, h, w, `SHARED_CUES`), for all."""


def measured(given: Candidates, covered: np.ndarray, workers: Workers) -> Cues:
    """The cues of all flows. `covered` is (1, H, W), and 1 where the backward flow lands."""
    first, second = (_appearance(one, workers) for one in given[:2])
    count, _, height, width = given.flows.shape
    rows, columns = -(-height // CELL), -(-width // CELL)
    pixels = np.empty((count, PIXEL_CUES, height, width), np.float32)
    sums = np.empty((count, _SUMS, rows, columns), np.float32)
    sampler, warped = Sampler(second, workers), np.empty_like(first)
    for flow, own_pixels, own_sums in zip(given.flows, pixels, sums, strict=True):
        arguments = first, sampler.warp(flow, warped), flow, given.flows[0], given.backward
        workers.run(_measure, rows, *arguments, own_pixels, own_sums, least=4)

    looks, sure = cell_means(first, workers), cell_means(given.confidences, workers)
    down, across = np.gradient(first[1], axis=(0, 1))
    squares = np.array([across * across, across * down, down * down, first[0] * first[0]])
    xx, xy, yy, brightness = cell_means(squares, workers)
    spread = np.abs(brightness - looks[0] ** 2)
    weakest = np.abs(xx + yy - np.hypot(xx - yy, 2 * xy))
    textures = np.log1p(np.array([30 * (xx + yy), 100 * weakest, 3000 * spread])) / 2
    shared = [2 * sure - 1, cell_means(covered, workers), textures, np.tanh(2 * _steps(looks))]

    cells = np.empty((count, rows, columns, CELL_CUES), np.float32)
    trust = sure.mean(axis=0)
    workers.run(_relate, count, sums, looks, trust, 1 / (xx + yy + 0.05), cells, least=1)
    for own, mine in zip(cells, sums, strict=True):
        own[..., _LOCAL:] = np.moveaxis(_record(mine, sums[0], trust, workers), 0, 2)
    return Cues(pixels, cells, np.moveaxis(np.concatenate(shared), 0, 2)[None].copy())


def refuted(cues: Cues, workers: Workers) -> np.ndarray:
    """(K, h, w) bool: where a flow is mostly far from the best one's sure vectors, and fits worse.

    That holds over a region, or over the picture where a region has few sure vectors. A learned
    choice cannot be relied on to refuse kinds of nonsense that it never saw.
    """
    residual, apart, inside = (cues.cells[..., k] for k in (1, 3, 9))
    sure = np.square(np.square(cues.shared[..., :2].mean(axis=3) / 2 + 0.5)) * inside[0]
    wrong = (apart > _FAR) & ((residual > residual[0]) | (inside < 0.5))
    votes = cell_means(sure * np.where(wrong, np.float32(1), np.float32(-1)), workers)
    votes = blurred(votes, 3.0, workers) + 0.1 * votes.mean((1, 2), keepdims=True)
    return (votes > 0).repeat(CELL, 1).repeat(CELL, 2)[:, : sure.shape[1], : sure.shape[2]]


def overruled(cues: Cues, workers: Workers) -> np.ndarray:
    """(h, w) bool: around where the best flow plainly misfits, and a far one fits and returns.

    A small object that the best flow lost with confidence is too rare in training to be learned.
    """
    residual, miss, apart, returning = (cues.cells[..., k] for k in (0, 2, 3, 8))
    plainly = (residual < residual[0] / 2) & (residual[0] > 1)
    proven = plainly & (apart > _FAR) & (miss < _FAR / 2) & (returning > 0.8)
    # This takes a few cells together, and then reaches a cell beyond them.
    return blurred(proven.any(axis=0, keepdims=True).astype(np.float32), 1.0, workers)[0] > 0.2


def cell_means(planes: np.ndarray, workers: Workers) -> np.ndarray:
    """(C, h, w) from (C, H, W) planes, whose edge repeats to fill the last cells."""
    out = np.empty((len(planes), *(-(-side // CELL) for side in planes.shape[1:])), np.float32)
    workers.run(_pool, out.shape[1], planes, out)
    return out


def _record(own: np.ndarray, best: np.ndarray, trust: np.ndarray, workers: Workers) -> np.ndarray:
    """(12, h, w): how a flow does close by, over a region and over the whole picture.

    Where it disputes the best flow: whether it fits the images better. Where the best flow is
    sure: how often it is far off, and how far it is otherwise. And how sharp its boundaries are.
    """
    apart = np.square(own[13:15] - best[13:15]).sum(axis=0)
    gross, sure = apart / (apart + 9), np.square(np.square(trust))
    disputed, steep = gross * own[9] * best[9], own[4]
    gain = np.tanh(2 * (best[0] + best[1] - own[0] - own[1]))
    sums = np.array(
        [disputed * gain, sure * gross, sure * own[3], 3 * own[15], disputed, sure, sure, steep]
    )
    region = blurred(cell_means(sums, workers), 2.0, workers)
    scales = blurred(sums, 1.5, workers), region, sums.mean((1, 2), keepdims=True)
    ratios = [
        means[:4] / (means[4:] + least)
        for means, least in zip(scales, (0.1, 0.03, 0.001), strict=True)
    ]
    for planes in ratios:
        planes[0], planes[1], planes[2] = (
            2 * planes[0],
            np.log(planes[1] + 0.001) / 3,
            np.log(planes[2] + 0.05),
        )
    ratios[1] = ratios[1].repeat(CELL, 1).repeat(CELL, 2)[:, : len(gain), : gain.shape[1]]
    return np.concatenate(np.broadcast_arrays(*ratios))


def _appearance(image: np.ndarray, workers: Workers) -> np.ndarray:
    """Brightness, local contrast and colour, none of which depends on the exposure."""
    grey = blurred(image.mean(axis=0, keepdims=True), 0.5, workers)
    scale = np.float32(1 / (grey.std() + 1))
    grey = (grey - grey.mean()) * scale
    detail = grey - blurred(grey, 3.0, workers)
    contrast = detail / np.sqrt(blurred(detail * detail, 3.0, workers) + np.float32(0.04**2))
    colour = blurred(image[:1] - image[-1:], 0.7, workers) * scale
    return np.concatenate([grey, contrast, colour - colour.mean()])


def _steps(looks: np.ndarray) -> np.ndarray:
    """(3, h, w): how much a cell differs from those to its right and below, and its brightness."""
    right, below = (np.diff(looks[::2], axis=axis, append=np.float32(0)) for axis in (2, 1))
    right[..., -1] = below[:, -1] = 0
    return np.array([np.abs(right).sum(axis=0), np.abs(below).sum(axis=0), looks[0] / 4])


@kernel
def _pool(planes: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    row = np.empty(CELL * out.shape[2] + LANES, np.float32)
    for c in range(len(planes)):
        for i in range(start, stop):
            for x in range(0, CELL * out.shape[2], LANES):
                total = load(planes, (c, CELL * i, x))
                for y in range(CELL * i + 1, CELL * (i + 1)):
                    total += load(planes, (c, y, x))
                write(row, (x,), total)
            _pool_row(row, out[c, i])


@helper
def _pool_row(row: np.ndarray, out: np.ndarray) -> None:
    for j in range(len(out)):
        four = read(row, (CELL * j,), 4)
        out[j] = (four[0] + four[1] + four[2] + four[3]) * np.float32(1 / CELL**2)


@helper
def _saturated(size: np.ndarray, half: float) -> np.ndarray:
    return size / (size + half)


@helper
def _root(length: np.ndarray) -> np.ndarray:
    """A length in pixels, compressed so that a tenth of a pixel and a hundred both show."""
    return sqrt(sqrt(length + 0.04)) - 0.45


@kernel
def _measure(
    first: np.ndarray,
    warped: np.ndarray,
    flow: np.ndarray,
    best: np.ndarray,
    backward: np.ndarray,
    pixels: np.ndarray,
    means: np.ndarray,
    start: int,
    stop: int,
) -> None:
    _, height, width = flow.shape
    landed = np.empty((3, width), np.float32)
    sums = np.empty((_SUMS, width + CELL + LANES), np.float32)
    for i in range(start, stop):
        sums[:] = 0
        for row in range(CELL * i, CELL * (i + 1)):
            y = min(row, height - 1)
            for x in range(width):
                column = np.uint32(min(max(x + flow[0, y, x] + 0.5, 0), width - 1))
                line = np.uint32(min(max(y + flow[1, y, x] + 0.5, 0), height - 1))
                for c in range(3):
                    landed[c, x] = backward[c, line, column]
            for x in range(0, CELL * means.shape[2], LANES):
                u, v = load(flow, (0, y, x)), load(flow, (1, y, x))
                to_x, to_y = u + ramp(np.float32, LANES) + x, v + y
                margin = min(min(to_x, (width - 1) - to_x), min(to_y, (height - 1) - to_y))
                inside = where(margin > -0.5, 1, 0)
                grey = inside * (load(first, (0, y, x)) - load(warped, (0, y, x)))
                fine = inside * (load(first, (1, y, x)) - load(warped, (1, y, x)))
                colour = inside * (load(first, (2, y, x)) - load(warped, (2, y, x)))
                back_u, back_v = u + load(landed, (0, x)), v + load(landed, (1, x))
                miss = inside * sqrt(back_u * back_u + back_v * back_v)
                off_u, off_v = u - load(best, (0, y, x)), v - load(best, (1, y, x))
                rough = kink = abs(u - u)
                for c in range(2):
                    left, right = load(flow, (c, y, x - 1)), load(flow, (c, y, x + 1))
                    above, below = load(flow, (c, y - 1, x)), load(flow, (c, y + 1, x))
                    rough += abs(right - left) + abs(below - above)
                    kink += abs(left + right + above + below - 4 * load(flow, (c, y, x)))
                across = load(first, (1, y, x + 1)) - load(first, (1, y, x - 1))
                down = load(first, (1, y + 1, x)) - load(first, (1, y - 1, x))
                edge = abs(load(first, (0, y, x + 1)) - load(first, (0, y, x - 1)))
                edge += abs(load(first, (0, y + 1, x)) - load(first, (0, y - 1, x)))
                unseen = 0.5 * (1 - inside)
                values = (
                    2 * _saturated(abs(grey) + abs(colour), 0.15) + unseen,
                    2 * _saturated(abs(fine), 0.7) + unseen,
                    _root(miss) + unseen,
                    _root(sqrt(off_u * off_u + off_v * off_v)),
                    _saturated(rough, 2.0),
                    _saturated(rough, 2.0) * (2 * _saturated(edge, 0.3) - 1),
                    _saturated(rough, 0.1),
                    2 * _saturated(miss, 0.3),
                    inside * load(landed, (2, x)),
                    inside,
                    grey,
                    across * fine,
                    down * fine,
                    u,
                    v,
                    _saturated(kink, 2.0),
                )
                for k in range(_SUMS):
                    write(sums, (k, x), read(sums, (k, x), LANES) + values[k])
                for k in range(PIXEL_CUES):
                    store(pixels, (k, y, x), values[k])
        for k in range(_SUMS):
            _pool_row(sums[k], means[k, i])


@kernel
def _relate(
    means: np.ndarray,
    looks: np.ndarray,
    trust: np.ndarray,
    inverse: np.ndarray,
    cells: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Cues from the cells' means: the Lucas–Kanade step, and how the flow suits its neighbours'."""
    rows, columns = trust.shape
    best, row = means[0, 13:15], np.empty((_LOCAL, columns + LANES), np.float32)
    for k in range(start, stop):
        own = means[k]
        for y in range(rows):
            for x in range(0, columns, LANES):
                u, v = load(own, (13, y, x)), load(own, (14, y, x))
                tolerance = 1 / (1.0 + 0.02 * (u * u + v * v))
                near = alike = unlike = abs(u - u)
                for ring in _RINGS:
                    for i in range(y - ring, y + ring + 1, ring):
                        for j in range(x - ring, x + ring + 1, ring):
                            du, dv = u - load(best, (0, i, j)), v - load(best, (1, i, j))
                            same = 1 / (1 + (du * du + dv * dv) * (tolerance * (2 / ring)))
                            apart = abs(load(looks, (0, i, j)) - load(looks, (0, y, x)))
                            apart += abs(load(looks, (2, i, j)) - load(looks, (2, y, x)))
                            weight = load(trust, (i, j)) * (0 if i == y and j == x else 1)
                            similar = weight / (1 + 50 * apart * apart)
                            near += weight * same
                            alike += similar * same
                            unlike += similar * (1 - same)
                curvature = abs(u - u)
                for c in (13, 14):
                    twice = 2 * load(own, (c, y, x))
                    curvature += abs(load(own, (c, y, x - 1)) + load(own, (c, y, x + 1)) - twice)
                    curvature += abs(load(own, (c, y - 1, x)) + load(own, (c, y + 1, x)) - twice)
                divergence = load(own, (13, y, x + 1)) - load(own, (13, y, x - 1))
                divergence += load(own, (14, y + 1, x)) - load(own, (14, y - 1, x))
                step_u = load(own, (11, y, x)) * load(inverse, (y, x))
                step_v = load(own, (12, y, x)) * load(inverse, (y, x))
                off_u, off_v = u - load(best, (0, y, x)), v - load(best, (1, y, x))
                unit = 1 / (sqrt(off_u * off_u + off_v * off_v) + 0.05)
                onward = (step_u * off_u + step_v * off_v) * unit
                values = (
                    2 * _saturated(abs(load(own, (10, y, x))), 0.1),
                    2 * _saturated(sqrt(step_u * step_u + step_v * step_v), 0.3),
                    onward / (abs(onward) + 0.2),
                    _root(curvature),
                    divergence / (abs(divergence) + 2),
                    _root(sqrt(u * u + v * v)) * 0.5,
                    sqrt(near) * 0.4,
                    sqrt(alike) * 0.5,
                    2 * alike / (alike + unlike + 0.05),
                    _saturated(1 / unit, 20.0) * 2,
                )
                for c in range(10):
                    write(row, (c, x), load(own, (c, y, x)))
                    write(row, (10 + c, x), values[c])
            for x in range(columns):
                for c in range(_LOCAL):
                    cells[k, y, x, c] = row[c, x]
