"""What is known of a file through one hard link says nothing of its other names."""

import contextlib
import errno
import os
from functools import partial

import pytest
import trio

from sandboxmount import vfs
from tests.harness import memory
from tests.harness.driver import unmounted
from tests.harness.errnos import raises_errno
from tests.harness.trees import make_files
from tests.harness.watching import watched


def box_with(*links, **options):
    make_files((box := memory.Box(rtt=0.001, **options)).files, "a/f")
    for link in links:
        (box.files / link).hardlink_to(box.files / "a/f")
    return box


def contents(box):
    return (box.files / "a/f").read_bytes(), (box.files / "b").read_bytes()


async def list_root_unseen(drive):
    """As a prefetch does, which looks at no inode."""
    await drive.fs._parts.cache.names.listing(drive.fs.root)


@pytest.mark.parametrize("change", ["unlink", "replace"])
@pytest.mark.parametrize("looked_up", [("a/f", "b"), ("b", "a/f")])
async def test_a_lost_link_is_gone_although_the_file_was_seen_later(looked_up, change, tmp_path, autojump_clock):
    async with unmounted(box := box_with("b"), tmp_path) as drive:
        await watched(drive, "a")
        async with drive.inode(looked_up[0]), drive.inode(looked_up[1]):
            (box.files / "b").unlink() if change == "unlink" else (box.files / "b").replace_with(b"another")
            await trio.sleep(0.1)
            await list_root_unseen(drive)
            await trio.sleep(1.5)
            await drive.stat("a/f")
            await drive.append("b", b"!")
            assert contents(box) == (b"a/f", b"!" if change == "unlink" else b"another!")
            assert (await drive.stat("b")).ino != (await drive.stat("a/f")).ino


async def test_so_it_is_with_no_inode_numbers(tmp_path, autojump_clock):
    async with unmounted(box := box_with(watches="muted"), tmp_path, direct=True) as drive, drive.inode("a/f"):
        await drive.link("a/f", "b")
        await trio.sleep(5)
        (box.files / "b").replace_with(b"another")
        await list_root_unseen(drive)
        await trio.sleep(0.1)
        drive.fs.refresh(drive.fs.root + b"/a/f")
        await drive.stat("a/f")
        await drive.append("b", b"!")
        assert contents(box) == (b"a/f", b"another!")


@pytest.mark.parametrize("write_back", [False, True])
async def test_so_it_is_while_the_file_has_unsent_changes(write_back, tmp_path, autojump_clock):
    async with unmounted(box := box_with("b"), tmp_path, write_back=write_back) as drive:
        await watched(drive, "a")
        async with drive.inode("b"), drive.inode("a/f"):
            (box.files / "b").replace_with(b"another")
            await trio.sleep(5)
            async with drive.opened("a/f", os.O_WRONLY) as file:
                await drive.write(file, 0, b"A")
                await drive.write_file("b", b"for b")
            await drive.fs.sync()
            assert contents(box) == (b"A/f", b"for b")


async def test_a_name_that_we_gave_outlasts_a_listing_from_before_its_delivery(tmp_path, autojump_clock):
    async with unmounted(box := box_with("b"), tmp_path, write_back=True) as drive:
        await watched(drive, "a")
        async with drive.inode("a/f"):
            with box.network.holding("apply") as held:
                await drive.rename("a/f", "a/g")
                await drive.stat("b")
                await trio.sleep(0.1)
                drive.fs.refresh(drive.fs.root)
                async with drive.directory("a") as handle:
                    drive.fs.refresh(drive.fs.root)
                    held.release()
                    await drive.fs.sync()
                    assert list(await drive.entries(handle)) == ["g"]


async def test_a_read_of_one_link_gives_its_stat_to_no_other(tmp_path, autojump_clock):
    async with unmounted(box := box_with(watches="muted"), tmp_path, direct=True) as drive:
        async with drive.inode("a/f"):
            await drive.link("a/f", "b")
            await trio.sleep(0.01)
            (box.files / "b").replace_with(b"another")
            assert await drive.read_file("b") == b"another"
        assert (await drive.stat("a/f")).size == len(b"a/f")


async def test_a_linked_lock_is_asked_about_although_its_file_has_just_been(tmp_path, autojump_clock):
    box = box_with("b.lock", watches="muted")
    async with unmounted(box, tmp_path) as drive, drive.inode("a/f"), drive.inode("b.lock"):
        await trio.sleep(0.2)
        (box.files / "b.lock").unlink()
        drive.fs.refresh(drive.fs.root + b"/a/f")
        await drive.stat("a/f")
        with pytest.raises(FileNotFoundError):
            await drive.stat("b.lock")


def written_beside(box):
    """Losing a link moves the file's ctime, so our version may be kept as a conflict copy."""
    return [each.read_bytes() for each in (box.files / "a").iterdir() if each.read_bytes() != b"a/f"]


@pytest.mark.parametrize("write_back", [False, True])
@pytest.mark.parametrize("change", ["unlink", "replace"])
@pytest.mark.parametrize("is_b_written", [False, True])
@pytest.mark.parametrize("seen", ["before_open", "before_write", "after_write"])
async def test_a_write_does_not_go_by_a_link_that_is_lost_before_the_close(
    seen, is_b_written, change, write_back, tmp_path, autojump_clock
):
    async def look_at_b(when):
        if when == seen:
            await held.enter_async_context(drive.inode("b"))

    async with (
        unmounted(box := box_with("b"), tmp_path, write_back=write_back) as drive,
        contextlib.AsyncExitStack() as held,
    ):
        ino = await held.enter_async_context(drive.inode("a/f"))
        await look_at_b("before_open")
        handle = (await drive.fs.open(os.getpid(), ino, os.O_WRONLY)).handle
        await look_at_b("before_write")
        await drive.fs.write(handle, 0, b"A")
        await look_at_b("after_write")
        (box.files / "b").unlink() if change == "unlink" else (box.files / "b").replace_with(b"another")
        await trio.sleep(3)
        if is_b_written:
            await drive.write_file("b", b"for b")
        with contextlib.suppress(OSError):
            await drive.fs.flush(handle)
        await drive.fs.release(handle)
        await drive.fs.sync()
    assert written_beside(box) == [b"A/f"]
    expected = [b"for b"] if is_b_written else [b"another"] * (change == "replace")
    assert [each.read_bytes() for each in box.files.iterdir() if each.name != "a"] == expected


@pytest.mark.parametrize("write_back", [False, True])
async def test_a_lost_link_to_a_file_being_written_leaves_its_directory_empty(write_back, tmp_path, autojump_clock):
    make_files((box := box_with()).files, "d/")
    (box.files / "d/b").hardlink_to(box.files / "a/f")
    async with unmounted(box, tmp_path, write_back=write_back) as drive, drive.inode("d/b"):
        file = await drive.open("a/f", os.O_WRONLY | os.O_APPEND)
        await drive.write(file, 3, b"A")
        (box.files / "d/b").unlink()
        await trio.sleep(3)
        await drive.rmdir("d")
        await drive.close(file)
        await drive.fs.sync()
    assert not (box.files / "d").exists() and (box.files / "a/f").read_bytes() == b"a/fA"


@pytest.mark.parametrize("write_back", [False, True])
async def test_a_write_does_not_go_by_a_link_whose_directory_is_lost(write_back, tmp_path, autojump_clock):
    make_files((box := box_with()).files, "d/")
    (box.files / "d/b").hardlink_to(box.files / "a/f")
    async with unmounted(box, tmp_path, write_back=write_back) as drive, drive.inode("a/f"):
        async with drive.opened("d/b", os.O_WRONLY | os.O_APPEND) as file:
            await drive.write(file, 3, b"A")
            (box.files / "d").rmtree()
            await trio.sleep(3)
        await drive.fs.sync()
    assert not (box.files / "d").exists() and (box.files / "a/f").read_bytes() == b"a/fA"


@pytest.mark.parametrize("write_back", [False, True])
@pytest.mark.parametrize("unsent", [b"", b"A"])
@pytest.mark.parametrize("is_b_known", [False, True])
@pytest.mark.parametrize("call", ["chmod", "link", "append"])
async def test_a_change_by_one_link_misses_the_file_that_has_replaced_a_writer_s_link(
    call, is_b_known, unsent, write_back, tmp_path, autojump_clock
):
    async with (
        unmounted(box := box_with("b", "spare"), tmp_path, write_back=write_back) as drive,
        drive.inode("b") if is_b_known else contextlib.nullcontext(),
        drive.opened("a/f", os.O_WRONLY | os.O_APPEND) as file,
    ):
        if unsent:
            await drive.write(file, 3, unsent)
        (box.files / "a/f").replace_with(b"another")
        mode = (box.files / "a/f").stat().st_mode
        await trio.sleep(5)
        if call == "chmod":
            await drive.set("b", mode=0o600)
        else:
            await (drive.link("b", "c") if call == "link" else drive.append("b", b"!"))
        await drive.flush(file)
        await drive.fs.sync()
    assert contents(box) == (b"another", b"a/f" + unsent + b"!" * (call == "append"))
    assert ((box.files / "a/f").stat().st_mode, (box.files / "a/f").stat().st_nlink) == (mode, 1)
    assert (box.files / "b").stat().st_mode & 0o777 == (0o600 if call == "chmod" else mode & 0o777)


def lose(path, change):
    path.unlink() if change == "unlink" else path.replace_with(b"another")


def is_kept(box, state):
    """As a parked change or a conflict copy."""
    rows = [row for journal in vfs.list_unsent(state / "state")[0] for row in journal.rows]
    return any(row.parked for row in rows) or any(".conflict-" in each.name for each in box.files.iterdir())


def at_b(box):
    return [each.read_bytes() for each in box.files.iterdir() if each.name == "b"]


@pytest.mark.parametrize("direct", [False, True])
@pytest.mark.parametrize("write_back", [False, True])
@pytest.mark.parametrize("change", ["unlink", "replace"])
@pytest.mark.parametrize("flags", [os.O_APPEND, os.O_TRUNC, 0])
async def test_a_write_is_kept_out_of_a_link_that_is_lost_unseen(
    flags, change, write_back, direct, tmp_path, autojump_clock
):
    box = box_with(*["b"] * (not direct), watches="muted")
    async with unmounted(box, tmp_path, write_back=write_back, direct=direct) as drive:
        async with drive.inode("a/f") as ino:
            await drive.read_file("a/f")
            if direct:  # With no inode numbers, only a link that we have made shares its file's inode.
                await drive.link("a/f", "b")
            await drive.stat("b")
            handle = (await drive.fs.open(os.getpid(), ino, os.O_WRONLY | flags)).handle
            await drive.fs.write(handle, 3 if flags == os.O_APPEND else 0, b"A")
            lose(box.files / "b", change)
            with contextlib.nullcontext() if write_back else raises_errno(errno.ESTALE):
                await drive.fs.flush(handle)
            await drive.fs.release(handle)
        await drive.fs.sync()
    assert at_b(box) == [b"another"] * (change == "replace") and is_kept(box, tmp_path)


@pytest.mark.parametrize("first_lost_by", ["sandbox", "us"])
async def test_so_it_is_when_that_is_the_last_link_and_not_the_one_opened(first_lost_by, tmp_path, autojump_clock):
    async with unmounted(box := box_with("b"), tmp_path) as drive:
        file = await drive.open("a/f", os.O_WRONLY | os.O_APPEND)
        async with drive.inode("b"):
            await drive.unlink("a/f") if first_lost_by == "us" else (box.files / "a/f").unlink()
            await trio.sleep(3)
            assert await drive.listdir("a") == []
            lose(box.files / "b", "replace")
            await trio.sleep(3)
            await drive.write(file, 3, b"A")
            with raises_errno(errno.ESTALE):
                await drive.close(file)
    assert at_b(box) == [b"another"] and is_kept(box, tmp_path)


@pytest.mark.parametrize("call", ["chmod", "link"])
async def test_a_call_by_one_link_misses_the_file_that_has_replaced_another_unseen(call, tmp_path, autojump_clock):
    box = box_with("b", watches="muted")
    async with unmounted(box, tmp_path) as drive, drive.inode("a/f") as ino, drive.inode("b"):
        lose(box.files / "b", "replace")
        theirs = (box.files / "b").stat()
        if call == "chmod":
            attempt = partial(drive.fs.setattr, os.getpid(), ino, vfs.NewAttributes(mode=0o600), None)
        else:
            attempt = partial(drive.fs.link, os.getpid(), ino, vfs.ROOT, b"c")
        with raises_errno(errno.ESTALE):
            await attempt()
        await drive.stat("a/f")  # The kernel looks the path up again, and repeats the call.
        await attempt()
    assert ((box.files / "b").stat().st_mode, (box.files / "b").stat().st_nlink) == (theirs.st_mode, 1)
    ours = (box.files / "a/f").stat()
    assert ours.st_mode & 0o777 == 0o600 if call == "chmod" else ours.st_nlink == 2


async def test_a_linked_file_goes_on_in_its_conflict_copy(tmp_path, autojump_clock):
    async with (
        unmounted(box := box_with("b"), tmp_path) as drive,
        drive.opened("a/f", os.O_WRONLY | os.O_TRUNC) as file,
        drive.inode("b"),
    ):
        await drive.write(file, 0, b"A")
        (box.files / "b").write_bytes(b"theirs")
        with raises_errno(errno.ESTALE):
            await drive.flush(file)
        await drive.write(file, 1, b"B")
    [copy] = [each for each in box.files.iterdir() if ".conflict-" in each.name]
    assert (copy.read_bytes(), contents(box), written_beside(box)) == (b"AB", (b"theirs", b"theirs"), [b"theirs"])


async def test_an_append_follows_the_name_again_once_the_file_has_only_one(tmp_path, autojump_clock):
    async with unmounted(box := box_with("b"), tmp_path) as drive, drive.inode("a/f"), drive.inode("b"):
        await drive.unlink("a/f")
        async with drive.opened("b", os.O_WRONLY | os.O_APPEND) as file:
            lose(box.files / "b", "replace")
            await drive.write(file, 3, b"A")
    assert at_b(box) == [b"anotherA"]


@pytest.mark.parametrize("direct", [False, True])
@pytest.mark.parametrize("keeps_link", [False, True])
async def test_both_sides_append_to_a_linked_file(keeps_link, direct, tmp_path, autojump_clock):
    async with (
        unmounted(box := box_with(), tmp_path, direct=direct) as drive,
        drive.opened("a/f", os.O_WRONLY | os.O_APPEND) as file,
    ):
        await drive.link("a/f", "b")
        if not keeps_link:
            await drive.unlink("a/f")
        for _ in range(2):
            (box.files / "b").write_bytes((box.files / "b").read_bytes() + b"T")
            await drive.write(file, 3, b"A")
            await drive.flush(file)
    assert at_b(box) == [b"a/fTATA"]


@pytest.mark.parametrize("call", ["append", "rewrite", "rename"])
async def test_a_change_waits_for_an_earlier_mount_s_by_another_link(call, tmp_path, autojump_clock):
    async def release_later():
        await trio.sleep(1)
        held.release()

    with (box := box_with("b")).network.holding("apply"):
        async with unmounted(box, tmp_path, write_back=True) as drive:
            await drive.append("a/f", b"1")
    with box.network.holding("apply") as held:
        async with unmounted(box, tmp_path, write_back=True) as drive, trio.open_nursery() as nursery:
            nursery.start_soon(release_later)
            if call == "rename":
                await drive.rename("b", "c")
            else:
                await (drive.append if call == "append" else drive.write_file)("b", b"2")
            await drive.fs.sync()
    assert (box.files / "a/f").read_bytes() == {"append": b"a/f12", "rewrite": b"2", "rename": b"a/f1"}[call]
    assert not is_kept(box, tmp_path)


async def test_a_linked_file_is_described_at_once_although_the_link_is_dead(tmp_path, autojump_clock):
    async with (
        unmounted(box := box_with("b"), tmp_path, write_back=True) as drive,
        drive.inode("b"),
        drive.opened("a/f", os.O_WRONLY) as file,
    ):
        await drive.write(file, 3, b"A")
        drive.fs.refresh(drive.fs.root)
        with box.network.holding(), trio.fail_after(0.1):
            assert (await drive.fstat(file)).size == 4


async def test_a_linked_file_is_closed_soon_although_the_link_is_dead(tmp_path, autojump_clock):
    async with unmounted(box := box_with("b"), tmp_path, write_back=True) as drive, drive.inode("b"):
        file = await drive.open("a/f", os.O_WRONLY)
        await drive.write(file, 0, b"A")
        drive.fs.refresh(drive.fs.root)
        with box.network.holding(), trio.fail_after(6):
            await drive.close(file)
        await drive.fs.sync()
    assert contents(box) == (b"A/f", b"A/f")
