"""Files inside a local directory."""

import errno
import os
import stat

import pytest

from sandboxmount.remote import RENAME_EXCHANGE, RENAME_NOREPLACE
from tests.harness.errnos import errno_of
from tests.wrappers.local.support import open_in, put, stored, with_local


async def test_modes_do_not_depend_on_the_daemons_umask(box, tmp_path):
    async with with_local(box, tmp_path) as drive:
        before = os.umask(0o277)
        try:
            await drive.mkdir(".venv", 0o775)
            await drive.mknod(".venv/fifo", stat.S_IFIFO | 0o666)
            await drive.close(await drive.open(".venv/file", os.O_CREAT | os.O_WRONLY, 0o764))
        finally:
            os.umask(before)
        modes = [stat.filemode((await drive.stat(f".venv/{name}")).mode) for name in ("", "fifo", "file")]
    assert modes == ["drwxrwxr-x", "prw-rw-rw-", "-rwxrw-r--"]


async def test_each_attribute_can_be_set_alone(box, tmp_path):
    async with with_local(box, tmp_path) as drive:
        await put(drive, ".venv/f")
        for change in ({"size": 2}, {"mode": 0o600}, {"gid": os.getgid()}, {"mtime_ns": 5}, {"atime_ns": 7}):
            await drive.set(".venv/f", **change)
    found = (tmp_path / "store/.venv/f").stat()
    assert (found.st_size, stat.S_IMODE(found.st_mode), found.st_mtime_ns, found.st_atime_ns) == (2, 0o600, 5, 7)


async def test_hard_links_share_an_inode_that_outlasts_each_name(box, tmp_path):
    async with with_local(box, tmp_path) as drive:
        await put(drive, ".venv/a")
        await drive.link(".venv/a", ".venv/b")
        async with drive.inode(".venv/a") as ino:
            await drive.unlink(".venv/a")
            assert (await drive.fs.getattr(drive.caller, ino)).links == 1
            assert (await drive.stat(".venv/b")).ino == ino
            assert open_in(tmp_path / "store") == []


@pytest.mark.parametrize("is_replaced", [False, True])
async def test_a_removed_file_keeps_its_number_and_bytes_until_it_is_forgotten(box, tmp_path, is_replaced):
    async with with_local(box, tmp_path) as drive:
        await put(drive, ".venv/f", b"old")
        await put(drive, ".venv/other")
        async with drive.inode(".venv/f") as ino:
            assert open_in(tmp_path / "store") == []
            await (drive.rename(".venv/other", ".venv/f") if is_replaced else drive.unlink(".venv/f"))
            await put(drive, ".venv/new")
            assert (await drive.stat(".venv/new")).ino != ino
            file = await drive.open_inode(ino)
            assert ((await drive.fstat(file)).links, await drive.read(file, 0, 9)) == (0, b"old")
            assert drive.fs.path_of(ino) == b"/.venv/f"
            await drive.close(file)


async def test_a_removal_that_fails_leaves_the_name_in_use(box, tmp_path):
    async with with_local(box, tmp_path) as drive:
        await put(drive, ".venv/d/f")
        async with drive.inode(".venv/d/f") as ino:
            assert await errno_of(drive.rmdir(".venv/d")) == errno.ENOTEMPTY
            assert open_in(tmp_path / "store") == []
            assert (await drive.fs.getattr(drive.caller, ino)).size == 4


async def test_rename_takes_both_flags_and_inodes_go_with_their_files(box, tmp_path):
    async with with_local(box, tmp_path) as drive:
        await put(drive, ".venv/a/f", b"one")
        await put(drive, "node_modules/b", b"three")
        async with drive.inode(".venv/a/f") as first, drive.inode("node_modules/b") as second:
            assert await errno_of(drive.rename(".venv/a", "node_modules/b", RENAME_NOREPLACE)) == errno.EEXIST
            assert await errno_of(drive.rename(".venv/a", "node_modules/c", RENAME_EXCHANGE)) == errno.ENOENT
            await drive.rename(".venv/a", "node_modules/b", RENAME_EXCHANGE)
            assert [(await drive.fs.getattr(drive.caller, ino)).size for ino in (first, second)] == [3, 5]
    assert stored(tmp_path) == [".venv", ".venv/a", "node_modules", "node_modules/b", "node_modules/b/f"]


async def test_no_symlink_in_the_store_is_followed(box, tmp_path):
    (outside := tmp_path / "outside/.venv").mkdir(parents=True)
    (box.files / "p").mkdir()
    before = outside.stat()
    async with with_local(box, tmp_path) as drive:
        (tmp_path / "store/p").symlink_to(outside.parent)
        assert await drive.listdir("p") == []
        assert await errno_of(drive.mkdir("p/node_modules")) == errno.EEXIST

        await put(drive, ".venv/d/f")
        await drive.symlink(outside, ".venv/link")
        await drive.set(".venv/link", mtime_ns=5)
        await drive.link(".venv/link", ".venv/second")
        assert (await drive.stat(".venv/second")).mtime_ns == 5
        async with drive.inode(".venv/d") as ino:
            (tmp_path / "store/.venv/d").rename(tmp_path / "moved")
            (tmp_path / "store/.venv/d").symlink_to(tmp_path / "moved")
            assert await errno_of(drive.fs.lookup(drive.caller, ino, b"f")) == errno.ESTALE
    assert (outside.stat(), os.listdir(outside.parent)) == (before, [".venv"])


async def test_work_inside_needs_no_sandbox(box, tmp_path, autojump_clock):
    async with with_local(box, tmp_path) as drive:
        await drive.mkdir(".venv")
        box.network.calls.clear()
        with box.down():
            await drive.write_file(".venv/f", b"ours")
            assert await drive.read_file(".venv/f") == b"ours"
        assert box.network.calls == []
