"""A sandbox that is stopped or deleted."""

import errno

from tests.harness.errnos import errno_of, raises_errno
from tests.harness.waiting import until
from tests.harness.workspaces import in_every_mode, wait_for_recovery, with_write_back


@with_write_back
async def test_saves_made_while_the_sandbox_is_stopped_merge_and_follow_by_themselves(workspace, autojump_clock):
    workspace.box.watches.mode = "off"  # The end of a watch would expire the listing.
    async with workspace.mount() as drive:
        await drive.listdir()
        workspace.box.stop()
        await drive.mkdir("d")
        with raises_errno(errno.EHOSTDOWN):
            await drive.fs.sync()
        for number in range(5):
            await drive.write_file("f", b"%d" % number)
            with raises_errno(errno.EHOSTDOWN):
                await drive.fs.sync()
        status = drive.fs.status()
        assert (status.link, status.unsent_changes, await drive.read_file("f")) == ("stopped", 2, b"4")
        workspace.box.resume()
        await wait_for_recovery(drive)
    assert workspace.contents() == {"f": b"4"}


@in_every_mode
async def test_a_deleted_sandbox_leaves_the_bytes_in_the_journal(workspace, autojump_clock):
    workspace.box.watches.mode = "off"  # The end of a watch would expire the listing.
    async with workspace.mount() as drive:
        await drive.listdir()
        workspace.box.delete()
        assert await errno_of(drive.write_file("f", b"ours")) == (0 if workspace.write_back else errno.EHOSTDOWN)
        await until(lambda: drive.fs.status().link == "gone")
        assert await errno_of(drive.fs.sync()) == (errno.EHOSTDOWN if workspace.write_back else 0)
    [record] = workspace.unsent()
    assert (record.spool.read_bytes(), bool(record.parked)) == (b"ours", not workspace.write_back)
