"""A directory to deliver to, and ways to get between the outbox and the sandbox."""

import contextlib
import errno
import os
import shutil
import sqlite3
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
import trio

from sandboxmount import vfs
from sandboxmount.remote import NoAnswer
from sandboxmount.remote.batched.transport import BatchedTransport
from sandboxmount.remote.direct.transport import DirectTransport
from tests.harness.driver import origin_of, unmounted
from tests.harness.errnos import raises_errno
from tests.harness.sandboxes import Sandbox
from tests.harness.waiting import until

LONG_AGO = 1_600_000_000
MIB = 1 << 20


def on(*targets):
    return pytest.mark.parametrize("target", targets)


@dataclass
class Spot:
    box: Sandbox
    files: Path
    """The mounted directory, as the sandbox has it."""
    state: Path
    direct: bool
    write_back: bool

    @property
    def origin(self):
        return origin_of(self.box, self.files.relative_to(self.box.backing))

    def mount(self, **settings):
        settings = {"direct": self.direct, "write_back": self.write_back, "ttl": 60, **settings}
        return unmounted(self.box, self.state, self.files.relative_to(self.box.backing), **settings)

    @contextlib.asynccontextmanager
    async def doomed(self, **settings):
        """A mount that ends as by `kill -9`, at `drive.crash()` or on leaving: the journal is as at that moment."""
        live, image = self.state / "state", self.state / "image"
        with trio.CancelScope() as life:
            async with self.mount(**settings) as drive:

                def crash():
                    if not life.cancel_called:
                        shutil.copytree(live, image)
                        life.cancel()

                drive.crash = crash
                yield drive
                crash()
                await trio.sleep_forever()
        shutil.rmtree(live)
        image.rename(live)

    def put(self, name, data):
        put(self.files / name, data)

    def contents(self):
        """Every regular file's bytes, with the time left out of a conflict copy's name."""
        files = [path for path in self.files.rglob("*") if path.is_file()]
        found = {"".join(str(f.relative_to(self.files)).partition(".conflict")[:2]): f.read_bytes() for f in files}
        assert len(found) == len(files), f"a file has several conflict copies: {files}"
        return found

    def unsent(self):
        return [row for journal in vfs.list_unsent(self.state / "state")[0] for row in journal.rows]

    def parked(self):
        return [(each.change.op, os.path.basename(each.change.path).decode()) for each in self.unsent() if each.parked]

    def spooled(self):
        return list(self.state.glob("state/journals/*/spool/*"))

    def staged_bytes(self):
        return sum(path.stat().st_size for path in self._staging().glob("*.[0-9]*"))

    def _staging(self):
        with contextlib.closing(sqlite3.connect(next(self.state.glob("state/*/*/*.sqlite3")))) as database:
            [(owner,)] = database.execute("SELECT id FROM origin")
        return self.box.tmp / f"sandboxmount-{os.geteuid()}" / owner


def put(path, data):
    """A file that was written long ago, so that any later write changes its mtime."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    path.chmod(0o644)
    os.utime(path, (LONG_AGO, LONG_AGO))


class Wire:
    """Sees each request that carries changes, once its bytes are staged. The request itself is the real one."""

    def __init__(self, monkeypatch):
        self.requests = []  # The file names in each.
        self.meddle = None  # Given the names and a function that sends the request.
        for transport in (BatchedTransport, DirectTransport):
            monkeypatch.setattr(transport, "apply", self._tapped(transport.apply))

    def _tapped(self, apply):
        async def tapped(transport, steps, *rest):
            names = [os.path.basename(step.change.path).decode() for step in steps]
            self.requests.append(names)

            async def send():
                return await apply(transport, steps, *rest)

            return await (self.meddle(names, send) if self.meddle else send())

        return tapped

    @contextlib.contextmanager
    def meddling(self, meddle):
        self.meddle = meddle
        try:
            yield
        finally:
            self.meddle = None

    @contextlib.contextmanager
    def holding(self, *names):
        """Requests with any of these names, or all requests, wait for the end of the block."""
        released = trio.Event()

        async def hold(carried, send):
            if not names or set(names) & set(carried):
                await released.wait()
            return await send()

        with self.meddling(hold):
            yield
        released.set()

    def unanswered(self, *names, applied=False):
        """Requests with any of these names, or all requests, get no answer."""

        async def swallow(carried, send):
            if names and not set(names) & set(carried):
                return await send()
            if applied:
                await send()
            raise NoAnswer(errno.ETIMEDOUT, "no answer came")

        return self.meddling(swallow)


async def recovery(drive):
    """Wait, without hurrying it, until the link is back and all that was queued has gone."""
    await until(lambda: (drive.fs.status().link, drive.fs.status().unsent_changes) == ("up", 0))


async def retry_all(drive):
    drive.fs.retry_parked(range(10_000))
    await drive.fs.sync()


class Disk:
    """A small tmpfs."""

    def __init__(self, path):
        self.path = path
        self._filler = path / "filler"

    def fill(self):
        """Use up every block and every inode."""
        self._filler.mkdir()
        with raises_errno(errno.ENOSPC), open(self._filler / "blocks", "wb", buffering=0) as file:
            while True:
                file.write(bytes(MIB))
        with raises_errno(errno.ENOSPC):
            for number in range(10_000):
                (self._filler / str(number)).touch()

    def free(self):
        shutil.rmtree(self._filler)

    def remount(self, option):
        subprocess.run(["mount", "-o", f"remount,{option}", self.path], check=True, timeout=30)


@contextlib.contextmanager
def small_disk(path):
    path.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m,nr_inodes=200", "small", path], check=True, timeout=30)
    try:
        yield Disk(path)
    finally:
        subprocess.run(["umount", "-l", path], check=True, timeout=30)
