"""What one level can measure about a flow, with no learned parameters.

A level is a grid of cells, each `STRIDE` of its pixels wide. Flow is (B, 2, h, w), in cells.
Every measurement is continuous in the flow, so other runtimes' rounding cannot flip a choice.
"""

from itertools import product

import torch
from torch import Tensor
from torch.nn import functional as F

from flowkit.nets.model import pixel_grid
from flowkit.nets.pyramid.matching import (
    NEIGHBOURS,
    RADIUS,
    neighbour_offsets,
    sampled,
    size_tensor,
)

_REACH = max(x for x, _ in NEIGHBOURS)
_TILE = 6
"""Cells along a side of the tiles that are correlated by one matrix product."""
_CANDIDATES_AT_ONCE = 5
"""Flows that are sampled together, which bounds the memory."""
_RIDGE = 0.3
"""In cells squared: keeps a plane level along directions in which its points do not spread."""


class Grid:
    """A level's geometry."""

    def __init__(self, features: Tensor) -> None:
        self.height, self.width = features.shape[2:]
        self.positions = pixel_grid(features).permute(2, 0, 1).contiguous()
        self.size = size_tensor(features)
        self.absent = 1e4 * (around(torch.ones_like(self.positions[None, :1]))[:, 0] - 1)
        """(1, K, h, w): a very low logit for neighbours that lie outside."""

    def sample(self, values: Tensor, flows: Tensor) -> Tensor:
        """(B, C, K, h, w) values where each of (B, 2, K, h, w) flows lands; zero outside."""
        scale = (2 / self.size)[..., None]
        places = torch.addcmul((self.positions[:, None] + 0.5) * scale - 1, flows, scale)
        return sampled(values, places.flatten(2, 3)).unflatten(2, flows.shape[2:4])

    def margin(self, flow: Tensor) -> Tensor:
        """How far inside the image each cell lands, from −1 to 1 cell."""
        landings = self.positions + flow + 0.5
        return torch.minimum(landings, self.size - landings).amin(1, keepdim=True).clamp(-1, 1)

    def scores(self, source: Tensor, target: Tensor, flows: Tensor) -> Tensor:
        """(B, K, h, w) products of source features with the target's, under each of K flows."""
        parts = flows.split(_CANDIDATES_AT_ONCE, 2)
        return torch.cat(
            [self.sample(target, part).mul_(source[:, :, None]).sum(1) for part in parts], 1
        )

    def rivalry(self, flow: Tensor, score: Tensor) -> Tensor:
        """The log of all claims on where a cell lands, over its own: high if it is covered."""
        claims = (6 * score).exp()
        landings = torch.minimum((self.positions + flow).clamp(min=-1), self.size) + 1
        corners = landings.floor()
        across, down = (landings - corners).split(1, 1)
        stride = self.width + 3
        start = corners[:, 1:].long() * stride + corners[:, :1].long()
        index = torch.cat([start, start + 1, start + stride, start + stride + 1], 1).flatten(1)
        rows = torch.cat([1 - down, down], 1)[:, :, None]
        shares = (rows * torch.cat([1 - across, across], 1)[:, None]).flatten(1, 2)
        totals = claims.new_zeros(len(flow), (self.height + 3) * stride)
        totals = totals.scatter_add(1, index, (shares * claims).flatten(1))
        met = (shares * totals.gather(1, index).view_as(shares)).sum(1, keepdim=True)
        return (met / claims).log()


def around(values: Tensor) -> Tensor:
    """(B, C, h, w) values at each cell's K neighbours, as (B, C, K, h, w); zero outside."""
    height, width = values.shape[2:]
    padded = F.pad(values, (_REACH,) * 4)
    rows = {y: padded.narrow(2, _REACH + y, height) for y in {y for _, y in NEIGHBOURS}}
    return torch.stack([rows[y].narrow(3, _REACH + x, width) for x, y in NEIGHBOURS], 2)


def adjacent(values: Tensor) -> Tensor:
    """(B, C, h, w) values at the 3×3 cells around each, row by row, as (B, C, 9, h, w)."""
    height, width = values.shape[2:]
    padded = F.pad(values, (1, 1, 1, 1), "replicate")
    shifts = product(range(3), repeat=2)
    return torch.stack([padded[..., y : y + height, x : x + width] for y, x in shifts], 2)


def local_correlation(source: Tensor, warped: Tensor) -> Tensor:
    """Products of each cell's features with the warped target's within `RADIUS`, row by row.

    One matrix product compares a tile with its surroundings, and each cell keeps its own window.
    """
    batch, channels, height, width = source.shape
    below, right, reach = -height % _TILE, -width % _TILE, _TILE + 2 * RADIUS

    def tiles(features: Tensor, rim: int) -> Tensor:
        padded = F.pad(features.movedim(1, 3), (0, 0, rim, rim + right, rim, rim + below))
        side = _TILE + 2 * rim
        cut = padded.contiguous().unfold(1, side, _TILE).unfold(2, side, _TILE)
        return cut.movedim(3, 5).reshape(-1, side * side, channels)

    def places(side: int) -> Tensor:
        steps = torch.arange(side, device=source.device)
        return (steps[:, None] * reach + steps).flatten()

    products = tiles(source, 0) @ tiles(warped, RADIUS).mT
    wanted = places(_TILE)[:, None] + places(2 * RADIUS + 1)
    windows = products.gather(2, wanted.expand(len(products), -1, -1))
    windows = windows.view(batch, (height + below) // _TILE, -1, _TILE, _TILE, wanted.shape[1])
    windows = windows.permute(0, 5, 1, 3, 2, 4).reshape(batch, -1, height + below, width + right)
    return windows[..., :height, :width].float()


def fitted_plane(weights: Tensor, values: Tensor, tilt: Tensor) -> Tensor:
    """At each cell, the weighted least-squares plane through its neighbours' values.

    Weights are (B, K, h, w) and sum to one; values are (B, C, K, h, w). A `tilt` of 0 gives their
    weighted mean, and 1 follows the plane's slope in full, as ground that leaves the frame needs.
    """
    x, y = neighbour_offsets(weights.device).T
    basis = torch.stack([torch.ones_like(x), x, y, x * x, x * y, y * y])
    mx, my, xx, xy, yy = (basis[1:] @ weights.flatten(2)).split(1, 1)
    mean, by_x, by_y = (basis[:3] @ (weights[:, None] * values).flatten(3)).unbind(2)
    xx, xy, yy = xx - mx * mx + _RIDGE, xy - mx * my, yy - my * my + _RIDGE
    scale = tilt.flatten(2) / (xx * yy - xy * xy)
    lever_x, lever_y = scale * (yy * mx - xy * my), scale * (xx * my - xy * mx)
    centre = mean - lever_x * (by_x - mean * mx) - lever_y * (by_y - mean * my)
    return centre.unflatten(2, weights.shape[2:])


def log_length(vectors: Tensor, floor: float) -> Tensor:
    """Of (B, 2, …) vectors, as (B, 1, …): zero for none, and rising from about `floor`."""
    u, v = vectors.split(1, 1)
    return torch.addcmul(u * u, v, v).mul_(floor**-2).add_(1).log_().mul_(0.5)
