"""The chooser's kernels, against NumPy and known values."""

import numpy as np
import pytest
import torch

from flowkit.fusion.candidates import completed, with_derived
from flowkit.fusion.chooser import Chooser
from flowkit.fusion.cues import Candidates, cell_means, measured
from flowkit.imageops.workers import Workers
from tests.nets.examples import scene

SHAPE = (37, 50)


@pytest.fixture(scope="module")
def workers():
    with Workers(1) as one:
        yield one


def constant(*values):
    return np.float32(values)[:, None, None] * np.ones(SHAPE, np.float32)


def shifted(*flows):
    """A pair that moves by (3, −2), with these candidates and its true backward flow."""
    planes = np.moveaxis(scene().first, 2, 0).astype(np.float32)
    first, second = planes[:, 5:42, 5:55].copy(), planes[:, 7:44, 2:52].copy()
    return Candidates(first, second, np.array(flows), constant(1, 1), constant(-3, 2, 1))


def test_cell_means_repeat_the_edge(workers):
    planes = np.random.default_rng(0).random((2, *SHAPE), np.float32)
    padded = np.pad(planes, ((0, 0), (0, 3), (0, 2)), "edge")
    expected = padded.reshape(2, 10, 4, 13, 4).mean(axis=(2, 4))
    np.testing.assert_allclose(cell_means(planes, workers), expected, rtol=1e-5)


def test_the_true_flow_has_the_least_residual_and_no_miss(workers):
    given = shifted(constant(0, 0), constant(3, -2), constant(1e5, -1e5))
    cues = measured(given, constant(1), workers)
    wrong, right, gone = cues.pixels[:, :, 8:-8, 8:-8].mean(axis=(2, 3))
    assert (right[:2] < wrong[:2] / 3).all()
    root = (np.array([0, 13**0.5]) + 0.04) ** 0.25 - 0.45
    np.testing.assert_allclose([right[2:4], wrong[2:4]], [root, root[::-1]], atol=1e-5)
    np.testing.assert_allclose(gone[:2], 0.5)
    assert all(np.isfinite(planes).all() for planes in cues)


def test_a_fill_extends_a_slope_across_what_is_in_doubt(workers):
    ramp = constant(3, -2)
    ramp[0] += 0.05 * np.arange(SHAPE[1])
    given = shifted(ramp.copy())
    given.flows[0, :, :, 28:], given.confidences[:, :, 28:] = 40, 0
    given, covered = with_derived(given, workers)
    _, inverse, _, _, rightward, _ = given.flows
    np.testing.assert_allclose(rightward[:, 8:30, 28:44], ramp[:, 8:30, 28:44], atol=0.15)
    np.testing.assert_array_equal(inverse, constant(3, -2))
    assert covered[0, 2:, :47].all() and not covered[0, :2].any() and not covered[0, :, 48:].any()


def test_unknown_pixels_take_a_close_vector_or_else_the_best(workers):
    guess = constant(np.nan, np.nan)
    guess[:, 10, 10] = 1, 2
    whole = completed(guess, constant(7, 8), workers)
    np.testing.assert_allclose([whole[:, 12, 12], whole[:, 18, 18]], [(1, 2), (7, 8)], rtol=1e-5)


def test_neither_the_order_of_candidates_nor_the_threads_matter():
    torch.manual_seed(0)
    chooser, flows = Chooser(), [constant(u, -2) for u in (2, 3, 9)]

    def scores(threads, order):
        given = shifted(*(flows[k] for k in order))
        with Workers(threads) as workers:
            cues = measured(given, constant(1), workers)
        return chooser(*map(torch.from_numpy, cues[1:]))[0][0, list(order)]

    torch.testing.assert_close(scores(1, (0, 1, 2)), scores(2, (0, 2, 1)))
