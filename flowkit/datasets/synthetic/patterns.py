"""A fixed library of textures for hard scenes, each drawn from its own number."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw

from flowkit.datasets.synthetic.damage import eight_bit
from flowkit.datasets.synthetic.textures import clouds, photo_texture, procedural_texture

SIDE = 384
"""Pixels of each texture in the library."""
_DRAWN_SIDE = 2 * SIDE
"""Patterns are drawn larger and reduced, to smooth their edges."""
VARIANTS = 32
"""How many textures there are of each pattern, with a quarter as many pieces of each photo."""

Painter = Callable[[np.random.Generator, ImageDraw.ImageDraw], None]


def _colours(rng: np.random.Generator, count: int) -> list[tuple[int, ...]]:
    """Colours around one hue, which differ mostly in brightness."""
    tints = rng.normal(1, 0.15, 3) + rng.normal(0, rng.uniform(0.02, 0.3), (count, 3))
    return list(map(tuple, eight_bit(rng.uniform(10, 240, (count, 1)) * tints).tolist()))


def _leaves(rng: np.random.Generator, canvas: ImageDraw.ImageDraw) -> None:
    """The dead leaves model: overlapping shapes whose sizes follow a power law, as in photos."""
    count = int(10 ** rng.uniform(2, 3.5))
    radii = (0.35 * _DRAWN_SIDE / np.sqrt(count * rng.uniform(0.002, 1, count))).tolist()
    places = rng.uniform(0, _DRAWN_SIDE, (count, 2)).tolist()
    for (x, y), radius, colour in zip(places, radii, _colours(rng, count), strict=True):
        if rng.random() < 0.5:
            canvas.circle((x, y), radius, colour)
        else:
            canvas.polygon(rng.normal((x, y), radius, (4, 2)).ravel().tolist(), colour)


def _facades(rng: np.random.Generator, canvas: ImageDraw.ImageDraw) -> None:
    """Blank panels, stripes and rows of equal windows."""
    for wall, window in zip(_colours(rng, 24), _colours(rng, 24), strict=True):
        left, top = rng.integers(-100, _DRAWN_SIDE, 2).tolist()
        width, height = rng.integers(60, 500, 2).tolist()
        canvas.rectangle((left, top, left + width, top + height), wall)
        across, down = (int(10 * 2 ** rng.uniform(0, 4)) for _ in range(2))
        shares = rng.uniform(0.2, 1.2, 2).clip(max=1) * (across, down)
        if rng.random() < 0.6:
            for x in range(left, left + width - across, across):
                for y in range(top, top + height - down, down):
                    canvas.rectangle((x, y, x + shares[0], y + shares[1]), window)


def _strands(rng: np.random.Generator, canvas: ImageDraw.ImageDraw) -> None:
    """Hair, grass or cracks."""
    heading, spread, length = rng.uniform(0, np.pi), 2 ** rng.uniform(-4, 1), rng.uniform(10, 80)
    for colour in _colours(rng, int(10 ** rng.uniform(2, 3.4))):
        angles = heading + np.cumsum(rng.normal(0, spread / 2, 4))
        path = np.cumsum(length * np.column_stack([np.cos(angles), np.sin(angles)]), axis=0)
        path += rng.uniform(0, _DRAWN_SIDE, 2) - path[1]
        canvas.line(path.ravel().tolist(), colour, int(rng.integers(1, 7)))


def _grid(rng: np.random.Generator, canvas: ImageDraw.ImageDraw) -> None:
    """Ruled paper or a chequerboard: every cell matches every other."""
    period, [colour], ruled = int(rng.integers(12, 64)), _colours(rng, 1), rng.random() < 0.6
    for x in range(0, _DRAWN_SIDE, period):
        for y in range(0, _DRAWN_SIDE, period):
            if ruled or (x + y) // period % 2:
                side = period - (4 if ruled else 1)
                canvas.rectangle((x, y, x + side, y + side), colour)


def _painted(painter: Painter) -> Callable[[np.random.Generator], np.ndarray]:
    def make(rng: np.random.Generator) -> np.ndarray:
        picture = Image.new("RGB", (_DRAWN_SIDE, _DRAWN_SIDE), _colours(rng, 1)[0])
        painter(rng, ImageDraw.Draw(picture))
        grain = clouds(rng, SIDE, SIDE, roughness=rng.uniform(0.5, 1.1))[..., None] - 0.5
        return np.asarray(picture.reduce(2)) * (1 + 2 ** rng.uniform(-4, 0.5) * grain)

    return make


def _particles(rng: np.random.Generator) -> np.ndarray:
    """Gaussian spots on black, as in particle image velocimetry or a field of stars."""
    count, sigma = int(SIDE**2 * 10 ** rng.uniform(-2.3, -1)), rng.uniform(0.7, 1.4)
    places = rng.uniform(0, SIDE, (2, count, 1))
    pixels = places.astype(int) + np.arange(-3, 5)
    y, x = np.exp(-0.5 * ((pixels - places) / sigma) ** 2)
    spots = np.zeros((SIDE, SIDE))
    at = pixels[0, :, :, None] % SIDE, pixels[1, :, None] % SIDE
    np.add.at(spots, at, rng.uniform(80, 255, (count, 1, 1)) * y[:, :, None] * x[:, None])
    return np.dstack([spots] * 3)


PATTERNS: dict[str, tuple[float, Callable[[np.random.Generator], np.ndarray]]] = {
    "leaves": (0.3, _painted(_leaves)),
    "facades": (0.25, _painted(_facades)),
    "strands": (0.17, _painted(_strands)),
    "clouds": (0.23, lambda rng: np.asarray(procedural_texture(rng, SIDE, SIDE))),
    "grid": (0.03, _painted(_grid)),
    "particles": (0.02, _particles),
}
"""Each pattern's share, and what draws it."""


def pick_texture(
    rng: np.random.Generator, photos: tuple[str, ...], procedural: float
) -> np.ndarray:
    if rng.random() < procedural:
        name = rng.choice(list(PATTERNS), p=[share for share, _ in PATTERNS.values()])
        return texture(str(name), int(rng.integers(VARIANTS)))
    return texture(str(rng.choice(photos)), int(rng.integers(VARIANTS // 4)))


@lru_cache(512)
def texture(name: str, variant: int) -> np.ndarray:
    """A pattern or a photo as (SIDE, SIDE) RGBA pixels, each packed into one uint32."""
    rng = np.random.default_rng((variant, *name.encode()))
    if name in PATTERNS:
        colours = eight_bit(PATTERNS[name][1](rng))
    else:
        colours = np.asarray(photo_texture(rng, [name], SIDE, SIDE))
    return np.dstack([colours, np.full((SIDE, SIDE), 255, np.uint8)]).view(np.uint32)[..., 0]


def sampled(packed: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Bilinear (..., 4) float32 samples of a texture that is mirrored at its edges."""
    last = SIDE - 1.001
    x, y = (np.abs(at - 2 * last * np.rint(at / (2 * last))) for at in (x, y))
    left, top = np.floor(x), np.floor(y)
    across, down = (x - left)[..., None], (y - top)[..., None]
    index = (top * SIDE + left).astype(np.intp)
    a, b, c, d = (
        packed.ravel()[offset:].take(index)[..., None].view(np.uint8).astype(np.float32)
        for offset in (0, 1, SIDE, SIDE + 1)
    )
    a += across * (b - a)
    c += across * (d - c)
    return a + down * (c - a)
