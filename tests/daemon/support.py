"""Fixtures and helpers for the daemon's and the commands' tests."""

import contextlib
import json

import pytest

from sandboxmount import vfs
from sandboxmount.remote import Change, Op
from tests.harness.mounts import mounted
from tests.harness.sandboxes import sandbox
from tests.harness.users import run_bounded


@pytest.fixture
def place(tmp_path):
    """Call it for a sandbox and a mountpoint, with nothing mounted yet."""
    with contextlib.ExitStack() as stack:

        def make(provider, *options, name="state", **sandbox_options):
            (backing := tmp_path / f"{provider}-files").mkdir()
            box = stack.enter_context(sandbox(provider, backing, **sandbox_options))
            return stack.enter_context(mounted(box, tmp_path / name, options, timeout=100, start=False))

        yield make


@pytest.fixture
def local(place):
    return place("local")


@pytest.fixture
def started(local):
    local.start()
    return local


def succeeds(done):
    assert done.returncode == 0, done.stderr
    return done.stdout


def refused(done, code, *words):
    """The command failed with this status, and with one line that holds these words."""
    assert (done.returncode, len(done.stderr.splitlines())) == (code, 1), done.stderr
    for word in words:
        assert str(word) in done.stderr


def shell(mount, script):
    """Run a script in the mount. $R is the same directory, reached directly."""
    env = mount.env | {"M": str(mount.path), "R": str(mount.box.backing)}
    return succeeds(run_bounded(["bash", "-ec", f'cd "$M"; set -x\n{script}'], env))


def status_of(mount):
    (report,) = json.loads(succeeds(mount.cli("status", "--json", mount.path)))
    return report


def state_directory(mount):
    return mount.state / "state" / "sandboxmount"


def park(mount, files, root=None):
    """Put a parked creation of each named file in the mount's journal."""
    root = root or mount.box.root
    with vfs.Journal.open(state_directory(mount), vfs.Origin(mount.box.provider, mount.box.id, root)) as journal:
        for number, (name, data) in enumerate(files.items(), start=1):
            (spool := journal.new_spool()).write_bytes(data)
            path = f"{root}/{name}".encode()
            change = Change(Op.WRITE, path, create=True, mode=0o644, keep=0, extents=((0, len(data)),), size=len(data))
            journal.save(vfs.JournalRow(number, change, file=number, spool=spool, parked="No space left on device"))
