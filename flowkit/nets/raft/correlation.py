"""RAFT's correlation pyramid, stored whole or computed on demand, with the same values.

Pooling the target's features equals pooling the volume, and is far cheaper. Everything here
is float32 and belongs inside `full_precision`.
"""

from itertools import product
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional as F

LEVELS = 4
"""Of the correlation pyramid, as published."""


class Correlation(Protocol):
    def __call__(self, positions: Tensor) -> Tensor:
        """How well each source pixel matches around its (B, h, w, 2) position: (B, C, h, w)."""


def volume_bytes(features: Tensor) -> int:
    """The size of a stored pyramid for (B, C, h, w) source features."""
    batch, _, height, width = features.shape
    return 4 * batch * (height * width) ** 2 * 4 // 3


class StoredCorrelation:
    """All pairs, computed once. With `both`, the backward direction follows in the batch."""

    def __init__(self, first: Tensor, second: Tensor, radius: int, *, both: bool = False) -> None:
        batch, channels = first.shape[:2]
        sources = (torch.cat([first, second]) if both else first).flatten(2).mT * channels**-0.5
        targets = _pyramid(torch.cat([second, first]) if both else second)
        finest = sources[:batch] @ second.flatten(2)
        volumes = [torch.cat([finest, finest.mT]) if both else finest]
        volumes += [sources @ target.flatten(2) for target in targets[1:]]
        self.volumes = [
            volume.reshape(-1, 1, *target.shape[2:])
            for volume, target in zip(volumes, targets, strict=True)
        ]
        self.offsets = _window_offsets(radius, first.device)

    def __call__(self, positions: Tensor) -> Tensor:
        centres = positions.reshape(-1, 2)
        windows = [
            _sample(volume, centres / 2**level, self.offsets)
            for level, volume in enumerate(self.volumes)
        ]
        return torch.cat(windows, dim=1).view(*positions.shape[:3], -1).permute(0, 3, 1, 2)


class OnDemandCorrelation:
    """Correlates each tile of source pixels with just the box that its windows reach.

    Memory is linear in the image's area. Each lookup reads the boxes back to the host.
    """

    def __init__(self, first: Tensor, second: Tensor, radius: int, *, both: bool = False) -> None:
        if both:
            first, second = torch.cat([first, second]), torch.cat([second, first])
        self.sources = first.permute(0, 2, 3, 1) * first.shape[1] ** -0.5
        self.targets = [target.permute(0, 2, 3, 1) for target in _pyramid(second)]
        self.radius = radius
        self.offsets = _window_offsets(radius, first.device)
        # Small tiles waste the fewest products; a GPU prefers fewer launches.
        self.tile = 16 if first.is_cpu else 48

    def __call__(self, positions: Tensor) -> Tensor:
        batch, height, width, _ = positions.shape
        result = positions.new_empty(batch, height, width, LEVELS, self.offsets.shape[1])
        on_host = positions.cpu().nan_to_num()
        starts = product(range(batch), range(0, height, self.tile), range(0, width, self.tile))
        for index, top, left in starts:
            tile = (index, slice(top, top + self.tile), slice(left, left + self.tile))
            sources, centres = self.sources[tile].flatten(0, 1), positions[tile].flatten(0, 1)
            low, high = (bound.tolist() for bound in on_host[tile].flatten(0, 1).aminmax(dim=0))
            for level, targets in enumerate(self.targets):
                x, y = (
                    self._reach(
                        low[axis] / 2**level, high[axis] / 2**level, targets.shape[2 - axis]
                    )
                    for axis in (0, 1)
                )
                box = targets[index, y, x]
                volume = (sources @ box.flatten(0, 1).T).view(-1, 1, *box.shape[:2])
                inside = centres / 2**level
                inside[:, 0] -= x.start
                inside[:, 1] -= y.start
                window = result[(*tile, level)]
                window.copy_(_sample(volume, inside, self.offsets).view_as(window))
        return result.flatten(3).permute(0, 3, 1, 2)

    def _reach(self, low: float, high: float, size: int) -> slice:
        """The target pixels along one axis that windows between two centres read; never none."""
        start = min(max(int(low) - self.radius, 0), size - 1)
        return slice(start, min(max(int(high) + self.radius + 2, start + 1), size))


def _pyramid(features: Tensor) -> list[Tensor]:
    levels = [features]
    for _ in range(LEVELS - 1):
        finer = levels[-1]
        # A level that has run out of pixels reads as zeros, like anything outside the image.
        exhausted = min(finer.shape[2:]) < 2
        levels.append(torch.zeros_like(finer[..., :1, :1]) if exhausted else F.avg_pool2d(finer, 2))
    return levels


def _window_offsets(radius: int, device: torch.device) -> Tensor:
    """(2, K) steps in x and y. Published weights need x to vary slowest."""
    steps = torch.arange(-radius, radius + 1, dtype=torch.float32, device=device)
    return torch.stack(torch.meshgrid(steps, steps, indexing="ij")).flatten(1)


def _sample(volume: Tensor, centres: Tensor, offsets: Tensor) -> Tensor:
    """Bilinear (N, K) windows of (N, 1, h, w) maps around (N, 2) centres, with zeros outside."""
    height, width = volume.shape[2:]
    scale = torch.stack([offsets.new_full((1,), 2 / side) for side in (width, height)])
    # Unaligned corners, since aligned ones divide by zero on a level that is one pixel wide.
    grid = centres[..., None] * scale + ((offsets + 0.5) * scale - 1)
    return F.grid_sample(volume, grid.mT[:, None], align_corners=False).flatten(1)
