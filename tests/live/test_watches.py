"""Which directories are watched, and what happens when a watch fails."""

import os

import pytest
import trio

from sandboxmount.remote import watches
from sandboxmount.vfs.cache import freshness
from tests.harness.driver import unmounted
from tests.harness.waiting import until
from tests.live.support import NEVER, is_covered, make_files, shows, watched

WATCH = "GET /files/watch"
TWELVE = [f"d{number}/" for number in range(12)]


@pytest.fixture
def narrow(make_box, monkeypatch):
    """A sandbox whose watches cover four directories each."""
    monkeypatch.setattr(watches, "_MOST_DIRECTORIES", 4)
    return make_box("daytona", "--max-watch-dirs=4")


@pytest.mark.parametrize("provider", ["daytona", "modal"])
async def test_a_silently_dead_watch_costs_one_renewal_and_is_replaced(provider, make_box, tmp_path, monkeypatch):
    assert freshness._WATCHED_SECONDS + freshness._LONGEST_KERNEL_TIMEOUT < 30
    monkeypatch.setattr(freshness, "_WATCHED_SECONDS", 1.0)
    monkeypatch.setattr(watches, "_LIFE", 3.0)
    monkeypatch.setattr(watches, "_UNCONFIRMED_START", 0.3)
    box = make_box(provider)
    async with unmounted(box, tmp_path, ttl=0.01) as drive:
        await watched(drive, "")
        box.control(mute_watches=True)
        make_files(box.backing, "unannounced")
        await trio.sleep(0.1)
        assert await drive.listdir() == []
        await shows(drive, "", "unannounced", seconds=2)

        await until(lambda: drive.fs.status().freshness == "ttl")
        monkeypatch.setattr(freshness, "_WATCHED_SECONDS", NEVER)
        await watched(drive, "")
        make_files(box.backing, "announced")
        await shows(drive, "", "announced", seconds=1)


async def test_a_wide_tree_is_watched_in_parts_within_the_budget(narrow, tmp_path, monkeypatch):
    make_files(narrow.backing, *TWELVE, "d0/deep/")
    async with unmounted(narrow, tmp_path, ttl=0.1) as drive:
        await watched(drive, "", *TWELVE[:7])
        assert is_covered(drive, "d0/deep")
        for directory in (*TWELVE, "d0/deep/", ""):
            await drive.listdir(directory)
            make_files(narrow.backing, f"{directory}new")
            await shows(drive, directory, "new", seconds=2)
        assert narrow.control()["open_watches"] == narrow.requests()[WATCH] == 8
        assert not is_covered(drive, "d11")

        monkeypatch.setattr(watches, "_UNUSED", 0)
        await watched(drive, "d11")
        await until(lambda: narrow.control()["open_watches"] == 8)


async def test_a_tree_that_outgrows_its_watch_is_no_longer_trusted(narrow, tmp_path, monkeypatch):
    monkeypatch.setattr(watches, "_RECOUNT_AFTER", 5)
    monkeypatch.setattr(watches, "_STEADY", 0.6)
    async with unmounted(narrow, tmp_path, ttl=0.1) as drive:
        await watched(drive, "")
        assert is_covered(drive, "d11")
        make_files(narrow.backing, *TWELVE)
        await until(lambda: not is_covered(drive, "d11"))
        await drive.listdir("d11")
        make_files(narrow.backing, "d11/new")
        await shows(drive, "d11", "new", seconds=2)


async def test_losing_every_watch_at_once_is_one_failure(narrow, tmp_path):
    make_files(narrow.backing, *TWELVE)
    async with unmounted(narrow, tmp_path, ttl=NEVER) as drive:
        await watched(drive, "", *TWELVE[:7])
        narrow.control(mute_watches=True)
        make_files(narrow.backing, "d3/new")
        narrow.control(drop_watches=True)
        await shows(drive, "d3", "new")
        await watched(drive, "", *TWELVE[:7])  # Eight failures in a row would mean a pause of 24 s or more.


async def test_a_refused_watch_is_asked_for_ever_less_often(make_box, tmp_path):
    box = make_box("daytona", "--max-watches=0")
    async with unmounted(box, tmp_path, ttl=0.02) as drive:
        with trio.move_on_after(1.5):
            while True:
                await drive.listdir()
                await trio.sleep(0.02)
        assert 2 <= box.requests()[WATCH] <= 4
        assert drive.fs.status().freshness == "ttl"
        make_files(box.backing, "new")
        await shows(drive, "", "new", seconds=2)


async def test_a_directory_that_cannot_be_watched_is_asked_for_once(make_box, tmp_path):
    box = make_box("daytona", "--user=nobody")
    make_files(box.backing, "closed/f", "open/", os.fsdecode(b"\xff/"))
    (box.backing / "closed").chmod(0o311)
    async with unmounted(box, tmp_path, ttl=0.02) as drive:
        for _ in range(10):
            drive.fs.refresh(drive.fs.root)
            await drive.stat("closed/f")
            await drive.listdir(b"\xff")
            await trio.sleep(0.05)
        await watched(drive, "open")
        assert box.requests()[WATCH] == 3  # The root alone, "closed" and "open".


async def test_a_watch_does_not_follow_its_directory_away(narrow, tmp_path):
    make_files(narrow.backing, *TWELVE)
    async with unmounted(narrow, tmp_path, ttl=0.1) as drive:
        await watched(drive, "", "d0")
        (narrow.backing / "d0").rename(narrow.backing / "old")
        make_files(narrow.backing, "d0/first")
        await shows(drive, "d0", "first", seconds=2)
        await watched(drive, "d0")
        make_files(narrow.backing, "d0/second")
        await shows(drive, "d0", "second", seconds=2)


@pytest.mark.parametrize("provider", ["daytona", "modal"])
async def test_a_mount_of_the_whole_sandbox_watches_only_what_is_used(provider, make_box, tmp_path, calls):
    box = make_box(provider)
    make_files(box.backing, "a/b/")
    async with unmounted(box, tmp_path, "/", ttl=NEVER) as drive:
        assert box.control()["open_watches"] == 0
        await watched(drive, "", "workspace/a/b")
        assert "self" in await drive.listdir("proc")
        make_files(box.backing, "a/b/new")
        await shows(drive, "workspace/a/b", "new")
        assert box.control()["open_watches"] == 2  # The root alone, and all of /workspace.
        assert not any(is_covered(drive, directory) for directory in ("proc", "usr"))
        assert [call[1] for call in calls if call[0] == "count_directories"] == [b"/workspace"]
