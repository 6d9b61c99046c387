"""More work may cost more round trips or calls in proportion, and no worse. Each test counts them at two sizes."""

import errno
import os
import zlib

import pytest
import trio

from tests.harness import memory
from tests.harness.counting import count_calls
from tests.harness.driver import unmounted
from tests.vfs.store import support


async def scans_while_removing(state, count):
    """The program is slow, so that the events for its removals come while it works."""
    box = memory.Box(rtt=0.04)
    for number in range(count):
        (box.files / f"d/{number}").put(b"")
    async with unmounted(box, state, write_back=True) as drive:
        await trio.sleep(2)
        for name in await drive.listdir("d"):
            await drive.unlink(f"d/{name}")
            await trio.sleep(0.003)
        await drive.fs.sync()
    assert box.files.contents() == {}
    return len(box.network.made("scan"))


async def test_emptying_a_directory_does_not_list_it_again_and_again(tmp_path, autojump_clock):
    few = await scans_while_removing(tmp_path / "few", 600)
    assert await scans_while_removing(tmp_path / "many", 1800) <= few + 1


async def scans_of_a_second_pass(state, modules):
    box = memory.Box(rtt=0.04, watches="off")
    names = [f"m{module}/{inner}/f" for module in range(modules) for inner in "ab"]
    for name in names:
        (box.files / name).put(b"x")
    async with unmounted(box, state) as drive:
        for module in await drive.listdir():
            for inner in await drive.listdir(module):
                await drive.listdir(f"{module}/{inner}")
        await trio.sleep(1.2)
        box.network.calls.clear()
        for name in sorted(names):
            await drive.stat(name)
    return len(box.network.made("scan", "stat"))


async def test_going_through_a_tree_that_was_just_listed_fetches_it_in_bulk(tmp_path, autojump_clock):
    few = await scans_of_a_second_pass(tmp_path / "few", 20)
    assert await scans_of_a_second_pass(tmp_path / "many", 200) <= few + 5


async def requests_to_park(state, count, is_renamed):
    box = memory.Box(rtt=0.04)
    async with unmounted(box, state, write_back=True) as drive:
        with box.refusing(errno.ENOSPC):
            for number in range(count):
                await drive.write_file(f"f{number}", b"x")
                if is_renamed:
                    await drive.rename(f"f{number}", f"g{number}")
            await drive.fs.sync()
        assert drive.fs.status().parked == count * (1 + is_renamed)
    return len(box.network.made("apply"))


@pytest.mark.parametrize("is_renamed", [False, True])
async def test_changes_that_the_sandbox_refuses_are_parked_in_bulk(is_renamed, tmp_path, autojump_clock):
    few = await requests_to_park(tmp_path / "few", 20, is_renamed)
    assert await requests_to_park(tmp_path / "many", 120, is_renamed) <= few + 1


async def cost_of_links(state, count):
    async def list_and_remove():
        async with drive.inode("first"):  # The kernel keeps the inode, and with it every name.
            for name in await drive.listdir():
                await drive.stat(name)
            for number in range(count):
                await drive.unlink(str(number))

    box = memory.Box(rtt=0.0001, watches="off")
    first = (box.files / "first").put(b"")
    for number in range(count):
        (box.files / str(number)).hardlink_to(first)
    box.disk.get(bytes(box.files)).stat = lambda stat=box.disk.get(bytes(box.files)).stat(): stat  # noqa: B008
    async with unmounted(box, state) as drive:
        return await count_calls(list_and_remove())


async def test_the_links_to_one_file_cost_in_proportion_to_their_number(tmp_path, autojump_clock):
    few = await cost_of_links(tmp_path / "few", 100)
    assert await cost_of_links(tmp_path / "many", 800) < 8.5 * few


async def entries_stored_for_saves(state, count, monkeypatch):
    box, stored = memory.Box(rtt=0.001, watches="off"), []
    for number in range(count):
        (box.files / str(number)).put(b"")
    async with unmounted(box, state, offline=True, write_back=True, ttl=1000) as drive:
        await drive.listdir()
        await trio.sleep(5)
        with monkeypatch.context() as patch:
            patch.setattr(zlib, "compress", lambda data, level, real=zlib.compress: stored.append(data) or real(data))
            for number in range(20):
                await drive.write_file("0", b"%d" % number)
                await drive.fs.sync()
        await drive.unlink("1")
        await drive.fs.sync()
    async with support.offline(box, state) as drive:
        assert (await drive.read_file("0"), await drive.listdir()) == (b"19", box.files.names())
    return sum(data.count(b"[") for data in stored)


async def test_a_synced_save_stores_no_more_in_a_large_directory(tmp_path, autojump_clock, monkeypatch):
    few = await entries_stored_for_saves(tmp_path / "few", 300, monkeypatch)
    assert 0 < await entries_stored_for_saves(tmp_path / "many", 3000, monkeypatch) == few


def directories_read_while_caching(state, sources, monkeypatch):
    for number in range(sources):
        with support.open_store(state, f"source {number}", limit=1 << 30) as store:
            support.put(store, number, 10)
    read = []
    with support.open_store(state, limit=64 * support.MIB) as store, monkeypatch.context() as patch:
        patch.setattr(os, "scandir", lambda path, real=os.scandir: read.append(path) or real(path))
        for number in range(20):
            support.put(store, number, support.MIB)
    return len(read)


def test_caching_a_file_reads_no_more_directories_beside_many_sources(tmp_path, monkeypatch):
    few = directories_read_while_caching(tmp_path / "few", 3, monkeypatch)
    assert 0 < directories_read_while_caching(tmp_path / "many", 30, monkeypatch) == few
