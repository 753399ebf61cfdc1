"""Arrows on a grid, over an image."""

import math

import numpy as np
from PIL import Image, ImageDraw

from flowkit.core.fields import known

_ACROSS = 36
"""Arrows along the longer side, which stay apart at a glance."""
_MOST_DRAWN = 2**23
"""Pixels of the enlarged layer, which bound its memory."""
_FILL = (255, 232, 64)
"""RGB. With the dark outline, it shows on any picture."""
_OUTLINE = (16, 16, 24)
_GAINS = [lead * 10.0**power for power in range(-8, 4) for lead in (1, 2, 5)]
"""The round magnifications that a caption may state."""


def draw_arrows(image: np.ndarray, flow: np.ndarray, max_flow: float) -> tuple[np.ndarray, float]:
    """Draw over 8-bit RGB. Returns the picture, and the round factor applied to every length.

    A vector more than twice `max_flow` is cut short and drawn in red.
    """
    height, width = flow.shape[:2]
    spacing = max(12, round(max(height, width) / _ACROSS))
    gain = max([_GAINS[0], *(gain for gain in _GAINS if gain * max_flow <= 2 * spacing)])
    # Pillow's lines are not smoothed, so they are drawn larger where they are thin.
    zoom = max(1, min(3, int(math.sqrt(_MOST_DRAWN / (height * width)))))
    layer = Image.new("RGBA", (width * zoom, height * zoom))
    pen = ImageDraw.Draw(layer)
    stroke = max(1.2, spacing / 20) * zoom
    valid = known(flow)
    for top in range(0, height, spacing):
        for left in range(0, width, spacing):
            # With sparse truth, the cell's centre is seldom known; take the nearest pixel that is.
            rows, columns = np.nonzero(valid[top : top + spacing, left : left + spacing])
            if not rows.size:
                continue
            nearest = np.argmin(np.hypot(rows - spacing // 2, columns - spacing // 2))
            y, x = top + int(rows[nearest]), left + int(columns[nearest])
            vector = complex(*flow[y, x].tolist())
            wild = abs(vector) > 2 * max_flow
            if wild:
                vector *= 2 * max_flow / abs(vector)
            points = _arrow(complex(x + 0.5, y + 0.5) * zoom, vector * gain * zoom, 4 * stroke)
            for colour, size in (
                (_OUTLINE, 2 * stroke),
                ((255, 64, 64) if wild else _FILL, stroke),
            ):
                if abs(vector) * gain < 1:
                    pen.circle(points[0], 0.8 * size, colour)
                else:
                    pen.line(points, colour, round(size))
    picture = Image.fromarray(image).point(lambda level: level * 4 // 5)
    layer = layer.reduce(zoom)
    picture.paste(layer, mask=layer)
    return np.array(picture), gain


def _arrow(start: complex, vector: complex, head: float) -> list[tuple[float, float]]:
    tip = start + vector
    back = -vector * min(0.5, head / (abs(vector) or 1))
    rotation = complex(math.cos(0.5), math.sin(0.5))
    return [
        (point.real, point.imag)
        for point in (start, tip, tip + back * rotation, tip, tip + back / rotation)
    ]
