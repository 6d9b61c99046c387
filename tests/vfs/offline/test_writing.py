"""Changes, fsync and locks with no link."""

import errno
import os

import pytest
import trio

from tests.harness.errnos import raises_errno
from tests.harness.local_disks import InstantDisk
from tests.harness.trees import make_files
from tests.harness.waiting import until
from tests.vfs.offline.support import (
    NOTICE_SECONDS,
    both_remotes,
    notice_outage,
    offline_mount,
    refused,
    until_delivered,
)

LOCK = os.O_CREAT | os.O_EXCL | os.O_WRONLY


class RecordingDisk(InstantDisk):
    def __init__(self):
        self.contents, self.error = [], None

    def sync(self, paths):
        if self.error:
            raise self.error
        self.contents += [path.read_bytes() for path in paths if path.is_file()]


async def save(drive, synced):
    async with drive.opened("f", os.O_CREAT | os.O_WRONLY) as file:
        await drive.write(file, 0, b"saved")
        await (drive.fsync(file) if synced == "file" else drive.fsync_directory())


@pytest.mark.parametrize("synced", ["file", "directory"])
class TestFsync:
    @pytest.mark.parametrize("is_noticed", [True, False])
    async def test_with_no_link_it_returns_once_the_disk_has_the_change(
        self, box, tmp_path, synced, is_noticed, autojump_clock
    ):
        async with offline_mount(box, tmp_path, disk=(disk := RecordingDisk())) as drive:
            await drive.listdir()
            with box.down():
                if is_noticed:
                    await notice_outage(drive)
                with trio.fail_after(0.01 if is_noticed else NOTICE_SECONDS):
                    await save(drive, synced)
                assert b"saved" in disk.contents
                await trio.sleep(600)
                assert (drive.fs.status().unsent_changes, drive.fs.status().parked) == (1, 0)
            await until_delivered(drive)
        assert box.files.contents() == {"f": b"saved"}

    async def test_it_fails_if_the_disk_does(self, box, tmp_path, synced, autojump_clock):
        async with offline_mount(box, tmp_path, disk=(disk := RecordingDisk())) as drive:
            await drive.listdir()
            with box.down():
                await notice_outage(drive)
                disk.error = OSError(errno.EIO, "")
                with raises_errno(errno.EIO):
                    await save(drive, synced)
                disk.error = None

    async def test_with_a_link_it_waits_for_the_sandbox(self, box, tmp_path, synced, autojump_clock):
        async def delay(call, send):
            await trio.sleep(20)
            return await send()

        async with offline_mount(box, tmp_path) as drive:
            with box.network.meddling(delay, "apply"):
                await save(drive, synced)
                assert box.files.contents() == {"f": b"saved"}

    async def test_with_a_link_an_upload_that_gets_no_answer_is_an_error(self, box, tmp_path, synced, autojump_clock):
        async with offline_mount(box, tmp_path) as drive:
            with box.network.unanswered("apply"), raises_errno(errno.ETIMEDOUT):
                await save(drive, synced)
            await until_delivered(drive)
        assert box.files.contents() == {"f": b"saved"}


def take(drive, kind):
    return drive.open("x.lock", LOCK) if kind == "lock" else drive.link("f", "x.lock")


@both_remotes
@pytest.mark.parametrize("kind", ["lock", "link"])
async def test_locks_and_links_are_refused_at_once(box, tmp_path, kind, direct, autojump_clock):
    make_files(box.files, "f")
    async with offline_mount(box, tmp_path, direct=direct) as drive:
        await drive.listdir()
        with box.down():
            await notice_outage(drive)
            for _ in range(2):
                with refused():
                    await take(drive, kind)
            assert await drive.listdir() == ["f"]
            assert drive.fs.status().unsent_changes == 0
        await until_delivered(drive)
    assert (box.files.names(), box.network.made("apply")) == (["f"], [])


@pytest.mark.parametrize("remounts", [False, True])
@pytest.mark.parametrize("applied", [False, True])
@pytest.mark.parametrize("kind", ["lock", "link"])
async def test_a_lock_or_link_that_is_on_its_way_leaves_nothing(box, tmp_path, kind, applied, remounts, autojump_clock):
    make_files(box.files, "f")
    async with offline_mount(box, tmp_path) as drive:
        await drive.listdir()
        with box.network.unanswered("apply", applied=applied) as lost:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_fails_soon, take(drive, kind))
                await lost.reached()
                with box.down():
                    await trio.sleep(NOTICE_SECONDS)
                    assert await drive.listdir() == ["f"]
        if not remounts:
            await until_delivered(drive)
            assert await drive.listdir() == ["f"]
    async with offline_mount(box, tmp_path) as drive:
        await until_delivered(drive)
        assert (box.files.names(), drive.fs.status().parked) == (["f"], 0)


@both_remotes
async def test_a_refused_lock_that_arrives_late_is_removed_before_later_changes(box, tmp_path, direct, autojump_clock):
    make_files(box.files, "d/")
    async with offline_mount(box, tmp_path, direct=direct) as drive:
        await drive.listdir("d")
        with box.down():
            await _fails_soon(drive.open("d/x.lock", LOCK))
            await drive.rmdir("d")
        await until_delivered(drive)
        assert (box.files.names(), drive.fs.status().parked) == ([], 0)


async def test_on_direct_a_link_that_is_on_its_way_is_waited_for(box, tmp_path, autojump_clock):
    make_files(box.files, "f")
    async with offline_mount(box, tmp_path, direct=True) as drive:
        await drive.listdir()
        with box.network.holding("apply") as held:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(drive.link, "f", "g")
                await held.reached()
                with box.down():
                    await until(lambda: drive.fs.status().link == "down")
                await until(lambda: drive.fs.status().link == "up")
                held.release()
        assert await drive.listdir() == box.files.names() == ["f", "g"]


async def _fails_soon(call):
    with refused(within=NOTICE_SECONDS):
        await call


@pytest.mark.parametrize("held", ["f", "object"])
async def test_a_rename_can_take_the_place_of_a_link_that_failed(box, tmp_path, held, autojump_clock):
    """Git stores an object this way. The link is either behind the write, or made with its reply lost."""
    async with offline_mount(box, tmp_path) as drive:
        await drive.write_file("f", b"bytes")
        if held == "object":
            await drive.fs.sync()
        with box.network.unanswered("apply", applied=True) as lost:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_fails_soon, drive.link("f", "object"))
                await lost.reached()
                with box.down():
                    await trio.sleep(NOTICE_SECONDS)
                    await drive.rename("f", "object")
        await until_delivered(drive)
        assert (box.files.contents(), drive.fs.status().parked) == ({"object": b"bytes"}, 0)
        assert await drive.read_file("object") == b"bytes"


@both_remotes
@pytest.mark.parametrize("remounts", [False, True])
async def test_edits_on_both_sides_are_both_kept(box, tmp_path, direct, remounts, autojump_clock):
    (box.files / "f").put(b"base")
    async with offline_mount(box, tmp_path, direct=direct) as drive:
        await drive.read_file("f")
        with box.down():
            (box.files / "f").write_bytes(b"theirs")
            await notice_outage(drive)
            await drive.write_file("f", b"mine")
        if not remounts:
            await until_delivered(drive)
    async with offline_mount(box, tmp_path, direct=direct, late=True) as drive:
        await until_delivered(drive)
        assert await drive.read_file("f") == b"theirs"
    assert sorted(box.files.contents().values()) == [b"mine", b"theirs"]


async def test_a_full_queue_refuses_more_at_once(box, tmp_path, autojump_clock):
    async with offline_mount(box, tmp_path, cache_size=1 << 20) as drive:
        await drive.listdir()
        with box.down():
            await notice_outage(drive)
            for name in "abc":
                await drive.write_file(name, bytes(600_000))
            with trio.fail_after(0.01), raises_errno(errno.ENOSPC):
                await drive.write_file("d", b"more")
            assert (drive.fs.status().is_queue_full, drive.fs.status().freshness) == (True, "offline")
        await until_delivered(drive)
    assert box.files.names() == ["a", "b", "c"]


@pytest.mark.parametrize("how", ["made", "overwritten", "renamed", "made by an earlier mount", "emptied"])
async def test_a_full_queue_is_freed_by_removing_what_filled_it(box, tmp_path, autojump_clock, how):
    async def fill():
        for name in "abc":
            await drive.write_file(f"{name}.part" if how == "renamed" else name, bytes(600_000))
            if how == "renamed" and name != "c":
                await drive.rename(f"{name}.part", name)

    for name in "abc" if how in ("overwritten", "emptied") else "":
        (box.files / name).put(b"old")
    async with offline_mount(box, tmp_path, cache_size=1 << 20) as drive:
        await drive.listdir()
    with box.down():
        if how == "made by an earlier mount":
            async with offline_mount(box, tmp_path, cache_size=1 << 20, late=True) as drive:
                await fill()
        async with offline_mount(box, tmp_path, cache_size=1 << 20, late=True) as drive:
            if how != "made by an earlier mount":
                await fill()
            assert drive.fs.status().is_queue_full
            for name in "ab":
                await (drive.write_file(name, b"") if how == "emptied" else drive.unlink(name))
            assert not drive.fs.status().is_queue_full
            await drive.write_file("mine", b"mine")
    async with offline_mount(box, tmp_path) as drive:
        await until_delivered(drive)
        assert drive.fs.status().parked == 0
    assert sorted(filter(None, box.files.contents().values())) == [bytes(600_000), b"mine"]


async def test_a_manifest_is_no_lock_but_a_branch_of_its_name_has_one(box, tmp_path, autojump_clock):
    (box.files / ".git/refs/heads").mkdir(parents=True)
    (box.files / "Cargo.lock").put(b"")
    async with offline_mount(box, tmp_path, ttl=100) as drive:
        await trio.sleep(3)
        await drive.listdir(".git/refs/heads")
        box.network.calls.clear()
        for _ in range(10):
            await drive.stat("Cargo.lock")
            await trio.sleep(1)
        assert box.network.calls == []
        with box.down():
            await notice_outage(drive)
            for name in ("yarn.lock", "uv.lock"):
                await drive.write_file(name, b"versions", os.O_CREAT | os.O_EXCL)
            await drive.write_file(".git/refs/heads/yarn.lock", b"", os.O_CREAT | os.O_EXCL)  # It is never sent.
        await until_delivered(drive)
    assert box.files.contents() == {"Cargo.lock": b"", "yarn.lock": b"versions", "uv.lock": b"versions"}
