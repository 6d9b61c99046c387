"""Hard links that we make."""

import stat

import pytest

from tests.harness.workspaces import in_modes


@in_modes("batched", "batched-writeback")
@pytest.mark.parametrize("kind", [stat.S_IFSOCK, stat.S_IFIFO], ids=["socket", "fifo"])
async def test_links_to_a_socket_or_fifo_share_its_inode(workspace, kind, autojump_clock):
    async with workspace.mount() as drive:
        await drive.mknod("first", kind | 0o600)
        async with drive.inode("first"):
            await drive.link("first", "second")
            assert (await drive.stat("first")).ino == (await drive.stat("second")).ino
