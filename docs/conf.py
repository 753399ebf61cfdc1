"""Sphinx builds the manual and the reference: `make docs`. Any warning fails it."""

import flowkit

project, version = "flowkit", flowkit.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "numpydoc"]
myst_heading_anchors = 3
myst_enable_extensions = ["dollarmath"]
autodoc_member_order = "bysource"
autodoc_typehints = "none"
numpydoc_show_class_members = False
# No docstring, a parameter that is missing, unknown or out of order, and no word on the result.
numpydoc_validation_checks = {"GL08", "PR01", "PR02", "PR03", "RT01", "YD01"}
# Nobody constructs these. A result lists its attributes instead, which a test checks.
numpydoc_validation_exclude = {r"\.(Estimator|FilterEstimate)$"}
numpydoc_validation_overrides = {"PR01": [r"(?s)\A(?!.*Parameters\n).*Attributes\n"]}
