"""The convolutional encoders. Attribute names are the keys of stored weights."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from flowkit.nets.settings import Norm

_EPSILON = 1e-5
"""Added to a variance: torch's default, with which published weights were trained."""
_CACHED_VALUES = 1 << 17
"""Summed at a time, so that they stay in the cache."""


class Conv(nn.Conv2d):
    """A convolution with a bias, zero-padded by half its kernel."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int | tuple[int, int], stride: int = 1
    ) -> None:
        height, width = (kernel, kernel) if isinstance(kernel, int) else kernel
        super().__init__(inputs, outputs, (height, width), stride, (height // 2, width // 2))


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None = None, stride: int = 1) -> Tensor:
    """A convolution zero-padded by half its kernel."""
    return F.conv2d(x, weight, bias, stride, [side // 2 for side in weight.shape[2:]])


def add_into(total: Tensor, other: Tensor) -> Tensor:
    """The sum, in the memory of `total` unless a gradient needs it; fresh pages are slow."""
    return total + other if total.requires_grad else total.add_(other)


class InstanceNorm(nn.Module):
    """Instance norm that keeps channels last, unlike torch's own. It may overwrite its input."""

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu or torch.compiler.is_compiling():
            variance, mean = torch.var_mean(x.float(), (2, 3), correction=0, keepdim=True)
            return ((x - mean) * torch.rsqrt(variance + _EPSILON)).to(x.dtype)
        x = x.sub_(x.mean((2, 3), keepdim=True))
        if x.requires_grad:
            return F.group_norm(x, x.shape[1], eps=_EPSILON)
        # Squaring a few rows at a time stays in the cache, and sums accurately at any size.
        bands = x.split(max(1, _CACHED_VALUES // x[:, :, 0].numel()), dim=2)
        sums = torch.stack([band.float().square().sum((2, 3), keepdim=True) for band in bands])
        return x.mul_(torch.rsqrt(sums.sum(0) / (x.shape[2] * x.shape[3]) + _EPSILON))


_NORMS: dict[Norm, Callable[[int], nn.Module]] = {
    "instance": lambda _: InstanceNorm(),
    "batch": nn.BatchNorm2d,
    "none": nn.Identity,
}


class ResidualBlock(nn.Module):
    def __init__(
        self, inputs: int, width: int, stride: int, norm: Norm, *, project: bool = False
    ) -> None:
        super().__init__()
        self.conv1, self.norm1 = Conv(inputs, width, 3, stride), _NORMS[norm](width)
        self.conv2, self.norm2 = Conv(width, width, 3), _NORMS[norm](width)
        self.downsample = _shortcut(inputs, width, stride, norm, project)

    def forward(self, x: Tensor) -> Tensor:
        y = _normed(self.conv1, self.norm1, x).relu_()
        y = _normed(self.conv2, self.norm2, y).relu_()
        return add_into(y, self.downsample(x)).relu_()


class BottleneckBlock(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, norm: Norm) -> None:
        super().__init__()
        neck = width // 4
        self.conv1, self.norm1 = Conv(inputs, neck, 1), _NORMS[norm](neck)
        self.conv2, self.norm2 = Conv(neck, neck, 3, stride), _NORMS[norm](neck)
        self.conv3, self.norm3 = Conv(neck, width, 1), _NORMS[norm](width)
        self.downsample = _shortcut(inputs, width, stride, norm, project=False)

    def forward(self, x: Tensor) -> Tensor:
        y = _normed(self.conv1, self.norm1, x).relu_()
        y = _normed(self.conv2, self.norm2, y).relu_()
        y = _normed(self.conv3, self.norm3, y).relu_()
        return add_into(y, self.downsample(x)).relu_()


class Encoder(nn.Module):
    """A stem and three stages of two blocks, down to 1/8 or 1/4 of the input's size."""

    def __init__(
        self,
        block: Callable[[int, int, int, Norm], nn.Module],
        widths: tuple[int, int, int],
        outputs: int,
        norm: Norm,
        *,
        inputs: int = 3,
        stride: int = 8,
    ) -> None:
        super().__init__()

        def stage(before: int, width: int, step: int) -> nn.Module:
            return nn.Sequential(block(before, width, step, norm), block(width, width, 1, norm))

        self.conv1, self.norm1 = Conv(inputs, widths[0], 7, 2), _NORMS[norm](widths[0])
        self.layer1 = stage(widths[0], widths[0], 1)
        self.layer2 = stage(widths[0], widths[1], 2)
        self.layer3 = stage(widths[1], widths[2], stride // 4)
        self.conv2 = Conv(widths[2], outputs, 1)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, x: Tensor) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last)
        x = _normed(self.conv1, self.norm1, x).relu_()
        return self.conv2(self.layer3(self.layer2(self.layer1(x))))


def basic_encoder(
    outputs: int, norm: Norm, *, inputs: int = 3, stride: int = 8, project: bool = False
) -> Encoder:
    """RAFT's full-size encoder. With `project`, every shortcut has a convolution, as in SCV."""
    block = partial(ResidualBlock, project=project)
    return Encoder(block, (64, 96, 128), outputs, norm, inputs=inputs, stride=stride)


def small_encoder(outputs: int, norm: Norm, *, inputs: int = 3) -> Encoder:
    return Encoder(BottleneckBlock, (32, 64, 96), outputs, norm, inputs=inputs)


def _shortcut(inputs: int, width: int, stride: int, norm: Norm, project: bool) -> nn.Module:
    if stride == 1 and not project:
        return nn.Identity()
    return nn.Sequential(Conv(inputs, width, 1, stride), _NORMS[norm](width))


def _normed(layer: nn.Conv2d, norm: nn.Module, x: Tensor) -> Tensor:
    """A convolution and its norm; a frozen batch norm is folded into the kernel."""
    if not isinstance(norm, nn.BatchNorm2d) or norm.training:
        return norm(layer(x))
    assert layer.bias is not None and norm.running_mean is not None and norm.running_var is not None
    gain = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
    bias = (layer.bias - norm.running_mean) * gain + norm.bias
    return convolve(x, layer.weight * gain[:, None, None, None], bias, layer.stride[0])
