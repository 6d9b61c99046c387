"""When the journal is synced to the local disk, and what that costs."""

import errno
import threading
from unittest import mock

import pytest
import trio

from sandboxmount.vfs.outbox import DiskSync
from tests.harness.driver import origin_of
from tests.harness.errnos import raises_errno
from tests.harness.local_disks import PowerCutDisk
from tests.harness.workspaces import in_modes

pytestmark = in_modes("batched-writeback")
LOG = "journal.sqlite3-wal"


@pytest.fixture
def disk(workspace):
    return PowerCutDisk(origin_of(workspace.box).directory_in(workspace.state / "state"), seconds=0.1)


def synced_names(disk):
    return [path.name for path in disk.synced]


def make_durable(drive):
    return drive.fs._parts.outbox.make_durable()


async def test_changes_that_are_delivered_within_a_second_cost_no_sync(workspace, disk, autojump_clock):
    async with workspace.mount(disk=disk) as drive:
        for number in range(50):
            await drive.write_file(f"f{number}", b"bytes")
            await trio.sleep(0.1)
        await trio.sleep(10)
        assert (len(workspace.contents()), disk.synced, workspace.spooled()) == (50, [], [])


async def test_waiting_changes_share_one_sync_and_then_the_disk_is_left_alone(workspace, disk, autojump_clock):
    async with workspace.mount(disk=disk) as drive:
        with workspace.network.holding("apply"):
            for name in "abc":
                await drive.write_file(name, b"bytes")
                await trio.sleep(0.3)
            assert disk.synced == []
            await trio.sleep(0.3)
            assert (sorted(disk.synced[:3]), synced_names(disk)[3:5]) == (sorted(workspace.spooled()), ["spool", LOG])
            disk.synced.clear()
            await trio.sleep(10)
            await make_durable(drive)
            assert disk.synced == []


async def test_a_synced_spool_stays_until_the_removal_of_its_row_is_synced(workspace, disk, autojump_clock):
    async with workspace.mount(disk=disk) as drive:
        with workspace.network.holding("apply"):
            await drive.write_file("f", b"bytes")
            await make_durable(drive)
        await drive.fs.sync()
        assert (workspace.unsent(), len(workspace.spooled())) == ([], 1)
        await trio.sleep(1.2)
        assert (synced_names(disk).count(LOG), workspace.spooled()) == (2, [])


async def test_the_delivery_of_an_append_is_synced_before_its_receipt_can_go(workspace, disk, autojump_clock):
    async with workspace.mount(disk=disk) as drive:
        await drive.append("log", b"line")
        await trio.sleep(1.2)
        assert synced_names(disk)[:1] == [LOG]


async def test_a_file_that_is_rewritten_all_the_time_is_synced_and_stays_one_change(workspace, disk, autojump_clock):
    async with workspace.mount(disk=disk) as drive:
        with workspace.network.holding("apply") as held:
            await drive.mkdir("d")
            await held.reached()
            for number in range(100):
                await drive.write_file("d/f", b"%d" % number)
                await trio.sleep(0.07)
                assert len(workspace.spooled()) <= 3
            assert synced_names(disk).count(LOG) in (6, 7)
            await make_durable(drive)
            assert [path.read_bytes() for path in workspace.spooled()] == [b"99"]
            assert [row.fallbacks for row in workspace.unsent()] == [(), ()]


async def test_callers_share_a_sync_unless_it_began_before_their_change(workspace, disk, autojump_clock):
    async with workspace.mount(disk=disk) as drive:
        with workspace.network.holding("apply"):
            await drive.write_file("early", b"bytes")
            async with trio.open_nursery() as nursery:
                for _ in range(5):
                    nursery.start_soon(make_durable, drive)
                    await trio.sleep(0.001)
                await drive.write_file("late", b"bytes")
                for _ in range(5):
                    nursery.start_soon(make_durable, drive)
            assert synced_names(disk).count(LOG) == 2
            assert set(workspace.spooled()) <= set(disk.synced)


async def test_changes_that_are_left_at_the_end_are_synced(workspace, disk, autojump_clock):
    with workspace.network.holding("apply"):
        async with workspace.mount(disk=disk) as drive:
            await drive.write_file("f", b"bytes")
    [spool] = workspace.spooled()
    assert synced_names(disk)[:3] == [spool.name, "spool", LOG]


async def test_what_a_killed_mount_left_is_synced_by_the_next(workspace, disk, autojump_clock):
    with workspace.network.holding("apply"):
        async with workspace.crashing_mount() as drive:
            await drive.write_file("f", b"bytes")
        async with workspace.mount(disk=disk):
            await trio.sleep(1.2)
            assert disk.synced[:1] == workspace.spooled() != []


async def test_a_sync_that_could_not_begin_is_tried_again(workspace, disk, autojump_clock):
    async with workspace.mount(disk=disk) as drive:
        with workspace.network.holding("apply"):
            await drive.write_file("f", b"bytes")
            with mock.patch.object(disk, "sync", side_effect=OSError(errno.EMFILE, "")), raises_errno(errno.EMFILE):
                await make_durable(drive)
            await trio.sleep(6)
            assert disk.synced[:1] == workspace.spooled() != []
            await make_durable(drive)


async def test_a_real_disk_is_synced_in_a_thread_and_its_failure_is_not_forgotten(workspace, caplog):
    threads = set()

    def fail(descriptor):
        threads.add(threading.current_thread())
        raise OSError(errno.EIO, "Input/output error")

    async with workspace.mount(disk=DiskSync()) as drive:
        with workspace.network.holding("apply"):
            await drive.write_file("a", b"bytes")
            await make_durable(drive)
            await drive.write_file("b", b"bytes")
            with mock.patch("os.fsync", fail), raises_errno(errno.EIO):
                await make_durable(drive)
            with raises_errno(errno.EIO):
                await make_durable(drive)
        await drive.fs.sync()
    assert threads and threading.current_thread() not in threads
    assert (caplog.text.count("cannot be synced"), list(workspace.contents())) == (1, ["a", "b"])
