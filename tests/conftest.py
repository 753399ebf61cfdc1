import json
import os
from pathlib import Path
from typing import NamedTuple

import pytest


@pytest.fixture(scope="session")
def benchmark_data():
    root = os.environ.get("FLOWKIT_DATA")
    if not root or not Path(root).is_dir():
        pytest.skip("FLOWKIT_DATA does not point at the benchmark data")
    return Path(root).resolve()


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run `flowkit ARGUMENTS` in this process, with `tmp_path` as the current folder."""
    from flowkit_cli.app import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        code = main([str(argument) for argument in arguments])
        return Outcome(code, *capsys.readouterr())

    return run


@pytest.fixture
def workers():
    from flowkit.imageops.workers import Workers

    with Workers(3) as pool:
        yield pool
