import pytest


@pytest.fixture(autouse=True)
def mock_time(autojump_clock):
    """Every test here waits for deadlines."""
