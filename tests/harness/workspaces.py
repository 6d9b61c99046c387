"""A directory in a sandbox together with the journal of its mounts, for tests of what becomes of a change.

A test that takes `workspace` runs in memory, on both remotes, and must also take `autojump_clock`. Its calls wait for
the sandbox, unless it is marked `with_write_back` or `in_every_mode`.
"""

import contextlib
import os
import shutil

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from sandboxmount import vfs
from tests.harness import memory
from tests.harness.driver import unmounted
from tests.harness.waiting import until

MIB = 1 << 20
LONG_TTL = 10**6


def in_modes(*modes):
    return pytest.mark.parametrize("mode", modes)


with_write_back = in_modes("batched-writeback", "direct-writeback")
in_every_mode = in_modes("batched", "direct", "batched-writeback", "direct-writeback")


@pytest.fixture(params=["batched", "direct"])
def mode(request):
    return request.param


@pytest.fixture
def workspace(mode, tmp_path):
    return MemoryWorkspace(memory.Box(), tmp_path, mode)


class Workspace:
    """`files` is the directory as the sandbox has it. `network` logs and disturbs the calls that a mount makes."""

    def __init__(self, box, files, network, state, mode):
        self.box, self.files, self.network, self.state = box, files, network, state
        self.direct, self.write_back = "direct" in mode, "writeback" in mode
        self._life = None

    def mount(self, **settings):
        return self._mount({"direct": self.direct, "write_back": self.write_back, "ttl": LONG_TTL, **settings})

    @contextlib.asynccontextmanager
    async def crashing_mount(self, **settings):
        """A mount that ends as by `kill -9`, at `crash()` or on leaving: the journal is as at that moment."""
        with trio.CancelScope() as self._life:
            async with self.mount(**settings) as drive:
                yield drive
                await self.crash()
        shutil.rmtree(self.state / "state")
        (self.state / "image").rename(self.state / "state")

    async def crash(self):
        if not self._life.cancel_called:
            shutil.copytree(self.state / "state", self.state / "image")
            self._life.cancel()
        await trio.sleep_forever()

    def contents(self):
        """Every regular file's bytes, with the time left out of a conflict copy's name."""
        files = self._read_files()
        found = {"".join(name.partition(".conflict")[:2]): data for name, data in files.items()}
        assert len(found) == len(files), f"a file has several conflict copies: {list(files)}"
        return found

    def requests(self):
        """The file names in each request that has carried changes."""
        return [call.names for call in self.network.made("apply")]

    def unsent(self):
        return [row for journal in vfs.list_unsent(self.state / "state")[0] for row in journal.rows]

    def parked(self):
        return [(each.change.op, os.path.basename(each.change.path).decode()) for each in self.unsent() if each.parked]

    def spooled(self):
        return list(self.state.glob("state/journals/*/spool/*"))

    async def retry_all(self, drive):
        drive.fs.retry_parked([row.number for row in self.unsent() if row.parked])
        await drive.fs.sync()

    def assert_nothing_left(self, drive):
        status = drive.fs.status()
        assert (status.unsent_changes, status.conflicts, self.unsent()) == (0, (), [])
        drive.fs.check_invariants()  # Any spool file that remains is only waiting for the next sync.


class MemoryWorkspace(Workspace):
    def __init__(self, box, state, mode):
        super().__init__(box, box.files, box.network, state, mode)

    def put(self, name, data):
        (self.files / name).put(data)

    def _read_files(self):
        return self.files.contents()

    @contextlib.asynccontextmanager
    async def _mount(self, settings):
        async with unmounted(self.box, self.state, **settings) as drive:
            await wait_all_tasks_blocked()  # A watch that starts later would expire what the test has cached.
            yield drive


async def wait_for_recovery(drive):
    """Wait, without hurrying the mount, until the link is back and all that was queued has gone."""
    await until(lambda: (drive.fs.status().link, drive.fs.status().unsent_changes) == ("up", 0), seconds=120)
