"""A test that takes `site` or `place` runs once for each kind of remote, and the providers take turns.

A kind is an image, which decides the remote: python (Batched), coreutils, busybox or bare (Direct).
`remotes("bare")` picks kinds, and `remotes("busybox-modal")` a provider too. "direct-local" is Direct on this machine.
SANDBOXMOUNT_EVERY_REMOTE=1 runs each kind on both providers.

A test marked `contract` also runs on the sandbox in memory, as Batched ("python-memory") and as Direct
("direct-memory") if its kinds include them. `real_only(reason)` exempts it.
"""

import contextlib
import os
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import pytest

from sandboxmount import kit
from tests.harness import memory, sandboxes
from tests.remote.site import memory_box, visit, visit_memory

STANDINS = ("daytona", "modal")
WITH_SHELL = ("python", "coreutils", "busybox")


def pytest_configure(config):
    config.addinivalue_line("markers", "remotes(*kinds, options=()): the remotes to test, and options for the stand-in")
    config.addinivalue_line("markers", "contract: the sandbox in memory must pass this test too")
    config.addinivalue_line("markers", "real_only(reason): a contract test that is about a real disk or staging")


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
    if metafunc.definition.get_closest_marker("contract") and not metafunc.definition.get_closest_marker("real_only"):
        chosen += sorted({"python-memory" if kind.startswith("python") else "direct-memory" for kind in chosen})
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
    if provider == "memory":
        yield memory_box()
        return
    marker = request.node.get_closest_marker("remotes")
    options = tuple(marker.kwargs.get("options", ())) if marker else ()
    box = remote_boxes(provider, "python" if provider == "local" else image, options)
    for name, value in box.env.items():
        monkeypatch.setenv(name, value)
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


@dataclass
class MemoryPlace:
    box: memory.Box
    files: memory.MemoryPath
    force_direct: bool

    def visit(self, files=None):
        return visit_memory(self.box, files or self.files, self.force_direct)


@pytest.fixture
async def place(remote_kind, remote_box):
    force_direct = not remote_kind.startswith("python")
    if isinstance(remote_box, memory.Box):
        yield MemoryPlace(remote_box, remote_box.files, force_direct)
        return
    files = Path(tempfile.mkdtemp(dir=remote_box.backing))
    files.chmod(0o777)
    async with kit.Client(remote_box.provider) as client:
        yield Place(remote_box, await client.get(remote_box.id), files, force_direct)


@pytest.fixture
async def site(place):
    async with place.visit() as site:
        yield site
