"""A start for the guided network where there is no solver: one global match, in plain torch.

Seeds carry histograms of gradients, as in SIFT (Lowe, 2004), and each is compared with every
place in the other image. Matches that are mutual and agree with their neighbours are spread
over the rest by push–pull (Gortler and others, 1996).
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from flowkit.nets.model import pixel_grid
from flowkit.nets.pyramid.model import directed

MOST_PIXELS = 140_000
"""In the halved images that are searched, since the time grows with the square of the area."""
_SPACING = 3
"""Between seeds, in places. A place is two pixels of the searched images."""
_SEEDS_AT_ONCE = 128
"""Their scores fit a CPU's cache."""
_FLAT = 0.01
"""Added to a descriptor's squared length, so that a blank patch matches nothing well."""
_SHORTNESS = 3e-5
"""The cosine that a match loses for each place squared, so that of repeats the nearest wins."""
_MUTUAL = 0.005
"""The cosine by which another seed may fit a match's place better."""
_ALLIES, _SHEAR = 5, 0.7
"""A match needs this many among the 24 seeds around it. They may differ by this many places for
each seed between them, and by one more."""
_SURE = 0.7
"""The confidence of such a match. Told more, the network would keep its coarse boundaries."""


def global_start(grey: Tensor, both: bool) -> Tensor:
    """(B, 3, H, W) u, v and confidence, from (2B, 1, H, W) first and then second frames."""
    source, target = directed(_descriptors(grey), both)
    seeds = ..., (every := slice(_SPACING // 2, None, _SPACING)), every
    places = pixel_grid(target).movedim(2, 0)[None]
    landings, mutual = _matches(source[seeds], target, places[seeds], places)
    flow, steps = landings - places[seeds], torch.arange(-2, 3, device=grey.device).abs()
    allowed = 1 + _SHEAR * torch.maximum(steps[:, None], steps).view(-1, 1, 1)
    apart = (_patches(flow, 5, 1) - flow[:, :, None]).abs().amax(1)
    allies = ((apart <= allowed) * _patches(mutual, 5, 1)[:, 0]).sum(1, keepdim=True) - 1
    sure = mutual * (allies >= _ALLIES)
    start = F.pad(torch.cat([2 * _spread(flow, sure), _SURE * sure], 1), (0, 1, 0, 1), "replicate")
    start = F.interpolate(start, scale_factor=2 * _SPACING, mode="bilinear")
    return start[..., : grey.shape[2], : grey.shape[3]]


def _descriptors(grey: Tensor) -> Tensor:
    """(N, 72, H/2, W/2): eight directions in 3×3 bins, at about unit length."""
    padded = F.pad(grey, (1, 1, 1, 1), "replicate")
    x = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    y = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    directions = torch.cat([x, y, 0.7 * (x + y), 0.7 * (x - y)], 1)
    bins = F.avg_pool2d(torch.cat([directions, -directions], 1).relu(), 4, 2, 1)
    bins = ((bins + F.avg_pool2d(bins, 3, 1, 1, count_include_pad=False)) / 2 + 1e-5).sqrt()
    vectors = _patches(bins, 3, 2, "replicate").flatten(1, 2)
    vectors = vectors - vectors.mean(1, keepdim=True)
    return vectors * (vectors.square().sum(1, keepdim=True) + _FLAT).rsqrt()


def _matches(seeds: Tensor, target: Tensor, at: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
    """Each seed's best (B, 2, h, w) place, between places, and whether the choice is mutual."""
    height, width = target.shape[2:]

    def extended(vectors: Tensor, positions: Tensor, sign: int) -> Tensor:
        """With entries that take the squared distance off the product of two."""
        positions = _SHORTNESS**0.5 * (positions - places.mean((2, 3), keepdim=True))
        squares = -positions.square().sum(1, keepdim=True)
        extras = torch.cat([2**0.5 * positions, *(squares, torch.ones_like(squares))[::sign]], 1)
        return torch.cat([vectors, extras.expand(len(vectors), -1, -1, -1)], 1).flatten(2)

    one, other = extended(seeds, at, 1), extended(target, places, -1)
    index = torch.cat([(part.mT @ other).max(2)[1] for part in one.split(_SEEDS_AT_ONCE, 2)], 1)
    y, x = index // width, index % width

    def beside(right: int, down: int) -> Tensor:
        near = (y + down).clamp(0, height - 1) * width + (x + right).clamp(0, width - 1)
        return other.gather(2, near[:, None].expand(-1, other.shape[1], -1))

    best = (one * (found := beside(0, 0))).sum(1)

    def peak(right: int, down: int) -> Tensor:
        low, high = ((one * beside(way * right, way * down)).sum(1) for way in (-1, 1))
        return (high - low) / (2 * (2 * best - low - high) + 0.01)

    landings = torch.stack([x + peak(1, 0), y + peak(0, 1)], 1)
    mutual = (found.mT @ one).amax(2) < best + _MUTUAL
    return landings.unflatten(2, at.shape[2:]), mutual[:, None].unflatten(2, at.shape[2:]).float()


def _patches(planes: Tensor, side: int, step: int, rim: str = "constant") -> Tensor:
    """(B, C, side², h, w): the values around each place, `step` apart."""
    patches = F.unfold(F.pad(planes, (step * (side // 2),) * 4, rim), side, step)
    return patches.view(*planes.shape[:2], side * side, *planes.shape[2:])


def _spread(values: Tensor, weights: Tensor) -> Tensor:
    """Where the weight is under one, the values come from ever wider means."""
    if max(values.shape[2:]) == 1:
        return values * weights
    sums, shares = (F.avg_pool2d(x, 3, 2, 1) for x in (values * weights, weights))
    coarse = _spread(sums / (shares + 1e-9), (4 * shares).clamp(max=1))
    wide = F.interpolate(coarse, values.shape[2:], mode="bilinear", align_corners=True)
    return torch.lerp(wide, values, weights)
