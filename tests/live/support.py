"""Sandboxes, counts of round trips, and waiting for a watch."""

import contextlib
import os
import tempfile
from pathlib import Path

import pytest
import trio

from sandboxmount.remote import Remote
from tests.harness.mounts import mounted
from tests.harness.sandboxes import sandbox
from tests.harness.waiting import until
from tests.scenarios.scene import Scene

NEVER = 600  # As a `ttl`, it leaves events as the only way for a change to show.


@pytest.fixture
def make_box():
    with contextlib.ExitStack() as stack:

        def make(provider, *extra, **options):
            backing = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            backing.chmod(0o777)
            return stack.enter_context(sandbox(provider, backing, extra=extra, **options))

        yield make


@pytest.fixture
def calls(monkeypatch):
    """Each question put to the sandbox, as its name and its arguments."""
    made = []

    def record(name):
        real = getattr(Remote, name)

        async def recorded(self, *arguments):
            made.append((name, *arguments))
            return await real(self, *arguments)

        monkeypatch.setattr(Remote, name, recorded)

    for name in ("stat", "scan", "read", "pack", "usage", "count_directories"):
        record(name)
    return made


@contextlib.contextmanager
def scene_of(box, *options):
    """A real mount, which must outlive the block and log no traceback."""
    with (
        tempfile.TemporaryDirectory() as state,
        tempfile.TemporaryDirectory() as scratch,
        mounted(box, state, options, timeout=100) as mount,
    ):
        yield Scene(box, mount, Path(scratch))
        assert mount.daemon.poll() is None


async def shows(drive, directory, name, seconds=10):
    async def is_listed():
        return name in await drive.listdir(directory)

    await until(is_listed, seconds)


async def watched(drive, *directories):
    """Use the directories until a watch covers each, and leave them listed under it."""

    async def are_covered():
        for directory in directories:
            drive.fs.refresh(path_of(drive, directory))
            await drive.listdir(directory)
        return all(is_covered(drive, directory) for directory in directories)

    await until(are_covered)
    for directory in directories:
        drive.fs.refresh(path_of(drive, directory))
    for directory in directories:
        await drive.listdir(directory)


def is_covered(drive, directory):
    return drive.fs._watches.covers(path_of(drive, directory), trio.current_time())


def path_of(drive, relative):
    return bytes(Path(drive.fs.root.decode(), relative))


def make_files(top, *names):
    """A name that ends in a slash is a directory. A file holds its own name."""
    for name in names:
        path = top / name
        (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            path.write_bytes(os.fsencode(name))
