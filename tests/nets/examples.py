"""Seeded networks and pairs."""

from dataclasses import replace
from functools import cache

import torch

from flowkit.datasets.synthetic import SceneSettings, flow_scene
from flowkit.nets.architectures import build
from flowkit.nets.settings import ARCHITECTURES


def network(name, **changes):
    """Random weights, with the parts that start as an identity made to matter."""
    torch.manual_seed(0)
    model = build(replace(ARCHITECTURES[name], **changes)).eval()
    for key, value in model.state_dict().items():
        if value.is_floating_point() and any(p in key for p in ("norm", "downsample.1", "gamma")):
            value.uniform_(0.3, 0.8)
    return model


@cache
def scene(height=64, width=80, motion=5):
    return flow_scene(3, SceneSettings(width=width, height=height, motion=motion, objects=2))


def frames(height=64, width=80):
    pair = scene(height, width)
    return [torch.from_numpy(x).permute(2, 0, 1)[None].float() for x in (pair.first, pair.second)]
