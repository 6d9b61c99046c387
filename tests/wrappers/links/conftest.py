import pytest

from tests.harness import memory
from tests.harness.fixtures import make_box  # noqa: F401


@pytest.fixture
def box():
    return memory.Box()
