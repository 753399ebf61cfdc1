"""Ordinary kinds of picture on which stereo can go confidently wrong."""

import numpy as np
import pytest
from scipy import ndimage

from benchmarks.damage import DAMAGES
from flowkit import FilterFlow
from tests.classical.scenes import noise, photo

SHAPE, SHIFT = (192, 320), 7
RADIUS = np.hypot(*np.mgrid[-96:96, -160:160]) / 150


def views(scene, shift=SHIFT, shape=SHAPE):
    return [scene[: shape[0], start : start + shape[1]].copy() for start in (0, shift)]


def grey(name="astronaut"):
    return photo(name)[120:].mean(axis=2)


def grainy(pair, sigma, rng):
    return [view + rng.normal(0, sigma, view.shape) for view in pair]


def spots(rng, count, sigma):
    points = np.zeros((SHAPE[0], SHAPE[1] + SHIFT))
    points[tuple(rng.integers(points.shape, size=(count, 2)).T)] = rng.uniform(0.4, 1, count)
    return ndimage.gaussian_filter(points, sigma) * 2 * np.pi * sigma**2


def bright_stamp(rng):
    pair = [view.astype(np.uint16) for view in grainy(views(300 + grey()), 8, rng)]
    letters = noise((20, 90), sigma=1.5) > 0.55
    for view in pair:
        view[5:25, 5:95][letters] = 65535
    return pair


def no_data(rng):
    pair = views(grey().astype(np.float32))
    for view in pair:
        view[60:110, 100:160] = -3.4e38
    return pair


def nan_border(rng):
    left, right = views(grey())
    left[:12], left[:, -20:], right[-15:], right[:, :25] = (np.nan,) * 4
    return left, right


def dim_right_image(rng):
    left, right = views(200 + 20000 * spots(rng, 80, 3))
    return [rng.poisson(view).astype(np.uint16) for view in (left, right / 12)]


def hot_pixels(rng):
    pair = [rng.poisson(view).astype(np.uint16) for view in views(100 + 900 * spots(rng, 70, 1.6))]
    hot = tuple(rng.integers(SHAPE, size=(150, 2)).T)
    for view in pair:
        view[hot] = 30000
    return pair


def round_field(rng):
    light = (1 - 0.5 * RADIUS**2) * (RADIUS < 1)
    return grainy([light * view for view in views(150 + 20 * spots(rng, 150, 3))], 1, rng)


def fixed_grain(rng):
    pattern = rng.normal(0, 4, SHAPE)
    return grainy([view + pattern for view in views(grey())], 1, rng)


def repeats(pattern):
    def pair(rng):
        y, x = np.indices((4 * SHAPE[0], 4 * (SHAPE[1] + SHIFT))) / 4
        scene = pattern(x, y).reshape(SHAPE[0], 4, -1, 4).mean(axis=(1, 3))
        return grainy(views(40 + 180 * scene), 1, rng)

    return pair


def noise_on_a_blank(rng):
    scene = np.full((SHAPE[0], SHAPE[1] + SHIFT), 100.0)
    scene[60:130, 120:190] = grey()[:70, 180:250]
    return grainy(views(scene), 4, rng)


FAULTS = {
    **{make.__name__: make for make in (bright_stamp, no_data, nan_border, dim_right_image)},
    **{make.__name__: make for make in (hot_pixels, round_field, fixed_grain, noise_on_a_blank)},
    "graph_paper": repeats(lambda x, y: (x % 20 >= 1) & (y % 20 >= 1)),
    "fine_graph_paper": repeats(lambda x, y: (x % 12.3 >= 1) & (y % 12.3 >= 1)),
    "checkerboard": repeats(lambda x, y: (x // 17 + y // 17) % 2),
    "fence": repeats(lambda x, y: x % 11.5 > 4),
}


@pytest.mark.parametrize(("preset", "limit"), [("default", 0.7), ("fast", 1.5)])
@pytest.mark.parametrize("name", FAULTS)
def test_a_plain_shift_is_found(name, preset, limit):
    result = FilterFlow("stereo", preset, 1).estimate(*FAULTS[name](np.random.default_rng(0)))
    shown = RADIUS < 0.9 if name == "round_field" else np.s_[:, SHIFT:]
    assert np.abs(result.disparity - SHIFT)[shown].mean() < limit


def test_two_objects_on_a_noisy_blank_keep_their_own_disparities():
    pair = [np.full(SHAPE, 100.0) for _ in range(2)]
    for x, disparity in ((60, 7), (220, 11)):
        for side, view in enumerate(pair):
            view[70:120, x - side * disparity :][:, :50] = grey()[:50, x : x + 50]
    found = FilterFlow("stereo").estimate(*grainy(pair, 4, np.random.default_rng(0))).disparity
    medians = [np.median(found[70:120, x : x + 50]) for x in (60, 220)]
    np.testing.assert_allclose(medians, (7, 11), atol=0.3)


@pytest.mark.parametrize("name", DAMAGES)
def test_damaged_pairs(name):
    rng = np.random.default_rng(0)
    pair = [DAMAGES[name](view, rng) for view in views(photo()[120:])]
    assert np.abs(FilterFlow("stereo", threads=1).estimate(*pair).disparity - SHIFT).mean() < 1
