"""Detail finer than a cell: a last Lucas–Kanade step, in windows of a few pixels.

Its damping is the ratio of the noise to the detail that is expected. The noise is measured in each
window, and the network says how much detail to expect.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from flowkit.nets.devices import measuring
from flowkit.nets.pyramid.matching import STRIDE, LucasKanade

_BLOCK = 2
"""The side of the pixels that share a window."""
CONTROLS = 3 * (STRIDE // _BLOCK) ** 2
"""For each block of a cell: the fixed damping, that by the noise, and the step's gain."""
_DAMPING, _NOISE_DAMPING = 0.2, 4.0
"""Of a Lucas–Kanade step: fixed, and for each unit of noise. The network scales both."""


def detail(alignment: LucasKanade, flow: Tensor, controls: Tensor) -> Tensor:
    """What to add to the (B, 2, H, W) `flow`, in pixels."""
    with measuring(flow):
        places = torch.addcmul(alignment.pixels, flow, 2 / STRIDE / alignment.size)
        inside = (places.abs().amax(1, keepdim=True).neg_().add_(1) * flow.shape[3]).clamp_(0, 1)
        mismatch, (x, y) = alignment.mismatch(places) * inside, alignment.gradient.split(1, 1)
        products = ((x, x), (x, y), (y, y), (x, mismatch), (y, mismatch), (mismatch, mismatch))
        moments = _windowed(torch.cat([_block_sums(a * b) for a, b in products], 1))
    xx, xy, yy, pull_x, pull_y, noise = moments.split(1, 1)
    fixed, by_noise, gain = F.pixel_shuffle(controls, STRIDE // _BLOCK).split(1, 1)
    damping = _DAMPING * _factor(fixed) + _NOISE_DAMPING * _factor(by_noise) * noise
    xx, yy = xx + damping, yy + damping
    step = torch.cat([yy * pull_x - xy * pull_y, xx * pull_y - xy * pull_x], 1)
    step = step * (2 * gain.sigmoid() / (xx * yy - xy * xy))
    return F.interpolate(step, scale_factor=_BLOCK, mode="bilinear")


def _factor(control: Tensor) -> Tensor:
    return (5 * (control / 2).tanh()).exp()


def _block_sums(planes: Tensor) -> Tensor:
    rows = planes[:, :, ::2] + planes[:, :, 1::2]
    return rows[..., ::2] + rows[..., 1::2]


def _windowed(sums: Tensor) -> Tensor:
    """Means of pixels, under the binomial filter (1, 2, 1) over blocks."""
    x = F.pad(sums, (1, 1, 1, 1))
    x = (x[:, :, :-2] + x[:, :, 2:]).add_(x[:, :, 1:-1], alpha=2)
    return (x[..., :-2] + x[..., 2:]).add_(x[..., 1:-1], alpha=2).div_(16 * _BLOCK**2)
