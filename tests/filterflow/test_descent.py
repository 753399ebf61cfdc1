import numpy as np
import pytest
from scipy.optimize import LinearConstraint, minimize

from flowkit.filterflow.model.frank_wolfe import (
    centroid_gradient,
    field_gradient,
    filter_gradient,
    map_gradient,
)
from flowkit.filterflow.model.measures import duality_gap
from flowkit.imageops.jit import kernel
from flowkit.imageops.simd import write
from flowkit.imageops.workers import Workers
from tests.filterflow.reference import finite_differences, posed

every_kind = pytest.mark.parametrize("kind", ["flow", "stereo", "affine", "general"])
every_step = pytest.mark.parametrize("step", ["pairwise", "scheduled"])
CONVEX = {"robust": False, "variance": 0}


@kernel
def write_gradients(problem, of_filters, of_field, of_maps):
    height, width, rows, stride = of_filters.shape
    for y in range(height):
        for x in range(width):
            u, v, _ = centroid_gradient(problem, y, x)
            write(of_field, (y, x, 0), field_gradient(problem, y, x)[0])
            for p in range(of_maps.shape[2]):
                of_maps[y, x, p] = map_gradient(problem, y, x, p)[0]
            for row in range(rows):
                for column in range(0, stride, 8):
                    gradient = filter_gradient(problem, y, x, row, column, u, v)
                    write(of_filters, (y, x, row, column), gradient)


def numerical_gradients(twin):
    point = twin.variables()
    return [
        finite_differences(
            lambda new, k=k: twin.objective(*point[:k], new, *point[k + 1 :]), point[k]
        )
        for k in range(3)
    ]


def swept(descent, epochs, every=1):
    """The objective and gap after more sweeps, with new tangents after `every` so many."""
    for epoch in range(epochs):
        descent.sweep(epoch)
        if (epoch + 1) % every == 0:
            descent.linearise()
    return descent.objective, duality_gap(descent.problem, Workers(1))


@every_kind
@every_step
@pytest.mark.parametrize("threads", [1, 3])
def test_blocks_stay_feasible_and_their_running_sums_exact(kind, step, threads):
    with Workers(threads) as workers:
        descent, twin = posed(kind, (37, 50), workers, epochs=6, window=9, step=step, kappa=0)
    problem, (filters, motions, maps, _) = descent.problem, twin.variables()
    assert filters.min() >= 0
    assert not problem.filters[..., 9:].any()
    np.testing.assert_allclose(filters.sum(axis=2), 1, atol=1e-5)
    assert np.linalg.norm(motions, axis=(2, 3)).max() <= problem.bound * 1.0001
    assert (abs(maps - twin.evidence.maps - 0.15) <= 0.4501).all()
    np.testing.assert_allclose(problem.centroids, twin.centroids(filters), atol=1e-4)
    residuals = np.moveaxis(twin.residuals(filters, maps), 0, 2)
    np.testing.assert_allclose(problem.residuals, residuals, atol=1e-4)


@every_kind
@pytest.mark.parametrize(("robust", "window", "shape"), [(True, 3, (4, 6)), (False, 9, (2, 3))])
def test_objective_gradients_and_gap_match_the_formulas(kind, robust, window, shape):
    descent, twin = posed(kind, shape, robust=robust, window=window)
    problem, (filters, motions, maps, shared) = descent.problem, twin.variables()
    objective, gap = swept(descent, 0)
    assert objective == pytest.approx(twin.objective(filters, motions, maps, shared), rel=1e-4)

    ours = [np.zeros_like(part) for part in (problem.filters, problem.field, problem.maps)]
    write_gradients(problem, *ours)
    by_filters, by_motions, by_maps = numerical_gradients(twin)
    # On the simplex, gradients that differ by a constant per filter are the same.
    difference = ours[0][..., :window].reshape(filters.shape) - by_filters
    assert np.ptp(difference, axis=2).max() < 1e-4 * np.ptp(by_filters)
    np.testing.assert_allclose(ours[1].reshape(*shape, 2, 4)[..., :3], by_motions, atol=1e-4)
    np.testing.assert_allclose(ours[2], by_maps, atol=1e-4)

    on_simplex = (by_filters * filters).sum() - by_filters.min(axis=2).sum()
    lengths = np.linalg.norm(by_motions, axis=(2, 3))
    on_ball = (by_motions * motions).sum() + problem.bound * lengths.sum()
    in_box = (by_maps[..., None] * (maps[..., None] - problem.map_limits)).max(axis=3).sum()
    assert gap == pytest.approx(on_simplex + on_ball + in_box, rel=1e-3)


def optimum_by_slsqp(twin):
    parts = twin.variables()
    free = [0, *{"flow": [1], "stereo": [], "affine": [1, 3], "general": [2]}[twin.kind]]
    ends = np.cumsum([parts[k].size for k in free])
    pixels, taps = parts[0][..., 0].size, parts[0].shape[2]

    def unpacked(point):
        values = dict(zip(free, np.split(point, ends[:-1]), strict=True))
        return [values.get(k, part).reshape(part.shape) for k, part in enumerate(parts)]

    start = np.zeros(ends[-1])
    start[: ends[0]] = 1 / taps
    sums = np.zeros((pixels, start.size))
    sums[:, : ends[0]] = np.repeat(np.eye(pixels), taps, axis=1)
    others = [(None, None)] * (ends[-1] - ends[0])
    if twin.kind == "general":
        others = list(twin.evidence.map_limits.reshape(-1, 2))
    result = minimize(
        lambda point: twin.objective(*unpacked(point)),
        start,
        method="SLSQP",
        bounds=[(0, 1)] * ends[0] + others,
        constraints=LinearConstraint(sums, 1, 1),
        options={"ftol": 1e-8, "maxiter": 1000},
    )
    assert result.success
    # An optimum that ignores the ball, yet lies in it, is the optimum with it.
    assert np.all(np.linalg.norm(unpacked(result.x)[1], axis=(2, 3)) < twin.problem.bound)
    return result.fun


@every_kind
def test_both_step_rules_reach_the_optimum_of_an_independent_solver(kind):
    descent, twin = posed(kind, (3, 3), epochs=0, **CONVEX)
    optimum = optimum_by_slsqp(twin)
    objective, gap = swept(descent, 0)
    assert objective - gap <= optimum < 0.9 * objective

    objective, gap = swept(descent, 2000, every=20)
    assert objective == pytest.approx(optimum, rel=1e-4)
    assert gap < 0.01 * optimum

    descent, _ = posed(kind, (3, 3), epochs=0, step="scheduled", kappa=10, **CONVEX)
    assert swept(descent, 5000, every=20)[0] == pytest.approx(optimum, rel=0.01)


@every_kind
def test_line_search_never_raises_the_objective_of_robust_terms(kind):
    descent, _ = posed(kind, (20, 23), window=5)
    objectives = np.array([swept(descent, 1)[0] for _ in range(15)])
    assert (np.diff(objectives) < 0).all()


def test_a_scheduled_step_moves_each_filter_toward_one_tap():
    descent, twin = posed("flow", (9, 11), step="scheduled", kappa=5)
    before = twin.variables()[0]
    descent.sweep(3)
    gained = np.sort(twin.variables()[0] - 0.8 * before, axis=2)
    np.testing.assert_allclose(gained[..., -1], 2 / (5 + 3 + 2), atol=1e-6)
    np.testing.assert_allclose(gained[..., :-1], 0, atol=1e-6)


def test_dual_ascent_raises_each_coupling_by_its_squared_slack():
    descent, twin = posed("flow", (9, 11), ascent=0.5)
    before = descent.problem.couplings.copy()
    swept(descent, 1)
    filters, motions, *_ = twin.variables()
    slack = np.einsum("hwij,hwj->hwi", motions, twin.points) - twin.centroids(filters)
    expected = before + 0.5 * (slack**2).sum(axis=2)
    np.testing.assert_allclose(descent.problem.couplings, expected, rtol=1e-4)


def test_printed_weights_are_even_and_the_global_motion_is_the_mean():
    options = {"step": "scheduled", "kappa": 5, "robust": False, "ascent": 1}
    problem = posed("flow", (9, 11), **options)[0].problem
    np.testing.assert_array_equal(problem.data_weights, problem.visible)
    np.testing.assert_allclose(problem.field_links[:-1, :-1], 2 * 1.5)

    problem = posed("affine", (9, 11), **options)[0].problem
    inside = problem.visible > 0
    np.testing.assert_allclose(problem.consensus, problem.field[inside].mean(axis=0), atol=1e-5)
    assert problem.field_links[inside, 0].min() > 1.51


@every_kind
def test_racing_workers_reach_the_objective_of_one(kind):
    objectives = []
    for threads in (1, 4):
        with Workers(threads) as workers:
            descent, _ = posed(kind, (48, 64), workers, epochs=0, **CONVEX)
            objectives.append(swept(descent, 200, every=20)[0])
    assert objectives[1] == pytest.approx(objectives[0], rel=1e-3)
