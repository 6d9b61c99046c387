import pytest

from tests.harness import memory
from tests.harness.fixtures import make_box  # noqa: F401


@pytest.fixture
def box():
    """Its round trips take a little time, so that what is seen later has a later time on the mock clock."""
    return memory.Box(rtt=0.001)
