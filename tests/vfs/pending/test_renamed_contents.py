"""The Direct remote has no inode numbers, so cached bytes are kept by path, and must follow our renames."""

import pytest
import trio

from tests.harness.workspaces import in_modes

ON_DIRECT = in_modes("direct", "direct-writeback")
RENAMES = pytest.mark.parametrize(
    ("old", "new", "path"),
    [pytest.param("d/f", "d/g", "d/g", id="file"), pytest.param("d", "e", "e/f", id="directory")],
)


def downloads(workspace):
    return len(workspace.network.made("read", "pack"))


@pytest.fixture(autouse=True)
def no_watches(workspace):
    """An event would make the mount fetch the bytes again, whatever it had cached."""
    workspace.box.watches.mode = "off"


@ON_DIRECT
@RENAMES
async def test_cached_bytes_survive_our_rename(workspace, old, new, path, autojump_clock):
    workspace.put("d/f", b"first")
    async with workspace.mount() as drive:
        await drive.read_file("d/f")
        await drive.rename(old, new)
        await drive.fs.sync()
        assert await drive.read_file(path) == b"first"
    assert downloads(workspace) == 1


@in_modes("direct-writeback")
@RENAMES
async def test_cached_bytes_are_read_while_our_rename_is_queued(workspace, old, new, path, autojump_clock):
    workspace.put("d/f", b"first")
    async with workspace.mount() as drive, drive.opened("d/f") as handle:
        with workspace.network.holding("apply"):
            await drive.rename(old, new)
            assert await drive.read(handle, 0, 10) == b"first"
            if new == path:  # A lookup below a directory waits for that directory's rename.
                assert await drive.read_file(path) == b"first"
    assert downloads(workspace) == 1


@ON_DIRECT
@RENAMES
async def test_a_file_that_the_sandbox_puts_at_the_old_path_does_not_get_them(
    workspace, old, new, path, autojump_clock
):
    workspace.put("d/f", b"first")
    async with workspace.mount(ttl=1) as drive:
        await drive.read_file("d/f")
        await drive.rename(old, new)
        await drive.fs.sync()
        workspace.put("d/f", b"other")  # It has the same size and mtime, and so the same version.
        await trio.sleep(2)
        assert (await drive.read_file("d/f"), await drive.read_file(path)) == (b"other", b"first")
    assert downloads(workspace) == 2


@ON_DIRECT
@RENAMES
async def test_a_file_that_we_move_to_the_old_path_does_not_get_them(workspace, old, new, path, autojump_clock):
    workspace.put("d/f", b"first")
    workspace.put("x/f", b"other")
    async with workspace.mount() as drive:
        await drive.read_file("d/f")
        await drive.rename(old, new)
        await drive.rename(old.replace("d", "x"), old)
        for _ in range(2):  # With write-back, the renames are still queued when the first round begins.
            assert (await drive.read_file("d/f"), await drive.read_file(path)) == (b"other", b"first")
            await drive.fs.sync()
