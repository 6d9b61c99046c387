"""Reading a file that the sandbox keeps appending to."""

import random

import pytest
import trio

from sandboxmount.remote import background
from tests.harness import memory
from tests.harness.driver import unmounted

MIB = 1 << 20
BLOCK = 128 << 10
OLD = random.Random(1).randbytes(16 * MIB)


async def keep_appending(log):
    while True:
        await trio.sleep(0.03)
        log.append(b"line\n")


async def read_through(drive, file, start, stop, pause=0.001):
    blocks = []
    for offset in range(start, stop, BLOCK):
        await drive.fstat(file)  # As the kernel does, once it has been told of a change.
        blocks.append(await drive.read(file, offset, BLOCK))
        await trio.sleep(pause)
    return b"".join(blocks)


def bytes_asked_for(box):
    ranges = (call.arguments[1:] for call in box.network.made("read"))
    return sum(min(offset + length, len(OLD)) - min(offset, len(OLD)) for offset, length in ranges)


async def test_a_growing_log_is_read_ahead_and_fetched_once(tmp_path, autojump_clock):
    box = memory.Box(rtt=0.04)
    log = (box.files / "log").put(OLD)
    async with unmounted(box, tmp_path) as drive, background() as nursery, drive.opened("log") as file:
        nursery.start_soon(keep_appending, log)
        is_right = await read_through(drive, file, 0, len(OLD)) == OLD
    assert is_right
    assert len(box.network.made("read")) < 25
    assert bytes_asked_for(box) < 1.5 * len(OLD)


async def test_a_slow_reader_of_a_growing_log_soon_fetches_little_ahead(tmp_path, autojump_clock):
    box = memory.Box(rtt=0.04)
    log = (box.files / "log").put(OLD)
    async with unmounted(box, tmp_path) as drive, background() as nursery, drive.opened("log") as file:
        nursery.start_soon(keep_appending, log)
        is_right = await read_through(drive, file, 0, len(OLD), pause=0.03) == OLD
    assert is_right
    assert bytes_asked_for(box) < 3 * len(OLD)


async def test_a_later_open_never_gets_what_was_read_ahead_of_a_longer_rewrite(tmp_path, autojump_clock):
    box, new = memory.Box(rtt=0.04), random.Random(2).randbytes(17 * MIB)
    log = (box.files / "log").put(OLD)
    async with unmounted(box, tmp_path) as drive, drive.opened("log") as first:
        await read_through(drive, first, 0, MIB)
        await trio.sleep(0.3)
        log.write_bytes(new)
        await trio.sleep(0.1)
        async with drive.opened("log") as second:
            is_new = await read_through(drive, second, MIB, 4 * MIB) == new[MIB : 4 * MIB]
    assert is_new


async def test_a_reader_sees_a_longer_rewrite_within_a_second(tmp_path, autojump_clock):
    box, new = memory.Box(rtt=0.04), random.Random(2).randbytes(17 * MIB)
    log = (box.files / "log").put(OLD)
    async with unmounted(box, tmp_path) as drive, drive.opened("log") as file:
        await read_through(drive, file, 0, MIB)
        log.write_bytes(new)
        await trio.sleep(1.1)
        is_new = await read_through(drive, file, MIB, 4 * MIB) == new[MIB : 4 * MIB]
    assert is_new


async def test_a_reader_never_gets_what_was_read_ahead_of_our_own_rewrite(tmp_path, autojump_clock):
    box = memory.Box(rtt=0.04)
    (box.files / "log").put(OLD)
    async with unmounted(box, tmp_path) as drive, drive.opened("log") as file:
        await read_through(drive, file, 0, MIB)
        await trio.sleep(0.1)
        (box.files / "log").append(b"line\n")
        await read_through(drive, file, MIB, 2 * MIB, pause=0.02)
        await drive.truncate("log", 0)
        await drive.truncate("log", 17 * MIB)
        is_new = await read_through(drive, file, 2 * MIB, 4 * MIB) == bytes(2 * MIB)
    assert is_new


async def test_a_reader_does_not_stop_for_the_size_after_each_append(tmp_path, autojump_clock):
    box = memory.Box(rtt=0.04)
    log = (box.files / "log").put(OLD)
    async with unmounted(box, tmp_path) as drive, background() as nursery, drive.opened("log") as file:
        nursery.start_soon(keep_appending, log)
        await read_through(drive, file, 0, 2 * MIB, pause=0.005)
        box.network.calls.clear()
        await read_through(drive, file, 2 * MIB, 10 * MIB, pause=0.005)
        assert len(box.network.made("stat", "scan")) <= 2


@pytest.mark.parametrize("asker", ["another thread", "after a pause", "near the end"])
async def test_any_other_question_for_a_growing_logs_size_goes_to_the_sandbox(asker, tmp_path, autojump_clock):
    box = memory.Box(rtt=0.04)
    log = (box.files / "log").put(OLD)
    async with unmounted(box, tmp_path) as drive, background() as nursery, drive.opened("log") as file:
        nursery.start_soon(keep_appending, log)
        await read_through(drive, file, 0, 14 * MIB if asker == "near the end" else 8 * MIB, pause=0.005)
        log.append(bytes(MIB))
        drive.fs.refresh(drive.fs.root)
        await trio.sleep(0.1 if asker == "after a pause" else 0)
        shown = await drive.fs.getattr(drive.caller + (asker == "another thread"), file.ino)
        assert shown.size > len(OLD) + MIB


async def test_a_busy_reader_of_a_growing_log_soon_sees_it_truncated(tmp_path, autojump_clock):
    box = memory.Box(rtt=0.04)
    log = (box.files / "log").put(OLD)
    async with unmounted(box, tmp_path) as drive, background() as nursery, drive.opened("log") as file:
        nursery.start_soon(keep_appending, log)
        await read_through(drive, file, 0, 4 * MIB, pause=0.005)
        log.write_bytes(b"")
        await read_through(drive, file, 4 * MIB, 8 * MIB, pause=1 / 32)
        assert (await drive.fstat(file)).size < MIB


async def test_reading_ahead_goes_on_behind_a_slow_range(tmp_path, autojump_clock):
    box = memory.Box(rtt=0.04)
    (box.files / "log").put(OLD * 2)
    async with unmounted(box, tmp_path) as drive, drive.opened("log") as file:
        await read_through(drive, file, 0, 2 * MIB, pause=0)
        with box.network.holding("read") as held:
            await drive.read(file, 2 * MIB, BLOCK)
            await trio.sleep(1)
            assert 1 < len(held.calls) <= 5
        await trio.sleep(1)
        assert bytes_asked_for(box) == len(OLD)
