import subprocess
import sys

import pytest

from flowkit.core.errors import InputError
from flowkit.filterflow.model.settings import PRINTED, PaperSettings


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("window", 4),
        ("window", 1),
        ("window", 5.0),
        ("epochs", 0),
        ("epochs", True),
        ("recentre", -1),
        ("median", 2),
        ("seed", -1),
        ("data", "colour"),
        ("step", None),
        ("robust", "yes"),
        ("ascent", 1.5),
        ("smoothness", -1),
        ("coupling", float("nan")),
        ("kappa", float("inf")),
        ("variance", "0.1"),
    ],
)
def test_a_bad_value_is_named(name, value):
    with pytest.raises(InputError, match=f"^{name} must be"):
        PaperSettings(**{name: value})


def test_memory_is_refused_by_window_size_and_mode():
    PRINTED.check_memory(436, 1024, "flow")
    PRINTED.check_memory(2160, 3840, "stereo")
    PaperSettings().check_memory(2160, 3840, "flow")
    with pytest.raises(InputError, match=r"window of 21 on a 3840×2160 image need 19\.9 GiB"):
        PRINTED.check_memory(2160, 3840, "flow")


def test_settings_load_no_heavy_package():
    code = "import sys, flowkit.filterflow.model.settings; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "flowkit.core.errors" in loaded and not {"numba", "scipy"} & set(loaded)
