"""How long a listing is believed, with the provider's watch and without."""

import errno

import pytest
import trio

from tests.harness import memory
from tests.harness.driver import unmounted
from tests.harness.errnos import raises_errno
from tests.harness.trees import make_files
from tests.harness.waiting import until
from tests.harness.watching import shows, watched

TTL = 0.1


@pytest.fixture
def box():
    """`feed/test_checks.py` covers the watch of our own script."""
    return memory.Box(rtt=0.001, inotify=False)


async def test_a_watched_tree_at_rest_costs_no_calls(box, tmp_path, autojump_clock):
    (box.files / "d/f").put(b"d/f")
    async with unmounted(box, tmp_path, ttl=TTL) as drive:
        await watched(drive, "d")
        await drive.read_file("d/f")
        box.network.calls.clear()
        await trio.sleep(20)
        assert (await drive.listdir("d"), await drive.read_file("d/f"), box.network.calls) == (["f"], b"d/f", [])


async def test_watched_directories_are_renewed_ahead_only_while_in_use(box, tmp_path, autojump_clock):
    make_files(box.files, "a/f", "b/f")
    async with unmounted(box, tmp_path, ttl=TTL, idle=0) as drive:
        await watched(drive, "a", "b")
        box.network.calls.clear()
        await trio.sleep(30)
        [renewal] = box.network.calls
        assert (renewal.kind, sorted(renewal.names)) == ("scan", ["a", "b", "workspace"])

        await trio.sleep(40)
        box.network.calls.clear()
        await trio.sleep(200)
        assert (box.network.calls, drive.fs.status().freshness) == ([], "live")


@pytest.mark.parametrize("confirms_start", [True, False])
async def test_a_silently_dead_watch_hides_a_change_for_30_s_at_most_and_is_replaced(
    confirms_start, tmp_path, autojump_clock
):
    box = memory.Box(rtt=0.001, inotify=False, watch_confirms_start=confirms_start)
    async with unmounted(box, tmp_path, ttl=TTL, idle=0) as drive:
        await watched(drive)
        box.watches.kill_silently()
        make_files(box.files, "unannounced")
        await trio.sleep(1)
        assert await drive.listdir() == []
        await trio.sleep(27)
        await shows(drive, "", "unannounced", seconds=1)  # The kernel may believe its answer for one more second.

        await trio.sleep(270)
        await until(lambda: drive.fs.status().freshness == "ttl")
        await trio.sleep(TTL)
        await watched(drive)
        make_files(box.files, "announced")
        await shows(drive, "", "announced", seconds=1)


async def test_a_listing_that_is_not_renewed_ahead_expires_under_a_dead_watch(box, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path, ttl=TTL) as drive:
        await watched(drive)
        box.watches.kill_silently()
        make_files(box.files, "unannounced")
        with box.network.failing("scan", error=OSError(errno.EIO, "the renewal failed")):
            await trio.sleep(29)
        assert await drive.listdir() == ["unannounced"]


async def test_a_tree_that_its_watch_silently_leaves_out_is_stale_for_30_s_at_most(box, tmp_path, autojump_clock):
    directories = [str(number) for number in range(40)]
    make_files(box.files, *(f"{directory}/" for directory in directories))
    async with unmounted(box, tmp_path, ttl=TTL) as drive:
        await watched(drive, *directories)
        box.watches.mode = "muted"
        make_files(box.files, *(f"{directory}/f" for directory in directories))
        await trio.sleep(29)
        assert [await drive.listdir(directory) for directory in directories] == [["f"]] * 40


async def test_without_a_watch_a_change_shows_after_the_ttl(box, tmp_path, autojump_clock):
    box.watches.mode = "refused"
    async with unmounted(box, tmp_path, ttl=TTL) as drive:
        assert await drive.listdir() == []
        make_files(box.files, "new")
        assert await drive.listdir() == []
        await trio.sleep(TTL)
        assert (await drive.listdir(), drive.fs.status().freshness) == (["new"], "ttl")


async def test_a_watch_vouches_only_for_the_directories_that_it_covers(box, tmp_path, autojump_clock):
    """A mount of the whole sandbox watches the root alone, and then each tree that is used."""
    make_files(box.files, "a/b/", "/proc/self/", "/usr/")
    async with unmounted(box, tmp_path, "/", ttl=TTL) as drive:
        await trio.sleep(1)
        assert box.watches.requests == []
        await watched(drive, "workspace/a/b", "proc")
        await trio.sleep(1)
        await watched(drive, "workspace/a/b", "proc")
        assert sorted(stream.top for stream in box.watches.open) == [b"/", b"/workspace"]
        box.watches.mode = "muted"
        make_files(box.files, "a/b/new", "/proc/new")
        await trio.sleep(1)
        assert (await drive.listdir("workspace/a/b"), await drive.listdir("proc")) == ([], ["new", "self"])
        box.watches.deliver()
        await shows(drive, "workspace/a/b", "new", seconds=1)


async def test_a_call_that_times_out_while_events_arrive_is_no_outage(box, tmp_path, autojump_clock):
    async def flood():
        while True:
            (box.files / "log").append(b"x")
            await trio.sleep(1)

    make_files(box.files, "d/f")
    async with unmounted(box, tmp_path) as drive, trio.open_nursery() as agent:
        await watched(drive, "")
        agent.start_soon(flood)
        with box.network.unanswered(), raises_errno(errno.ETIMEDOUT):
            await drive.read_file("d/f")
        assert drive.fs.status().link == "up"
        agent.cancel_scope.cancel()
