"""A sandbox that cannot be reached, is stopped or is deleted."""

import errno
import os

import trio

from tests.delivery.support import on, recovery
from tests.harness.errnos import errno_of, raises_errno
from tests.harness.waiting import until


@on("daytona", "daytona-direct")
async def test_a_request_that_is_still_on_its_way_cannot_outlive_its_failure(spot):
    """The first call's timeout declares the outage, and cuts short a second that has time left."""
    async with spot.mount(timeout=1.5) as drive:
        await drive.mkdir("warm")
        async with trio.open_nursery() as callers:
            for name in "ab":  # So that two requests can set out with no word from the sandbox.
                callers.start_soon(drive.mkdir, f"warm/{name}")
        spot.box.link.hold()
        async with trio.open_nursery() as callers:
            callers.start_soon(errno_of, drive.mkdir("first"))
            await trio.sleep(1)
            with raises_errno(errno.EHOSTDOWN):
                await drive.mkdir("second")
        spot.box.link.release()
        await recovery(drive)
        await drive.mkdir("third")
    assert sorted(os.listdir(spot.files)) == ["third", "warm"]


@on("daytona-writeback", "daytona-direct-writeback")
async def test_saves_made_while_the_sandbox_is_stopped_merge_and_follow_by_themselves(spot, wire):
    async with spot.mount() as drive:
        await drive.listdir()
        spot.box.stop()
        await drive.mkdir("d")
        with raises_errno(errno.EHOSTDOWN):
            await drive.fs.sync()
        for number in range(5):
            await drive.write_file("f", b"%d" % number)
            with raises_errno(errno.EHOSTDOWN):
                await drive.fs.sync()
        status = drive.fs.status()
        assert (status.link, status.unsent_changes, await drive.read_file("f")) == ("stopped", 2, b"4")
        spot.box.control(status="running")
        await recovery(drive)
    assert spot.contents() == {"f": b"4"}


@on("daytona", "modal-direct", "modal-writeback")
async def test_a_deleted_sandbox_leaves_the_bytes_in_the_journal(spot):
    async with spot.mount() as drive:
        await drive.listdir()
        spot.box.delete()
        assert await errno_of(drive.write_file("f", b"ours")) == (0 if spot.write_back else errno.EHOSTDOWN)
        await until(lambda: drive.fs.status().link == "gone")
        assert await errno_of(drive.fs.sync()) == (errno.EHOSTDOWN if spot.write_back else 0)
    [record] = spot.unsent()
    assert (record.spool.read_bytes(), bool(record.parked)) == (b"ours", not spot.write_back)
