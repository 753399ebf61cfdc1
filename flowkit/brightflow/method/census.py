"""The soft census loss, with its gradient worked out by hand.

Autograd would keep several 49-channel tensors for each prediction; this keeps one channel.
Images are flattened, which makes a neighbour a plain shift. Shifts wrap around only in the
rim, which the loss ignores.
"""

from functools import cache, cached_property
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional as F

_RADIUS = 3
"""Pixels: the paper's 7×7 window."""
_SOFT_SIGN = 0.81
"""Squared levels under which a difference has no clear sign, as in the paper's census."""
_SOFT_COUNT = 0.1
"""The squared difference of two signs that counts as half a mismatch, as there."""
_LEAST_DISTANCE, _POWER = 0.01, 0.4
"""The paper's robust penalty, (distance + ε)^q."""
_CACHED_PIXELS = 1 << 16
"""Compared at a time on a CPU, so that the 48 shifts find them in the cache."""

compiled = cache(torch.compile)


class Census:
    """Compares any number of warped images with (N, 1, H, W) grey references."""

    def __init__(self, reference: Tensor, *, fused: bool = False) -> None:
        self.reference, self.fused = reference, fused
        count, _, height, width = reference.shape
        # A CPU is quickest on pieces that stay in its cache.
        self.piece = max(1, _CACHED_PIXELS // (height * width)) if reference.is_cpu else count
        steps = range(-_RADIUS, _RADIUS + 1)
        self.shifts = [shift for y in steps for x in steps if (shift := y * width + x) > 0]

    def __call__(self, warped: Tensor, mask: Tensor) -> Tensor:
        """L_ph for each image. Only `warped` gets a gradient."""
        with torch.no_grad():
            inner = mask[..., _RADIUS:-_RADIUS, _RADIUS:-_RADIUS]
            weight = F.pad(inner / (inner.sum((1, 2, 3), keepdim=True) + 1e-5), [_RADIUS] * 4)
            if self.fused:
                loss, gradient = compiled(_whole_patches)(self.reference, warped, weight)
            else:
                pieces = warped.split(self.piece), weight.split(self.piece), self._signatures
                results = [self._half_patches(*piece) for piece in zip(*pieces, strict=True)]
                loss, gradient = map(torch.cat, zip(*results, strict=True))
        return loss + ((warped - warped.detach()) * gradient).sum((1, 2, 3))

    @cached_property
    def _signatures(self) -> list[list[Tensor]]:
        """−T of the reference, for each piece and shift."""
        pieces = [piece.flatten() for piece in self.reference.split(self.piece)]
        return [[_soft_sign(grey[:-at] - grey[at:]) for at in self.shifts] for grey in pieces]

    def _half_patches(
        self, warped: Tensor, weight: Tensor, signatures: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Two pixels differ equally from either side, so 24 comparisons serve all 48."""
        grey = warped.flatten()
        soft_sign, soft_count = grey.new_full((), _SOFT_SIGN), grey.new_full((), _SOFT_COUNT)
        likeness, slopes = torch.zeros_like(grey), []
        for shift, signature in zip(self.shifts, signatures, strict=True):
            step = grey[shift:] - grey[:-shift]
            scale = torch.addcmul(soft_sign, step, step).rsqrt_()
            gap = torch.addcmul(signature, step, scale, out=step)
            match = torch.addcmul(soft_count, gap, gap).reciprocal_()
            likeness[shift:].add_(match)
            likeness[:-shift].add_(match)
            slopes.append(gap.mul_(scale).mul_(match.mul_(scale).square_()))
        distance = (2 * len(self.shifts) - _SOFT_COUNT * likeness).clamp_(min=0)
        loss, pull = _penalty(distance.view(warped.shape), weight)
        pull, gradient = pull.flatten(), torch.zeros_like(grey)
        for shift, slope in zip(self.shifts, slopes, strict=True):
            slope.mul_(pull[shift:] + pull[:-shift])
            gradient[shift:].add_(slope)
            gradient[:-shift].sub_(slope)
        return loss, gradient.view(warped.shape)


@torch.no_grad()
def penalties(reference: Tensor, warped: Tensor) -> Tensor:
    """Each pixel's census loss for each channel of `warped`, before any mask. Zero in the rim."""
    height, width = (side - 2 * _RADIUS for side in reference.shape[2:])

    def signs(image: Tensor, y: int, x: int) -> Tensor:
        centres = image[..., _RADIUS:-_RADIUS, _RADIUS:-_RADIUS]
        return _soft_sign(image[..., y : y + height, x : x + width] - centres)

    distance = reference.new_full((), _LEAST_DISTANCE)
    for y, x in product(range(2 * _RADIUS + 1), repeat=2):
        squared = (signs(warped, y, x) - signs(reference, y, x)).square_()
        distance = distance + squared / (_SOFT_COUNT + squared)
    return F.pad(distance**_POWER, [_RADIUS] * 4)


def _whole_patches(reference: Tensor, warped: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The same loss and gradient as two sums over views, which a compiler never materialises."""

    def patches(image: Tensor) -> Tensor:
        side = 2 * _RADIUS + 1
        return F.pad(image, [_RADIUS] * 4).unfold(2, side, 1).unfold(3, side, 1)

    def steps(image: Tensor) -> Tensor:
        return patches(image) - image[..., None, None]

    def gaps() -> Tensor:
        return _soft_sign(steps(warped)) - _soft_sign(steps(reference))

    squared = gaps().square()
    loss, pull = _penalty((squared / (_SOFT_COUNT + squared)).sum((4, 5)), weight)
    gap = gaps()
    slope = gap / (_SOFT_COUNT + gap.square()).square()
    slope = slope * (_SOFT_SIGN + steps(warped).square()).rsqrt() ** 3
    return loss, -(slope * (patches(pull) + pull[..., None, None])).sum((4, 5))


def _soft_sign(step: Tensor) -> Tensor:
    return step * (_SOFT_SIGN + step.square()).rsqrt()


def _penalty(distance: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The loss, and its derivative by each distance times the slopes' constant factor."""
    distance = distance + _LEAST_DISTANCE
    weighted = weight * (_POWER * distance.log()).exp()
    return weighted.sum((1, 2, 3)), weighted / distance * (_POWER * 2 * _SOFT_COUNT * _SOFT_SIGN)
