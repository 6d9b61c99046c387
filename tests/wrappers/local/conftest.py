import pytest

from tests.harness import memory


@pytest.fixture
def box():
    return memory.Box()
