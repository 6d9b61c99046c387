"""Writes that become one change, or none."""

import os

import pytest

from tests.harness.waiting import until
from tests.harness.workspaces import in_every_mode, with_write_back


def sent(workspace):
    return [name for request in workspace.requests() for name in request]


@with_write_back
async def test_rewrites_merge_and_short_lived_files_never_leave(workspace, autojump_clock):
    async with workspace.mount() as drive:
        with workspace.network.holding("apply"):
            await drive.mkdir("d")
            await until(workspace.requests)
            for number in range(20):
                await drive.write_file("d/f", b"%d" % number)
                await drive.write_file("d/scratch", b"x")
                await drive.unlink("d/scratch")
            assert len(workspace.spooled()) == 1
        await drive.fs.sync()
    assert (sent(workspace), workspace.contents()) == (["d", "f"], {"d/f": b"19"})


@in_every_mode
async def test_a_create_its_bytes_mode_and_times_are_one_change(workspace, autojump_clock):
    async with workspace.mount() as drive, drive.opened("f", os.O_WRONLY | os.O_CREAT) as handle:
        await drive.write(handle, 0, b"bytes")
        await drive.set("f", mode=0o750, atime_ns=10**18, mtime_ns=10**18)
        await drive.fsync(handle)
    found = (workspace.files / "f").stat()
    assert (workspace.requests(), found.st_mode & 0o777, found.st_mtime_ns) == ([["f"]], 0o750, 10**18)


@with_write_back
@pytest.mark.parametrize("existed", [False, True])
async def test_small_unsent_appends_are_joined(workspace, existed, autojump_clock):
    old, lines = b"old\n" * existed, [b"line %d\n" % number for number in range(50)]
    if existed:
        workspace.put("log", old)
    async with workspace.mount() as drive:
        for line in lines:  # No time passes, so none of them leaves.
            await drive.append("log", line)
        assert (len(workspace.unsent()), len(workspace.spooled())) == (1, 1)
        assert await drive.read_file("log") == old + b"".join(lines)
        await drive.fs.sync()
    assert (sent(workspace), workspace.contents()) == (["log"], {"log": old + b"".join(lines)})


@with_write_back
async def test_an_append_is_not_joined_to_one_that_has_left(workspace, autojump_clock):
    async with workspace.mount() as drive:
        with workspace.network.holding("apply", applied=True) as held:
            await drive.append("log", b"one ")
            await held.reached()
            await drive.append("log", b"two ")
            await drive.append("log", b"three")
        await drive.fs.sync()
    assert (sent(workspace), workspace.contents()) == (["log", "log"], {"log": b"one two three"})
