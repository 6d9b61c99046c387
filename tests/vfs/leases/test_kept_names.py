"""A lock's grant and `refresh` wait for the names that only a notice can correct, and for no others."""

import errno
import os
from functools import partial

import pytest
import trio

from tests.vfs.leases.kernel import warm

LOCKING = os.O_CREAT | os.O_EXCL | os.O_WRONLY
THEIRS = b"of another size than before"


@pytest.mark.parametrize("write_back", [False, True])
@pytest.mark.parametrize("path", ["top/d/f", "top/d/.gitignore"], ids=["open", "missing"])
async def test_a_lock_file_is_refused_only_while_the_kernel_has_a_wrong_name(
    path, write_back, box, tmp_path, autojump_clock
):
    async with warm(box, tmp_path, "top/d/.gitignore", write_back=write_back) as (drive, kernel):
        box.watches.mode = "muted"
        kernel.wait_until_told = (told := trio.Event()).wait
        async with drive.opened("top/d/f"):
            await drive.write_file(f"{path}.lock", b"", LOCKING)
            await drive.unlink(f"{path}.lock")
            (box.files / path).replace_with(THEIRS)
            with pytest.raises(OSError, match="Stale"):
                await drive.open(f"{path}.lock", LOCKING)
            await drive.fs._parts.outbox.wait(drive.fs._parts.outbox.queued_below(b"/"))
            assert not (box.files / f"{path}.lock").exists()
            told.set()
            await drive.write_file(f"{path}.lock", b"", LOCKING)
            assert (await kernel.stat(path)).size == len(THEIRS)


@pytest.mark.parametrize("path", ["top/d/f", "top/d/.gitignore"], ids=["open", "missing"])
async def test_our_own_change_never_refuses_or_delays_a_lock_file(path, box, tmp_path, autojump_clock):
    async with warm(box, tmp_path, "top/d/.gitignore") as (drive, kernel), drive.opened("top/d/f"):
        kernel.wait_until_told = trio.sleep_forever
        began = trio.current_time()
        for _ in range(3):
            await drive.write_file(f"{path}.lock", b"ours", LOCKING)
            await drive.rename(f"{path}.lock", path)
        assert trio.current_time() - began < 0.5


async def test_a_file_that_the_kernel_has_forgotten_does_not_refuse_a_lock_file(box, tmp_path, autojump_clock):
    async with warm(box, tmp_path) as (drive, kernel):
        drive.fs.forget((await kernel.stat("top/d/f")).ino, 1000)
        kernel.wait_until_told = trio.sleep_forever
        await drive.write_file("top/d/f.lock", b"ours", LOCKING)
        assert (box.files / "top/d/f.lock").read_bytes() == b"ours"


async def test_a_link_that_an_open_file_lost_long_ago_delays_nothing(box, tmp_path, autojump_clock):
    (box.files / "top/d/link").hardlink_to(box.files / "top/d/f")
    async with warm(box, tmp_path) as (drive, kernel), drive.opened("top/d/f"):
        kernel.expires_names = False
        (box.files / "top/d/link").unlink()
        await trio.sleep(2)
        assert await kernel.stat("top/d/link") is None
        await trio.sleep(2)
        drive.fs.refresh(drive.fs.root)
        await kernel.stat("top/d/f")
        began = trio.current_time()
        await drive.fs.wait_until_shown()
        assert trio.current_time() - began < 0.1


async def refresh(drive, path):
    drive.fs.refresh(drive.fs.root)
    await drive.fs.wait_until_shown()


async def make_lock_file(drive, path):
    """The kernel repeats a call once after ESTALE."""
    try:
        await drive.write_file(f"{path}.lock", b"", LOCKING)
    except OSError as error:
        assert error.errno == errno.ESTALE
        await drive.write_file(f"{path}.lock", b"", LOCKING)


@pytest.mark.parametrize("write_back", [False, True])
@pytest.mark.parametrize("events", ["muted", "live"])
@pytest.mark.parametrize("path", ["top/d/f", "top/d/.gitignore"], ids=["open", "missing"])
@pytest.mark.parametrize("show", [refresh, make_lock_file])
async def test_a_name_whose_notice_was_lost_is_waited_for(
    show, path, events, write_back, box, tmp_path, autojump_clock
):
    async with warm(box, tmp_path, "top/d/.gitignore", write_back=write_back) as (drive, kernel):
        if events == "muted":
            box.watches.mode = "muted"
        async with drive.opened("top/d/f"):
            await kernel.look_up_slowly(path)
            (box.files / path).replace_with(THEIRS)
            await trio.sleep(0.01)
            await show(drive, path)
            assert (await kernel.stat(path)).size == len(THEIRS)


@pytest.mark.parametrize("path", ["top/d/f", "top/d/.gitignore"], ids=["open", "missing"])
async def test_a_lost_notice_delays_nothing_if_the_name_is_right(path, box, tmp_path, autojump_clock):
    async with warm(box, tmp_path, "top/d/.gitignore") as (drive, kernel), drive.opened("top/d/f"):
        await kernel.look_up_slowly(path)
        began = trio.current_time()
        await drive.write_file(f"{path}.lock", b"", LOCKING)
        await refresh(drive, path)
        assert trio.current_time() - began < 0.1


async def test_a_lost_notice_among_many_is_waited_for(box, tmp_path, autojump_clock):
    misses = [f"top/{number}/.ignore" for number in range(70)]
    for path in misses:
        (box.files / path).parent.mkdir()
    async with warm(box, tmp_path, *misses) as (drive, kernel):
        box.watches.mode = "muted"
        await kernel.look_up_slowly(misses[-1])
        (box.files / misses[-1]).touch()
        await refresh(drive, None)
        assert await kernel.stat(misses[-1])


@pytest.mark.parametrize("changed_after", [0, 0.5, 0.9])
async def test_a_reply_that_a_stalled_program_stores_is_taken_back_later(changed_after, box, tmp_path, autojump_clock):
    async with warm(box, tmp_path) as (drive, kernel), drive.opened("top/d/f"):
        await kernel.look_up_slowly("top/d/f", 0.99)
        await trio.sleep(changed_after)
        (box.files / "top/d/f").replace_with(THEIRS)
        await trio.sleep(1.1)
        assert (await kernel.stat("top/d/f")).size == len(THEIRS)


@pytest.mark.parametrize("is_seen_meanwhile", [False, True])
@pytest.mark.parametrize("changed_after", [0, 3])
async def test_so_it_is_for_an_open_file_however_long_the_stall(
    changed_after, is_seen_meanwhile, box, tmp_path, autojump_clock
):
    async with warm(box, tmp_path) as (drive, kernel), drive.opened("top/d/f"):
        ino = (await kernel.stat("top/d/f")).ino
        await kernel.look_up_slowly("top/d/f", 10)
        await trio.sleep(changed_after)
        (box.files / "top/d/f").replace_with(THEIRS)
        await trio.sleep(2)
        if is_seen_meanwhile:
            await drive.fs.getattr(os.getpid(), ino)
        await trio.sleep(8 - changed_after + 1.1)
        assert (await kernel.stat("top/d/f")).size == len(THEIRS)
        await trio.sleep(1.1)
        kernel.told.clear()
        await trio.sleep(3)
        assert b"f" not in kernel.told


@pytest.mark.parametrize("has_lease", [False, True])
async def test_a_file_that_is_being_opened_counts_as_open(has_lease, box, tmp_path, autojump_clock):
    async def prepare_slowly(*args, **options):
        await prepare(*args, **options)
        await may_open.wait()

    async def hold_open():
        async with drive.opened("top/d/f"):
            await may_close.wait()

    async with warm(box, tmp_path) as (drive, kernel), trio.open_nursery() as nursery:
        box.watches.mode, kernel.expires_names = "muted", has_lease
        reading, may_open, may_close = drive.fs._parts.reading, trio.Event(), trio.Event()
        prepare, reading.prepare = reading.prepare, prepare_slowly
        if not has_lease:
            await refresh(drive, None)
        nursery.start_soon(hold_open)
        await trio.sleep(0.1)
        await (kernel.look_up_slowly("top/d/f") if has_lease else kernel.stat("top/d/f"))
        (box.files / "top/d/f").replace_with(THEIRS)
        await refresh(drive, None)
        may_open.set()
        await trio.sleep(0.01)
        assert (await kernel.stat("top/d/f")).size == len(THEIRS)
        may_close.set()


async def test_the_repeat_of_a_refused_lock_file_waits_for_the_notice(box, tmp_path, autojump_clock):
    async with warm(box, tmp_path) as (drive, kernel), drive.opened("top/d/f"):
        box.watches.mode = "muted"
        kernel.wait_until_told = partial(trio.sleep, 0.2)
        (box.files / "top/d/f").replace_with(THEIRS)
        with pytest.raises(OSError, match="Stale"):
            await drive.open("top/d/f.lock", LOCKING)
        await drive.write_file("top/d/f.lock", b"", LOCKING)
