"""A second writer in the sandbox."""

import errno
import os
import random

import pytest
import trio

from sandboxmount.remote import RENAME_EXCHANGE
from tests.harness.errnos import raises_errno
from tests.harness.workspaces import MIB, in_every_mode, in_modes, with_write_back


@in_every_mode
async def test_a_waiter_gets_estale_and_carries_on_in_the_copy(workspace, caplog, autojump_clock):
    workspace.put("f", b"base")
    async with workspace.mount() as drive:
        async with drive.opened("f", os.O_RDWR) as handle:
            await drive.write(handle, 0, b"ours")
            (workspace.files / "f").write_bytes(b"theirs")
            with raises_errno(errno.ESTALE):
                await drive.fsync(handle)
            await drive.write(handle, 4, b" too")
        await drive.fs.sync()
        assert await drive.read_file("f") == b"theirs"
        [(_, copy, _)] = drive.fs.status().conflicts
    assert workspace.contents() == {"f": b"theirs", "f.conflict": b"ours too"}
    assert os.fsdecode(copy) in caplog.text
    assert workspace.unsent() == []


@in_every_mode
@pytest.mark.parametrize("size", [18, 3 * MIB])
@pytest.mark.parametrize("truncates", [False, True])
async def test_the_copy_of_a_patched_file_is_our_whole_version(workspace, size, truncates, autojump_clock):
    base = random.Random(size).randbytes(size)
    workspace.put("f", base)
    async with workspace.mount() as drive:
        async with drive.opened("f", os.O_RDWR) as handle:
            assert await drive.read(handle, 0, size) == base
            if truncates:
                await drive.fset(handle, size=size // 2)
            else:
                await drive.write(handle, 2, b"ours")
            (workspace.files / "f").write_bytes(b"the agent rewrote everything")
            with raises_errno(errno.ESTALE):
                await drive.fsync(handle)
        await drive.fs.sync()
    ours = base[: size // 2] if truncates else base[:2] + b"ours" + base[6:]
    assert (workspace.contents(), workspace.unsent()) == (
        {"f": b"the agent rewrote everything", "f.conflict": ours},
        [],
    )


@with_write_back
@pytest.mark.parametrize("existed", [False, True])
async def test_a_save_by_rename_becomes_the_copy(workspace, existed, autojump_clock):
    if existed:
        workspace.put("f", b"base")
    async with workspace.mount() as drive:
        with workspace.network.holding("apply"):
            await drive.write_file("tmp", b"ours")
            await drive.rename("tmp", "f")
            await drive.append("f", b"+")
            (workspace.files / "f").write_bytes(b"theirs")
        await drive.fs.sync()
        assert await drive.read_file("f") == b"theirs"
        [(_, copy, _)] = drive.fs.status().conflicts
        assert await drive.read_file(os.path.basename(copy)) == b"ours+"
    assert (workspace.contents(), workspace.unsent()) == ({"f": b"theirs", "f.conflict": b"ours+"}, [])


@with_write_back
async def test_a_save_by_rename_whose_reply_died_with_the_mount_makes_one_copy(workspace, autojump_clock):
    workspace.put("f", b"base")
    async with workspace.crashing_mount() as drive:
        await drive.write_file("tmp", b"ours")
        await drive.fs.sync()
        with workspace.network.unanswered("apply", applied=True) as lost:
            await drive.rename("tmp", "f")
            (workspace.files / "f").write_bytes(b"theirs")
            await lost.reached()
    async with workspace.mount() as drive:
        await drive.fs.sync()
    assert (workspace.contents(), workspace.unsent()) == ({"f": b"theirs", "f.conflict": b"ours"}, [])


async def test_two_creates_keep_both(workspace, autojump_clock):
    async with workspace.mount() as drive:
        handle = await drive.open("f", os.O_WRONLY | os.O_CREAT)
        await drive.write(handle, 0, b"ours")
        workspace.put("f", b"theirs")
        with raises_errno(errno.ESTALE):
            await drive.close(handle)
    assert workspace.contents() == {"f": b"theirs", "f.conflict": b"ours"}


async def _append(drive):
    await drive.append("d/f", b"+")


async def _rename(drive):
    await drive.rename("d/f", "d/g")
    await drive.append("d/g", b"+")


async def _unlink(drive):
    await drive.unlink("d/f")


async def _move_directory(drive):
    await drive.rename("d", "e")
    await drive.append("e/f", b"+")


async def _save_over_twice(drive):
    for data in (b"second", b"third"):
        await drive.write_file("d/tmp", data)
        await drive.rename("d/tmp", "d/f")
        await drive.append("d/f", b"+")


@with_write_back
@pytest.mark.parametrize(
    ("then", "result"),
    [
        (_append, {"d/f": b"theirs", "d/f.conflict": b"ours+"}),
        (_rename, {"d/f": b"theirs", "d/g": b"ours+"}),
        (_unlink, {"d/f": b"theirs"}),
        (_move_directory, {"e/f": b"theirs", "e/f.conflict": b"ours+"}),
        (_save_over_twice, {"d/f": b"theirs", "d/f.conflict": b"third+"}),
    ],
)
async def test_dependents_follow_the_copy(workspace, then, result, autojump_clock):
    workspace.put("d/f", b"base")
    async with workspace.mount() as drive:
        with workspace.network.holding("apply"):
            await drive.write_file("d/f", b"ours")
            await then(drive)
            (workspace.files / "d/f").write_bytes(b"theirs")
        with raises_errno(errno.EIO):
            await drive.fsync_directory()
        assert {
            name: await drive.read_file(name) for name in result if "conflict" not in name
        }.items() <= result.items()
    assert (workspace.contents(), workspace.unsent()) == (result, [])


@in_every_mode
@pytest.mark.parametrize("pause", [0, 0.021])
async def test_a_file_never_conflicts_with_itself(workspace, pause, autojump_clock):
    """With write-back, the pause lets each change meet the one before it in flight."""
    workspace.network.rtt = 0.04
    async with workspace.mount() as drive:
        for step in (
            lambda: drive.write_file("f", b"one"),
            lambda: drive.append("f", b" two"),
            lambda: drive.set("f", mode=0o600),
            lambda: drive.write_file("f", b"O", 0),
            lambda: drive.rename("f", "g"),
            lambda: drive.truncate("g", 5),
            lambda: drive.write_file("tmp", b"x" * MIB),
            lambda: drive.rename("tmp", "g"),
            lambda: drive.set("g", atime_ns=10**18, mtime_ns=10**18),
        ):
            await step()
            await trio.sleep(pause)
        async with drive.inode("g"):  # Direct knows two names for one file only while the kernel remembers it.
            for step in (
                lambda: drive.link("g", "h"),
                lambda: drive.unlink("h"),
                lambda: drive.write_file("g", b"y", 0, 1),
                lambda: drive.truncate("g", 3),
            ):
                await step()
                await trio.sleep(pause)
        await drive.fs.sync()
    assert (workspace.contents(), workspace.unsent()) == ({"g": b"xyx"}, [])


@in_every_mode
async def test_appends_never_conflict(workspace, autojump_clock):
    workspace.put("log", b"")
    async with workspace.mount() as drive, drive.opened("log", os.O_WRONLY | os.O_APPEND) as handle:
        for _ in range(2):
            await drive.write(handle, 0, b"ours ")
            (workspace.files / "log").append(b"theirs ")
            await drive.fsync(handle)
    assert workspace.contents() == {"log": b"theirs ours " * 2}


@with_write_back
async def test_old_changes_do_not_touch_newer_files(workspace, autojump_clock):
    for name in ("removed", "moved", "saved", "replaced", "written", "d/gone"):
        workspace.put(name, b"Tuesday")
    async with workspace.crashing_mount() as drive:
        with workspace.network.unanswered("apply"):
            await drive.unlink("removed")
            await drive.rename("moved", "elsewhere")
            await drive.rename("saved", "replaced")
            await drive.write_file("written", b"ours")
            await drive.unlink("d/gone")
            await drive.rmdir("d")
    newer = dict.fromkeys(("removed", "moved", "replaced", "written", "d/new"), b"Friday!")
    for name, data in newer.items():
        (workspace.files / name).write_bytes(data)
    async with workspace.mount() as drive:
        await drive.fs.sync()
        await workspace.retry_all(drive)
    assert workspace.contents() == newer | {"replaced.conflict": b"Tuesday", "written.conflict": b"ours"}
    assert workspace.parked() == [("unlink", "removed"), ("rename", "moved"), ("rmdir", "d")]


@in_modes("batched", "batched-writeback")
async def test_an_exchange_is_no_conflict_for_those_who_have_the_files_open(workspace, autojump_clock):
    workspace.put("f", b"f")
    workspace.put("g", b"g")
    async with workspace.mount(ttl=0) as drive, drive.opened("f", os.O_RDWR) as early:
        await drive.rename("g", "f", RENAME_EXCHANGE)
        await drive.fs.sync()
        async with drive.opened("g", os.O_RDWR) as late:
            for offset, handle in enumerate((early, late, early), 1):
                await drive.write(handle, offset, b"+")
                await drive.fsync(handle)
    assert workspace.contents() == {"f": b"g", "g": b"f+++"}
