"""When an inode is freed, and which names share one."""

import pytest

from tests.harness.driver import unmounted
from tests.harness.marks import both_remotes
from tests.harness.trees import make_files
from tests.harness.watching import NEVER


@both_remotes
async def test_forgotten_inodes_are_freed_and_keep_their_numbers(direct, box, tmp_path, autojump_clock):
    make_files(box.files, "d/old")
    async with unmounted(box, tmp_path, direct=direct) as drive:
        await drive.write_file("d/new", b"x")
        numbers = [[(await drive.stat(f"d/{name}")).ino for name in await drive.listdir("d")] for _ in range(2)]
        assert numbers[0] == numbers[1]
        assert drive.fs.status().inodes == 1


@pytest.mark.parametrize("is_held", [False, True])
async def test_a_write_shows_through_a_link_in_another_directory(is_held, box, tmp_path, autojump_clock):
    make_files(box.files, "a/f", "b/")
    (box.files / "b/f").hardlink_to(box.files / "a/f")
    async with unmounted(box, tmp_path, ttl=NEVER) as drive:
        await drive.listdir("b")
        held = await drive.open("a/f") if is_held else None
        await drive.write_file("a/f", b"through a")
        assert await drive.read_file("b/f") == b"through a"
        await drive.write_file("b/f", b"then through b")
        assert await drive.read_file("a/f") == b"then through b"
        if held:
            await drive.close(held)
    assert box.files.contents() == dict.fromkeys(["a/f", "b/f"], b"then through b")
