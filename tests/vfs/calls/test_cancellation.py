"""A request is cancelled when its caller is killed. Its change then happens whole or not at all."""

import os

import pytest
import trio

from tests.harness.driver import unmounted
from tests.harness.marks import both_remotes
from tests.harness.trees import make_files
from tests.harness.waiting import until

CHANGES = {
    "write": (lambda drive: drive.write_file("f", b"new"), {"f": b"new"}),
    "unlink": (lambda drive: drive.unlink("f"), {}),
    "rename": (lambda drive: drive.rename("f", "g"), {"g": b"f"}),
    "link": (lambda drive: drive.link("f", "g"), {"f": b"f", "g": b"f"}),
    "truncate": (lambda drive: drive.truncate("f", 0), {"f": b""}),
    "lock": (lambda drive: drive.open("f.lock", os.O_WRONLY | os.O_CREAT | os.O_EXCL), {"f": b"f"}),
}


async def killed(call):
    with trio.move_on_after(1) as scope:
        await call
    assert scope.cancelled_caught


@both_remotes
@pytest.mark.parametrize("applied", [False, True], ids=["on its way", "reply on its way"])
@pytest.mark.parametrize("name", CHANGES)
async def test_a_change_that_has_left(name, applied, direct, box, tmp_path, autojump_clock):
    act, expected = CHANGES[name]
    make_files(box.files, "f")
    async with unmounted(box, tmp_path, direct=direct) as drive:
        with box.network.holding("apply", applied=applied):
            await killed(act(drive))
        await drive.fs.sync()
        assert await drive.listdir() == sorted(expected)
        assert box.files.contents() == {name: await drive.read_file(name) for name in expected} == expected
        assert drive.fs.status().inodes == 1


async def test_a_change_that_has_not_left_is_withdrawn(box, tmp_path, autojump_clock):
    make_files(box.files, "f")
    async with unmounted(box, tmp_path) as drive:
        with box.network.holding("apply"):
            await killed(drive.write_file("f", b"new"))
            await killed(drive.unlink("f"))
        await drive.fs.sync()
    assert box.files.contents() == {"f": b"new"}


async def test_the_next_program_does_not_write_to_a_file_that_is_being_removed(box, tmp_path, autojump_clock):
    make_files(box.files, "f")
    async with unmounted(box, tmp_path) as drive, trio.open_nursery() as nursery:
        with box.network.holding("apply"):
            await killed(drive.unlink("f"))
            nursery.start_soon(drive.write_file, "f", b"new")
            await trio.sleep(1)
    assert box.files.contents() == {"f": b"new"}


@pytest.mark.parametrize("kind", ["scan", "read"])
async def test_a_fetch_goes_on_for_the_next_caller(kind, box, tmp_path, autojump_clock):
    make_files(box.files, "d/f")
    async with unmounted(box, tmp_path) as drive:
        with box.network.holding(kind):
            await killed(drive.read_file("d/f"))
        assert await drive.read_file("d/f") == b"d/f"
        assert drive.fs.status().inodes == 1


async def test_a_killed_writers_bytes_go_when_the_link_returns(box, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path, idle=0) as drive:
        await drive.listdir()
        with box.down():
            await killed(drive.write_file("f", b"new"))
            await trio.sleep(100)
        await until(lambda: box.files.contents() == {"f": b"new"}, 60)
