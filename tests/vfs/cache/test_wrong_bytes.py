"""A version does not always name its bytes, and a watch does not hear of every change."""

import errno
import os
import shutil
from pathlib import Path

import pytest
import trio

from sandboxmount import vfs
from sandboxmount.vfs.store.chunks import Chunks
from sandboxmount.vfs.store.index import Index
from tests.harness import memory
from tests.harness.driver import unmounted
from tests.harness.errnos import raises_errno
from tests.harness.marks import both_remotes
from tests.harness.trees import make_files
from tests.vfs.store.support import MIB, fetched, offline, open_store, put_old_files, read_all


def inode_of(path):
    return path.disk.get(bytes(path))


class Kernel:
    expires_names = False

    def __init__(self):
        self.dropped = []

    def attributes_changed(self, ino):
        pass

    async def pages_changed(self, ino):
        self.dropped.append(ino)


@pytest.mark.parametrize("names", [("a", "b"), ("d/f", "e/f")], ids=["one directory", "one name"])
async def test_files_that_swap_inode_numbers_keep_their_own_bytes(box, tmp_path, autojump_clock, names):
    files = {name: name.encode() for name in names}
    await put_old_files(box, files)
    one, other = (inode_of(box.files / name) for name in names)
    other.ctime_ns, other.birth_ns = one.ctime_ns, one.birth_ns
    for _ in range(2):
        async with unmounted(box, tmp_path) as drive:
            assert await read_all(drive, names) == files
        one.number, other.number = other.number, one.number


async def test_what_is_below_a_directory_that_we_rename_stays_cached(box, tmp_path, autojump_clock):
    await put_old_files(box, {"d/inner/f": b"f"})
    async with unmounted(box, tmp_path) as drive:
        await drive.read_file("d/inner/f")
        await drive.rename("d/inner", "d/other")
        await drive.rename("d", "e")
    fetched(box)
    async with unmounted(box, tmp_path) as drive:
        assert await drive.read_file("e/other/f") == b"f"
    assert fetched(box) == set()


@both_remotes
@pytest.mark.parametrize("size", [3, MIB])
async def test_bytes_that_change_under_one_version_are_fetched_again(box, tmp_path, autojump_clock, direct, size):
    (box.files / "f").write_bytes(bytes(size))
    inode_of(box.files / "f").is_mapped = True
    async with unmounted(box, tmp_path, direct=direct) as drive:
        for letter in b"abc":
            inode_of(box.files / "f").data = data = bytes([letter]) * size
            await trio.sleep(1.5)
            assert await drive.read_file("f") == data


@both_remotes
async def test_a_file_that_has_settled_is_fetched_no_more(box, tmp_path, autojump_clock, direct):
    (box.files / "f").write_bytes(b"bytes")
    async with unmounted(box, tmp_path, direct=direct) as drive:
        for expected in ({"f"}, {"f"}, set()):
            await drive.read_file("f")
            assert fetched(box) == expected
            await trio.sleep(100)


async def test_expired_neighbours_come_in_packs_and_the_kernel_drops_their_pages(box, tmp_path, autojump_clock):
    names = [f"f{number:02}" for number in range(40)]
    for name in names:
        (box.files / name).write_bytes(b"old")
        inode_of(box.files / name).is_mapped = True
    async with unmounted(box, tmp_path) as drive, drive.inode(names[-1]) as ino:
        await read_all(drive, names)
        for name in names:
            inode_of(box.files / name).data = b"new"
        await trio.sleep(3)
        box.network.calls.clear()
        assert set((await read_all(drive, names[:-1])).values()) == {b"new"}
        assert len(box.network.made("read", "pack")) <= 3
        opened = await drive.fs.open(drive.caller, ino, 0)
        await drive.fs.release(opened.handle)
        assert not opened.keeps_pages


async def test_a_file_that_stays_open_is_read_again_too(box, tmp_path, autojump_clock):
    await put_old_files(box, {"mapped": b"old", "settled": b"old"})
    inode_of(box.files / "mapped").is_mapped = True
    async with unmounted(box, tmp_path) as drive, drive.opened("mapped") as mapped, drive.opened("settled") as settled:
        drive.fs.subscribe(kernel := Kernel())
        for file in (mapped, settled):
            assert await drive.read(file, 0, 3) == b"old"
        inode_of(box.files / "mapped").data = b"new"
        await trio.sleep(1.5)
        for file in (mapped, settled):
            await drive.fstat(file)
        assert (kernel.dropped, await drive.read(mapped, 0, 3)) == ([mapped.ino], b"new")


@both_remotes
async def test_renewing_an_open_file_keeps_its_bytes_for_when_it_is_replaced(box, tmp_path, autojump_clock, direct):
    (box.files / "f").write_bytes(b"old")
    async with unmounted(box, tmp_path, direct=direct) as drive, drive.opened("f") as file:
        await drive.read(file, 0, 1)
        await trio.sleep(3)
        await drive.fstat(file)
        (box.files / "f").replace_with(b"other")
        await trio.sleep(3)
        assert await drive.read(file, 1, 2) == b"ld"


async def test_our_write_to_a_mapped_file_neither_undoes_nor_hides_a_store(box, tmp_path, autojump_clock):
    await put_old_files(box, {"f": b"aaaa"})
    (mapped := inode_of(box.files / "f")).is_mapped = True
    async with unmounted(box, tmp_path) as drive:
        async with drive.opened("f", os.O_RDWR) as file:
            mapped.data = b"abbb"
            await drive.write(file, 0, b"X")
        assert mapped.data == b"Xbbb"
        mapped.data = b"Xccc"
        await trio.sleep(2)
        assert await drive.read_file("f") == b"Xccc"


async def test_the_hard_links_to_an_open_file_share_its_bytes(box, tmp_path, autojump_clock):
    await put_old_files(box, {"a": bytes(MIB)})
    (box.files / "b").hardlink_to(box.files / "a")
    async with unmounted(box, tmp_path) as drive, drive.opened("a"):
        await read_all(drive, "aba")
    assert fetched(box) == {"a"}


async def test_the_user_can_have_even_settled_bytes_fetched_again(box, tmp_path, autojump_clock):
    names = ["d/inner/f", "alone", "elsewhere"]
    await put_old_files(box, dict.fromkeys(names, b"old"))
    async with unmounted(box, tmp_path) as drive:
        await read_all(drive, names)
        for name in names:
            inode_of(box.files / name).data = b"new"
        drive.fs.doubt_contents(b"/workspace/d")
        drive.fs.doubt_contents(b"/workspace/alone")
        assert list((await read_all(drive, names)).values()) == [b"new", b"new", b"old"]


@both_remotes
async def test_a_change_through_another_hard_link_shows_within_the_ttl(box, tmp_path, autojump_clock, direct):
    (box.files / "d").mkdir()
    (box.files / "d/f").hardlink_to((box.files.parent / "store/f").put(b"old"))
    async with unmounted(box, tmp_path, direct=direct) as drive:
        await trio.sleep(3)
        assert (await drive.read_file("d/f"), drive.fs.status().freshness) == (b"old", "live")
        (box.files.parent / "store/f").write_bytes(b"newer")
        await trio.sleep(1.1)
        assert await drive.read_file("d/f") == b"newer"


@both_remotes
@pytest.mark.parametrize("found_by", ["reading it", "asking about it"])
async def test_a_file_that_has_gone_casts_doubt_on_the_list_beside_it(tmp_path, autojump_clock, direct, found_by):
    """git's reftable replaces its list of tables, and then removes a table."""
    box = memory.Box(rtt=0.001, watches="off")
    await put_old_files(box, {"tables.list": b"1.ref", "1.ref": b"table"})
    async with unmounted(box, tmp_path, direct=direct, ttl=100) as drive:
        assert await drive.read_file("tables.list") == b"1.ref"
        await trio.sleep(3)
        (box.files / "tables.list").replace_with(b"2.ref")
        (box.files / "1.ref").unlink()
        if found_by == "asking about it":
            drive.fs._parts.staleness.on_event(b"/workspace/1.ref", is_about_name=True)
        with raises_errno(errno.ESTALE if found_by == "reading it" else errno.ENOENT):
            await drive.read_file("1.ref")
        assert await drive.read_file("tables.list") == b"2.ref"


@pytest.mark.parametrize("sample", ["batched", "direct"])
async def test_a_cache_of_segments_is_carried_over(box, tmp_path, autojump_clock, sample):
    """The samples are of format 1. In each, `d` was pinned and `read` was read. Never regenerate them."""
    files = {"d/small": b"small", "d/large": b"0123456789" * 7_000, "read": b"read"}
    shutil.copytree(Path(__file__).with_name("segments") / sample, tmp_path / "cache")
    assert [each.pins.paths for each in vfs.CacheDirectory(tmp_path / "cache").sources()] == [(b"/workspace/d",)]
    async with offline(box, tmp_path, direct=sample == "direct") as drive:
        assert (await drive.listdir("d"), await drive.read_file("read")) == (["large", "small"], files.pop("read"))
    assert list(tmp_path.rglob("*.data")) == []
    with open_store(tmp_path, "another", 2 << 30) as store:
        while store.release_disk(tmp_path.stat().st_dev):
            pass
    async with offline(box, tmp_path, direct=sample == "direct") as drive:
        assert await read_all(drive, files) == files
        with raises_errno(errno.EHOSTDOWN):
            await drive.read_file("read")


@pytest.mark.parametrize("full_for", ["chunks", "the index"])
async def test_segments_outlast_a_full_disk(box, tmp_path, autojump_clock, monkeypatch, full_for):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "full")

    def lose(index, _):
        index.epoch += 1
        return True

    shutil.copytree(Path(__file__).with_name("segments") / "batched", tmp_path / "cache")
    usage = shutil.disk_usage(tmp_path)._replace(free=0)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: usage)
        patch.setattr(*((Chunks, "add", refuse) if full_for == "chunks" else (Index, "write", lose)))
        async with offline(box, tmp_path):
            await trio.sleep(2)
    async with offline(box, tmp_path) as drive:
        assert await drive.read_file("d/large") == b"0123456789" * 7_000


async def test_a_cache_whose_keys_have_no_path_still_serves_its_pins_offline(box, tmp_path, autojump_clock):
    """The sample is of `d/pinned` and `d/inner/pinned`. Never regenerate it."""
    files = {"d/pinned": b"pinned", "d/inner/pinned": b"inner"}
    shutil.copytree(Path(__file__).with_name("keys_without_paths"), tmp_path / "cache")
    for _ in range(2):
        async with offline(box, tmp_path) as drive:
            assert await read_all(drive, files) == files
            assert drive.fs.pinner.pinned_above(b"/workspace/d/pinned") == b"/workspace/d"


@pytest.mark.parametrize("direct", [False, True])
@pytest.mark.parametrize("theirs", [b"g", b"f, and more"])
async def test_a_version_that_was_read_stays_shown_after_its_inode_is_forgotten(
    theirs, direct, tmp_path, autojump_clock
):
    make_files((box := memory.Box(watches="muted")).files, "f")
    async with unmounted(box, tmp_path, direct=direct) as drive:
        await drive.listdir()
        await trio.sleep(0.01)
        (box.files / "f").write_bytes(theirs)
        assert await drive.read_file("f") == theirs
        box.network.calls.clear()
        assert ((await drive.stat("f")).size, box.network.calls) == (len(theirs), [])
        await drive.truncate("f", 1)
        assert {each.name: each.read_bytes() for each in box.files.iterdir()} == {"f": theirs[:1]}


async def test_a_listing_does_not_bring_back_a_version_between_two_that_were_read(tmp_path, autojump_clock):
    make_files((box := memory.Box(rtt=0.001, watches="muted")).files, "other")
    (box.files / "f").write_bytes(b"1" * 8 * MIB)
    async with unmounted(box, tmp_path) as drive:
        async with drive.opened("f") as file:
            (box.files / "f").write_bytes(b"2" * (8 * MIB + 1))
            await trio.sleep(3)
            await drive.stat("other")
            (box.files / "f").write_bytes(b"3" * (8 * MIB + 2))
            assert await drive.read(file, 7 * MIB, 1) == b"3"
        assert (await drive.stat("f")).size == 8 * MIB + 2
