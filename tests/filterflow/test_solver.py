import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from flowkit.core.errors import InputError
from flowkit.datasets.synthetic import SceneSettings, affine_scene, flow_scene, stereo_scene
from flowkit.filterflow.model import paper_model
from flowkit.filterflow.model.levels import Images
from flowkit.filterflow.model.lucas_kanade import lucas_kanade
from flowkit.filterflow.model.settings import PRINTED, PaperSettings
from flowkit.filterflow.model.smoothing import local_jacobian, plain_median
from flowkit.filterflow.model.solver import solve
from flowkit.imageops.splines import Spline
from flowkit.imageops.workers import Workers

SCENES = {"flow": flow_scene, "stereo": stereo_scene, "affine": affine_scene}
DEFAULTS = PaperSettings()
QUICK = PaperSettings(epochs=6, recentre=4)
every_mode = pytest.mark.parametrize("mode", list(SCENES))


def solved(first, second, mode, settings=DEFAULTS, start=None, threads=1, progress=abs):
    first, second = np.ascontiguousarray(first), np.ascontiguousarray(second)
    with Workers(threads) as workers:
        if start is None:
            start = lucas_kanade(first, second, workers, along_rows=mode == "stereo")
            settings = replace(settings, levels=settings.levels or 16)
        return solve(paper_model(mode, settings), Images(first, second), start, workers, progress)


def scene(mode, width=96, height=72):
    drawn = SCENES[mode](1, SceneSettings(width=width, height=height, motion=5, objects=2))
    first, second = (np.moveaxis(np.float32(i / 255), 2, 0) for i in (drawn.first, drawn.second))
    return first, second, np.moveaxis(drawn.flow, 2, 0)


def texture(height, width, sigma=1.5):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).random((height, width)), sigma)
    return np.float32((noise - noise.min()) / np.ptp(noise))[None]


def epe(flow, truth):
    return np.hypot(*(flow - truth)).mean()


def flow_of(matrix, shape):
    y, x = np.indices(shape)
    return np.float32(np.einsum("ij,jhw->ihw", matrix, [x, y, x * 0 + 1]) - [x, y])


@pytest.mark.parametrize(("mode", "most"), [("flow", 0.5), ("stereo", 0.2), ("affine", 0.02)])
def test_improves_on_its_start_and_its_filters_rebuild_the_first_image(mode, most):
    first, second, truth = scene(mode)
    solution = solved(first, second, mode)
    pair = np.ascontiguousarray([first, second])
    start = lucas_kanade(*pair, Workers(1), along_rows=mode == "stereo")
    assert solution.flow.dtype == np.float32
    assert epe(solution.flow, truth) < min(most, 0.85 * epe(start, truth))
    assert (solution.affine is not None) == (mode == "affine")
    assert solution.flow[1].any() == (mode != "stereo")

    matrix = solution.filters()
    assert matrix.format == "csr" and matrix.min() >= 0
    np.testing.assert_allclose(matrix.sum(axis=1), 1, atol=1e-5)
    error = np.abs(matrix @ second[1].ravel() - first[1].ravel()).mean()
    assert error < 0.35 * np.abs(second[1] - first[1]).mean()
    y, x = np.indices(truth.shape[1:]).reshape(2, -1)
    centroids = np.reshape([matrix @ x - x, matrix @ y - y], truth.shape)
    assert np.median(np.hypot(*(centroids - solution.flow))) < 0.1


@pytest.mark.parametrize(("degrees", "zoom"), [(25, 1), (100, 0.5), (-160, 2)])
def test_affine_refines_any_turn_and_zoom_between_sizes(degrees, zoom):
    world, shape, side = texture(200, 200, 2), (70, 90), int(84 * zoom)
    cos, sin = zoom * np.cos(np.radians(degrees)), zoom * np.sin(np.radians(degrees))
    linear = np.array([[cos, 0.03 - sin], [sin, cos]])
    truth = np.column_stack([linear, side / 2 - linear @ (45, 35)])
    y, x = np.indices((side, side))
    back_x, back_y = np.einsum("ij,jhw->ihw", np.linalg.inv(linear), [x, y] - truth[:, 2:, None])
    first = world[:, 60:130, 50:140]
    second = ndimage.map_coordinates(world[0], [back_y + 60, back_x + 50])[None].clip(0, 1) ** 1.4
    start = flow_of(truth + zoom * np.array([[0.004, 0, 0.4], [0, -0.004, -0.3]]), shape)

    solution = solved(first, second, "affine", start=start)
    assert epe(solution.flow, flow_of(truth, shape)) < 0.05
    np.testing.assert_allclose(solution.affine[:, :2], linear, atol=1e-3)
    np.testing.assert_allclose(solution.flow, flow_of(solution.affine, shape), atol=1e-4)
    rebuilt = (solution.filters() @ second.ravel()).reshape(shape) ** (1 / 1.4)
    assert np.median(np.abs(rebuilt - first[0])) < 0.03


def test_a_moving_foreground_does_not_pull_a_good_affine_start():
    second = texture(72, 96)
    first = second.copy()
    first[:, 15:55, 10:55] = second[:, 17:57, 12:57]
    start = np.full((2, 72, 96), 0.2, np.float32)
    assert epe(solved(first, second, "affine", start=start).flow, 0) < 0.1


def test_affine_takes_two_sizes_and_a_rough_start():
    world = texture(120, 140)
    solution = solved(world[:, 3:100, 2:110], world, "affine", start=np.zeros((2, 97, 108)))
    np.testing.assert_allclose(solution.affine, [[1, 0, 2], [0, 1, 3]], atol=0.02)


def test_a_given_start_keeps_a_small_fast_object():
    first = texture(64, 96)
    second, start = first.copy(), np.zeros((2, 64, 96), np.float32)
    second[:, 24:38, 60:74], start[0, 24:38, 20:34] = first[:, 24:38, 20:34], 40
    second[:, 24:38, 20:34] = first[:, :14, :14]
    solution = solved(first, second, "flow", start=start + 0.2)
    assert epe(solution.flow[:, 27:35, 23:31], start[:, 27:35, 23:31]) < 0.1


def test_a_rough_start_gets_a_pyramid_and_a_good_one_does_not():
    first = texture(96, 128)
    second, truth = np.roll(first, (-4, 6), (1, 2)), np.full((2, 96, 128), [[[6.0]], [[-4]]])
    rough, good = (solved(first, second, "flow", start=start) for start in (0 * truth, truth))
    assert rough.history[0]["level"] > 0 == good.history[0]["level"]
    assert np.median(np.hypot(*(rough.flow - truth))) < 0.05


@every_mode
@pytest.mark.parametrize(
    "image", [texture(8, 8), texture(9, 70), texture(40, 33), np.full((3, 8, 13), 0.5, np.float32)]
)
def test_identical_images_do_not_move(mode, image):
    assert np.abs(solved(image, image, mode).flow).max() < 1e-3


@every_mode
@pytest.mark.parametrize(
    "settings",
    [
        replace(PRINTED, epochs=3),
        replace(PRINTED, epochs=3, kappa=0),
        replace(QUICK, group_norm=0, variance=0, coupling=0, smoothness=0, ascent=0, median=1),
        replace(QUICK, group_norm=1e6, variance=1e6, coupling=1e6, smoothness=1e6, median=15),
    ],
)
def test_extreme_settings_stay_finite(mode, settings):
    solution = solved(*scene(mode, 17, 8)[:2], mode, settings)
    assert np.isfinite(solution.flow).all()
    json.dumps(solution.history, allow_nan=False)
    np.testing.assert_allclose(solution.filters().sum(axis=1), 1, atol=1e-5)


@every_mode
def test_one_thread_repeats_itself_and_several_agree(mode):
    pair = scene(mode)[:2]
    one, again, several = (solved(*pair, mode, QUICK, threads=threads) for threads in (1, 1, 3))
    np.testing.assert_array_equal(one.flow, again.flow)
    assert one.history == again.history
    assert several.history[-1]["objective"] == pytest.approx(one.history[-1]["objective"], rel=0.03)
    assert not np.array_equal(one.flow, solved(*pair, mode, replace(QUICK, seed=1)).flow)


def test_reports_every_epoch():
    fractions = []
    solution = solved(
        *scene("flow")[:2], "flow", replace(QUICK, levels=2), None, 1, fractions.append
    )
    steps = [(entry["level"], entry["epoch"]) for entry in solution.history]
    assert steps == [(level, epoch) for level in (1, 0) for epoch in range(1, 7)]
    assert all(entry["objective"] > 0 and entry["gap"] > 0 for entry in solution.history)
    np.testing.assert_allclose(np.diff([0, *fractions]), np.repeat([0.2 / 6, 0.8 / 6], 6))


def test_unusable_starts():
    image, far = texture(16, 16), np.full((2, 16, 16), 1e12, np.float32)
    assert np.isfinite(solved(image, image, "flow", QUICK, far).flow).all()
    with pytest.raises(InputError, match="do not overlap"):
        solved(image, image, "affine", QUICK, far)


@pytest.mark.parametrize(("along_rows", "shift"), [(False, (5.3, -2.6)), (True, (-7.4, 0))])
def test_lucas_kanade_finds_a_shift_under_a_change_of_exposure(along_rows, shift):
    first = texture(80, 100, 2)
    second = 0.6 * ndimage.shift(first, (0, *shift[::-1]), mode="reflect")
    flow = lucas_kanade(first, second, Workers(1), along_rows=along_rows)
    assert epe(flow[:, 12:-12, 12:-12], np.reshape(shift, (2, 1, 1))) < 0.1


def test_the_median_does_not_depend_on_its_strips():
    flow = np.random.default_rng(0).random((2, 53, 20), np.float32)
    padded = np.pad(flow, ((0, 0), (2, 2), (2, 2)), "edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (5, 5), (1, 2))
    with Workers(3) as workers:
        ours = plain_median(flow, 5, workers)
    np.testing.assert_allclose(ours, np.median(windows, (3, 4)), atol=0.01)


def test_splines_match_scipy():
    rng, image = np.random.default_rng(0), texture(21, 30, 0.5)
    flow = rng.uniform(-3, 3, (2, 17, 25)).astype(np.float32)
    points = (np.indices((17, 25)) + flow[::-1]).clip(0, [[[20]], [[29]]])
    expected = ndimage.map_coordinates(image[0], points, order=5, mode="mirror")
    np.testing.assert_allclose(Spline(image, Workers(1)).warp(flow)[0], expected, atol=1e-3)


def test_slopes_do_not_leak_from_a_motion_boundary():
    flow = flow_of([[0.2, -0.9, 5], [0.8, 0.1, 0]], (64, 80))
    flow[:, 20:40, 30:55] += 7
    errors = local_jacobian(flow, Workers(1)).jacobian - np.reshape(
        [-0.8, -0.9, 0.8, -0.9], (4, 1, 1)
    )
    assert abs(errors[:, 6:-6, 6:-6]).max() < 0.03
