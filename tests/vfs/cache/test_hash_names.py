"""A file of git's that is named by its hash keeps its cached bytes when its times move, and only then."""

import hashlib
import os

import pytest
import trio

from sandboxmount import vfs
from tests.harness.driver import unmounted
from tests.vfs.cache.test_wrong_bytes import inode_of
from tests.vfs.store.support import KIB, MIB, fetched, noise, offline

DATA = noise(0, 3 * MIB)
PACK, INDEX = (f".git/objects/pack/pack-{'a' * 40}.{suffix}" for suffix in ("pack", "idx"))
LOOSE = f"bare.git/objects/ab/{'c' * 62}"
LFS = f".git/lfs/objects/ab/cd/{hashlib.sha256(DATA).hexdigest()}"
FILES = {PACK: DATA, LOOSE: DATA[:KIB], LFS: DATA}


def mode_of(name):
    return 0o644 if name == LFS else 0o444


async def put(box, name, data, mode=None):
    (box.files / name).put(data, mode or mode_of(name))
    await trio.sleep(10)


async def touch(box, name):
    await trio.sleep(1)
    (box.files / name).utime(box.files.disk.now())
    await trio.sleep(10)


async def has(drive, name, data):
    """Apart from any assertion, since pytest is slow to compare long bytes."""
    return await drive.read_file(name) == data


@pytest.mark.parametrize("name", FILES)
async def test_a_touch_costs_no_fetch_in_this_mount_or_the_next(name, box, tmp_path, autojump_clock):
    await put(box, name, FILES[name])
    for expected in ({os.path.basename(name)}, set()):
        async with unmounted(box, tmp_path) as drive:
            assert await has(drive, name, FILES[name])
            await touch(box, name)
            assert {os.path.basename(each) for each in fetched(box)} == expected
            assert await has(drive, name, FILES[name])
            await drive.set(name, mtime_ns=10**9)
            assert await has(drive, name, FILES[name])
            assert fetched(box) == set()
        await touch(box, name)


async def test_a_pin_fetches_nothing_after_a_touch_and_serves_with_no_link(box, tmp_path, autojump_clock):
    for name, data in FILES.items():
        await put(box, name, data)
    async with unmounted(box, tmp_path) as drive:
        await drive.fs.pinner.pin(b"/workspace", vfs.PinProgress())
        fetched(box)
        for name in FILES:
            await touch(box, name)
        await trio.sleep(60)
    assert fetched(box) == set()
    async with offline(box, tmp_path) as drive:
        assert [name for name, data in FILES.items() if not await has(drive, name, data)] == []


async def test_an_object_that_we_wrote_outlasts_a_touch(box, tmp_path, autojump_clock):
    (box.files / LOOSE).parent.mkdir(parents=True)
    async with unmounted(box, tmp_path) as drive:
        async with drive.opened("temporary", os.O_WRONLY | os.O_CREAT, 0o444) as file:
            await drive.write(file, 0, b"object")
        await drive.link("temporary", LOOSE)
        await drive.unlink("temporary")
        await touch(box, LOOSE)
        assert (await drive.read_file(LOOSE), fetched(box)) == (b"object", set())


async def test_a_partly_cached_pack_opens_with_no_round_trip(box, tmp_path, autojump_clock):
    await put(box, PACK, DATA)
    async with unmounted(box, tmp_path) as drive:
        for turn in range(3):
            async with drive.opened(PACK) as file:
                assert await drive.read(file, 0, 12) == DATA[:12]
            assert bool(fetched(box)) == (turn == 0)
            await touch(box, PACK)
            await drive.stat(PACK)
            await trio.sleep(0.2)


async def test_a_touch_does_not_end_reading_ahead(box, tmp_path, autojump_clock):
    box.watches.mode = "off"
    await put(box, PACK, data := DATA * 4)
    async with unmounted(box, tmp_path, ttl=100) as drive, drive.opened(PACK) as file:
        await touch(box, PACK)
        for offset in range(0, len(data), 128 * KIB):
            is_right = await drive.read(file, offset, 128 * KIB) == data[offset : offset + 128 * KIB]
            assert is_right
    assert len(box.network.made("read")) < 32


async def test_an_index_outlasts_a_new_link(box, tmp_path, autojump_clock):
    await put(box, INDEX, b"index")
    async with unmounted(box, tmp_path) as drive:
        await drive.read_file(INDEX)
        fetched(box)
        (box.files / "clone").hardlink_to(box.files / INDEX)
        await trio.sleep(10)
        assert (await drive.read_file(INDEX), fetched(box)) == (b"index", set())


@pytest.mark.parametrize(("name", "is_in_place"), [(INDEX, True), (INDEX, False), (PACK, False), (LOOSE, False)])
async def test_another_file_of_that_name_and_size_is_fetched(name, is_in_place, box, tmp_path, autojump_clock):
    await put(box, name, b"old")
    async with unmounted(box, tmp_path) as drive:
        assert await drive.read_file(name) == b"old"
        if is_in_place:
            (box.files / name).write_bytes(b"new")
        else:
            (box.files / name).unlink()
            (box.files / name).put(b"new", 0o444)
        await trio.sleep(10)
        assert await drive.read_file(name) == b"new"


@pytest.mark.parametrize("name", [PACK, LFS])
async def test_a_file_that_grows_or_is_cut_short(name, box, tmp_path, autojump_clock):
    await put(box, name, b"")
    async with unmounted(box, tmp_path) as drive:
        for size in (KIB, MIB, len(DATA), MIB + 1):
            (box.files / name).write_bytes(DATA[:size])
            await trio.sleep(10)
            assert await has(drive, name, DATA[:size])


@pytest.mark.parametrize(
    ("name", "mode", "is_open"), [(PACK, 0o444, True), (PACK, 0o644, False), (LFS, 0o644, False), ("f", 0o444, False)]
)
@pytest.mark.parametrize("remounts", [False, True])
async def test_a_file_that_is_filled_in_later(name, mode, is_open, remounts, box, tmp_path, autojump_clock):
    async def finish():
        (box.files / name).write_bytes(DATA)
        (box.files / name).chmod(mode_of(name))
        inode_of(box.files / name).is_mapped = False
        await trio.sleep(10)

    await put(box, name, unfinished := DATA[:MIB].ljust(len(DATA), b"\0"), mode)
    inode_of(box.files / name).is_mapped = is_open
    async with unmounted(box, tmp_path) as drive:
        assert await has(drive, name, unfinished)
        await trio.sleep(1)
        if not remounts:
            await finish()
            assert await has(drive, name, DATA)
    await finish()
    async with unmounted(box, tmp_path) as drive:
        assert await has(drive, name, DATA)


async def test_our_own_write_in_place_shows_after_a_touch(box, tmp_path, autojump_clock):
    await put(box, PACK, b"old")
    async with unmounted(box, tmp_path) as drive:
        await drive.read_file(PACK)
        await drive.set(PACK, mode=0o644)
        await drive.write_file(PACK, b"new", 0)
        await drive.set(PACK, mode=0o444)
        await touch(box, PACK)
        assert await drive.read_file(PACK) == b"new"


async def test_refresh_fetches_it_again(box, tmp_path, autojump_clock):
    await put(box, PACK, b"old")
    async with unmounted(box, tmp_path) as drive:
        await drive.read_file(PACK)
        (box.files / PACK).write_bytes(b"new")
        await trio.sleep(10)
        drive.fs.refresh(b"/workspace")
        drive.fs.doubt_contents(b"/workspace")
        assert await drive.read_file(PACK) == b"new"
