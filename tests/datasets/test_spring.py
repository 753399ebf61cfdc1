"""Spring: its layout, and its score against four true values a pixel."""

from pathlib import Path

import numpy as np
import pytest

from flowkit import write_disparity, write_flow
from tests.helpers import save, texture

SCENE = Path("spring/train/0001")
FLOW, DISPARITY = "flow_FW_left/flow_FW_left_0001", "disp1_left/disp1_left_0001"


@pytest.fixture(autouse=True)
def spring(cli):
    """In the left half of 16×10, a pixel's four values are 1, 5, 9 and unknown; then all 20."""
    for name in ("left/frame_left_0001", "left/frame_left_0002", "right/frame_right_0001"):
        save(SCENE / f"frame_{name}.png", texture(size=(10, 16)))
    values = np.tile(np.float32([[1, 5], [9, np.nan]]), (10, 16))
    values[:, 16:] = 20
    write_flow(SCENE / f"{FLOW}.flo5", np.dstack([values, 0 * values]))
    write_disparity(SCENE / f"{DISPARITY}.dsp5", values)


def predicted(u):
    write_flow(f"out/0001/{FLOW}.flo5", np.full((10, 16, 2), (u, 0), np.float32))


def test_the_closest_of_four_values_counts(cli):
    predicted(8.5)
    write_flow("out/0001/flow_BW_left/flow_BW_left_0002.flo5", np.zeros((10, 16, 2)))
    write_disparity(f"out/0001/{DISPARITY}.dsp5", np.full((10, 16), 8.5))
    whole = ("--dataset=spring", "--root=spring", "--predictions=out")
    for arguments in (
        whole,
        (*whole, "--mode=stereo"),
        (f"out/0001/{FLOW}.flo5", SCENE / f"{FLOW}.flo5"),
    ):
        outcome = cli("evaluate", *arguments, "--json")
        assert outcome.code == 0, outcome.err
        assert (outcome.json["metrics"]["bad_1"], outcome.json["metrics"]["epe"]) == (50, 6)


def test_another_prediction_is_held_to_the_same_baseline(cli):
    command = ("evaluate", "--dataset=spring", "--root=spring", "--predictions=out")
    predicted(8.5)
    assert cli(*command, "-o", "before.json").code == 0
    predicted(1)
    assert cli(*command, "--baseline", "before.json").code == 1


def test_truth_of_the_images_own_size_is_refused(cli):
    predicted(1)
    write_flow(SCENE / f"{FLOW}.flo5", np.zeros((10, 16, 2)))
    outcome = cli("evaluate", "--dataset=spring", "--root=spring", "--predictions=out")
    assert outcome.code == 2 and "not twice 16×10" in outcome.err
