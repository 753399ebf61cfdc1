"""What one level can measure about a flow, with no learned parameters.

A level is a grid of cells, each `STRIDE` of its pixels wide. Flow is (B, 2, h, w), in cells.
Every measurement is continuous in the flow, so other runtimes' rounding cannot flip a choice.
"""

from functools import partial
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional as F

from flowkit.nets.pyramid.matching import RADIUS, Cells, sampled

_TILE = 6
"""Cells along a side of the tiles that are correlated by one matrix product."""
_SAMPLES_AT_ONCE = 150_000
"""Of cells, times flows: this bounds the memory."""
_RIDGE = 0.3
"""In cells squared: keeps a plane level along directions in which its points do not spread."""


class Grid(Cells):
    """What the guided network measures on a level's cells."""

    def __init__(self, features: Tensor) -> None:
        super().__init__(features)
        self.absent = 1e4 * (self.present - 1)
        """(K, h, w): a very low logit for neighbours that lie outside."""
        self._scale = (2 / self.size)[..., None]
        self._places = (self.grid[:, None] + 0.5) * self._scale - 1
        x, y = self.offsets
        self._moments = torch.stack([x, y, x * x + _RIDGE, x * y, y * y + _RIDGE])
        self._basis = torch.stack([torch.ones_like(x), x, y])
        steps = torch.arange(_TILE + 2 * RADIUS, device=features.device)
        square, side = steps[:, None] * len(steps) + steps, 2 * RADIUS + 1
        self._windows = square[:_TILE, :_TILE].reshape(-1, 1) + square[:side, :side].flatten()

    def sample(self, values: Tensor, flows: Tensor) -> Tensor:
        """(B, C, K, h, w) values where each of (B, 2, K, h, w) flows lands; zero outside."""
        places = torch.addcmul(self._places, flows, self._scale)
        return sampled(values, places.flatten(2, 3)).unflatten(2, flows.shape[2:4])

    def scores(self, source: Tensor, target: Tensor, flows: Tensor) -> Tensor:
        """(B, K, h, w) products of source features with the target's, under each of K flows."""
        parts = flows.split(max(_SAMPLES_AT_ONCE // (len(flows) * self.height * self.width), 1), 2)
        return torch.cat(
            [self.sample(target, part).mul_(source[:, :, None]).sum(1) for part in parts], 1
        )

    def rivalry(self, landings: Tensor, score: Tensor) -> Tensor:
        """The log of all claims on where a cell lands, over its own: high if it is covered."""
        claims = (6 * score).exp()
        landings = torch.minimum(landings.clamp(min=-1), self.size) + 1
        corners = landings.floor()
        stride, (x, y) = self.width + 3, corners.long().split(1, 1)
        start = torch.add(x, y, alpha=stride)
        index = torch.cat([start, start + 1, start + stride, start + (stride + 1)], 1).flatten(1)
        across, down = torch.stack([1 - (part := landings - corners), part], 2).split(1, 1)
        shares = (down.transpose(1, 2) * across).flatten(1, 2)
        totals = claims.new_zeros(len(score), (self.height + 3) * stride)
        totals = totals.scatter_add(1, index, (shares * claims).flatten(1))
        met = (shares * totals.gather(1, index).view_as(shares)).sum(1, keepdim=True)
        return (met / claims).log()

    def correlation(self, source: Tensor, warped: Tensor) -> Tensor:
        """Products of each cell's features with the warped target's within `RADIUS`, row by row.

        One matrix product compares a tile with its surroundings, and each cell keeps its window.
        """
        batch, channels, height, width = source.shape
        below, right = -height % _TILE, -width % _TILE

        def tiles(features: Tensor, rim: int) -> Tensor:
            padded = F.pad(features.movedim(1, 3), (0, 0, rim, rim + right, rim, rim + below))
            side = _TILE + 2 * rim
            cut = padded.contiguous().unfold(1, side, _TILE).unfold(2, side, _TILE)
            return cut.movedim(3, 5).reshape(-1, side * side, channels)

        products = tiles(source, 0) @ tiles(warped, RADIUS).mT
        found = products.gather(2, self._windows.expand(len(products), -1, -1))
        found = found.view(batch, (height + below) // _TILE, -1, _TILE, _TILE, found.shape[2])
        found = found.permute(0, 5, 1, 3, 2, 4).reshape(batch, -1, height + below, width + right)
        return found[..., :height, :width].float()

    def fitted_plane(self, weights: Tensor, values: Tensor, tilt: Tensor) -> Tensor:
        """At each cell, the weighted least-squares plane through its neighbours' values.

        Weights are (B, K, h, w) and sum to one; values are (B, C, K, h, w). A `tilt` of 0 gives
        their weighted mean, and 1 follows the slope in full, as ground that leaves the frame needs.
        """
        mx, my, xx, xy, yy = (self._moments @ weights.flatten(2)).split(1, 1)
        mean, by_x, by_y = (self._basis @ (weights[:, None] * values).flatten(3)).unbind(2)
        less = partial(torch.addcmul, value=-1)
        xx, xy, yy = less(xx, mx, mx), less(xy, mx, my), less(yy, my, my)
        lever_x, lever_y = less(yy * mx, xy, my), less(xx * my, xy, mx)
        rise = torch.addcmul(lever_x * less(by_x, mean, mx), lever_y, less(by_y, mean, my))
        centre = less(mean, rise, tilt.flatten(2) / less(xx * yy, xy, xy))
        return centre.unflatten(2, weights.shape[2:])


def adjacent(values: Tensor) -> Tensor:
    """(B, C, h, w) values at the 3×3 cells around each, row by row, as (B, C, 9, h, w)."""
    height, width = values.shape[2:]
    padded = F.pad(values, (1, 1, 1, 1), "replicate")
    shifts = product(range(3), repeat=2)
    return torch.stack([padded[..., y : y + height, x : x + width] for y, x in shifts], 2)


def log_length(vectors: Tensor, floor: float) -> Tensor:
    """Of (B, 2, …) vectors, as (B, 1, …): zero for none, and rising from about `floor`."""
    u, v = vectors.split(1, 1)
    return torch.addcmul(u * u, v, v).mul_(floor**-2).add_(1).log_().mul_(0.5)
