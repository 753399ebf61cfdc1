"""Pairs with exact truth, made from a real frame and a flow like the footage's own.

The second frame is rendered along the flow, as in RealFlow (Han and others, 2022). Rendering it
from the first would copy the noise, which then serves as texture. So the two real frames are
aligned, and exchange a random half of their pixels: each keeps noise of its own, while whatever
the alignment missed is scrambled, and says nothing of motion.
"""

import numpy as np
from PIL import Image
from scipy import ndimage

from flowkit.core.fields import leaving, magnitude
from flowkit.datasets.synthetic.damage import eight_bit
from flowkit.imageops.geometry import fitted_matrix, matrix_flow

_OCTAVES = 0.5
"""By how much slower than the footage's own a rendered motion may be; faster, by half of it."""
_OUTLIER = 5
"""A difference of this many medians is a failed alignment, and no noise."""
_INVERSE_ROUNDS, _SETTLED = 30, 0.002
"""A strong zoom takes many rounds, until the inverse moves by less than this many pixels."""
_RIM = 2
"""Pixels beyond the frame that its mirror image can stand in for."""
_CUT_OUTS, _BLOB_OCTAVES, _COVERED = 2, (5, 7.5), (0.03, 0.25)
"""Layers of objects, the log₂ of their size in pixels, and the share that each covers."""
_BENDING, _RAGGED = 0.3, 0.3
"""At most: an object's deformation over its speed, and its outline's ripples over its shape."""
_PLACES, _GLANCE = 4, 4
"""Textures tried for an object, and the stride in pixels of looks that need no detail."""
_STEP_REACH, _LEAST_STEP, _STEP_CONTRAST, _LEAST_STEP_SHARE = 6, 1.0, 8, 0.003
"""A step's width and least height in pixels, that over the median, and their least share."""
_COARSE, _FINE = 6.0, 3.0
"""The scale below which a solver's flow lacks detail, and that of the detail put in its place."""
_CALM_SHARE, _CALMEST = 0.35, 4
"""Some motions are evener, by up to this many octaves, lest a network expect detail everywhere."""


def known_motion(
    rng: np.random.Generator,
    first: np.ndarray,
    second: np.ndarray,
    flow: np.ndarray,
    objects: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Two new frames, and the (H, W, 3) flow and visibility between them.

    `flow` is an estimate for the real pair. It lends its speed and roughness, but never its places:
    where the images say little it holds a method's guesses, which that method would then get right.
    If it has `objects`, cut-outs that move as fast stand in for them.
    """
    one, other = _aligned(rng, first, second, flow)
    motion = _varied(rng, _dominant(flow) if len(objects) else flow[::-1, ::-1])
    back, visible = _inverse(motion), ~leaving(_planes(motion))
    shown = ~leaving(_planes(back), margin=_RIM)[..., None]
    frames = [one, np.where(shown, _sampled(other, back, 3), other[::-1])]
    usual = np.median(motion, (0, 1))
    for _ in range(_CUT_OUTS if len(objects) else 0):
        cell, speed = round(2 ** rng.uniform(*_BLOB_OCTAVES)), rng.choice(objects)
        bending = _BENDING * rng.random() * min(speed, cell / 8)
        moved = usual + speed * rng.standard_normal(2) + bending * _waves(rng, motion.shape, cell)
        back = _inverse(moved := moved.astype(np.float32))
        cover = _blobs(rng, motion.shape[:2], cell)
        covers = cover, _sampled(cover, back, 1)
        place = _contrasting_place(rng, one, cover)
        textures = [np.roll(frame[:, ::-1], place, (0, 1)) for frame in (one, other)]
        textures[1] = _sampled(textures[1], back, 3)
        frames = [x + share * (y - x) for x, y, share in zip(frames, textures, covers, strict=True)]
        hidden = _sampled(covers[1], motion, 0)[..., 0] > 0.5
        visible = np.where(cover[..., 0] > 0.5, ~leaving(_planes(moved)), visible & ~hidden)
        motion = np.where(cover > 0.5, moved, motion)
    return eight_bit(frames[0]), eight_bit(frames[1]), np.dstack([motion, visible])


def object_motions(flow: np.ndarray) -> np.ndarray:
    """The size of each step in a flow. There is none where it is smooth, as in a fluid."""
    coarse = flow[::_STEP_REACH, ::_STEP_REACH]
    bends = np.concatenate([magnitude(np.diff(coarse, 3, axis)).ravel() for axis in (0, 1)]) / 2
    steps = bends[bends > max(_LEAST_STEP, _STEP_CONTRAST * np.median(bends))]
    return steps if len(steps) > _LEAST_STEP_SHARE * len(bends) else steps[:0]


def _aligned(
    rng: np.random.Generator, first: np.ndarray, second: np.ndarray, flow: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Two frames with no motion between them, and the real pair's noise and change of light."""
    difference = _sampled(second, flow, 3) - first
    size = np.abs(difference).mean(2, keepdims=True)
    difference *= (size < _OUTLIER * np.median(size) + 2) & ~leaving(_planes(flow))[..., None]
    exchanged = (difference - _blurred(difference, _COARSE)) * (rng.random(size.shape) < 0.5)
    return first + exchanged, first + difference - exchanged


def _waves(rng: np.random.Generator, shape: tuple[int, ...], cell: int) -> np.ndarray:
    """(H, W, C) noise of about unit strength, which is smooth within `cell` pixels."""
    coarse = rng.standard_normal((shape[2], shape[0] // cell + 2, shape[1] // cell + 2), np.float32)
    size = coarse.shape[2] * cell, coarse.shape[1] * cell
    planes = [Image.fromarray(one).resize(size, Image.Resampling.BICUBIC) for one in coarse]
    return np.dstack(list(map(np.asarray, planes)))[: shape[0], : shape[1]]


def _blobs(rng: np.random.Generator, shape: tuple[int, ...], cell: int) -> np.ndarray:
    """(H, W, 1): the share of each pixel that is covered."""
    heights = _waves(rng, (*shape, 1), cell)
    heights += _waves(rng, heights.shape, cell // 4) * (_RAGGED * rng.random())
    level = np.quantile(heights, 1 - rng.uniform(*_COVERED))
    return ((heights - level) * cell + 0.5).clip(0, 1).astype(np.float32)


def _contrasting_place(
    rng: np.random.Generator, frame: np.ndarray, cover: np.ndarray
) -> np.ndarray:
    """How far to roll the mirrored frame for a cut-out that stands out, as most objects do."""
    coarse = _blurred(frame[::_GLANCE, ::_GLANCE], 1)

    def contrast(place: np.ndarray) -> float:
        texture = np.roll(coarse[:, ::-1], place // _GLANCE, (0, 1))
        return float((np.abs(texture - coarse) * cover[::_GLANCE, ::_GLANCE]).sum())

    return max(rng.integers(frame.shape[:2], size=(_PLACES, 2)), key=contrast)


def _dominant(flow: np.ndarray) -> np.ndarray:
    """The affine motion that most of a flow follows."""
    return np.dstack(tuple(matrix_flow(fitted_matrix(_planes(flow)), flow.shape[:2])))


def _varied(rng: np.random.Generator, flow: np.ndarray) -> np.ndarray:
    """Faster, slower or reversed, with as much finer detail as it has at its own finest scale."""
    detail = np.median(np.abs(flow - _blurred(flow, _COARSE)))
    ripples = _blurred(rng.standard_normal(flow.shape, np.float32), _FINE)
    ripples *= detail / np.median(np.abs(ripples))
    speed = rng.choice((-1, 1)) * 2 ** rng.uniform(-_OCTAVES, _OCTAVES / 2)
    usual = np.median(flow, (0, 1))
    calm = 2 ** -rng.uniform(0, _CALMEST) if rng.random() < _CALM_SHARE else 1
    return ((usual + (flow + ripples - usual) * calm) * speed).astype(np.float32)


def _inverse(flow: np.ndarray) -> np.ndarray:
    """The flow back from each pixel of the second frame, for a smooth one."""
    back = -flow
    for _ in range(_INVERSE_ROUNDS):
        back, before = -_sampled(flow, back, 1), back
        if np.quantile(np.abs(back - before)[::_GLANCE, ::_GLANCE], 0.99) < _SETTLED:
            break
    return back


def _sampled(values: np.ndarray, flow: np.ndarray, order: int) -> np.ndarray:
    places = np.indices(flow.shape[:2], np.float32) + _planes(flow)[::-1]
    return np.dstack(
        [
            ndimage.map_coordinates(one, places, np.float32, order, "mirror")
            for one in _planes(values)
        ]
    )


def _blurred(values: np.ndarray, sigma: float) -> np.ndarray:
    return ndimage.gaussian_filter(values, sigma, truncate=2.5, axes=(0, 1))


def _planes(values: np.ndarray) -> np.ndarray:
    return np.moveaxis(values, 2, 0)
