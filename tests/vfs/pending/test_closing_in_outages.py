"""With default options, bytes that were closed in an outage are queued or parked, and never go nowhere."""

import errno
import os
import subprocess

import pytest
import trio

from tests.harness.driver import Driver
from tests.harness.errnos import errno_of, raises_errno
from tests.harness.workspaces import MIB, wait_for_recovery

CREATE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC


async def renamed_while_open(drive):
    """The rename follows a long upload, so it is journalled and nobody waits for it."""
    file = await drive.open("part", CREATE)
    await drive.write(file, 0, bytes(2 * MIB))
    await drive.rename("part", "f")
    await drive.write(file, 2 * MIB, b"tail")
    return file


async def test_bytes_that_are_closed_behind_a_queued_rename_are_parked(workspace, autojump_clock):
    async with workspace.mount() as drive:
        await drive.listdir()
        with workspace.box.down():
            assert await errno_of(drive.close(await renamed_while_open(drive))) in (errno.ETIMEDOUT, errno.EHOSTDOWN)
        await wait_for_recovery(drive)
        assert (workspace.contents(), workspace.parked()) == ({"f": bytes(2 * MIB)}, [("write", "f")])
        await workspace.retry_all(drive)
        assert workspace.contents() == {"f": bytes(2 * MIB) + b"tail"}
        workspace.put("f", b"theirs")
        drive.fs.refresh(drive.fs.root)
        assert await drive.read_file("f") == b"theirs"


async def test_a_sync_that_fails_has_journalled_every_open_file(workspace, autojump_clock):
    async with workspace.crashing_mount() as drive:
        await drive.listdir()
        with workspace.box.down():
            await renamed_while_open(drive)
            await drive.write(await drive.open("other", CREATE), 0, b"other")
            assert await errno_of(drive.fs.sync())
    async with workspace.mount() as drive:
        await drive.fs.sync()
    assert workspace.contents() == {"f": bytes(2 * MIB) + b"tail", "other": b"other"}


async def redirect(drive, name, data, flags=CREATE):
    """A shell duplicates the descriptor, and checks neither `close`."""
    with subprocess.Popen(["sh", "-c", "echo; read line"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:  # noqa: ASYNC220
        shell.stdout.readline()
        file = await Driver(drive.fs, shell.pid).open(name, flags)
        await drive.flush(file)
        await drive.write(file, 0, data)
        await drive.close(file)


@pytest.mark.parametrize(
    ("name", "data", "flags", "expected"),
    [
        ("old", b"new", CREATE, b"new"),
        ("old", b" more", os.O_WRONLY | os.O_APPEND, b"old more"),
        ("new", b"new", CREATE, b"new"),
        ("new", b"", CREATE, b""),
    ],
)
async def test_a_redirection_stays_queued(workspace, autojump_clock, name, data, flags, expected):
    workspace.put("old", b"old")
    async with workspace.mount() as drive:
        await drive.read_file("old")
        with workspace.box.down():
            await redirect(drive, name, data, flags)
            assert await drive.read_file(name) == expected
        await wait_for_recovery(drive)
        assert workspace.parked() == []
    assert workspace.contents() == {"old": b"old", name: expected}


async def test_a_redirection_that_the_sandbox_refuses_is_parked(workspace, autojump_clock):
    workspace.put("f", b"old")
    async with workspace.mount() as drive:
        with workspace.box.refusing(errno.ENOSPC), raises_errno(errno.ENOSPC):
            await redirect(drive, "f", b"new")
        assert workspace.parked() == [("write", "f")]


@pytest.mark.parametrize("has_ended", [False, True])
async def test_a_file_that_a_process_leaves_open_at_its_end_stays_queued(workspace, autojump_clock, has_ended):
    async with workspace.mount() as drive:
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:  # noqa: ASYNC220
            file = await Driver(drive.fs, process.pid).open("f", CREATE)
            await drive.write(file, 0, b"bytes")
            if has_ended:
                process.stdin.close()
                os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # noqa: ASYNC222
            with workspace.box.down():
                assert bool(await errno_of(drive.close(file))) != has_ended
        drive.fs.note_use()
        await wait_for_recovery(drive)
        await trio.sleep(60)
    assert workspace.contents() == ({"f": b"bytes"} if has_ended else {})


async def test_a_program_that_forked_with_the_file_open_still_hears_of_the_outage(workspace, autojump_clock):
    workspace.put("f", b"old")
    async with workspace.mount() as drive:
        file = await Driver(drive.fs, os.getpid()).open("f", os.O_WRONLY | os.O_TRUNC)
        await drive.flush(file)
        await drive.write(file, 0, b"new")
        with workspace.box.down():
            assert await errno_of(drive.close(file))
        assert workspace.parked() == [("write", "f")]
