"""The bound on unsent bytes."""

import errno

import trio
from trio.testing import wait_all_tasks_blocked

from sandboxmount import vfs
from tests.harness.errnos import errno_of
from tests.harness.waiting import until
from tests.harness.workspaces import MIB, in_every_mode, wait_for_recovery, with_write_back


@in_every_mode
async def test_one_change_above_the_bound_stops_nothing(workspace, autojump_clock):
    async with workspace.mount(cache_size=vfs.MIN_CACHE_SIZE) as drive, trio.open_nursery() as callers:
        with workspace.network.holding("apply", "huge"), trio.fail_after(20):
            callers.start_soon(drive.write_file, "huge", bytes(2 * MIB))
            await until(workspace.requests)
            await drive.write_file("small", b"x")
            await until(lambda: workspace.contents() == {"small": b"x"})


@with_write_back
async def test_writers_wait_at_the_bound_and_fail_if_nothing_moves(workspace, autojump_clock):
    async def write(names):
        for name in names:
            await drive.write_file(name, bytes(400_000))

    async with workspace.mount(cache_size=MIB) as drive:
        await drive.listdir()
        async with trio.open_nursery() as callers:
            with workspace.network.holding("apply"):
                callers.start_soon(write, "abcdefgh")
                await until(workspace.requests)
                await wait_all_tasks_blocked()
                assert drive.fs.status().unsent_bytes == 4 * 400_000
        await drive.fs.sync()
        with workspace.network.unanswered("apply"):
            assert await errno_of(write("ijklmnop")) == errno.ENOSPC
        await wait_for_recovery(drive)
    assert sorted(workspace.contents()) == list("abcdefghijkl")
