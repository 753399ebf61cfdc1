"""Flow on what real footage does to a pair, each with a motion that is known exactly."""

import io

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from flowkit import FilterFlow, NoMatchError
from flowkit.imageops.noise import blockiness, noise_sigma
from tests.classical.scenes import errors, moved, noise, photo, shifted_pair, square_over_ground

presets = pytest.mark.parametrize("preset", ["default", "fast"])
SHIFT = 6, -4
RIGHT = {"default": 0.7, "fast": 1.5}


def grainy(pair, sigma, seed=0):
    rng = np.random.default_rng(seed)
    return [np.uint8((one + rng.normal(0, sigma, one.shape)).round().clip(0, 255)) for one in pair]


def compressed(image, quality):
    Image.fromarray(image).save(stream := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(stream))


def specimen():
    return [one[..., 1].astype(np.uint16) + 100 for one in shifted_pair(*SHIFT, (200, 260))]


def stamped():
    first, second = specimen()
    first[10:24, 20:90:3] = second[10:24, 20:90:3] = 65535
    return first, second


def holed(mark):
    first, second = np.float32(specimen())
    first[60:120, 80:150] = second[:, :25] = second[170:] = mark
    return first, second


DAMAGES = {
    "stamp": stamped,
    "no data": lambda: holed(-3.4e38),
    "NaN": lambda: holed(np.nan),
    "dim second frame": lambda: [specimen()[0], specimen()[1] // 12],
    "noise": lambda: grainy(shifted_pair(*SHIFT, (200, 260)), 20),
    "JPEG": lambda: [compressed(one, 10) for one in shifted_pair(*SHIFT, (200, 260))],
}


@presets
@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_does_not_hide_a_shift(damage, preset):
    flow = FilterFlow(preset=preset).estimate(*DAMAGES[damage]()).flow
    assert errors(flow, SHIFT).mean() < RIGHT[preset]


@presets
@pytest.mark.parametrize(("degrees", "zoom"), [(20, 1), (90, 1), (-140, 1.3), (0, 0.5), (0, 2)])
def test_any_turn_and_zoom(degrees, zoom, preset):
    cos, sin = zoom * np.cos(np.radians(degrees)), zoom * np.sin(np.radians(degrees))
    linear, centre = np.array([[cos, -sin], [sin, cos]]), np.array([160, 130])
    first = photo("coffee")[70:330, 140:460]
    second = moved(photo("coffee"), np.c_[linear, centre - linear @ (300, 200)], (260, 320))
    points = np.dstack(np.indices((260, 320))[::-1])
    landed = (points - centre) @ linear.T + centre
    stays = ((landed >= 0) & (landed < (320, 260))).all(axis=2)
    flow = FilterFlow(preset=preset).estimate(first, second).flow
    assert errors(flow, landed - points)[stays].mean() < RIGHT[preset]


@presets
@pytest.mark.parametrize("period", [13, 17, 18, 24.5])
@pytest.mark.parametrize("shift", [(2, 1), (5, -3)])
@pytest.mark.parametrize("pattern", ["lines", "squares"])
def test_repeats_take_the_shortest_motion(pattern, shift, period, preset):
    def drawn(u, v):
        y, x = (np.indices((200, 280)) - np.array([v, u])[:, None, None]) / period
        marked = (x % 1 < 0.1) | (y % 1 < 0.1) if pattern == "lines" else (x // 1 + y // 1) % 2
        return ndimage.gaussian_filter(1.0 * marked, 0.6)

    flow = FilterFlow(preset=preset).estimate(drawn(0, 0), drawn(*shift)).flow
    assert errors(flow, shift).mean() < 0.7


def test_an_object_on_a_repeating_ground_keeps_its_own_motion():
    first, second = np.tile(noise((16, 16)), (2, 16, 20))
    first[100:150, 100:150] = second[100:150, 109:159] = noise((50, 50), 1)
    flow = FilterFlow().estimate(first, second).flow
    assert np.median(errors(flow, (9, 0))[104:146, 104:146]) < 0.1
    assert np.median(errors(flow, (0, 0))) < 0.1


@presets
@pytest.mark.parametrize("seed", range(3))
def test_noise_on_a_still_scene_is_no_motion(seed, preset):
    flow = FilterFlow(preset=preset).estimate(*grainy([photo("clock")] * 2, 6, seed)).flow
    assert errors(flow, (0, 0)).mean() < RIGHT[preset]


@presets
def test_noise_on_a_blank_is_no_motion_and_says_so(preset):
    pair = grainy(np.full((2, 150, 200), 128), 3)
    result = FilterFlow(preset=preset, confidence=True).estimate(*pair)
    assert not result.flow.any() and not result.confidence.any()


@presets
def test_an_ignored_overlay_is_no_evidence(preset):
    first, second = shifted_pair(*SHIFT)
    mask = np.zeros(first.shape[:2], bool)
    mask[50:110, 60:160] = True
    first[mask] = second[mask] = np.uint8(255 * noise((60, 100))).reshape(-1, 1)
    solver = FilterFlow(preset=preset)
    assert np.median(errors(solver.estimate(first, second).flow, (0, 0))[mask]) < 0.2
    assert errors(solver.estimate(first, second, ignore=mask).flow, SHIFT).mean() < 0.15


@pytest.mark.parametrize("mode", ["flow", "stereo"])
@pytest.mark.parametrize("missing", [False, True])
def test_flow_that_is_only_filled_in_has_no_confidence(mode, missing):
    first, second, *_ = square_over_ground(-12, -3)
    mask = np.zeros(first.shape, bool)
    mask[35:115, 80:175] = mask[130, 30] = True
    if missing:
        first[mask] = second[mask] = np.nan
    for result in FilterFlow(mode).estimate_both(first, second, ignore=None if missing else mask):
        assert result.confidence[40:110, 85:170].max() < 0.01
        assert result.confidence[125:140, 20:220].min() > 0.8


UNRELATED = {
    "two photos": lambda: (photo()[:200, :300], photo("coffee")[:200, :300]),
    "a black frame": lambda: (photo()[:200, :300], np.zeros((200, 300), np.uint8)),
    "random textures": lambda: np.random.default_rng(0).integers(0, 256, (2, 99, 130), np.uint8),
    "one logo and bars": lambda: [
        np.pad(
            np.maximum(
                one[:240, :400], np.pad(photo()[:24, :48] | 128, [(8, 208), (8, 344), (0, 0)])
            ),
            [(30, 30), (0, 0), (0, 0)],
        )
        for one in (photo("chelsea") // 2, photo("coffee") // 2)
    ],
}


@pytest.mark.parametrize("preset", ["default", "fast", "paper"])
@pytest.mark.parametrize("pair", UNRELATED)
def test_unrelated_images_are_refused(pair, preset):
    solver = FilterFlow(preset=preset)
    for call in (solver.estimate, solver.check_match):
        with pytest.raises(NoMatchError, match="nothing in common"):
            call(*UNRELATED[pair]())


@presets
def test_a_small_overlap_is_not_a_cut(preset):
    image = photo("coffee")
    flow = FilterFlow(preset=preset).estimate(image[:250, :330], image[130:380, 230:560]).flow
    assert np.median(errors(flow, (-230, -130))[135:, 235:]) < 0.3


@presets
def test_confidence_is_high_where_the_flow_is_right_and_low_where_nothing_shows_it(preset):
    first, second, u, covered = square_over_ground(24, -3)
    result = FilterFlow(preset=preset, confidence=True).estimate(first, second)
    chance, right = result.confidence, errors(result.flow, np.dstack([u, 0 * u])) < 1
    assert chance.shape == u.shape and chance.dtype == np.float32
    assert 0 <= chance.min() <= chance.max() <= 1
    assert right[chance > 0.9].mean() > 0.98 and (chance > 0.9).mean() > 0.5
    assert chance[covered].mean() < chance[~covered].mean() - 0.05
    assert chance[~right].mean() < chance[right].mean() - 0.1


@presets
def test_both_directions_from_one_search(preset):
    pair, solver = shifted_pair(7.5, -3), FilterFlow(preset=preset)
    forward, backward = solver.estimate_both(*pair)
    np.testing.assert_array_equal(forward.flow, solver.estimate(*pair).flow)
    assert errors(backward.flow, (-7.5, 3)).mean() < 0.2
    assert backward.occluded[:, :6].all() and forward.occluded[:, -6:].all()


@presets
def test_smoothness_trades_detail_for_calm(preset):
    y, x = np.indices((160, 200))
    ripple, image = 1.5 * np.sin(y / 6), noise((160, 200))
    rippled = ndimage.map_coordinates(image, [y, x - ripple], mode="nearest")
    still = grainy([np.uint8(100 + 60 * image)] * 2, 3)

    def misses(smoothness):
        solver = FilterFlow(preset=preset, smoothness=smoothness)
        detail = np.abs(solver.estimate(image, rippled).flow[..., 0] - ripple).mean()
        return detail, solver.estimate(*still).flow.std()

    (fine_detail, fine_noise), (smooth_detail, smooth_noise) = misses(0.3), misses(10)
    assert fine_detail < 0.6 * smooth_detail and smooth_noise < 0.6 * fine_noise


def test_grain_and_blocks_are_measured():
    def planes(image):
        return np.moveaxis(image, 2, 0) / np.float32(255)

    flat = np.random.default_rng(0).normal(0.5, 0.03, (1, 200, 300))
    assert noise_sigma(flat) == pytest.approx(0.03, rel=0.05)
    assert blockiness(planes(photo())) < 0.002 < 0.005 < blockiness(planes(compressed(photo(), 10)))


def test_round_things_do_not_hide_a_half_turn():
    image = photo("coins")[7:295]
    truth = np.dstack(np.indices(image.shape)[::-1]) * -2 + (383, 287)
    assert errors(FilterFlow().estimate(image, image[::-1, ::-1]).flow, truth).mean() < 0.1


def test_progress_of_both_directions_rises():
    seen = []
    FilterFlow(threads=2, on_progress=seen.append).estimate_both(*shifted_pair(3, 1))
    assert seen == sorted(seen) and seen[-1] == 1
