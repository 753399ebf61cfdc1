import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

from flowkit import InputError, read_flow, read_image
from flowkit.datasets.synthetic import PHOTOS, SceneSettings, affine_scene, flow_scene, stereo_scene

SMALL = SceneSettings(width=144, height=112, motion=9, objects=3)
MAKERS = [flow_scene, stereo_scene, affine_scene]
DATA = Path(__file__).parents[2] / "data"


def warped(image, flow):
    y, x = np.indices(flow.shape[:2])
    at = [y + flow[..., 1], x + flow[..., 0]]
    planes = np.moveaxis(image.astype(float), 2, 0)
    return np.dstack([ndimage.map_coordinates(plane, at, mode="nearest") for plane in planes])


def clear_of_edges(scene):
    """Visible pixels whose filter footprint lies on one layer in both frames."""
    bends = np.abs(ndimage.laplace(scene.flow, axes=(0, 1))).max(axis=2) > 1e-3
    return ~ndimage.binary_dilation(bends | scene.occluded, iterations=3)


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("seed", range(4))
def test_warping_by_the_truth_reproduces_the_first_frame(make, seed):
    scene = make(seed, SMALL)
    clear = clear_of_edges(scene)
    assert clear.mean() > 0.4
    assert np.abs(warped(scene.second, scene.flow) - scene.first)[clear].mean() < 1
    assert np.linalg.norm(scene.flow, axis=2).max() <= SMALL.motion + 1e-3


@pytest.mark.parametrize("make", MAKERS)
def test_no_sub_pixel_offset_fits_better_than_the_truth(make):
    scene = make(5, replace(SMALL, photos=("gravel",), procedural=0))
    clear = clear_of_edges(scene)

    def misfit(offset):
        return np.square(warped(scene.second, scene.flow + offset) - scene.first)[clear].mean()

    offsets = 0.02 * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])
    assert misfit(0) < min(map(misfit, offsets))


def test_occluded_pixels_are_the_ones_that_do_not_match():
    scene = flow_scene(1, replace(SMALL, motion=25, procedural=1))
    wrong = np.abs(warped(scene.second, scene.flow) - scene.first).max(axis=2) > 12
    assert scene.occluded.mean() > 0.05
    assert wrong[scene.occluded].mean() > 0.8
    assert wrong[~scene.occluded].mean() < 0.04


@pytest.mark.parametrize("seed", range(3))
def test_the_brightness_change_explains_shadows_and_exposure(seed):
    scene = flow_scene(seed, replace(SMALL, shadows=2, exposure=0.7))
    clear = clear_of_edges(scene)
    change = (warped(scene.second, scene.flow) - scene.first)[clear]
    assert np.abs(change).mean() > 4
    assert np.abs(change - 255 * scene.brightness_change[clear]).mean() < 1
    np.testing.assert_array_equal(scene.flow, flow_scene(seed, SMALL).flow)


def test_stereo_is_rectified_with_positive_disparity():
    scene = stereo_scene(2, SMALL)
    assert not scene.flow[..., 1].any()
    np.testing.assert_array_equal(scene.disparity, -scene.flow[..., 0])
    assert scene.disparity.min() > 0


def test_the_affine_matrix_gives_the_flow():
    scene = affine_scene(2, SMALL)
    y, x = np.indices(scene.occluded.shape)
    positions = np.dstack([x, y, np.ones_like(x)])
    np.testing.assert_allclose(
        positions @ scene.affine.T - positions[..., :2], scene.flow, atol=1e-4
    )


@pytest.mark.parametrize("make", MAKERS)
def test_seeds_reproduce(make):
    settings = replace(SMALL, shadows=1)
    once, again, other = make((1, 2), settings), make((1, 2), settings), make((1, 3), settings)
    for name in ("first", "second", "flow", "occluded", "brightness_change"):
        np.testing.assert_array_equal(getattr(once, name), getattr(again, name))
    assert not np.array_equal(once.first, other.first)


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("photo", PHOTOS)
def test_every_photo_loads_and_extreme_settings_work(make, photo):
    settings = SceneSettings(width=8, height=40, motion=40, procedural=0.2, photos=(photo,))
    scene = make(len(photo), settings)
    assert scene.first.shape == scene.second.shape == (40, 8, 3)
    assert scene.flow.dtype == np.float32 and np.isfinite(scene.flow).all()


@pytest.mark.parametrize(
    "bad",
    [{"width": 4}, {"motion": -1}, {"motion": 1e6}, {"procedural": 2}, {"photos": ("motorcycle",)}],
)
def test_bad_settings_are_refused(bad):
    with pytest.raises(InputError):
        SceneSettings(**bad)


def test_the_generator_loads_nothing_heavy():
    code = (
        "import sys; from flowkit.datasets.synthetic import *; flow_scene(0, SceneSettings());"
        "sys.exit(bool({'scipy', 'torch', 'numba'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_script_remakes_the_committed_samples(tmp_path):
    runpy.run_path(DATA / "make_samples.py")["make_samples"](tmp_path)
    for name in ("flow/frame11.png", "shadows/frame11.png", "stereo/right.png", "affine/first.png"):
        made, kept = read_image(tmp_path / name), read_image(DATA / "samples" / name)
        assert np.abs(made.astype(int) - kept).mean() < 0.1
    made, kept = (read_flow(root / "flow/flow10.flo") for root in (tmp_path, DATA / "samples"))
    assert np.abs(made - kept).mean() < 1e-3


VARIED = replace(SMALL, motion=30, objects=8, varied=True)


@pytest.mark.parametrize("travel", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_varied_scenes_keep_exact_truth(seed, travel):
    scene = flow_scene(seed, replace(VARIED, travel=travel, photos=("gravel",), procedural=0))
    steps = np.abs(ndimage.laplace(scene.flow, axes=(0, 1))).max(axis=2) > 0.05
    clear = ~ndimage.binary_dilation(steps | scene.occluded, iterations=4)

    def misfit(offset):
        return np.square(warped(scene.second, scene.flow + offset) - scene.first)[clear].mean()

    assert misfit(0) < min(map(misfit, 0.6 * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])))
    assert np.linalg.norm(scene.flow, axis=2).max() <= VARIED.motion


@pytest.mark.parametrize("travel", [False, True])
def test_varied_scenes_reproduce_and_survive_extreme_settings(travel):
    settings = replace(VARIED, travel=travel, width=8, height=40, motion=40, shadows=2, exposure=1)
    for seed in range(10):
        once, again = flow_scene(seed, settings), flow_scene(seed, settings)
        np.testing.assert_array_equal(once.second, again.second)
        assert not flow_scene(seed, replace(settings, motion=0)).flow.round(4).any()
