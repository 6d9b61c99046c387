"""The kernel takes no reply to `forget`, so a fault there has nowhere to go but the log."""

import pytest
import trio

from sandboxmount import fuse, vfs
from sandboxmount.fuse.operations import Operations
from tests.harness import memory
from tests.harness.driver import unmounted
from tests.harness.trees import make_files
from tests.harness.waiting import until

pytestmark = pytest.mark.logs_errors


class FailsFirstForget:
    """Otherwise it is the filesystem that it wraps."""

    def __init__(self, fs):
        self.has_failed = False
        self._fs = fs

    def __getattr__(self, name):
        return getattr(self._fs, name)

    def forget(self, ino, count):
        if not self.has_failed:
            self.has_failed = True
            raise RuntimeError("a fault in forget")
        self._fs.forget(ino, count)


@pytest.fixture
def box():
    box = memory.Box()
    make_files(box.files, "a", "b", "c")
    return box


async def test_a_fault_is_logged_and_does_not_end_the_mount(box, tmp_path, caplog):
    (mountpoint := tmp_path / "mnt").mkdir()
    async with unmounted(box, tmp_path) as drive:
        fs = FailsFirstForget(drive.fs)
        async with fuse.mounted(fs, mountpoint, name="memory", options=set(), handles_locks=False):
            await trio.run_process(["rm", mountpoint / "a"])
            await until(lambda: fs.has_failed)
            assert (await trio.run_process(["cat", mountpoint / "b"], capture_stdout=True)).stdout == b"b"
    assert "a fault in forget" in caplog.text


async def test_a_fault_does_not_stop_the_rest_of_a_batch(box, tmp_path, autojump_clock):
    """The kernel alone decides what goes in one batch, so this calls the handler itself."""
    async with unmounted(box, tmp_path) as drive:
        references = [((await drive.fs.lookup(drive.caller, vfs.ROOT, name)).ino, 1) for name in (b"a", b"b", b"c")]
        assert drive.fs.status().inodes == 4
        await Operations(FailsFirstForget(drive.fs), None, None, None).forget(references)
        assert drive.fs.status().inodes == 2
