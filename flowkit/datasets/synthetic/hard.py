"""Scenes of what matching fails on.

Limbs, fences and foliage; objects that look like their background; blank and repeating surfaces;
motion blur; wide occlusions; ground that rushes out of the frame; turns, zooms and turbulence.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageFilter

from flowkit.datasets.synthetic.damage import eight_bit
from flowkit.datasets.synthetic.geometry import (
    Outline,
    corners,
    moved,
    random_motion,
    similarity,
    translation,
)
from flowkit.datasets.synthetic.patterns import SIDE, VARIANTS, pick_texture, texture
from flowkit.datasets.synthetic.settings import SceneSettings
from flowkit.datasets.synthetic.sheets import (
    Holes,
    RenderedScene,
    Sheet,
    Surface,
    Waves,
    draw_sheets,
)
from flowkit.datasets.synthetic.travel import Travel

_SHORTEST_REACH = 2.0
"""Pixels: the least motion that a scene's own is drawn down to."""


def hard_drawing(rng: np.random.Generator, settings: SceneSettings) -> RenderedScene:
    """Two uint8 frames before lighting and noise, and their truth."""
    reach = settings.motion
    if reach > _SHORTEST_REACH:
        reach *= (_SHORTEST_REACH / reach) ** (rng.random() ** 2)
    composer = _Composer(rng, settings, reach, Palette.random(rng, settings.contrast))
    layouts = (composer.crowd, composer.street, composer.turbulence, composer.turn)
    layout = layouts[rng.choice(4, p=(0.64, 0.26, 0.05, 0.05))]
    sheets = list(composer.fluid() if settings.fluid else layout())
    shutter = rng.uniform(0.1, 0.6) if rng.random() < 0.3 else 0
    drawing = draw_sheets(sheets, settings.width, settings.height, shutter)
    lens = ImageFilter.UnsharpMask(1, int(rng.uniform(0, 120)), 0)
    soft = ImageFilter.GaussianBlur(rng.uniform(0.4, 1))
    optics, grey = (lens if rng.random() < 0.7 else soft), rng.random() < 0.15
    pictures = [Image.fromarray(eight_bit(frame)).filter(optics) for frame in drawing[:2]]
    first, second = (np.array(one.convert("L").convert("RGB") if grey else one) for one in pictures)
    return drawing._replace(first=first, second=second)


@dataclass(frozen=True, eq=False)
class Palette:
    """What a scene's surfaces have in common, which makes them hard to tell apart."""

    colour: np.ndarray
    spread: float
    saturation: float
    contrast: float

    @classmethod
    def random(cls, rng: np.random.Generator, contrast: float) -> "Palette":
        colour = 170 * 2 ** (-2.7 * rng.random() ** 1.5) * np.exp(rng.normal(0, 0.15, 3))
        contrast *= 2 ** rng.uniform(-1.3, 0.3)
        return cls(colour, rng.uniform(0.1, 0.7), rng.uniform(0.1, 1), contrast)

    def colouring(self, rng: np.random.Generator, packed: np.ndarray) -> np.ndarray:
        """The map that gives a texture a mean colour near the scene's, and a random contrast."""
        mean = packed[::8, ::8, None].copy().view(np.uint8).mean(axis=(0, 1))[:3] + 1
        tint = rng.normal(0, self.spread) + rng.normal(0, 0.5 * self.spread * self.saturation, 3)
        colour = (self.colour * np.exp(tint)).clip(4, 235)
        contrast = self.contrast * 2 ** (0.5 - 4 * rng.random() ** 3)
        linear = self.saturation * np.eye(3)[rng.permutation(3)] + (1 - self.saturation) / 3
        linear *= contrast * colour / max(mean.mean(), 60)
        colouring = np.zeros((4, 4), np.float32)
        colouring[:3, :3], colouring[3] = linear, np.append(colour - mean @ linear, 1) / 255
        return colouring


@dataclass(frozen=True, eq=False)
class _Composer:
    """Each public method is a layout, and yields its sheets from back to front."""

    rng: np.random.Generator
    settings: SceneSettings
    reach: float
    palette: Palette

    def crowd(self) -> Iterator[Sheet]:
        """Objects that move on their own, or by parallax, over a background that may bend."""
        rng = self.rng
        reach = self.reach * rng.random() ** 1.2
        motion = np.eye(3) if rng.random() < 0.08 else random_motion(rng, self._frame, reach)
        bends: list[Waves | Travel] = []
        if rng.random() < 0.5:
            bends.append(Waves.random(rng, 100, 800, min(reach * rng.uniform(0, 0.003), 0.08)))
        if rng.random() < 0.25:
            bends.append(Travel.random(rng, self.settings.width, self.settings.height, reach))
        yield from self._peopled(Sheet(self._surface(), motion, bends), rng.uniform(0.3, 1))

    def street(self) -> Iterator[Sheet]:
        """A camera that travels over the ground, past things that mostly stand still."""
        rng, settings = self.rng, self.settings
        travel = Travel.random(rng, settings.width, settings.height, min(1.5 * self.reach, 150))
        motion = random_motion(rng, self._frame, 0.3 * self.reach * rng.random() ** 2)
        yield from self._peopled(Sheet(self._surface(), motion, [travel]), rng.uniform(0, 0.2))

    def turbulence(self) -> Iterator[Sheet]:
        rng, surface = self.rng, self._surface()
        if rng.random() < 0.6:
            particles = texture("particles", int(rng.integers(VARIANTS)))
            colouring = np.diag(np.array([1, 1, 1, 1 / 255], np.float32))
            surface = Surface(particles, similarity(1, rng.uniform(0, np.pi)), colouring)
        waves = Waves.random(rng, rng.uniform(16, 80), 400, 2 ** rng.uniform(-6.5, -3.5), 40)
        yield Sheet(surface, random_motion(rng, self._frame, min(self.reach, 6)), [waves])

    def fluid(self) -> Iterator[Sheet]:
        """Far finer eddies, mostly shown by particles so small that they pass for noise."""
        rng = self.rng
        particles = texture("particles", int(rng.integers(VARIANTS)))
        placement = similarity(rng.uniform(1, 2), rng.uniform(0, np.pi))
        colouring = np.diag(np.array([*[rng.uniform(0.3, 1.2)] * 3, 1 / 255], np.float32))
        waves = Waves.random(rng, rng.uniform(10, 30), 120, 2 ** rng.uniform(-5, -2), 40)
        motion = random_motion(rng, self._frame, rng.uniform(0, 6))
        seeded = Surface(particles, placement, colouring)
        yield Sheet(seeded if rng.random() < 0.7 else self._surface(), motion, [waves])

    def turn(self) -> Iterator[Sheet]:
        """A strong turn or zoom of the whole picture."""
        rng, centre = self.rng, self._frame[:2].mean(axis=1)
        linear = similarity(2 ** rng.normal(0, 0.35), rng.normal(0, 0.5) * rng.integers(2))
        yield Sheet(self._surface(), translation(*centre) @ linear @ translation(*-centre))

    @property
    def _frame(self) -> np.ndarray:
        return corners(0, 0, self.settings.width - 1, self.settings.height - 1)

    def _surface(self) -> Surface:
        rng = self.rng
        packed = pick_texture(rng, self.settings.photos, self.settings.procedural)
        angle = rng.uniform(0, np.pi) if rng.random() < 0.5 else rng.normal(0, 0.05)
        foreshortening = np.diag([2 ** (-2 * rng.random() ** 4), 1, 1])
        placement = foreshortening @ similarity(1.2 * 2 ** (-2 * rng.random() ** 2.5), angle)
        to_texture = translation(*rng.uniform(0, SIDE, 2)) @ placement
        return Surface(packed, to_texture, self.palette.colouring(rng, packed))

    def _peopled(self, background: Sheet, moving: float) -> Iterator[Sheet]:
        """The background and its objects, of which the share `moving` have their own motion."""
        rng, size = self.rng, np.array([self.settings.width, self.settings.height])
        yield background
        parallax = rng.normal(0, 0.25 * self.reach, 2) * (rng.random() < 0.5)
        count = rng.integers(self.settings.objects // 4, self.settings.objects + 1)
        radii = np.exp(rng.uniform(math.log(0.05), math.log(0.6), count)) * math.sqrt(size.prod())
        for nearness, radius in zip(np.sort(rng.random(count)), np.sort(radii)[::-1], strict=True):
            centre = rng.uniform(0, size)
            box = corners(*(centre - radius), *(centre + radius))
            motion = _following(background, centre, 1 + nearness * rng.random())
            if rng.random() < moving:
                own = random_motion(rng, box, self.reach * rng.uniform(0.1, 1))
                motion = np.eye(3) + rng.random() * (motion - np.eye(3)) + (own - np.eye(3))
            else:
                motion = translation(*(nearness * parallax)) @ motion
            surface = self._surface()
            if rng.random() < 0.2:  # Only its motion sets it apart.
                surface = replace(background.surface, to_texture=surface.to_texture)
            elif rng.random() < 0.25:  # Only its looks set it apart.
                yield replace(background, surface=surface, outline=self._outline(centre, radius))
                continue
            yield from self._object(surface, motion, centre, radius)

    def _outline(self, centre: np.ndarray, radius: float) -> Outline:
        rng = self.rng
        outline = Outline.random(rng, (float(centre[0]), float(centre[1])), radius)
        if rng.random() < 0.35:
            angle = rng.uniform(0, np.pi) if rng.random() < 0.6 else np.pi / 2
            return outline.narrowed(rng.uniform(1.5, 2 + radius / 5), angle)
        return outline

    def _object(
        self, surface: Surface, motion: np.ndarray, centre: np.ndarray, radius: float
    ) -> Iterator[Sheet]:
        """A body, and perhaps limbs that swing about their joints."""
        rng, strain = self.rng, min(0.25 * self.reach / radius, 0.3)
        centre = np.array(moved(motion, *centre))
        bending = Waves.random(rng, radius, 6 * radius, 0.3 * strain * rng.random())
        body = Sheet(
            surface,
            motion,
            [bending] if rng.random() < 0.5 else [],
            self._outline(centre, radius),
            self._holes() if rng.random() < 0.15 else None,
            shading=rng.uniform(-0.3, 0.6) * rng.integers(2),
            softness=1 + 3 * rng.random() ** 6,
        )
        yield body
        for _ in range(rng.integers(1, 5) if rng.random() < 0.35 and not body.holes else 0):
            angle, length = rng.uniform(0, 2 * np.pi), radius * rng.uniform(0.4, 0.9)
            heading = np.array([np.cos(angle), np.sin(angle)])
            joint = centre + 0.4 * radius * heading
            outline = Outline.random(rng, tuple((joint + 0.7 * length * heading).tolist()), length)
            swing = (
                translation(*joint) @ similarity(1, rng.normal(0, strain)) @ translation(*-joint)
            )
            yield replace(
                body, motion=swing @ motion, outline=outline.narrowed(rng.uniform(2.5, 8), angle)
            )

    def _holes(self) -> Holes:
        rng = self.rng
        count = int(rng.choice((1, 2, 8, 8)))
        wavenumbers = 2 * np.pi / (rng.uniform(10, 50) * 2 ** rng.uniform(0, count / 4, count))
        headings = rng.uniform(0, np.pi, count)
        waves = np.column_stack(
            [
                wavenumbers * np.cos(headings),
                wavenumbers * np.sin(headings),
                rng.uniform(0, 7, count),
            ]
        )
        return Holes(waves, rng.uniform(-0.5, 0.6))


def _following(background: Sheet, centre: np.ndarray, parallax: float) -> np.ndarray:
    """The motion of something that stands at `centre`, `parallax` times as near as the ground."""
    motion = background.motion.copy()
    for bend in background.bends:
        if isinstance(bend, Travel):
            zoom = np.clip(parallax * bend.zoom * bend.nearness(centre[:1], centre[1:]), -0.3, 0.5)
            motion[:2] += zoom.item() * np.column_stack([np.eye(2), -bend.focus])
    return motion
