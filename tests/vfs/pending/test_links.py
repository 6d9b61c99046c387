"""Hard links that we make."""

import os
import stat

import pytest

from tests.harness.driver import unmounted
from tests.harness.workspaces import in_modes


@in_modes("batched", "batched-writeback")
@pytest.mark.parametrize("kind", [stat.S_IFSOCK, stat.S_IFIFO], ids=["socket", "fifo"])
async def test_links_to_a_socket_or_fifo_share_its_inode(workspace, kind, autojump_clock):
    async with workspace.mount() as drive:
        await drive.mknod("first", kind | 0o600)
        async with drive.inode("first"):
            await drive.link("first", "second")
            assert (await drive.stat("first")).ino == (await drive.stat("second")).ino


async def test_an_open_file_that_lost_one_name_shows_its_writes_under_another(box, tmp_path, autojump_clock):
    (box.files / "b").hardlink_to((box.files / "a").put(b"old"))
    async with unmounted(box, tmp_path) as drive, drive.opened("a", os.O_RDWR) as file:
        await drive.unlink("a")
        await drive.stat("b")
        await drive.write(file, 1, b"NEW")
        await drive.fs.sync()
        assert await drive.read_file("b") == (box.files / "b").read_bytes() == b"oNEW"
