"""What an event costs, and what it brings up to date."""

import os

import pytest
import trio

from sandboxmount.kit import EventKind
from tests.harness.driver import unmounted
from tests.harness.trees import make_files
from tests.harness.waiting import until
from tests.harness.watching import NEVER, shows, watched


@pytest.mark.parametrize("events", ["automatic", "muted"], ids=["prompt echo", "echo after the reply"])
@pytest.mark.parametrize("write_back", [False, True])
async def test_our_own_writes_are_not_fetched_back(write_back, events, box, tmp_path, autojump_clock):
    async def scans_to_read_back():
        assert await drive.listdir("d") == ["new", "old"]
        assert await drive.read_file("d/old") == b"rewritten"
        assert await drive.read_file("d/new") == b"new" * 100_000
        return sum("d" in call.names for call in box.network.made("scan"))

    make_files(box.files, "d/old")
    async with unmounted(box, tmp_path, ttl=NEVER, write_back=write_back) as drive:
        await watched(drive, "d")
        box.network.calls.clear()
        box.watches.mode = events
        await drive.write_file("d/old", b"rewritten")
        await drive.write_file("d/temporary", b"new" * 100_000)
        await drive.rename("d/temporary", "d/new")
        await drive.fs.sync()
        box.watches.deliver()
        await trio.sleep(0.3)
        assert await scans_to_read_back() == 0
        await trio.sleep(2)  # An echo might have hidden another's change, so the names are checked once.
        assert await scans_to_read_back() == 1
        assert not box.network.made("read", "pack")


async def test_a_change_just_after_our_own_is_not_taken_for_its_echo(box, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path, ttl=NEVER) as drive:
        await watched(drive)
        await drive.write_file("f", b"ours")
        (box.files / "f").write_bytes(b"theirs")
        await trio.sleep(2)
        assert await drive.read_file("f") == b"theirs"


@pytest.mark.parametrize("removal", ["unlink", "rename over"])
async def test_a_change_through_a_link_that_we_then_remove_shows(removal, box, tmp_path, autojump_clock):
    make_files(box.files, "kept", "other")
    (box.files / "link").hardlink_to(box.files / "kept")
    async with unmounted(box, tmp_path, ttl=NEVER) as drive:
        await watched(drive)
        async with drive.inode("kept"):
            await drive.stat("link")
            box.watches.mode = "muted"
            (box.files / "link").write_bytes(b"theirs")
            await (drive.unlink("link") if removal == "unlink" else drive.rename("other", "link"))
            await drive.fs.sync()
            box.watches.deliver()
            await trio.sleep(2)
            assert (await drive.stat("kept")).size == len(b"theirs")


async def test_a_change_taken_for_our_echo_shows_through_another_link(box, tmp_path, autojump_clock):
    make_files(box.files, "f")
    (box.files / "link").hardlink_to(box.files / "f")
    async with unmounted(box, tmp_path, ttl=0.1) as drive:
        await watched(drive)
        async with drive.inode("link"), drive.inode("f"):
            await drive.write_file("f", b"ours")
            await trio.sleep(0.2)
            assert await drive.read_file("link") == b"ours"
            (box.files / "f").write_bytes(b"theirs")
            await trio.sleep(2)
            assert await drive.read_file("link") == b"theirs"


async def assert_every_kind_of_change_is_pushed(box, top, state):
    async def comes_to(path, check):
        async def holds():
            return check(await drive.stat(path))

        await until(holds, seconds=10)

    odd = os.fsdecode(b"\xff")
    make_files(top, "a/linked", "b/", "mode", "gone/f", f"c/{odd}/f")
    (top / "b/linked").hardlink_to(top / "a/linked")
    async with unmounted(box, state, ttl=NEVER) as drive:
        await watched(drive, "a", "b", "c", "gone", f"c/{odd}")
        async with drive.inode("a/linked"), drive.inode("b/linked"):
            (top / "a/linked").write_bytes(b"x")
            await comes_to("b/linked", lambda shown: shown.size == 1)
        (top / "mode").chmod(0o600)
        await comes_to("mode", lambda shown: shown.mode & 0o777 == 0o600)
        (top / "gone").rename(top / "b/moved")
        make_files(top, "gone")
        await comes_to("gone", lambda shown: shown.size == len("gone"))
        await shows(drive, "b", "moved")
        await comes_to("", lambda shown: shown.mtime_ns == top.stat().st_mtime_ns)
        await comes_to("b", lambda shown: shown.mtime_ns == (top / "b").stat().st_mtime_ns)
        make_files(top, f"c/{odd}/{odd}")
        await shows(drive, f"c/{odd}", odd)


async def test_every_kind_of_change_is_pushed(box, tmp_path, autojump_clock):
    await assert_every_kind_of_change_is_pushed(box, box.files, tmp_path)


async def test_every_kind_of_change_is_pushed_by_a_real_watch(make_box, tmp_path):
    box = make_box("daytona")
    await assert_every_kind_of_change_is_pushed(box, box.backing, tmp_path)


@pytest.mark.parametrize(
    ("loss", "inotify"),
    [("overflow", True), ("end", True), ("overflow", False), ("end", False), ("mangled name", False)],
)
async def test_lost_events_leave_no_stale_view(loss, inotify, box, tmp_path, autojump_clock):
    box.has_inotify = inotify
    make_files(box.files, "d/")
    async with unmounted(box, tmp_path, ttl=NEVER) as drive:
        await watched(drive, "d")
        box.watches.mode = "muted"
        make_files(box.files, "d/new")
        await trio.sleep(1)
        assert await drive.listdir("d") == []
        if loss == "overflow":
            box.watches.lose()
        elif loss == "end":
            box.watches.end()
        else:
            box.watches.send(EventKind.CREATED, box.files / "\N{REPLACEMENT CHARACTER}")
        await shows(drive, "d", "new", seconds=1)


async def test_a_directory_that_takes_anothers_name_shows_its_own_files(box, tmp_path, autojump_clock):
    make_files(box.files, "d/old")
    async with unmounted(box, tmp_path, ttl=NEVER) as drive:
        await watched(drive, "d")
        (box.files / "d").rename(box.files / "away")
        make_files(box.files, "d/new")
        await trio.sleep(1)
        assert (await drive.listdir("d"), await drive.listdir("away")) == (["new"], ["old"])


@pytest.mark.parametrize("tree", ["repo", "linked"])
async def test_the_rule_that_hides_a_copy_from_git_shows_with_the_copy(tree, box, tmp_path, autojump_clock):
    make_files(box.files, "repo/.git/info/exclude", "linked/.git", f"{tree}/f")
    box.watches.mode = "muted"
    async with unmounted(box, tmp_path, ttl=NEVER, write_back=True) as drive, drive.inode(f"{tree}/.git"):
        await watched(drive, "repo/.git/info")
        await drive.read_file("repo/.git/info/exclude")
        async with drive.opened(f"{tree}/f", os.O_RDWR) as file:
            (box.files / tree / "f").write_bytes(b"theirs")
            (box.files / "repo/.git/info/exclude").write_bytes(b"*.conflict-2*Z\n")  # As a real sandbox does.
            await drive.write(file, 0, b"ours")
        await drive.fs.sync()
        assert drive.fs.status().conflicts
        assert await drive.read_file("repo/.git/info/exclude") == b"*.conflict-2*Z\n"
