"""How changes share requests, and how they keep out of each other's way."""

import errno
import os
import random

import trio
import trio.testing

from sandboxmount import vfs
from tests.delivery.support import MIB, on
from tests.harness.errnos import errno_of, raises_errno
from tests.harness.waiting import until


def sent(wire):
    return [name for request in wire.requests for name in request]


@on("daytona-writeback", "modal-direct-writeback")
async def test_rewrites_merge_and_short_lived_files_never_leave(spot, wire):
    async with spot.mount() as drive:
        with wire.holding():
            await drive.mkdir("d")
            await until(lambda: wire.requests)
            for number in range(20):
                await drive.write_file("d/f", b"%d" % number)
                await drive.write_file("d/scratch", b"x")
                await drive.unlink("d/scratch")
            assert len(spot.spooled()) == 1
        await drive.fs.sync()
    assert (sent(wire), spot.contents()) == (["d", "f"], {"d/f": b"19"})


@on("local-writeback")
async def test_sync_waits_for_the_write_that_replaces_the_one_it_saw(spot, wire):
    async def sync_and_look():
        await drive.fs.sync()
        assert spot.contents() == {"d/f": b"second"}

    async with spot.mount() as drive, trio.open_nursery() as callers:
        with wire.holding():
            await drive.mkdir("d")
            await until(lambda: wire.requests)
            await drive.write_file("d/f", b"first")
            callers.start_soon(sync_and_look)
            await trio.testing.wait_all_tasks_blocked()
            await drive.write_file("d/f", b"second")


@on("daytona")
async def test_a_create_its_bytes_mode_and_times_are_one_change(spot, wire):
    async with spot.mount() as drive, drive.opened("f", os.O_WRONLY | os.O_CREAT) as handle:
        await drive.write(handle, 0, b"bytes")
        await drive.set("f", mode=0o750, atime_ns=10**18, mtime_ns=10**18)
    found = (spot.files / "f").stat()
    assert (wire.requests, found.st_mode & 0o777, found.st_mtime_ns) == ([["f"]], 0o750, 10**18)


@on("daytona", "modal")
async def test_concurrent_callers_share_requests(spot, wire):
    async with spot.mount() as drive:
        await drive.listdir()
        spot.box.requests(reset=True)
        async with trio.open_nursery() as callers:
            for number in range(100):
                callers.start_soon(drive.write_file, str(number), b"x")
        assert len(spot.contents()) == 100
        assert len(wire.requests) <= 5
        assert spot.box.requests().total() <= 25


@on("modal-writeback")
async def test_a_tree_goes_in_a_few_requests(spot, wire):
    async with spot.mount() as drive:
        with wire.holding():
            for directory in range(30):
                await drive.mkdir(f"{directory}")
                for file in range(19):
                    await drive.write_file(f"{directory}/{file}", b"x")
        await drive.fs.sync()
    assert (len(spot.contents()), len(sent(wire))) == (570, 600)
    assert len(wire.requests) <= 10


@on("local-writeback", "local-direct-writeback")
async def test_huge_changes_delay_no_unrelated_one(spot, wire):
    async with spot.mount() as drive:
        with wire.holding("0", "1", "2"), trio.fail_after(20):
            for name in "012":
                await drive.write_file(name, bytes(17 * MIB))
            await drive.rename("0", "after")
            await drive.write_file("large", bytes(MIB))
            await drive.mkdir("small")
            await until(lambda: len(os.listdir(spot.files)) == 2 and drive.fs.status().unsent_changes == 4)
            assert sorted(os.listdir(spot.files)) == ["large", "small"]
        await drive.fs.sync()
    assert sorted(os.listdir(spot.files)) == ["1", "2", "after", "large", "small"]


@on("local", "local-writeback")
async def test_one_change_above_the_bound_stops_nothing(spot, wire):
    async with spot.mount(cache_size=vfs.MIN_CACHE_SIZE) as drive, trio.open_nursery() as callers:
        with wire.holding("huge"), trio.fail_after(20):
            callers.start_soon(drive.write_file, "huge", bytes(2 * MIB))
            await until(lambda: wire.requests)
            await drive.write_file("small", b"x")
            await until(lambda: spot.contents() == {"small": b"x"})


@on("local-writeback", "local-direct-writeback")
async def test_a_change_that_is_never_answered_lets_go_of_its_batch(spot, wire):
    async with spot.mount() as drive:
        await drive.listdir()
        with wire.unanswered("stuck"):
            for name in ("before", "stuck", "after"):
                await drive.mkdir(name)
            await drive.mkdir("stuck/below")
            await until(lambda: drive.fs.status().unsent_changes == 2)
            async with drive.opened("waited", os.O_WRONLY | os.O_CREAT) as handle:
                await drive.fsync(handle)
            with raises_errno(errno.ETIMEDOUT):
                await drive.fs.sync()
            assert sorted(os.listdir(spot.files)) == ["after", "before", "waited"]
        await drive.fs.sync()
    assert (spot.files / "stuck/below").is_dir()


@on("local-writeback")
async def test_writers_wait_at_the_bound_and_fail_if_nothing_moves(spot, wire):
    async def write(names):
        for name in names:
            await drive.write_file(name, bytes(400_000))

    async with spot.mount(cache_size=MIB) as drive:
        await drive.listdir()
        async with trio.open_nursery() as callers:
            with wire.holding():
                callers.start_soon(write, "abcdefgh")
                await until(lambda: wire.requests)
                await trio.testing.wait_all_tasks_blocked()
                assert drive.fs.status().unsent_bytes == 4 * 400_000
        await drive.fs.sync()
        with wire.unanswered():
            assert await errno_of(write("ijklmnop")) == errno.ETIMEDOUT
        await drive.fs.sync()
    assert sorted(spot.contents()) == list("abcdefghijkl")


async def test_a_large_file_is_on_its_way_before_close(spot):
    data = random.Random(2).randbytes(5 * MIB)
    async with spot.mount() as drive, drive.opened("f", os.O_WRONLY | os.O_CREAT) as handle:
        before = spot.box.link.bytes_moved()
        await drive.write(handle, 0, data[: 4 * MIB])
        await until(lambda: spot.staged_bytes() == 4 * MIB)
        assert spot.contents() == {}
        await drive.write(handle, 4 * MIB, data[4 * MIB :])
    assert spot.box.link.bytes_moved() - before < 6 * MIB
    assert spot.contents() == {"f": data}


async def test_only_changed_ranges_are_sent(spot):
    data = bytearray(random.Random(3).randbytes(8 * MIB))
    spot.put("f", data)
    async with spot.mount() as drive, drive.opened("f", os.O_WRONLY) as handle:
        before = spot.box.link.bytes_moved()
        for offset in (5, 3 * MIB, 8 * MIB - 2):
            await drive.write(handle, offset, b"patch")
            data[offset : offset + 5] = b"patch"
        await drive.fsync(handle)
        assert spot.box.link.bytes_moved() - before < 100_000
    assert spot.contents() == {"f": data}
