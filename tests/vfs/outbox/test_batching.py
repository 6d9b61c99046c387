"""How changes share requests, and how they keep out of each other's way."""

import errno
import os

import trio

from sandboxmount.remote.errors import BadReply
from tests.harness.errnos import raises_errno
from tests.harness.waiting import until
from tests.harness.workspaces import MIB, in_modes, with_write_back


@in_modes("batched")
async def test_concurrent_callers_share_requests(workspace, autojump_clock):
    async with workspace.mount() as drive:
        await drive.listdir()
        async with trio.open_nursery() as callers:
            for number in range(100):
                callers.start_soon(drive.write_file, str(number), b"x")
        assert len(workspace.contents()) == 100
        assert len(workspace.requests()) <= 5


@in_modes("batched-writeback")
async def test_a_tree_goes_in_a_few_requests(workspace, autojump_clock):
    async with workspace.mount() as drive:
        with workspace.network.holding("apply"):
            for directory in range(30):
                await drive.mkdir(f"{directory}")
                for file in range(19):
                    await drive.write_file(f"{directory}/{file}", b"x")
        await drive.fs.sync()
    assert (len(workspace.contents()), sum(map(len, workspace.requests()))) == (570, 600)
    assert len(workspace.requests()) <= 10


@with_write_back
async def test_huge_changes_delay_no_unrelated_one(workspace, autojump_clock):
    async with workspace.mount() as drive:
        with workspace.network.holding("apply", "0", "1", "2"):
            for name in "012":
                await drive.write_file(name, bytes(17 * MIB))
            await drive.rename("0", "after")
            await drive.write_file("large", bytes(MIB))
            await drive.mkdir("small")
            await until(lambda: drive.fs.status().unsent_changes == 4)
            assert workspace.files.names() == ["large", "small"]
        await drive.fs.sync()
    assert workspace.files.names() == ["1", "2", "after", "large", "small"]


@with_write_back
async def test_a_change_that_is_never_answered_lets_go_of_its_batch(workspace, autojump_clock):
    async with workspace.mount() as drive:
        await drive.listdir()
        with workspace.network.failing("apply", "stuck", error=BadReply()):
            for name in ("before", "stuck", "after"):
                await drive.mkdir(name)
            await drive.mkdir("stuck/below")
            await until(lambda: drive.fs.status().unsent_changes == 2, seconds=120)
            async with drive.opened("waited", os.O_WRONLY | os.O_CREAT) as handle:
                await drive.fsync(handle)
            with raises_errno(errno.EIO):
                await drive.fs.sync()
            assert workspace.files.names() == ["after", "before", "waited"]
        await drive.fs.sync()
    assert (workspace.files / "stuck/below").is_dir()
