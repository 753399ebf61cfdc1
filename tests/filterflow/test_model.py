"""The public model: users' terms and constraints, the checker, and any start."""

from dataclasses import replace

import numpy as np
import pytest

from flowkit import FilterFlow, InputError, PaperSettings
from flowkit.filterflow.model import (
    AffineSmoothness,
    Data,
    Defocus,
    GlobalAffine,
    GroupNorm,
    Lighting,
    Model,
    Penalty,
    Prior,
    Smoothness,
    Variance,
    paper_model,
)
from tests.classical.scenes import errors, moved, noise, photo, shifted_pair
from tests.filterflow.reference import model_of

BASE = [Data(), Variance(), Smoothness()]
PAIR = shifted_pair(1.4, -0.7, (40, 56))
STILL = np.zeros((40, 56, 2))
NEAR = np.full((40, 56, 2), (1, -0.5))


def solved(*terms, constraints=(), pair=PAIR, init=NEAR, **options):
    return Model([*BASE, *terms], constraints, **options).estimate(*pair, init, threads=1)


def test_the_result_holds_flow_filters_objective_and_gap():
    result = solved()
    assert np.median(errors(result.flow, (1.4, -0.7))) < 0.08
    assert (result.objective, result.gap) == tuple(result.report["epochs"][-1].values())[2:]
    assert 0 < result.gap < result.objective < result.report["epochs"][0]["objective"]
    rebuilt = (result.filters() @ PAIR[1].reshape(-1, 3)).reshape(PAIR[0].shape)
    assert np.median(abs(rebuilt - PAIR[0])) < 2


@pytest.mark.parametrize("mode", ["flow", "affine"])
def test_the_preset_is_the_public_model(mode):
    pair, start = shifted_pair(1.4, -0.7, (64, 80)), np.full((64, 80, 2), (1.2, -0.5))
    ours = paper_model(mode).estimate(*pair, start, threads=1)
    preset = FilterFlow(mode, "paper", 1).estimate(*pair, start)
    # Affine mode first fits the guess with its own solver.
    np.testing.assert_allclose(ours.flow, preset.flow, atol=0.02 if mode == "affine" else 0)


def test_without_a_start_it_follows_a_long_motion():
    pair = shifted_pair(41.3, -17.6, (128, 160))
    for solver in (
        Model(BASE, epochs=4),
        FilterFlow(preset="paper", paper=PaperSettings(epochs=4)),
    ):
        flow = solver.estimate(*pair).flow
        assert np.median(errors(flow, (41.3, -17.6))) < 0.1


def test_windows_turn_with_a_turned_image():
    first = photo()[100:164, 180:244]
    matrix = np.array([[0, -1, 63], [1, 0, 0.0]])
    y, x = np.indices((64, 64))
    truth = np.dstack([63 - y - x, x - y])
    result = solved(pair=(first, moved(first, matrix)), init=np.add(truth, (0.5, -0.4)))
    assert np.median(errors(result.flow, truth)) < 0.03


def test_ignored_pixels_are_no_evidence():
    mask = np.zeros((40, 56), bool)
    mask[10:28, 15:40] = True
    stamp = (255 * noise((40, 56)))[..., None]
    pair = [np.where(mask[..., None], stamp, image) for image in PAIR]
    model, start = Model(BASE), NEAR
    fooled, wary = (model.estimate(*pair, start, ignore=m).flow[mask] for m in (None, mask))
    assert errors(wary, (1.4, -0.7)).mean() < 0.3 < 1 < errors(fooled, (1.4, -0.7)).mean()


@pytest.mark.parametrize("levels", [1, 2])
def test_a_users_term_decides_what_the_images_leave_open(levels):
    def downward(state):
        miss = (state.flow - (0, 2.5)) * (0, 1)
        return Penalty(miss**2, by_flow=2 * miss, flow_curvature=2)

    stripes = np.tile(noise((1, 60)), (40, 1))
    flow = solved(downward, pair=(stripes[:, 2:58], stripes[:, 1:57]), levels=levels).flow
    assert np.median(errors(flow, (1, 2.5))) < 0.1


def test_a_prior_pins_single_pixels():
    target = np.full((40, 56, 2), np.nan)
    target[20, 30] = 0.5, 0.5
    flow = solved(Prior(target, 1e4)).flow
    np.testing.assert_allclose(flow[20, 30], 0.5, atol=0.01)
    assert np.median(errors(flow, (1.4, -0.7))) < 0.08


def test_a_cost_on_taps_acts():
    def nothing_rightward(state):
        costs = 100.0 * (state.moves[..., 0] > 0.01)
        return Penalty(costs * state.filters, by_filters=costs)

    assert solved(nothing_rightward, resample=False).flow[..., 0].max() < 1e-3


@pytest.mark.parametrize("resample", [True, False])
def test_constraints_hold_from_a_start_that_breaks_them(resample):
    def bounded(x, y, u, v):
        return (u <= np.where(x < 28, 1, 2)) & (abs(v) <= 1)

    flow = solved(constraints=[bounded], init=np.add(STILL, (2.6, -3)), resample=resample).flow
    assert flow[:, :28, 0].max() <= 1.0001 and abs(flow[..., 1]).max() <= 1.0001
    if resample:
        assert np.median(errors(flow[:, 30:], (1.4, -0.7))) < 0.1


@pytest.mark.parametrize(
    ("constraint", "message"),
    [(lambda x, y, u, v: u + v, "<lambda> must give true"), (lambda x, y, u, v: u != u, "nowhere")],
)
def test_an_unusable_constraint_is_named(constraint, message):
    with pytest.raises(InputError, match=message):
        solved(constraints=[constraint])


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (1.0, "must return a Penalty"),
        (Penalty(np.nan), "value is not finite"),
        (Penalty("1"), "must hold real numbers"),
        (Penalty(1, by_flow=np.zeros((2, 40, 56))), r"\(2, 40, 56\), not \(40, 56, 2\)"),
        (Penalty(1, by_flow=np.zeros(2)), "has shape"),
        (Penalty(1, by_flow=STILL * np.nan), "by_flow is not finite"),
        (Penalty(1, by_misfit=-1), "by_misfit is negative"),
        (Penalty(1, flow_curvature=np.tile([[1, 3], [3, 1]], (40, 56, 1, 1))), "semi-definite"),
        (Penalty(1, by_blur=1), "no term brings blur"),
        (Penalty(1, gradient=1), "has no gradient"),
    ],
)
def test_a_faulty_term_is_named(result, message):
    def mine(state):
        return result

    with pytest.raises(InputError, match=f"^the term mine: .*{message}"):
        solved(mine)


def test_the_state_is_read_only():
    with pytest.raises(ValueError, match="read-only"):
        solved(lambda state: state.flow.fill(0))


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ([Data], {}),
        (Data(), {}),
        (BASE, {"window": 4}),
        ([AffineSmoothness(), GlobalAffine()], {}),
        ([Defocus()], {"levels": 2}),
        ([Lighting()], {"resample": False}),
    ],
)
def test_a_model_that_cannot_work_is_refused(terms, options):
    with pytest.raises(InputError):
        Model(terms, **options)


@pytest.mark.parametrize("kind", ["flow", "stereo", "affine", "general"])
@pytest.mark.parametrize("robust", [True, False])
def test_the_checker_passes_every_built_in_term(kind, robust):
    model, pair = model_of(kind, robust=robust, ascent=0.1), shifted_pair(0.4, 0, (12, 16))
    start = np.zeros((12, 16, 2))
    replace(model, terms=[*model.terms, GroupNorm(), Prior(start + 1)]).check(*pair, start)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (lambda f: {"by_flow": f, "flow_curvature": 2}, "slope"),
        (lambda f: {"by_flow": 2 * f[..., ::-1], "flow_curvature": 2}, "slope"),
        (lambda f: {"by_flow": 2 * f * (1, 0), "flow_curvature": 2}, "slope"),
        (lambda f: {}, "slope"),
        (lambda f: {"by_flow": 2 * f}, "curves upward"),
        (lambda f: {"by_flow": 2 * f, "flow_curvature": 1.5}, "curves upward"),
    ],
)
def test_the_checker_finds_wrong_derivatives(parts, message):
    def short(state):
        return Penalty(state.flow**2, **parts(state.flow))

    with pytest.raises(InputError, match=f"the term short: along flow, .*{message}"):
        Model([*BASE, short]).check(*PAIR, STILL)
