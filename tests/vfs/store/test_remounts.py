"""A remount fetches only what changed, and never shows an old version as current."""

import errno
import os
import random
from stat import S_IFDIR, S_IFLNK, S_IFREG

import pytest
import trio

from sandboxmount.remote import Stat, Version
from tests.harness import memory
from tests.harness.driver import unmounted
from tests.harness.errnos import raises_errno
from tests.harness.marks import both_remotes
from tests.vfs.store.support import (
    KIB,
    MIB,
    fetched,
    noise,
    offline,
    open_descriptors,
    open_store,
    put_old_files,
    read_all,
)


async def test_only_what_changed_is_fetched(box, tmp_path, autojump_clock):
    files = {f"d{number % 3}/f{number}": noise(number, 100 * number + 1) for number in range(20)}
    await put_old_files(box, files | {"large": noise(0, 3 * MIB)})
    async with unmounted(box, tmp_path) as drive:
        await read_all(drive, box.files.contents())
    assert len(fetched(box)) == 21

    (box.files / "d1/f1").write_bytes(b"changed")
    async with unmounted(box, tmp_path) as drive:
        assert await read_all(drive, box.files.contents()) == box.files.contents()
    assert fetched(box) == {"f1"}


@both_remotes
async def test_a_rewrite_with_the_same_size_and_mtime_is_seen(box, tmp_path, autojump_clock, direct):
    for data in (b"old", b"new", b"end"):
        await put_old_files(box, {"f": data})
        async with unmounted(box, tmp_path, direct=direct) as drive:
            assert await drive.read_file("f") == data


@both_remotes
@pytest.mark.parametrize("first", ["read", "written", "renamed", "read slowly"])
async def test_a_rewrite_within_one_clock_tick_is_seen(box, tmp_path, autojump_clock, direct, first):
    await put_old_files(box, {"before": b"old"})
    async with unmounted(box, tmp_path, direct=direct) as drive:
        if first == "written":
            await drive.write_file("f", b"old")
        elif first == "renamed":
            await drive.read_file("before")
            await drive.rename("before", "f")
        else:
            (box.files / "f").write_bytes(b"old")
            drive.fs.refresh(b"/workspace")

        async def delay_reply(_, send):
            reply = await send()
            await trio.sleep(5 if first == "read slowly" else 0)
            return reply

        with box.network.meddling(delay_reply, "read"):
            assert await drive.read_file("f") == b"old"
    box.disk.get(b"/workspace/f").data = b"new"
    await trio.sleep(10)
    async with unmounted(box, tmp_path, direct=direct) as drive:
        assert await drive.read_file("f") == b"new"


async def test_the_same_version_on_another_device_is_another_file(box, tmp_path, autojump_clock):
    await put_old_files(box, {"f": b"old"})
    async with unmounted(box, tmp_path) as drive:
        await drive.read_file("f")
    vars(box.disk.get(b"/workspace/f")).update(data=b"new", device=2)
    async with unmounted(box, tmp_path) as drive:
        assert await drive.read_file("f") == b"new"


async def test_ranges_of_a_large_file_are_kept(box, tmp_path, autojump_clock):
    data = noise(0, 8 * MIB)
    await put_old_files(box, {"f": data})
    for offsets, is_cached in (([5 * MIB + 7], False), ([2 * MIB], False), ([5 * MIB + 900, 2 * MIB], True)):
        async with unmounted(box, tmp_path) as drive, drive.opened("f") as file:
            box.network.calls.clear()
            for offset in offsets:
                assert await drive.read(file, offset, 4 * KIB) == data[offset : offset + 4 * KIB]
            assert fetched(box) == (set() if is_cached else {"f"})
    async with unmounted(box, tmp_path) as drive:
        assert await drive.read_file("f") == data


@both_remotes
@pytest.mark.parametrize("pause", [0, 5], ids=["unmounted at once", "unmounted later"])
async def test_our_own_changes_are_kept(box, tmp_path, autojump_clock, direct, pause):
    await put_old_files(box, {"log": b"start", "d/moved": b"moved", "old": b"renamed", "gone": b"gone"})
    async with unmounted(box, tmp_path, direct=direct) as drive:
        await read_all(drive, box.files.contents())
        box.network.calls.clear()
        await drive.write_file("large", noise(1, 2 * MIB + 1))
        await drive.append("large", noise(2, MIB + 1))
        await drive.write_file("large", b"patch", flags=0, offset=MIB)
        await drive.append("log", b" end")
        await drive.rename("old", "new")
        await drive.rename("d", "e")
        await drive.unlink("gone")
        await trio.sleep(pause)
        assert await drive.read_file("large") == (box.files / "large").read_bytes()
        # On Direct, a rewrite in the same clock tick as ours would look the same.
        assert ("large" in fetched(box)) == bool(direct and pause)
    async with offline(box, tmp_path, direct=direct) as drive:
        assert await drive.listdir() == ["e", "large", "log", "new"]
        assert await read_all(drive, box.files.contents()) == box.files.contents()
    assert open_descriptors(tmp_path) == []


@both_remotes
async def test_after_a_change_of_remote_the_other_ones_bytes_are_not_shown(box, tmp_path, autojump_clock, direct):
    await put_old_files(box, {"d/a": b"aaa", "d/b": b"bbb"})
    async with unmounted(box, tmp_path, direct=direct) as drive:
        await read_all(drive, ["d/a", "d/b"])
    await put_old_files(box, {"d/a": b"new"})
    async with unmounted(box, tmp_path, direct=not direct) as drive:
        assert await read_all(drive, ["d/a", "d/b"]) == box.files.contents()
    async with offline(box, tmp_path, direct=not direct) as drive:
        assert await read_all(drive, ["d/a", "d/b"]) == box.files.contents()


async def test_a_removed_directory_leaves_no_listing_for_a_later_one_of_its_name(box, tmp_path, autojump_clock):
    await put_old_files(box, {"d/inner/f": b"f"})
    async with unmounted(box, tmp_path) as drive:
        await drive.listdir("d/inner")
    (box.files / "d").rmtree()
    async with unmounted(box, tmp_path) as drive:
        await drive.listdir()
    with open_store(tmp_path) as store:
        assert [store.listings.get(b"/workspace" + path) for path in (b"", b"/d", b"/d/inner")] == [{}, None, None]


async def test_odd_names_and_numbers_last(tmp_path, autojump_clock):
    box = memory.Box(rtt=0.001)
    names = [os.fsdecode(name) for name in (b"\xff\xfe/\x80", b"two\nlines", b"'; --/%", b"x" * 255)]
    await put_old_files(box, {name: os.fsencode(name) for name in names} | {"unread/f": b"f"})
    vars(box.disk.get(b"/workspace/two\nlines")).update(number=2**64 - 1, device=2**64 - 1, mtime_ns=-(2**62))
    (box.files / "link").symlink_to(os.fsdecode(b"\xff"))
    async with unmounted(box, tmp_path) as drive:
        for name in names:
            await drive.read_file(name)
            await trio.sleep(3)
    async with offline(box, tmp_path) as drive:
        assert await read_all(drive, names) == {name: os.fsencode(name) for name in names}
        assert await drive.readlink("link") == os.fsdecode(b"\xff")
        with raises_errno(errno.EHOSTDOWN):
            await drive.read_file("unread/f")


def test_extreme_values_are_stored_or_skipped(tmp_path):
    entries = {b"a": Stat(S_IFREG, 2**63 - 1, -(2**80), inode=2**90), b"b": Stat(S_IFLNK, 0, 0, target=b"")}
    huge = b"\xff\n", Version(2**90, 2**63 - 1, -1, 2**80)
    with open_store(tmp_path) as store:
        store.listings.put(b"/", entries)
        store.contents.put(huge, b"/f", 2**62, b"fits", outlasts_mount=True)
        store.contents.put(huge, b"/f", 2**63 - 2, b"past the last offset", outlasts_mount=True)
    with open_store(tmp_path) as store:
        assert store.listings.get(b"/") == entries
        assert store.contents.read(huge, 2**62, 2**62 + 4, trusted_only=True) == b"fits"


@pytest.mark.parametrize("seed", range(3))
def test_a_large_listing_is_stored_as_edited_and_moved(tmp_path, seed):
    rng, directory, file = random.Random(seed), b"/d", Stat(S_IFREG, 0, 0)
    expected = {b"%d" % number: file for number in range(300)} | {b"inner": Stat(S_IFDIR, 0, 0)}
    with open_store(tmp_path, limit=64 * MIB) as store:
        store.listings.put(directory, dict(expected))
        store.listings.put(b"/d/inner", {})
    for number in range(8):
        with open_store(tmp_path, limit=64 * MIB) as store:
            for _ in range(rng.randrange(200)):
                name, stat = b"%d" % rng.randrange(600), rng.choice([None, file._replace(size=number)])
                expected = {key: value for key, value in (expected | {name: stat}).items() if value}
                store.listings.put_entry(directory, name, stat, rng.choice([None, dict(expected)]))
            if rng.random() < 0.5:
                store.listings.move_tree(directory, directory := b"/moved%d" % number)
            assert (store.listings.get(directory), store.listings.get(directory + b"/inner")) == (expected, {})
    with open_store(tmp_path, limit=64 * MIB) as store:
        store.listings.put_entry(directory, b"inner", None)
        store.save()
        assert store.listings.get(directory + b"/inner") is None
