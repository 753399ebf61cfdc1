"""Tracks, drawn on their frames."""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from flowkit.io.frames import Frame
from flowkit.tracking.tracker import Sightings
from flowkit.viz.colours import displayable

_TAIL = 6
"""Frames that a point's tail goes back."""
_COLOURS = [ImageColor.getrgb(f"hsv({k * 137 % 360},85%,100%)") for k in range(32)]


def pictures(frames: Iterable[tuple[Frame, Sightings]]) -> Iterator[np.ndarray]:
    """Visible points are discs with tails, and hidden ones are rings."""
    tails: dict[int, deque[tuple[float, float]]] = {}
    for frame, found in frames:
        picture = Image.fromarray(displayable(frame.read())[0])
        pen, radius = ImageDraw.Draw(picture), max(2, min(picture.size) // 140)
        tails = {track: tails.get(track) or deque(maxlen=_TAIL) for track in found.ids.tolist()}
        for track, (x, y), chance in zip(*(values.tolist() for values in found), strict=True):
            colour, tail = _COLOURS[track % len(_COLOURS)], tails[track]
            if chance:
                tail.append((round(x), round(y)))
                pen.line(list(tail), colour)
            else:
                tail.clear()
            box = [round(value) for value in (x - radius, y - radius, x + radius, y + radius)]
            pen.ellipse(box, colour if chance else None, colour)
        yield np.asarray(picture)
