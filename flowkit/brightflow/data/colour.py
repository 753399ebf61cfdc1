"""Colour jitter for a whole batch at once, on its device."""

import torch
from torch import Tensor

from flowkit.brightflow.method.losses import grey
from flowkit.brightflow.warping import swapped
from flowkit.core.pairs import LUMA

BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)


def jittered(
    images: Tensor, amounts: Tensor, order: tuple[int, ...], shared: Tensor, area: Tensor
) -> Tensor:
    """Apply the changes in `order` to (N, 3, h, w) images, saturating at 8 bits after each.

    `amounts` is (N, 4): three factors and a hue shift in turns. Where `shared`, contrast turns
    about the mean of both frames. Images have `area` pixels, padded with black.
    """
    for change in order:
        amount = amounts[:, change, None, None, None]
        if change == BRIGHTNESS:
            images = images * amount
        elif change == CONTRAST:
            mean = grey(images.sum((2, 3)), LUMA.tolist()) / area[:, None]
            mean = torch.where(shared[:, None], (mean + swapped(mean)) / 2, mean)
            images = (images * amount).add_(mean[..., None, None] * (1 - amount))
        elif change == SATURATION:
            images = (images * amount).add_(grey(images, LUMA.tolist()) * (1 - amount))
        else:
            images = _hue_turned(images, amount)
        images = images.clamp_(0, 255).round_()
    return images


def _hue_turned(images: Tensor, turns: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    top = red.maximum(green).maximum(blue)
    chroma = top - red.minimum(green).minimum(blue)
    sector = torch.where(green == top, blue - red + 2 * chroma, red - green + 4 * chroma)
    hue = torch.where(red == top, green - blue, sector) / (6 * chroma.clamp(min=1)) + turns
    # A channel is full within a sixth of a turn of its own hue, and empty beyond a third.
    away = hue - torch.arange(3, device=images.device).view(3, 1, 1) / 3
    away = away.sub_(away.round()).abs_()
    return top - away.mul_(6).sub_(1).clamp_(0, 1).mul_(chroma)
