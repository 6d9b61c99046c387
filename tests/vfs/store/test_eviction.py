"""The cache stays within its limit, and what was used longest ago goes first."""

import errno
import os
import sqlite3
import sys
import time
from stat import S_IFREG
from unittest import mock

import pytest
import trio

from sandboxmount import vfs
from sandboxmount.remote import Stat
from tests.harness.driver import unmounted
from tests.vfs.store.support import (
    KIB,
    MIB,
    cache_files,
    fetched,
    holds,
    key,
    noise,
    open_descriptors,
    open_store,
    put,
    put_old_files,
    size_on_disk,
)


async def test_a_file_that_is_read_after_every_large_write_stays(box, tmp_path, autojump_clock):
    await put_old_files(box, {"used": b"used", "unused": noise(0, 300 * KIB)})
    async with unmounted(box, tmp_path, cache_size=8 * MIB) as drive:
        await drive.read_file("used")
        box.network.calls.clear()
        for number in range(20):
            await drive.write_file(f"large{number}", bytes([number]) * (MIB + 1))
            await trio.sleep(2)
            assert await drive.read_file("used") == b"used"
            if number == 0:
                await drive.read_file("unused")
            assert size_on_disk(tmp_path) <= 8 * MIB
        assert fetched(box) == {"unused"}
        await drive.read_file("unused")
        assert fetched(box) == {"unused"}


def test_many_adopted_files_evict_nothing_while_there_is_room(tmp_path):
    spool = tmp_path / "spool"
    with open_store(tmp_path, limit=16 * MIB) as store:
        for number in range(300):
            spool.write_bytes(noise(number, KIB))
            store.contents.adopt(key(number), b"/f", spool, [(0, KIB)])
            spool.unlink()
        assert len(open_descriptors(tmp_path)) < 80
        assert all(holds(store, number, KIB) for number in range(300))
    assert open_descriptors(tmp_path) == []


@pytest.mark.parametrize("can_link", [True, False], ids=["same disk", "another disk"])
def test_a_long_spool_is_linked_into_place_or_else_copied(tmp_path, monkeypatch, can_link):
    spool = tmp_path / "spool"
    spool.write_bytes(noise(0, 3 * MIB))
    inode = spool.stat().st_ino
    if not can_link:
        monkeypatch.setattr(os, "link", mock.Mock(side_effect=OSError(errno.EXDEV, "another disk")))
    with open_store(tmp_path, limit=16 * MIB) as store:
        store.contents.adopt(key(0), b"/f", spool, [(0, 3 * MIB)])
        spool.unlink()
        store.save()
        assert holds(store, 0, 3 * MIB)
    with open_store(tmp_path, limit=16 * MIB) as store:
        assert store.contents.read(key(0), 0, 3 * MIB, trusted_only=False) == noise(0, 3 * MIB)
    files = [path.stat() for path in cache_files(tmp_path) if path.suffix == ".chunk"]
    assert ((inode, 3 * MIB) in [(each.st_ino, each.st_size) for each in files]) == can_link


def test_a_hundred_sources_stay_within_the_limit_and_the_one_in_use_stays(tmp_path):
    with open_store(tmp_path, "favourite") as favourite:
        put(favourite, 0, 10 * KIB)
    for number in range(100):
        with open_store(tmp_path, f"source {number}") as store:
            put(store, number, 100 * KIB)
        if number % 3 == 0:
            with open_store(tmp_path, "favourite") as favourite:
                assert holds(favourite, 0, 10 * KIB)
        assert size_on_disk(tmp_path) <= MIB
    assert 5 < len(os.listdir(tmp_path / "cache")) < 12
    with open_store(tmp_path, "source 98") as store:
        assert holds(store, 98, 100 * KIB)


def test_a_directory_of_an_unknown_format_goes_in_its_turn_and_other_things_never(tmp_path):
    yesterday = time.time() - 86_400
    future, elsewhere = tmp_path / "cache/source-9-abc", tmp_path / "elsewhere"
    for path in (future / "index", future / "inner/f", elsewhere / "1.data", tmp_path / "cache/mount-x/1.data"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"unknown")
        os.utime(path, (yesterday, yesterday))
    os.utime(future / "inner", (yesterday, yesterday))
    (tmp_path / "cache/source-1-link").symlink_to(elsewhere)
    with open_store(tmp_path) as store:
        put(store, 0, 100 * KIB)
        assert future.exists()
        for number in range(20):
            put(store, number, 100 * KIB)
    assert not future.exists()
    assert (elsewhere / "1.data").exists()
    assert (tmp_path / "cache/mount-x/1.data").exists()


def test_listings_make_room_for_themselves_and_the_oldest_go(tmp_path):
    with open_store(tmp_path, "other", 4 * MIB) as other:
        for number in range(200):
            put(other, number, 32 * KIB)
    with open_store(tmp_path, limit=4 * MIB) as store:
        for number in range(150):
            store.listings.put(b"/d%d" % number, {noise(number, 8 * KIB).hex().encode(): Stat(S_IFREG, 0, 0)})
            store.save()
            assert size_on_disk(tmp_path) <= 4 * MIB + 256 * KIB
        assert store.listings.get(b"/d0") is None
        assert store.listings.get(b"/d149")


def test_the_index_forgets_what_was_evicted(tmp_path):
    with open_store(tmp_path) as store:
        for number in range(1000):
            put(store, number, 4 * KIB)
            if number % 50 == 0:
                store.save()
    (index,) = (path for path in cache_files(tmp_path) if path.name == "index")
    database = sqlite3.connect(index)
    assert database.execute("SELECT count(*) FROM pieces").fetchone()[0] < 300
    database.close()


def test_opening_does_the_same_work_however_much_is_cached(tmp_path):
    def work_of_opening(count):
        state, calls = tmp_path / str(count), []
        with open_store(state, limit=1 << 30) as store:
            for number in range(count):
                store.contents.put(key(number), b"/f", 0, b"bytes", outlasts_mount=True)
                store.listings.put(b"/%d" % number, {b"f": Stat(S_IFREG, 5, number)})
        store = vfs.Store(vfs.CacheDirectory(state / "cache"), "memory:box:/workspace", 1 << 30)
        before = _bytes_read()
        sys.setprofile(lambda frame, *_: "sandboxmount/vfs/" in frame.f_code.co_filename and calls.append(1))
        try:
            with store:
                store.save()
        finally:
            sys.setprofile(None)
        return len(calls), _bytes_read() - before

    (few_calls, few_bytes), (many_calls, many_bytes) = work_of_opening(500), work_of_opening(4000)
    assert many_calls == few_calls
    assert many_bytes <= few_bytes + 16 * KIB  # A tree in the index may be one page deeper.


def _bytes_read():
    with open("/proc/thread-self/io") as counts:
        return int(counts.readline().split()[1])
