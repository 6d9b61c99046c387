"""A git that only looks writes an index that stays here, and lasts while the sandbox's is the one that it read."""

import contextlib
import errno
import os
from types import SimpleNamespace

import pytest
import trio

from sandboxmount import callers
from sandboxmount.wrappers.git import private_index
from sandboxmount.wrappers.git.index_dates import IndexClock
from tests.harness import memory
from tests.harness.driver import Driver, unmounted
from tests.harness.marks import both_remotes

INDEX, LOCK = ".git/index", ".git/index.lock"
EXCLUSIVE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
SECOND = 10**9
COMMANDS = {"status": b"git status", "diff": b"git diff", "add": b"git add", "cat": b"cat"}


@pytest.fixture
def box():
    box = memory.Box(rtt=0.001)
    (box.files / INDEX).put(b"theirs")
    return box


@pytest.fixture(autouse=True)
def processes(monkeypatch):
    """Thread N runs the Nth command, and thread N + 100 is in the same process."""
    lines = [None, *(line.split() for line in COMMANDS.values())]

    async def arguments_of(thread):
        return lines[thread % 100]

    monkeypatch.setattr(callers, "arguments_of", arguments_of)
    monkeypatch.setattr(callers, "program_of", lambda thread: b"git" if 0 < thread % 100 < 4 else b"cat")
    monkeypatch.setattr(callers, "process_of", lambda thread: callers.Process(os.getpid(), thread % 100))


@contextlib.asynccontextmanager
async def wrapped(box, tmp_path, is_offline=False, **settings):
    async with unmounted(box, tmp_path, ttl=0.5, **settings) as drive:
        fs = private_index.PrivateIndex(drive.fs, IndexClock(now_ns, lambda: is_offline, 0.5))
        yield SimpleNamespace(**{name: Driver(fs, thread) for thread, name in enumerate(COMMANDS, 1)})
        assert drive.fs.status().inodes == 1


def now_ns():
    return int(trio.current_time() * SECOND)


async def write_index(git, data):
    await git.write_file(LOCK, data, EXCLUSIVE)
    await git.rename(LOCK, INDEX)


async def refresh(git, data=b"refreshed"):
    await git.read_file(INDEX)
    await write_index(git, data)


@both_remotes
async def test_only_git_sees_the_copy_and_nothing_is_sent(direct, box, tmp_path, autojump_clock):
    async with wrapped(box, tmp_path, direct=direct) as run:
        await refresh(run.status)
        for drive, expected in ((run.diff, b"refreshed"), (run.add, b"refreshed"), (run.cat, b"theirs")):
            found = await drive.stat(INDEX)
            assert (await drive.read_file(INDEX), found.size) == (expected, len(expected))
        await refresh(run.diff, b"again")
        assert await run.status.read_file(INDEX) == b"again"
    assert box.files.contents() == {INDEX: b"theirs"}
    assert not box.network.made("apply")


@both_remotes
@pytest.mark.parametrize("keeps_times", [False, True])
async def test_the_copy_ends_with_its_source(direct, keeps_times, box, tmp_path, autojump_clock):
    mtime_ns = (box.files / INDEX).stat().st_mtime_ns
    async with wrapped(box, tmp_path, direct=direct) as run:
        await refresh(run.status)
        await trio.sleep(2)
        (box.files / INDEX).replace_with(b"staged")
        if keeps_times:
            (box.files / INDEX).utime(mtime_ns)
        await trio.sleep(2)
        assert await run.status.read_file(INDEX) == b"staged"


@pytest.mark.parametrize("reads_again", [False, True])
async def test_a_change_while_git_runs_is_not_hidden(reads_again, box, tmp_path, autojump_clock):
    async with wrapped(box, tmp_path) as run:
        await run.status.read_file(INDEX)
        await run.status.write_file(LOCK, b"outdated", EXCLUSIVE)
        (box.files / INDEX).replace_with(b"staged")
        await trio.sleep(2)
        await run.diff.read_file(INDEX)
        if reads_again:
            await run.status.read_file(INDEX)
        await run.status.rename(LOCK, INDEX)
        assert await run.diff.read_file(INDEX) == b"staged"


async def test_the_lock_is_seen_only_by_its_process(box, tmp_path, autojump_clock):
    async with wrapped(box, tmp_path) as run:
        await run.status.read_file(INDEX)
        await run.status.write_file(LOCK, b"refreshed", EXCLUSIVE)
        with pytest.raises(FileNotFoundError):
            await run.add.stat(LOCK)
        await run.add.write_file(LOCK, b"added", EXCLUSIVE)
        await Driver(run.status.fs, run.status.caller + 100).unlink(LOCK)
        assert box.files.contents() == {INDEX: b"theirs", LOCK: b"added"}
        await run.add.rename(LOCK, INDEX)
        assert await run.status.read_file(INDEX) == b"added"


async def test_the_kernel_keeps_neither_name(box, tmp_path, autojump_clock):
    async with wrapped(box, tmp_path) as run, run.add.inode(".git") as git:
        fs = run.add.fs
        opened, made = await fs.create(run.add.caller, git, b"index.lock", 0o644, EXCLUSIVE)
        await fs.release(opened.handle)
        found = [made, *[await fs.lookup(run.cat.caller, git, name) for name in (b"index", b"index.lock")]]
        for each in found:
            fs.forget(each.ino, 1)
        async with run.cat.directory(".git") as directory:
            found += (await run.cat.entries(directory)).values()
        assert [each.valid_for for each in found] == [0] * 5
        await run.add.unlink(LOCK)


async def test_an_open_copy_keeps_its_bytes(box, tmp_path, autojump_clock):
    async with wrapped(box, tmp_path) as run:
        await refresh(run.status, b"first")
        async with run.add.opened(INDEX) as file:
            for _ in range(10):
                await refresh(run.diff, b"a longer one")
            assert (await run.add.read(file, 0, 100), (await run.add.fstat(file)).size) == (b"first", 5)
            assert (await run.add.stat(INDEX)).ino != file.ino


async def test_a_write_in_place_goes_to_the_sandbox(box, tmp_path, autojump_clock):
    async with wrapped(box, tmp_path) as run:
        await refresh(run.status)
        with pytest.raises(OSError) as refusal:
            await run.add.open(INDEX, os.O_WRONLY)
        assert refusal.value.errno == errno.ESTALE
        await run.add.write_file(INDEX, b"edited", os.O_TRUNC)
    assert box.files.contents() == {INDEX: b"edited"}


async def test_what_cannot_be_kept_is_not_sent_either(box, tmp_path, monkeypatch, autojump_clock):
    monkeypatch.setattr(private_index, "_LARGEST", 8)
    (box.files / "large/index").put(bytes(9))
    async with wrapped(box, tmp_path) as run:
        await refresh(run.status, bytes(9))
        assert await run.status.read_file(INDEX) == b"theirs"
        await run.status.read_file("large/index")
        for name in ("large/index.lock", "index.lock", ".git/sharedindex_abcdef"):
            with pytest.raises(PermissionError):
                await run.status.open(name, EXCLUSIVE)
    assert not box.network.made("apply")


async def test_recent_files_are_read_again_once_lost_events_would_have_shown(box, tmp_path, autojump_clock):
    async with wrapped(box, tmp_path) as run:
        start = now_ns()

        async def dates():
            return [round(((await git.stat(INDEX)).mtime_ns - start) / SECOND) for git in (run.status, run.add)]

        await run.status.read_file(INDEX)
        await trio.sleep(10)
        await write_index(run.status, b"slow")
        assert await dates() == [-2, -31]
        await refresh(run.status)
        assert await dates() == [8, -31]
        await trio.sleep(25)
        assert await dates() == [-31, -31]
        await refresh(run.status)
        assert await dates() == [33, 4]


async def test_what_was_seen_with_no_link_stays_in_doubt(box, tmp_path, autojump_clock):
    (box.files / INDEX).utime(SECOND)
    await trio.sleep(100)
    async with wrapped(box, tmp_path, is_offline=True) as run:
        await refresh(run.status)
        await trio.sleep(40)
        assert (await run.status.stat(INDEX)).mtime_ns == SECOND
