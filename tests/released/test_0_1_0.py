"""What users stored with flowkit 0.1.0 still opens. `make_0_1_0.py` wrote the files."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from flowkit import read_flow

PAIR = ("frames/f0.png", "frames/f1.png")
SEQUENCE = ("filterflow", "frames", "-o", "sequence", "--format", "png", "--json")


@pytest.fixture(autouse=True)
def files(cli):
    shutil.copytree(Path(__file__).with_name("0.1.0"), ".", dirs_exist_ok=True)
    for frame in Path("frames").iterdir():  # A checkout dates files in no fixed order.
        os.utime(frame, (0, 0))


def distance(path, expected):
    return np.linalg.norm(read_flow(path) - expected, axis=2).mean()


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_weights_give_the_flow_that_they_gave(cli):
    outcome = cli("infer", *PAIR, "--checkpoint=weights.safetensors", "--no-refine", "-o", "f.flo")
    assert outcome.code == 0, outcome.err
    assert distance("f.flo", read_flow("network.png")) < 0.05
    assert distance("f.flo", (2, 1)) < 0.5


def test_an_unfinished_run_infers_and_resumes(cli):
    assert cli("infer", *PAIR, "--checkpoint", "run").code == 0
    before = Path("run/log.jsonl").read_text()
    outcome = cli("train-bright", "--resume", "--out", "run", "--device", "cpu", "--threads", 1)
    assert outcome.code == 0 and "Resuming at step 3" in outcome.err, outcome.err
    after = Path("run/log.jsonl").read_text()
    assert after.startswith(before)
    entries = map(json.loads, after.splitlines())
    assert [entry["step"] for entry in entries if "loss" in entry] == [1, 2, 3, 4, 5, 6]


def test_a_finished_sequence_is_kept_scored_and_drawn(cli):
    before = contents("sequence")
    assert cli(*SEQUENCE, "--resume").json["kept"] == 2
    assert contents("sequence") == before
    assert cli("evaluate", "sequence", "--frames", "frames").code == 0
    assert cli("visualize", "sequence", "-o", "sequence.gif").code == 0


def test_a_report_is_a_baseline(cli):
    gate = ("truth", "--baseline", "report.json", "--json")
    outcome = cli("evaluate", "sequence", *gate)
    stored = json.loads(Path("report.json").read_text())
    assert outcome.code == 0
    assert outcome.json["metrics"]["epe"] == pytest.approx(stored["metrics"]["epe"], rel=1e-4)
    shutil.copy("network.png", "sequence/f0.png")
    assert cli("evaluate", "sequence", *gate).code == 1


def test_an_affine_result_starts_another_run(cli):
    outcome = cli("filterflow", *PAIR, "--mode", "affine", "--init", "affine.json", "--json")
    stored = json.loads(Path("affine.json").read_text())
    np.testing.assert_allclose(outcome.json["affine"], stored["affine"], atol=0.02)


def test_an_unfinished_sequence_goes_on_and_says_which_pairs_are_old(cli):
    Path("sequence/f1.png").unlink()
    before = Path("sequence/f0.png").read_bytes()
    summary = cli(*SEQUENCE, "--resume", "--shard", "2/2").json
    assert (summary["computed"], summary["earlier_versions"]) == (1, {"0.1.0": 1})
    assert "flowkit 0.1.0 made 1 pair" in cli(*SEQUENCE[:-1], "--resume").out
    assert Path("sequence/f0.png").read_bytes() == before
    summary = cli(*SEQUENCE).json
    assert (summary["computed"], summary["earlier_versions"]) == (2, {})
    assert cli(*SEQUENCE, "--resume").json["kept"] == 2


def test_repeating_an_old_run_leaves_other_files_alone(cli):
    shutil.copy("truth/f0.png", "sequence/mine.png")
    assert cli(*SEQUENCE).json["computed"] == 2
    assert Path("sequence/mine.png").exists()


def test_a_frame_edited_since_the_old_run_has_its_pair_redone(cli):
    os.utime("frames/f2.png", (0, Path("sequence/f1.png").stat().st_mtime + 5))
    summary = cli(*SEQUENCE, "--resume").json
    assert (summary["computed"], summary["earlier_versions"]) == (1, {"0.1.0": 1})


def test_overwriting_an_old_run_leaves_other_files_alone(cli):
    shutil.copy("truth/f0.png", "sequence/mine.png")
    Path("frames/f2.png").unlink()
    assert cli(*SEQUENCE, "--overwrite").json["computed"] == 1
    assert sorted(path.name for path in Path("sequence").glob("*.png")) == ["f0.png", "mine.png"]
