"""Following the inodes that local programs watch."""

import errno
import os

import pytest
import trio

from tests.harness import memory
from tests.harness.driver import unmounted
from tests.harness.errnos import raises_errno
from tests.harness.trees import make_files
from tests.harness.watching import NEVER, watched
from tests.vfs.feed.support import following_inodes

every_mode = pytest.mark.parametrize(
    "settings",
    [{}, {"write_back": True}, {"direct": True}, {"direct": True, "write_back": True}],
    ids=["batched", "batched-writeback", "direct", "direct-writeback"],
)


async def test_only_what_is_watched_is_listed_and_reported(box, tmp_path, autojump_clock):
    make_files(box.files, "watched/deeper/", "other/", "holder/file", "holder/sibling")
    async with unmounted(box, tmp_path) as drive, following_inodes(drive, "watched", "holder/file") as heard:
        box.network.calls.clear()
        make_files(box.files, "other/f", "watched/deeper/f")
        assert (await heard.after(), box.network.calls) == ([], [])
        make_files(box.files, "watched/f", "top")
        for name in ("file", "sibling"):
            (box.files / "holder" / name).write_bytes(b"x")
        assert sorted(await heard.after()) == ["created watched/f", "modified holder/file"]


async def test_with_no_follower_a_hint_costs_no_call(box, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path, ttl=NEVER) as drive:
        async with following_inodes(drive, ""):
            pass
        box.network.calls.clear()
        make_files(box.files, "f")
        await trio.sleep(5)
        assert box.network.calls == []
        await trio.sleep(100)
        assert len(box.network.calls) == 1  # A sweep has it listed again, so that the other names stay believed.


async def test_the_mount_shows_a_change_before_it_is_reported(tmp_path, autojump_clock):
    box = memory.Box(rtt=0.04)
    make_files(box.files, "f")
    async with unmounted(box, tmp_path, ttl=NEVER) as drive, drive.inode("f") as ino:
        await watched(drive)
        with drive.fs.follow_inodes() as follower:
            follower.watch([ino], 5)
            async with drive.opened("f"):  # A new reader holds the old version for a moment.
                (box.files / "f").write_bytes(b"longer")
                while not await follower.receive():
                    pass
                assert (await drive.fs.getattr(0, ino)).size == len(b"longer")
                assert await drive.read_file("f") == b"longer"


@every_mode
@pytest.mark.parametrize("rtt", [0.001, 0.04, 1])
async def test_our_own_changes_are_not_reported(rtt, settings, tmp_path, autojump_clock):
    box = memory.Box(rtt=rtt)
    make_files(box.files, "d/old", "d/log", "d/doomed", "sub/inner")
    async with (
        unmounted(box, tmp_path, **settings) as drive,
        following_inodes(drive, "", "d", "sub", settle=20) as heard,
    ):
        await drive.write_file("d/new", b"new")
        await drive.append("d/new", b" and more")
        await drive.append("d/log", b"line")
        await drive.write_file("d/temporary", b"saved")
        await drive.rename("d/temporary", "d/old")
        await drive.set("d/old", mode=0o600)
        await drive.write_file("d/old", b"S", flags=0)
        await drive.unlink("d/doomed")
        await drive.mkdir("d/made")
        await drive.symlink("old", "d/link")
        await drive.rename("sub", "d/sub")
        await drive.write_file("d/sub/inner", b"rewritten")
        await drive.rmdir("d/made")
        assert await heard.after(120) == []
        make_files(box.files, "d/sub/theirs")
        assert await heard.after(5) == ["created d/sub/theirs"]


@every_mode
@pytest.mark.parametrize("ours", ["append", "chmod", "rename"])
async def test_our_change_does_not_hide_one_that_came_just_before(ours, settings, box, tmp_path, autojump_clock):
    make_files(box.files, "f")
    async with unmounted(box, tmp_path, **settings) as drive, following_inodes(drive, "") as heard:
        box.watches.mode = "muted"
        (box.files / "f").write_bytes(b"theirs")
        if ours != "append":
            drive.fs.refresh(b"/workspace/f")
        acts = {"append": lambda: drive.append("f", b"!"), "chmod": lambda: drive.set("f", mode=0o600)}
        await acts.get(ours, lambda: drive.rename("f", "g"))()
        box.watches.deliver()
        assert await heard.after(5) == ["modified g" if ours == "rename" else "modified f"]


async def test_a_change_to_a_file_that_we_are_writing_waits_until_the_mount_shows_it(box, tmp_path, autojump_clock):
    make_files(box.files, "f")
    async with unmounted(box, tmp_path, write_back=True) as drive, following_inodes(drive, "") as heard:
        async with drive.opened("f", os.O_WRONLY | os.O_TRUNC) as file:
            await drive.write(file, 0, b"ours")
            (box.files / "f").write_bytes(b"theirs")
            assert await heard.after(5) == []
        events = sorted(await heard.after(5))
        assert [event.partition(".conflict")[0] for event in events] == ["created f", "modified f"]


async def test_watched_inodes_come_with_the_event_of_their_going(box, tmp_path, autojump_clock):
    make_files(box.files, "saved", "moved", "d/e/f")
    async with unmounted(box, tmp_path) as drive, following_inodes(drive, "saved", "moved", "d/e") as heard:
        make_files(box.files, "temporary")
        (box.files / "temporary").rename(box.files / "saved")
        assert await heard.after() == ["modified saved (gone saved)"]
        (box.files / "moved").rename(box.files / "elsewhere")
        assert await heard.after() == ["renamed moved elsewhere (gone moved)"]
        (box.files / "d").rename(box.files / "away")
        assert await heard.after(3) == ["removed d/e/f (gone d/e)", "removed d/e (gone d/e)"]
        assert await heard.after(60) == []


async def test_a_directory_that_went_and_came_back_unreported_is_watched_anew(box, tmp_path, autojump_clock):
    make_files(box.files, "d/")
    async with unmounted(box, tmp_path) as drive, following_inodes(drive, "d") as heard:
        box.watches.mode = "muted"
        (box.files / "d").rmdir()
        drive.fs.refresh(b"/workspace/d")
        with raises_errno(errno.ENOENT):
            await drive.stat("d")
        (box.files / "d").mkdir()
        drive.fs.refresh(b"/workspace/d")
        assert await heard.after(3) == ["removed d (gone d)", "created d"]


async def test_a_change_between_a_listing_and_the_finding_of_its_watch_is_reported(box, tmp_path, autojump_clock):
    make_files(box.files, "d/")
    async with unmounted(box, tmp_path) as drive:
        await watched(drive, "d")
        make_files(box.files, "d/new")
        await trio.sleep(0.5)
        async with following_inodes(drive, "d") as heard:
            assert await heard.after() == ["created d/new"]


async def test_what_a_new_directory_held_before_it_was_watched_is_reported(box, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path) as drive, following_inodes(drive, "") as heard:
        make_files(box.files, "d/f")
        assert await heard.after() == ["created d"]
        async with drive.inode("d") as ino:
            await drive.listdir("d")
            heard.inos.append(ino)
            assert await heard.after(2) == ["created d/f"]


@every_mode
@pytest.mark.parametrize("maker", ["sandbox", "mount"])
async def test_in_a_new_directory_only_the_sandboxs_files_are_reported(maker, settings, box, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path, **settings) as drive, following_inodes(drive, "") as heard:
        if maker == "mount":
            await drive.mkdir("d")
        else:
            (box.files / "d").mkdir()
        await heard.after()
        async with drive.inode("d") as ino:
            heard.inos.append(ino)
            make_files(box.files, "d/theirs")
            await drive.write_file("d/temporary", b"x")
            await drive.rename("d/temporary", "d/ours")
            assert await heard.after(5) == ["created d/theirs"]


@every_mode
@pytest.mark.parametrize("rtt", [0.001, 1.5])
async def test_a_watched_directory_that_we_rename_misses_nothing(rtt, settings, tmp_path, autojump_clock):
    box = memory.Box(rtt=rtt)
    make_files(box.files, "d/")
    async with unmounted(box, tmp_path, **settings) as drive, following_inodes(drive, "d", settle=20.1) as heard:
        await drive.rename("d", "e")
        await drive.fs.sync()
        make_files(box.files, "e/new")
        assert await heard.after(20) == ["created e/new"]
