"""After ESTALE the kernel repeats a call only once, so the repeat must do without another."""

import errno
import os

import pytest
import trio

from sandboxmount import vfs
from tests.harness.driver import CALLER, Driver, unmounted
from tests.harness.errnos import raises_errno

OTHER_CALLER = CALLER + 1


async def refuse_first_try(drive, file):
    async with drive.inode("f") as ino:
        file.replace_with(b"second")
        with raises_errno(errno.ESTALE):
            await drive.open_inode(ino)


@pytest.mark.parametrize(
    ("meanwhile", "expected"), [("nothing", b"third"), ("listed", b"third"), ("opened", b"second")]
)
async def test_a_second_try_opens_a_file_that_was_replaced_again(
    meanwhile, expected, box, file, tmp_path, autojump_clock
):
    async with unmounted(box, tmp_path, ttl=0) as drive:
        await refuse_first_try(drive, file)
        async with drive.inode("f") as ino:
            if meanwhile == "opened":
                await Driver(drive.fs, OTHER_CALLER).open("f")
            file.replace_with(b"third")
            if meanwhile == "listed":
                await drive.listdir()
            reader = await drive.open_inode(ino)
            assert await drive.read(reader, 0, 100) == expected
            assert (await drive.fstat(reader)).size == len(expected)


async def test_only_the_refused_caller_has_a_second_try_and_only_one(box, file, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path, ttl=0) as drive:
        await refuse_first_try(drive, file)
        async with drive.inode("f") as ino:
            file.replace_with(b"third")
            with raises_errno(errno.ESTALE):
                await Driver(drive.fs, OTHER_CALLER).open_inode(ino)
            await drive.close(await drive.open_inode(ino))
            with raises_errno(errno.ESTALE):
                await drive.open_inode(ino)


async def test_a_second_try_at_a_removed_file_finds_nothing(box, file, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path, ttl=0) as drive:
        await refuse_first_try(drive, file)
        async with drive.inode("f") as ino:
            file.unlink()
            with raises_errno(errno.ENOENT):
                await drive.open_inode(ino)


async def test_a_second_try_never_writes_to_a_file_that_has_lost_its_name(box, file, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path, ttl=0) as drive:
        await refuse_first_try(drive, file)
        async with drive.opened("f") as reader:
            file.replace_with(b"third")
            with raises_errno(errno.ESTALE):
                await drive.open_inode(reader.ino, os.O_WRONLY | os.O_TRUNC)
            with raises_errno(errno.ESTALE):
                await drive.fs.setattr(CALLER, reader.ino, vfs.NewAttributes(size=0), None)
        await drive.fs.sync()
    assert box.files.contents() == {"f": b"third"}


async def test_a_refused_stat_does_not_make_the_next_open_a_second_try(box, file, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path, ttl=0) as drive:
        async with drive.inode("f") as ino:
            file.replace_with(b"second")
            with raises_errno(errno.ESTALE):
                await drive.fs.getattr(CALLER, ino)
        async with drive.opened("f") as reader:
            file.replace_with(b"third")
            with raises_errno(errno.ESTALE):
                await drive.open_inode(reader.ino)


async def test_a_refusal_for_a_file_does_not_spare_a_later_directory_of_that_name(box, tmp_path, autojump_clock):
    """Only ESTALE makes the kernel forget the name."""
    async with unmounted(box, tmp_path) as drive:
        for make, remove in ((lambda path: path.put(b""), "unlink"), (lambda path: path.mkdir(), "rmdir")):
            make(box.files / "a")
            await trio.sleep(2)
            async with drive.inode("a") as ino:
                getattr(box.files / "a", remove)()
                await trio.sleep(2)
                with raises_errno(errno.ESTALE):
                    await drive.fs.getattr(CALLER, ino)
