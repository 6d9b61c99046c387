"""Mounts sandboxmount behind the slow link."""

import contextlib
import tempfile

from tests.harness.mounts import mounted
from tests.harness.sandboxes import sandbox

PROVIDERS = {"daytona": "Daytona", "modal": "Modal", "ssh": "ssh"}  # Each with its title.
LINK = {"rtt_ms": 40, "mbit": 400}


@contextlib.contextmanager
def mounted_product(provider, backing, write_back=False):
    with (
        tempfile.TemporaryDirectory() as state,
        sandbox(provider, backing, **LINK) as box,
        mounted(box, state, ["--write-back"] * write_back, timeout=900) as mount,
    ):
        yield mount
