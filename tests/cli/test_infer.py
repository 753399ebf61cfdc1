import shutil

import numpy as np
import pytest

import flowkit
from flowkit.nets.settings import Inference
from flowkit.nets.weights.files import RUN_WEIGHTS, save_weights
from tests.helpers import save, save_frames
from tests.nets.examples import network, scene


@pytest.fixture
def pair(tmp_path):
    return save(tmp_path / "a.png", scene().first), save(tmp_path / "b.png", scene().second)


@pytest.fixture
def run_folder(tmp_path):
    save_weights(tmp_path / "run" / RUN_WEIGHTS, network("raft-small"), Inference(iters=2))
    return tmp_path / "run"


@pytest.mark.parametrize(("options", "iters"), [((), 2), (("--iters", 1), 1)])
def test_the_command_gives_the_librarys_flow(cli, pair, run_folder, options, iters):
    outcome = cli("infer", *pair, "--checkpoint", run_folder, "--json", *options)
    assert outcome.code == 0 and outcome.json["settings"]["iters"] == iters
    expected = flowkit.FlowNetwork.load(run_folder, iters).estimate(scene().first, scene().second)
    np.testing.assert_array_equal(flowkit.read_flow("a_flow.flo"), expected.flow)


@pytest.mark.parametrize(("options", "refine"), [((), False), (("--refine",), True)])
def test_the_bundled_model_is_the_default_and_refinement_is_announced(cli, pair, options, refine):
    outcome = cli("infer", *pair, "--json", *options)
    assert outcome.code == 0 and outcome.json["settings"]["refine"] is refine
    assert ("refinement" in outcome.err) is refine
    expected = flowkit.FlowNetwork.load(refine=refine).estimate(scene().first, scene().second)
    np.testing.assert_array_equal(flowkit.read_flow("a_flow.flo"), expected.flow)


def test_a_sequence_resumes_with_moved_weights_but_not_with_other_ones(cli, tmp_path, run_folder):
    command = ("infer", save_frames(tmp_path / "clip", 3), "-o", "out", "--json", "--checkpoint")
    assert cli(*command, run_folder).json["computed"] == 2
    moved = shutil.move(run_folder, tmp_path / "moved")
    assert cli(*command, moved, "--resume").json["kept"] == 2
    other = network("raft-small")
    other.state_dict()["cnet.conv2.bias"].zero_()
    save_weights(moved / RUN_WEIGHTS, other, Inference(iters=2))
    assert cli(*command, moved, "--resume").code == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--checkpoint", "absent.pth"), "absent.pth: no such checkpoint"),
        (("--checkpoint", "run", "--confidence", "c.npy"), "--confidence needs a network"),
        (("--checkpoint", "run", "--alone"), "--alone"),
        (("--no-fuse", "--init", "a.flo"), "--no-fuse"),
        (("--init", "absent.flo"), "absent.flo"),
        (("--threads", 1, "--threads", 2), "--threads is given more than once"),
        (("--checkpoint", ""), "not a run folder"),
        (("--checkpoint", "a.png"), "a.png: not a checkpoint"),
        (("--checkpoint", "run", "--iters", 0), "iters"),
        (("--checkpoint", "run", "--device", "cuda:99"), "cuda:99"),
    ],
)
def test_bad_options_write_nothing(cli, tmp_path, pair, run_folder, options, cause):
    outcome = cli("infer", *pair, *options)
    assert outcome.code == 2 and cause in outcome.err
    assert not (tmp_path / "a_flow.flo").exists()


def test_the_output_never_replaces_the_weights(cli, tmp_path, pair, run_folder):
    weights = shutil.copy(run_folder / RUN_WEIGHTS, tmp_path / "weights.npy")
    outcome = cli("infer", *pair, "--checkpoint", weights, "-o", weights)
    assert outcome.code == 2 and "would replace" in outcome.err


def test_a_fused_checkpoint_and_a_given_flow_give_the_librarys_result(cli, pair, run_folder):
    flowkit.write_flow("theirs/a.flo", scene().flow)
    fused = flowkit.FlowNetwork.load(run_folder, fuse=True)
    for options, init in (("--fuse", None), ("--init=theirs", scene().flow)):
        command = ("infer", *pair, "--checkpoint", run_folder, "--confidence=c.npy", "-o", "f.flo")
        assert cli(*command, options, "--json").json["settings"]["fuse"]
        expected = fused.estimate(scene().first, scene().second, init)
        np.testing.assert_array_equal(flowkit.read_flow("f.flo"), expected.flow)


def test_pairs_side_by_side_give_one_threads_result(cli, tmp_path):
    for number in range(5):
        save(tmp_path / "clip" / f"f{number}.png", scene().second if number % 2 else scene().first)
    for threads in "12":
        assert (
            cli("infer", "clip", "--device", "cpu", "--threads", threads, "-o", threads).code == 0
        )
    for name in (f"f{number}.flo" for number in range(4)):
        assert (tmp_path / "1" / name).read_bytes() == (tmp_path / "2" / name).read_bytes()


def test_a_sequence_takes_a_folder_of_flows_and_resumes_only_with_the_same(cli, tmp_path):
    for name, frame in (("f0", scene().first), ("f1", scene().second), ("f2", scene().first)):
        save(tmp_path / "clip" / f"{name}.png", frame)
    command = ("infer", "clip", "--init", "theirs", "-o", "out", "--threads", "1", "--json")
    flowkit.write_flow("theirs/f0.png", scene().flow)
    outcome = cli(*command)
    assert outcome.code == 2 and "f1" in outcome.err
    flowkit.write_flow("theirs/f1.npy", scene().flow * np.nan)
    assert cli(*command, "--overwrite").json["computed"] == 2
    guess = flowkit.read_flow("theirs/f0.png")
    expected = flowkit.FlowNetwork.load(threads=1).estimate(scene().first, scene().second, guess)
    np.testing.assert_array_equal(flowkit.read_flow("out/f0.flo"), expected.flow)
    assert cli(*command, "--resume").json["kept"] == 2
    flowkit.write_flow("theirs/f1.npy", scene().flow[:30])
    assert "init" in cli(*command, "--resume").err
    assert "f1.npy: the starting guess is 80×30" in cli(*command, "--overwrite").err
    assert "among the guesses" in cli("infer", "clip", "--init", "out", "-o", "out").err
