"""Flat textured layers: drawing both frames, and working out their true motion."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from flowkit.core.fields import warp_bilinear
from flowkit.datasets.synthetic.geometry import Outline, moved, similarity, translation
from flowkit.datasets.synthetic.variety import Camera

_SUPERSAMPLING = 2
"""Samples to a pixel along each axis, so that edges move by fractions of one."""
MARGIN = 3
"""Pixels drawn beyond the frame, so that the reducing filter meets no edge."""


@dataclass(frozen=True, eq=False)
class Layer:
    texture: Image.Image
    to_texture: np.ndarray
    """From the first frame to Pillow's texture coordinates, whose pixel centres are at halves."""
    motion: np.ndarray
    """From the first frame to the second."""
    outline: Outline | None
    """In the first frame. The background has none."""


def draw(
    layers: Sequence[Layer], width: int, height: int, camera: Camera, *, second: bool
) -> np.ndarray:
    """One (H, W, 3) uint8 frame, back to front, without aliasing."""
    margin = MARGIN + (0 if second else camera.overscan)
    size = np.array([width + 2 * margin, height + 2 * margin]) * _SUPERSAMPLING
    corner = -margin - 0.5
    canvas, *others = (_canvas(layers, size, corner, second + moment) for moment in camera.shutter)
    for count, other in enumerate(others, 2):
        canvas = Image.blend(canvas, other, 1 / count)
    if camera.bend and not second:
        columns, rows = ((np.arange(side) + 0.5) / _SUPERSAMPLING + corner for side in size)
        bent, _ = warp_bilinear(np.asarray(canvas), camera.bend.at(columns, rows) * _SUPERSAMPLING)
        canvas = Image.fromarray(np.rint(bent).astype(np.uint8))
    inset = margin * _SUPERSAMPLING
    box = (inset, inset, canvas.width - inset, canvas.height - inset)
    frame = canvas.resize((width, height), Image.Resampling.BICUBIC, box)
    return np.array(frame.convert("L").convert("RGB") if camera.grey else frame)


def true_motion(
    layers: Sequence[Layer], width: int, height: int, camera: Camera
) -> tuple[np.ndarray, np.ndarray]:
    """The flow of the layer at each pixel's centre, and whether the second frame hides it."""
    y, x = np.indices((height, width), np.float32)
    bending = np.zeros((height, width, 2), np.float32)
    if camera.bend:
        bending = camera.bend.at(x[0], y[:, 0])
        x, y = x + bending[..., 0], y + bending[..., 1]
    owner = np.zeros((height, width), np.intp)
    for index, layer in enumerate(layers):
        if layer.outline:
            owner[layer.outline.depth(x, y) > 0] = index
    changes = np.array([(layer.motion - np.eye(3))[:2].ravel() for layer in layers], np.float32)
    a, b, c, d, e, f = changes.T.take(owner, axis=1)
    u, v = a * x + b * y + c, d * x + e * y + f
    x, y = x + u, y + v
    occluded = (x < 0) | (x > width - 1) | (y < 0) | (y > height - 1)
    for index, layer in enumerate(layers):
        if layer.outline:
            covered = layer.outline.depth(*moved(np.linalg.inv(layer.motion), x, y)) > 0
            occluded |= covered & (owner < index)
    return np.stack([u, v], axis=-1) + bending, occluded


def _canvas(layers: Sequence[Layer], size: np.ndarray, corner: float, time: float) -> Image.Image:
    """The supersampled layers at a time that is 0 in the first frame and 1 in the second."""
    to_frame = translation(corner, corner) @ similarity(1 / _SUPERSAMPLING)
    canvas = Image.new("RGB", size.tolist())
    for layer in layers:
        motion = time * layer.motion + (1 - time) * np.eye(3)
        _paint(canvas, layer, np.linalg.inv(motion) @ to_frame)
    return canvas


def _paint(canvas: Image.Image, layer: Layer, to_first: np.ndarray) -> None:
    (left, top), (right, bottom) = (0, 0), canvas.size
    mask = None
    if layer.outline:
        reached = (np.linalg.inv(to_first) @ layer.outline.box)[:2]
        left, top = np.maximum(np.floor(reached.min(axis=1)), 0).astype(int).tolist()
        right, bottom = np.minimum(np.ceil(reached.max(axis=1)), canvas.size).astype(int).tolist()
        if right <= left or bottom <= top:
            return
        x = np.arange(left, right, dtype=np.float32) + 0.5
        y = np.arange(top, bottom, dtype=np.float32)[:, None] + 0.5
        coverage = layer.outline.depth(*moved(to_first, x, y)) * _SUPERSAMPLING + 0.5
        mask = Image.fromarray((np.clip(coverage, 0, 1) * 255 + 0.5).astype(np.uint8))
    to_texture = layer.to_texture @ to_first @ translation(left, top)
    # Bilinear, because Pillow's cubic warp shifts detail by up to a tenth of a texel.
    piece = layer.texture.transform(
        (right - left, bottom - top),
        Image.Transform.AFFINE,
        to_texture[:2].ravel().tolist(),
        Image.Resampling.BILINEAR,
    )
    canvas.paste(piece, (left, top), mask)
