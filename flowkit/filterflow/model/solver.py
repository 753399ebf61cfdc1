"""A model from start to finish: the pyramid, and at each level the rounds of epochs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from flowkit.core.errors import InputError, RunError
from flowkit.filterflow.model.consensus import shared_matrix
from flowkit.filterflow.model.constraints import feasible
from flowkit.filterflow.model.descent import Descent
from flowkit.filterflow.model.levels import Images, ModelLevel, level_count
from flowkit.filterflow.model.multigrid import joint_step
from flowkit.filterflow.model.problem import Problem, filter_matrix
from flowkit.filterflow.model.settings import check_memory
from flowkit.filterflow.model.smoothing import guided_median, plain_median
from flowkit.filterflow.model.state import State
from flowkit.imageops.filters import bilinear_filters
from flowkit.imageops.geometry import fitted_matrix, matrix_flow
from flowkit.imageops.planes import blurred, doubled_flow, halved
from flowkit.imageops.workers import Workers

if TYPE_CHECKING:
    from flowkit.filterflow.model.model import Model

_LEAST_SIDE, _LEAST_AFFINE_SIDE = 12, 32
"""Pixels on the coarsest level. A shared motion needs more, since it drops the borders."""
_CLEARLY_BETTER = 0.9
"""Coarse levels blend a moving foreground with the rest, so their matrix must earn its place."""
_CLEAR_MISMATCH = 0.05
"""In units of the features: by how much a start must fit better to overrule a coarser level."""
_LONGEST_STEP = 1.0
"""Of a joint step, in pixels: about as far as the images' gradients hold."""
_PIXEL_SIGMA = 0.6
"""The blur that a sharp picture is taken to have, in its own pixels."""


@dataclass(frozen=True, eq=False)
class Optimum:
    flow: np.ndarray
    """(2, H, W) float32."""
    matrix: np.ndarray | None
    """3×3, in a model with a shared affine motion."""
    state: State = field(repr=False)
    """After the last epoch."""
    history: list[dict[str, Any]]
    """The `level` (0 is full size), `epoch`, `objective` and duality `gap` after each epoch."""
    filters: Callable[[], sparse.csr_array] = field(repr=False)
    """Builds M, whose rows lie on the simplex, with M @ second.ravel() ≈ first.ravel()."""

    @property
    def affine(self) -> Any:
        """The matrix as 2×3, if there is one."""
        return None if self.matrix is None else self.matrix[:2]

    @property
    def gain(self) -> np.ndarray | None:
        return None if self.state.log_gain is None else np.exp(self.state.log_gain)

    @property
    def blur(self) -> np.ndarray | None:
        return None if self.state.blur is None else self.state.blur.copy()


def solve(
    model: "Model",
    images: Images,
    start: np.ndarray,
    workers: Workers,
    progress: Callable[[float], None] | None = None,
) -> Optimum:
    """Descend from dense (2, H, W) flow."""
    shape, start = start.shape[1:], _usable(start, images)
    check_memory(shape[0], shape[1], model.rows, model.window)
    if model.along_rows and not model.resample:
        start[1] = 0
    if model.shared:
        matrix = fitted_matrix(start)
        start, images = matrix_flow(matrix, shape, workers), _equally_sharp(images, matrix, workers)
    levels = _pyramid(model, images, start, workers)
    if model.shared and not levels[0][0].visible(start).any():
        raise InputError("under the starting motion the two images do not overlap")

    rng, history = np.random.default_rng(model.seed), []
    work = 4.0 ** -np.arange(len(levels))
    length, flow, maps = model.recentre or model.epochs, None, None

    def report(index: int, epoch: int) -> None:
        left = (model.epochs - epoch) / model.epochs
        if progress:
            progress(float(1 - (work[:index].sum() + work[index] * left) / work.sum()))

    for index, (level, own_start) in reversed(list(enumerate(levels))):
        flow = own_start if flow is None else _handed_down(model, level, flow, own_start, workers)
        descent = Descent(model, level.edges(), 2**index, workers, rng)
        for begin in range(0, model.epochs, length):
            whole = not model.resample
            centres = feasible(model.constraints, flow, 2**index, whole=whole, rows=model.rows)
            descent.centre(level.evidence(centres, maps))
            epochs = range(begin, min(begin + length, model.epochs))
            for epoch, objective, gap in descent.run(epochs):
                if not np.isfinite(objective + gap):
                    raise RunError("the model diverged: a term's weights are too large")
                history.append({"level": index, "epoch": epoch, "objective": objective, "gap": gap})
                report(index, epoch)
            last = index == 0 and begin + length >= model.epochs
            flow, maps = _outcome(model, level, descent, workers, last=last)
            if model.along_rows:
                flow[1] = own_start[1]

    problem, target = descent.problem, images.second.shape[1:]

    def filters() -> sparse.csr_array:
        own = filter_matrix(problem)
        return own @ bilinear_filters(np.moveaxis(centres, 0, 2), target) if model.resample else own

    assert flow is not None
    return Optimum(
        flow, shared_matrix(problem) if model.shared else None, descent.state, history, filters
    )


def joint_rounds(
    model: "Model",
    images: Images,
    start: np.ndarray,
    rounds: int,
    workers: Workers,
    progress: Callable[[float], None],
) -> tuple[np.ndarray, np.ndarray]:
    """The flow and K's (H, W, P) parameters after some joint steps, with no epoch between them."""
    level, start = ModelLevel(model, images, workers), _usable(start, images)
    descent = Descent(model, level.edges(), 1, workers, np.random.default_rng(model.seed))
    flow, maps = start, None
    for done in range(rounds):
        descent.centre(level.evidence(flow, maps))
        flow, maps = _outcome(model, level, descent, workers, last=False)
        if model.along_rows:
            flow[1] = start[1]
        progress((done + 1) / rounds)
    assert maps is not None
    return flow, maps


def _usable(start: np.ndarray, images: Images) -> np.ndarray:
    """Longer vectors all leave the image, and huge ones would lose their window to rounding."""
    longest = 2 * max(*start.shape, *images.second.shape)
    return np.ascontiguousarray(start.clip(-longest, longest), np.float32)


def _pyramid(
    model: "Model", images: Images, start: np.ndarray, workers: Workers
) -> list[tuple[ModelLevel, np.ndarray]]:
    """Each level with its own copy of the start, finest first. 0 levels are as many as it needs."""
    side = _LEAST_AFFINE_SIDE if model.shared else _LEAST_SIDE
    most = min(level_count(planes.shape, side) for planes in images[:2])
    levels = [(ModelLevel(model, images, workers), start)]
    while len(levels) < min(model.levels or most, most):
        if not model.levels and levels[-1][0].settled(start):
            break
        images, start = images.halved(workers), halved(start, workers) / 2
        levels.append((ModelLevel(model, images, workers), start))
    return levels


def _handed_down(
    model: "Model", level: ModelLevel, coarser: np.ndarray, start: np.ndarray, workers: Workers
) -> np.ndarray:
    """The coarser result is smoother, but has lost the start's small objects."""
    flow = doubled_flow(coarser, level.shape, workers)
    if not model.shared:
        return np.where(level.mismatch(start) + _CLEAR_MISMATCH < level.mismatch(flow), start, flow)
    flow = matrix_flow(fitted_matrix(flow), level.shape, workers)
    seen = level.visible(flow) & level.visible(start)
    errors = [np.sqrt(level.mismatch(one)[seen]).sum() for one in (flow, start)]
    return flow if errors[0] < _CLEARLY_BETTER * errors[1] else start


def _outcome(
    model: "Model", level: ModelLevel, descent: Descent, workers: Workers, *, last: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The flow and K's parameters that a round hands on."""
    problem = descent.problem
    flow, maps, priced = problem.centroids, problem.maps, descent.priced
    if model.shared:
        flow = np.moveaxis(matrix_flow(shared_matrix(problem), level.shape, workers), 0, 2)
    if model.resample and not last and (model.maps or not priced):
        step = np.moveaxis(joint_step(problem, workers, move_flow=not priced), 0, 2)
        longest = np.inf if model.shared else _LONGEST_STEP + _distance_asked(problem)
        flow = flow + step[..., :2].clip(-longest, longest)
        maps = maps + step[..., 2 : 2 + len(model.maps)]
        maps = maps.clip(problem.map_limits[..., 0], problem.map_limits[..., 1])
    flow = np.ascontiguousarray(np.moveaxis(flow, 2, 0))
    # A median would undo what a term or a constraint asks of single pixels.
    if model.median == 1 or model.shared or len(problem.tap_costs) or len(problem.quadratic):
        return flow, maps
    if not model.resample:
        return plain_median(flow, model.median, workers), maps
    return guided_median(flow, model.median, level.first, descent.state.misfit, workers), maps


def _distance_asked(problem: Problem) -> np.ndarray | float:
    """(H, W, 1): how far off the terms on the flow itself have their minimum.

    They hold at any distance, so the windows may follow them beyond the images' gradients.
    """
    if not len(problem.quadratic):
        return 0.0
    (a, b, c, d, e), (u, v) = problem.quadratic, np.moveaxis(problem.centroids, 2, 0)
    slope = np.hypot(d - a * u - b * v, e - b * u - c * v)
    largest = (a + c) / 2 + np.hypot((a - c) / 2, b)
    return np.divide(slope, largest, np.zeros_like(slope), where=largest > 0)[..., None]


def _equally_sharp(images: Images, matrix: np.ndarray, workers: Workers) -> Images:
    """Blur whichever image shows the scene larger, so that both hold the same detail."""
    zoom = np.clip(np.sqrt(abs(np.linalg.det(matrix))), 1 / 8, 8)
    sigma = _PIXEL_SIGMA * np.sqrt(max(zoom, 1 / zoom) ** 2 - 1)
    if sigma < 0.2:
        return images
    if zoom > 1:
        return images._replace(second=blurred(images.second, sigma, workers))
    return images._replace(first=blurred(images.first, sigma, workers))
