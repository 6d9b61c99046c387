"""Where a local name must not get in the way of git, or of a signal."""

import trio

from tests.harness import memory
from tests.harness.trees import make_files
from tests.harness.waiting import until
from tests.wrappers.local.support import with_local


async def test_nothing_in_a_git_directory_is_local(tmp_path, autojump_clock):
    box = memory.Box(rtt=0.001)
    make_files(box.files, ".git/refs/heads/.venv/theirs", ".git/logs/")
    async with with_local(box, tmp_path) as drive:
        assert await drive.listdir(".git/refs/heads") == [".venv"]
        assert await drive.listdir(".git/refs/heads/.venv") == ["theirs"]
        await drive.mkdir(".git/logs/.venv")
    assert (box.files / ".git/logs/.venv").is_dir()


async def test_local_directories_follow_a_rename_whose_caller_was_killed(tmp_path, autojump_clock):
    box = memory.Box(rtt=0.001)
    make_files(box.files, "a/")
    async with with_local(box, tmp_path) as drive:
        await drive.mkdir("a/.venv")
        with box.network.holding("apply"), trio.move_on_after(1):
            await drive.rename("a", "b")
        await until((box.files / "b").exists)
        assert await drive.listdir("b") == [".venv"]
