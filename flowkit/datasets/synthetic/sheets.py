"""Layers that may bend, blur and have holes: drawing both frames, and their true motion.

A sheet's shape and texture are laid out in the second frame. The first frame looks them up along
the flow, so the flow may be any smooth field and is never inverted.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flowkit.datasets.synthetic.damage import smeared
from flowkit.datasets.synthetic.geometry import Outline, moved
from flowkit.datasets.synthetic.patterns import sampled
from flowkit.datasets.synthetic.travel import Travel


@dataclass(frozen=True, eq=False)
class Waves:
    """A smooth field: a sum of products of sines across and down."""

    frequencies: np.ndarray
    phases: np.ndarray
    """Both (2, n), across and then down."""
    amplitudes: np.ndarray
    """(2, n), for each of the field's two components."""

    @classmethod
    def random(
        cls, rng: np.random.Generator, shortest: float, longest: float, slope: float, count: int = 6
    ) -> "Waves":
        """Waves of lengths between the two given, whose sum has about this slope."""
        wavenumbers = 2 * np.pi / np.exp(rng.uniform(np.log(shortest), np.log(longest), count))
        headings = rng.uniform(0, np.pi / 2, count)
        return cls(
            wavenumbers * [np.cos(headings), np.sin(headings)],
            rng.uniform(0, 2 * np.pi, (2, count)),
            rng.normal(0, 2 * slope / count**0.5, (2, count)) / wavenumbers,
        )

    def at(self, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The (H, W, 2) field on a grid of positions."""
        across = np.sin(columns[:, None] * self.frequencies[0] + self.phases[0])
        down = np.sin(rows[:, None] * self.frequencies[1] + self.phases[1])
        return np.moveaxis(down * self.amplitudes[:, None] @ across.T, 0, 2).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Holes:
    """Gaps in a sheet, where a sum of plane waves is low: one makes a fence, many make foliage."""

    waves: np.ndarray
    """(n, 3): frequency across, frequency down, and phase."""
    level: float

    def depth(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """About how many pixels each position is from a gap; negative inside one."""
        total = np.sum([np.sin(a * x + (b * y + c)) for a, b, c in self.waves.tolist()], axis=0)
        return (total - self.level) / float(np.linalg.norm(self.waves[:, :2]) * 0.7)


@dataclass(frozen=True, eq=False)
class Surface:
    texture: np.ndarray
    to_texture: np.ndarray
    colouring: np.ndarray
    """(4, 4): from the texture's RGBA to the sheet's."""


@dataclass(frozen=True, eq=False)
class Sheet:
    surface: Surface
    motion: np.ndarray
    """The affine part, from the first frame to the second."""
    bends: Sequence[Waves | Travel] = ()
    outline: Outline | None = None
    """In the second frame. The background has none."""
    holes: Holes | None = None
    shading: float = 0.0
    """How much darker it is at its outline, as a round body would be."""
    softness: float = 1.0
    """The width of its edge, in pixels."""


class RenderedScene(NamedTuple):
    first: np.ndarray
    second: np.ndarray
    """(H, W, 3) float32."""
    flow: np.ndarray
    occluded: np.ndarray


def draw_sheets(sheets: Sequence[Sheet], width: int, height: int, shutter: float) -> RenderedScene:
    """Sheets from back to front, with the shutter open for that share of the frames' interval."""
    frames = np.zeros((2, height, width, 4), np.float32)
    owners = np.zeros((2, height, width), np.intp)
    flow = np.zeros((height, width, 2), np.float32)
    for index, sheet in enumerate(sheets):
        centre = np.array(sheet.outline.centre if sheet.outline else (width / 2, height / 2))
        smear = (shutter * _flow(sheet, centre[:1], centre[1:])[0, 0]).clip(-24, 24)
        for second, (frame, owner) in enumerate(zip(frames, owners, strict=True)):
            columns, rows = _reach(sheet, width, height, np.abs(smear).max() / 2, bool(second))
            if not (len(columns) and len(rows)):
                continue
            box = np.s_[int(rows[0]) : int(rows[-1]) + 1, int(columns[0]) : int(columns[-1]) + 1]
            x, y = np.meshgrid(columns, rows)
            if not second:
                own = _flow(sheet, columns, rows)
                x, y = x + own[..., 0], y + own[..., 1]
            colours = _colours(sheet, x, y)
            inside = colours[..., 3] > 0.5
            owner[box][inside] = index
            if not second:
                np.copyto(flow[box], own, where=inside[..., None])
            if np.abs(smear).max() > 1:
                colours = smeared(colours, *smear.tolist())
            frame[box] = frame[box] * (1 - colours[..., 3:]) + colours
    y, x = np.indices((height, width)) + np.moveaxis(flow[..., ::-1], 2, 0)
    outside = (x < 0) | (x > width - 1) | (y < 0) | (y > height - 1)
    landings = np.where(outside, 0, np.rint(y) * width + np.rint(x)).astype(np.intp)
    occluded = outside | (owners[1].take(landings) > owners[0])
    return RenderedScene(frames[0, ..., :3], frames[1, ..., :3], flow, occluded)


def _flow(sheet: Sheet, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    flow = np.dstack(moved(sheet.motion - np.eye(3), columns, rows[:, None]))
    return sum((bend.at(columns, rows) for bend in sheet.bends), flow)


def _reach(
    sheet: Sheet, width: int, height: int, margin: float, second: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The columns and rows of a frame in which the sheet can show."""
    low, high = np.zeros(2), np.array([width, height])
    if sheet.outline:
        box, margin = sheet.outline.box, margin + sheet.softness
        if not second:
            box = np.linalg.inv(sheet.motion) @ box
            margin += np.abs(
                _flow(Sheet(sheet.surface, np.eye(3), sheet.bends), *_lattice(box))
            ).max()
        low = np.maximum(low, np.floor(box[:2].min(axis=1) - margin))
        high = np.minimum(high, np.ceil(box[:2].max(axis=1) + margin))
    return np.arange(low[0], high[0], dtype=np.float32), np.arange(
        low[1], high[1], dtype=np.float32
    )


def _lattice(box: np.ndarray) -> np.ndarray:
    return np.linspace(box[:2].min(axis=1), box[:2].max(axis=1), 12).T


def _colours(sheet: Sheet, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """RGB times coverage, and coverage, at positions in the second frame."""
    surface = sheet.surface
    colours = sampled(surface.texture, *moved(surface.to_texture, x, y)) @ surface.colouring
    if sheet.outline:
        depth = sheet.outline.depth(x, y)
        rim = np.exp(-depth.clip(min=0) / (0.3 * float(sheet.outline.radii.min()) + 1))
        colours[..., :3] *= (1 - sheet.shading * rim)[..., None]
        if sheet.holes:
            depth = np.minimum(depth, sheet.holes.depth(x, y))
        colours *= (depth / sheet.softness + 0.5).clip(0, 1)[..., None]
    return colours
