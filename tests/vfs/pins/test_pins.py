"""A pinned tree is fetched whole, kept from eviction, and kept current."""

import errno

import pytest
import trio

from sandboxmount import vfs
from sandboxmount.remote import NoAnswer
from sandboxmount.vfs.pins import survey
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
    open_store,
    put,
    put_old_files,
    read_all,
    size_on_disk,
)

LIMIT = 4 * MIB


async def pin(drive, path):
    await drive.fs.pinner.pin(b"/workspace/" + path.encode(), progress := vfs.PinProgress())
    return progress


def pins_of(state):
    return next(each.pins for each in vfs.CacheDirectory(state / "cache").sources() if each.record)


def tree(top, count, size, seed=0):
    return {f"{top}/d{number % 3}/f{number}": noise(f"{top} {seed} {number}", size) for number in range(count)}


def fill_from_another_source(state):
    with open_store(state, "another", LIMIT) as store:
        for number in range(100):
            put(store, number, 64 * KIB)


async def assert_held(box, state, files, **settings):
    """The files can be read with no link, even after another source has used all the room that it can."""
    fill_from_another_source(state)
    assert size_on_disk(state) <= LIMIT
    async with offline(box, state, cache_size=LIMIT, **settings) as drive:
        assert [name for name, data in files.items() if await drive.read_file(name) != data] == []


@both_remotes
async def test_a_tree_is_fetched_and_outlasts_eviction(box, tmp_path, autojump_clock, direct):
    files = tree("a/top", 20, KIB) | {"a/top/large": noise(0, MIB + 1), "a/top/empty": b""}
    await put_old_files(box, files | (others := tree("other", 30, 200 * KIB)))
    (box.files / "a/top/link").symlink_to("large")
    async with unmounted(box, tmp_path, cache_size=LIMIT, direct=direct) as drive:
        progress, size = await pin(drive, "a/top"), sum(map(len, files.values()))
        assert vars(progress) == {"files": 22, "size": size, "missing": size, "fetched": size, "failed": {}}
        assert len(box.network.made("read", "pack")) < 12
        await read_all(drive, others)
        box.network.calls.clear()
        assert (await read_all(drive, files), fetched(box)) == (files, set())
    await assert_held(box, tmp_path, files, direct=direct)


async def test_files_that_were_cached_among_others_are_pinned_without_a_fetch(box, tmp_path, autojump_clock):
    files, others = tree("top", 56, 40 * KIB), tree("other", 56, 20 * KIB)
    await put_old_files(box, files | others)
    async with unmounted(box, tmp_path, cache_size=LIMIT) as drive:
        for name in (name for pair in zip(files, others, strict=True) for name in pair):
            await drive.read_file(name)
            await trio.sleep(3)  # So that no neighbour is prefetched.
        box.network.calls.clear()
        assert ((await pin(drive, "top")).failed, fetched(box)) == ({}, set())
        assert size_on_disk(tmp_path) <= LIMIT
    await assert_held(box, tmp_path, files)


@pytest.mark.parametrize("step", [1, 2, 5], ids=["all", "half", "a fifth"])
async def test_a_pin_that_fills_its_share_is_rewritten(box, tmp_path, autojump_clock, step):
    files = tree("top", 150, 20 * KIB)
    await put_old_files(box, files)
    async with unmounted(box, tmp_path, cache_size=LIMIT) as drive:
        await pin(drive, "top")
        await trio.sleep(5)
        box.network.calls.clear()
        changed = dict(list(tree("top", 150, 20 * KIB, seed=1).items())[::step])
        await put_old_files(box, changed)
        assert sum(len(call.paths) for call in box.network.made("read", "pack")) == len(changed)
        assert size_on_disk(tmp_path) <= LIMIT
    await assert_held(box, tmp_path, files | changed)


async def test_on_direct_a_remount_fetches_a_large_pin_again_and_keeps_it(box, tmp_path, autojump_clock):
    await put_old_files(box, files := tree("top", 30, 100 * KIB))
    async with unmounted(box, tmp_path, cache_size=LIMIT, direct=True) as drive:
        await pin(drive, "top")
    async with unmounted(box, tmp_path, cache_size=LIMIT, direct=True):
        await trio.sleep(5)
    await assert_held(box, tmp_path, files, direct=True)


@both_remotes
@pytest.mark.parametrize("news", ["events", "polling", "remount"])
async def test_the_agents_changes_are_fetched_unasked(tmp_path, autojump_clock, direct, news):
    box = memory.Box(rtt=0.001, **({"watches": "off"} if news == "polling" else {}))
    await put_old_files(box, {"top/edited": b"old", "top/gone/f": b"gone", "top/from/f": b"moved", "outside": b"x"})

    def change():
        (box.files / "top/edited").write_bytes(b"edited")
        (box.files / "top/new/deep/f").put(b"new")
        (box.files / "top/gone").rmtree()
        (box.files / "top/from").rename(box.files / "top/to")

    async with unmounted(box, tmp_path, direct=direct) as drive:
        await pin(drive, "top")
        await trio.sleep(5)
        if news != "remount":
            change()
            await trio.sleep(5 if news == "events" else 35)
    if news == "remount":
        change()
        async with unmounted(box, tmp_path, direct=direct):
            await trio.sleep(5)
    files = {f"top/{name}": data for name, data in (box.files / "top").contents().items()}
    assert "outside" not in fetched(box)
    assert pins_of(tmp_path).size == sum(map(len, files.values()))
    async with offline(box, tmp_path, direct=direct) as drive:
        assert await drive.listdir("top") == ["edited", "new", "to"]
        assert await read_all(drive, files) == files


@pytest.mark.parametrize("size", [10, 2 * MIB], ids=["small", "large"])
async def test_our_own_write_is_pinned_too(box, tmp_path, autojump_clock, size):
    await put_old_files(box, {"top/f": b"old"})
    async with unmounted(box, tmp_path, cache_size=LIMIT) as drive:
        await pin(drive, "top")
        await trio.sleep(5)
        await drive.write_file("top/new", noise(0, size))
        await trio.sleep(5)
    await assert_held(box, tmp_path, {"top/new": noise(0, size), "top/f": b"old"})


async def test_what_cannot_fit_is_refused_before_any_fetch(box, tmp_path, autojump_clock):
    await put_old_files(box, tree("a", 2, MIB) | tree("b", 2, MIB))
    async with unmounted(box, tmp_path, cache_size=LIMIT) as drive:
        await pin(drive, "a")
        box.network.calls.clear()
        with pytest.raises(vfs.PinsTooLarge):
            await pin(drive, "b")
    async with unmounted(box, tmp_path, "b", cache_size=LIMIT) as drive:
        with pytest.raises(vfs.PinsTooLarge) as refusal:
            await pin(drive, "b")
    assert (refusal.value.room, fetched(box)) == (MIB, set())
    assert [path for each in vfs.CacheDirectory(tmp_path / "cache").sources() for path in each.pins.paths] == [
        b"/workspace/a"
    ]


async def test_too_many_names_are_refused(box, tmp_path, autojump_clock, monkeypatch):
    monkeypatch.setattr(survey, "MOST_NAMES", 10)
    await put_old_files(box, tree("top", 10, 0))
    async with unmounted(box, tmp_path) as drive:
        with raises_errno(errno.EOVERFLOW):
            await pin(drive, "top")
    assert pins_of(tmp_path).paths == ()


async def test_a_pin_that_outgrows_the_cache_is_reported_once_and_stays(box, tmp_path, autojump_clock, caplog):
    await put_old_files(box, {"top/f": b"f"})
    async with unmounted(box, tmp_path, cache_size=LIMIT) as drive:
        await pin(drive, "top")
        (box.files / "top/huge").put(bytes(LIMIT))
        await trio.sleep(100)
    assert (caplog.text.count("not being kept current"), fetched(box)) == (1, {"f"})
    await assert_held(box, tmp_path, {"top/f": b"f"})


async def test_what_cannot_be_read_is_named_each_time_and_the_rest_is_pinned(tmp_path, autojump_clock):
    box = memory.Box(rtt=0.001, user=memory.NOBODY)
    await put_old_files(box, {"top/f": b"f", "top/secret": b"secret", "top/closed/f": b"f"})
    (box.files / "top/secret").chmod(0)
    (box.files / "top/closed").chmod(0)
    (box.files / "top/fifo").mknod()
    async with unmounted(box, tmp_path) as drive:
        for _ in range(2):
            failed = {path: error.errno for path, error in (await pin(drive, "top")).failed.items()}
            assert failed == dict.fromkeys([b"/workspace/top/secret", b"/workspace/top/closed"], errno.EACCES)
        with raises_errno(errno.EACCES):
            await pin(drive, "top/closed")
    await assert_held(box, tmp_path, {"top/f": b"f"})


async def test_a_single_file_is_followed_through_a_save_by_rename(box, tmp_path, autojump_clock):
    await put_old_files(box, {"d/f": b"old", "d/neighbour": b"x"})
    async with unmounted(box, tmp_path) as drive:
        assert (await pin(drive, "d/f")).files == 1
        await trio.sleep(5)
        (box.files / "d/f").replace_with(b"new")
        await trio.sleep(5)
    assert fetched(box) == {"f"}
    await assert_held(box, tmp_path, {"d/f": b"new"})


async def test_local_directories_are_left_out_and_wrong_paths_are_refused(box, tmp_path, autojump_clock):
    await put_old_files(box, {"top/f": b"f", "top/.venv/lib": b"lib"})
    async with unmounted(box, tmp_path, local_names=frozenset([b".venv"])) as drive:
        for path, code in (("top/.venv", errno.EXDEV), ("top/missing", errno.ENOENT), ("top/f/g", errno.ENOTDIR)):
            with raises_errno(code):
                await pin(drive, path)
        assert ((await pin(drive, "top")).files, fetched(box)) == (1, {"f"})
    assert pins_of(tmp_path).paths == (b"/workspace/top",)


async def test_a_pin_that_loses_the_link_pins_nothing(box, tmp_path, autojump_clock):
    await put_old_files(box, tree("top", 5, KIB))
    async with unmounted(box, tmp_path, timeout=5) as drive:
        with box.network.unanswered("pack"), box.network.unanswered("read"), pytest.raises(NoAnswer):
            await pin(drive, "top")
    assert pins_of(tmp_path).paths == ()


async def test_an_idle_mount_with_pins_goes_quiet_after_a_quarter_of_an_hour(box, tmp_path, autojump_clock):
    await put_old_files(box, tree("top", 5, KIB))
    async with unmounted(box, tmp_path, idle=60) as drive:
        await pin(drive, "top")
        await trio.sleep(14 * 60)
        assert drive.fs.status().freshness == "live"
        await trio.sleep(2 * 60)
        box.network.calls.clear()
        (box.files / "top/new").put(b"new")
        await trio.sleep(3600)
        assert (drive.fs.status().freshness, box.network.calls, box.watches.open) == ("asleep", [], [])
        await drive.listdir()
        await trio.sleep(5)
        assert fetched(box) == {"new"}


async def test_unpinning_frees_the_room_at_once_and_ends_the_updates(box, tmp_path, autojump_clock):
    await put_old_files(box, (kept := tree("kept", 3, KIB)) | tree("top", 3, 300 * KIB))
    async with unmounted(box, tmp_path, cache_size=LIMIT) as drive:
        for path in ("kept", "top/d0", "top/d1"):
            await pin(drive, path)
        assert drive.fs.pinner.unpin(b"/workspace/kept/d0") == []
        assert drive.fs.pinner.unpin(b"/workspace/top") == [b"/workspace/top/d0", b"/workspace/top/d1"]
        assert pins_of(tmp_path).size == 3 * KIB
        box.network.calls.clear()
        (box.files / "top/d0/new").put(b"new")
        await trio.sleep(60)
        assert fetched(box) == set()
    await assert_held(box, tmp_path, kept)
    async with offline(box, tmp_path) as drive:
        with raises_errno(errno.EHOSTDOWN):
            await drive.read_file("top/d0/f0")


async def test_clearing_during_an_update_ends_the_pin(box, tmp_path, autojump_clock):
    await put_old_files(box, {"top/f": b"f"})
    cache = vfs.CacheDirectory(tmp_path / "cache")
    async with unmounted(box, tmp_path) as drive:
        await pin(drive, "top")
        with box.network.holding("read") as held:
            (box.files / "top/f").write_bytes(b"new")
            await held.reached()
            cache.remove(*cache.sources())
        await trio.sleep(60)
    assert pins_of(tmp_path).paths == ()


@pytest.mark.parametrize("mover", ["we", "they"])
async def test_a_directory_that_leaves_a_pin_and_returns_is_pinned(box, tmp_path, autojump_clock, mover):
    await put_old_files(box, {"top/d/f": b"data"})
    async with unmounted(box, tmp_path) as drive:
        await drive.fs.pinner.pin(b"/workspace/top", vfs.PinProgress())
        await trio.sleep(3)
        async with drive.opened("top/d/f"):
            for old, new in ("top/d", "out"), ("out", "top/d"):
                if mover == "we":
                    await drive.rename(old, new)
                else:
                    (box.files / old).rename(box.files / new)
                    await trio.sleep(5)
        await trio.sleep(15)
    with open_store(tmp_path, "another") as store:
        store.release_disk(tmp_path.stat().st_dev)
    async with offline(box, tmp_path) as drive:
        assert await drive.read_file("top/d/f") == b"data"
