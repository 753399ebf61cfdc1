"""The gate never passes on less than it was given, and no report says that it did."""

import errno
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from flowkit import write_disparity, write_flow
from tests.helpers import constant, save, save_sintel, texture

GATE = ("evaluate", "found", "truth", "--max-epe", 2)
SINTEL = ("evaluate", "--dataset", "sintel", "--root", "sintel", "--predictions", "saved")
REPORTS = ("-o", "r.json", "--junit", "r.xml", "--report", "r.html", "--csv", "r.csv")


@pytest.fixture(autouse=True)
def folders(cli):
    for name in ("a", "deep/b"):
        write_flow(f"truth/{name}.flo", constant(2, 0))
        write_flow(f"found/{name}.flo", constant(2, 1))


def refusal(outcome):
    assert (outcome.code, outcome.out) == (2, "")
    return outcome.err


def link_to_nothing(path):
    shutil.rmtree(path)
    path.symlink_to("unmounted")


@pytest.mark.parametrize(
    ("lose", "cause"),
    [
        (Path.unlink, "swapped?"),
        (lambda path: path.rename(path.with_suffix(".mat")), "b.mat is in none of the formats"),
        (lambda path: link_to_nothing(path.parent), "deep/b"),
    ],
)
def test_a_prediction_without_truth_is_refused_unless_skipped_on_purpose(cli, lose, cause):
    lose(Path("truth/deep/b.flo"))
    message = refusal(cli(*GATE))
    assert "no truth for 1 prediction: deep/b" in message
    assert cause in message
    report = cli(*GATE, "--skip-incomplete", "--json").json
    assert (report["pair_count"], report["notes"]) == (1, ["No truth for 1 prediction: deep/b."])


def test_a_dangling_folder_of_truth_is_refused_without_its_predictions_too(cli):
    shutil.rmtree("found/deep")
    link_to_nothing(Path("truth/deep"))
    assert "deep: it is a link to unmounted" in refusal(cli(*GATE))


def test_swapping_the_folders_does_not_hide_a_missing_prediction(cli):
    Path("found/a.flo").unlink()
    assert "no truth for 1 prediction: a" in refusal(cli("evaluate", "truth", "found"))
    assert "missing for 1 of 2" in refusal(cli(*GATE, "--skip-incomplete"))


def test_what_lies_beside_a_result_needs_no_truth(cli):
    for name in ("backward/next", "confidence/a", "a_backward", "a_confidence"):
        write_disparity(f"found/{name}.npy", np.ones((24, 32)))
    assert cli(*GATE).code == 0
    write_flow("found/lighting/night.flo", constant(0, 0))
    assert "lighting/night" in refusal(cli(*GATE))


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_a_link_to_the_truth_is_the_truth_and_a_copy_is_a_result(cli, link):
    link(Path("same.flo"), Path("truth/a.flo"))
    assert "the truth file itself" in refusal(cli("evaluate", "same.flo", "truth/a.flo"))
    shutil.copytree("truth", "stored")
    assert cli("evaluate", "truth", "stored", "--max-epe", 0).code == 0


@pytest.mark.parametrize("folder", ["M", "copy"])
def test_a_datasets_truth_is_not_found_as_its_prediction(cli, folder):
    for name in (
        "trainingQ/Art/im0",
        "trainingQ/Art/im1",
        "other-data/V/frame10",
        "other-data/V/frame11",
    ):
        save(Path(f"M/{name}.png"), texture())
    write_disparity("M/trainingQ/Art/disp0GT.pfm", np.ones((24, 32)))
    write_flow("M/other-gt-flow/V/flow10.flo", constant(1, 0))
    shutil.copytree("M", "copy")

    def score(name, predictions):
        return cli("evaluate", "--dataset", name, "--root", "M", "--predictions", predictions)

    assert "truth" in refusal(score("middlebury", f"{folder}/other-gt-flow"))
    shutil.rmtree(f"{folder}/other-gt-flow")
    assert "Art/disp0GT.pfm: this is the dataset's truth" in refusal(score("middeval3", folder))
    write_disparity(f"{folder}/trainingQ/Art/disp0Mine.pfm", np.full((24, 32), 3))
    assert score("middeval3", folder).out.startswith("EPE 2.0000")


def test_a_dataset_with_a_lost_frame_or_a_lost_scene(cli):
    root = save_sintel(Path("sintel"))
    for name in ("clean/a", "clean/b", "final/a", "final/b"):
        write_flow(f"saved/{name}/frame_0001.flo", constant(2, 0))
    (root / "training/final/b/frame_0002.png").unlink()
    assert "final/b/frame_0001 (sintel/training/final/b/frame_0002.png)" in refusal(cli(*SINTEL))
    assert cli(*SINTEL, "--skip-incomplete", "--json").json["pair_count"] == 3
    assert cli(*SINTEL, "--pass", "clean").code == 0
    for scene in root.glob("training/*/b"):
        shutil.rmtree(scene)
    assert "2 predictions: clean/b/frame_0001, final/b/frame_0001" in refusal(cli(*SINTEL))


class TestCuts:
    @pytest.fixture(autouse=True)
    def cut(self, folders):
        write_flow("found/c.flo", constant(np.nan, np.nan))
        Path("found/unmatched").mkdir()
        Path("found/unmatched/c.txt").write_text("nothing in common")

    def test_a_recorded_cut_needs_no_truth(self, cli):
        report = cli(*GATE, "--json").json
        assert (report["passed"], report["pair_count"], report["cuts"]) == (True, 2, ["c"])
        shutil.copytree("found", "stored")
        assert cli("evaluate", "found", "stored", "--json").json["cuts"] == ["c"]

    @pytest.mark.parametrize("option", ["--fill", "--skip-incomplete", "--each-pair"])
    def test_a_pair_with_truth_is_never_excused(self, cli, option):
        write_flow("truth/c.flo", constant(0, 0))
        assert "no match, as at a cut, for 1 pair with truth: c" in refusal(cli(*GATE, option))

    def test_it_takes_both_the_record_and_an_unknown_result(self, cli):
        write_flow("found/d.flo", constant(np.nan, np.nan))
        write_flow("found/c.flo", constant(50, 0))
        assert "no truth for 2 predictions: c, d" in refusal(cli(*GATE))

    def test_without_truth_and_in_pictures(self, cli):
        for name in "acd":
            save(Path(f"shot/{name}.png"), texture())
        report = cli("evaluate", "found", "--frames", "shot", "--json").json
        assert (report["pair_count"], report["cuts"]) == (1, ["c"])
        assert cli("visualize", "found", "--frames", "shot", "-o", "a.gif").code == 0
        Path("found/a.flo").unlink()
        assert "nothing to score" in refusal(cli("evaluate", "found", "--frames", "shot"))


class TestEarlierReports:
    @pytest.fixture(autouse=True)
    def passing(self, cli, folders):
        assert cli(*GATE, *REPORTS).code == 0

    @pytest.mark.parametrize(
        "arguments",
        [
            ("absent", "truth"),
            ("found", "truth", "--max-epe", ""),
            ("found", "truth", "--no-such-option"),
            ("found", "truth", "--baseline", "absent.json"),
        ],
    )
    def test_none_goes_on_passing(self, cli, arguments):
        assert cli("evaluate", *arguments, *REPORTS).code == 2
        report = json.loads(Path("r.json").read_text())
        assert (report["passed"], report["metrics"]["epe"], report["pairs"]) == (False, None, [])
        suite = ElementTree.parse("r.xml").find("testsuite")
        assert (suite.get("tests"), suite.get("errors")) == ("1", "1")
        assert suite.find("testcase/error").get("message") == report["error"]
        assert "passed" not in Path("r.html").read_text("utf-8")
        assert Path("r.csv").read_text("utf-8").startswith("error,")

    def test_nor_after_an_interrupt(self, cli, monkeypatch):
        def interrupt(case):
            raise KeyboardInterrupt

        monkeypatch.setattr("flowkit.evaluation.report.score", interrupt)
        assert cli(*GATE, *REPORTS).code == 130
        assert json.loads(Path("r.json").read_text())["passed"] is False

    def test_nor_on_a_full_disk(self, cli, monkeypatch):
        def full(descriptor):
            raise OSError(errno.ENOSPC, "No space left")

        before = Path("r.json").read_bytes()
        monkeypatch.setattr("os.fsync", full)
        assert cli(*GATE, *REPORTS).code == 3
        assert {path.suffix for path in Path().glob("r.*")} == {".stale"}
        assert Path("r.json.stale").read_bytes() == before

    def test_a_baseline_is_never_lost(self, cli):
        before = Path("r.json").read_bytes()
        for more in ((), ("--max-er", "x")):
            assert cli(*GATE, "--baseline", "r.json", "-o", "./r.json", *more).code == 2
        assert Path("r.json").read_bytes() == before
        for _ in range(2):
            assert cli("evaluate", "absent", "truth", "-o", "r.json").code == 2
        assert cli(*GATE, "--baseline", "r.json").code == 0
        write_flow("found/a.flo", constant(2, 1.5))
        assert cli(*GATE, "--baseline", "r.json").code == 1

    def test_other_files_are_left_alone(self, cli):
        Path("package.json").write_text('{"passed": true}')
        assert cli("evaluate", "absent", "truth", "-o", "package.json", "--overwrite").code == 2
        assert "--overwrite" in refusal(cli(*GATE, "-o", "package.json"))
        assert Path("package.json").read_text() == '{"passed": true}'
        assert cli(*GATE, "-o", "package.json", "--overwrite").code == 0
