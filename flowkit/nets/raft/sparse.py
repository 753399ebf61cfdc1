"""SCV's sparse correlation: each pixel's few best matches, splatted into windows.

Everything here is float32 and belongs inside `full_precision`.
"""

import torch
from torch import Tensor

LEVELS = 5
"""Of the correlation pyramid, as SCV publishes it."""
RADIUS = 4
"""Cells of the look-up window, as there."""
_SIDE = 2 * RADIUS + 1
_CHUNK_VALUES = 1 << 25
"""Correlations that are searched at a time: 128 MB."""


class SparseCorrelation:
    """Matches are chosen once, and only their values carry gradient."""

    def __init__(self, first: Tensor, second: Tensor, matches: int, *, both: bool = False) -> None:
        channels, _, width = first.shape[1:]
        sources, targets = first.flatten(2).mT, second.flatten(2).mT
        values, indices = best_matches(sources, targets, matches, both=both)
        if sources.requires_grad or targets.requires_grad:
            if both:
                sources, targets = torch.cat([sources, targets]), torch.cat([targets, sources])
            chosen = targets.gather(1, indices.flatten(1)[..., None].expand(-1, -1, channels))
            values = (chosen.view(*indices.shape, channels) @ sources[..., None]).squeeze(3)
        self.values = values.flatten(0, 1) * channels**-0.5
        self.places = torch.stack([indices % width, indices // width]).flatten(1, 2).float()
        self.steps = torch.arange(-RADIUS, RADIUS + 1, dtype=torch.float32, device=first.device)

    def __call__(self, positions: Tensor) -> Tensor:
        offsets = self.places - positions.reshape(-1, 2).T[..., None]
        windows = []
        for level in range(LEVELS):
            # A bilinear splat is the product of a tent in x and a tent in y.
            x, y = ((offsets / 2**level)[..., None] - self.steps).abs_().neg_().add_(1).relu_()
            windows.append(((y * self.values[..., None]).mT @ x).view(-1, _SIDE**2))
        return torch.cat(windows, dim=1).view(*positions.shape[:3], -1).permute(0, 3, 1, 2)


@torch.no_grad()
def best_matches(
    sources: Tensor, targets: Tensor, count: int, *, both: bool = False
) -> tuple[Tensor, Tensor]:
    """The largest dot products of (B, N, C) features, and where they are: each (B, N, count).

    With `both`, the targets' best sources follow in the batch, found in the same products.
    """
    batch, size, _ = targets.shape
    count = min(count, size)
    rows = max(count, _CHUNK_VALUES // (batch * size))
    forward = []
    back_values = sources.new_empty(batch, size, 0)
    back_indices = back_values.long()
    for start in range(0, size, rows):
        products = sources[:, start : start + rows] @ targets.mT
        forward.append(products.topk(count, dim=2))
        if both:
            values, indices = products.mT.topk(min(count, products.shape[1]), dim=2)
            back_values, kept = torch.cat([back_values, values], dim=2).topk(count, dim=2)
            back_indices = torch.cat([back_indices, indices + start], dim=2).gather(2, kept)
    values, indices = (torch.cat(parts, dim=1) for parts in zip(*forward, strict=True))
    if both:
        return torch.cat([values, back_values]), torch.cat([indices, back_indices])
    return values, indices
