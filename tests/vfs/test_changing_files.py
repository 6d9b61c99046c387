"""Reading a file that the sandbox keeps rewriting or replacing."""

import errno
import os

import pytest
import trio

from sandboxmount import vfs
from sandboxmount.remote import Remote
from sandboxmount.remote.direct.shell import Shell
from sandboxmount.vfs.remote_changes import RemoteChanges
from sandboxmount.vfs.tree import version_pins
from tests.harness.driver import Driver, unmounted
from tests.harness.errnos import raises_errno
from tests.harness.waiting import until
from tests.live.support import NEVER, watched

CALLER, OTHER_CALLER = 1, 2
both_remotes = pytest.mark.parametrize("direct", [False, True], ids=["batched", "direct"])


@pytest.fixture
def box(make_box):
    box = make_box("local")
    (box.backing / "f").write_bytes(b"first")
    return box


def rewrite(drive, box, data):
    (box.backing / "f").write_bytes(data)
    drive.fs.refresh(drive.fs.root)  # As the watch will, but at once.


def replace(drive, box, data):
    """The old file stays, so that its inode number is not used again."""
    os.rename(box.backing / "f", box.backing / f"before {data[:10].decode()}")
    rewrite(drive, box, data)


@pytest.fixture
def gate(monkeypatch):
    """Reads wait in front of it until it opens."""
    gate, real = trio.Event(), Remote.read

    async def read(*arguments):
        await gate.wait()
        return await real(*arguments)

    monkeypatch.setattr(Remote, "read", read)
    return gate


async def try_open(drive, node, flags=os.O_RDONLY, caller=CALLER):
    return await Driver(drive.fs, caller).open_inode(node, flags)


async def refuse_first_try(drive, box):
    async with drive.inode("f") as node:
        replace(drive, box, b"second")
        with raises_errno(errno.ESTALE):
            await try_open(drive, node)


@both_remotes
async def test_a_new_version_waits_for_a_reading_under_way(direct, box, tmp_path, monkeypatch):
    monkeypatch.setattr(version_pins, "_READING_SECONDS", NEVER)
    later = []

    async def read_later():
        later.append(await drive.read_file("f"))

    async with unmounted(box, tmp_path, ttl=0, direct=direct) as drive, trio.open_nursery() as nursery:
        async with drive.opened("f") as handle:
            rewrite(drive, box, b"much longer")
            nursery.start_soon(read_later)
            for _ in range(5):
                assert await drive.listdir() == ["f"]
                assert (await drive.fstat(handle)).size == 5
                assert await drive.read(handle, 0, 100) == b"first"
            assert not later
        await until(lambda: later)
    assert later == [b"much longer"]


@both_remotes
async def test_a_rewrite_reaches_a_slow_reader_with_nobody_else_looking(direct, box, tmp_path):
    async def has_grown():
        return (await drive.fstat(handle)).size == 11

    async with unmounted(box, tmp_path, ttl=0, direct=direct) as drive, drive.opened("f") as handle:
        (box.backing / "f").write_bytes(b"much longer")
        await until(has_grown)
        assert await drive.read(handle, 0, 100) == b"much longer"


@both_remotes
async def test_a_file_that_stays_open_follows_the_sandbox_and_holds_up_nobody(direct, box, tmp_path):
    async with unmounted(box, tmp_path, ttl=0, direct=direct) as drive, drive.opened("f") as handle:
        rewrite(drive, box, b"much longer")
        with trio.fail_after(10):
            assert await drive.read_file("f") == b"much longer"
        assert (await drive.fstat(handle)).size == 11
        assert await drive.read(handle, 0, 100) == b"much longer"


@pytest.mark.parametrize(
    ("meanwhile", "expected"),
    [("nothing", b"third"), ("listed", b"third"), ("opened", b"second")],
)
async def test_the_kernels_second_try_opens_a_file_that_was_replaced_again(meanwhile, expected, box, tmp_path):
    async with unmounted(box, tmp_path, ttl=0) as drive:
        await refuse_first_try(drive, box)
        async with drive.inode("f") as node:
            if meanwhile == "opened":
                await Driver(drive.fs, OTHER_CALLER).open("f")
            replace(drive, box, b"third")
            if meanwhile == "listed":
                await drive.listdir()
            handle = await try_open(drive, node)
            assert await drive.read(handle, 0, 100) == expected
            assert (await drive.fstat(handle)).size == len(expected)


async def test_only_the_refused_caller_has_a_second_try_and_only_one(box, tmp_path):
    async with unmounted(box, tmp_path, ttl=0) as drive:
        await refuse_first_try(drive, box)
        async with drive.inode("f") as node:
            replace(drive, box, b"third")
            with raises_errno(errno.ESTALE):
                await try_open(drive, node, caller=OTHER_CALLER)
            await drive.close(await try_open(drive, node))
            with raises_errno(errno.ESTALE):
                await try_open(drive, node)


async def test_a_second_try_at_a_removed_file_finds_nothing(box, tmp_path):
    async with unmounted(box, tmp_path, ttl=0) as drive:
        await refuse_first_try(drive, box)
        async with drive.inode("f") as node:
            (box.backing / "f").unlink()
            drive.fs.refresh(drive.fs.root)
            with pytest.raises(FileNotFoundError):
                await try_open(drive, node)


async def test_a_second_try_never_writes_to_a_file_that_has_lost_its_name(box, tmp_path):
    async with unmounted(box, tmp_path, ttl=0) as drive:
        await refuse_first_try(drive, box)
        async with drive.opened("f") as reading:
            replace(drive, box, b"third")
            with raises_errno(errno.ESTALE):
                await try_open(drive, reading.ino, os.O_WRONLY | os.O_TRUNC)
            with raises_errno(errno.ESTALE):
                await drive.fs.setattr(CALLER, reading.ino, vfs.NewAttributes(size=0), None)
        await drive.fs.sync()
    assert (box.backing / "f").read_bytes() == b"third"


async def test_a_refused_stat_does_not_make_the_next_open_a_second_try(box, tmp_path):
    async with unmounted(box, tmp_path, ttl=0) as drive:
        async with drive.inode("f") as node:
            replace(drive, box, b"second")
            with raises_errno(errno.ESTALE):
                await drive.fs.getattr(CALLER, node)
        async with drive.opened("f") as other:
            replace(drive, box, b"third")
            with raises_errno(errno.ESTALE):
                await try_open(drive, other.ino)


async def test_a_stalled_fetch_holds_up_nobody_and_its_open_gets_the_latest(box, gate, tmp_path):
    async def read():
        assert await drive.read_file("f") == b"much longer"

    async with unmounted(box, tmp_path, ttl=0) as drive, trio.open_nursery() as nursery:
        nursery.start_soon(read)
        await until(lambda: gate.statistics().tasks_waiting)
        rewrite(drive, box, b"much longer")
        with trio.fail_after(10):
            assert (await drive.stat("f")).size == 11
        gate.set()


async def test_a_listing_made_during_a_fetch_does_not_bring_the_old_version_back(box, gate, tmp_path, monkeypatch):
    monkeypatch.setattr(RemoteChanges, "on_event", lambda *_: None)
    async with unmounted(box, tmp_path, ttl=NEVER) as drive, drive.inode("f"):
        await watched(drive, "")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(drive.read_file, "f")
            await until(lambda: gate.statistics().tasks_waiting)
            drive.fs.refresh(drive.fs.root)
            assert (await drive.stat("f")).size == 5
            (box.backing / "f").write_bytes(b"much longer")
            gate.set()
        assert (await drive.stat("f")).size == 11


async def test_a_writer_that_waited_for_a_reading_starts_from_the_latest_version(box, tmp_path, monkeypatch):
    monkeypatch.setattr(version_pins, "_READING_SECONDS", NEVER)

    async def write(node):
        handle = await drive.open_inode(node, os.O_WRONLY | os.O_TRUNC)
        await drive.write(handle, 0, b"ours")
        await drive.close(handle)

    async with (
        unmounted(box, tmp_path, ttl=0) as drive,
        drive.inode("f") as node,
        trio.open_nursery() as nursery,
        drive.opened("f"),
    ):
        rewrite(drive, box, b"second")
        nursery.start_soon(write, node)
        await until(lambda: drive.fs._tree.version_pins._unpinned._waiters)
        rewrite(drive, box, b"the third")
    assert {path.name: path.read_bytes() for path in box.backing.iterdir()} == {"f": b"ours"}


@pytest.mark.parametrize("size", [2, 100, 1_000_000])
async def test_direct_reads_a_file_that_is_replaced_between_its_stat_and_its_bytes(size, box, tmp_path, monkeypatch):
    real = Shell.ask

    async def ask(self, snippet, **arguments):
        """The first description is always of a file of six bytes, as if the other came just after it."""
        reply = await real(self, snippet, **arguments)
        if snippet != "read" or arguments["offset"]:
            return reply
        mode, _, rest = reply.details.split(b" ", 2)
        return reply._replace(details=b" ".join([mode, b"6", rest]))

    monkeypatch.setattr(Shell, "ask", ask)
    monkeypatch.setattr(RemoteChanges, "on_event", lambda *_: None)
    async with unmounted(box, tmp_path, ttl=NEVER, direct=True) as drive:
        await watched(drive, "")
        (box.backing / "f").write_bytes(b"x" * size)
        async with drive.opened("f") as handle:
            assert (await drive.fstat(handle)).size == size
            assert await drive.read(handle, 0, size + 1) == b"x" * size
