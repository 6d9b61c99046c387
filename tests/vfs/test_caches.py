"""What is fetched, kept and freed. Each case counts the questions put to the sandbox."""

import errno
import functools
import os
import random
import stat

import pytest
import trio

from sandboxmount.remote import RENAME_EXCHANGE
from sandboxmount.vfs.cache import disk_usage, freshness, lister, prefetch_listings
from tests.harness.driver import unmounted
from tests.harness.waiting import until
from tests.live.support import NEVER, make_files, path_of, watched

MIB = 1 << 20
both_remotes = pytest.mark.parametrize("direct", [False, True], ids=["batched", "direct"])


@pytest.fixture
def box(make_box):
    return make_box("local")


def asked(calls, *kinds):
    return [call for call in calls if call[0] in kinds]


def bytes_asked(calls):
    return sum(length for _, _, _, length, _ in asked(calls, "read"))


@both_remotes
async def test_one_listing_answers_concurrent_hits_and_misses(direct, box, calls, tmp_path):
    make_files(box.backing, *(f"f{number}" for number in range(10)))
    missing = []

    async def look(name):
        try:
            await drive.stat(name)
        except FileNotFoundError:
            missing.append(name)

    async with unmounted(box, tmp_path, ttl=NEVER, direct=direct) as drive:
        calls.clear()
        async with trio.open_nursery() as nursery:
            for number in range(12):
                nursery.start_soon(look, f"f{number}")
        assert sorted(missing) == ["f10", "f11"]
        assert len(asked(calls, "scan", "stat")) == 1


@both_remotes
async def test_unchanged_contents_are_not_fetched_again(direct, box, calls, tmp_path):
    make_files(box.backing, "f")
    os.utime(box.backing / "f", ns=(0, 1_234_567_891))
    async with unmounted(box, tmp_path, ttl=0, direct=direct) as drive, drive.inode("f"):
        assert [await drive.read_file("f") for _ in range(3)] == [b"f"] * 3
        assert len(asked(calls, "read", "pack")) == 1


async def test_a_rewrite_of_the_same_size_and_time_is_noticed(box, tmp_path):
    async def holds(contents):
        return await drive.read_file("f") == contents

    file = box.backing / "f"
    async with unmounted(box, tmp_path, ttl=0) as drive:
        for contents in (b"old", b"new"):
            await trio.sleep(0.02)  # ctime moves in ticks.
            file.write_bytes(contents)
            os.utime(file, (1, 1))
            await until(functools.partial(holds, contents))


@both_remotes
async def test_a_few_bytes_of_a_huge_file_cost_little(direct, box, calls, tmp_path):
    with (box.backing / "huge").open("wb") as file:
        file.seek(10 << 30)
        file.write(b"end")
    async with unmounted(box, tmp_path, direct=direct) as drive, drive.opened("huge") as handle:
        assert await drive.read(handle, 0, 1) == b"\0"
        assert await drive.read(handle, 10 << 30, 4096) == b"end"
    assert 0 < bytes_asked(calls) <= 2 * MIB


async def test_the_cache_keeps_to_its_size(box, tmp_path):
    files = {f"f{number}": random.Random(number).randbytes(700_000) for number in range(12)}
    for name, data in files.items():
        (box.backing / name).write_bytes(data)
    async with unmounted(box, tmp_path, cache_size=2 * MIB) as drive:
        for name in [*files, *files]:
            is_right = await drive.read_file(name) == files[name]
            assert is_right
            assert 0 < drive.fs.status().cache_bytes <= 2 * MIB


async def test_listing_the_top_scans_nothing_below_it(box, calls, tmp_path):
    make_files(box.backing, "a/b/c", "d/e/f")
    async with unmounted(box, tmp_path) as drive:
        assert await drive.listdir() == ["a", "d"]
    scans = {(tuple(directories), descends) for _, directories, _, descends, _ in asked(calls, "scan")}
    assert scans == {((bytes(box.backing),), False)}


@both_remotes
async def test_forgotten_nodes_are_freed_and_keep_their_numbers(direct, box, tmp_path):
    make_files(box.backing, "d/old")
    async with unmounted(box, tmp_path, direct=direct) as drive:
        await drive.write_file("d/new", b"x")
        numbers = [[(await drive.stat(f"d/{name}")).ino for name in await drive.listdir("d")] for _ in range(2)]
        assert numbers[0] == numbers[1]
        assert drive.fs.status().inodes == 1


@pytest.mark.parametrize("is_held", [False, True])
async def test_a_write_shows_through_a_link_in_another_directory(is_held, box, tmp_path):
    make_files(box.backing, "a/f", "b/")
    os.link(box.backing / "a/f", box.backing / "b/f")
    async with unmounted(box, tmp_path, ttl=NEVER) as drive:
        await drive.listdir("b")
        held = await drive.open("a/f") if is_held else None
        await drive.write_file("a/f", b"through a")
        assert await drive.read_file("b/f") == b"through a"
        await drive.write_file("b/f", b"then through b")
        assert await drive.read_file("a/f") == b"then through b"
        if held:
            await drive.close(held)
    assert os.listdir(box.backing / "b") == ["f"]


async def test_an_exchange_that_lands_while_a_directory_is_open_hides_neither_name(box, tmp_path):
    make_files(box.backing, "a/", "b")
    kinds = {}

    def take(name, attributes, _):
        kinds[name] = stat.S_IFMT(attributes.mode)
        return True

    async with unmounted(box, tmp_path, ttl=NEVER, write_back=True) as drive, drive.inode("a"), drive.inode("b"):
        await watched(drive, "")
        await drive.rename("a", "b", RENAME_EXCHANGE)
        handle = await drive.fs.opendir(1, 1)
        await drive.fs.sync()
        await drive.fs.readdir(handle, 2, take)
        assert kinds == {b"a": stat.S_IFREG, b"b": stat.S_IFDIR}
        assert await drive.read_file("a") == b"b"


@pytest.mark.skipif(os.getuid() != 0, reason="needs files that belong to someone else")
async def test_a_sticky_directory_protects_others_files(make_box, tmp_path):
    box = make_box("daytona", "--user=nobody")
    make_files(box.backing, "theirs")
    box.backing.chmod(0o1777)
    async with unmounted(box, tmp_path, write_back=True) as drive:
        await drive.write_file("ours", b"x")
        for attempt in (lambda: drive.unlink("theirs"), lambda: drive.rename("ours", "theirs")):
            with pytest.raises(OSError) as caught:
                await attempt()
            assert caught.value.errno == errno.EPERM
        await drive.unlink("ours")
        await drive.fs.sync()
    assert os.listdir(box.backing) == ["theirs"]


async def test_watched_directories_are_renewed_ahead_only_while_in_use(box, calls, tmp_path, monkeypatch):
    monkeypatch.setattr(lister, "_RENEWAL_SECONDS", 0.5)
    monkeypatch.setattr(freshness, "_WATCHED_SECONDS", 2.0)
    make_files(box.backing, "a/f", "b/f")
    async with unmounted(box, tmp_path, ttl=0.1) as drive:
        await watched(drive, "", "a", "b")
        calls.clear()
        await until(lambda: asked(calls, "scan"))
        assert {path_of(drive, name) for name in ("", "a", "b")} == set(calls[0][1])

        monkeypatch.setattr(prefetch_listings, "_IN_USE_SECONDS", 0)
        calls.clear()
        await trio.sleep(2.5)
        assert not calls


async def test_a_walk_does_not_wait_for_the_disks_figures(box, calls, tmp_path, monkeypatch):
    monkeypatch.setattr(disk_usage, "_TTL", 0)
    async with unmounted(box, tmp_path) as drive:
        await drive.fs.statfs()
        await drive.fs.statfs()
        assert len(asked(calls, "usage")) == 2
        monkeypatch.setattr(prefetch_listings, "_INSTANT", NEVER)
        await drive.listdir()
        assert (await drive.fs.statfs()).blocks
        assert len(asked(calls, "usage")) == 2
