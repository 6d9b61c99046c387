"""Cases where two things happen at once, or in an unusual place."""

import errno
import os
import stat
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from tests.harness.driver import unmounted
from tests.live.support import NEVER, make_files


async def test_fsync_of_a_directory_ignores_a_conflict_in_another(make_box, tmp_path):
    box = make_box("local")
    make_files(box.backing, "a/", "b/f")
    async with unmounted(box, tmp_path, ttl=NEVER, write_back=True) as drive:
        await drive.listdir("a")
        async with drive.opened("b/f", os.O_WRONLY | os.O_TRUNC) as handle:
            (box.backing / "b/f").write_bytes(b"theirs, longer")
            await drive.write(handle, 0, b"ours")
        await drive.write_file("a/ok", b"x")
        await drive.fsync_directory("a")
        with pytest.raises(OSError) as caught:
            await drive.fsync_directory()
        assert caught.value.errno == errno.EIO


async def test_a_file_in_dev_shm_conflicts_like_any_other(make_box, tmp_path):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        file = Path(directory, "f")
        file.write_bytes(b"base")
        async with unmounted(replace(make_box("local"), root=directory), tmp_path) as drive:
            handle = await drive.open("f", os.O_WRONLY | os.O_TRUNC)
            await drive.write(handle, 0, b"ours")
            file.write_bytes(b"theirs, longer")
            with pytest.raises(OSError) as caught:
                await drive.close(handle)
        assert (caught.value.errno, file.read_bytes()) == (errno.ESTALE, b"theirs, longer")


@pytest.mark.parametrize("kind", [stat.S_IFSOCK, stat.S_IFIFO], ids=["socket", "fifo"])
async def test_links_to_a_socket_or_fifo_share_its_inode(kind, make_box, tmp_path):
    async with unmounted(make_box("local"), tmp_path) as drive:
        await drive.mknod("first", kind | 0o600)
        async with drive.inode("first"):
            await drive.link("first", "second")
            assert (await drive.stat("first")).ino == (await drive.stat("second")).ino
