"""A file stays at one version while it is read, but only for a moment."""

import os

import trio

from tests.harness.driver import unmounted
from tests.harness.marks import both_remotes

MOMENT = 0.1  # Many round trips, but less than a reader is given.


@both_remotes
async def test_a_new_version_waits_for_a_reading_under_way(direct, box, file, tmp_path, autojump_clock):
    later = []

    async def read_later():
        later.append(await drive.read_file("f"))

    async with unmounted(box, tmp_path, ttl=0, direct=direct) as drive, trio.open_nursery() as nursery:
        async with drive.opened("f") as reader:
            file.write_bytes(b"much longer")
            nursery.start_soon(read_later)
            await trio.sleep(MOMENT)
            assert await drive.listdir() == ["f"]
            assert (await drive.fstat(reader)).size == 5
            assert await drive.read(reader, 0, 100) == b"first"
            assert not later
        await trio.sleep(MOMENT)
        assert later == [b"much longer"]


@both_remotes
async def test_a_rewrite_reaches_a_slow_reader_with_nobody_else_looking(direct, box, file, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path, ttl=0, direct=direct) as drive, drive.opened("f") as reader:
        file.write_bytes(b"much longer")
        await trio.sleep(1)
        assert (await drive.fstat(reader)).size == 11
        assert await drive.read(reader, 0, 100) == b"much longer"


@both_remotes
async def test_a_file_left_open_follows_the_sandbox_and_holds_up_nobody(direct, box, file, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path, ttl=0, direct=direct) as drive, drive.opened("f") as reader:
        file.write_bytes(b"much longer")
        with trio.fail_after(1):
            assert await drive.read_file("f") == b"much longer"
        assert (await drive.fstat(reader)).size == 11
        assert await drive.read(reader, 0, 100) == b"much longer"


async def test_a_stalled_download_holds_up_nobody_and_its_open_gets_the_latest(box, file, tmp_path, autojump_clock):
    async def read():
        assert await drive.read_file("f") == b"much longer"

    async with unmounted(box, tmp_path, ttl=0) as drive, trio.open_nursery() as nursery:
        with box.network.holding("read") as download:
            nursery.start_soon(read)
            await download.reached()
            file.write_bytes(b"much longer")
            with trio.fail_after(1):
                assert (await drive.stat("f")).size == 11


async def test_a_writer_that_waited_for_a_reading_starts_from_the_latest_version(box, file, tmp_path, autojump_clock):
    async def write(ino):
        writer = await drive.open_inode(ino, os.O_WRONLY | os.O_TRUNC)
        await drive.write(writer, 0, b"ours")
        await drive.close(writer)

    async with (
        unmounted(box, tmp_path, ttl=0) as drive,
        drive.inode("f") as ino,
        trio.open_nursery() as nursery,
        drive.opened("f"),
    ):
        file.write_bytes(b"second")
        nursery.start_soon(write, ino)
        await trio.sleep(MOMENT)
        assert file.read_bytes() == b"second"
        file.write_bytes(b"the third")
    assert box.files.contents() == {"f": b"ours"}
