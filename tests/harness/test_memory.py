"""The controls of the sandbox in memory. Its files and changes are checked by the contract in tests/remote."""

import contextlib
import errno

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from sandboxmount.kit import State
from sandboxmount.remote import Change, Op, background
from sandboxmount.remote.errors import BadReply
from tests.harness import memory
from tests.harness.errnos import raises_errno

TOP = b"/workspace"


@pytest.fixture
def box():
    return memory.Box()


async def mkdir(remote, name):
    [outcome] = await remote.apply([(Change(Op.MKDIR, TOP + b"/" + name.encode()), None)])
    return outcome.error


class Observer(list):
    def on_event(self, path, is_about_name):
        self.append(path)

    def on_events_lost(self, top):
        self.append("missed")

    on_watch_ended = on_events_lost

    def on_watch_started(self, top):
        self.append("covered")

    async def news(self):
        await trio.sleep(1)
        news = self.copy()
        self.clear()
        return news


@contextlib.asynccontextmanager
async def watching(box):
    async with memory.connect(box, direct=True) as (_, watches), background() as nursery:
        nursery.start_soon(watches.run, observer := Observer(), None)
        watches.want(TOP)
        yield observer


@pytest.mark.parametrize("applied", [False, True])
async def test_a_chosen_call_is_held_before_or_after_it_takes_effect(box, autojump_clock, applied):
    async with memory.connect(box) as (remote, _), trio.open_nursery() as callers:
        with box.network.holding("apply", "held", applied=applied) as held:
            callers.start_soon(mkdir, remote, "held")
            await held.reached()
            await mkdir(remote, "free")
            await wait_all_tasks_blocked()
            assert (box.files.names(), len(callers.child_tasks)) == (["free", "held"] if applied else ["free"], 1)
    assert box.files.names() == ["free", "held"]
    assert [call.names for call in box.network.made("apply")] == [["held"], ["free"]]


@pytest.mark.parametrize("applied", [False, True])
async def test_an_unanswered_call_times_out(box, autojump_clock, applied):
    async with memory.connect(box, timeout=7) as (remote, _):
        with box.network.unanswered("apply", applied=applied), raises_errno(errno.ETIMEDOUT):
            await mkdir(remote, "d")
        assert (trio.current_time(), box.files.names()) == (7, ["d"] * applied)


async def test_a_late_request_takes_effect_only_until_it_expires(box, autojump_clock):
    async with memory.connect(box) as (remote, _):
        with box.network.unanswered("apply") as lost, trio.move_on_after(1):
            async with trio.open_nursery() as callers:
                for name in "ab":
                    callers.start_soon(mkdir, remote, name)
    lost.calls[0].arrive()
    await trio.sleep(30)
    with pytest.raises(BadReply):
        lost.calls[1].arrive()
    assert box.files.names() == lost.calls[0].names


async def test_a_lost_reply_is_asked_for_again_and_its_receipt_is_tidied(box, autojump_clock):
    async with memory.connect(box) as (remote, _):
        with box.network.failing("apply", applied=True, times=1):
            assert await mkdir(remote, "d") == 0
        assert (len(box.network.made("apply")), len(box.receipts)) == (2, 1)
        await trio.sleep(60)  # The first request can then arrive no more.
    assert not box.receipts


async def test_the_connection_follows_an_outage_a_stop_and_a_deletion(box, autojump_clock):
    async with memory.connect(box) as (remote, _):
        with box.down(), raises_errno(errno.ETIMEDOUT, errno.EHOSTDOWN):
            await mkdir(remote, "d")
        assert (remote.connection.state, box.files.names()) == ("down", [])
        for end, state in ((box.stop, "stopped"), (box.delete, "gone")):
            box.resume()
            await remote.connection.wait_up()
            end()
            with raises_errno(errno.EHOSTDOWN):
                await remote.stat(TOP)
            assert remote.connection.state == state


async def test_a_stopped_sandbox_is_started_on_request(box, autojump_clock):
    box.stop()
    async with memory.connect(box, start=True):
        assert box.status is State.RUNNING


async def test_refusals_rights_and_the_round_trip_time(autojump_clock):
    box = memory.Box(user=memory.NOBODY, rtt=0.25)
    async with memory.connect(box) as (remote, _):
        with box.refusing(errno.ENOSPC, "mkdir"):
            assert await mkdir(remote, "d") == errno.ENOSPC
        assert await mkdir(remote, "d") == 0
        box.files.chown(0, 0)
        assert (await mkdir(remote, "e"), trio.current_time()) == (errno.EACCES, 4 * 0.25)


@pytest.mark.parametrize("reuse", [False, True])
def test_inode_numbers_are_reused_on_request(reuse):
    file = memory.Box(reuse_inodes=reuse).files / "f"
    before = file.put(b"one").stat()
    file.unlink()
    after = file.put(b"two").stat()
    assert (after.st_ino == before.st_ino, after.st_ctime_ns > before.st_ctime_ns) == (reuse, True)


async def test_direct_can_miss_a_rewrite_within_one_second(autojump_clock):
    box = memory.Box(whole_seconds=True)
    versions = []
    async with memory.connect(box, direct=True) as (remote, _):
        for pause in (0, 0, 1):
            await trio.sleep(pause)
            (box.files / "f").write_bytes(b"x")
            versions.append((await remote.stat(TOP + b"/f")).version)
    assert versions[0] == versions[1] != versions[2]


async def test_the_test_decides_which_events_arrive(box, autojump_clock):
    async with watching(box) as observer:
        assert await observer.news() == ["covered"]
        (box.files / "a").mkdir()
        assert await observer.news() == [TOP + b"/a"]
        box.watches.mode = "muted"
        (box.files / "a").rename(box.files / "b")
        assert await observer.news() == []
        box.watches.deliver()
        assert await observer.news() == [TOP + b"/a", TOP + b"/b"]
        box.watches.lose()
        assert await observer.news() == ["missed"]
        box.watches.mode = "automatic"
        box.watches.kill_silently()
        (box.files / "b").rmdir()
        assert (await observer.news(), len(box.watches.open)) == ([], 1)
        box.watches.end()
        assert (await observer.news(), box.watches.open) == (["missed"], [])


@pytest.mark.parametrize("mode", ["off", "refused"])
async def test_a_watch_that_never_starts_covers_nothing(autojump_clock, mode):
    box = memory.Box(watches=mode)
    async with watching(box) as observer:
        assert (await observer.news(), box.watches.requests, box.watches.open) == ([], [TOP], [])
