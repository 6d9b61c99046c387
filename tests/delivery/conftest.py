"""A test that takes `spot` runs on both remotes, and the providers take turns. `on(...)` chooses other targets."""

import contextlib
import tempfile
import zlib
from pathlib import Path

import pytest

from sandboxmount.vfs.remote_changes import RemoteChanges
from tests.delivery.support import Spot, Wire
from tests.harness.sandboxes import sandbox


def pytest_generate_tests(metafunc):
    chosen = [mark.args[0] for mark in metafunc.definition.iter_markers("parametrize")]
    if "target" in metafunc.fixturenames and not any("target" in names for names in chosen):
        first, second = (
            ("daytona", "modal") if zlib.crc32(metafunc.function.__name__.encode()) % 2 else ("modal", "daytona")
        )
        metafunc.parametrize("target", [first, f"{second}-direct"])


@pytest.fixture(scope="session")
def delivery_boxes(tmp_path_factory):
    """Starts each stand-in on first use, and keeps it."""
    boxes = {}
    with contextlib.ExitStack() as stack:

        def get(provider, *options):
            if (provider, options) not in boxes:
                backing = tmp_path_factory.mktemp(provider)
                backing.chmod(0o755)
                boxes[provider, options] = stack.enter_context(sandbox(provider, backing, extra=options))
            return boxes[provider, options]

        yield get


@pytest.fixture
def spot(target, delivery_boxes, monkeypatch):
    """A target is a provider, then any of -direct, -writeback and -nobody."""
    # These tests cut the link and rely on cached listings, which a watch that began late would expire.
    monkeypatch.setattr(RemoteChanges, "on_watch_started", lambda *_: None)
    provider, *traits = target.split("-")
    box = delivery_boxes(provider, *["--user=nobody"] * ("nobody" in traits))
    with tempfile.TemporaryDirectory(dir=box.backing) as files, tempfile.TemporaryDirectory() as state:
        Path(files).chmod(0o777)
        yield Spot(box, Path(files), Path(state), direct="direct" in traits, write_back="writeback" in traits)
    if box.server:
        box.link.release()
        box.control(heal=True, status="running")


@pytest.fixture
def wire(monkeypatch):
    return Wire(monkeypatch)
