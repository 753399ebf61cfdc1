import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def benchmark_data():
    root = os.environ.get("FLOWKIT_DATA")
    if not root or not Path(root).is_dir():
        pytest.skip("FLOWKIT_DATA does not point at the benchmark data")
    return Path(root)
