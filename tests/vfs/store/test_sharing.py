"""Several mounts use the cache at once, and it can be removed under them."""

import os
import random
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import trio

from sandboxmount import vfs
from tests.harness.driver import unmounted
from tests.vfs.store.support import (
    KIB,
    MIB,
    cache_files,
    fetched,
    get,
    holds,
    key,
    noise,
    open_descriptors,
    open_store,
    put,
    put_old_files,
    read_all,
    size_on_disk,
)


def test_two_mounts_of_a_source_share_what_each_has_saved(tmp_path):
    with open_store(tmp_path) as first, open_store(tmp_path) as second:
        for number in range(6):
            writer, reader = (first, second) if number % 2 else (second, first)
            put(writer, number, KIB)
            writer.save()
            assert holds(reader, number, KIB)


def test_another_source_evicts_a_live_mounts_bytes_but_not_its_directory(tmp_path):
    with open_store(tmp_path, "idle") as idle, open_store(tmp_path, "busy") as busy:
        put(idle, 0, 100 * KIB)
        idle.listings.put(b"/", {})
        idle.save()
        for number in range(1, 30):
            put(busy, number, 60 * KIB)
        assert get(idle, 0, 100 * KIB) == b""
        put(idle, 100, KIB)
    with open_store(tmp_path, "idle") as idle:
        assert (idle.listings.get(b"/"), holds(idle, 100, KIB)) == ({}, True)


def churn(state, source, seed):
    """Run by each process of the next test. It prints how many reads were hits."""
    rng, hits = random.Random(seed), 0
    for _ in range(6):
        with open_store(state, source) as store:
            for _ in range(60):
                number = rng.randrange(60)
                hits += bool(data := get(store, number, 20 * KIB))
                assert data in (b"", noise(number, 20 * KIB))
                if not data:
                    put(store, number, 20 * KIB)
                if rng.random() < 0.2:
                    store.save()
                if rng.random() < 0.005:
                    cache = vfs.CacheDirectory(state / "cache")
                    for each in cache.sources():
                        cache.remove(each)
    print(hits)


def test_processes_that_fill_evict_and_clear_at_once(tmp_path):
    script = f"import sys, pathlib, {__name__} as t; t.churn(pathlib.Path(sys.argv[1]), *sys.argv[2:])"
    commands = [[sys.executable, "-c", script, tmp_path, source, str(seed)] for seed, source in enumerate("aab")]
    processes = [subprocess.Popen(each, cwd=Path(__file__).parents[3], stdout=subprocess.PIPE) for each in commands]
    outputs = [process.communicate(timeout=100)[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0, 0]
    assert all(int(output) for output in outputs)
    with open_store(tmp_path):
        assert size_on_disk(tmp_path) <= MIB


@pytest.mark.parametrize("how", ["clear", "rm -r"])
async def test_a_live_mount_goes_on_and_caches_again(box, tmp_path, autojump_clock, how):
    files = {"a": noise(1, KIB), "b": noise(2, MIB)}
    await put_old_files(box, files)
    async with unmounted(box, tmp_path) as drive, drive.opened("b") as file:
        await read_all(drive, files)
        await trio.sleep(2)
        cache = vfs.CacheDirectory(tmp_path / "cache")
        if how == "clear":
            cache.remove(*cache.sources())
        else:
            shutil.rmtree(cache.path)
        assert cache_files(tmp_path) == []
        assert await drive.read(file, 500 * KIB, 10) == files["b"][500 * KIB :][:10]
        await trio.sleep(2)
        assert await read_all(drive, files) == files
        await trio.sleep(2)
        assert [name for name in open_descriptors(cache.path) if name.endswith("(deleted)")] == []
    box.network.calls.clear()
    assert cache.find("memory:box:/workspace")
    async with unmounted(box, tmp_path) as drive:
        assert await read_all(drive, files) == files
    assert (fetched(box), open_descriptors(tmp_path)) == (set(), [])


async def test_no_other_user_can_read_any_of_it(box, tmp_path, autojump_clock):
    await put_old_files(box, {"f": b"secret"})
    umask = os.umask(0)
    try:
        async with unmounted(box, tmp_path) as drive:
            await drive.fs.pinner.pin(b"/workspace", vfs.PinProgress())
            modes = {path.name: path.stat().st_mode & 0o77 for path in tmp_path.glob("cache/**/*")}
    finally:
        os.umask(umask)
    assert {"index", "index-wal", "source", "pins"} < modes.keys()
    assert {*modes.values(), (tmp_path / "cache").stat().st_mode & 0o77} == {0}


def test_bytes_follow_a_rename_that_is_made_while_the_index_is_busy(tmp_path):
    with open_store(tmp_path) as store:
        store.contents.put(key(0), b"/old/f", 0, b"data")
        store.save()
        with closing(sqlite3.connect(store.index.path)) as other:
            other.execute("BEGIN IMMEDIATE")
            store.move_tree(b"/old", b"/new", exchange=False)
        store.save()
        assert store.contents.table.within(b"/") == {(b"/new/f", key(0))}
