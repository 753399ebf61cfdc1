"""Composing random scenes for flow, stereo and affine alignment."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import ImageEnhance

from flowkit.datasets.synthetic.damage import damaged, noisy
from flowkit.datasets.synthetic.geometry import (
    Outline,
    corners,
    random_motion,
    similarity,
    translation,
)
from flowkit.datasets.synthetic.hard import hard_drawing
from flowkit.datasets.synthetic.layers import MARGIN, Layer, draw, true_motion
from flowkit.datasets.synthetic.lighting import SceneLighting
from flowkit.datasets.synthetic.settings import SceneSettings
from flowkit.datasets.synthetic.sheets import RenderedScene
from flowkit.datasets.synthetic.textures import photo_texture, procedural_texture
from flowkit.datasets.synthetic.travel import Travel
from flowkit.datasets.synthetic.variety import Camera, varied_shapes, weathered

Seed = int | Sequence[int]
_PLAIN = Camera()


@dataclass(frozen=True, eq=False)
class Scene:
    """Two frames, with exact truth on the first one's grid.

    Parameters
    ----------
    first, second : ndarray, shape (H, W, 3), uint8
    flow : ndarray, shape (H, W, 2), float32
        In pixels, known everywhere.
    occluded : ndarray, shape (H, W), bool
        Covered in the second frame, or outside it.
    brightness_change : ndarray, shape (H, W, 3), float32
        `first / 255` plus this is how the second frame shows it, but for damage.
    disparity, affine : ndarray, shape (H, W) and (2, 3), optional
        From `stereo_scene` and `affine_scene`.
    """

    first: np.ndarray
    second: np.ndarray
    flow: np.ndarray
    occluded: np.ndarray
    brightness_change: np.ndarray
    disparity: np.ndarray | None = None
    affine: np.ndarray | None = None


def flow_scene(seed: Seed, settings: SceneSettings) -> Scene:
    """Draw cut-outs over a background, each with its own motion.

    Parameters
    ----------
    seed : int, or sequence of int
    settings : SceneSettings

    Returns
    -------
    Scene

    Examples
    --------
    >>> from flowkit.datasets.synthetic import SceneSettings
    >>> flow_scene(7, SceneSettings(width=64, height=48, shadows=2)).flow.shape
    (48, 64, 2)
    """
    rng, light_rng, damage_rng = np.random.default_rng(seed).spawn(3)
    make = _hard_scene if settings.hard else _varied_scene if settings.varied else _plain_scene
    scene = make(rng, light_rng, settings)
    if damage_rng.random() >= settings.damage:
        return scene
    first, second = damaged(damage_rng, scene.first, scene.second)
    return replace(scene, first=first, second=second)


def stereo_scene(seed: Seed, settings: SceneSettings) -> Scene:
    """Draw a rectified pair of slanted layers, the left view first.

    Parameters
    ----------
    seed, settings
        As for `flow_scene`.

    Returns
    -------
    Scene
    """
    rng, light_rng = np.random.default_rng(seed).spawn(2)
    # Each layer keeps to its own band of disparity, so that nearer ones always cover farther ones.
    bands = settings.motion * np.append(0.05, np.linspace(1, 0.4, settings.objects + 1)[::-1])
    layers = []
    for index, outline in enumerate(_outlines(rng, settings)):
        box = outline.box if outline else _frame(settings)
        motion = _slanted_plane(rng, box, bands[index], bands[index + 1])
        layers.append(_layer(rng, settings, outline, motion))
    scene = _rendered(layers, light_rng, settings)
    return replace(scene, disparity=-scene.flow[..., 0])


def affine_scene(seed: Seed, settings: SceneSettings) -> Scene:
    """Draw a collage that moves as one.

    Parameters
    ----------
    seed, settings
        As for `flow_scene`.

    Returns
    -------
    Scene
    """
    rng, light_rng = np.random.default_rng(seed).spawn(2)
    motion = random_motion(rng, _frame(settings), settings.motion)
    layers = [_layer(rng, settings, outline, motion) for outline in _outlines(rng, settings)]
    return replace(_rendered(layers, light_rng, settings), affine=motion[:2])


def _plain_scene(
    rng: np.random.Generator, light_rng: np.random.Generator, settings: SceneSettings
) -> Scene:
    layers = []
    for outline in _outlines(rng, settings):
        box = outline.box if outline else _frame(settings)
        reach = settings.motion * (1 if outline else rng.uniform(0.2, 1))
        layers.append(_layer(rng, settings, outline, random_motion(rng, box, reach)))
    return _rendered(layers, light_rng, settings)


def _hard_scene(
    rng: np.random.Generator, light_rng: np.random.Generator, settings: SceneSettings
) -> Scene:
    shares = light_rng.random(5) ** 6
    lit = replace(
        settings,
        shadows=int(shares[0] * (settings.shadows + 1)),
        sharp_shadows=int(shares[1] * (settings.sharp_shadows + 1)),
        highlights=int(shares[2] * (settings.highlights + 1)),
        exposure=shares[3] * settings.exposure,
        flicker=shares[4] * settings.flicker,
    )
    scene, sigma = _lit(hard_drawing(rng, settings), light_rng, lit), 3 * rng.random() ** 2
    return replace(
        scene, first=noisy(rng, scene.first, sigma), second=noisy(rng, scene.second, sigma)
    )


def _varied_scene(
    rng: np.random.Generator, light_rng: np.random.Generator, settings: SceneSettings
) -> Scene:
    width, height = settings.width, settings.height
    reach = settings.motion * 2 ** (-4 * rng.random() ** 2)
    travel, overscan = None, 0
    if settings.travel:
        whole, share = settings.motion * rng.uniform(0.4, 1), rng.uniform(0.55, 0.95)
        travel, reach = Travel.random(rng, width, height, share * whole), (1 - share) * whole
        overscan = travel.overscan(width, height)
    shapes = varied_shapes(rng, width, height, settings.objects, reach)
    layers = [_layer(rng, settings, outline, motion, overscan) for outline, motion in shapes]
    layers = [replace(layer, texture=weathered(rng, layer.texture)) for layer in layers]
    lit = replace(
        settings,
        shadows=int(light_rng.random() ** 3 * (settings.shadows + 1)),
        exposure=light_rng.random() ** 2 * settings.exposure,
    )
    camera = Camera.random(rng, width, height, reach)
    if travel:
        camera = replace(camera, bend=travel, overscan=overscan)
    scene = _rendered(layers, light_rng, lit, camera)
    noise = rng.normal(0, camera.noise, (2, height, width, 1))
    first, second = (
        np.rint(np.stack([scene.first, scene.second]) + noise).clip(0, 255).astype(np.uint8)
    )
    return replace(scene, first=first, second=second)


def _frame(settings: SceneSettings, margin: float = 0) -> np.ndarray:
    return corners(-margin, -margin, settings.width - 1 + margin, settings.height - 1 + margin)


def _outlines(rng: np.random.Generator, settings: SceneSettings) -> list[Outline | None]:
    """Back to front: the background, then objects from large to small."""
    width, height = settings.width, settings.height
    radii = np.sort(rng.uniform(0.1, 0.35, settings.objects))[::-1] * math.sqrt(width * height)
    centres = rng.uniform(0.05, 0.95, (settings.objects, 2)) * (width, height)
    placed = zip(centres.tolist(), radii, strict=True)
    return [None, *(Outline.random(rng, (x, y), radius) for (x, y), radius in placed)]


def _slanted_plane(
    rng: np.random.Generator, box: np.ndarray, low: float, high: float
) -> np.ndarray:
    """The motion of a plane whose disparity over `box` lies between `low` and `high`."""
    centre = box[:2].mean(axis=1)
    shares = rng.dirichlet((1, 2, 1))[:2] * rng.choice((-1, 1), 2)
    slopes = np.clip(shares * (high - low) / np.ptp(box[:2], axis=1), -0.3, 0.3)
    motion = np.eye(3)
    motion[0] -= (*slopes, (low + high) / 2 - slopes @ centre)
    return motion


def _layer(
    rng: np.random.Generator,
    settings: SceneSettings,
    outline: Outline | None,
    motion: np.ndarray,
    overscan: int = 0,
) -> Layer:
    """Give a moving shape a texture that covers whatever either frame shows of it."""
    if outline:
        shown = outline.box
    else:
        frame = _frame(settings, MARGIN + 1)
        shown = np.hstack([_frame(settings, MARGIN + 1 + overscan), np.linalg.inv(motion) @ frame])
    placement = similarity(rng.uniform(0.8, 1.4), rng.normal(0, 0.4 if outline else 0.1))
    texels = (placement @ shown)[:2]
    width, height = (np.ptp(texels, axis=1) + 5).astype(int).tolist()
    if rng.random() < settings.procedural:
        texture = procedural_texture(rng, width, height)
    else:
        texture = photo_texture(rng, settings.photos, width, height)
    if settings.contrast < 1:
        texture = ImageEnhance.Contrast(texture).enhance(settings.contrast)
    return Layer(texture, translation(*(2 - texels.min(axis=1))) @ placement, motion, outline)


def _rendered(
    layers: list[Layer], rng: np.random.Generator, settings: SceneSettings, camera: Camera = _PLAIN
) -> Scene:
    width, height = settings.width, settings.height
    first, second = (draw(layers, width, height, camera, second=later) for later in (False, True))
    return _lit(
        RenderedScene(first, second, *true_motion(layers, width, height, camera)), rng, settings
    )


def _lit(drawing: RenderedScene, rng: np.random.Generator, settings: SceneSettings) -> Scene:
    first, second, flow, occluded = drawing
    lighting = SceneLighting.random(rng, settings)
    if lighting.is_neutral:
        return Scene(first, second, flow, occluded, np.zeros(first.shape, np.float32))
    height, width = occluded.shape
    y, x = np.indices((height, width), np.float32)
    before = lighting.lit(first, x, y, second=False)
    after = lighting.lit(first, x + flow[..., 0], y + flow[..., 1], second=True)
    first, second = (
        np.rint(frame).astype(np.uint8)
        for frame in (before, lighting.lit(second, x, y, second=True))
    )
    return Scene(first, second, flow, occluded, (after - before) / 255)
