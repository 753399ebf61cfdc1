"""Stereo's kernels, beside plain versions of their equations."""

import numpy as np
import pytest
from scipy import ndimage

from flowkit.classical.stereo import sgm
from flowkit.classical.stereo.census import ALIKE, GROUP, NARROW, SLOPE, census
from flowkit.classical.stereo.consistency import drop_speckles
from flowkit.classical.stereo.search import Candidates
from flowkit.imageops.median import weighted_median
from tests.classical.scenes import noise


def plain_costs(own, other, offsets):
    own, other = (codes[..., GROUP:-GROUP] for codes in (own, other))
    columns = np.arange(own.shape[2])[:, None] + offsets
    own, other = own[..., None], other[:, :, columns.clip(0, own.shape[2] - 1)]
    costs = np.bitwise_count((own[:NARROW] ^ other[:NARROW]) & own[ALIKE:]).sum(axis=0, dtype=int)
    costs += np.bitwise_count(own[NARROW] ^ other[NARROW])
    costs += np.minimum(np.abs(own[SLOPE].astype(int) - other[SLOPE]), 5)
    unseen = 3 + np.bitwise_count(own[ALIKE:]).sum(axis=0, dtype=int) * 3 // 8
    return np.where((columns < 0) | (columns >= own.shape[2]), unseen, costs)


def plain_totals(costs, guide, disparities):
    """Semi-global matching along four directions, from its recurrence."""
    totals, steps = np.zeros_like(costs), np.abs(disparities[:, None] - disparities)
    for turn in range(4):
        turned, total = np.rot90(costs, turn), np.rot90(totals, turn)
        edges = np.abs(np.diff(np.rot90(guide[0], turn), axis=0))
        jumps = 16 + (90 - 16) / (1 + (edges / 0.02) ** 2)
        path = turned[0]
        total[0] += path
        for row, p2 in enumerate(jumps.astype(int)[..., None, None], 1):
            change = np.where(steps > 1, p2, steps * (14 if turn % 2 else 5))
            path = turned[row] + (path[:, None] + change).min(axis=2) - path.min(axis=1)[:, None]
            total[row] += path
    return totals


@pytest.mark.parametrize("is_left", [True, False])
@pytest.mark.parametrize(
    ("starts", "most"), [([0], 9), ([-5], 58), ([-20, 44], 70), ([-70, 3], 66)]
)
def test_semi_global_matching(starts, most, is_left, workers):
    images = noise((1, 21, 83), 1), noise((1, 21, 83), 2)
    own, other = (census(image, 0.5, None, workers) for image in images)
    disparities = np.add.outer(starts, np.arange(GROUP)).ravel()
    allowed = disparities <= most
    candidates = Candidates(disparities, allowed, allowed)
    arguments = own, other, images[0], lambda *_: candidates, is_left, workers
    found, margin, _ = sgm.match_view(*arguments, threads=1, rated=True)
    costs = plain_costs(own, other, disparities[allowed] * (-1 if is_left else 1))
    totals = plain_totals(costs, images[0], disparities[allowed])
    assert np.abs(found - disparities[totals.argmin(axis=2)]).max() <= 0.5
    apart = np.abs(np.arange(allowed.sum()) - totals.argmin(axis=2)[..., None]) > 1
    margins = totals.min(axis=2, where=apart, initial=9999) - totals.min(axis=2)
    np.testing.assert_array_equal(margin, margins)


def test_speckles_are_small_connected_patches():
    kept = noise((60, 90), sigma=1.5) > 0.5
    labels, _ = ndimage.label(kept)
    expected = kept & (np.bincount(labels.ravel())[labels] >= 80)
    drop_speckles(np.zeros((60, 90), np.float32), kept, 80)
    np.testing.assert_array_equal(kept, expected)


def test_a_vote_keeps_a_slanted_plane_and_moves_its_edge_to_the_images(workers):
    y, x = np.indices((20, 45), np.float32)
    plane, slopes = 0.3 * y + 0.1 * x, np.float32([0.1 + 0 * x, 0.3 + 0 * x])
    stepped, guide = (plane + 9 * np.float32(x >= 19))[None], np.float32(x >= 20)[None]
    found, share, _ = weighted_median(stepped, slopes, guide, 1 + 0 * x, 3, 1, workers, 1.5)
    np.testing.assert_allclose(found[3:-3, 3:-3], (plane + 9 * guide[0])[3:-3, 3:-3], atol=1e-4)
    np.testing.assert_allclose(share[10, [10, 19, 30]], [1, 0.75, 1], atol=1e-3)
