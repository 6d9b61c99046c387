"""Which directories the provider is asked to watch, and what happens when a watch fails."""

import contextlib
import time

import pytest
import trio

from sandboxmount.kit import EventKind
from sandboxmount.remote import background
from tests.harness import memory
from tests.harness.trees import make_files

MOST_WATCHES = 8
MOST_DIRECTORIES = 4096  # Under one watch.
TWELVE = [f"d{number}/" for number in range(12)]


class Watcher:
    """Wants directories as the cache would, and records what it is told."""

    def __init__(self, box, watches):
        self.changed, self.lost = [], []
        self.seconds_per_event = 0
        self._box, self._watches = box, watches

    def on_event(self, path, is_about_name):
        self.changed.append(path)
        busy_until = time.thread_time() + self.seconds_per_event
        while time.thread_time() < busy_until:
            pass

    def on_events_lost(self, top):
        self.lost.append(top)

    on_watch_ended = on_events_lost

    def on_watch_started(self, top):
        pass

    async def use(self, *directories):
        """Want each, and allow a second for its watch to start."""
        for directory in directories:
            self._watches.want(bytes(self._box.files / directory))
        await trio.sleep(1)

    def covers(self, directory):
        return self._watches.covers(bytes(self._box.files / directory), trio.current_time())


@contextlib.asynccontextmanager
async def watching(box, root=""):
    async with memory.connect(box, root, direct=True) as (_, watches), background() as nursery:
        nursery.start_soon(watches.run, watcher := Watcher(box, watches), None)
        yield watcher


def widen(box):
    """Make the tree too wide for one watch."""
    (box.files / "wide").mkdir()
    for number in range(MOST_DIRECTORIES):
        (box.files / f"wide/{number}").mkdir()


@pytest.fixture
def box():
    box = memory.Box(rtt=0.001)
    make_files(box.files, *TWELVE, "d0/deep/")
    return box


async def test_a_wide_tree_is_watched_in_parts_within_the_budget(box, autojump_clock):
    widen(box)
    async with watching(box) as watcher:
        await watcher.use("", *TWELVE, "d0/deep")
        assert [name for name in ("", *TWELVE, "d0/deep") if watcher.covers(name)] == ["", *TWELVE[:7], "d0/deep"]
        assert len(box.watches.open) == len(box.watches.requests) == MOST_WATCHES

        await trio.sleep(61)
        assert watcher.covers("d0")  # Asking counts as use, so this one does not give way.
        await watcher.use("d11")
        assert (watcher.covers("d11"), watcher.covers("d0"), len(box.watches.open)) == (True, True, MOST_WATCHES)


async def test_a_tree_that_outgrows_its_watch_is_no_longer_trusted(box, autojump_clock):
    async with watching(box) as watcher:
        await watcher.use("")
        assert watcher.covers("d11")
        widen(box)
        await trio.sleep(10)
        assert not watcher.covers("d11")
        assert bytes(box.files) in watcher.lost
        await watcher.use("d11")
        assert [stream.top for stream in box.watches.open] == [bytes(box.files / "d11")]


async def test_losing_every_watch_at_once_is_one_failure(box, autojump_clock):
    widen(box)
    async with watching(box) as watcher:
        await watcher.use("", *TWELVE[:7])
        box.watches.end()
        await trio.sleep(0.1)
        assert len(set(watcher.lost)) == MOST_WATCHES
        await watcher.use("", *TWELVE[:7])  # Eight failures in a row would mean a pause of 24 s or more.
        assert len(box.watches.open) == MOST_WATCHES


async def test_a_refused_watch_is_asked_for_ever_less_often(box, autojump_clock):
    box.watches.mode = "refused"
    counts = []
    async with watching(box) as watcher:
        for _ in range(2):
            for _ in range(60):
                await watcher.use("")
            counts.append(len(box.watches.requests))
            box.watches.requests.clear()
        assert not watcher.covers("")
    assert 10 > counts[0] > 2 >= counts[1] > 0


async def test_a_directory_that_cannot_be_watched_is_asked_for_once(autojump_clock):
    box = memory.Box(user=memory.NOBODY)
    make_files(box.files, "closed/", "open/", "\udcff/")
    (box.files / "closed").chmod(0o311)
    async with watching(box) as watcher:
        for _ in range(10):
            await watcher.use("", "closed", b"\xff")
        await watcher.use("open")
        assert box.watches.requests == [bytes(box.files / name) for name in ("", "closed", "open")]
        assert watcher.covers("open")


async def test_a_watch_does_not_follow_its_directory_away(box, autojump_clock):
    widen(box)
    async with watching(box) as watcher:
        await watcher.use("", "d0")
        (box.files / "d0").rename(box.files / "old")
        make_files(box.files, "d0/")
        await trio.sleep(1)
        assert (watcher.covers("d0"), watcher.lost) == (False, [bytes(box.files / "d0")])
        await watcher.use("d0")
        make_files(box.files, "d0/new")
        await trio.sleep(1)
        assert (watcher.covers("d0"), watcher.changed[-1]) == (True, bytes(box.files / "d0/new"))


async def test_a_mount_of_the_whole_sandbox_watches_only_what_is_used(box, autojump_clock):
    make_files(box.files, "/proc/self/", "/usr/")
    async with watching(box, "/") as watcher:
        await watcher.use("/", "d0/deep", "/proc")
        assert [(stream.top, stream.recursive) for stream in box.watches.open] == [(b"/", False), (b"/workspace", True)]
        assert not any(map(watcher.covers, ("/proc", "/usr")))
        assert [call.paths for call in box.network.made("count_directories")] == [[b"/workspace"]]


async def test_costly_events_beyond_one_turn_count_as_lost(box, autojump_clock):
    async with watching(box) as watcher:
        await watcher.use("")
        watcher.seconds_per_event = 0.02
        for number in range(100):
            box.watches.send(EventKind.MODIFIED, box.files / str(number))
        await trio.sleep(1)
        assert len(watcher.changed) <= 3
        assert watcher.lost == [bytes(box.files)]
