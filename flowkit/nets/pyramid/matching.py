"""What one pyramid level can measure about a flow, with no learned parameters.

A level is a grid of cells, each `STRIDE` of its pixels wide. Flow is (B, 2, h, w), in cells.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from flowkit.nets.devices import full_precision
from flowkit.nets.model import pixel_grid

STRIDE = 4
"""Pixels to a cell. Stored weights fix this and the sizes below."""
RADIUS = 3
"""Cells of the correlation window."""
_RINGS = (1, 3, 8)
"""Cells at which neighbours offer their flow."""
NEIGHBOURS = [(0, 0)] + [
    (step * x, step * y) for step in _RINGS for x in (-1, 0, 1) for y in (-1, 0, 1) if x or y
]
"""The cells whose flow a cell may take over; itself first."""

_MOST_STORED_CELLS = 2048
"""Up to this many, all pairs' correlations are kept: 16 MB."""
_CHUNK_CELLS = 256
"""For a CPU's cache. A GPU prefers few launches, and its pieces only bound the memory."""
_GPU_CHUNK_CELLS = 1 << 15
"""The same on a GPU, which needs more work at once."""
_FLAT_CONTRAST = 0.02
"""From 0 to 1. Weaker detail is noise, and is not amplified."""
_FLAT_GRADIENT = 0.005
"""A squared gradient that damps Lucas–Kanade steps where there is no texture."""


def local_contrast(images: Tensor) -> Tensor:
    """(B, 1, H, W) brightness with its local mean and contrast taken out."""

    def smoothed(planes: Tensor) -> Tensor:
        return F.interpolate(_patch_means(planes), scale_factor=STRIDE, mode="bilinear")

    grey = images.mean(1, keepdim=True)
    detail = grey - smoothed(grey)
    return detail * torch.rsqrt(smoothed(detail.square()) + _FLAT_CONTRAST**2)


def size_tensor(planes: Tensor) -> Tensor:
    """Width and height as (2, 1, 1), made on the device: copying a list there would wait for it."""
    sides = planes.shape[3], planes.shape[2]
    return torch.stack([planes.new_full((1, 1), side, dtype=torch.float32) for side in sides])


def neighbour_offsets(device: torch.device) -> Tensor:
    """`NEIGHBOURS` as (K, 2), made on the device."""
    square = torch.arange(9, device=device)
    square = torch.stack([square // 3, square % 3], 1).float() - 1
    ring = torch.cat([square[:4], square[5:]])
    return torch.cat([square[4:5], *(step * ring for step in _RINGS)])


class Cells:
    """A level's geometry. It is made once for all steps, which keeps an exported graph short."""

    def __init__(self, features: Tensor) -> None:
        self.height, self.width = features.shape[2:]
        self.grid = pixel_grid(features).permute(2, 0, 1).contiguous()
        self.size = size_tensor(features)
        self.offsets = neighbour_offsets(features.device).T
        """(2, K)."""
        across, down = self.offsets[..., None, None]
        x, y = self.grid[0, :1] + across, self.grid[1, :, :1] + down
        column, row = x.clamp(0, self.width - 1), y.clamp(0, self.height - 1)
        self.present = ((column == x) & (row == y)).float()
        """(K, h, w): 1 for a neighbour that lies inside."""
        self._neighbours = (row.long() * self.width + column.long()).flatten()
        steps = torch.arange(-RADIUS, RADIUS + 1, dtype=torch.float32, device=features.device)
        self._window = torch.stack(torch.meshgrid(steps, steps, indexing="xy")).flatten(1)

    def around(self, values: Tensor) -> Tensor:
        """(B, C, h, w) values at each cell's K neighbours, as (B, C, K, h, w). The edge repeats."""
        flat = values.contiguous().flatten(2)
        gathered = flat.gather(2, self._neighbours.expand(*flat.shape[:2], -1))
        return gathered.unflatten(2, (-1, self.height, self.width))

    def expected_offset(self, chances: Tensor) -> Tensor:
        """The (B, 2, h, w) mean position in each cell's window, under its chances."""
        with full_precision(chances):
            return (self._window @ chances.flatten(2)).unflatten(2, chances.shape[2:])

    def margin(self, positions: Tensor) -> Tensor:
        """How far inside the image each position lies, from −1 to 1 cell."""
        nearest = torch.minimum(positions + 0.5, self.size - 0.5 - positions)
        return nearest.amin(1, keepdim=True).clamp(-1, 1)

    def index(self, x: Tensor, y: Tensor) -> Tensor:
        """Flat indices of whole positions, on the grid with a rim that stands for the outside."""
        rows = (y.long() + 1).clamp_(0, self.height + 1) * (self.width + 2)
        return rows + (x.long() + 1).clamp_(0, self.width + 1)


class Similarity:
    """Cosines between a source cell's features and chosen target cells'; zero outside."""

    def __init__(self, source: Tensor, target: Tensor, cells: Cells) -> None:
        self.cells = cells
        self.sources = source.flatten(2).mT
        self.targets = F.pad(target, (1, 1, 1, 1)).flatten(2).mT.contiguous()
        # On training crops, all pairs in one product are quicker than the few that are read.
        stored = self.sources.shape[1] <= _MOST_STORED_CELLS
        self.volume = self.sources @ self.targets.mT if stored else None

    def __call__(self, positions: Tensor, candidates: Tensor) -> tuple[Tensor, Tensor]:
        """A bilinear window around each position, and the cosines at flat `candidates`."""
        corners = positions.floor()
        steps = torch.arange(-RADIUS, RADIUS + 2, device=positions.device).view(-1, 1, 1)
        patch = self.cells.index(
            corners[:, :1, None] + steps, corners[:, 1:, None] + steps[:, None]
        )
        cosines = self._at(torch.cat([patch.flatten(1, 2), candidates], 1))
        window, scores = cosines.split([len(steps) ** 2, candidates.shape[1]], 1)
        window = window.view_as(patch)
        across, down = (positions - corners)[:, :, None].split(1, 1)
        window = torch.lerp(window[:, :-1], window[:, 1:], down)
        return torch.lerp(window[:, :, :-1], window[:, :, 1:], across).flatten(1, 2), scores

    def share(self, landings: Tensor, scores: Tensor) -> Tensor:
        """The log of each cell's claim on where it lands. Occluded cells lose to better matches."""
        claims, landings = (8 * scores.detach()).exp().flatten(1), landings.flatten(1)
        totals = claims.new_zeros(self.targets.shape[:2]).scatter_add_(1, landings, claims)
        return (claims / totals.gather(1, landings)).log().view_as(scores)

    def _at(self, indices: Tensor) -> Tensor:
        wanted = indices.flatten(2).mT
        if self.volume is not None:
            cosines = self.volume.gather(2, wanted)
        else:
            cosines = torch.stack(list(map(_products, self.sources, self.targets, wanted)))
        cosines = cosines.mT.to(torch.float32, memory_format=torch.contiguous_format)
        return cosines.reshape(indices.shape)


class LucasKanade:
    """The least-squares step that aligns the patch around each cell, from `local_contrast`."""

    def __init__(self, source: Tensor, target: Tensor, interpolation: str = "bilinear") -> None:
        self.source, self.target, self.interpolation = source, target, interpolation
        self.size = size_tensor(source) / STRIDE
        along_y, along_x = torch.gradient(source, dim=(2, 3))
        self.gradient = torch.cat([along_x, along_y], 1)
        moments = _patch_means(torch.cat([along_x * self.gradient, along_y.square()], 1))
        moments[:, ::2] += _FLAT_GRADIENT
        xx, xy, yy = moments.split(1, 1)
        self.structure = moments * torch.rsqrt(xx + yy)
        """(B, 3, h, w): the directions in which the step can be trusted."""
        self._inverse = torch.cat([yy, -xy, -xy, xx], 1) / (xx * yy - xy * xy)
        pixels = pixel_grid(source).permute(2, 0, 1)
        self.pixels = ((pixels + 0.5) * (2 / STRIDE) / self.size - 1).contiguous()

    def __call__(self, flow: Tensor) -> tuple[Tensor, Tensor]:
        """The step in the level's pixels, and each cell's mean mismatch before it."""
        shifts = F.interpolate(flow * (2 / self.size), scale_factor=STRIDE, mode="bilinear")
        mismatch = self.mismatch(shifts + self.pixels)
        pull = _patch_means(self.gradient * mismatch)
        step = (self._inverse.unflatten(1, (2, 2)) * pull[:, None]).sum(2)
        return step, F.avg_pool2d(mismatch.abs(), STRIDE)

    def mismatch(self, places: Tensor) -> Tensor:
        """The source less the target at (B, 2, H, W) places, which run from −1 to 1."""
        return self.source - sampled(self.target, places, self.interpolation, "border")


def sampled(values: Tensor, places: Tensor, mode: str = "bilinear", rim: str = "zeros") -> Tensor:
    """`grid_sample` at (B, 2, H, W) places. Its threads take whole images, so one is split."""
    grid = places.movedim(1, 3)
    lone = grid.is_cpu and len(grid) == 1
    parts = math.gcd(torch.get_num_threads(), grid.shape[1]) if lone else 1
    if parts == 1 or torch.compiler.is_compiling():
        return F.grid_sample(values, grid, mode, rim, align_corners=False)
    bands = grid[0].unflatten(0, (parts, -1))
    found = F.grid_sample(values.expand(parts, -1, -1, -1), bands, mode, rim, align_corners=False)
    return found.transpose(0, 1).flatten(1, 2)[None]


def _patch_means(planes: Tensor) -> Tensor:
    """For each cell, the mean over its own pixels and those of the eight cells around it."""
    return F.avg_pool2d(F.avg_pool2d(planes, STRIDE), 3, 1, 1, count_include_pad=False)


def _products(sources: Tensor, targets: Tensor, indices: Tensor) -> Tensor:
    """(N, K) dot products of (N, C) sources with indexed targets, a piece at a time."""
    cells = _CHUNK_CELLS if sources.is_cpu else _GPU_CHUNK_CELLS
    pieces = zip(sources.split(cells), indices.split(cells), strict=True)
    return torch.cat([(F.embedding(at, targets) @ rows[..., None])[..., 0] for rows, at in pieces])
