"""The names in docs/reference.md: that none is missing, and that their examples run."""

import dataclasses
import doctest
import inspect
import pkgutil
import re
from pathlib import Path

import numpy as np
import pytest

import flowkit
from flowkit.filterflow import model
from tests.helpers import ROOT

ENTRIES = re.findall(
    r"^\.\. auto\w+:: ([\w.]+).*\n(?: +(:members:.*))?",
    (ROOT / "docs/reference.md").read_text("utf-8"),
    re.MULTILINE,
)


def documented(name, members):
    """The object, and those of its methods and properties that the reference shows."""
    owner = pkgutil.resolve_name(name)
    listed = re.findall(r"\w+", members)[1:]
    names = listed or [one for one in vars(owner) if members and not one.startswith("_")]
    found = (getattr(owner, one, None) for one in names)
    return [owner, *(one for one in found if inspect.isroutine(one) or isinstance(one, property))]


def test_every_exported_name_is_listed():
    exported = {f"{home.__name__}.{name}" for home in (flowkit, model) for name in home.__all__}
    assert exported - dict(ENTRIES).keys() == set()


@pytest.mark.parametrize(("name", "members"), ENTRIES, ids=dict(ENTRIES))
def test_a_name_is_documented_and_its_examples_run(name, members, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").symlink_to(ROOT / "data")
    owner, *methods = documented(name, members)
    # Sphinx leaves out a member without a docstring, and does not check a result's attributes.
    assert [one for one in (owner, *methods) if not one.__doc__] == []
    if dataclasses.is_dataclass(owner) and "Attributes\n" in owner.__doc__:
        fields = {one.name for one in dataclasses.fields(owner) if one.repr}
        own = fields & inspect.get_annotations(owner).keys()
        assert own - set(re.findall(r"\w+", owner.__doc__)) == set()
    names = {"np": np, "flowkit": flowkit, owner.__name__: owner}
    for one in (owner, *methods):
        examples = doctest.DocTestParser().get_doctest(one.__doc__, names, name, None, None)
        assert doctest.DocTestRunner(verbose=False).run(examples).failed == 0
