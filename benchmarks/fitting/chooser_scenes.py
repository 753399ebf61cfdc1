"""Generated scenes for the chooser, with our own flows and stand-ins for other programs'."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy.special import expit
from torch.nn import functional as F

from flowkit import FilterFlow
from flowkit.classical.matching.interpolation import Field
from flowkit.classical.variational.refiner import Refiner
from flowkit.core.errors import InputError, NoMatchError
from flowkit.datasets.synthetic import Scene, SceneSettings, flow_scene
from flowkit.datasets.synthetic.damage import damaged, eight_bit
from flowkit.datasets.synthetic.textures import PHOTOS, photo_texture
from flowkit.fusion.cues import Candidates
from flowkit.imageops.planes import doubled_flow, halved, pyramid
from flowkit.imageops.workers import Workers
from flowkit.nets.estimator import NetworkEstimator
from flowkit.nets.model import start_of

WIDTH, HEIGHT = 320, 224
_HARD = SceneSettings(
    width=WIDTH,
    height=HEIGHT,
    hard=True,
    procedural=0.5,
    shadows=1,
    sharp_shadows=1,
    highlights=2,
    exposure=0.5,
    flicker=0.2,
)
_KINDS = [
    *(replace(_HARD, motion=110, objects=count) for count in (12, 5)),
    *(replace(_HARD, motion=50, objects=count) for count in (12, 8, 4)),
    *(replace(_HARD, motion=20, objects=count) for count in (10, 5)),
    replace(_HARD, motion=6, objects=8),
    replace(_HARD, hard=False, varied=True, motion=60, objects=10, sharp_shadows=0, highlights=0),
    replace(_HARD, hard=False, varied=True, travel=True, motion=70, sharp_shadows=0, highlights=0),
]
"""The guided network never trained on the last two, so it errs there as it does on footage."""
_FLUIDS, _BALLS, _DAMAGED = 0.03, 0.15, 0.4
"""Shares of the scenes."""
_OVERFITTED = 0.35
"""The share of late examples that have such a flow."""
_STEPS = 64
"""To a pixel, in the cache's 16-bit numbers."""


def generated(seed: int) -> Scene:
    rng = np.random.default_rng([25, seed])
    settings = _KINDS[seed % len(_KINDS)]
    if rng.random() < _FLUIDS:
        settings = replace(_HARD, fluid=True)
    scene = flow_scene([25, seed, 1], settings)
    for _ in range(rng.integers(1, 4) if rng.random() < _BALLS else 0):
        _throw_ball(rng, scene)
    if rng.random() < _DAMAGED:
        first, second = damaged(rng, scene.first, scene.second)
        return replace(scene, first=first, second=second)
    return scene


def _throw_ball(rng: np.random.Generator, scene: Scene) -> None:
    """Paint a small, fast disc into the scene. Coarse-to-fine networks lose these."""
    radius, angle = int(rng.integers(7, 20)), rng.uniform(0, 2 * np.pi)
    shift = np.rint(rng.uniform(25, 110) * np.array([np.cos(angle), np.sin(angle)])).astype(int)
    start = rng.integers(radius - shift.clip(max=0), (WIDTH, HEIGHT) - shift.clip(0) - radius)
    side = 2 * radius + 1
    texture = np.asarray(photo_texture(rng, list(PHOTOS), 3 * side, 3 * side).reduce(3))
    cover = (radius + 0.5 - np.hypot(*np.indices((side, side, 1))[:2] - radius)).clip(0, 1)
    for image, (x, y) in ((scene.second, start + shift - radius), (scene.first, start - radius)):
        box = np.s_[y : y + side, x : x + side]
        image[box] = eight_bit(cover * texture + (1 - cover) * image[box])
    scene.flow[box][cover[..., 0] > 0.5] = shift


def store(seed: int, path: Path, network: NetworkEstimator) -> None:
    """Solve a scene in every way. One that the solver refuses leaves an empty record."""
    scene, record = generated(seed), {}
    planes = network.planes(scene.first, scene.second)
    try:
        forward, backward = FilterFlow(threads=1).estimate_both(scene.first, scene.second)
    except NoMatchError:
        pass
    else:
        guided = network.run(planes, start_of(forward))
        fields = {"guided": guided, "forward": forward, "backward": backward}
        record = {name: np.moveaxis(start_of(one), 2, 0) for name, one in fields.items()}
        record["truth"] = np.moveaxis(scene.flow, 2, 0)
        with Workers(1) as workers:
            record["coarse"] = np.array(list(_coarse_flows(planes.first, planes.second, workers)))
        if seed % 3 == 0:
            record["alone"] = np.moveaxis(network.run(planes).flow, 2, 0)
        record |= {"first": planes.first / 2, "second": planes.second / 2}
    coded = {
        name: np.rint(_STEPS * one).clip(-32767, 32767).astype(np.int16, order="C")
        for name, one in record.items()
    }
    np.savez(partial := path.with_suffix(".part.npz"), **coded)
    partial.replace(path)


def _coarse_flows(first: np.ndarray, second: np.ndarray, workers: Workers) -> Iterator[np.ndarray]:
    """The fast preset's (2, H, W) flows for (C, H, W) planes, and for the planes halved."""
    solver = FilterFlow(preset="fast", threads=workers.threads, occlusion=False)

    def solved(*planes: np.ndarray) -> np.ndarray:
        flow = solver.estimate(*(np.moveaxis(one, 0, 2) / 255 for one in planes)).flow
        return np.ascontiguousarray(np.moveaxis(flow, 2, 0))

    with suppress(InputError):  # At a reduced size the images may be too small, or not match.
        yield solved(first, second)
        small = solved(halved(first, workers), halved(second, workers))
        yield doubled_flow(small, first.shape[1:], workers)


def example(
    path: Path, rng: np.random.Generator, late: bool
) -> tuple[Candidates, np.ndarray] | None:
    """A stored scene, mirrored at random, with some of our flows and others'; and its truth."""
    with np.load(path) as stored:
        record = {name: stored[name] for name in stored}
    if not record:
        return None
    signs = rng.choice((1, -1), p=(0.5, 0.5)), rng.choice((1, -1), p=(0.8, 0.2))
    for name, coded in record.items():
        if coded.size:
            record[name] = np.multiply(coded[..., :: signs[1], :: signs[0]], 1 / _STEPS, dtype="f4")
            if name not in ("first", "second"):
                record[name][..., :2, :, :] *= np.float32(signs)[:, None, None]
    _make_lifelike(record, rng)
    guided, forward = record["guided"], record["forward"]
    others = [_foreign(record, rng) for _ in range(rng.choice(3, p=(0.35, 0.57, 0.08)))]
    if late and rng.random() < _OVERFITTED:
        others[1:] = [_overfitted(record, rng)]
    flows, opinions = (
        np.array([guided[:2], forward[:2], *others]),
        np.array([guided[2], forward[2]]),
    )
    images = 2 * record["first"], 2 * record["second"]
    return Candidates(*images, flows, opinions, record["backward"]), record["truth"]


def _make_lifelike(record: dict[str, np.ndarray], rng: np.random.Generator) -> None:
    """Part the truth from what the images show, as shading, fur, fog and bending do in footage.

    In a generated scene, flow that fits is exact and flow that does not is lost. A chooser that
    believes this of footage is too sure of the one, and too ready to replace the other.
    """
    truth, backward, doubt = record["truth"], record["backward"], 1 - record["guided"][2]
    if rng.random() < 0.5:  # One surface changes its looks, and our flow there is roughly right.
        motion = truth[:, rng.integers(HEIGHT), rng.integers(WIDTH), None, None].copy()
        speed, patch = float(np.hypot(*motion).item()) + 5, expit(3 * _clouds(rng, 1)[0] + 2)
        before, after = (
            patch * (np.hypot(*flow) < 0.3 * speed)
            for flow in (truth - motion, backward[:2] + motion)
        )
        changed = _wandering(record["second"], rng, 4, 16) + rng.uniform(0, 6) * _clouds(rng, 1, 32)
        record["second"] += after * (changed - record["second"])
        if rng.random() < 0.5:  # The search from the other side lost it.
            astray = rng.normal(0, 0.5 * speed, (2, 1, 1)).astype(np.float32)
            backward[:2] += astray * (after > rng.uniform(0.5, 1))
        backward[:2] += after * (rng.uniform(0, 0.15) * speed) * _clouds(rng, 2)
        truth += before * (rng.uniform(0, 0.1) * speed) * _clouds(rng, 2)
        lost = rng.uniform(0.5, 0.95)
        for name, where in (("guided", before), ("forward", before), ("backward", after)):
            record[name][2] *= 1 - lost * where
    sigma = 0.04 + _averaged(0.003 * np.hypot(*truth)[None] + 0.7 * doubt, 8)
    truth += sigma * (1.6 * rng.random()) * _clouds(rng, 2)


def _foreign(record: dict[str, np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """A stand-in for another program's flow, from nonsense to better than ours."""
    truth, kind = record["truth"], rng.random()
    real = [record["guided"][:2], *record["coarse"], *[record.get("alone", truth)] * 3]
    real = [flow for flow in real if flow is not truth]
    other = real[rng.integers(len(real))]
    if kind < 0.06:
        constant = np.zeros_like(truth) + rng.normal(0, 20, (2, 1, 1)).astype(np.float32)
        wrong = constant, 0 * truth, truth[:, ::-1], truth[::-1], -truth, truth * np.float32(0.5)
        return wrong[rng.integers(len(wrong))]
    speed = _averaged(np.hypot(*truth)[None], 16)
    if kind < 0.24:
        noise = rng.uniform(-0.1, 0.3) * (1 + 0.03 * speed) * _clouds(rng, 2)
        return _averaged(other, rng.choice((1, 1, 4, 8, 16))) + noise.astype(np.float32)
    # A trained network errs mostly where we do, by more or by less, and its detail is coarser.
    weakness = rng.uniform(0, 0.35) if kind < 0.75 else rng.uniform(0.35, 1.1)
    lost = expit(5 * (_clouds(rng, 1) + 2.2 * (weakness - 0.75) + rng.normal(0, 0.25)))
    if weakness < 0.35:
        other = record["guided"][:2]
    flow = _wandering(truth + lost * (other - truth), rng, 1.1, 8)
    if weakness < rng.uniform(0.3, 0.6):
        flow += rng.uniform(0, 1) * (_averaged(flow, 2) - flow)
    else:
        flow = _averaged(flow, rng.choice((4, 8, 8)))
    hardness = _averaged(np.hypot(*(record["guided"][:2] - truth))[None] ** 0.7, 16)
    sigma = (0.07 + 0.003 * speed) * 3**weakness * 2 ** rng.normal(-0.1, 0.5)
    sigma += hardness * (0.15 * 6**weakness * 2 ** rng.normal(0, 0.4))
    return (flow + sigma * _clouds(rng, 2)).astype(np.float32)


def _averaged(planes: np.ndarray, cell: int) -> np.ndarray:
    """Over cells of this many pixels, and enlarged again."""
    cells = F.avg_pool2d(torch.tensor(planes)[None], int(cell))
    return F.interpolate(cells, planes.shape[1:], mode="bilinear")[0].numpy()


def _wandering(planes: np.ndarray, rng: np.random.Generator, most: float, cell: int) -> np.ndarray:
    """With everything out of place by up to about `most` pixels, alike within `cell` pixels."""
    shifts = most * rng.uniform(0.25, 1) * _clouds(rng, 2, cell)
    y, x = np.rint(np.indices(planes.shape[1:], np.float32) + shifts).astype(np.int32)
    places = y.clip(0, HEIGHT - 1) * WIDTH + x.clip(0, WIDTH - 1)
    return planes.reshape(len(planes), -1).take(places, axis=1)


def _clouds(rng: np.random.Generator, count: int, coarsest: int = 128) -> np.ndarray:
    """(count, H, W) smooth noise of about unit size, in octaves down to 8 pixels."""
    total, cell, falloff = torch.zeros(1, count, 1, 1), coarsest, rng.uniform(0.4, 1.3)
    while cell >= 8:
        size = HEIGHT // cell + 1, WIDTH // cell + 1
        octave = torch.from_numpy(rng.standard_normal((count, *size), np.float32))
        total = F.interpolate(total, size, mode="bilinear") + octave * (cell / coarsest) ** falloff
        cell //= 2
    return (
        F.interpolate(total, (HEIGHT, WIDTH), mode="bilinear")[0] / total.square().mean().sqrt()
    ).numpy()


def _overfitted(record: dict[str, np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Coarse-to-fine warping with little smoothness, as older methods are: it fits the images
    better than the truth does, and loses what is fast."""
    workers, smoothness, finest = Workers(1), 2 ** rng.uniform(-5, 0), rng.choice((1, 1, 0))
    firsts, seconds = (pyramid(record[name] / 128, 5, workers) for name in ("first", "second"))
    flow = np.zeros((2, *firsts[-1].shape[1:]), np.float32)
    for level in range(4, -1, -1):
        if level >= finest:
            refiner = Refiner(firsts[level], seconds[level], workers, smoothness=smoothness)
            field = Field(flow, np.zeros((4, *flow.shape[1:]), np.float32))
            flow = refiner.refine(field, 2 + 2 * level).flow
        if level:
            flow = doubled_flow(flow, firsts[level - 1].shape[1:], workers)
    return _averaged(flow, rng.choice((1, 2, 2, 4)))
