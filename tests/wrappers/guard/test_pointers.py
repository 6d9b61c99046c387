"""A worktree's pointers are stored with the sandbox's paths, and shown with this machine's."""

import os

import pytest

from tests.wrappers.guard.conftest import guarded

SHOWN, STORED = b"gitdir: /home/me/mnt/repo/.git/worktrees/w\n", b"gitdir: /workspace/repo/.git/worktrees/w\n"
NOWHERE = b"gitdir: /home/me/mnt/.sandboxmount-blocked-link/"


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        (b"gitdir: /workspace/a/.git\r\n", b"gitdir: /home/me/mnt/a/.git\r\n"),
        (b"gitdir: ../.git/modules/w\n", b"gitdir: ../.git/modules/w\n"),
        (b"gitdir: ../link/x\n", b"gitdir: /home/me/mnt/w/x\n"),
        (b"gitdir: ../out/x\n", NOWHERE),
        (b"gitdir: ../../x\n", NOWHERE),
        (b"gitdir: /workspace/../home/me\n", NOWHERE),
        (b"gitdir: /workspaces/a\n", NOWHERE),
        (b"gitdir: //workspace/a\n", NOWHERE),
        (b"gitdir: /home/me/private/.git\n", NOWHERE),
        (b"gitdir: /workspace/a\n/../../b\n", NOWHERE),
        (b"gitdir: /workspace/a\0\n", NOWHERE),
    ],
)
async def test_a_pointer_leads_into_the_mount_or_nowhere(stored, shown, box, tmp_path, autojump_clock):
    (box.files / "w/.git").put(stored)
    (box.files / "link").symlink_to("w")
    (box.files / "out").symlink_to("/home/me")
    async with guarded(box, tmp_path) as drive:
        found = await drive.read_file("w/.git")
        if shown != NOWHERE:
            assert found == shown
            return
        assert (found.startswith(NOWHERE), b".." in found, found.count(b"\n")) == (True, False, 1)
        await drive.write_file("w/.git", found)
    assert (box.files / "w/.git").read_bytes() == stored


async def test_a_file_that_is_renamed_into_place(box, tmp_path, autojump_clock):
    async with guarded(box, tmp_path) as drive:
        await drive.write_file("w/temporary", SHOWN)
        await drive.rename("w/temporary", "w/.git")
    assert box.files.contents() == {"w/.git": STORED}


@pytest.mark.parametrize(
    ("path", "is_pointer"),
    [("w/.git", True), (".git", True), ("w/a.git", False)],
)
async def test_reading(path, is_pointer, box, tmp_path, autojump_clock):
    (box.files / path).put(STORED)
    async with guarded(box, tmp_path) as drive:
        expected, found = SHOWN if is_pointer else STORED, await drive.stat(path)
        assert (await drive.read_file(path), found.size) == (expected, len(expected))
        async with drive.directory(os.path.dirname(path)) as directory:
            listed = (await drive.entries(directory))[os.path.basename(path)]
        assert (found.valid_for == 0, listed.valid_for == 0) == (is_pointer, is_pointer)


@pytest.mark.parametrize("flags", [os.O_CREAT | os.O_TRUNC, os.O_CREAT | os.O_APPEND])
async def test_writing_in_pieces(flags, box, tmp_path, autojump_clock):
    async with guarded(box, tmp_path) as drive:
        async with drive.opened("w/.git", os.O_WRONLY | flags) as file:
            for offset in range(0, len(SHOWN), 5):
                await drive.write(file, offset, SHOWN[offset : offset + 5])
        assert (box.files / "w/.git").read_bytes() == STORED
        async with drive.opened("w/.git", os.O_WRONLY) as file:
            await drive.fset(file, size=len(SHOWN) - 2)
            await drive.write(file, len(SHOWN) - 2, b"v2\n")
        assert (box.files / "w/.git").read_bytes() == STORED[:-2] + b"v2\n"


@pytest.mark.parametrize("is_copied", [False, True])
async def test_a_pointer_that_is_put_aside_and_back_is_as_it_was(is_copied, box, tmp_path, autojump_clock):
    (box.files / "w/.git").put(STORED)
    async with guarded(box, tmp_path) as drive:
        if is_copied:
            await drive.write_file("w/aside", await drive.read_file("w/.git"))
        else:
            await drive.rename("w/.git", "w/aside")
        await drive.rename("w/aside", "w/.git")
    assert box.files.contents() == {"w/.git": STORED}


async def test_a_hard_link_with_two_of_gits_names_is_refused(box, tmp_path, autojump_clock):
    (box.files / "w/deep/.git").put(b"gitdir: ../../x\n")
    async with guarded(box, tmp_path) as drive:
        await drive.link("w/deep/.git", ".git")
        async with drive.inode("w/deep/.git"), drive.inode(".git") as ino:
            with pytest.raises(PermissionError):
                await drive.open_inode(ino)


async def test_a_config_is_guarded_when_it_is_opened_by_its_other_name(box, tmp_path, autojump_clock):
    (box.files / "w/notes").put(b"[core]\nfsmonitor = x\n")
    (box.files / "w/.git").mkdir()
    async with guarded(box, tmp_path) as drive:
        await drive.link("w/notes", "w/.git/config")
        async with drive.inode("w/.git/config"):
            assert b"\nfsmonitor" not in await drive.read_file("w/notes")
