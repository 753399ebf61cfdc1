"""The model's objective, written again in NumPy from its formulas, in double precision."""

import numpy as np

from flowkit.filterflow.model import (
    AffineSmoothness,
    Data,
    Defocus,
    GlobalAffine,
    GroupNorm,
    Lighting,
    Model,
    Penalty,
    Smoothness,
    Variance,
)
from flowkit.filterflow.model.descent import Descent
from flowkit.filterflow.model.frank_wolfe import GROUP_SMOOTHING
from flowkit.filterflow.model.problem import Linearisation
from flowkit.imageops.workers import Workers

STIFFNESS = np.array([[0.6, 0.2], [0.2, 0.3]])


def pulled(state):
    """A user's term that reaches every variable."""
    miss = state.flow - 0.01 * state.positions
    costs = 0.05 * np.cos(state.moves @ (1.3, 0.7))
    value = np.einsum("hwi,ij,hwj->", miss, STIFFNESS, miss) + (costs * state.filters).sum()
    value += (0.2 * (state.blur - 1) ** 2 + 0.1 * state.log_gain**2).sum()
    return Penalty(
        value,
        by_flow=2 * miss @ STIFFNESS,
        flow_curvature=np.broadcast_to(2 * STIFFNESS, (*miss.shape, 2)),
        by_filters=costs,
        by_blur=0.4 * (state.blur - 1),
        blur_curvature=0.4,
        by_log_gain=0.2 * state.log_gain,
        log_gain_curvature=0.2,
    )


def model_of(kind, *, robust=True, ascent=0.0, variance=0.05, **options):
    motion = {
        "flow": [AffineSmoothness(1.5, 0.4, ascent, robust)],
        "stereo": [Smoothness(1.5, robust)],
        "affine": [GlobalAffine(1.5, 0.4, ascent, robust)],
        "general": [Smoothness(0.5, robust), Lighting(2), Defocus(1, robust=robust), pulled],
    }
    terms = [Data(robust=robust), GroupNorm(0.1), Variance(variance), *motion[kind]]
    return Model(terms, along_rows=kind == "stereo", **options)


def posed(kind, shape, workers=None, *, epochs=3, **options):
    """A descent a few epochs into a random problem, and its twin."""
    rng, model = np.random.default_rng(0), model_of(kind, **options)

    def uniform(reach, *sizes):
        return rng.uniform(-reach, reach, sizes).astype(np.float32)

    first, count = uniform(0.5, 4, *shape), len(model.maps)
    second = np.float32(0.2 * uniform(0.5, 4, *shape) + 0.8 * np.roll(first, 1, axis=2))
    shift = uniform(1.4, 2, *shape)
    shift[1] *= kind != "stereo"
    maps = uniform(0.5, *shape, count)
    evidence = Linearisation(
        first,
        second,
        shift + uniform(0.2, 2, *shape),
        shift,
        uniform(0.1, *shape, 4),
        np.float32(rng.random(shape) > 0.1),
        maps,
        maps[..., None] + np.float32([-0.3, 0.6]),
        uniform(1, *shape, count, 4),
    )
    edges = abs(uniform(0.1, *shape, 2))
    descent = Descent(model, edges, 1, workers or Workers(1), rng)
    descent.centre(evidence)
    list(descent.run(range(epochs)))
    return descent, Twin(descent.problem, model, evidence, edges, kind)


class Twin:
    """Of (H, W, taps) filters, (H, W, 2, 3) motions, (H, W, P) maps and the shared motion."""

    def __init__(self, problem, model, evidence, edges, kind):
        self.problem, self.model, self.edges, self.kind = problem, model, edges, kind
        self.evidence = given = Linearisation(*(part.astype(float) for part in evidence))
        _, height, width = given.first.shape
        down, across = np.mgrid[: model.rows, : model.window].reshape(2, -1)
        y, x = np.mgrid[:height, :width]
        shift, flow = (np.moveaxis(one, 0, 2)[:, :, None] for one in (given.shift, given.flow))
        self.steps = np.column_stack([across - model.window // 2, down - model.rows // 2])
        steps = np.rint(shift).astype(int) + self.steps
        self.jacobian = given.jacobian.reshape(height, width, 2, 2)
        self.moves = flow + np.einsum("hwij,hwtj->hwti", np.eye(2) + self.jacobian, steps - shift)
        to_x, to_y = x[..., None] + steps[..., 0], y[..., None] + steps[..., 1]
        self.taps = given.second[:, to_y.clip(0, height - 1), to_x.clip(0, width - 1)]
        self.columns = np.unique(to_y * 1000 + to_x, return_inverse=True)[1].ravel()
        side = max(height, width)
        self.points = np.dstack([2 * x + 1 - width, 2 * y + 1 - height, x * 0 + side]) / side
        self.positions = np.dstack([x, y])

    def variables(self):
        problem = self.problem
        filters = problem.filters[..., : problem.window].reshape(self.moves.shape[:3])
        motions = problem.field.reshape(*problem.visible.shape, 2, 4)[..., :3]
        shared = problem.consensus.reshape(2, 4)[:, :3]
        return [part.astype(float) for part in (filters, motions, problem.maps, shared)]

    def centroids(self, filters):
        return (filters[..., None] * self.moves).sum(axis=2)

    def residuals(self, filters, maps):
        given = self.evidence
        by_maps = np.einsum("hwpc,hwp->chw", given.map_effects, maps - given.maps)
        return (filters * self.taps).sum(axis=3) - given.first + by_maps

    def objective(self, filters, motions, maps, shared):
        data, group, variance, motion, *others = self.model.terms
        flow, visible = self.centroids(filters), self.evidence.visible

        def cauchy(squares, scale):
            return scale**2 * np.log1p(squares / scale**2) if data.robust else squares

        total = (visible * cauchy((self.residuals(filters, maps) ** 2).sum(axis=0), MISFIT)).sum()
        squares, epsilon = np.bincount(self.columns, filters.ravel() ** 2), float(GROUP_SMOOTHING)
        total += group.weight * (np.sqrt(squares + epsilon**2) - epsilon).sum()
        spread = filters @ (self.steps**2).sum(axis=1) - ((filters @ self.steps) ** 2).sum(axis=2)
        total += variance.weight * spread.sum()
        if self.kind in ("flow", "affine"):
            slack = np.einsum("hwij,hwj->hwi", motions, self.points) - flow
            total += motion.coupling * (slack**2).sum()
        if self.kind == "affine":
            apart = ((motions - shared) ** 2).sum(axis=(2, 3))
            return total + motion.weight * (visible * cauchy(apart, MOTION)).sum()
        for axis, part in enumerate((np.s_[:, :-1], np.s_[:-1])):
            apart = np.diff(motions if self.kind == "flow" else flow[..., None], axis=1 - axis)
            apart[..., -1] -= self.jacobian[part][..., axis]
            links = 2 * motion.weight / (1 + data.robust * self.edges[part][..., axis] / EDGE)
            total += (links * cauchy((apart**2).sum(axis=(2, 3)), MOTION)).sum()
            for p, (term, scale) in enumerate(zip(others, (GAIN, BLUR), strict=False)):
                power = 0.2 if p and data.robust else 0.5
                raised = (1 + (np.diff(maps[..., p], axis=1 - axis) / scale) ** 2) ** power
                total += term.smoothness * scale**2 * (raised - 1).sum() / power
        if others:
            miss = flow - 0.01 * self.positions
            total += np.einsum("hwi,ij,hwj->", miss, STIFFNESS, miss)
            total += 0.05 * (np.cos(self.moves @ (1.3, 0.7)) * filters).sum()
            total += (0.2 * (maps[..., 1] - 1) ** 2 + 0.1 * maps[..., 0] ** 2).sum()
        return total


MISFIT, MOTION, EDGE, GAIN, BLUR = 0.3, 0.07, 0.05, 0.02, 0.04


def finite_differences(function, point, step=1e-5):
    steps = step * np.eye(point.size).reshape(point.size, *point.shape)
    slopes = [function(point + change) - function(point - change) for change in steps]
    return np.reshape(slopes, point.shape) / (2 * step)
