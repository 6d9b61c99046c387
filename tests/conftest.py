"""Keeps every test away from real providers and accounts, and fails any during which sandboxmount logs an error."""

import logging
import os
import signal

import pytest

from tests.harness.environment import offline

# The SDKs read some of their settings at import, so this cannot wait for a fixture.
if not os.environ.get("SANDBOXMOUNT_LIVE"):
    _environment = offline()
    os.environ.clear()
    os.environ.update(_environment)

# Under `nohup` or `&` these are ignored, and every program that a test signals would inherit that.
for _number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(_number) == signal.SIG_IGN:
        signal.signal(_number, lambda *_: None)


class _ErrorLog(logging.Handler):
    def __init__(self):
        super().__init__()
        self.errors = []

    def emit(self, record):
        if record.exc_info or record.levelno >= logging.ERROR:
            self.errors.append(self.format(record))


@pytest.fixture(autouse=True)
def no_errors_logged(request):
    """The mount survives its own faults by logging them, so nothing else would tell a test of one."""
    logger, log = logging.getLogger("sandboxmount"), _ErrorLog()
    logger.addHandler(log)
    yield
    logger.removeHandler(log)
    if log.errors and not request.node.get_closest_marker("logs_errors"):
        pytest.fail("\n".join(["sandboxmount logged an error:", *log.errors]), pytrace=False)


def pytest_configure(config):
    config.addinivalue_line("markers", "logs_errors: the test makes sandboxmount log an error or a traceback")


def pytest_addoption(parser):
    parser.addoption(
        "--target",
        help="run every scenario that applies on each of these: a comma list of daytona, daytona0, e2b, modal, ssh, "
        "docker, podman, gvisor or local, each with optional -nopython, -busybox, -direct or -writeback",
    )
