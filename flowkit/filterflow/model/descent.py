"""The epochs of one level: the terms pose a convex problem, and a sweep descends it."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from flowkit.filterflow.model import consensus, constraints
from flowkit.filterflow.model.frank_wolfe import TILE, sweep
from flowkit.filterflow.model.measures import duality_gap, group_norm, measure
from flowkit.filterflow.model.problem import (
    GLOBAL,
    LOCAL,
    NO_FIELD,
    Linearisation,
    Problem,
    pose,
    tap_moves,
    unused,
)
from flowkit.filterflow.model.state import State, read_only, summed
from flowkit.imageops.geometry import fitted_matrix
from flowkit.imageops.workers import Workers

if TYPE_CHECKING:
    from flowkit.filterflow.model.model import Model

_ROUGHNESS_OF = {"log_gain": "gain_roughness", "blur": "blur_roughness"}


class Descent:
    """`centre` poses the problem, and may later move its windows."""

    problem: Problem
    state: State
    objective: float
    priced: bool
    """Whether a term gives taps a cost of its own."""

    def __init__(
        self,
        model: "Model",
        edges: np.ndarray,
        scale: int,
        workers: Workers,
        rng: np.random.Generator,
    ) -> None:
        self._model, self._edges, self._scale = model, edges, scale
        self._workers, self._rng = workers, rng
        height, width, _ = edges.shape
        self._tiles = np.mgrid[:height:TILE, :width:TILE].reshape(2, -1).T.copy()
        self._past_slack, self._past_deviation = np.zeros((height, width), np.float32), 0.0

    def centre(self, evidence: Linearisation) -> None:
        """Start again from the evidence's flow, keeping the dual variables."""
        for name in ("problem", "state"):  # Two sets of dense filters may not fit at once.
            vars(self).pop(name, None)
        model = self._model
        kind = (
            GLOBAL
            if "consensus" in model.blocks
            else LOCAL
            if "field" in model.blocks
            else NO_FIELD
        )
        problem = pose(evidence, kind, model.rows, model.window, self._workers)
        if kind == GLOBAL:
            consensus.share(problem, fitted_matrix(evidence.flow))
        self._barriers = constraints.impose(model.constraints, problem, self._scale, self._workers)
        self.problem = problem
        self.linearise()

    def run(self, epochs: range) -> Iterator[tuple[int, float, float]]:
        """Yield each epoch's number from 1, objective and duality gap."""
        for epoch in epochs:
            self.sweep(epoch)
            self.linearise()
            yield epoch + 1, self.objective, duality_gap(self.problem, self._workers)

    def sweep(self, epoch: int) -> None:
        """Visit every pixel once: tiles in random order, and a tile's pixels in random order."""
        problem, model = self.problem, self._model
        step = 2 / (model.kappa + epoch + 2) if model.step == "scheduled" else 0
        tiles, order = self._rng.permutation(self._tiles), self._rng.permutation(TILE * TILE)
        self._workers.run(
            sweep, len(tiles), problem, tiles, order, np.float32(step), least=1, pieces=16
        )
        if problem.field_kind == GLOBAL:
            consensus.average(problem)
            if model.step == "pairwise":
                consensus.shift_together(problem, self._workers)

    def linearise(self) -> None:
        """Replace each term by the convex bound that touches it at the present solution."""
        self.state = state = self._measured()
        self.objective, totals = summed(self._model.terms, state)
        if "by_group_norm" in totals:
            _ = state.group_norm  # This also counts the columns, which its gradient needs.
        self.priced = "by_filters" in totals
        self.problem = _weighed(self.problem, totals, self._model.maps, self._scale, self._barriers)

    def _measured(self) -> State:
        problem, scale = self.problem, self._scale
        measures = measure(problem, self._workers)
        found: dict[str, Any] = {}
        if problem.field_kind != NO_FIELD:
            self._past_slack = self._past_slack + measures.slack
            found.update(slack=measures.slack, past_slack=self._past_slack)
        if problem.field_kind == LOCAL:
            found["field_roughness"] = measures.field_roughness
        if problem.field_kind == GLOBAL:
            found["deviation"] = measures.field_roughness[..., 0]
            self._past_deviation += float(found["deviation"].mean())
        for p, name in enumerate(self._model.maps):
            found[name] = problem.maps[..., p]
            found[_ROUGHNESS_OF[name]] = measures.map_roughness[p]
        found.update(
            visible=problem.visible,
            edges=self._edges,
            flow=problem.centroids if scale == 1 else problem.centroids * scale,
            filters=problem.filters[..., : problem.window],
            misfit=measures.misfit,
            variance=measures.variance,
            roughness=measures.roughness,
        )
        return State(
            scale=scale,
            find_group_norm=partial(group_norm, problem, self._workers),
            past_deviation=self._past_deviation,
            find_moves=lambda: tap_moves(problem) * scale,
            **{name: read_only(array) for name, array in found.items()},
        )


def _weighed(
    problem: Problem,
    totals: dict[str, np.ndarray],
    maps: Sequence[str],
    scale: int,
    barriers: np.ndarray | None,
) -> Problem:
    """The problem with the terms' summed derivatives as its weights."""
    shape = problem.visible.shape
    problem.data_weights[:] = totals.get("by_misfit", 0)
    problem.variances[:] = totals.get("by_variance", 0)
    problem.couplings[:] = totals.get("by_slack", 0)
    if problem.field_kind == GLOBAL:
        problem.field_links[..., 0] = totals.get("by_deviation", 0)
    else:
        _link(problem.field_links, totals.get("by_field_roughness", 0))
    flow_links, quadratic, tap_costs = unused(3), unused(3), unused(4)
    if "by_roughness" in totals:
        flow_links = _link(np.empty((*shape, 2), np.float32), totals["by_roughness"])
    if any("flow" in key for key in totals):
        quadratic = flow_quadratic(problem.centroids, totals, scale)
    if barriers is not None:
        tap_costs = barriers
    if "by_filters" in totals:
        tap_costs = np.zeros_like(problem.filters) if barriers is None else barriers.copy()
        tap_costs[..., : problem.window] += totals["by_filters"]
    for p, name in enumerate(maps):
        _link(problem.map_links[p], totals.get(f"by_{_ROUGHNESS_OF[name]}", 0))
        stiffness = totals.get(f"{name}_curvature", 0) / 2
        problem.map_quadratic[p, 0] = stiffness
        problem.map_quadratic[p, 1] = (
            stiffness * problem.maps[..., p] - totals.get(f"by_{name}", 0) / 2
        )
    return problem._replace(
        group_norm=np.float32(totals.get("by_group_norm", 0)),
        flow_links=flow_links,
        quadratic=quadratic,
        tap_costs=tap_costs,
    )


def _link(links: np.ndarray, weights: np.ndarray | float) -> np.ndarray:
    links[:] = weights
    links[:, -1, 0] = links[-1, :, 1] = 0
    return links


def flow_quadratic(flow: np.ndarray, totals: dict[str, np.ndarray], scale: int) -> np.ndarray:
    """A gradient and curvature in full-size pixels, as `Problem.quadratic` in the level's own."""
    quadratic = np.zeros((5, *flow.shape[:2]), np.float32)
    a, b, c, d, e = quadratic
    a[:] = c[:] = totals.get("flow_stiffness", 0)
    if (curvature := totals.get("flow_curvature")) is not None:
        a += curvature[..., 0, 0]
        b += (curvature[..., 0, 1] + curvature[..., 1, 0]) / 2
        c += curvature[..., 1, 1]
    quadratic[:3] *= scale**2 / 2
    gradient = np.broadcast_to(totals.get("by_flow", np.float32(0)) * (scale / 2), flow.shape)
    d[:] = a * flow[..., 0] + b * flow[..., 1] - gradient[..., 0]
    e[:] = b * flow[..., 0] + c * flow[..., 1] - gradient[..., 1]
    return quadratic
