import numpy as np
import pytest
import tifffile

from benchmarks.hard_stacks import Stack, hard_stack, worst_error
from flowkit.alignment.run import align
from tests.alignment.scenes import DRIFT, distance, drifting, rigid, view


def found(frames, **options):
    return align(frames, **{"to": "first", "threads": 1, **options})


def behind_a_pattern(count):
    """Noisy frames with a pattern on the sensor that is bolder than the scene, and the truth."""
    rng = np.random.default_rng(0)
    truth = np.array([rigid(0, 7 * at, 2 * np.sin(6 * at)) for at in np.linspace(0, 1, count)])
    frames = np.array([view(matrix) for matrix in truth])
    pattern = view(np.eye(3), seed=9) * 2 + rng.normal(0, 0.3, frames.shape[1:])
    return frames + pattern + rng.normal(0, 0.01, frames.shape), truth


@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        ("offsets", 3),
        ("dust", 9),
        ("fringes", 2),
        ("overlay", 6),
        ("hot pixels", 4),
        ("lattice", 0),
        ("dark start", 0),
        ("soft start", 0),
        ("still", 6),
        ("object", 7),
        ("crossing", 22),
        ("changing", 9),
        ("scroll", 3),
        ("scroll", 10),
    ],
)
def test_each_kind_ends_within_half_a_pixel(kind, seed):
    stack = hard_stack(kind, seed)
    assert worst_error(found(stack.frames).transforms.matrices, stack) < 0.5


def test_a_crossing_object_starts_no_search_for_a_pattern(monkeypatch):
    monkeypatch.delattr("flowkit.alignment.registration.second_layer")
    stack = hard_stack("crossing", 22)
    assert worst_error(found(stack.frames).transforms.matrices, stack) < 0.1


@pytest.mark.parametrize("to", ["first", "mean", "file"])
def test_frames_outside_the_sample_lose_the_pattern_too(to):
    frames, truth = behind_a_pattern(24)
    aligned = found(frames, to=view(np.eye(3)) if to == "file" else to)
    assert distance(aligned.transforms.matrices, truth) < 0.2


def test_the_pattern_stays_in_the_output_on_any_threads_and_in_any_units():
    frames, truth = behind_a_pattern(12)
    one, three = found(frames), found(frames, threads=3)
    tiny = found(frames * 1e-12).transforms.matrices
    assert distance(tiny, one.transforms.matrices) < 0.01
    assert distance(one.transforms.matrices, truth) < 0.2
    np.testing.assert_array_equal(one.frames, three.frames)
    np.testing.assert_array_equal(one.frames, align(frames, apply=one.transforms).frames)
    np.testing.assert_array_equal(one.frames[0], frames[0])


def test_a_dim_first_frame_is_no_reference_but_sets_the_position():
    light = drifting(3000, float) * np.array([0.1, 1, 1, 1, 1])[:, None, None]
    matrices = found(np.random.default_rng(0).poisson(light)).transforms.matrices
    assert distance(matrices, DRIFT) < 0.4
    assert (
        distance(matrices[1:] @ np.linalg.inv(matrices[1]), DRIFT[1:] @ np.linalg.inv(DRIFT[1]))
        < 0.06
    )


def test_a_title_does_not_become_the_reference():
    frames = drifting()
    frames[0] = drifting(seed=4)[0]
    aligned = found(frames)
    assert aligned.transforms.unaligned == [0]
    assert worst_error(aligned.transforms.matrices, Stack(frames, [DRIFT], good=1)) < 0.05


def test_a_focus_stack_breathes():
    stack = hard_stack("focus", 11)
    aligned = found(stack.frames)
    assert aligned.settings["motion"] == "similarity"
    assert worst_error(aligned.transforms.matrices, stack, neighbours=True) < 1.5


@pytest.mark.parametrize(
    ("motion", "step"),
    [
        ("translation", rigid(0, 1.3, -0.7)),
        ("rigid", rigid(0.4, 1.3, -0.7)),
        ("similarity", np.diag([1.01, 1.01, 1])),
        ("affine", np.diag([1.01, 0.99, 1])),
    ],
)
def test_the_simplest_motion_that_fits_is_chosen_and_named(cli, motion, step):
    truth = [np.linalg.matrix_power(step, t) for t in range(5)]
    light = np.array([3000 * view(matrix) for matrix in truth])
    tifffile.imwrite("a.tif", np.random.default_rng(0).poisson(light).astype(np.uint16))
    assert f"Chose --motion {motion}" in cli("align", "a.tif", "--transforms", "t.json").out
    assert distance(align("a.tif").transforms.matrices, truth) < 0.15
    given = align("a.tif", motion="translation")
    assert given.settings["motion"] == "translation"
    np.testing.assert_allclose(given.transforms.matrices[:, :2, :2], [np.eye(2)] * 5, atol=1e-12)


@pytest.mark.parametrize("shape", [(1, 40, 40), (2, 8, 8), (6, 8, 300), (20, 9, 9)])
@pytest.mark.parametrize("blank", [True, False])
def test_identical_frames_stay_as_they_are(shape, blank):
    frames = np.tile(np.random.default_rng(0).random(shape[1:]) * (not blank), (shape[0], 1, 1))
    np.testing.assert_array_equal(found(frames).frames, frames)
