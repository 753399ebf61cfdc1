"""Odd paths, a full disk, closed pipes and kills."""

import errno
import os
import sys
from pathlib import Path

import pytest

from flowkit import read_flow, write_flow
from flowkit_cli.estimation import run
from flowkit_cli.request import ChosenMethod, Request
from tests.helpers import PhaseCorrelation, constant, run_python, save_frames

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's files and signals")

MAIN = "import sys; from flowkit_cli.app import main; sys.exit(main())"
WRITERS = [
    "evaluate in true -o out.json",
    "evaluate in true --csv out.csv",
    "evaluate in true --junit out.xml",
    "evaluate in true --report out.html",
    "visualize in/a.flo -o out.png",
    "visualize in -o out.mp4",
    "visualize in -o out.gif",
    "convert in/a.flo out.npy",
    "convert kitti out.zip --layout kitti2015",
]


@pytest.fixture(autouse=True)
def inputs(cli):
    write_flow("in/a.flo", constant(1, 2))
    write_flow("true/a.flo", constant(1, 2))
    write_flow("kitti/000000_10.flo", constant(1, 2))


def top_files():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.mark.parametrize(
    "name", ["a b", "é東京", "[bold]x[1]", "a*", "%03d {0}", "a:b", "v1.2", os.fsdecode(b"\xff")]
)
def test_odd_names(cli, name):
    write_flow(f"{name}/{name}.FLO", constant(1, 2))
    assert cli("convert", name, f"{name}+", "--format", "pfm").code == 0
    exports = [f"--report={name}.HTML", f"--csv={name}.CSV", f"--junit={name}.XML"]
    outcome = cli("evaluate", f"{name}+", name, "--json", *exports)
    assert [(pair["name"], pair["metrics"]["epe"]) for pair in outcome.json["pairs"]] == [(name, 0)]
    assert cli("visualize", f"{name}/{name}.FLO").code == 0
    assert cli("visualize", name, "-o", f"{name}.MP4").code == 0
    endings = (".HTML", ".CSV", ".XML", "_preview.png", ".MP4")
    assert set(top_files()) == {name + ending for ending in endings}


def test_a_name_too_long_is_bad_input(cli):
    name = "a" * 300 + ".flo"
    for arguments in (["evaluate", name, name], ["visualize", name], ["convert", "in/a.flo", name]):
        assert cli(*arguments).code == 2


@pytest.mark.parametrize("command", WRITERS)
def test_a_full_disk_keeps_the_old_file(cli, monkeypatch, command):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    name = next(word for word in command.split() if word.startswith("out."))
    Path(name).write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    outcome = cli(*command.split(), "--overwrite")
    assert (outcome.code, top_files()) == (3, {name: b"old"})
    assert f"{name}: cannot be written: No space left" in outcome.err


def test_writes_cut_short_leave_nothing():
    code = """if True:
        import resource, sys
        from flowkit_cli.app import main
        resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))
        print(*(main(command.split()) for command in sys.argv[1:]))
    """
    finished = run_python(code, *WRITERS)
    assert (finished.stdout.split(), top_files()) == (["3"] * len(WRITERS), {})
    assert finished.stderr.count("cannot be written: File too large") == len(WRITERS)
    assert "Traceback" not in finished.stderr


@pytest.mark.parametrize("buffered", ["", "1"])
def test_a_lost_result_is_broken_not_worse(monkeypatch, buffered):
    monkeypatch.setenv("PYTHONUNBUFFERED", buffered)
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as closed, Path("/dev/full").open("w") as full:
        for sink in (closed, full):
            finished = run_python(MAIN, "evaluate", "in", "true", "--json", stdout=sink)
            assert finished.returncode == 3
            assert "Traceback" not in finished.stderr
        assert run_python(MAIN, "evaluate", "in", "true", stderr=closed).returncode == 0


def test_a_sequence_killed_while_writing_resumes(capsys):
    code = """if True:
        import os, signal
        from pathlib import Path
        from flowkit_cli.estimation import run
        from flowkit_cli.request import ChosenMethod, Request
        from tests.helpers import PhaseCorrelation

        def fsync(descriptor):
            if Path("out/f9.flo").exists():
                os.kill(os.getpid(), signal.SIGKILL)

        os.fsync = fsync
        request = Request(Path("shot"), output=Path("out"), threads=1)
        run(ChosenMethod(lambda *_: PhaseCorrelation(), {}), request)
    """
    save_frames(Path("shot"))
    assert run_python(code).returncode == -9
    assert sorted(path.name for path in Path("out").glob("*.flo")) == ["f8.flo", "f9.flo"]
    request = Request(Path("shot"), output=Path("out"), resume=True)
    run(ChosenMethod(lambda *_: PhaseCorrelation(), {}), request)
    assert capsys.readouterr().out == "Wrote 2 pairs to out; kept 2 from before\n"
    assert [read_flow(f"out/f{number}.flo")[0, 0, 0] for number in range(8, 12)] == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("error", "code"), [(KeyboardInterrupt, 130), (MemoryError, 3), (ZeroDivisionError, 3)]
)
def test_only_a_failed_gate_gives_exit_code_1(cli, monkeypatch, error, code):
    def fail(case):
        raise error

    monkeypatch.setattr("flowkit.evaluation.report.score", fail)
    assert cli("evaluate", "in", "true", "--max-epe", 1)[:2] == (code, "")


def test_a_light_install_scores_and_says_what_the_other_commands_lack():
    code = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["numba", "safetensors", "scipy", "skimage", "torch"]))
        from flowkit_cli.app import main
        print(*[main(command.split()) for command in sys.argv[1:]])
    """
    save_frames(Path("shot"))
    light = ["--help", "evaluate in/a.flo b.flo", "visualize b.flo", "convert b.flo b.npy"]
    heavy = ["filterflow shot", "infer shot", "train-bright --dataset frames --root shot"]
    write_flow("b.flo", constant(1, 3))
    finished = run_python(code, *light, *heavy)
    assert finished.stdout.splitlines()[-1] == "0 0 0 0 3 3 3", finished.stderr
    assert "needs the package numba" in finished.stderr and "Traceback" not in finished.stderr
    assert not Path("shot_flow").exists()
