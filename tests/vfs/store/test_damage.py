"""Whatever a power cut or a bad disk does to the cache, the worst result is a miss."""

import contextlib
import errno
import os
import random
import shutil
import sqlite3
from stat import S_IFDIR

import pytest
import trio

from sandboxmount import vfs
from sandboxmount.remote import Stat
from tests.harness.driver import unmounted
from tests.harness.marks import as_root
from tests.harness.small_disks import small_disk
from tests.vfs.store.support import (
    KIB,
    MIB,
    cache_files,
    fetched,
    holds,
    key,
    noise,
    offline,
    open_descriptors,
    open_store,
    put,
    put_old_files,
    read_all,
)

PAGE = 4096
DIRECTORIES = ["", "d0", "d1", "d2"]
SEEDS = 16


def damage(rng, path, older):
    """`older` is what the file held at some earlier time."""
    data = bytearray(path.read_bytes())
    how = rng.choice(["drop", "truncate", "zero", "garble", "flip", "older pages", "older pages", "older file", "swap"])
    if how == "drop" or not data:
        return path.unlink()
    if how == "truncate":
        del data[rng.randrange(len(data)) :]
    elif how == "older file":
        data = older
    for _ in range(rng.choice([1, 2, 8]) if how not in ("truncate", "older file") else 0):
        at, other = (rng.randrange(0, len(data), PAGE) for _ in range(2))
        length = len(data[at : at + PAGE])
        if how == "flip":
            data[at + rng.randrange(min(length, rng.choice([100, PAGE])))] ^= 1 << rng.randrange(8)
        else:
            pages = {"zero": b"", "garble": rng.randbytes(PAGE), "older pages": older[at:], "swap": data[other:]}
            data[at : at + PAGE] = pages[how][:length].ljust(length, b"\0")
    return path.write_bytes(data)


def snapshot(state):
    return {path: path.read_bytes() for path in cache_files(state)}


async def check_last_seen(drive, history):
    """Everything is as it once was, or is reported as out of reach."""
    for directory in DIRECTORIES:
        with missing_allowed():
            assert await drive.listdir(directory) in [listings[directory] for listings, _ in history]
    for name in history[-1][1]:
        with missing_allowed(is_new=name not in history[0][1]):
            assert await drive.read_file(name) in [files.get(name) for _, files in history]


@contextlib.contextmanager
def missing_allowed(is_new=False):
    try:
        yield
    except OSError as error:
        if error.errno != errno.EHOSTDOWN and not (is_new and error.errno == errno.ENOENT):
            raise


@pytest.mark.parametrize("seed", range(SEEDS))
async def test_a_power_cut(box, tmp_path, autojump_clock, seed):
    rng, direct, history, snapshots = random.Random(seed), seed % 4 == 3, [], []
    sizes = {f"d{number % 3}/f{number}": rng.choice([10, 5 * KIB, 70 * KIB]) for number in range(12)}
    settings = {"direct": direct, "cache_size": 4 * MIB}
    for round_ in range(2):
        names = rng.sample(sorted(sizes), 6) if round_ else sizes
        await put_old_files(box, {name: rng.randbytes(sizes[name]) for name in names} | {f"d0/new{round_}": b"new"})
        history.append(({each: (box.files / each).names() for each in DIRECTORIES}, box.files.contents()))
        async with unmounted(box, tmp_path, **settings) as drive:
            await drive.fs.pinner.pin(b"/workspace/d1", vfs.PinProgress())
            await read_all(drive, box.files.contents())
            await trio.sleep(2)
            running = snapshot(tmp_path)
        snapshots.append(running if round_ and seed % 2 else snapshot(tmp_path))

    for is_online in (False, True):
        for path in cache_files(tmp_path):
            path.unlink()
        for path, data in snapshots[1].items():
            path.write_bytes(data)
            if rng.random() < (0.1 if path.name == "source" else 0.5):
                damage(rng, path, snapshots[0].get(path, b""))
        if not is_online and vfs.CacheDirectory(tmp_path / "cache").find("memory:box:/workspace"):
            async with offline(box, tmp_path, **settings) as drive:
                await check_last_seen(drive, history)
    listings, files = history[-1]
    for _ in range(3):
        box.network.calls.clear()
        async with unmounted(box, tmp_path, **settings) as drive:
            assert {each: await drive.listdir(each) for each in DIRECTORIES} == listings
            assert await read_all(drive, files) == files
    assert direct or fetched(box) == set(), "the cache has not recovered"
    assert open_descriptors(tmp_path) == []


def _index(state):
    return next(path for path in cache_files(state) if path.name == "index")


def _change_index(state, sql):
    with contextlib.closing(sqlite3.connect(_index(state))) as database, database:
        return database.execute(sql).fetchall()


def test_damage_that_is_found_in_the_middle_of_a_save(tmp_path):
    with open_store(tmp_path) as store:
        store.listings.put(b"/d", {b"e": Stat(S_IFDIR, 0, 0)})
        store.listings.put(b"/d/e", {})
    ((page,),) = _change_index(tmp_path, "SELECT rootpage FROM sqlite_master WHERE name = 'listings_by_parent'")
    with _index(tmp_path).open("r+b") as file:
        file.seek((page - 1) * PAGE)
        file.write(bytes(PAGE))
    with open_store(tmp_path) as store:
        store.listings.put(b"/d", {})
    with open_store(tmp_path) as store:
        assert store.listings.get(b"/d/e") is None


def test_a_sound_row_or_file_in_the_wrong_place_is_a_miss(tmp_path):
    with open_store(tmp_path) as store:
        store.file_ids.put(b"/f", 1)
        store.save_pins(store.load_pins())
    _change_index(tmp_path, "INSERT INTO listings SELECT * FROM file_ids")
    shutil.copy(_index(tmp_path).with_name("pins"), _index(tmp_path).with_name("source"))
    with open_store(tmp_path) as store:
        assert (store.listings.get(b"/f"), store.record, store.file_ids.get(b"/f")) == (None, None, 1)


def test_a_file_that_was_cut_short_does_not_count_as_cached(tmp_path):
    with open_store(tmp_path, limit=8 * MIB) as store:
        put(store, 1, MIB)
        put(store, 2, MIB)
    os.truncate([path for path in cache_files(tmp_path) if path.suffix == ".chunk"][-1], MIB - 1)
    with open_store(tmp_path, limit=8 * MIB) as store:
        assert [store.contents.cached_up_to(key(number), 0, MIB, trusted_only=True) for number in (1, 2)] == [MIB, 0]


def test_a_file_that_a_killed_mount_had_not_recorded_is_removed(tmp_path):
    with open_store(tmp_path / "live", limit=8 * MIB) as store:
        put(store, 1, MIB)
        with open_store(tmp_path / "live", limit=8 * MIB):
            shutil.copytree(tmp_path / "live", tmp_path / "killed")
        assert holds(store, 1, MIB)
    with open_store(tmp_path / "killed", limit=8 * MIB):
        assert [path for path in cache_files(tmp_path / "killed") if path.suffix == ".chunk"] == []


@as_root
@pytest.mark.parametrize("size", [10 * KIB, 300 * KIB], ids=["rows", "files"])
def test_a_disk_with_no_room_at_all_is_given_some_back(tmp_path, size):
    with small_disk(tmp_path / "cache") as disk:
        with open_store(tmp_path, limit=64 * MIB) as store:
            for number in range(600 * KIB // size):
                put(store, number, size)
            store.listings.put(b"/d", {})
        with open_store(tmp_path, limit=64 * MIB) as store:
            (tmp_path / "cache/spool").touch()
            disk.fill()
            assert store.release_disk((tmp_path / "cache").stat().st_dev)
            (tmp_path / "cache/spool").write_bytes(bytes(400 * KIB))
            assert not store.release_disk((tmp_path / "cache").stat().st_dev)
            assert store.listings.get(b"/d") == {}


@as_root
@pytest.mark.parametrize("trouble", ["fill", "make_read_only"])
@pytest.mark.parametrize("is_warm", [False, True], ids=["cold", "warm"])
async def test_a_disk_that_cannot_be_written(box, tmp_path, autojump_clock, trouble, is_warm):
    await put_old_files(box, {"small": b"old", "large": noise(0, MIB)})
    with small_disk(tmp_path / "cache") as disk:
        if is_warm:
            async with unmounted(box, tmp_path) as drive:
                await read_all(drive, box.files.contents())
        getattr(disk, trouble)()
        await put_old_files(box, {"small": b"new"})
        async with unmounted(box, tmp_path) as drive:
            await drive.write_file("written", noise(1, 2 * MIB))
            for _ in range(2):
                assert await read_all(drive, box.files.contents()) == box.files.contents()
                await trio.sleep(2)
            with pytest.raises(OSError, match="is its disk full or read-only"):
                await drive.fs.pinner.pin(b"/workspace", vfs.PinProgress())
        assert open_descriptors(tmp_path) == []


@as_root
async def test_caching_resumes_when_a_full_disk_has_room_again(box, tmp_path, autojump_clock):
    await put_old_files(box, {"f": noise(0, MIB)})
    with small_disk(tmp_path / "cache") as disk:
        async with unmounted(box, tmp_path) as drive:
            disk.fill()
            assert await drive.read_file("f") == noise(0, MIB)
            await trio.sleep(2)
            disk.free()
            await drive.read_file("f")
        box.network.calls.clear()
        async with unmounted(box, tmp_path) as drive:
            assert (await drive.read_file("f"), fetched(box)) == (noise(0, MIB), set())
