"""Sphinx builds the manual and the reference: `make docs`. Any warning fails it."""

import re

import flowkit

project, version = "flowkit", flowkit.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "numpydoc"]
myst_heading_anchors = 3
myst_enable_extensions = ["dollarmath"]
default_role, smartquotes, toc_object_entries_show_parents = "code", False, "hide"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
numpydoc_show_class_members = False
# No docstring, a parameter that is missing, unknown or out of order, and no word on the result.
numpydoc_validation_checks = {"GL08", "PR01", "PR02", "PR03", "RT01", "YD01"}
# Nobody constructs these. A result lists its attributes instead, which a test checks.
numpydoc_validation_exclude = {r"\.(Estimator|FilterEstimate)$"}
numpydoc_validation_overrides = {"PR01": [r"(?s)\A(?!.*Parameters\n).*Attributes\n"]}


def add_toctree(app, name, source):
    """The index is plain Markdown, for code hosts. Its links give Sphinx the order of the pages."""
    if name == "index":
        pages = "\n".join(re.findall(r"\]\(([\w-]+)\.md\)", source[0]))
        source[0] += f"\n```{{toctree}}\n:hidden:\n\n{pages}\n```\n"


def setup(app):
    app.connect("source-read", add_toctree)
