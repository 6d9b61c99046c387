import pytest

from tests.harness.memory import Box
from tests.harness.trees import make_files


@pytest.fixture
def box():
    box = Box(rtt=0.001)
    make_files(box.files, "top/d/f", "top/d/g", "top/e/h")
    return box
