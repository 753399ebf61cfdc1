"""What users stored with flowkit 0.2.0 still opens. `make_0_2_0.py` wrote the files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile

from flowkit import read_flow, read_image

PAIR = ("frames/f0.png", "frames/f1.png")
SEQUENCE = "filterflow frames -o sequence --format png --both --confidence png --json"


@pytest.fixture(autouse=True)
def files(cli):
    shutil.copytree(Path(__file__).with_name("0.2.0"), ".", dirs_exist_ok=True)


def test_guided_weights_give_the_flow_that_they_gave(cli):
    outcome = cli("infer", *PAIR, "--checkpoint=guided.safetensors", "-o", "f.flo")
    assert outcome.code == 0, outcome.err
    assert np.linalg.norm(read_flow("f.flo") - read_flow("guided.png"), axis=2).mean() < 0.05


def test_an_unfinished_run_on_footage_infers_and_resumes(cli):
    assert cli("infer", *PAIR, "--checkpoint", "run").code == 0
    before = Path("run/log.jsonl").read_text()
    outcome = cli("train-bright", "--resume", "--out", "run", "--device", "cpu", "--threads", 1)
    assert outcome.code == 0 and "Resuming at step 2" in outcome.err, outcome.err
    after = Path("run/log.jsonl").read_text()
    entries = map(json.loads, after.splitlines())
    assert after.startswith(before)
    assert [entry["step"] for entry in entries if "loss" in entry] == [1, 2, 3, 4]


def test_a_sequence_is_scored_against_its_report_drawn_and_resumed(cli):
    scored = cli("evaluate", "sequence", "truth", "--baseline", "report.json", "--json")
    stored = json.loads(Path("report.json").read_text())
    assert scored.code == 0
    assert scored.json["metrics"]["epe"] == pytest.approx(stored["metrics"]["epe"], rel=1e-4)
    assert cli("visualize", "sequence", "-o", "sequence.gif").code == 0
    Path("sequence/f1.png").unlink()
    summary = cli(*SEQUENCE.split(), "--resume").json
    assert (summary["computed"], summary["earlier_versions"]) == (1, {"0.2.0": 1})


def test_a_scaled_stereo_run_gives_depth(cli):
    outcome = cli("convert", "stereo", "depth", "--format=npy", "--focal=80", "--baseline=0.1")
    assert outcome.code == 0, outcome.err
    assert np.nanmedian(np.load("depth/f0.npy")) == pytest.approx(1, rel=0.03)


def test_a_homography_starts_another_run(cli):
    options = "--mode=affine", "--motion=homography", "--init=homography.json", "--json"
    stored = json.loads(Path("homography.json").read_text())
    found = cli("filterflow", *PAIR, *options).json["matrix"]
    np.testing.assert_allclose(found, stored["matrix"], atol=0.02)


def test_saved_transforms_move_frames_as_they_did(cli):
    assert cli("align", "stack.tif", "--apply", "drift.json", "-o", "again.tif").code == 0
    again, before = (tifffile.imread(name).astype(int) for name in ("again.tif", "aligned.tif"))
    assert np.abs(again - before).max() <= 1
    assert cli("align", "frames", "--apply", "smooth.json", "-o", "steady").code == 0
    assert np.abs(read_image("steady/f1.png") - read_image(PAIR[1]).astype(int)).mean() < 1


@pytest.mark.parametrize(
    "command",
    ["align stack.tif -o aligned.tif --transforms drift.json", "align frames -o aligned", SEQUENCE],
)
def test_a_command_runs_again_over_its_earlier_output(cli, command):
    outcome = cli(*command.split())
    assert outcome.code == 0, outcome.err
