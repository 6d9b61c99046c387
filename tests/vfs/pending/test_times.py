"""A write is dated by the sandbox's clock, which in memory is years behind this machine's."""

import os
import time

import pytest
import trio

from tests.harness.memory.path import LONG_AGO_NS
from tests.harness.workspaces import MIB, in_every_mode, in_modes, wait_for_recovery, with_write_back


def mtime(workspace, name):
    return (workspace.files / name).lstat().st_mtime_ns


async def touch(drive, name):
    await drive.set(name, **dict.fromkeys(("atime_ns", "mtime_ns"), time.time_ns()))


async def save_and_touch(drive, name):
    await drive.write_file(name, b"new")
    await touch(drive, name)


EDITS = pytest.mark.parametrize(
    "edit",
    [
        lambda drive, name: drive.write_file(name, b"new"),
        lambda drive, name: drive.write_file(name, b"n", 0, 1),
        lambda drive, name: drive.append(name, b"new"),
        lambda drive, name: drive.truncate(name, 1),
        touch,
        save_and_touch,
    ],
    ids=["save", "patch", "append", "truncate", "touch", "save-and-touch"],
)


@in_every_mode
@EDITS
async def test_an_edit_is_dated_between_the_builds_before_and_after_it(workspace, edit, autojump_clock):
    workspace.put("source", b"old")
    (workspace.files / "before").touch()
    async with workspace.mount() as drive:
        await edit(drive, "source")
        shown = (await drive.stat("source")).mtime_ns
        await drive.fs.sync()
    (workspace.files / "after").touch()
    assert mtime(workspace, "before") < shown <= mtime(workspace, "source") < mtime(workspace, "after")


@with_write_back
@EDITS
async def test_a_late_edit_is_newer_than_a_build_meanwhile_and_shows_no_change(workspace, edit, autojump_clock):
    workspace.put("source", b"old")
    async with workspace.mount(offline=True) as drive:
        await drive.read_file("source")
        with workspace.box.down():
            await edit(drive, "source")
            shown = (await drive.stat("source")).mtime_ns
            await trio.sleep(60)
            (workspace.files / "output").touch()
        await wait_for_recovery(drive)
        assert mtime(workspace, "source") > mtime(workspace, "output")
        await drive.rename("source", "moved")
        await drive.fs.sync()
        (workspace.files / "moved").chmod(0o600)
        drive.fs.refresh(drive.fs.root)
        assert (await drive.stat("moved")).mtime_ns == shown
        (workspace.files / "moved").append(b"theirs")
        drive.fs.refresh(drive.fs.root)
        assert (await drive.stat("moved")).mtime_ns == mtime(workspace, "moved")


@in_every_mode
async def test_a_time_that_the_program_sets_is_kept_until_it_writes_again(workspace, autojump_clock):
    async with workspace.mount() as drive:
        for name in ("copied", "written"):
            async with drive.opened(name, os.O_WRONLY | os.O_CREAT) as file:
                await drive.write(file, 0, b"bytes")
                await drive.fset(file, mtime_ns=LONG_AGO_NS)
                if name == "written":
                    await drive.write(file, 5, b"more")
        await drive.fs.sync()
    assert mtime(workspace, "copied") == LONG_AGO_NS < mtime(workspace, "written")


@with_write_back
@pytest.mark.parametrize("is_remounted", [False, True])
async def test_an_edit_after_a_build_here_stays_newer_than_its_output(workspace, is_remounted, autojump_clock):
    """The second save takes the first one's place in the queue, ahead of the output."""
    async with workspace.mount(offline=True) as drive:
        await drive.listdir()
        with workspace.box.down():
            await drive.mkdir("starts the outage")
            for name in ("source", "output", "source"):
                await trio.sleep(20)
                await drive.write_file(name, b"bytes")
            shown = (await drive.stat("source")).mtime_ns
        if not is_remounted:
            await wait_for_recovery(drive)
            assert (await drive.stat("source")).mtime_ns == shown
    async with workspace.mount() as drive:
        await drive.fs.sync()
    assert mtime(workspace, "source") > mtime(workspace, "output")


@in_modes("batched-writeback")
async def test_an_edit_that_overtakes_a_large_output_stays_newer_than_it(workspace, autojump_clock):
    async with workspace.mount() as drive:
        with workspace.network.holding("apply", "output"):
            await drive.write_file("output", bytes(2 * MIB))
            await drive.write_file("source", b"edited")
            await trio.sleep(1)
            assert workspace.contents() == {"source": b"edited"}
        await drive.fs.sync()
        assert mtime(workspace, "source") > mtime(workspace, "output")


@with_write_back
async def test_an_edit_straight_after_a_build_here_stays_newer_too(workspace, autojump_clock):
    async with workspace.mount() as drive:
        for name in ("source", "output", "source"):
            await drive.write_file(name, b"bytes")
        await drive.fs.sync()
    assert mtime(workspace, "source") > mtime(workspace, "output")
