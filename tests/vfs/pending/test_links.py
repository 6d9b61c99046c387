"""Hard links that we make."""

import errno
import os
import stat

import pytest
import trio

from tests.harness.driver import unmounted
from tests.harness.errnos import errno_of
from tests.harness.trees import make_files
from tests.harness.watching import watched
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


@pytest.mark.parametrize("writes_first", [False, True])
async def test_the_last_link_is_recognised_in_a_later_listing(writes_first, box, tmp_path, autojump_clock):
    (box.files / "b").hardlink_to((box.files / "a").put(b"old"))
    async with unmounted(box, tmp_path) as drive:
        async with drive.opened("a", os.O_RDWR) as file:
            await drive.unlink("a")
            if writes_first:
                await drive.write(file, 1, b"NEW")
            drive.fs.refresh(drive.fs.root)
            await drive.stat("b")
            if not writes_first:
                await drive.write(file, 1, b"NEW")
        assert box.files.contents() == {"b": b"oNEW"}


@pytest.mark.parametrize("other", ["b", "sub/b"])
@pytest.mark.parametrize("by_rename", [False, True])
async def test_a_listing_from_before_delivery_leaves_the_link_count(by_rename, other, box, tmp_path, autojump_clock):
    (box.files / "sub").mkdir()
    (box.files / other).hardlink_to((box.files / "a").put(b"old"))
    for name in ("new", "neighbour", "sub/neighbour"):
        (box.files / name).put(b"new")
    async with unmounted(box, tmp_path, write_back=True) as drive:
        with box.network.holding("apply"):
            await (drive.rename("new", "a") if by_rename else drive.unlink("a"))
            await trio.sleep(0.01)
            drive.fs.refresh(drive.fs.root)
            await drive.stat(os.path.join(os.path.dirname(other), "neighbour"))
        await drive.fs.sync()
        assert (await drive.stat(other)).links == 1


@pytest.mark.parametrize("write_back", [False, True])
@pytest.mark.parametrize("other", ["top/d/b", "top/e/f/b", "outside"])
async def test_a_write_after_a_removal_reaches_the_other_link_or_fails(
    other, write_back, box, tmp_path, autojump_clock
):
    make_files(box.files, "top/e/f/neighbour")
    (box.files / other).hardlink_to((box.files / "top/d/a").put(b"old"))
    async with unmounted(box, tmp_path, "top", write_back=write_back) as drive:
        file = await drive.open("d/a", os.O_RDWR)
        await drive.unlink("d/a")
        await drive.write(file, 1, b"NEW")
        error = await errno_of(drive.close(file))
        await drive.fs.sync()
        assert drive.fs.status().parked == (other == "outside")
    assert (error, box.files.contents()[other]) == ((errno.ESTALE, b"old") if other == "outside" else (0, b"oNEW"))


@pytest.mark.parametrize("lists_again", [False, True])
async def test_a_closed_write_reaches_a_link_that_is_found_later(lists_again, box, tmp_path, autojump_clock):
    (box.files / "b").hardlink_to((box.files / "a").put(b"old"))
    async with unmounted(box, tmp_path) as drive:
        async with drive.opened("a", os.O_RDONLY):
            async with drive.opened("a", os.O_RDWR) as writer:
                await drive.unlink("a")
                await drive.write(writer, 1, b"NEW")
            if lists_again:
                drive.fs.refresh(drive.fs.root)
            await drive.stat("b")
        await drive.fs.sync()
        assert box.files.contents() == {"b": b"oNEW"}


@pytest.mark.parametrize("by_rename", [False, True])
@pytest.mark.parametrize("is_rewritten", [False, True])
async def test_a_queued_removal_hides_no_change_to_another_link(is_rewritten, by_rename, box, tmp_path, autojump_clock):
    make_files(box.files, "a", "new", "sub/neighbour")
    (other := box.files / "sub/b").hardlink_to(box.files / "a")
    async with unmounted(box, tmp_path, write_back=True) as drive:
        await watched(drive)
        with box.network.holding("apply"):
            await (drive.rename("new", "a") if by_rename else drive.unlink("a"))
            await trio.sleep(0.1)
            other.chmod(0o600)
            if is_rewritten:
                other.write_bytes(b"much longer")
            await trio.sleep(0.5)
            await drive.stat("sub/neighbour")
            await trio.sleep(0.1)
        await drive.fs.sync()
        await trio.sleep(2)
        shown, real = await drive.stat("sub/b"), other.stat()
        assert (shown.size, shown.mode, shown.links) == (real.st_size, real.st_mode, real.st_nlink)


@pytest.mark.parametrize("is_linked", [False, True])
async def test_with_no_inodes_a_write_after_a_removal_fails_if_another_link_misses_it(
    is_linked, box, tmp_path, autojump_clock
):
    (box.files / "a").put(b"old")
    if is_linked:
        (box.files / "b").hardlink_to(box.files / "a")
    async with unmounted(box, tmp_path, direct=True) as drive:
        file = await drive.open("a", os.O_WRONLY | os.O_APPEND)
        await drive.unlink("a")
        await drive.write(file, 3, b"new")
        assert await errno_of(drive.close(file)) == (errno.ESTALE if is_linked else 0)
        assert drive.fs.status().parked == is_linked
