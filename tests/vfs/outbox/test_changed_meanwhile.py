"""Queued work, and a sandbox whose files have been edited, restored or rewritten with their times kept."""

import pytest
import trio

from sandboxmount.vfs.cache import SMALL_FILE
from tests.harness import editors, memory
from tests.harness.driver import unmounted
from tests.harness.editors import SAVES, editor_on, other_program_on
from tests.vfs.offline.support import both_remotes, notice_outage, offline_mount, until_delivered


@pytest.fixture
def box():
    box = memory.Box(rtt=0.001)
    for name in ("p/a", "p/b", "p/c", "p/unread", "p/d/e", "p/gone/f"):
        (box.files / name).put(b"base")
    return box


async def delivered(drive, directory):
    """Its files, with the time left out of a copy's name."""
    await until_delivered(drive)
    assert drive.fs.status().parked == 0
    contents = directory.contents()
    found = {name.partition("-")[0]: data for name, data in contents.items() if isinstance(data, bytes)}
    assert len(found) == sum(isinstance(data, bytes) for data in contents.values()), contents
    return found


async def removing_first(editor, path, text):
    await editor.unlink(path)
    await editor.write_file(path, text)


async def keeping_a_backup(editor, path, text):
    await editor.rename(path, f"{path}~")
    await editor.write_file(path, text)


def rewrite_keeping_times(file, data):
    mtime_ns = file.stat().st_mtime_ns
    file.write_bytes(data)
    file.utime(mtime_ns)


def restore(old, new):
    if old.is_symlink():
        new.symlink_to(old.readlink())
    elif old.is_dir():
        new.mkdir()
        for child in old.iterdir():
            restore(child, new / child.name)
    else:
        new.put(old.read_bytes())
    new.utime(old.lstat().st_mtime_ns)


@both_remotes
@pytest.mark.parametrize("save", [*SAVES, removing_first, keeping_a_backup])
async def test_a_save_before_the_agents_edit_is_a_conflict_copy_and_the_rest_lands(
    save, direct, box, tmp_path, autojump_clock
):
    async with offline_mount(box, tmp_path, direct=direct) as drive:
        editor = editor_on(drive)
        for directory in ("p", "p/d"):
            await drive.listdir(directory)
        await editor.read_file("p/d/e")
        with box.down():
            await notice_outage(drive)
            await save(editor, "p/d/e", b"mine")
            await drive.rename("p/d", "p/moved")
            await drive.write_file("p/moved/new", b"later")
            await trio.sleep(2)
            (box.files / "p/d/e").write_bytes(b"theirs")
        assert await delivered(drive, box.files / "p/moved") == {"e": b"theirs", "e.conflict": b"mine", "new": b"later"}
        assert sorted(await drive.listdir("p/moved")) == (box.files / "p/moved").names()
        assert await drive.read_file("p/moved/e") == b"theirs"


@both_remotes
async def test_work_lands_in_a_restored_sandbox_unless_the_bytes_differ(direct, box, tmp_path, autojump_clock):
    (box.files / "p/rewritten").put(b"base")
    (box.files / "p/gone/link").symlink_to("f")
    async with offline_mount(box, tmp_path, direct=direct) as drive:
        editor = editor_on(drive)
        for directory in ("p", "p/d", "p/gone"):
            await drive.listdir(directory)
        for name in ("a", "b", "c", "d/e", "gone/f", "rewritten"):
            await editor.read_file(f"p/{name}")
        with box.down():
            await notice_outage(drive)
            await drive.write_file("p/a", b"first")
            await drive.write_file("p/a", b"mine")
            await editor.append("p/b", b"+")
            await editors.renaming_over(editor, "p/b", b"saved")
            await editors.moving_aside(editor, "p/c", b"saved")
            await drive.set("p/unread", mode=0o755)
            await drive.rename("p/unread", "p/renamed")
            await drive.write_file("p/d/new", b"new")
            await drive.rename("p/d", "p/moved")
            await drive.unlink("p/gone/f")
            await drive.unlink("p/gone/link")
            await drive.rmdir("p/gone")
            await drive.write_file("p/rewritten", b"mine")
            rewrite_keeping_times(box.files / "p/rewritten", b"THEM")
            restore(box.files / "p", box.files / "restored")
            (box.files / "p").rmtree()
            (box.files / "restored").rename(box.files / "p")
        assert await delivered(drive, box.files / "p") == {
            "a": b"mine",
            "b": b"saved",
            "c": b"saved",
            "renamed": b"base",
            "moved/e": b"base",
            "moved/new": b"new",
            "rewritten": b"THEM",
            "rewritten.conflict": b"mine",
        }
        assert not (box.files / "p/gone").exists()
        assert (box.files / "p/renamed").stat().st_mode & 0o777 == 0o755
        assert await drive.read_file("p/moved/new") == b"new"


@both_remotes
@pytest.mark.parametrize("save", [editors.in_place, editors.renaming_over, editors.moving_aside])
@pytest.mark.parametrize("is_reread", [False, True], ids=["unread", "read by another"])
@pytest.mark.parametrize("rest", [b"", bytes(SMALL_FILE)], ids=["small", "large"])
async def test_a_rewrite_that_keeps_size_and_mtime_is_kept(
    rest, is_reread, save, direct, box, tmp_path, autojump_clock
):
    (box.files / "p/d/e").put(b"base" + rest)
    async with unmounted(box, tmp_path, ttl=0, direct=direct) as drive:
        editor = editor_on(drive)
        await editor.read_file("p/d/e")
        for theirs in (b"THEM" + rest, b"AGAIN" + rest):  # The second replaces what the editor has saved.
            await trio.sleep(5)
            rewrite_keeping_times(box.files / "p/d/e", theirs)
            await trio.sleep(5)
            if is_reread:
                await other_program_on(drive).read_file("p/d/e")
            await save(editor, "p/d/e", b"saved" + rest)
            assert await delivered(drive, box.files / "p/d") == {"e": b"saved" + rest, "e.replaced": theirs}
            (box.files / "p/d" / (box.files / "p/d").names()[1]).unlink()
        await save(editor, "p/d/e", b"last" + rest)
        assert await delivered(drive, box.files / "p/d") == {"e": b"last" + rest}


@both_remotes
@pytest.mark.parametrize("moves_aside", [True, False], ids=["rename", "unlink"])
async def test_a_refusal_waits_for_the_rest_of_the_save(moves_aside, direct, box, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path, write_back=True, direct=direct) as drive:
        editor = editor_on(drive)
        await editor.read_file("p/d/e")
        with box.network.holding("apply"):
            await (editor.rename("p/d/e", "p/d/e~") if moves_aside else editor.unlink("p/d/e"))
            await trio.sleep(1.5)
            (box.files / "p/d/e").write_bytes(b"theirs")
        await trio.sleep(1)
        await editor.write_file("p/d/e", b"mine")
        assert await delivered(drive, box.files / "p/d") == {"e": b"theirs", "e.conflict": b"mine"}


async def test_a_new_ctime_counts_for_a_file_that_is_too_large_for_a_digest(box, tmp_path, autojump_clock):
    (box.files / "p/d/e").put(bytes(SMALL_FILE + 1))
    async with unmounted(box, tmp_path, ttl=0) as drive:
        await editor_on(drive).read_file("p/d/e")
        await editors.moving_aside(editor_on(drive), "p/d/e", bytes(SMALL_FILE + 1))
        assert (box.files / "p/d").names() == ["e"]
        rewrite_keeping_times(box.files / "p/d/e", theirs := b"x" * (SMALL_FILE + 1))
        await trio.sleep(5)
        await editor_on(drive).write_file("p/d/e", b"saved")
        assert await delivered(drive, box.files / "p/d") == {"e": b"saved", "e.replaced": theirs}


@pytest.mark.parametrize(("mode", "parked"), [(0o644, 0), (0o755, 1)])
async def test_a_chmod_of_a_new_file_that_they_replace_is_parked_only_if_it_said_something(
    box, tmp_path, autojump_clock, mode, parked
):
    async def replace_before_the_chmod(call, send):
        (box.files / "p/new").replace_with(b"theirs")
        return await send()

    async with unmounted(box, tmp_path, write_back=True) as drive:
        with box.network.holding("apply", applied=True) as held:
            await drive.write_file("p/new", b"mine")
            await held.reached()
            await drive.set("p/new", mode=mode)
        with box.network.meddling(replace_before_the_chmod, "apply", times=1):
            await drive.fs.sync()
        assert drive.fs.status().parked == parked
    assert (box.files / "p/new").read_bytes() == b"theirs"
