import numpy as np
import pytest

from benchmarks.warps import WarpedPair, about_centre, drifting_stack, mean_distance
from flowkit.classical.affine.registration import Reference
from flowkit.core.errors import NoMatchError
from tests.classical.scenes import moved, noise, photo


def error(matrix, truth, frame):
    return mean_distance(matrix, WarpedPair("", frame, frame, truth))


def registration_errors(stack, workers, ignore=None):
    (first, matrix), *others = stack
    reference, errors = Reference(first, workers, ignore), []
    for frame, truth in others:
        matrix = reference.register(frame, "rigid", matrix).matrix
        errors.append(error(matrix, truth, frame))
    return errors


@pytest.mark.parametrize("specimen", ["beads", "cells", "immunohistochemistry"])
def test_a_noisy_bleaching_stack_is_registered_to_a_fiftieth_of_a_pixel(specimen, workers):
    assert np.mean(registration_errors(drifting_stack(specimen, 8, seed=3), workers)) < 0.02


@pytest.mark.parametrize("fault", ["hot pixels", "stamp", "rim", "missing", "ignored"])
def test_a_slow_drift_is_followed_past_what_stays_in_place(fault, workers):
    stack, rng = list(drifting_stack("cells", 40, 1000))[:12], np.random.default_rng(0)
    y, x = np.indices((256, 256))
    mask, value = {
        "hot pixels": (rng.random(x.shape) < 0.003, rng.uniform(1500, 60000, x.shape)),
        "stamp": ((y < 24) & (x < 120) & (noise(x.shape) > 0.5), 65535),
        "rim": (np.hypot(x - 128, y - 128) > 120, 100),
        "missing": ((x < 40) | (np.hypot(x - 90, y - 99) < 30), np.nan),
        "ignored": (x > 130, 3000 * noise(x.shape)),
    }[fault]
    stack = [(np.where(mask, value, frame), truth) for frame, truth in stack]
    assert max(registration_errors(stack, workers, mask if fault == "ignored" else None)) < 0.1


def test_a_wrong_start_is_abandoned_and_a_foreign_frame_refused(workers):
    first = photo()[100:340, 100:400]
    reference, truth = Reference(first, workers), about_centre(first.shape, 50, 1, (9, 4))
    found = reference.register(moved(first, truth[:2]), "rigid", np.eye(3))
    assert error(found.matrix, truth, first) < 0.05
    for frame in (photo("coffee")[:240, :300], first * 0, first * np.nan):
        with pytest.raises(NoMatchError):
            reference.register(frame, "rigid", np.eye(3))


@pytest.mark.parametrize("shape", [(8, 8), (8, 400), (500, 9), (17, 33), (20, 5000)])
def test_slivers_are_aligned_or_refused(shape, workers):
    image = noise((shape[0], shape[1] + 1))
    first, second = image[:, 1:], image[:, :-1]
    try:
        found = Reference(first, workers).register(second, "translation", np.eye(3)).matrix
    except NoMatchError:
        assert min(shape) < 20
    else:
        np.testing.assert_allclose(found[:2, 2], (1, 0), atol=0.1)
