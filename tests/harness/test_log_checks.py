"""A logged fault fails the test during which it was logged."""

import os
import sys

import pytest

from tests.harness.mounts import mounted
from tests.harness.sandboxes import sandbox
from tests.harness.servers import REPOSITORY
from tests.harness.users import run_bounded

CASES = """
import logging, pytest
log = logging.getLogger("sandboxmount.some.module")
def test_error(): log.error("broken")
def test_traceback(): log.warning("broken", exc_info=ValueError())
def test_warning(): log.warning("slow")
@pytest.mark.logs_errors
def test_marked(): log.error("broken")
"""


def test_an_error_or_a_traceback_in_this_process_fails_an_unmarked_test(tmp_path):
    (tmp_path / "test_cases.py").write_text(CASES)
    command = [sys.executable, "-m", "pytest", "-q", "-rE", "-p", "tests.conftest"]
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    lines = run_bounded(command, env=environment, cwd=tmp_path).stdout.splitlines()
    failed = [line.split()[1] for line in lines if line.startswith("ERROR test_cases")]
    assert failed == ["test_cases.py::test_error", "test_cases.py::test_traceback"]


def test_a_traceback_in_a_daemons_log_fails_on_leaving_the_mount(tmp_path):
    with (
        sandbox("local", tmp_path) as box,
        pytest.raises(AssertionError, match="logged a traceback"),
        mounted(box, tmp_path / "state", start=False) as mount,
    ):
        mount.log.write_text("Traceback (most recent call last):\n")
