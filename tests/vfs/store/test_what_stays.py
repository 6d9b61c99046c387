"""The cache keeps only what was opened, written or pinned, and only while the sandbox has it."""

import os
import shutil
import time

import pytest
import trio

from sandboxmount import vfs
from sandboxmount.vfs.store import guesses
from tests.harness.driver import unmounted
from tests.harness.marks import both_remotes
from tests.vfs.store.support import (
    KIB,
    MIB,
    cache_files,
    fetched,
    holds,
    key,
    noise,
    offline,
    open_store,
    put,
    put_old_files,
    read_all,
    size_on_disk,
)

SECRET = b"SECRET-KEY"
NEIGHBOURS = {f"d/{name}": name.encode() * 20 for name in "abcd"}


def is_on_disk(state, text=SECRET):
    """While a mount runs, this is also what a kill would leave."""
    return any(text in path.read_bytes() for path in cache_files(state))


@both_remotes
@pytest.mark.parametrize("then", ["nothing", "renamed", "read", "pinned", "appended to"])
async def test_a_prefetched_file_reaches_the_disk_only_once_it_is_wanted(box, tmp_path, autojump_clock, direct, then):
    await put_old_files(box, NEIGHBOURS | {"d/.env": SECRET})
    async with unmounted(box, tmp_path, direct=direct) as drive:
        await read_all(drive, NEIGHBOURS)
        await trio.sleep(2)
        assert ".env" in fetched(box)
        assert (is_on_disk(tmp_path), is_on_disk(tmp_path, NEIGHBOURS["d/d"])) == (False, True)
        if then == "renamed":
            await drive.rename("d/.env", "d/moved")
        elif then == "read":
            assert (await drive.read_file("d/.env"), fetched(box)) == (SECRET, set())
        elif then == "pinned":
            await drive.fs.pinner.pin(b"/workspace/d", vfs.PinProgress())
        elif then == "appended to":
            await drive.append("d/.env", b"+")
    assert is_on_disk(tmp_path) == (then not in ("nothing", "renamed"))


def test_prefetched_files_take_a_bounded_amount_of_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(guesses, "_MOST_BYTES", 10 * KIB)
    with open_store(tmp_path) as store:
        for number in range(100):
            store.contents.put(key(number), b"/f", 0, b"x", is_guess=True)
        assert [store.contents.holds(key(number)) for number in (0, 99)] == [False, True]


@pytest.mark.parametrize("is_open", [False, True])
async def test_a_prefetched_file_that_they_remove_leaves_memory_unless_it_is_open(
    box, tmp_path, autojump_clock, monkeypatch, is_open
):
    entries, add = {}, guesses.Guesses.add
    monkeypatch.setattr(
        guesses.Guesses, "add", lambda self, entry, data: add(self, entries.setdefault(data, entry), data)
    )
    await put_old_files(box, NEIGHBOURS | {"d/.env": SECRET})
    async with unmounted(box, tmp_path) as drive:
        await read_all(drive, NEIGHBOURS)
        file = await drive.open("d/.env") if is_open else None
        (box.files / "d/.env").unlink()
        await trio.sleep(3)
        assert bool(entries[SECRET].pieces) == is_open
        if file:
            assert await drive.read(file, 0, 100) == SECRET
            await drive.close(file)


GOING = {
    "they remove it": lambda box, drive: (box.files / "d/e/key").unlink(),
    "they remove its tree": lambda box, drive: (box.files / "d").rmtree(),
    "they rewrite it": lambda box, drive: (box.files / "d/e/key").write_bytes(b"other"),
    "they replace it": lambda box, drive: (box.files / "d/e/key").replace_with(b"other"),
    "we remove it": lambda box, drive: drive.unlink("d/e/key"),
    "we rewrite it": lambda box, drive: drive.write_file("d/e/key", b"other"),
    "we rename onto it": lambda box, drive: drive.rename("d/e/other", "d/e/key"),
}


@pytest.mark.parametrize("how", GOING)
@pytest.mark.parametrize("kind", ["small", "large", "pinned", "direct"])
async def test_a_version_that_is_gone_is_erased(box, tmp_path, autojump_clock, how, kind):
    data = SECRET * (40_000 if kind == "large" else 2_000)
    await put_old_files(box, {"d/e/key": data, "d/e/other": b"other", "stays": b"STAYS"})
    async with unmounted(box, tmp_path, direct=kind == "direct") as drive:
        await read_all(drive, ["d/e/key", "stays"])
        if kind == "pinned":
            await drive.fs.pinner.pin(b"/workspace/d", vfs.PinProgress())
        await trio.sleep(2)
        assert is_on_disk(tmp_path)
        call = GOING[how](box, drive)
        if how.startswith("we"):
            await call
        await trio.sleep(2)
        if "d" in await drive.listdir():
            await drive.listdir("d/e")
        await trio.sleep(8)
        assert (is_on_disk(tmp_path), is_on_disk(tmp_path, b"STAYS")) == (False, True)


async def test_what_we_overwrite_in_a_small_file_is_erased(box, tmp_path, autojump_clock):
    await put_old_files(box, {"f": b"start " + SECRET + b" end"})
    async with unmounted(box, tmp_path) as drive:
        await drive.read_file("f")
        await trio.sleep(2)
        await drive.write_file("f", b"x" * len(SECRET), flags=0, offset=6)
    assert not is_on_disk(tmp_path)
    async with offline(box, tmp_path) as drive:
        assert await drive.read_file("f") == b"start xxxxxxxxxx end"


@pytest.mark.parametrize("how", ["truncated", "overwritten"])
@pytest.mark.parametrize("origin", ["read", "written", "just written"])
async def test_what_we_cut_from_a_large_file_is_erased(box, tmp_path, autojump_clock, how, origin):
    data = noise(0, 100) + SECRET + noise(1, 2 * MIB)
    await put_old_files(box, {"f": data if origin == "read" else b""})
    async with unmounted(box, tmp_path) as drive:
        await (drive.read_file("f") if origin == "read" else drive.write_file("f", data))
        await trio.sleep(0 if origin == "just written" else 2)
        await (drive.truncate("f", 10) if how == "truncated" else drive.write_file("f", b"x" * 200, flags=0))
        await trio.sleep(8)
        assert not is_on_disk(tmp_path)
    async with offline(box, tmp_path) as drive:
        assert await drive.read_file("f") == (data[:10] if how == "truncated" else b"x" * 200 + data[200:])


@pytest.mark.parametrize("how", ["removed", "replaced"])
async def test_destroying_a_prefetched_file_does_not_store_it(box, tmp_path, autojump_clock, how):
    await put_old_files(box, NEIGHBOURS | {"d/.env": SECRET})
    async with unmounted(box, tmp_path, write_back=True, offline=True) as drive:
        await read_all(drive, NEIGHBOURS)
        await trio.sleep(2)
        assert ".env" in fetched(box)
        with box.down():
            await (drive.unlink("d/.env") if how == "removed" else drive.rename("d/a", "d/.env"))
            await trio.sleep(10)
            assert not is_on_disk(tmp_path)


@both_remotes
async def test_a_second_mount_leaves_what_the_first_has_open(box, tmp_path, autojump_clock, direct):
    await put_old_files(box, {"key": SECRET})
    (tmp_path / "cache").mkdir()
    (other := tmp_path / "other").mkdir()
    (other / "cache").symlink_to(tmp_path / "cache")
    async with unmounted(box, tmp_path, direct=direct) as first, unmounted(box, other, direct=direct) as second:
        await first.read_file("key")
        await trio.sleep(2)
        async with first.opened("key") as file:
            (box.files / "key").unlink()
            await trio.sleep(2)
            assert await second.listdir() == []
            await trio.sleep(10)
            assert await first.read(file, 0, 100) == SECRET
        await trio.sleep(15)
        assert not is_on_disk(tmp_path)


async def test_a_later_mount_erases_what_went_meanwhile_among_many(box, tmp_path, autojump_clock):
    files = {name: b"%d" % number for number in range(40) for name in (f"f{number}", f"d{number}/f")}
    await put_old_files(box, files | {"d/key": SECRET, "f39~": SECRET})
    async with unmounted(box, tmp_path) as drive:
        await read_all(drive, box.files.contents())
        await drive.rename("d", "d7.moved")
    (box.files / "d7.moved").rmtree()
    (box.files / "f39~").unlink()
    box.network.calls.clear()
    async with unmounted(box, tmp_path) as drive:
        await drive.listdir()
        await trio.sleep(2)
        assert (await read_all(drive, files), fetched(box)) == (files, set())
    assert not is_on_disk(tmp_path)


@both_remotes
async def test_a_removed_file_serves_whoever_has_it_open_and_is_erased_after(box, tmp_path, autojump_clock, direct):
    await put_old_files(box, {"key": SECRET})
    async with unmounted(box, tmp_path, direct=direct) as drive:
        async with drive.opened("key") as file:
            await drive.read(file, 0, 1)
            (box.files / "key").unlink()
            await trio.sleep(2)
            assert await drive.listdir() == []
            await trio.sleep(10)
            assert await drive.read(file, 0, 100) == SECRET
        await trio.sleep(15)
        assert not is_on_disk(tmp_path)


def test_the_next_use_erases_what_a_killed_mount_left_in_the_log(tmp_path):
    with open_store(tmp_path / "live", limit=64 * MIB) as store:
        store.contents.put(key(0), b"/f", 0, SECRET * 2_000)
        store.save()
        store.contents.drop(key(0))
        store.save()
        shutil.copytree(tmp_path / "live", tmp_path / "killed")
    assert is_on_disk(tmp_path / "killed")
    with open_store(tmp_path / "killed", limit=64 * MIB):
        assert not is_on_disk(tmp_path / "killed")


async def test_a_source_is_forgotten_after_two_unused_weeks(box, tmp_path, autojump_clock):
    cache, days = vfs.CacheDirectory(tmp_path / "cache"), {"recent": 13, "old": 15, "mounted": 15}
    async with unmounted(box, tmp_path) as drive:
        await drive.fs.pinner.pin(b"/workspace", vfs.PinProgress())
    days["memory:box:/workspace"] = 100
    for name in ("recent", "old"):
        with open_store(tmp_path, name) as store:
            put(store, 0, KIB)
    with open_store(tmp_path, "mounted"):
        for name, age in days.items():
            for path in cache.directory_of(name).iterdir():
                os.utime(path, (then := time.time() - age * 86_400, then))
        with open_store(tmp_path, "another"):
            assert [name for name in days if not cache.directory_of(name).exists()] == ["old"]


def test_backups_are_told_that_it_is_a_cache(tmp_path):
    with open_store(tmp_path):
        assert (tmp_path / "cache/CACHEDIR.TAG").read_text().startswith("Signature: 8a477f597d28d172789f06886806bc55")


@pytest.mark.parametrize("source", ["small", "large"], ids=["another source", "the same one, mounted"])
def test_a_small_limit_leaves_what_a_larger_one_has_cached(tmp_path, source):
    with open_store(tmp_path, "large", 64 * MIB) as large:
        for number in range(30):
            put(large, number, 100 * KIB)
        large.save()
        with open_store(tmp_path, source, MIB) as small:
            for number in range(100, 130):
                put(small, number, 100 * KIB)
            assert holds(small, 129, 100 * KIB)
        assert all(holds(large, number, 100 * KIB) for number in range(30))
    assert source == "large" or size_on_disk(tmp_path) < 3200 * KIB + MIB


@both_remotes
async def test_a_pin_follows_our_renames_within_it_and_not_out_of_it(box, tmp_path, autojump_clock, direct):
    await put_old_files(box, {"top/a/f": b"STAYS", "top/b/f": noise(0, 10) + SECRET})
    async with unmounted(box, tmp_path, direct=direct) as drive:
        await drive.fs.pinner.pin(b"/workspace/top", vfs.PinProgress())
        await drive.rename("top/a", "top/c")
        await drive.rename("top/b", "out")
    with open_store(tmp_path, "another") as store:
        assert store.release_disk(tmp_path.stat().st_dev)
    assert (is_on_disk(tmp_path), is_on_disk(tmp_path, b"STAYS")) == (False, True)
