"""The compiled kernels' cache, in new processes."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from flowkit import FilterFlow, read_flow, read_image
from flowkit.core.normalisation.planes import normalised
from flowkit.imageops.planes import planes_of
from flowkit.imageops.workers import Workers
from tests.helpers import ROOT, SAMPLES, run_python

BLUR = """
import numpy as np
from flowkit.imageops.jit import when_compiling
from flowkit.imageops.workers import Workers
from flowkit.imageops.planes import halved
with when_compiling(lambda: print("compiling")):
    print(halved(np.ones((1, 8, 8), np.float32), Workers(1)).sum())
"""


@pytest.fixture
def installation(tmp_path, monkeypatch):
    """A copy of the package, which a child process imports from its current folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    ignored = shutil.ignore_patterns("__pycache__", "*.safetensors")
    return Path(shutil.copytree(ROOT / "flowkit", tmp_path / "flowkit", ignore=ignored))


def test_the_cache_is_used_until_a_source_that_the_kernel_imports_changes(installation):
    assert run_python(BLUR).stdout.split() == ["compiling", "16.0"]
    assert run_python(BLUR).stdout.split() == ["16.0"]
    for edited, printed in [("classical/stereo/sgm.py", []), ("imageops/simd.py", ["compiling"])]:
        with (installation / edited).open("a") as source:
            source.write("# An edit.\n")
        assert run_python(BLUR).stdout.split() == [*printed, "16.0"]


@pytest.mark.skipif(sys.platform != "linux", reason="the cache's place depends on the system")
def test_an_unwritable_installation_and_home(installation, tmp_path, monkeypatch):
    # A file in a folder's place stops even root, which ignores permissions.
    (installation / "imageops" / "__pycache__").touch()
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert run_python(BLUR).stdout.split() == ["compiling", "16.0"]
    assert run_python(BLUR).stdout.split() == ["16.0"]
    monkeypatch.setenv("HOME", str(installation / "py.typed"))
    homeless = run_python(BLUR)
    assert homeless.stdout.split() == ["compiling", "16.0"]
    assert homeless.stderr.count("set NUMBA_CACHE_DIR") == 1


def test_two_commands_compile_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    frames = [SAMPLES / "flow" / f"frame{number}.png" for number in (10, 11)]

    def start(name):
        command = [sys.executable, "-m", "flowkit_cli", "filterflow", *frames, "-o", name]
        return subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True)

    for process in [start("a.flo"), start("b.flo")]:
        assert "Compiling" in process.communicate(timeout=600)[1]
    assert "Compiling" not in start("c.flo").communicate(timeout=600)[1]
    expected = FilterFlow().estimate(*map(read_image, frames)).flow
    for name in ("a.flo", "b.flo", "c.flo"):
        np.testing.assert_array_equal(read_flow(tmp_path / name), expected)


@pytest.mark.parametrize("view", [np.s_[:], np.s_[3:, 5:, :1], np.s_[::-1], np.s_[:, ::2, ::-1]])
@pytest.mark.parametrize("masked", [False, True])
def test_the_solvers_planes_are_numpys_for_any_layout(view, masked):
    images = np.random.default_rng(0).normal(120, 20, (2, 400, 300, 3)).astype(np.uint8)
    first, second = images[0][view], images[1][view]
    mask = np.tri(*first.shape[:2], -100, bool) if masked else None
    found, expected = planes_of(first, second, Workers(1), mask), normalised(first, second, mask)
    np.testing.assert_array_equal(found[:2], expected[:2])
