"""Fit the weights of flow's confidence to generated scenes, clean and damaged."""

import json
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage

from benchmarks import damage
from benchmarks.fitting.signature import record
from benchmarks.hard_pairs import hard_pair
from benchmarks.warps import spots
from flowkit.classical.flow.confidence import cues
from flowkit.classical.flow.correspondence import correspond
from flowkit.classical.flow.presets import FLOW_PRESETS, FlowPreset
from flowkit.classical.flow.solver import dense_flow
from flowkit.classical.job import new_job
from flowkit.classical.settings import SolverSettings
from flowkit.datasets.synthetic import SceneSettings, flow_scene
from flowkit.imageops.workers import Workers

SCENES, SEEDS_A_SCENE, UNITS = 360, 1500, 24
BALLS, SEEDS_A_BALL, PARTICLE_SCENES = 160, 60, 24
_MARGIN = 0.15
"""Taken off the log odds, since real pairs go wrong a little more often than generated ones."""
_THRESHOLDS = 0.125, 0.25, 0.5, 1, 2, 4, 8
"""One score must rank the errors at all of these, and not only at a pixel."""


def examples(seed: int, workers: Workers) -> tuple[np.ndarray, np.ndarray]:
    """The cues and the errors at some seeds of one scene."""
    rng = np.random.default_rng(seed)
    settings = SceneSettings(
        width=512, height=288, motion=2 ** rng.uniform(3, 7), objects=12, procedural=0.4
    )
    kind = {"hard": True} if seed % 4 else {"varied": True, "travel": seed % 8 == 0}
    scene = flow_scene(10_000 + seed, replace(settings, **kind))
    images = [scene.first, scene.second]
    harms = [
        lambda image: damage.noise(image, rng, 2 ** (seed % 9 / 2)),
        lambda image: damage.jpeg(image, rng, 8 + seed % 7 * 6),
        lambda image: damage.dark(image, rng, 20 + seed % 7 * 15),
        lambda image: damage.blur(image, rng, 5 + seed % 5 * 2),
        lambda image: damage.noise(image, rng, 1.5),
        lambda image: image,
    ]
    images = list(map(harms[rng.integers(len(harms))], images))
    effort = FLOW_PRESETS["fast" if seed % 5 == 0 else "default"]
    return _sampled(images, scene.flow, effort, SEEDS_A_SCENE, workers)


def ball_examples(seed: int, workers: Workers) -> tuple[np.ndarray, np.ndarray]:
    """The same on a small, fast object. Without a second search, most of those are lost."""
    *images, truth = hard_pair("ball", 10_000 + seed)
    effort = replace(FLOW_PRESETS["fast" if seed % 5 == 0 else "default"], rematches=seed % 2)
    return _sampled(images, truth, effort, SEEDS_A_BALL, workers)


def particle_examples(seed: int, workers: Workers) -> tuple[np.ndarray, np.ndarray]:
    """The same on particles in eddies, where right flow leaves a high residual too."""
    rng, shape = np.random.default_rng(seed), (256, 256)
    truth = ndimage.gaussian_filter(rng.normal(size=(*shape, 2)), rng.uniform(8, 30), axes=(0, 1))
    truth *= rng.uniform(0.5, 3) / truth.std()
    points = rng.uniform(0, 255, (rng.integers(2000, 7000), 2))
    moved = points + np.transpose([ndimage.map_coordinates(one, points.T) for one in truth.T])
    heights, sigma = rng.random(len(points)), rng.uniform(0.5, 1.2)
    images = [
        spots(shape, places, heights * rng.uniform(0.8, 1, len(points)), sigma).clip(0, 1)
        for places in (points, moved)
    ]
    return _sampled(images, truth, FLOW_PRESETS["default"], SEEDS_A_SCENE, workers)


def _sampled(
    images: list[np.ndarray], truth: np.ndarray, effort: FlowPreset, count: int, workers: Workers
) -> tuple[np.ndarray, np.ndarray]:
    job = new_job(*images, SolverSettings(), workers)
    found = correspond(job, effort)
    dense = dense_flow(found, job, effort)
    planes = cues(dense, workers)
    if found.matrix is not None:
        return np.empty((0, len(planes)), np.float32), np.empty(0, np.float32)
    y, x = np.random.default_rng(0).choice(np.argwhere(np.isfinite(truth[..., 0])), count).T
    flow = dense.flow[:, y >> dense.level, x >> dense.level].T * 2**dense.level
    spacing = found.matches.stride * 2**found.level
    i, j = np.minimum([y // spacing, x // spacing], np.subtract(planes.shape[1:], 1)[:, None])
    return planes[:, i, j].T, np.hypot(*(flow - truth[y, x]).T)


def fitted(
    inputs: np.ndarray, errors: np.ndarray, steps: int = 6000, thresholds: tuple = _THRESHOLDS
) -> dict[str, list]:
    """Ordinal regression: every threshold's chance is a rising function of the one score."""
    torch.manual_seed(0)
    values, mean = torch.from_numpy(inputs), torch.from_numpy(inputs.mean(axis=0))
    within = torch.from_numpy(errors[:, None] < np.array(thresholds)).float()
    hidden, output = torch.nn.Linear(inputs.shape[1], UNITS), torch.nn.Linear(UNITS, 1)
    offsets = torch.nn.Parameter(torch.tensor(thresholds).log())
    weights = [*hidden.parameters(), *output.parameters()]
    optimiser = torch.optim.AdamW(
        [{"params": weights, "weight_decay": 0.05}, {"params": offsets, "weight_decay": 0}], 0.01
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in range(steps):
        batch = torch.randint(len(values), (1024,))
        logits = (
            output(hidden(values[batch] - mean).relu()) + offsets - offsets[thresholds.index(1)]
        )
        optimiser.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(logits, within[batch]).backward()
        optimiser.step()
        schedule.step()
    layer = torch.vstack([hidden.weight.T, hidden.bias - hidden.weight @ mean])
    last = torch.cat([output.weight[0], output.bias])
    return {
        "hidden": layer.double().round(decimals=4).tolist(),
        "output": last.double().round(decimals=4).tolist(),
    }


def main() -> None:
    with Workers(1) as workers:
        scenes = [examples(seed, workers) for seed in range(SCENES)]
        scenes += [ball_examples(seed, workers) for seed in range(BALLS)]
        scenes += [particle_examples(seed, workers) for seed in range(PARTICLE_SCENES)]
    inputs, errors = map(np.concatenate, zip(*scenes, strict=True))
    target = Path(str(files("flowkit.classical.flow") / "confidence.json"))
    weights = fitted(inputs, errors)
    weights["output"][-1] = round(weights["output"][-1] - _MARGIN, 4)
    target.write_text(json.dumps(weights) + "\n")
    record(target)


if __name__ == "__main__":
    main()
