"""Weights and confidence tables suit the solver that they were fitted to, and no other."""

import json
import zlib
from functools import cache

import pytest

from benchmarks.fitting.signature import record_of, signature
from tests.helpers import ROOT

FITTED = [*ROOT.glob("flowkit/**/*.safetensors"), *ROOT.glob("flowkit/**/confidence.json")]
present = cache(signature)


@pytest.mark.parametrize("path", FITTED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_the_solver_has_not_drifted_since_the_fit(path):
    recorded = json.loads(record_of(path).read_text())
    assert recorded["crc32"] == zlib.crc32(path.read_bytes()), "it was fitted without its record"
    # None of them resolves a hundredth of a pixel.
    expected = pytest.approx(recorded["errors"], rel=0.1, abs=0.01)
    assert present(recorded["mode"]) == expected, "fit it again"
