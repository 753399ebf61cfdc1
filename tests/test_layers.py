"""Imports run one way, also those inside functions."""

import ast
from graphlib import TopologicalSorter

from tests.helpers import ROOT

LAYERS = [
    "core",
    "imageops depth",
    "io",
    "datasets viz",
    "results",
    "records",
    "sequence_folder",
    "saved sequences",
    "evaluation",
    "classical",
    "filterflow",
    "measurement",
    "alignment",
    "nets",
    "fusion",
    "interpolation tracking",
    "brightflow",
    "precompile",
]
DEPTHS = {name: depth for depth, names in enumerate(LAYERS) for name in names.split()}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "flowkit").rglob("*.py")
}


def imports(node):
    if isinstance(node, ast.If) and getattr(node.test, "id", "") == "TYPE_CHECKING":
        return
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    if isinstance(node, ast.ImportFrom):
        for alias in node.names:
            inner = f"{node.module}.{alias.name}"
            yield inner if inner in MODULES else node.module
    for child in ast.iter_child_nodes(node):
        yield from imports(child)


GRAPH = {
    name: set(imports(ast.parse(path.read_text("utf-8")))) & set(MODULES) - {"flowkit"}
    for name, path in MODULES.items()
}


def test_no_modules_import_each_other_in_a_circle():
    assert set(TopologicalSorter(GRAPH).static_order()) == set(MODULES)


def test_each_folder_imports_only_from_lower_layers():
    folders = {(name.split(".")[1], one.split(".")[1]) for name in GRAPH for one in GRAPH[name]}
    assert [
        pair for pair in folders if len(set(pair)) > 1 and DEPTHS[pair[0]] <= DEPTHS[pair[1]]
    ] == []
