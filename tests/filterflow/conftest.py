import pytest

from flowkit.filterflow.jit import Workers


@pytest.fixture
def workers():
    with Workers(3) as pool:
        yield pool
