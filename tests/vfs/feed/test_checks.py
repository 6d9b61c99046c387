"""Listings under our script's watch last for as long as its heartbeats vouch for them."""

import mmap
import os

import pytest
import trio

from sandboxmount.kit import EventKind
from sandboxmount.remote import script_watches
from tests.harness import memory
from tests.harness.driver import unmounted
from tests.harness.memory.watch_script import WatchScript
from tests.harness.trees import make_files
from tests.harness.waiting import until
from tests.harness.watching import NEVER, shows, watched

TTL = 0.1


def scanned(box):
    return {name for call in box.network.made("scan") for name in call.names}


async def test_a_tree_at_rest_needs_no_call_however_long_it_is_left(box, tmp_path, autojump_clock):
    make_files(box.files, "a/f", "b/c/f")
    async with unmounted(box, tmp_path, ttl=TTL, idle=0) as drive:
        await watched(drive, "a", "b/c")
        box.network.calls.clear()
        await trio.sleep(600)
        await drive.stat("")
        assert (await drive.listdir("a"), await drive.listdir("b/c"), box.network.calls) == (["f"], ["f"], [])
        assert len(box.watches.requests) == 1


@pytest.mark.parametrize("delay", range(0, 16, 3))
async def test_a_change_with_no_event_shows_within_30_s_and_relists_only_its_directory(
    delay, box, tmp_path, autojump_clock
):
    make_files(box.files, "a/f", "b/f")
    async with unmounted(box, tmp_path, ttl=TTL, idle=0) as drive:
        await watched(drive, "a", "b")
        await trio.sleep(100 + delay)
        box.watches.mode = "muted"
        box.network.calls.clear()
        (box.files / "a/f").append(b"!")
        await trio.sleep(28)
        assert scanned(box) == {"a"}
        box.network.calls.clear()
        assert ((await drive.stat("a/f")).size, box.network.calls) == (4, [])


async def test_a_change_between_a_listing_and_its_watch_is_not_missed(tmp_path, autojump_clock):
    box = memory.Box(rtt=0.2)
    make_files(box.files, "d/")
    async with unmounted(box, tmp_path, ttl=NEVER) as drive:
        await trio.sleep(5)
        assert await drive.listdir("d") == []
        box.watches.mode = "muted"
        make_files(box.files, "d/new")
        await shows(drive, "d", "new", seconds=1)


async def test_on_a_link_slower_than_the_ttl_a_listing_is_still_made_once(tmp_path, autojump_clock):
    box = memory.Box(rtt=3)
    make_files(box.files, "d/f")
    async with unmounted(box, tmp_path, ttl=1, idle=0) as drive:
        await trio.sleep(10)
        await drive.listdir("d")
        await trio.sleep(10)
        box.network.calls.clear()
        await trio.sleep(100)
        assert (await drive.listdir("d"), box.network.calls) == (["f"], [])


async def test_lost_events_cost_only_the_directories_that_changed(box, tmp_path, autojump_clock):
    make_files(box.files, "src/f", "node_modules/m/")
    async with unmounted(box, tmp_path, ttl=TTL) as drive:
        await watched(drive, "src", "node_modules/m")
        box.watches.mode = "muted"
        make_files(box.files, "node_modules/m/new")
        box.network.calls.clear()
        box.watches.lose()
        await trio.sleep(1)
        assert (await drive.listdir("src"), await drive.listdir("node_modules/m")) == (["f"], ["new"])
        assert scanned(box) == {"node_modules", "m"}


async def test_a_directory_that_is_no_longer_cached_gives_up_its_watch(box, tmp_path, autojump_clock):
    make_files(box.files, "d/")
    async with unmounted(box, tmp_path, idle=0) as drive:
        await watched(drive, "d")
        assert set(box.watches.script.numbers) == {b"/workspace", b"/workspace/d"}
        drive.fs.refresh(b"/workspace/d")
        await trio.sleep(20)
        assert set(box.watches.script.numbers) == {b"/workspace"}


async def test_a_silent_script_renews_nothing_and_is_replaced(box, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path, ttl=TTL, idle=0) as drive:
        await watched(drive)
        await trio.sleep(100)
        box.watches.kill_silently()
        make_files(box.files, "unannounced")
        await trio.sleep(28)
        assert await drive.listdir() == ["unannounced"]
        await until(lambda: drive.fs.status().freshness == "ttl", 15)
        await watched(drive)
        make_files(box.files, "announced")
        await shows(drive, "", "announced", seconds=1)


async def test_a_script_that_can_watch_nothing_is_not_called_live(box, tmp_path, autojump_clock, monkeypatch):
    def refuse(self, path):
        raise PermissionError

    monkeypatch.setattr(WatchScript, "_entries", refuse)  # It reports a full table of watches in the same way.
    async with unmounted(box, tmp_path, ttl=TTL) as drive:
        await drive.listdir()
        await trio.sleep(1)
        make_files(box.files, "new")
        assert (await drive.listdir(), len(box.watches.open), drive.fs.status().freshness) == (["new"], 1, "ttl")


async def test_a_missing_report_ends_the_watch(box, tmp_path, autojump_clock):
    make_files(box.files, "d/")
    async with unmounted(box, tmp_path, ttl=NEVER) as drive:
        await watched(drive, "d")
        box.watches.mode = "muted"
        make_files(box.files, "d/new")
        box.watches.script.serial += 1
        box.watches.send(EventKind.MODIFIED, box.files / "other")
        await shows(drive, "d", "new", seconds=1)


async def test_real_digests_match_real_listings_until_a_store_through_a_mapping(make_box, tmp_path, monkeypatch):
    monkeypatch.setattr(script_watches, "HEARTBEAT_SECONDS", 0)
    box = make_box("local")
    make_files(box.backing, "calm/\udcff", "calm/d/", "mapped/f")
    (box.backing / "calm/link").symlink_to("x" * 300)
    os.utime(box.backing / "mapped/f", (0, 0))
    async with unmounted(box, tmp_path, ttl=NEVER) as drive:
        await watched(drive, "calm", "mapped")
        calm = drive.fs._parts.cache.listings.peek(bytes(box.backing / "calm"))

        async def has_new_time():
            return (await drive.stat("mapped/f")).mtime_ns > 0

        with (box.backing / "mapped/f").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
            await until(lambda: calm.renewed_at > calm.arrived)
            mapping[:1] = b"!"
            await until(has_new_time)


async def test_without_inotify_in_its_python_the_providers_watch_takes_over(box, tmp_path, autojump_clock):
    box.has_inotify = False
    async with unmounted(box, tmp_path, ttl=NEVER) as drive:
        await watched(drive)
        make_files(box.files, "new")
        await shows(drive, "", "new", seconds=1)
        assert [stream.top for stream in box.watches.open] == [b"/workspace"]
