"""The examples in the README and the manual."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from flowkit import write_flow
from tests.helpers import ROOT, constant

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the examples are for a POSIX shell")
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "data/README.md"]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def label(page):
    return str(page.relative_to(ROOT))


# Blocks marked `bash` instead need a dataset, a GPU or a long time.
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "sh") or blocks(page, "python")], ids=label
)
def test_the_examples_run(cli, page):
    Path("data").symlink_to(ROOT / "data")
    lines = "".join(blocks(page, "sh")).splitlines()
    programs, names = blocks(page, "python"), {}
    for line in lines:
        if line.startswith("S="):
            folder = line[2:]
            continue
        outcome = cli(*shlex.split(line.replace("$S", folder) if "$S" in line else line)[1:])
        assert outcome.code == 0, f"{line}\n{outcome.err}"
    for program in programs:
        exec(program, names)


def test_the_gate_script(cli, monkeypatch):
    def gate(error):
        write_flow("my results/a.flo", constant(error, 0))
        command = ["sh", "gate.sh", "my results", "truth", "baseline.json"]
        return subprocess.run(command, capture_output=True, timeout=120).returncode

    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    Path("gate.sh").write_text(*blocks(ROOT / "docs/ci.md", "bash"))
    write_flow("truth/a.flo", constant(0, 0))
    write_flow("earlier/a.flo", constant(1, 0))
    cli("evaluate", "earlier", "truth", "-o", "baseline.json")
    assert [gate(error) for error in (1.01, 1.03, float("nan"))] == [0, 1, 2]
    assert "Not scored" in Path("flow.html").read_text("utf-8")


def test_every_page_picture_and_command_is_reached():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    index = (ROOT / "docs/index.md").read_text("utf-8")
    pages = {page.name for page in ROOT.glob("docs/*.md")} - {"index.md"}
    commands = [file.stem.replace("_", "-") for file in ROOT.glob("flowkit_cli/commands/[!_]*.py")]
    assert [name for name in pages if f"({name})" not in index] == []
    assert [file for file in ROOT.glob("docs/images/*") if f"images/{file.name})" not in text] == []
    assert [name for name in commands if f"flowkit {name}" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=label)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
