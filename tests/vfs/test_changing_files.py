"""Reading a file that the sandbox keeps rewriting or replacing."""

import errno
import os

import pytest
import trio

from sandboxmount.vfs import readings
from tests.live.support import NEVER, until
from tests.remote.site import raises_errno
from tests.vfs.driver import unmounted

CALLER, OTHER_CALLER = 1, 2
both_remotes = pytest.mark.parametrize("direct", [False, True], ids=["batched", "direct"])


@pytest.fixture
def box(make_box):
    box = make_box("local")
    (box.backing / "f").write_bytes(b"first")
    return box


def replace(box, data):
    """The old file stays, so that its inode number is not used again."""
    os.rename(box.backing / "f", box.backing / f"before {data.decode()}")
    (box.backing / "f").write_bytes(data)


async def try_open(drive, node, flags=os.O_RDONLY, caller=CALLER):
    with drive.fs.retries.attempt(caller, node):
        return await drive.fs.files.open(node, flags)


async def refuse_first_try(drive, box):
    async with drive.node("f") as node:
        replace(box, b"second")
        with raises_errno(errno.ESTALE):
            await try_open(drive, node)


@both_remotes
async def test_a_new_version_waits_for_a_reading_under_way(direct, box, tmp_path, monkeypatch):
    monkeypatch.setattr(readings, "_ONE_READING", NEVER)
    later = []

    async def read_later():
        later.append(await drive.read_file("f"))

    async with unmounted(box, tmp_path, ttl=0, direct=direct) as drive, trio.open_nursery() as nursery:
        async with drive.opened("f") as handle:
            (box.backing / "f").write_bytes(b"much longer")
            nursery.start_soon(read_later)
            for _ in range(5):
                assert await drive.listdir() == ["f"]
                assert (await drive.fstat(handle)).size == 5
                assert await drive.fs.files.read(handle, 0, 100) == b"first"
            assert not later
        await until(lambda: later)
    assert later == [b"much longer"]


@both_remotes
async def test_a_file_that_stays_open_follows_the_sandbox_and_holds_up_nobody(direct, box, tmp_path):
    async with unmounted(box, tmp_path, ttl=0, direct=direct) as drive, drive.opened("f") as handle:
        (box.backing / "f").write_bytes(b"much longer")
        with trio.fail_after(10):
            assert await drive.read_file("f") == b"much longer"
        assert (await drive.fstat(handle)).size == 11
        assert await drive.fs.files.read(handle, 0, 100) == b"much longer"


@pytest.mark.parametrize(
    ("meanwhile", "expected"),
    [("nothing", b"third"), ("listed", b"third"), ("opened", b"second")],
)
async def test_the_kernels_second_try_opens_a_file_that_was_replaced_again(meanwhile, expected, box, tmp_path):
    async with unmounted(box, tmp_path, ttl=0) as drive:
        await refuse_first_try(drive, box)
        async with drive.node("f") as node:
            if meanwhile == "opened":
                await drive.open("f")
            replace(box, b"third")
            if meanwhile == "listed":
                await drive.listdir()
            handle = await try_open(drive, node)
            assert await drive.fs.files.read(handle, 0, 100) == expected
            assert (await drive.fstat(handle)).size == len(expected)


async def test_only_the_refused_caller_has_a_second_try_and_only_one(box, tmp_path):
    async with unmounted(box, tmp_path, ttl=0) as drive:
        await refuse_first_try(drive, box)
        async with drive.node("f") as node:
            replace(box, b"third")
            with raises_errno(errno.ESTALE):
                await try_open(drive, node, caller=OTHER_CALLER)
            await drive.close(await try_open(drive, node))
            with raises_errno(errno.ESTALE):
                await try_open(drive, node)


async def test_a_second_try_at_a_removed_file_finds_nothing(box, tmp_path):
    async with unmounted(box, tmp_path, ttl=0) as drive:
        await refuse_first_try(drive, box)
        async with drive.node("f") as node:
            (box.backing / "f").unlink()
            with pytest.raises(FileNotFoundError):
                await try_open(drive, node)


async def test_a_second_try_never_writes_to_a_file_that_has_lost_its_name(box, tmp_path):
    async with unmounted(box, tmp_path, ttl=0) as drive:
        await refuse_first_try(drive, box)
        async with drive.opened("f") as reading:
            replace(box, b"third")
            with raises_errno(errno.ESTALE):
                await try_open(drive, reading.node, os.O_WRONLY | os.O_TRUNC)
            with raises_errno(errno.ESTALE), drive.fs.retries.attempt(CALLER, reading.node):
                await drive.fs.attributes.truncate(reading.node, None, 0)
        await drive.fs.sync()
    assert (box.backing / "f").read_bytes() == b"third"
