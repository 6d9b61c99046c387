"""What becomes of local directories when a directory above them is renamed or removed."""

import errno
import os

import pytest
import trio
import trio.testing

from sandboxmount.remote import RENAME_EXCHANGE
from tests.harness.errnos import errno_of
from tests.wrappers.local.support import put, stored, with_local


@pytest.mark.parametrize("write_back", [False, True])
async def test_they_follow_a_renamed_parent_and_stay_usable(box, tmp_path, write_back):
    async with with_local(box, tmp_path, write_back=write_back) as drive:
        await put(drive, "a/b/c/.venv/f")
        await drive.mkdir("x")
        async with drive.inode("a/b/c/.venv") as working, drive.opened("a/b/c/.venv/f", os.O_WRONLY) as file:
            await drive.rename("a/b", "x/y")
            await drive.write(file, 0, b"more")
            made = await drive.fs.mkdir(drive.caller, working, b"new", 0o755)
            assert drive.fs.path_of(made.ino) == b"/x/y/c/.venv/new"
            drive.fs.forget(made.ino, 1)
        assert await drive.read_file("x/y/c/.venv/f") == b"more"
    assert stored(tmp_path) == ["x", "x/y", "x/y/c", "x/y/c/.venv", "x/y/c/.venv/f", "x/y/c/.venv/new"]


@pytest.mark.parametrize("holders", ["a", "b", "ab"])
async def test_they_follow_an_exchange(box, tmp_path, holders):
    async with with_local(box, tmp_path) as drive:
        for parent in "ab":
            await put(drive, f"{parent}/.venv/from-{parent}" if parent in holders else f"{parent}/file")
        await drive.rename("a", "b", RENAME_EXCHANGE)
    expected = {"a": "b/.venv/from-a", "b": "a/.venv/from-b"}
    assert {path for path in stored(tmp_path) if "from" in path} == {expected[each] for each in holders}


async def test_they_stay_if_the_sandbox_refuses_the_rename(box, tmp_path):
    async with with_local(box, tmp_path) as drive:
        await put(drive, "a/.venv/f")
        with box.refusing(errno.EACCES):
            assert await errno_of(drive.rename("a", "b")) == errno.EACCES
        assert await drive.read_file("a/.venv/f") == b"ours"


async def test_only_requests_below_a_rename_wait_for_it(box, tmp_path, autojump_clock):
    async with with_local(box, tmp_path) as drive:
        await put(drive, "a/b/.venv/f")
        await put(drive, ".venv/f")
        async with drive.inode("a/b") as parent, trio.open_nursery() as nursery:
            with box.network.holding("apply") as held:
                nursery.start_soon(drive.rename, "a/b", "a/c")
                await held.reached()
                nursery.start_soon(drive.rename, "a", "z")
                nursery.start_soon(make_and_forget, drive, parent, b"node_modules")
                await trio.testing.wait_all_tasks_blocked()
                assert await drive.listdir() == ["a", ".venv"]
                assert "a/b/node_modules" not in stored(tmp_path)
        assert await drive.listdir("z/c") == [".venv", "node_modules"]
    assert not (tmp_path / "store/a").exists()


async def make_and_forget(drive, parent, name):
    drive.fs.forget((await drive.fs.mkdir(drive.caller, parent, name, 0o755)).ino, 1)


async def test_a_parent_that_holds_one_is_not_empty(box, tmp_path):
    async with with_local(box, tmp_path) as drive:
        for path in ("p", "p/.venv", "other"):
            await drive.mkdir(path)
        assert await errno_of(drive.rmdir("p")) == errno.ENOTEMPTY
        assert await errno_of(drive.rename("other", "p")) == errno.ENOTEMPTY
        await drive.rmdir("p/.venv")
        await drive.rmdir("p")
    assert (stored(tmp_path), box.files.names()) == ([], ["other"])


async def test_what_outlived_its_parent_is_set_aside_when_it_is_in_the_way(box, tmp_path, caplog):
    async with with_local(box, tmp_path) as drive:
        await put(drive, "a/.venv/f", b"newer")
        await put(drive, "b/.venv/f", b"older")
    (box.files / "b").rmdir()
    async with with_local(box, tmp_path) as drive:
        await drive.rename("a", "b")
        assert (await drive.listdir(), await drive.read_file("b/.venv/f")) == (["b"], b"newer")
    [kept] = tmp_path.glob("store/.sandboxmount-set-aside/*/b")
    assert (kept / ".venv/f").read_bytes() == b"older"
    assert str(kept) in caplog.text


async def test_they_stay_at_the_old_path_when_the_sandbox_renames_the_parent(box, tmp_path):
    async with with_local(box, tmp_path) as drive:
        await put(drive, "a/.venv/f")
    (box.files / "a").rename(box.files / "b")
    async with with_local(box, tmp_path) as drive:
        assert await drive.listdir("b") == []
        await drive.rename("b", "a")
        assert await drive.read_file("a/.venv/f") == b"ours"
