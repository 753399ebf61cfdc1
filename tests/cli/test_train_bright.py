import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from flowkit import FlowNetwork, read_image, write_flow
from flowkit.brightflow.engine.learner import Learner
from flowkit.brightflow.engine.run_folder import RunFolder
from flowkit.brightflow.engine.selection import BestCheckpoint
from flowkit.datasets.synthetic import SceneSettings, flow_scene
from flowkit_cli.app import main
from tests.helpers import ROOT, constant, save, save_frames, texture

TINY = """
[network]
arch = "raft-small"
iters = 1
[data]
crop = [32, 40]
scenes = 5
[scenes]
width = 64
height = 48
motion = 4
[teacher]
name = "none"
[optimiser]
muon_rate = 0.002
[schedule]
steps = 8
teacher_alone_until = 2
teacher_until = 3
corrector_from = 3
corrected_from = 4
self_from = 5
self_full_from = 6
[monitoring]
log_every = 2
checkpoint_every = 2
validate_every = 4
validation_pairs = 2
"""
RUN = Path("run")


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """The start of a command that passes through every phase in eight steps."""
    recipe = tmp_path_factory.mktemp("recipe") / "tiny.toml"
    recipe.write_text(TINY)
    return ["train-bright", "--device", "cpu", "--threads", "1", "--recipe", str(recipe)]


@pytest.fixture(scope="module")
def scenes(tiny):
    return [*tiny, "--dataset", "synthetic", "--out", "run"]


def having(command, *options):
    """The command with these options, in place of any that it has."""
    command, options = list(command), list(map(str, options))
    for flag in set(options) & set(command) & {"--out", "--dataset", "--threads", "--device"}:
        del command[command.index(flag) : command.index(flag) + 2]
    return command + options


@pytest.fixture(scope="module")
def unbroken(scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    assert main(having(scenes, "--out", folder)) == 0
    return folder


def records(run, kind):
    lines = map(json.loads, (run / "log.jsonl").read_text().splitlines())
    return [line for line in lines if line["kind"] == kind]


def assert_same_run(run, unbroken):
    name = "weights.safetensors"
    assert (run / name).read_bytes() == (unbroken / name).read_bytes()
    torch.testing.assert_close(
        *(load_file(folder / "checkpoint.safetensors") for folder in (run, unbroken)),
        rtol=0,
        atol=0,
    )
    assert records(run, "validation") == records(unbroken, "validation")
    steps = [line["step"] for line in records(run, "train")]
    assert steps == sorted(set(steps)) and steps[-1] == 8


def before_step(monkeypatch, number, action):
    """Call `action(learner)` once, just before this step of the run."""
    step, calls = Learner.step, iter(range(1, 10**6))

    def watched(learner, *arguments):
        if next(calls) == number:
            action(learner)
        return step(learner, *arguments)

    monkeypatch.setattr(Learner, "step", watched)


def test_a_run_folder_has_weights_logs_and_panels(unbroken):
    network = FlowNetwork.load(unbroken)
    assert network.describe()["iters"] == 1
    assert (
        load_file(unbroken / "weights.safetensors").keys()
        == network.network.model.state_dict().keys()
    )
    assert load_file(unbroken / "checkpoint.safetensors")["corrector.output.weight"].any()
    lines = records(unbroken, "train")
    assert ["correction" in line for line in lines] == [False, True, True, True]
    assert ["self_supervision" in line for line in lines] == [False, False, False, True]
    events = EventAccumulator(str(unbroken / "tensorboard")).Reload()
    scores = [line["epe"] for line in records(unbroken, "validation")]
    assert [event.value for event in events.Scalars("validation/epe")] == pytest.approx(scores)
    assert [event.step for event in events.Images("panel")] == [4, 8]
    assert read_image(unbroken / "panels/step_0000008.png").std() > 10


def test_an_existing_folder_is_never_overwritten(cli, scenes, unbroken):
    shutil.copytree(unbroken, RUN)
    before = {path: path.read_bytes() for path in RUN.rglob("*") if path.is_file()}
    for extra, cause in [
        ([], "already holds a run"),
        (["--resume", "--seed", 1], "started with seed = 0, not 1"),
        (["--resume", "--steps", 9], "schedule.steps = 8, not 9"),
        (["--resume", "--no-correction"], "correction.enabled = true"),
        (["--resume", "--dataset", "sintel"], '"synthetic", not "sintel"'),
        (["--resume", "--out", "run/panels"], "holds other files"),
        (["--out", "run/log.jsonl"], "not a writable folder"),
    ]:
        outcome = cli(*having(scenes, *extra))
        assert outcome.code == 2 and cause in outcome.err
    with RunFolder(RUN).claimed():
        assert "another process is training" in cli(*scenes, "--resume").err
    assert all(path.read_bytes() == content for path, content in before.items())
    (RUN / "checkpoint.safetensors").write_bytes(before[RUN / "checkpoint.safetensors"][:-9])
    outcome = cli(*scenes, "--resume")
    assert outcome.code == 2 and "checkpoint.safetensors: truncated or corrupt" in outcome.err


@pytest.mark.parametrize(("number", "step"), [(signal.SIGINT, 3), (signal.SIGTERM, 5)])
def test_a_signal_saves_and_resume_ends_alike(cli, monkeypatch, scenes, unbroken, number, step):
    before_step(monkeypatch, step, lambda _: signal.raise_signal(number))
    outcome = cli(*scenes)
    assert outcome.code == 130 and f"continues from step {step}" in outcome.err
    assert "Recipe cpu + " in outcome.err and "8 steps will take about" in outcome.err
    outcome = cli(
        "train-bright", "--resume", "--out", RUN, "--threads", 1, "--workers", 2, "--json"
    )
    assert outcome.json["validation"]["epe"] == records(unbroken, "validation")[-1]["epe"]
    assert_same_run(RUN, unbroken)


def test_resume_after_a_kill(cli, scenes, unbroken):
    command = [sys.executable, "-m", "flowkit_cli", *scenes, "--resume"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        log = RUN / "log.jsonl"
        while process.poll() is None and not (log.exists() and '"step": 4' in log.read_text()):
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    with log.open("a") as stream:
        stream.write('{"half a li')
    for _ in ("unfinished", "finished"):
        assert cli(*scenes, "--resume").code == 0
        assert_same_run(RUN, unbroken)
    assert not list(RUN.glob(".flowkit-*"))


def test_a_run_that_had_coarse_scales_goes_on_and_says_so(cli):
    shutil.copytree(ROOT / "tests/released/0.1.0", ".", dirs_exist_ok=True)
    description = json.loads((RUN / "run.json").read_text())
    assert description["recipe"]["loss"]["scales"] == [1]
    description["recipe"]["loss"]["scales"] = [1, 2]
    (RUN / "run.json").write_text(json.dumps(description))
    outcome = cli("train-bright", "--resume", "--out", RUN, "--device", "cpu", "--threads", 1)
    assert outcome.code == 0 and "loss.scales = [1, 2] is no longer" in outcome.err
    assert json.loads((RUN / "run.json").read_text())["schema"] == "flowkit.run/2"


def test_a_non_finite_loss_keeps_the_last_good_checkpoint(cli, monkeypatch, scenes, unbroken):
    before_step(monkeypatch, 5, lambda learner: next(learner.model.parameters()).data.fill_(np.nan))
    outcome = cli(*scenes)
    assert outcome.code == 3 and "step 5 the loss is not finite" in outcome.err
    assert "keeps the checkpoint of step 4" in outcome.err
    assert "not finite" in records(RUN, "stopped")[0]["cause"]
    assert cli(*scenes, "--resume").code == 0
    assert_same_run(RUN, unbroken)


@pytest.mark.parametrize(("bias", "cause"), [(0, "collapsed to zero"), (99, "is occluded")])
def test_a_useless_flow_stops_the_run_unsaved(cli, monkeypatch, scenes, bias, cause):
    def ruin(learner):
        head = learner.model.update_block.flow_head.conv2.requires_grad_(False)
        head.weight.zero_()
        head.bias.fill_(bias)

    before_step(monkeypatch, 3, ruin)
    patience = [f"--set=monitoring.{name}_patience=4" for name in ("collapse", "occluded")]
    outcome = cli(*scenes, *patience)
    assert outcome.code == 3 and "steps 3 to 6" in outcome.err and cause in outcome.err
    assert RunFolder(RUN).load()[1].step == 2


def launch(processes, scenes):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    options = f"--nproc-per-node {processes} --master-addr 127.0.0.1 --master-port {port}"
    command = [sys.executable, "-m", "torch.distributed.run", *options.split()]
    command += ["-m", "flowkit_cli", *scenes, "--json"]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    done = subprocess.run(command, env=loopback, capture_output=True, timeout=600)
    assert done.returncode == 0, done.stderr.decode()
    assert b"FutureWarning" not in done.stderr
    return json.loads(done.stdout)


def test_two_processes_train_as_one(cli, scenes):
    assert launch(2, scenes)["validation"]["pairs"] == 2
    # One pair at a time makes the same sums as one pair in each process.
    assert cli(*having(scenes, "--out", "alone", "--micro-batch", 1)).code == 0
    assert_same_run(RUN, Path("alone"))


def test_fine_tuning_on_footage(cli, tiny, unbroken):
    save_frames(Path("clip"), 3)
    command = [*tiny, "--dataset", "frames", "--root", "clip", "--init", unbroken, "--steps", 2]
    command += ["--no-correction", "--set=optimiser.muon_rate=0", "--set=monitoring.keep=last"]
    outcome = cli(*command, "--json")
    assert outcome.json["validation"] is None and "no scores" in outcome.err
    before, after = (
        load_file(run / "weights.safetensors") for run in (unbroken, Path("runs/frames"))
    )
    assert 0 < max((before[name] - after[name]).abs().max() for name in before) < 2e-4
    Path("clip/f10.png").unlink()
    assert "not the pairs that" in cli(*command, "--resume").err


ADAPT = ["train-bright", "--dataset=frames", "--root=clip", "--init=bundled", "--threads=1"]
ADAPT += ["--steps=6", "--set=data.crop=[32,40]", "--set=monitoring.validate_every=2"]


def test_adapting_uses_every_loss_and_never_hands_back_worse(cli):
    # On one shift alone, even a wrecked network does well, by averaging everything.
    scene = flow_scene(0, SceneSettings(width=128, height=96, motion=6))
    for number, frame in enumerate((scene.first, scene.second)):
        save(Path("clip", f"f{number}.png"), frame)
    outcome = cli(*ADAPT, "--set=optimiser.learning_rate=0.05", "--set=optimiser.muon_rate=1")
    assert outcome.code == 0 and "Recipe adapt" in outcome.err
    assert "the start, which no later step beat" in outcome.out
    run = Path("runs/frames")
    assert {"teacher", "census", "smoothness", "correction"} <= records(run, "train")[-1].keys()
    start, *later = (line["epe"] for line in records(run, "selection"))
    assert len(later) == 3 and min(later) > 0.97 * start  # A smaller gain may be chance.
    frames = [read_image(path) for path in sorted(Path("clip").iterdir())]
    networks = (FlowNetwork.load(one, refine=False) for one in (None, run))
    assert np.array_equal(*(network.estimate(*frames).flow for network in networks))
    assert FlowNetwork.load(run).refine == records(run, "selection")[0]["refine"]


def test_the_network_alone_learns_from_the_papers_four_losses(cli):
    save_frames(Path("clip"), 2)
    outcome = cli(*ADAPT, "--alone", "--set=monitoring.keep=last", "--set=schedule.self_from=2")
    assert outcome.code == 0 and "Recipe alone" in outcome.err, outcome.err
    run = Path("runs/frames")
    figures = records(run, "train")[-1].keys()
    assert {"census", "smoothness", "correction", "self_supervision"} <= figures
    trained, start = FlowNetwork.load(run), FlowNetwork.load(alone=True)
    assert not (trained.guided or trained.fuse or trained.refine)
    frames = [read_image(path) for path in sorted(Path("clip").iterdir())]
    assert not np.array_equal(trained.estimate(*frames).flow, start.estimate(*frames).flow)


def miss_by(monkeypatch, teacher, error):
    """Make the judged flows miss the truth by `error(step, refined)` pixels."""
    judge = BestCheckpoint.judge

    def off(pair, pixels):
        return pair.truth()[0, ..., :2].astype(np.float64) + np.array([pixels, 0])

    def judged(selection, model, step):
        selection.predictor = SimpleNamespace(
            flows=lambda _, pair, choices: [off(pair, error(step, one)) for one in choices],
            solution=lambda pair: off(pair, teacher),
        )
        return judge(selection, model, step)

    monkeypatch.setattr(BestCheckpoint, "judge", judged)


def test_the_best_step_is_kept_across_a_resume(cli, monkeypatch):
    save_frames(Path("clip"), 2)
    miss_by(monkeypatch, 0.7, lambda step, _: {0: 1.0, 2: 0.5, 4: 0.9, 6: 0.8}[step])
    before_step(monkeypatch, 3, lambda _: signal.raise_signal(signal.SIGINT))
    command = [*ADAPT, "--set=network.refine=false", "--resume", "--json"]
    assert cli(*command).code == 130
    kept = Path("runs/frames/weights.safetensors").read_bytes()
    choice = cli(*command).json["selection"]
    figures = [choice[name] for name in ("start", "teacher", "error", "step")]
    assert figures == pytest.approx([1, 0.7, 0.5, 2])
    assert Path("runs/frames/weights.safetensors").read_bytes() == kept


def test_the_start_is_refined_if_that_beats_every_step(cli, monkeypatch):
    save_frames(Path("clip"), 2)
    miss_by(monkeypatch, 0.7, lambda step, refined: ((0.9, 0.7) if step else (1, 0.6))[refined])
    choice = cli(*ADAPT, "--json").json["selection"]
    assert [choice[name] for name in ("start", "error", "step")] == pytest.approx([1, 0.6, 0])
    assert choice["refine"]


def test_a_guided_network_learns_from_truth_with_and_without_its_start(cli):
    small = "data.scenes=2 data.crop=[32,40] scenes.width=64 scenes.height=48 monitoring.keep=last"
    small += " network.alone_share=0.5 teacher.confidence=1 monitoring.validation_pairs=1"
    command = ["train-bright", "--dataset=synthetic", "--teacher=truth", "--steps=4", "--threads=1"]
    outcome = cli(*command, "-o", RUN, "--json", *(f"--set={one}" for one in small.split()))
    assert outcome.code == 0, outcome.err
    assert {"teacher", "confidence", "census"} <= records(RUN, "train")[-1].keys()
    scene = flow_scene((0, 1, 0), SceneSettings(**outcome.json["recipe"]["scenes"]))
    flow = FlowNetwork.load(RUN, fuse=False, threads=1).estimate(scene.first, scene.second).flow
    error = np.linalg.norm(flow - scene.flow, axis=2).mean()
    assert outcome.json["validation"]["epe"] == pytest.approx(error, rel=0.01)


def test_a_validation_subset_is_called_one(cli, tiny):
    for number in (1, 2, 3, 4):
        save(Path(f"s/training/final/a/frame_000{number}.png"), texture())
        if number < 4:
            write_flow(f"s/training/flow/a/frame_000{number}.flo", constant(1, 0))
    outcome = cli(*tiny, "--dataset", "sintel", "--root", "s", "--steps", 1)
    assert all("a subset, 2 of 3 pairs" in text for text in (outcome.out, outcome.err))


def test_training_reads_no_truth_and_names_a_corrupt_frame(cli, tiny):
    frames = [save(Path(f"s/training/final/a/frame_000{n}.png"), texture(n)) for n in (1, 2)]
    truth = Path("s/training/flow/a/frame_0001.flo")
    write_flow(truth, constant(1, 0))
    command = [*tiny, "--dataset", "sintel", "--root", "s", "--steps", 1]
    outcome = cli(*command, "-o", "scored")
    assert "not held out" in outcome.out and "scores are not held out" in outcome.err
    truth.write_text("not flow")
    assert cli(*command, "-o", "blind", "--set", "monitoring.validation_pairs=0").code == 0
    assert len({Path(run, "weights.safetensors").read_bytes() for run in ("scored", "blind")}) == 1
    frames[1].write_bytes(frames[1].read_bytes()[:200])
    for _ in range(2):  # The failed start does not stand in the way of the next.
        outcome = cli(*command, "-o", RUN)
        assert outcome.code == 2 and f"{frames[1]}: truncated or corrupt" in outcome.err
        assert not RUN.exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "give a dataset"),
        ("--resume --out nowhere", "give a dataset"),
        ("--dataset frames", "needs --root"),
        ("--dataset frames --root gone.mp4", "gone.mp4: there is no such file"),
        ("--dataset sintel --root gone", "found no sintel"),
        ("--dataset synthetic --pass clean", "only sintel"),
        ("--dataset synthetic --pattern a*", "--pattern is for the dataset frames"),
        ("--dataset synthetic --steps 5 --set schedule.steps=6", "both set schedule.steps"),
        ("--dataset synthetic --recipe gone.toml", "gone.toml: no such recipe"),
        ("--dataset synthetic --recipe bad.toml", "bad.toml: truncated or corrupt TOML"),
        ("--dataset synthetic --arch raft --alone", "without a guided network"),
        ("--dataset synthetic --init gone.pth", "gone.pth: no such checkpoint"),
    ],
)
def test_bad_usage_leaves_nothing_behind(cli, arguments, cause):
    Path("bad.toml").write_text("[data\n")
    outcome = cli("train-bright", *arguments.split())
    assert outcome.code == 2 and cause in outcome.err
    assert [path.name for path in Path().rglob("*")] == ["bad.toml"]


def test_the_teacher_leaves_threads_as_they_were(cli, scenes):
    def running():
        ours = {one for one in threading.enumerate() if not one.daemon or one.name == "flowkit"}
        return torch.get_num_threads(), ours

    before = running()
    options = "--teacher", "filterflow", "--workers", 2, "--threads", 2
    assert cli(*having(scenes, *options)).code == 0
    assert running() == before


def test_the_teacher_hands_over_to_the_photometric_loss(cli, scenes):
    assert cli(*scenes, "--teacher=filterflow", "--set=data.known_motion=0").code == 0
    terms = [line.keys() & {"teacher", "census"} for line in records(RUN, "train")]
    assert terms[:3] == [{"teacher"}, {"teacher", "census"}, {"census"}]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_cuda_trains_through_nccl(cli, scenes):
    processes = min(2, torch.cuda.device_count())
    assert launch(processes, having(scenes, "--device", "cuda"))["steps"] == 8


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_cuda_trains_compiled_and_the_cpu_resumes(cli, monkeypatch, scenes):
    before_step(monkeypatch, 7, lambda _: signal.raise_signal(signal.SIGTERM))
    outcome = cli(*having(scenes, "--device", "cuda", "--compile"))
    assert outcome.code == 130 and "on cuda:0" in outcome.err
    assert cli(*scenes, "--resume", "--json").json["steps"] == 8
