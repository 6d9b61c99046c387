"""What a sync waits for, and which failures it reports."""

import errno
import os

import trio
from trio.testing import wait_all_tasks_blocked

from tests.harness.errnos import raises_errno
from tests.harness.waiting import until
from tests.harness.workspaces import with_write_back


@with_write_back
async def test_sync_waits_for_the_write_that_replaces_the_one_it_saw(workspace, autojump_clock):
    async def sync_and_look():
        await drive.fs.sync()
        assert workspace.contents() == {"d/f": b"second"}

    async with workspace.mount() as drive, trio.open_nursery() as callers:
        with workspace.network.holding("apply"):
            await drive.mkdir("d")
            await until(workspace.requests)
            await drive.write_file("d/f", b"first")
            callers.start_soon(sync_and_look)
            await wait_all_tasks_blocked()
            await drive.write_file("d/f", b"second")


@with_write_back
async def test_fsync_of_a_directory_ignores_a_conflict_in_another(workspace, autojump_clock):
    (workspace.files / "a").mkdir()
    workspace.put("b/f", b"base")
    async with workspace.mount() as drive:
        await drive.listdir("a")
        async with drive.opened("b/f", os.O_WRONLY | os.O_TRUNC) as handle:
            (workspace.files / "b/f").write_bytes(b"theirs, longer")
            await drive.write(handle, 0, b"ours")
        await drive.write_file("a/ok", b"x")
        await drive.fsync_directory("a")
        with raises_errno(errno.EIO):
            await drive.fsync_directory()
