"""Seeded pairs of the kinds that mislead a matcher, and how many of each come out right.

`python -m benchmarks.hard_pairs [COUNT [FIRST_SEED]]`. Each kind draws its photo, pattern,
strength, size and motion from the seed.
"""

import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from skimage import data

import flowkit
from benchmarks import damage
from benchmarks.cases import DATA
from benchmarks.tables import Targets, print_table
from benchmarks.warps import about_centre

_Random = np.random.Generator
_Shape = tuple[int, int]
_PHOTOS = "astronaut camera chelsea coffee rocket immunohistochemistry coins grass gravel moon"
_SHAPES = (200, 288), (240, 320), (288, 384), (360, 640)
_WORDS = [
    "the",
    "tide",
    "turns",
    "at",
    "noon",
    "and",
    "markets",
    "fall",
    "again",
    "while",
    "nobody",
    "in",
    "town",
    "expects",
    "rain",
]
_RIGHT = {"flow": 0.7, "stereo": 0.7, "affine": 0.3}
"""Pixels: the mean error under which a result is right."""


class HardPair(NamedTuple):
    first: np.ndarray
    second: np.ndarray
    flow: np.ndarray | None
    """(H, W, 2), with NaN where it is not scored. None for a cut."""


def hard_pair(kind: str, seed: int, mode: str = "flow") -> HardPair:
    """A pair of one of the `KINDS`. For stereo, its motion is a disparity."""
    rng = np.random.default_rng([seed, sum(kind.encode())])
    return KINDS[kind][0](rng, _SHAPES[rng.integers(len(_SHAPES))], mode)


@cache
def _photo(name: str) -> np.ndarray:
    return np.asarray(Image.fromarray(getattr(data, name)()).convert("RGB"), np.float32) / 255


def _places(shape: _Shape, matrix: np.ndarray) -> np.ndarray:
    """(2, H, W): where the matrix sends each x and y."""
    y, x = np.indices(shape)
    return np.tensordot(matrix[:2], [x, y, np.ones(shape)], 1)


def _flow(shape: _Shape, matrix: np.ndarray) -> np.ndarray:
    landed = np.moveaxis(_places(shape, matrix), 0, 2)
    stays = ((landed >= 0) & (landed <= np.array(shape[::-1]) - 1)).all(axis=2, keepdims=True)
    return np.where(stays, landed - np.dstack(np.indices(shape)[::-1]), np.nan)


def _views(rng: _Random, shape: _Shape, *matrices: np.ndarray, name: str = "") -> list[np.ndarray]:
    """Some part of a photo, after each of the motions."""
    photo = _photo(name or rng.choice(_PHOTOS.split()))
    spare = np.array(photo.shape[:2]) - 40
    scale = min(*spare / shape, 1.2) * rng.uniform(0.7, 1)
    top, left = 20 + rng.random(2) * (spare - scale * np.array(shape))
    crop = np.array([[scale, 0, left], [0, scale, top], [0, 0, 1]])
    return [
        np.dstack([ndimage.map_coordinates(one, at, mode="mirror") for one in photo.T])
        for at in (_places(shape, crop @ np.linalg.inv(matrix)) for matrix in matrices)
    ]


def _stored(rng: _Random, images: list[np.ndarray]) -> list[np.ndarray]:
    """As 8 bits, in colour or grey: clean, with mild noise, or mildly compressed."""
    sigma, quality = rng.choice([0, 1, 3]), rng.choice([0, 0, 0, 75, 90])
    if images[0].ndim == 3 and rng.random() < 0.3:
        images = [image.mean(axis=2) for image in images]
    images = [damage.noise(255 * image, rng, sigma) for image in images]
    return [damage.jpeg(image, rng, int(quality)) if quality else image for image in images]


def _camera(rng: _Random, shape: _Shape, mode: str, most: float = 12) -> np.ndarray:
    if mode == "stereo":
        return about_centre(shape, 0, 1, (-rng.uniform(0.25, 1) * most, 0))
    degrees = rng.choice([0, 1]) * rng.uniform(-1, 1)
    return about_centre(shape, degrees, 1, rng.uniform(-most, most, 2))


def _lattice(rng: _Random, shape: _Shape, mode: str) -> HardPair:
    """It rotates and zooms about the centre, and shifts by less than half of its shortest step."""
    period, width, kind = rng.uniform(10, 36), rng.uniform(0.12, 0.5), rng.integers(6)
    waves, phases = rng.integers(-2, 3, (8, 2)), rng.uniform(0, 7, 8)
    waves[:2] = np.eye(2)
    slant = 0 if mode == "stereo" else rng.choice([0, 1]) * rng.uniform(0, 90)
    to_cells = about_centre(shape, slant, 1 / period, rng.random(2))
    reach = period * (0.7 if kind == 1 else 1)
    shift = rng.uniform(-0.28, 0.28, 2) * reach
    degrees, zoom = rng.uniform(-1, 1, 2) * [(3, 0), (0, 0.04), (2, 0.03)][rng.integers(3)]
    truth = about_centre(shape, degrees, 1 + zoom, shift)
    if mode == "stereo":  # A wall seen at a slant.
        low, high = rng.permutation([rng.uniform(0.1, 0.6), rng.uniform(0.1, 1.6)]) * period
        truth = np.array([[1 - (high - low) / shape[1], 0, -low], [0, 1, 0], [0, 0, 1]])

    def drawn(matrix: np.ndarray) -> np.ndarray:
        fine = to_cells @ np.linalg.inv(matrix) @ np.array([[1, 0, -1], [0, 1, -1], [0, 0, 3]]) / 3
        x, y = _places((3 * shape[0], 3 * shape[1]), fine).astype(np.float32)
        marks = [
            lambda: (x % 1 < width) | (y % 1 < width),
            lambda: (x % 1 < 0.5) ^ (y % 1 < 0.5),
            lambda: np.hypot(x % 1 - 0.5, y % 1 - 0.5) < 0.15 + width / 2,
            lambda: np.hypot((x + y // 0.87 / 2) % 1 - 0.5, y % 0.87 - 0.43) < 0.15 + width / 2,
            lambda: ((x / 2 + y // 1 / 2) % 1 < width / 4) | (y % 1 < width / 2),
            lambda: (
                sum(np.sin(2 * np.pi * (a * x + b * y) + c) for a, b, c in np.c_[waves, phases]) / 8
            ),
        ][kind]()
        return ndimage.gaussian_filter(np.float32(marks), 2)[1::3, 1::3]

    contrast = rng.uniform(0.25, 0.8) * rng.choice([-1, 1])
    images = [drawn(matrix) for matrix in (np.eye(3), truth)]
    images = [0.5 + contrast * (image - (0.5 if kind < 5 else 0)) for image in images]
    return HardPair(*_stored(rng, images), _flow(shape, truth))


def _overlay(rng: _Random, shape: _Shape) -> np.ndarray:
    """(H, W, 4): subtitles, a banner with a logo, black bars, or a panel of text or of a photo."""
    (height, width), kind = shape, rng.integers(6)
    layer = Image.new("RGBA", (width, height))
    pen, size = ImageDraw.Draw(layer), int(height * rng.uniform(0.05, 0.09))
    colour = (*rng.integers(0, 130, 3).tolist(), int(rng.choice([255, 255, 220])))

    def write(x: float, y: float, words: int, outline: int = 0) -> None:
        text, font = " ".join(rng.choice(_WORDS, words)), ImageFont.load_default(size)
        pen.text((x, y), text, "white", font, stroke_width=outline, stroke_fill="black")

    if kind == 1:
        pen.rectangle((0, 0.78 * height, width, 0.95 * height), colour)
        write(5, 0.81 * height, 9)
        write(0.78 * width, 0.05 * height, 1)
    if kind in (2, 3):
        bar = int(rng.uniform(0.1, 0.2) * height if kind == 2 else rng.uniform(0.12, 0.3) * width)
        layer.paste("black", (0, 0, width, height))
        across, down = (0, bar) if kind == 2 else (bar, 0)
        layer.paste((0, 0, 0, 0), (across, down, width - across, height - down))
    if kind == 0 or (kind == 2 and rng.random() < 0.5):
        for line in range(rng.integers(1, 4)):
            write(0.1 * width, 0.95 * height - 1.2 * size * (line + 1), 7, 2)
    left = int(width * rng.uniform(0.62, 0.8))
    if kind == 4:
        pen.rectangle((left, 0, width, height), colour)
        for y in range(4, height, int(1.4 * size)):
            write(left + 4, y, 4)
    if kind == 5:
        picture = _views(rng, (height, width - left), np.eye(3), name="hubble_deep_field")[0]
        layer.paste(Image.fromarray(np.uint8(255 * picture.clip(0, 1) ** 0.5)), (left, 0))
    return np.asarray(layer) / 255


def _overlaid(rng: _Random, shape: _Shape, mode: str, cut: bool) -> HardPair:
    names, truth = rng.choice(_PHOTOS.split(), 2, replace=False), _camera(rng, shape, mode)
    if cut:
        images = [_views(rng, shape, np.eye(3), name=name)[0] for name in names]
    else:
        images = _views(rng, shape, np.eye(3), truth, name=names[0])
    colours, alpha = np.split(_overlay(rng, shape), [3], axis=2)
    pair = _stored(rng, [image + alpha * (colours - image) for image in images])
    covered = ndimage.maximum_filter(alpha > 0, (33, 33, 1))
    # A blank could belong to either layer.
    covered |= ndimage.morphological_gradient(images[0][..., 1:2], (9, 9, 1)) < 0.05
    return HardPair(*pair, None if cut else np.where(covered, np.nan, _flow(shape, truth)))


def _still(rng: _Random, shape: _Shape, mode: str) -> HardPair:
    """A fixed camera. Nothing happens, or something moves, or something comes into view."""
    images, flow = _views(rng, shape, np.eye(3), np.eye(3)), np.zeros((*shape, 2))
    event, size = rng.integers(4), np.int64(np.array(shape) * rng.uniform(0.1, 0.5, 2))
    thing, corner = _views(rng, tuple(size), np.eye(3))[0], rng.integers(20, shape - size - 20)
    for image in images[int(event == 3) :] if event else ():
        box = np.s_[corner[0] : corner[0] + size[0], corner[1] : corner[1] + size[1]]
        image[box], flow[box] = thing, np.nan
        corner = corner + rng.integers(-20, 21, 2)
    flow[ndimage.maximum_filter(np.isnan(flow), (17, 17, 1))] = np.nan
    return HardPair(*_stored(rng, images), flow)


def _frozen_sky(rng: _Random, shape: _Shape, mode: str) -> HardPair:
    """A pan, in which a codec has repeated the blocks of a faintly textured sky."""
    truth = about_centre(shape, 0, 1, (rng.uniform(3, 20) * rng.choice([-1, 1]), 0))
    images, rows = _views(rng, shape, np.eye(3), truth), int(shape[0] * rng.uniform(0.3, 0.7))
    texture = ndimage.gaussian_filter(rng.normal(size=(rows, shape[1])), rng.uniform(0.6, 2.5))
    sky = np.linspace(0.55, 0.8, rows)[:, None] + texture / texture.std() * rng.uniform(0.002, 0.01)
    pair = [damage.noise(255 * image.mean(axis=2), rng, 1) for image in images]
    pair[0][:rows] = pair[1][:rows] = np.rint(255 * sky)
    flow = _flow(shape, truth)
    flow[:rows] = np.nan
    return HardPair(*pair, flow)


def _ball(rng: _Random, shape: _Shape, mode: str) -> HardPair:
    """20 to 32 px wide, round or square, and 40 to 100 px on. Only the ball itself is scored."""
    images = _views(rng, shape, np.eye(3), _camera(rng, shape, mode, rng.choice([0, 2, 6])))
    side, angle = rng.integers(20, 33), rng.uniform(0, 2 * np.pi)
    step = rng.uniform(40, 100) * np.array([np.cos(angle), np.sin(angle)])
    room = np.array(shape[::-1]) - np.abs(step) - side - 8
    centre = np.maximum(-step, 0) + side / 2 + 4 + rng.random(2) * room
    kind, colour, power = rng.integers(3), rng.uniform(0.1, 1, 3), rng.choice([2, 2, 20])
    y, x = np.indices((48, 48)) - 24
    if kind == 0:
        skin = _views(rng, (148, 148), np.eye(3))[0][50:98, 50:98]
    elif kind == 1:
        spots = ndimage.gaussian_filter(rng.normal(size=x.shape), rng.uniform(1, 3))
        skin = colour * (0.7 + 0.2 * spots / spots.std())[..., None]
    else:  # Plain, and lit from one side.
        skin = colour * (1 - 0.7 * np.hypot(x + side / 5, y + side / 5) / side)[..., None]
    inside = (side / 2 + 0.5 - np.linalg.norm([x, y], power, axis=0)).clip(0, 1)
    poses = [
        about_centre((49, 49), degrees, 1, place - 24)
        for degrees, place in (
            (0, centre),
            (rng.choice([0, 1]) * rng.uniform(-5, 5), centre + step),
        )
    ]
    flow = _flow(shape, poses[1] @ np.linalg.inv(poses[0]))
    for image, pose in zip(images[::-1], poses[::-1], strict=True):
        at = _places(shape, np.linalg.inv(pose))
        layer = np.dstack([ndimage.map_coordinates(one, at) for one in np.dstack([skin, inside]).T])
        change, covered = layer[..., 3:] * (layer[..., :3] - image), layer[..., 3] > 0.9
        if np.abs(change[covered].mean(axis=1)).mean() < 0.1:  # It would be hard to see.
            return _ball(rng, shape, mode)
        image += change
    return HardPair(*_stored(rng, images), np.where(covered[..., None], flow, np.nan))


KINDS: dict[str, tuple[Callable[[_Random, _Shape, str], HardPair], tuple[str, ...], float]] = {
    "lattice": (_lattice, ("flow", "affine", "stereo"), 1),
    "cut under an overlay": (partial(_overlaid, cut=True), ("flow", "affine", "stereo"), 0.95),
    "shot under an overlay": (partial(_overlaid, cut=False), ("flow", "affine", "stereo"), 0.95),
    "still camera": (_still, ("flow", "affine"), 0.95),
    "frozen sky": (_frozen_sky, ("affine",), 0.95),
    "ball": (_ball, ("flow",), 5 / 6),
}
"""Each kind's generator, its modes, and the share that should come out right."""


def outcome(pair: HardPair, estimator: flowkit.Estimator, mode: str) -> tuple[bool, float]:
    """Whether the result is right, and the median confidence of the scored pixels.

    A cut is right if it is refused, and a small object if most of it is within 2 px: the spin of a
    plain ball cannot be seen.
    """
    try:
        found = estimator.estimate(pair.first, pair.second)
    except flowkit.InputError:
        return pair.flow is None, 0
    if pair.flow is None:
        return False, 0
    scored = np.isfinite(pair.flow[..., 0])
    errors = np.linalg.norm(found.flow - pair.flow, axis=2)[scored]
    right = np.median(errors) < 2 if scored.mean() < 0.02 else errors.mean() < _RIGHT[mode]
    return bool(right), 0 if found.confidence is None else np.median(found.confidence[scored])


def speckle_biases(root: Path) -> Iterator[tuple[str, list[float]]]:
    """The mean error on real speckle that is shifted in Fourier space by 0.1, 0.25 and 0.8 px."""
    for path in sorted([*root.glob("*/*Reference.tif"), *root.glob("*/*_00.tiff")]):
        image, biases = np.float32(np.atleast_3d(flowkit.read_image(path))[100:400, 50:350, 0]), []
        for shift in 0.1, 0.25, 0.8:
            moved = np.fft.ifft2(ndimage.fourier_shift(np.fft.fft2(image), (0, shift))).real
            flow = flowkit.FilterFlow(threads=1).estimate(image, np.float32(moved)).flow
            biases.append(float(flow[30:-30, 30:-30, 0].mean()) - shift)
        yield path.parent.name, biases


def hard_pairs(targets: Targets, seeds: range = range(60)) -> None:
    rows = []
    for kind, (_, modes, share) in KINDS.items():
        for mode in modes:
            solver = flowkit.FilterFlow(mode, threads=1)
            found = [outcome(hard_pair(kind, seed, mode), solver, mode) for seed in seeds]
            count = sum(right for right, _ in found)
            sure = sum(not right and chance > 0.5 for right, chance in found)
            rows.append([kind, mode, str(count), str(sure)])
            targets.at_least(f"Right: {kind}, {mode}", count / len(seeds), share)
    print_table(["Kind", "Mode", f"Right, of {len(seeds)}", "Wrong with confidence"], rows)
    for name, biases in speckle_biases(DATA / "dic-challenge"):
        targets.at_most(f"Mean error on shifted speckle, {name}", max(map(abs, biases)), 0.005)


if __name__ == "__main__":
    count, start = map(int, [*sys.argv[1:], *("60", "0")[len(sys.argv) - 1 :]])
    figures = Targets()
    hard_pairs(figures, range(start, start + count))
    print_table(["Target", "Measured", "Limit", ""], figures.rows)
