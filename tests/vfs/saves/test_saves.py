"""Each way of saving, in both modes and on both remotes."""

import errno
import os
import subprocess
import threading

import pytest
import trio
import trio.lowlevel

from sandboxmount import callers
from sandboxmount.remote import Op
from tests.harness import editors, memory
from tests.harness.driver import Driver, unmounted
from tests.harness.editors import SAVES, SAVES_IN_STEPS, editor_on, other_program_on
from tests.harness.errnos import errno_of
from tests.harness.waiting import wait_for
from tests.harness.watching import NEVER

every_mode = pytest.mark.parametrize(
    "mode",
    [{}, {"write_back": True}, {"direct": True}, {"direct": True, "write_back": True}],
    ids=lambda mode: "-".join(mode) or "plain",
)
every_save = pytest.mark.parametrize("save", SAVES)


@pytest.fixture
def box():
    """No event arrives, so the mount learns of the agent's changes only when a test says so."""
    box = memory.Box(rtt=0.001, watches="off")
    (box.files / "f").put(b"base")
    return box


async def settled(drive, box):
    """The sandbox's files, with the time left out of a copy's name."""
    await drive.fs.sync()
    assert drive.fs.status().parked == 0
    contents = box.files.contents()
    found = {name.partition("-")[0]: data for name, data in contents.items()}
    assert len(found) == len(contents), contents
    return found


@every_mode
@every_save
@pytest.mark.parametrize("is_known", [True, False], ids=["known", "an instant before"])
async def test_an_unread_version_is_kept(save, mode, is_known, box, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path, ttl=NEVER, **mode) as drive:
        editor = editor_on(drive)
        await editor.read_file("f")
        (box.files / "f").append(b" theirs")
        if is_known:
            drive.fs.refresh(drive.fs.root)
            assert await other_program_on(drive).read_file("f") == b"base theirs"
        await save(editor, "f", b"base mine")
        assert await settled(drive, box) == {"f": b"base mine", "f.replaced": b"base theirs"}
        assert await drive.listdir() == box.files.names()

        await save(editor, "f", b"base mine again")
        assert await settled(drive, box) == {"f": b"base mine again", "f.replaced": b"base theirs"}


@every_mode
@every_save
async def test_ordinary_saves_leave_no_copy_and_cost_no_more_calls(save, mode, box, tmp_path, autojump_clock):
    async def calls_to_save(program):
        await program.read_file("f")
        box.network.calls.clear()
        for text in (b"one", b"and two", b"3"):
            await save(program, "f", text)
        assert await settled(drive, box) == {"f": b"3"}
        return len(box.network.calls)

    async with unmounted(box, tmp_path, ttl=NEVER, **mode) as drive:
        await calls_to_save(drive)  # Both of the next two then start with the same things cached.
        assert await calls_to_save(editor_on(drive)) == await calls_to_save(drive)


@every_mode
@every_save
async def test_a_program_that_has_read_the_change_or_nothing_leaves_no_copy(save, mode, box, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path, ttl=0, **mode) as drive:
        editor, blind = editor_on(drive), other_program_on(drive)
        await editor.read_file("f")
        (box.files / "f").replace_with(b"theirs")
        await save(editor, "f", await editor.read_file("f") + b" mine")
        assert await settled(drive, box) == {"f": b"theirs mine"}
        # A program that moves the file aside makes the next one, and so knows what that holds.
        for text in [b"blind"] if "aside" in save.__name__ else [b"blind", b"blind again"]:
            (box.files / "f").append(b" more")
            await save(blind, "f", text)
            assert await settled(drive, box) == {"f": text}


@every_mode
@every_save
async def test_another_local_programs_version_is_kept_even_if_unsent(save, mode, box, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path, ttl=NEVER, **mode) as drive:
        await editor_on(drive).read_file("f")
        await other_program_on(drive).write_file("f", b"other")
        await save(editor_on(drive), "f", b"mine")
        assert await settled(drive, box) == {"f": b"mine", "f.replaced": b"other"}


@pytest.mark.parametrize("write_back", [False, True])
async def test_a_save_by_exchange(write_back, box, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path, ttl=0, write_back=write_back) as drive:
        editor = editor_on(drive)
        await editor.read_file("f")
        await editors.exchanging(editor, "f", b"one")
        assert await settled(drive, box) == {"f": b"one"}
        (box.files / "f").write_bytes(b"theirs")
        await editors.exchanging(editor, "f", b"two")
        assert await settled(drive, box) == {"f": b"two", "f.replaced": b"theirs"}


async def test_any_thread_of_the_process_counts(box, tmp_path, autojump_clock):
    done = threading.Event()
    thread = threading.Thread(target=done.wait)
    thread.start()
    try:
        async with unmounted(box, tmp_path, ttl=0) as drive:
            await Driver(drive.fs, thread.native_id).read_file("f")
            (box.files / "f").write_bytes(b"theirs")
            await editor_on(drive).write_file("f", b"mine")
            assert await settled(drive, box) == {"f": b"mine", "f.replaced": b"theirs"}
    finally:
        done.set()
        thread.join()


@every_mode
async def test_a_change_after_the_open_is_still_a_conflict(mode, box, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path, ttl=NEVER, **mode) as drive:
        editor = editor_on(drive)
        await editor.read_file("f")
        file = await editor.open("f", os.O_WRONLY | os.O_TRUNC)
        await editor.write(file, 0, b"mine")
        (box.files / "f").write_bytes(b"theirs")
        assert await errno_of(editor.close(file)) == (0 if mode.get("write_back") else errno.ESTALE)
        assert await settled(drive, box) == {"f": b"theirs", "f.conflict": b"mine"}


async def test_a_queued_save_never_replaces_a_later_version(box, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path, ttl=NEVER, write_back=True) as drive:
        editor = editor_on(drive)
        await editor.read_file("f")
        await editors.renaming_over(editor, "f", b"mine")
        (box.files / "f").write_bytes(b"theirs")
        assert await settled(drive, box) == {"f": b"theirs", "f.conflict": b"mine"}


@pytest.mark.parametrize("direct", [False, True])
async def test_a_save_left_in_its_temporary_file_survives_the_next_save(direct, box, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path, write_back=True, direct=direct) as drive:
        editor = editor_on(drive)
        await editor.read_file("f")
        with box.network.holding("apply"):
            await editors.moving_aside_and_renaming(editor, "f", b"first")
            await trio.sleep(2)
            (box.files / "f").write_bytes(b"theirs")
            box.refusals = {Op.RENAME: errno.EIO}
        await drive.fs.sync()
        box.refusals = {}
        assert box.files.contents() == {"f": b"theirs", "f.tmp": b"first"}
        await trio.sleep(2)
        await editor.read_file("f")
        await editors.renaming_over(editor, "f", b"second")
        await drive.fs.sync()
    assert sorted(box.files.contents().values()) == [b"first", b"second"]


@every_save
async def test_a_journalled_save_is_still_one_for_the_next_mount(save, box, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path, ttl=NEVER, write_back=True) as drive:
        await editor_on(drive).read_file("f")
        (box.files / "f").write_bytes(b"theirs")
        await save(editor_on(drive), "f", b"mine")
    assert box.files.contents() == {"f": b"theirs"}
    async with unmounted(box, tmp_path) as drive:
        assert await settled(drive, box) == {"f": b"mine", "f.replaced": b"theirs"}


async def test_reading_through_the_writing_descriptor_counts(box, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path, ttl=0) as drive:
        editor = editor_on(drive)
        await editor.read_file("f")
        (box.files / "f").write_bytes(b"theirs")
        async with editor.inode("f") as ino:
            await drive.read_file("f")
            opened = await drive.fs.open(editor.caller, ino, os.O_RDWR)
            assert not opened.keeps_pages, "the kernel would answer the read without telling us"
            await drive.fs.write(opened.handle, 0, await drive.fs.read(opened.handle, 0, 100) + b" mine")
            await drive.fs.release(opened.handle)
        assert await settled(drive, box) == {"f": b"theirs mine"}


async def test_what_is_no_save_leaves_no_copy(box, tmp_path, autojump_clock):
    async def after_their_change(act):
        await editor.read_file("f")
        (box.files / "f").write_bytes(b"theirs")
        await act
        return await settled(drive, box)

    async with unmounted(box, tmp_path, ttl=0) as drive:
        editor = editor_on(drive)
        assert await after_their_change(editor.append("f", b"+")) == {"f": b"theirs+"}
        assert await after_their_change(editor.write_file("f", b"H", flags=0, offset=1)) == {"f": b"tHeirs"}
        assert await after_their_change(editor.unlink("f")) == {}


async def test_overwriting_every_byte_or_truncating_by_name_is_a_save(box, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path, ttl=0) as drive:
        editor = editor_on(drive)
        for name in "ab":
            (box.files / name).put(b"base")
            await editor.read_file(name)
            (box.files / name).write_bytes(b"theirs")
        await editor.write_file("a", b"all of it", flags=0)
        await editor.truncate("b", 0)
        copies = {"a.replaced": b"theirs", "b.replaced": b"theirs"}
        assert await settled(drive, box) == {"a": b"all of it", "b": b"", "f": b"base", **copies}


async def test_a_chmod_on_either_side_is_no_new_version(box, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path, ttl=0) as drive:
        await editor_on(drive).read_file("f")
        (box.files / "f").chmod(0o600)
        await other_program_on(drive).set("f", mode=0o755)
        await editor_on(drive).write_file("f", b"mine")
        assert await settled(drive, box) == {"f": b"mine"}


async def test_status_lists_copies_only_while_they_exist(box, tmp_path, autojump_clock):
    async def listed():
        await drive.fs.check_copies()
        return [kept.copy.decode().removeprefix("/workspace/") for kept in drive.fs.status().replaced]

    async with unmounted(box, tmp_path, ttl=0, idle=60) as drive:
        editor = editor_on(drive)
        for name in ("d/a", "d/b", "d/c"):
            (box.files / name).put(b"base")
            await editor.read_file(name)
            (box.files / name).write_bytes(b"theirs")
            await editor.write_file(name, b"mine")
        await drive.rename("d", "e")
        first, second, third = await listed()
        assert [first, second, third] == [name for name in box.files.contents() if "replaced" in name]
        await drive.unlink(first)
        (box.files / second).unlink()
        assert await listed() == [third]

        await trio.sleep(61)
        box.network.calls.clear()
        assert (await listed(), box.network.calls) == ([third], [])


@every_mode
@every_save
@pytest.mark.parametrize("first_save", [editors.in_place, editors.renaming_over])
async def test_a_file_that_the_editor_made_is_protected(first_save, save, mode, box, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path, ttl=0, **mode) as drive:
        await first_save(editor_on(drive), "new", b"mine")
        await drive.fs.sync()
        (box.files / "new").append(b" theirs")
        await save(editor_on(drive), "new", b"mine again")
        assert await settled(drive, box) == {"f": b"base", "new": b"mine again", "new.replaced": b"mine theirs"}


async def test_removing_a_file_that_it_made_by_renaming_leaves_nothing(box, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path, ttl=0) as drive:
        await editors.renaming_over(editor_on(drive), "new", b"mine")
        (box.files / "new").append(b" theirs")
        await editor_on(drive).unlink("new")
        assert await settled(drive, box) == {"f": b"base"}


async def test_opening_without_reading_is_not_seeing(box, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path, ttl=0) as drive:
        editor = editor_on(drive)
        await editor.read_file("f")
        (box.files / "f").write_bytes(b"theirs")
        await editor.close(await editor.open("f"))
        await editor.write_file("f", b"mine")
        assert await settled(drive, box) == {"f": b"mine", "f.replaced": b"theirs"}


@every_mode
@pytest.mark.parametrize("save", SAVES_IN_STEPS)
async def test_a_save_in_several_steps_keeps_the_unread_version_whole(save, mode, box, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path, ttl=NEVER, **mode) as drive:
        editor = editor_on(drive)
        await editor.read_file("f")
        (box.files / "f").append(b" theirs")
        drive.fs.refresh(drive.fs.root)
        await save(editor, "f", b"BASE mine")
        await trio.sleep(10)
        await save(editor, "f", b"again")
        assert await settled(drive, box) == {"f": b"again", "f.replaced": b"base theirs"}


@pytest.mark.parametrize("meanwhile", ["rmdir", "rename", "sync", "pause", "link"])
async def test_a_save_by_removal_keeps_its_copy_whatever_comes_between(meanwhile, box, tmp_path, autojump_clock):
    (box.files / "d").mkdir()
    async with unmounted(box, tmp_path, ttl=NEVER) as drive, trio.open_nursery() as nursery:
        editor = editor_on(drive)
        await editor.read_file("f")
        await editor.write_file("t", b"mine")
        (box.files / "f").append(b" theirs")
        await editor.unlink("f")
        others = {"rmdir": (drive.rmdir, "d"), "rename": (drive.rename, "d", "e"), "sync": (drive.fs.sync,)}
        if meanwhile in others:
            nursery.start_soon(*others[meanwhile])
        await trio.sleep(5 if meanwhile == "pause" else 1)
        await (editor.link if meanwhile == "link" else editor.rename)("t", "f")
        assert (await settled(drive, box))["f.replaced"] == b"base theirs"


async def test_a_save_by_removal_keeps_a_version_of_an_instant_before(box, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path, ttl=NEVER) as drive:
        await editor_on(drive).read_file("f")
        (box.files / "f").append(b" theirs")
        await editors.by_removing(editor_on(drive), "f", b"mine")
        assert await settled(drive, box) == {"f": b"mine", "f.replaced": b"base theirs"}


@every_mode
@pytest.mark.parametrize("then", ["wait", "rmdir"])
async def test_a_removal_that_lasts_leaves_no_copy(then, mode, box, tmp_path, autojump_clock):
    (box.files / "d/g").put(b"base")
    async with unmounted(box, tmp_path, ttl=NEVER, **mode) as drive:
        await editor_on(drive).read_file("d/g")
        await other_program_on(drive).write_file("d/g", b"another's")
        await editor_on(drive).unlink("d/g")
        if then == "rmdir":
            await drive.rmdir("d")
        await trio.sleep(20)
        assert (box.files.contents(), drive.fs.status().parked, drive.fs.status().replaced) == ({"f": b"base"}, 0, ())


@pytest.mark.parametrize(
    ("writes", "pause", "is_kept"), [(11, 0, True), (0, 0, False), (500, 0, False), (11, 5, False)]
)
async def test_reading_again_only_for_a_backup_does_not_count(writes, pause, is_kept, box, tmp_path, autojump_clock):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as program:  # noqa: ASYNC220
        async with unmounted(box, tmp_path, ttl=NEVER) as drive:
            editor = Driver(drive.fs, program.pid)
            await editor.read_file("f")
            (box.files / "f").append(b" theirs")
            drive.fs.refresh(drive.fs.root)
            assert len(await editor.read_file("f")) == 11
            program.stdin.write(bytes(writes))
            wait_for(lambda: callers.bytes_written(program.pid) == writes)
            await trio.sleep(pause)
            await editor.write_file("f", b"mine")
            assert ("f.replaced" in await settled(drive, box)) == is_kept


async def test_a_patch_of_ours_that_keeps_size_and_mtime_is_no_unread_version(box, tmp_path, autojump_clock):
    await trio.sleep(100)
    async with unmounted(box, tmp_path, ttl=NEVER, direct=True) as drive:
        editor = editor_on(drive)
        async with editor.inode("f"):
            await editor.read_file("f")
            mtime_ns = (await editor.stat("f")).mtime_ns
            async with editor.opened("f", os.O_WRONLY) as file:
                drive.fs.doubt_contents(drive.fs.root)  # So that the patch travels by itself.
                await editor.write(file, 1, b"I")
            await editor.set("f", mtime_ns=mtime_ns)
            await editor.write_file("f", b"second")
        assert await settled(drive, box) == {"f": b"second"}
