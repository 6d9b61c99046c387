"""A worktree's pointers are stored with the sandbox's paths, and shown with this machine's."""

import contextlib
import os

import pytest

from sandboxmount.wrappers.git.worktrees import WorktreePaths, as_shown, as_stored
from tests.harness import memory
from tests.harness.driver import Driver, unmounted

SHOWN, STORED = b"gitdir: /home/me/mnt/repo/.git/worktrees/w\n", b"gitdir: /workspace/repo/.git/worktrees/w\n"


@pytest.fixture
def box():
    box = memory.Box(rtt=0.001)
    (box.files / "w").mkdir()
    return box


@contextlib.asynccontextmanager
async def wrapped(box, tmp_path):
    async with unmounted(box, tmp_path, ttl=0.5) as drive:
        yield Driver(WorktreePaths(drive.fs, root=b"/workspace", mountpoint=b"/home/me/mnt"))
        assert drive.fs.status().inodes == 1


@pytest.mark.parametrize(
    ("root", "stored", "shown"),
    [
        (b"/w", b"/w/a/.git\n", b"/mnt/a/.git\n"),
        (b"/", b"gitdir: /a/.git\r\n", b"gitdir: /mnt/a/.git\r\n"),
        (b"/", b"//tmp/mine/.git\n", b"/tmp/mine/.git\n"),
        (b"/w", b"/work/a/.git\n", b"/work/a/.git\n"),
        (b"/", b"gitdir: ../.git/modules/a\n", b"gitdir: ../.git/modules/a\n"),
        (b"/w", b"/w/a\n/w/b\n", b"/w/a\n/w/b\n"),
    ],
)
def test_both_ways(root, stored, shown):
    assert (as_shown(stored, root, b"/mnt"), as_stored(shown, root, b"/mnt")) == (shown, stored)


async def test_a_file_that_is_renamed_into_place(box, tmp_path, autojump_clock):
    async with wrapped(box, tmp_path) as drive:
        await drive.write_file("w/temporary", SHOWN)
        await drive.rename("w/temporary", "w/.git")
    assert box.files.contents() == {"w/.git": STORED}


@pytest.mark.parametrize(
    ("path", "is_pointer"),
    [("w/.git", True), (".git", True), ("bare.git/worktrees/w/gitdir", True), ("w/gitdir", False), ("w/a.git", False)],
)
async def test_reading(path, is_pointer, box, tmp_path, autojump_clock):
    (box.files / path).put(STORED)
    async with wrapped(box, tmp_path) as drive:
        expected, found = SHOWN if is_pointer else STORED, await drive.stat(path)
        assert (await drive.read_file(path), found.size) == (expected, len(expected))
        async with drive.directory(os.path.dirname(path)) as directory:
            listed = (await drive.entries(directory))[os.path.basename(path)]
        assert (found.valid_for == 0, listed.valid_for == 0) == (is_pointer, is_pointer)


@pytest.mark.parametrize("flags", [os.O_CREAT | os.O_TRUNC, os.O_CREAT | os.O_APPEND])
async def test_writing_in_pieces(flags, box, tmp_path, autojump_clock):
    async with wrapped(box, tmp_path) as drive:
        async with drive.opened("w/.git", os.O_WRONLY | flags) as file:
            for offset in range(0, len(SHOWN), 5):
                await drive.write(file, offset, SHOWN[offset : offset + 5])
        assert (box.files / "w/.git").read_bytes() == STORED
        async with drive.opened("w/.git", os.O_WRONLY) as file:
            await drive.fset(file, size=len(SHOWN) - 2)
            await drive.write(file, len(SHOWN) - 2, b"v2\n")
        assert (box.files / "w/.git").read_bytes() == STORED[:-2] + b"v2\n"


async def test_a_long_file_with_such_a_name_is_left_alone(box, tmp_path, autojump_clock):
    async with wrapped(box, tmp_path) as drive:
        async with drive.opened("w/.git", os.O_WRONLY | os.O_CREAT) as file:
            await drive.write(file, 0, SHOWN)
            await drive.write(file, len(SHOWN), bytes(10_000))
        assert (box.files / "w/.git").read_bytes() == await drive.read_file("w/.git") == SHOWN + bytes(10_000)


@pytest.mark.parametrize("stored", [STORED, b"gitdir: //workspace/on/this/machine\n"])
@pytest.mark.parametrize("is_copied", [False, True])
async def test_a_pointer_that_is_put_aside_and_back_is_as_it_was(stored, is_copied, box, tmp_path, autojump_clock):
    (box.files / "w/.git").put(stored)
    async with wrapped(box, tmp_path) as drive:
        if is_copied:
            await drive.write_file("w/aside", await drive.read_file("w/.git"))
        else:
            await drive.rename("w/.git", "w/aside")
        await drive.rename("w/aside", "w/.git")
    assert box.files.contents() == {"w/.git": stored}
