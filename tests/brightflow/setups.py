"""Small recipes, batches and stand-in networks."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from flowkit.brightflow import BrightFlowLoss
from flowkit.brightflow.config.recipes import RecipeLayer, compose
from flowkit.brightflow.config.schedule import Phase
from flowkit.brightflow.data.loader import Loader
from flowkit.brightflow.data.pairs import TrainingPair
from flowkit.brightflow.engine.learner import Objective
from flowkit.datasets.synthetic import SceneSettings, flow_scene

EVERYTHING = Phase(trains_corrector=True, corrects=True, self_supervision=0.3)
NO_COLOUR = {"brightness": 0, "contrast": 0, "saturation": 0, "hue": 0}
NO_GEOMETRY = {"rescale": 0, "flip_horizontal": 0, "flip_vertical": 0}


def recipe_of(**sections):
    small = {"data": {"batch": 2, "crop": [32, 40]}, "correction": {"size": "small"}}
    return compose([RecipeLayer("small", small), RecipeLayer("test", sections)])


def pair_of(first, second, name="pair"):
    return TrainingPair(name, name, lambda: (first, second))


def scene_pairs(count=2, width=64, height=48, motion=4.0):
    """Lit scenes, each a little wider than the last."""
    scenes = [
        flow_scene(
            seed, SceneSettings(width=width + 5 * seed, height=height, motion=motion, shadows=1)
        )
        for seed in range(count)
    ]
    return [pair_of(scene.first, scene.second, str(n)) for n, scene in enumerate(scenes)]


def batch_of(recipe, pairs=None, step=0, phase=EVERYTHING):
    loader = Loader(pairs or scene_pairs(), recipe, cache=None)
    return loader.batch(step, range(recipe.data.batch), phase)


def objective_of(network, corrector, recipe, iters):
    return Objective(network, BrightFlowLoss(recipe=recipe, corrector=corrector), iters)


def noise_image(seed=0, shape=(48, 64, 3)):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


class SmoothFlows(nn.Module):
    """Flows that are parameters, nudged by the images so that a wrong input shows."""

    def __init__(self, count, iters, reach=4.0):
        super().__init__()
        generator = torch.Generator().manual_seed(0)
        forward = reach * torch.randn(iters, count, 2, 2, 3, generator=generator)
        back = 0.3 * torch.randn(forward.shape, generator=generator) - forward
        self.coarse = nn.Parameter(torch.cat([forward, back], dim=1))

    def forward(self, first, second, iters, both, last_only=False):
        nudge = torch.cat([first, second])[:, :2] / 1000
        flows = [
            F.interpolate(flow, first.shape[2:], mode="bicubic") + nudge for flow in self.coarse
        ]
        return flows[-1:] if last_only else flows
