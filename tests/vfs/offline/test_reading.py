"""What is served with no link, and what is not."""

import errno

import pytest
import trio

from sandboxmount.kit import State
from tests.harness import memory
from tests.harness.driver import unmounted
from tests.harness.errnos import errno_of, raises_errno
from tests.harness.trees import make_files
from tests.harness.watching import watched
from tests.vfs.feed.support import following_inodes, following_subtree
from tests.vfs.offline.support import (
    NOTICE_SECONDS,
    both_remotes,
    notice_outage,
    offline_mount,
    refused,
    until_delivered,
)

IDLE = 10


@both_remotes
async def test_what_is_not_cached_is_refused_at_once(box, tmp_path, direct, autojump_clock):
    make_files(box.files, "unread")
    async with offline_mount(box, tmp_path, direct=direct) as drive:
        await drive.listdir()
        make_files(box.files, "unlisted/f")
        await trio.sleep(2)
        await drive.stat("unlisted") if direct else await _stat_without_listing(box, drive, "unlisted")
        with box.down():
            await notice_outage(drive)
            for call in (drive.read_file, "unread"), (drive.listdir, "unlisted"), (drive.stat, "unlisted/f"):
                with refused():
                    await call[0](call[1])
            for call in (drive.mkdir, "unlisted/new"), (drive.rmdir, "unlisted"):
                with refused():
                    await call[0](call[1])
            with raises_errno(errno.ENOENT):
                await drive.stat("missing")


async def _stat_without_listing(box, drive, name):
    with box.network.failing("scan", name, error=PermissionError(errno.EACCES, "")):
        await drive.stat(name)


@both_remotes
@pytest.mark.parametrize("before", ["expiry", "refresh", "event", "our write", "sleep"])
async def test_what_is_cached_is_served(box, tmp_path, direct, before, autojump_clock):
    make_files(box.files, "d/f")
    async with offline_mount(box, tmp_path, direct=direct, idle=IDLE if before == "sleep" else 0) as drive:
        await watched(drive, "d")
        expected = await drive.read_file("d/f")
        if before == "refresh":
            drive.fs.refresh(drive.fs.root)
        elif before == "event":
            (box.files / "d").rename(box.files / "e").rename(box.files / "d")
            await trio.sleep(0.1)
        elif before == "our write":
            await drive.write_file("d/f", expected := b"ours")
            await drive.fs.sync()
        with box.down():
            await trio.sleep(60)
            for _ in range(2):  # The second time, a mount that sleeps has done so while it was offline.
                with trio.fail_after(NOTICE_SECONDS):
                    assert await drive.listdir("d") == ["f"]
                    assert await drive.read_file("d/f") == expected
                assert drive.fs.status().link == "down"
                await trio.sleep(60)


async def test_calls_that_were_waiting_are_released(box, tmp_path, autojump_clock):
    make_files(box.files, "d/f", "unread")
    results = {}

    async def record(name, call):
        results[name] = await errno_of(call)

    async with offline_mount(box, tmp_path) as drive:
        await drive.read_file("d/f")
        with box.network.unanswered():
            await drive.rename("d", "e")
            async with trio.open_nursery() as nursery:
                nursery.start_soon(record, "list", drive.listdir("e"))
                nursery.start_soon(record, "read", drive.read_file("e/f"))
                nursery.start_soon(record, "uncached", drive.read_file("unread"))
                nursery.start_soon(record, "fsync", drive.fsync_directory())
                nursery.start_soon(record, "sync", drive.fs.sync())
                await trio.sleep(0.1)
                with box.down():
                    await trio.sleep(NOTICE_SECONDS)
                    assert results == {"list": 0, "read": 0, "fsync": 0} | dict.fromkeys(
                        ("uncached", "sync"), errno.EHOSTDOWN
                    )


@both_remotes
async def test_what_was_last_seen_does_not_outlast_the_outage(tmp_path, direct, autojump_clock):
    box = memory.Box(rtt=0.001, watches="off")
    file = (box.files / "f").put(b"old")
    async with offline_mount(box, tmp_path, direct=direct) as drive, drive.inode("f") as ino:
        await drive.read_file("f")
        with box.down():
            file.put(b"new")  # Its size and mtime stay as they were.
            make_files(box.files, "g")
            await notice_outage(drive)
            assert await drive.read_file("f") == b"old"
        await until_delivered(drive)
        assert await drive.listdir() == ["f", "g"]
        opened = await drive.fs.open(drive.caller, ino, 0)
        assert not opened[2], "the kernel would keep its pages"
        assert await drive.fs.read(opened.handle, 0, 10) == b"new"
        await drive.fs.release(opened.handle)


@pytest.mark.parametrize("following", [following_subtree, following_inodes])
async def test_watchers_hear_what_changed_meanwhile(box, tmp_path, following, autojump_clock):
    make_files(box.files, "changed", "removed")
    async with offline_mount(box, tmp_path) as drive, following(drive, "") as heard:
        with box.down():
            (box.files / "changed").write_bytes(b"x")
            (box.files / "removed").unlink()
            make_files(box.files, "made")
            await notice_outage(drive)
            assert await heard.after(100) == []
        assert {event.split()[1] for event in await heard.after(40)} == {"changed", "removed", "made"}


async def test_a_stopped_sandbox_is_an_outage_and_is_not_woken(tmp_path, autojump_clock):
    box = memory.Box(rtt=0.001, wakes_on_request=True)
    make_files(box.files, "f")
    async with offline_mount(box, tmp_path) as drive:
        await drive.read_file("f")
        box.stop()
        await trio.sleep(60)
        await drive.append("f", b"!")
        await trio.sleep(60)
        assert await drive.read_file("f") == b"f!"
        assert (box.status, drive.fs.status().link) == (State.STOPPED, "stopped")
        box.resume()
        await until_delivered(drive)
    assert box.files.contents() == {"f": b"f!"}


@pytest.mark.parametrize("write_back", [False, True])
async def test_without_the_option_nothing_stale_is_served(box, tmp_path, write_back, autojump_clock):
    make_files(box.files, "d/f")
    async with offline_mount(box, tmp_path) as drive:
        await drive.read_file("d/f")
    async with unmounted(box, tmp_path, write_back=write_back) as drive:
        await drive.read_file("d/f")
        with box.down():
            await trio.sleep(60)
            for call in (drive.listdir("d"), drive.read_file("d/f"), drive.stat("d/missing")):
                assert await errno_of(call) in (errno.EHOSTDOWN, errno.ETIMEDOUT)
