"""The published networks written out plainly, from their descriptions, on a state dictionary."""

from itertools import product

import torch
from torch.nn import functional as F


class Twin:
    """One pair, in float64, with sides that are multiples of 8 and at least 64."""

    def __init__(self, model):
        self.state = {key: value.double() for key, value in model.state_dict().items()}
        self.architecture = model.architecture
        self.small = model.architecture.name == "raft-small"

    def __call__(self, first, second, iters):
        first, second = (image.double() / 127.5 - 1 for image in (first, second))
        source, target = (self.encode("fnet", image, "instance") for image in (first, second))
        encoded = self.encode("cnet", first, self.architecture.context_norm)
        split = 96 if self.small else 128
        hidden, context = encoded[:, :split].tanh(), encoded[:, split:].relu()
        channels, height, width = source.shape[1:]
        volume = source[0].flatten(1).T @ target[0].flatten(1) / channels**0.5
        y, x = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
        flow = torch.zeros(1, 2, height, width).double()
        look = self.splat if self.architecture.name == "scv" else self.look_up
        for _ in range(iters):
            at = (x + flow[0, 0]).flatten(), (y + flow[0, 1]).flatten()
            lookup = look(volume.view(-1, height, width), *at).view(1, -1, height, width)
            hidden = self.update(hidden, context, lookup, flow)
            inner = self.conv("update_block.flow_head.conv1", hidden).relu()
            flow = flow + self.conv("update_block.flow_head.conv2", inner)
        return self.upsample(flow, hidden)

    def conv(self, name, x, stride=1):
        weight = self.state[f"{name}.weight"]
        padding = [side // 2 for side in weight.shape[2:]]
        return F.conv2d(x, weight, self.state.get(f"{name}.bias"), stride, padding)

    def norm(self, name, x, kind):
        if kind == "batch":
            parts = ("running_mean", "running_var", "weight", "bias")
            return F.batch_norm(x, *(self.state[f"{name}.{part}"] for part in parts))
        return F.instance_norm(x) if kind == "instance" else x

    def encode(self, net, x, norm):
        x = self.norm(f"{net}.norm1", self.conv(f"{net}.conv1", x, 2), norm).relu()
        for layer, block in product((1, 2, 3), (0, 1)):
            name, y = f"{net}.layer{layer}.{block}", x
            stride = 1 if block else (1, 2, self.architecture.stride // 4)[layer - 1]
            for index, step in enumerate((1, stride, 1) if self.small else (stride, 1), 1):
                y = self.conv(f"{name}.conv{index}", y, step)
                y = self.norm(f"{name}.norm{index}", y, norm).relu()
            if stride > 1 or self.architecture.name == "scv":
                x = self.conv(f"{name}.downsample.0", x, stride)
                x = self.norm(f"{name}.downsample.1", x, norm)
            x = (x + y).relu()
        return self.conv(f"{net}.conv2", x)

    def look_up(self, volume, x, y):
        steps = range(-3, 4) if self.small else range(-4, 5)
        channels = []
        for level in range(4):
            pooled = F.avg_pool2d(volume, 2**level)
            rows, columns = (torch.arange(side) for side in pooled.shape[1:])
            for dx, dy in product(steps, steps):
                across = tent(x[:, None] / 2**level + dx - columns)
                down = tent(y[:, None] / 2**level + dy - rows)
                channels.append(torch.einsum("nyx,ny,nx->n", pooled, down, across))
        return torch.stack(channels)

    def splat(self, volume, x, y):
        values, places = volume.flatten(1).topk(self.architecture.matches)
        u, v = places % volume.shape[2] - x[:, None], places // volume.shape[2] - y[:, None]
        return torch.stack(
            [
                (values * tent(u / 2**level - dx) * tent(v / 2**level - dy)).sum(1)
                for level, dy, dx in product(range(5), range(-4, 5), range(-4, 5))
            ]
        )

    def update(self, hidden, context, lookup, flow):
        def layer(name, x):
            return self.conv(f"update_block.{name}", x)

        lookup = layer("encoder.convc1", lookup).relu()
        if not self.small:
            lookup = layer("encoder.convc2", lookup).relu()
        moving = layer("encoder.convf2", layer("encoder.convf1", flow).relu()).relu()
        motion = torch.cat([layer("encoder.conv", torch.cat([lookup, moving], 1)).relu(), flow], 1)
        x = [context, motion]
        if self.architecture.name == "gma":
            queries, keys = self.conv("att.to_qk", context)[0].flatten(1).chunk(2)
            attention = (queries.T @ keys / 128**0.5).softmax(1)
            gathered = layer("aggregator.to_v", motion)[0].flatten(1) @ attention.T
            x.append(
                motion + self.state["update_block.aggregator.gamma"] * gathered.view_as(motion)
            )
        for suffix in [""] if self.small else "12":
            z = layer(f"gru.convz{suffix}", torch.cat([hidden, *x], 1)).sigmoid()
            r = layer(f"gru.convr{suffix}", torch.cat([hidden, *x], 1)).sigmoid()
            q = layer(f"gru.convq{suffix}", torch.cat([r * hidden, *x], 1)).tanh()
            hidden = (1 - z) * hidden + z * q
        return hidden

    def upsample(self, flow, hidden):
        factor, (height, width) = self.architecture.stride, flow.shape[2:]
        if self.small:
            return F.interpolate(8 * flow, scale_factor=8, mode="bilinear", align_corners=True)
        inner = self.conv("update_block.mask.0", hidden).relu()
        logits = 0.25 * self.conv("update_block.mask.2", inner)
        weights = logits.view(9, factor, factor, height, width).softmax(0)
        padded = F.pad(factor * flow, (1, 1, 1, 1))
        fine = flow.new_zeros(1, 2, factor * height, factor * width)
        for n, a, b in product(range(9), range(factor), range(factor)):
            neighbour = padded[..., n // 3 : n // 3 + height, n % 3 : n % 3 + width]
            fine[..., a::factor, b::factor] += weights[n, a, b] * neighbour
        return fine


def tent(distance):
    return (1 - distance.abs()).clamp(min=0)
