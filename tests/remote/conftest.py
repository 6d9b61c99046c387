"""A test that takes `site` or `place` runs once for each kind of remote, and the providers take turns.

A kind is an image, which decides the remote: python (Batched), coreutils, busybox or bare (Direct).
`remotes("bare")` picks kinds, and `remotes("busybox-modal")` a provider too. "direct-local" is Direct on this machine.
SANDBOXMOUNT_EVERY_REMOTE=1 runs each kind on both providers.
"""

import contextlib
import os
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import pytest

from sandboxmount import kit
from tests.harness import sandboxes
from tests.remote.site import visit

STANDINS = ("daytona", "modal")
WITH_SHELL = ("python", "coreutils", "busybox")


def pytest_configure(config):
    config.addinivalue_line("markers", "remotes(*kinds, options=()): the remotes to test, and options for the stand-in")


def pytest_generate_tests(metafunc):
    if "remote_kind" not in metafunc.fixturenames:
        return
    marker = metafunc.definition.get_closest_marker("remotes")
    turn = zlib.crc32(metafunc.function.__name__.encode())
    chosen = []
    for number, kind in enumerate(marker.args if marker and marker.args else WITH_SHELL):
        if "-" in kind:
            chosen.append(kind)
        elif os.environ.get("SANDBOXMOUNT_EVERY_REMOTE"):
            chosen += (f"{kind}-{provider}" for provider in STANDINS)
        else:
            chosen.append(f"{kind}-{STANDINS[(turn + number) % 2]}")
    metafunc.parametrize("remote_kind", chosen)


@pytest.fixture(scope="session")
def remote_boxes(tmp_path_factory):
    """Starts each stand-in on first use, and keeps it."""
    boxes = {}
    with contextlib.ExitStack() as stack:

        def get(provider, image, options):
            key = provider, image, options
            if key not in boxes:
                backing = tmp_path_factory.mktemp(provider)
                backing.chmod(0o755)
                boxes[key] = stack.enter_context(sandboxes.sandbox(provider, backing, image=image, extra=options))
            return boxes[key]

        yield get


@pytest.fixture
def remote_box(remote_kind, remote_boxes, request, monkeypatch):
    image, provider = remote_kind.split("-")
    marker = request.node.get_closest_marker("remotes")
    options = tuple(marker.kwargs.get("options", ())) if marker else ()
    box = remote_boxes(provider, "python" if provider == "local" else image, options)
    for name, value in box.env.items():
        monkeypatch.setenv(name, value)
    # The stand-ins use no TLS, and loading the usual certificates would be most of a Daytona test's time.
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", "/nonexistent")
    yield box
    if box.server:
        box.link.release()
        box.control(heal=True, status="running")


@dataclass
class Place:
    """An empty directory in a sandbox, not yet connected to."""

    box: sandboxes.Sandbox
    sandbox: kit.Sandbox
    files: Path
    force_direct: bool

    def visit(self, files=None, **options):
        return visit(self.box, self.sandbox, files or self.files, **{"force_direct": self.force_direct, **options})


@pytest.fixture
async def place(remote_kind, remote_box):
    files = Path(tempfile.mkdtemp(dir=remote_box.backing))
    files.chmod(0o777)
    async with kit.Client(remote_box.provider) as client:
        yield Place(remote_box, await client.get(remote_box.id), files, not remote_kind.startswith("python"))


@pytest.fixture
async def site(place):
    async with place.visit() as site:
        yield site
