"""A file that stays open after its write has failed."""

import errno
import os

import pytest

from tests.harness.errnos import raises_errno
from tests.harness.workspaces import in_every_mode, wait_for_recovery


@in_every_mode
@pytest.mark.parametrize("meanwhile", ["nothing", "write", "chmod", "rename"])
async def test_a_refused_write_is_still_shown_and_goes_with_the_next_fsync(workspace, meanwhile, autojump_clock):
    name, data = "g" if meanwhile == "rename" else "f", b"ours"
    workspace.put("f", b"0123456789")
    async with workspace.mount() as drive, drive.opened("f", os.O_RDWR) as handle:
        await drive.write(handle, 0, data)
        with workspace.box.refusing(errno.EROFS):
            for _ in range(2):
                with raises_errno(errno.EROFS):
                    await drive.fsync(handle)
            assert await drive.read(handle, 0, 100) == b"ours456789"
        if meanwhile == "write":
            data += b"!"
            await drive.write(handle, 4, b"!")
        elif meanwhile == "chmod":
            await drive.set("f", mode=0o600)
        elif meanwhile == "rename":
            await drive.rename("f", "g")
        await drive.fsync(handle)
    assert workspace.contents() == {name: data + b"0123456789"[len(data) :]}


@pytest.mark.parametrize("applied", [False, True])
async def test_an_open_file_is_written_again_after_an_unanswered_write(workspace, applied, autojump_clock):
    async with workspace.mount() as drive, drive.opened("f", os.O_RDWR | os.O_CREAT) as handle:
        await drive.write(handle, 0, b"one")
        with workspace.network.unanswered("apply", applied=applied), raises_errno(errno.ETIMEDOUT):
            await drive.fsync(handle)
        await wait_for_recovery(drive)
        await drive.write(handle, 3, b" two")
    assert (workspace.contents(), workspace.unsent()) == ({"f": b"one two"}, [])
