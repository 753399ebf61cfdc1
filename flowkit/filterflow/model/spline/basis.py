"""Cubic B-splines on a square grid of nodes."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from flowkit.core.checks import Checked
from flowkit.imageops.jit import helper, kernel
from flowkit.imageops.simd import read, total

MARGIN = 2
"""Nodes beyond each edge of the image, which a cubic needs. The rest are the centres of cells."""
CELLS = ..., slice(MARGIN, -MARGIN), slice(MARGIN, -MARGIN)
VALUE, SLOPE = np.array([0, 1, 4, 1, 0]) / 6, np.array([0, -0.5, 0, 0.5, 0])
"""The taps that give a cubic B-spline at a node, and its derivative per node."""
DIFFERENCES = np.array(
    [[0, 0, 1, 0, 0], [0, 0, -1, 1, 0], [0, 1, -2, 1, 0], [0, -1, 3, -3, 1], [1, -4, 6, -4, 1]],
    float,
)
"""Taps by order. An odd difference lies half a node further on."""
_CUBIC = np.array([[-1, 3, -3, 1], [3, -6, 3, 0], [-3, 0, 3, 0], [1, 4, 1, 0]]) / 6
"""The four weights as polynomials in the fraction of a cell, highest power first."""


@dataclass(frozen=True)
class SplineBasis(Checked):
    """Holds the flow to a cubic B-spline, and each filter to the interpolator at its centroid.

    Parameters
    ----------
    spacing : int, default 4
        Pixels between nodes. The terms set the smoothness; this only limits the finest detail.

    Examples
    --------
    >>> from flowkit.filterflow.model import Bending, Data, Model
    >>> Model([Data(), Bending()], basis=SplineBasis()).basis.spacing
    4
    """

    spacing: Annotated[int, 2, 64] = 4


class NodeGrid:
    """Evaluates splines at an image's pixels."""

    def __init__(self, shape: tuple[int, ...], spacing: int) -> None:
        self.spacing = spacing
        self.nodes = tuple(-(-length // spacing) + 2 * MARGIN for length in shape)
        self.down, self.across = (
            [_basis(length, spacing, order) for order in (0, 1)] for length in shape
        )

    def values(self, nodes: np.ndarray, by_x: int = 0, by_y: int = 0) -> np.ndarray:
        """(C, H, W) float32 from (C, h, w) nodes: the splines, or a first derivative."""
        down, across = self.down[by_y], self.across[by_x]
        out = np.empty((len(nodes), len(down[0]), len(across[0])), np.float32)
        _evaluate(np.ascontiguousarray(nodes, np.float64), *down, *across, out)
        return out

    def nodes_of(self, planes: np.ndarray) -> np.ndarray:
        """Nodes that roughly give (C, H, W) planes: the cells' centres, continued straight."""
        y, x = (
            np.minimum(np.arange(count - 2 * MARGIN) * self.spacing + self.spacing // 2, size - 1)
            for count, size in zip(self.nodes, planes.shape[1:], strict=True)
        )
        cells = planes[:, y[:, None], x].astype(np.float64)
        margins = (0, 0), (MARGIN, MARGIN), (MARGIN, MARGIN)
        return np.ascontiguousarray(np.pad(cells, margins, "reflect", reflect_type="odd"))


def padded(cells: np.ndarray) -> np.ndarray:
    """Values for (…, h, w) cells, repeated over the nodes of the margin."""
    y, x = (np.arange(-MARGIN, count + MARGIN) for count in cells.shape[-2:])
    return cells.take(y, -2, mode="clip").take(x, -1, mode="clip")


def _basis(length: int, spacing: int, order: int) -> tuple[np.ndarray, np.ndarray]:
    """For each pixel along an axis, the first of its four nodes, and their weights."""
    whole, fraction = np.divmod((np.arange(length) + 0.5) / spacing + MARGIN - 0.5, 1)
    powers = np.vander(fraction, 4 - order) * ((3, 2, 1) if order else 1)
    return whole.astype(np.intp) - 1, powers @ _CUBIC[: 4 - order] / spacing**order


@kernel
def _evaluate(
    nodes: np.ndarray,
    tops: np.ndarray,
    down: np.ndarray,
    lefts: np.ndarray,
    across: np.ndarray,
    out: np.ndarray,
) -> None:
    rows = np.empty((nodes.shape[1], len(lefts)))
    for c in range(len(nodes)):
        for y in range(len(rows)):
            for x in range(len(lefts)):
                rows[y, x] = total(read(nodes, (c, y, lefts[x]), 4) * read(across, (x, 0), 4))
        for y in range(len(tops)):
            (p, q, r, s), top = down[y], tops[y]
            one, two, three, four = rows[top], rows[top + 1], rows[top + 2], rows[top + 3]
            for x in range(len(lefts)):
                out[c, y, x] = p * one[x] + q * two[x] + r * three[x] + s * four[x]


@kernel
def filtered(planes: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    """(C, h, w) nodes under five taps along each axis, with zeros beyond them."""
    count, height, width = planes.shape
    out, line = np.empty_like(planes), np.zeros(width + 4)
    (a, b, c, d, e), inner = across, line[2:-2]
    for plane in range(count):
        for y in range(height):
            inner[:] = 0
            for other in range(max(y - 2, 0), min(y + 3, height)):
                if down[other - y + 2]:
                    add_scaled(inner, down[other - y + 2], planes[plane, other])
            for x in range(width):
                near = a * line[x] + b * line[x + 1] + c * line[x + 2]
                out[plane, y, x] = near + d * line[x + 3] + e * line[x + 4]
    return out


@helper
def add_scaled(out: np.ndarray, factor: float, values: np.ndarray) -> None:
    for x in range(len(out)):
        out[x] += factor * values[x]
