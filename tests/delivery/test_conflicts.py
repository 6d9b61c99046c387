"""A second writer in the sandbox."""

import errno
import os
import random

import pytest
import trio

from sandboxmount.remote import RENAME_EXCHANGE
from tests.delivery.support import MIB, on, retry_all
from tests.harness.errnos import errno_of, raises_errno


async def test_a_waiter_gets_estale_and_carries_on_in_the_copy(spot, caplog):
    spot.put("f", b"base")
    async with spot.mount() as drive:
        async with drive.opened("f", os.O_RDWR) as handle:
            await drive.write(handle, 0, b"ours")
            (spot.files / "f").write_bytes(b"theirs")
            with raises_errno(errno.ESTALE):
                await drive.fsync(handle)
            await drive.write(handle, 4, b" too")
        assert await drive.read_file("f") == b"theirs"
        [(_, copy)] = drive.fs.status().conflicts
    assert spot.contents() == {"f": b"theirs", "f.conflict": b"ours too"}
    assert os.fsdecode(copy) in caplog.text
    assert spot.unsent() == []


@on("daytona", "local-writeback", "local-direct")
@pytest.mark.parametrize("size", [18, 3 * MIB])
@pytest.mark.parametrize("truncates", [False, True])
async def test_the_copy_of_a_patched_file_is_our_whole_version(spot, size, truncates):
    base = random.Random(size).randbytes(size)
    spot.put("f", base)
    async with spot.mount() as drive:
        async with drive.opened("f", os.O_RDWR) as handle:
            assert await drive.read(handle, 0, size) == base
            if truncates:
                await drive.fset(handle, size=size // 2)
            else:
                await drive.write(handle, 2, b"ours")
            (spot.files / "f").write_bytes(b"the agent rewrote everything")
            with raises_errno(errno.ESTALE):
                await drive.fsync(handle)
        await drive.fs.sync()
    ours = base[: size // 2] if truncates else base[:2] + b"ours" + base[6:]
    assert (spot.contents(), spot.unsent()) == ({"f": b"the agent rewrote everything", "f.conflict": ours}, [])


@on("daytona-writeback", "local-direct-writeback")
@pytest.mark.parametrize("existed", [False, True])
async def test_a_save_by_rename_becomes_the_copy(spot, wire, existed):
    if existed:
        spot.put("f", b"base")
    async with spot.mount() as drive:
        with wire.holding():
            await drive.write_file("tmp", b"ours")
            await drive.rename("tmp", "f")
            await drive.append("f", b"+")
            (spot.files / "f").write_bytes(b"theirs")
        await drive.fs.sync()
        assert await drive.read_file("f") == b"theirs"
        [(_, copy)] = drive.fs.status().conflicts
        assert await drive.read_file(os.path.basename(copy)) == b"ours+"
    assert (spot.contents(), spot.unsent()) == ({"f": b"theirs", "f.conflict": b"ours+"}, [])


@on("local-writeback", "local-direct-writeback")
async def test_a_save_by_rename_whose_reply_died_with_the_mount_makes_one_copy(spot, wire):
    spot.put("f", b"base")
    async with spot.doomed() as drive:
        await drive.write_file("tmp", b"ours")
        await drive.fs.sync()
        with wire.unanswered(applied=True):
            await drive.rename("tmp", "f")
            (spot.files / "f").write_bytes(b"theirs")
            await errno_of(drive.fs.sync())
    async with spot.mount() as drive:
        await drive.fs.sync()
    assert (spot.contents(), spot.unsent()) == ({"f": b"theirs", "f.conflict": b"ours"}, [])


async def test_two_creates_keep_both(spot):
    async with spot.mount() as drive:
        handle = await drive.open("f", os.O_WRONLY | os.O_CREAT)
        await drive.write(handle, 0, b"ours")
        spot.put("f", b"theirs")
        with raises_errno(errno.ESTALE):
            await drive.close(handle)
    assert spot.contents() == {"f": b"theirs", "f.conflict": b"ours"}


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


@on("daytona-writeback", "local-direct-writeback")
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
async def test_dependents_follow_the_copy(spot, wire, then, result):
    spot.put("d/f", b"base")
    async with spot.mount() as drive:
        with wire.holding():
            await drive.write_file("d/f", b"ours")
            await then(drive)
            (spot.files / "d/f").write_bytes(b"theirs")
        with raises_errno(errno.EIO):
            await drive.fsync_directory()
        assert {
            name: await drive.read_file(name) for name in result if "conflict" not in name
        }.items() <= result.items()
    assert (spot.contents(), spot.unsent()) == (result, [])


@on("local-writeback", "local-direct-writeback")
async def test_a_conflict_whose_reply_died_with_the_mount_makes_one_copy(spot, wire):
    spot.put("f", b"base")
    async with spot.doomed() as drive:
        await drive.read_file("f")
        with wire.unanswered(applied=True):
            await drive.write_file("f", b"ours")
            await drive.append("f", b"+")
            (spot.files / "f").write_bytes(b"theirs")
            await errno_of(drive.fs.sync())
    async with spot.mount(direct=not spot.direct) as drive:
        await drive.fs.sync()
    assert (spot.contents(), spot.unsent()) == ({"f": b"theirs", "f.conflict": b"ours+"}, [])


@on("modal", "daytona-writeback", "daytona-direct", "local-direct-writeback")
@pytest.mark.parametrize("pause", [0, 0.021])
async def test_a_file_never_conflicts_with_itself(spot, pause):
    """With write-back, the pause lets each change meet the one before it in flight."""
    async with spot.mount() as drive:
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
    assert (spot.contents(), spot.unsent()) == ({"g": b"xyx"}, [])


async def test_appends_never_conflict(spot):
    spot.put("log", b"")
    async with spot.mount() as drive, drive.opened("log", os.O_WRONLY | os.O_APPEND) as handle:
        for _ in range(2):
            await drive.write(handle, 0, b"ours ")
            with open(spot.files / "log", "ab") as theirs:
                theirs.write(b"theirs ")
            await drive.fsync(handle)
    assert spot.contents() == {"log": b"theirs ours " * 2}


@on("daytona-writeback", "modal-direct-writeback")
async def test_old_changes_do_not_touch_newer_files(spot, wire):
    for name in ("removed", "moved", "saved", "replaced", "written", "d/gone"):
        spot.put(name, b"Tuesday")
    async with spot.doomed() as drive:
        with wire.unanswered():
            await drive.unlink("removed")
            await drive.rename("moved", "elsewhere")
            await drive.rename("saved", "replaced")
            await drive.write_file("written", b"ours")
            await drive.unlink("d/gone")
            await drive.rmdir("d")
    newer = dict.fromkeys(("removed", "moved", "replaced", "written", "d/new"), b"Friday!")
    for name, data in newer.items():
        (spot.files / name).write_bytes(data)
    async with spot.mount() as drive:
        await drive.fs.sync()
        await retry_all(drive)
    assert spot.contents() == newer | {"replaced.conflict": b"Tuesday", "written.conflict": b"ours"}
    assert spot.parked() == [("unlink", "removed"), ("rename", "moved"), ("rmdir", "d")]


@on("daytona", "local-writeback")
async def test_an_exchange_is_no_conflict_for_those_who_have_the_files_open(spot):
    spot.put("f", b"f")
    spot.put("g", b"g")
    async with spot.mount(ttl=0) as drive, drive.opened("f", os.O_RDWR) as early:
        await drive.rename("g", "f", RENAME_EXCHANGE)
        await drive.fs.sync()
        async with drive.opened("g", os.O_RDWR) as late:
            for offset, handle in enumerate((early, late, early), 1):
                await drive.write(handle, offset, b"+")
                await drive.fsync(handle)
    assert spot.contents() == {"f": b"g", "g": b"f+++"}
