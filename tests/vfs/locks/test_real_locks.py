"""Locks with the real holder, unmounted. The test itself plays the agent."""

import contextlib
import errno
import fcntl
import os
import signal
from pathlib import Path

import pytest

from sandboxmount import vfs
from sandboxmount.remote import LAST_BYTE, Lock, LockMode
from sandboxmount.remote.batched.script.locks import OpenFileLocks
from tests.harness.driver import unmounted
from tests.harness.errnos import raises_errno
from tests.harness.waiting import until

UNLOCKED, SHARED, EXCLUSIVE = LockMode
PENDING, READERS = (0x40000000, 0x40000000), (0x40000002, 0x400001FF)
NEVER = 10**6


@pytest.fixture
def box(make_box):
    return make_box("local")


async def flock(drive, file, mode, owner=1):
    await drive.fs.set_lock(file.handle, Lock(owner, mode, is_flock=True), False)


async def lockf(drive, file, mode, start=0, end=LAST_BYTE, owner=1):
    await drive.fs.set_lock(file.handle, Lock(owner, mode, start, end), False)


@contextlib.contextmanager
def agent_holds(path, *span):
    """With `flock`, unless a range is given."""
    with open(path, "r+b", buffering=0) as file:
        assert OpenFileLocks().put(file.fileno(), not span, EXCLUSIVE, *span)
        yield file


def is_free(path, *span):
    with open(path, "r+b") as file:
        return OpenFileLocks().put(file.fileno(), not span, EXCLUSIVE, *span)


def holder_of(path):
    """The id of the only other process that has the file open."""
    pids = set()
    for link in Path("/proc").glob("[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            if os.readlink(link) == str(path):
                pids.add(int(link.parts[2]))
    [pid] = pids - {os.getpid()}
    return pid


def parked(state):
    return [row for journal in vfs.list_unsent(state / "state")[0] for row in journal.rows if row.parked]


async def test_a_lock_shows_every_file_afresh_and_open_files_write_on_what_it_shows(box, tmp_path):
    (box.backing / "d").mkdir()
    for name in ("guard", "open", "d/closed"):
        (box.backing / name).write_text("old")
    async with unmounted(box, tmp_path, ttl=NEVER, write_back=True) as drive, drive.opened("guard") as guard:  # noqa: SIM117
        async with drive.opened("open", os.O_RDWR) as file:
            assert (await drive.read(file, 0, 9), await drive.read_file("d/closed")) == (b"old", b"old")
            for name in ("open", "d/closed", "d/made"):
                (box.backing / name).write_text("new")
            await flock(drive, guard, EXCLUSIVE)
            assert (await drive.read(file, 0, 9), await drive.read_file("d/closed")) == (b"new", b"new")
            assert await drive.listdir("d") == ["closed", "made"]
            await drive.write(file, 0, b"N")
            await flock(drive, guard, UNLOCKED)
            assert ((box.backing / "open").read_text(), is_free(box.backing / "guard")) == ("New", True)


async def test_both_sides_write_one_file_under_locks_on_their_own_ranges(box, tmp_path):
    path = box.backing / "records"
    path.write_bytes(b"0000")
    async with unmounted(box, tmp_path) as drive, drive.opened("records", os.O_RDWR) as file:
        for owner in (0, 1):
            await lockf(drive, file, EXCLUSIVE, owner, owner, owner=owner)
            await drive.read(file, 0, 4)
        for owner in (0, 1):
            await drive.write(file, owner, b"AB"[owner : owner + 1])
        with agent_holds(path, 3, 5) as theirs:
            os.pwrite(theirs.fileno(), b"CCC", 3)
        for owner in (0, 1):
            await lockf(drive, file, UNLOCKED, owner=owner)
    assert (os.listdir(box.backing), path.read_bytes()) == (["records"], b"AB0CCC")


@pytest.mark.parametrize("write_back", [False, True])
@pytest.mark.parametrize("lock", [flock, lockf])
async def test_an_append_under_a_lock_keeps_what_the_file_held(box, tmp_path, lock, write_back):
    (path := box.backing / "log").write_bytes(b"old ")
    async with (
        unmounted(box, tmp_path, write_back=write_back) as drive,
        drive.opened("log", os.O_WRONLY | os.O_APPEND) as file,
    ):
        for line in (b"one ", b"two "):
            await lock(drive, file, EXCLUSIVE)
            await drive.write(file, path.stat().st_size, line)
            await lock(drive, file, UNLOCKED)
            with path.open("ab") as theirs:
                theirs.write(b"theirs ")
    assert (os.listdir(box.backing), path.read_bytes()) == (["log"], b"old one theirs two theirs ")


async def test_emptying_a_file_in_order_to_lock_it_is_no_conflict(box, tmp_path):
    path = box.backing / "f"
    path.write_text("1")
    async with unmounted(box, tmp_path, ttl=NEVER) as drive, drive.opened("f", os.O_WRONLY | os.O_TRUNC) as file:
        path.write_text("22")
        await flock(drive, file, EXCLUSIVE)
        os.utime(path, (1, 1))  # As the agent's `9>f` moves it.
        await drive.write(file, 0, b"pid")
        await flock(drive, file, UNLOCKED)
    [replaced] = box.backing.glob("f.replaced-*")
    assert (len(os.listdir(box.backing)), path.read_text(), replaced.read_text()) == (2, "pid", "22")


@pytest.mark.parametrize("write_back", [False, True])
@pytest.mark.parametrize("theirs", [None, b"", b"theirs"])
async def test_it_leaves_a_copy_only_of_bytes_that_the_agent_has_written(box, tmp_path, theirs, write_back):
    (path := box.backing / "f").write_bytes(b"old")
    async with (
        unmounted(box, tmp_path, write_back=write_back) as drive,
        drive.opened("f", os.O_WRONLY | os.O_TRUNC) as file,
    ):
        if theirs is not None:
            path.write_bytes(theirs)
        await flock(drive, file, EXCLUSIVE)
        await drive.write(file, 0, b"42")
        await flock(drive, file, UNLOCKED)
    copies = [each.read_bytes() for each in box.backing.iterdir() if each != path]
    assert (path.read_bytes(), copies) == (b"42", [theirs] if theirs else [])


async def test_a_file_is_lengthened_and_filled_while_the_agent_writes_another_range(box, tmp_path):
    (path := box.backing / "f").write_bytes(b"0000")
    async with unmounted(box, tmp_path) as drive, drive.opened("f", os.O_RDWR) as file:
        await lockf(drive, file, EXCLUSIVE, 4)
        await drive.fset(file, size=6)
        await drive.write(file, 4, b"AA")
        with agent_holds(path, 0, 1) as theirs:
            theirs.write(b"TT")
        await lockf(drive, file, UNLOCKED)
    assert (os.listdir(box.backing), path.read_bytes()) == (["f"], b"TT00AA")


@pytest.mark.parametrize("write_back", [False, True])
@pytest.mark.parametrize("is_locked_first", [False, True])
async def test_a_write_under_a_range_lock_stays_out_of_a_file_that_has_taken_the_name(
    box, tmp_path, is_locked_first, write_back
):
    (path := box.backing / "f").write_bytes(b"0" * 12)
    async with unmounted(box, tmp_path, write_back=write_back) as drive, drive.opened("f", os.O_RDWR) as file:
        if is_locked_first:
            await lockf(drive, file, EXCLUSIVE, 0, 3)
        path.rename(box.backing / "f.1")
        path.write_bytes(b"their new file")
        await lockf(drive, file, EXCLUSIVE, 0, 3)
        await drive.write(file, 0, b"AAAA")
        with raises_errno(errno.ESTALE):
            await drive.fsync(file)
    [copy] = box.backing.glob("f.conflict-*")
    assert (path.read_bytes(), copy.read_bytes()[:4]) == (b"their new file", b"AAAA")


@pytest.mark.parametrize("write_back", [False, True])
@pytest.mark.parametrize("written_at", [0, 20])
async def test_a_file_is_lengthened_under_a_range_lock(box, tmp_path, written_at, write_back):
    (path := box.backing / "f").write_bytes(b"0000")
    async with unmounted(box, tmp_path, write_back=write_back) as drive, drive.opened("f", os.O_RDWR) as file:
        await lockf(drive, file, EXCLUSIVE, 0, 31)
        for offset in (0, written_at):
            await drive.write(file, offset, b"A")
        await drive.fset(file, size=16)
        await lockf(drive, file, UNLOCKED)
    assert path.read_bytes() == b"A000" + bytes(12)


@pytest.mark.parametrize("fate", ["renamed", "moved", "replaced"])
async def test_the_agents_lock_counts_whatever_it_has_done_with_the_name(box, tmp_path, fate):
    path = box.backing / "f"
    path.touch()
    (box.backing / "d").mkdir()
    async with unmounted(box, tmp_path, ttl=NEVER) as drive, drive.opened("f") as file:
        new = path.rename(box.backing / ("g" if fate == "renamed" else "d/g"))
        if fate == "replaced":
            (new := path).touch()
        with agent_holds(new), raises_errno(errno.EAGAIN):
            await flock(drive, file, SHARED)


async def test_a_program_can_tell_that_the_file_that_it_has_locked_was_removed(box, tmp_path):
    (box.backing / "f").touch()
    async with unmounted(box, tmp_path, ttl=0.01) as drive, drive.opened("f") as file:
        (box.backing / "f").unlink()
        await flock(drive, file, EXCLUSIVE)
        assert (await drive.fstat(file)).links == 0
        await flock(drive, file, UNLOCKED)


async def test_writes_under_a_lost_lock_fail_and_are_kept(box, tmp_path):
    path = box.backing / "f"
    path.write_text("old")
    async with unmounted(box, tmp_path) as drive:
        file = await drive.open("f", os.O_RDWR)
        await flock(drive, file, EXCLUSIVE)
        os.kill(holder_of(path), signal.SIGKILL)
        await until(lambda: is_free(path))
        await drive.write(file, 0, b"new")
        with raises_errno(errno.EIO):
            await drive.fsync(file)
        with raises_errno(errno.ENOLCK):
            await lockf(drive, file, SHARED)
        await flock(drive, file, UNLOCKED)
        await drive.fs.release(file.handle)
        assert path.read_text() == "old"
        drive.fs.retry_parked([row.number for row in parked(tmp_path)])
        await drive.fs.sync()
        assert (path.read_text(), parked(tmp_path)) == ("new", [])


async def test_a_journal_that_outlives_its_lock_is_not_put_beside_the_database(box, tmp_path):
    """SQLite would take it for the record of a crash, and roll the agent's later commits back."""
    path = box.backing / "db"
    path.write_text("ours")
    async with unmounted(box, tmp_path, write_back=True) as drive, drive.opened("db", os.O_RDWR) as file:
        await lockf(drive, file, SHARED, *PENDING)
        os.kill(holder_of(path), signal.SIGKILL)
        await until(lambda: is_free(path, *READERS))
        path.write_text("theirs")
        await drive.write_file("db-journal", b"old pages")
        with raises_errno(errno.EIO):
            await lockf(drive, file, UNLOCKED)
        drive.fs.retry_parked([row.number for row in parked(tmp_path)])
        await drive.fs.sync()
        assert (os.listdir(box.backing), len(parked(tmp_path))) == (["db"], 1)


async def test_a_database_in_wal_mode_gets_the_agents_log_and_keeps_its_own_writes(box, tmp_path):
    (box.backing / "db").touch()
    log = box.backing / "db-wal"
    async with unmounted(box, tmp_path, ttl=NEVER) as drive, drive.opened("db", os.O_RDWR) as database:
        await lockf(drive, database, SHARED, *PENDING)
        ours, memory = [await drive.open(name, os.O_RDWR | os.O_CREAT) for name in ("db-wal", "db-shm")]
        log.write_text("theirs")
        await lockf(drive, memory, SHARED, 128, 128)
        assert await drive.read(ours, 0, 9) == b"theirs"
        log.chmod(0o600)
        await drive.write(ours, 6, b"+ours")
        await lockf(drive, memory, UNLOCKED)
        await lockf(drive, database, UNLOCKED)
        for file in (ours, memory):
            await drive.close(file)
    assert log.read_text() == "theirs+ours"


async def test_a_reader_of_a_database_holds_only_what_it_has_asked_for(box, tmp_path):
    path = box.backing / "db"
    path.touch()
    async with unmounted(box, tmp_path) as drive, drive.opened("db") as file:
        for mode, span in ((SHARED, PENDING), (SHARED, READERS), (UNLOCKED, PENDING)):
            await lockf(drive, file, mode, *span)
        await drive.fs.sync()
        assert (is_free(path, *PENDING), is_free(path, *READERS)) == (True, False)
        for mode, span in ((UNLOCKED, ()), (SHARED, PENDING), (UNLOCKED, PENDING)):
            await lockf(drive, file, mode, *span)
        await drive.fs.sync()
        assert is_free(path, 0, LAST_BYTE)


@pytest.mark.parametrize(("size", "span"), [(5, PENDING), (4096, (1, 3))])
async def test_a_lock_that_is_not_sqlites_is_no_weaker_for_its_place_or_its_company(box, tmp_path, size, span):
    path = box.backing / "f"
    path.write_bytes(bytes(size))
    async with unmounted(box, tmp_path, ttl=NEVER) as drive, drive.opened("f") as file:
        await lockf(drive, file, SHARED, *READERS, owner=2)
        assert await drive.listdir("") == ["f"]
        (box.backing / "made").touch()
        await lockf(drive, file, SHARED, *span)
        assert await drive.listdir("") == ["f", "made"]
        await lockf(drive, file, UNLOCKED)
        assert is_free(path, *span)


async def test_offline_locks_are_taken_in_the_sandbox_when_the_link_returns_or_are_lost(make_box, tmp_path):
    box = make_box("daytona", rtt_ms=1)
    for name in ("earlier", "free", "taken", "turns"):
        (box.backing / name).write_text("old")
    async with unmounted(box, tmp_path, write_back=True, offline=True, ttl=NEVER) as drive:
        earlier, free, taken = [await drive.open(name, os.O_RDWR) for name in ("earlier", "free", "taken")]
        turns = await drive.open("turns", os.O_RDWR)
        await drive.read(turns, 0, 3)
        await flock(drive, earlier, SHARED)
        await flock(drive, turns, EXCLUSIVE)
        with open(box.backing / "taken") as theirs:
            fcntl.flock(theirs, fcntl.LOCK_EX)
            with box.link.down():
                await flock(drive, earlier, SHARED, owner=2)
                for file in (free, taken):
                    await flock(drive, file, SHARED)
                await drive.write(free, 0, b"new")
                await drive.flush(free)
                for text in (b"one", b"two"):  # The first lock is still the sandbox's, and must not hold up the second.
                    await drive.write(turns, 0, text)
                    await flock(drive, turns, UNLOCKED)
                    await flock(drive, turns, EXCLUSIVE)
                await flock(drive, turns, UNLOCKED)
            await until(lambda: (box.backing / "free").read_text() == "new", seconds=90)
            for file in (earlier, free):
                await flock(drive, file, SHARED, owner=3)
            assert not is_free(box.backing / "earlier") and not is_free(box.backing / "free")
            with raises_errno(errno.ENOLCK):
                await flock(drive, taken, SHARED, owner=3)
        await drive.fs.sync()
        assert ((box.backing / "turns").read_text(), parked(tmp_path)) == ("two", [])
        for file in (earlier, free, taken, turns):
            for owner in (1, 2, 3):
                await flock(drive, file, UNLOCKED, owner)
            await drive.close(file)
        await until(lambda: is_free(box.backing / "earlier") and is_free(box.backing / "free"))
