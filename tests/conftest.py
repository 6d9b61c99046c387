"""Keeps every test off the public providers and away from the developer's own accounts."""

import os

from tests.harness.environment import offline

# The SDKs read some of their settings at import, so this cannot wait for a fixture.
if not os.environ.get("SANDBOXMOUNT_LIVE"):
    _environment = offline()
    os.environ.clear()
    os.environ.update(_environment)


def pytest_addoption(parser):
    parser.addoption(
        "--target",
        help="run every scenario that applies on each of these: a comma list of daytona, modal or local, "
        "each with optional -nopython, -busybox, -direct or -writeback",
    )
