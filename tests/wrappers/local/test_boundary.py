"""What a local name shows, and what may cross between the sandbox and this machine."""

import errno
import os
import shutil
import stat

import pytest

from sandboxmount import vfs
from sandboxmount.remote import RENAME_EXCHANGE
from sandboxmount.vfs.link_rule import placeholder
from tests.harness import memory
from tests.harness.errnos import errno_of
from tests.wrappers.local.support import put, stored, with_local


async def test_a_local_directory_hides_the_sandboxes_and_survives_a_remount(box, tmp_path):
    (box.files / "p/.venv/theirs").put(b"theirs")
    async with with_local(box, tmp_path) as drive:
        assert await drive.listdir("p") == []
        assert await errno_of(drive.stat("p/.venv")) == errno.ENOENT
        assert await errno_of(drive.rmdir("p/.venv")) == errno.ENOENT
        await put(drive, "p/.venv/ours")
        before = await drive.stat("p/.venv/ours")
    async with with_local(box, tmp_path) as drive:
        assert (await drive.listdir("p"), await drive.listdir("p/.venv")) == ([".venv"], ["ours"])
        assert await drive.read_file("p/.venv/ours") == b"ours"
        assert await drive.stat("p/.venv/ours") == before
    assert stored(tmp_path) == ["p", "p/.venv", "p/.venv/ours"]
    assert (box.network.made("apply"), (box.files / "p/.venv").names()) == ([], ["theirs"])


async def test_a_file_with_a_local_name_is_the_sandboxes_unless_a_local_directory_has_the_name(box, tmp_path):
    async with with_local(box, tmp_path) as drive:
        await put(drive, "b/.venv/ours")
    (box.files / "b/.venv").put(b"theirs")
    async with with_local(box, tmp_path) as drive:
        await drive.write_file(".venv", b"a file")
        assert await drive.listdir() == [".venv", "b"]
        assert await errno_of(drive.mkdir(".venv")) == errno.EEXIST
        assert await errno_of(drive.rmdir(".venv")) == errno.ENOTDIR
        await drive.rename(".venv", "renamed")
        assert (box.files / "renamed").read_bytes() == b"a file"

        assert await drive.listdir("b/.venv") == ["ours"]
        async with drive.directory("b") as handle:
            assert stat.S_ISDIR((await drive.entries(handle))[".venv"].mode)
        await drive.unlink("b/.venv/ours")
        await drive.rmdir("b/.venv")
        assert await drive.read_file("b/.venv") == b"theirs"
    assert stored(tmp_path) == []


@pytest.mark.parametrize("room", [1, 2, 100])
@pytest.mark.parametrize(
    ("path", "expected"), [("", [b"a", b"z", b".venv", b"node_modules"]), (".venv", [b"node_modules"])]
)
async def test_a_directory_read_in_pieces_gives_each_name_once(box, tmp_path, room, path, expected):
    for name in ("a", ".venv/hidden", "z"):
        (box.files / name).put()
    async with with_local(box, tmp_path) as drive:
        for name in (".venv", "node_modules", ".venv/node_modules"):
            await drive.mkdir(name)
        seen = []

        def add(name, attributes, next_offset):
            if len(seen) == limit:
                return False
            seen.append((name, attributes.ino, next_offset))
            return True

        async with drive.directory(path) as handle:
            limit = 0
            while len(seen) == limit:
                limit += room
                await drive.fs.readdir(handle, seen[-1][2] if seen else 0, add)
        for _, ino, _ in seen[2:]:
            drive.fs.forget(ino, 1)
    assert [name for name, _, _ in seen] == [b".", b"..", *expected]
    assert max(offset for _, _, offset in seen) < 1 << 31


@pytest.mark.parametrize(
    ("old", "new", "flags"),
    [
        ("file", ".venv/file", 0),
        (".venv/ours", "ours", 0),
        (".venv", "venv", 0),
        (".venv", "p/.venv/inner", 0),
        ("other", ".venv", RENAME_EXCHANGE),
        ("file", ".venv", RENAME_EXCHANGE),
        (".venv", "directory/.venv", RENAME_EXCHANGE),
        ("directory/.venv", "other", RENAME_EXCHANGE),
    ],
)
async def test_nothing_is_renamed_across_the_boundary(box, tmp_path, old, new, flags):
    for name in ("file", "directory/.venv", "other/file"):
        (box.files / name).put()
    async with with_local(box, tmp_path) as drive:
        await put(drive, ".venv/ours")
        await put(drive, "p/.venv/ours")
        box.network.calls.clear()
        before = stored(tmp_path)
        assert await errno_of(drive.rename(old, new, flags)) == errno.EXDEV
    assert (box.network.made("apply"), stored(tmp_path)) == ([], before)


async def test_nothing_is_linked_across_the_boundary(box, tmp_path):
    (box.files / "theirs").put()
    async with with_local(box, tmp_path) as drive:
        await put(drive, ".venv/ours")
        assert await errno_of(drive.link("theirs", ".venv/link")) == errno.EXDEV
        assert await errno_of(drive.link(".venv/ours", "link")) == errno.EXDEV


async def test_a_top_directory_can_move_to_any_local_name(box, tmp_path):
    async with with_local(box, tmp_path) as drive:
        await put(drive, "a/.venv/ours")
        await drive.mkdir("b")
        await drive.rename("a/.venv", "b/node_modules")
        assert await drive.listdir("a") == []
    assert stored(tmp_path) == ["b", "b/node_modules", "b/node_modules/ours"]


@pytest.mark.parametrize(("read_only", "code"), [(False, errno.EACCES), (True, errno.EROFS)])
async def test_a_top_directory_needs_a_writable_parent(tmp_path, read_only, code):
    box = memory.Box(user=memory.NOBODY)
    (box.files / "p").mkdir(0o555)
    (tmp_path / "store/p/node_modules").mkdir(parents=True)
    async with with_local(box, tmp_path, read_only=read_only) as drive:
        assert await errno_of(drive.mkdir("p/.venv")) == code
        assert await errno_of(drive.rmdir("p/node_modules")) == code
        assert await errno_of(drive.rename("p/node_modules", "p/.venv")) == code


@pytest.mark.parametrize("target", [".venv", "./.venv/bin/python", "../node_modules/", "/workspace/p/.venv/x"])
async def test_no_link_of_the_sandboxes_leads_into_a_local_directory(box, tmp_path, target):
    (box.files / "p").mkdir()
    (box.files / "p/theirs").symlink_to(target)
    blocked = vfs.LinkTarget(target.encode(), placeholder(target.encode()))
    async with with_local(box, tmp_path) as drive, drive.directory("p") as handle, drive.inode("p") as parent:
        fs, caller = drive.fs, drive.caller
        found = await fs.lookup(caller, parent, b"theirs")
        retained = [found, await fs.symlink(caller, parent, b"ours", target.encode())]
        retained.append(await fs.link(caller, found.ino, parent, b"second"))
        touched = await fs.setattr(caller, found.ino, vfs.NewAttributes(mtime_ns=1), None)
        for each in (*retained, touched, await drive.stat("p/theirs"), (await drive.entries(handle))["theirs"]):
            assert (each.target, each.size) == (blocked, len(blocked.shown))
            assert await fs.readlink(caller, each.ino) == blocked
        for each in retained:
            fs.forget(each.ino, 1)


@pytest.mark.parametrize(("target", "raw"), [(".venv/bin/python", True), (".venv2/my.venv", False)])
async def test_other_links_of_the_sandboxes_show_as_usual(box, tmp_path, target, raw):
    (box.files / "link").symlink_to(target)
    async with with_local(box, tmp_path, raw_symlinks=raw) as drive:
        assert await drive.readlink("link") == target


async def test_links_in_a_local_directory_show_as_stored(box, tmp_path):
    async with with_local(box, tmp_path) as drive:
        await drive.mkdir(".venv")
        for number, target in enumerate(["/usr/bin/python3", "../../../out", "../node_modules/x"]):
            await drive.symlink(target, f".venv/{number}")
            assert await drive.readlink(f".venv/{number}") == target
        assert await errno_of(drive.symlink(os.fsdecode(placeholder(b"/etc")), ".venv/copy")) == errno.EACCES


async def test_the_store_can_be_removed_while_mounted(box, tmp_path):
    async with with_local(box, tmp_path) as drive:
        await put(drive, "p/.venv/old")
        shutil.rmtree(tmp_path / "store")
        assert await drive.listdir("p") == []
        await put(drive, "p/.venv/new")
    assert stored(tmp_path) == ["p", "p/.venv", "p/.venv/new"]


async def test_a_directory_that_becomes_local_has_what_the_sandbox_wrote_last(box, tmp_path):
    (box.files / "d/f").put(b"old")
    (box.files / "d/.venv/theirs").put()
    async with with_local(box, tmp_path) as drive:
        assert await drive.read_file("d/f") == b"old"
        (box.files / "d/f").put(b"newer")
        await drive.rename("d", "node_modules", 0)
        assert await drive.read_file("node_modules/f") == b"newer"
        [left] = [name for name in await drive.listdir() if name != "node_modules"]
    assert (box.files / left / ".venv").names() == ["theirs"]
