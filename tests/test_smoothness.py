"""`smoothness` and `refine`, through the library and the command."""

import numpy as np
import pytest

from flowkit import FilterFlow, read_flow
from tests.classical.scenes import shifted_pair
from tests.helpers import save

ROUGH = np.full((160, 224, 2), (7, -1.5), np.float32)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_smoothness_is_the_same_in_python_and_in_the_command(cli, tmp_path, preset):
    pair = [image[:48, :64] for image in shifted_pair(1.3, 0.4)]
    paths = [save(tmp_path / f"{index}.png", image) for index, image in enumerate(pair)]
    cli("filterflow", *paths, "--preset", preset, "--smoothness=9", "--threads=1", "-o", "a.flo")
    given, usual = (FilterFlow("flow", preset, 1, smoothness=x).estimate(*pair) for x in (9, None))
    assert np.array_equal(read_flow("a.flo"), given.flow)
    assert not np.array_equal(given.flow, usual.flow)


def test_refinement_follows_smoothness():
    noisy = np.array(shifted_pair(6.3, -2.1), float)
    noisy += np.random.default_rng(0).normal(0, 6, noisy.shape)
    loose, stiff = (FilterFlow(smoothness=x).refine(*noisy, ROUGH).flow for x in (0.1, 10))
    assert np.abs(np.diff(stiff, axis=1)).mean() < 0.5 * np.abs(np.diff(loose, axis=1)).mean()


def test_refinement_is_not_drawn_to_missing_pixels():
    pair, start = np.array(shifted_pair(6.3, -2.1), float), ROUGH.copy()
    pair[:, 50:100, 80:140] = start[:20] = np.nan
    flow = FilterFlow().refine(*pair, start).flow
    errors, missing = np.abs(flow - (6.3, -2.1)).mean(axis=2), np.zeros((160, 224), bool)
    missing[50:103, 73:140] = True  # In either image.
    assert errors[missing].max() < 0.8  # No worse than the start.
    assert errors[10:110, 65:150][~missing[10:110, 65:150]].mean() < 0.05
