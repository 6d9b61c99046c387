"""Every kind of change, interrupted at each step by a crash, a cut link or a lost reply."""

import errno
import os

import pytest
import trio

from tests.delivery.kinds import BEFORE, KINDS, expected, is_deferred, set_up_all, states
from tests.delivery.support import on, recovery, retry_all
from tests.harness.errnos import errno_of

ALL_DONE = expected(lambda kind: True)
# Every request by which a change can set out, and a failure that neither SDK retries by itself.
CARRIERS = {
    "daytona": (("POST /processes", "POST /processes/{pid}/stdin"), 0),
    "modal": (("TaskExecStart", "TaskExecStdinWrite"), "NOT_FOUND"),
}


def assert_nothing_left(spot, drive):
    status = drive.fs.status()
    assert (status.unsent_changes, status.conflicts, spot.unsent(), spot.spooled()) == (0, (), [], [])


@pytest.mark.parametrize(
    ("target", "step"),
    [
        ("daytona-writeback", "applied"),
        ("modal-direct-writeback", "applied"),
        ("local", "applied"),
        ("local-direct", "applied"),
        ("local-writeback", "staged"),
        ("daytona-direct", "staged"),
    ],
)
async def test_a_crash_with_a_change_on_its_way(spot, wire, step):
    async def crash(names, send):
        if step == "applied":
            await send()
        drive.crash()
        await trio.sleep_forever()

    set_up_all(spot)
    for kind in KINDS:
        async with spot.doomed() as drive:
            await drive.fs.sync()  # What the last crash left.
            assert_nothing_left(spot, drive)
            with wire.meddling(crash):
                await kind.act(drive)
                await trio.sleep_forever()
        assert kind.found(spot) == (kind.after if step == "applied" else BEFORE), kind.name
    async with spot.mount() as drive:
        await drive.fs.sync()
        assert_nothing_left(spot, drive)
    assert states(spot) == expected(lambda kind: step == "applied" or kind.has_bytes or is_deferred(kind, spot))


@on("modal-writeback", "daytona-direct-writeback")
async def test_a_crash_with_everything_still_queued(spot, wire):
    set_up_all(spot)
    async with spot.doomed() as drive:
        with wire.unanswered():
            for kind in KINDS:
                assert await errno_of(kind.act(drive)) == (0 if is_deferred(kind, spot) else errno.ETIMEDOUT)
    assert states(spot) == expected(lambda kind: False)
    async with spot.mount(write_back=False) as drive:
        await drive.fs.sync()
        assert_nothing_left(spot, drive)
    assert states(spot) == expected(lambda kind: is_deferred(kind, spot))


@on("local")
async def test_a_crash_before_close_leaves_the_file_alone(spot):
    spot.put("f", b"old")
    async with spot.doomed() as drive:
        await drive.write(await drive.open("f", os.O_WRONLY), 0, b"h")
    assert len(spot.spooled()) == 1
    async with spot.mount() as drive:
        await drive.fs.sync()
        assert_nothing_left(spot, drive)
    assert spot.contents() == {"f": b"old"}


@on("daytona", "modal-writeback", "modal-direct", "daytona-direct-writeback")
async def test_a_reply_that_the_provider_loses(spot):
    routes, status = CARRIERS[spot.box.provider]
    set_up_all(spot)
    async with spot.mount() as drive:
        for kind in KINDS:
            await kind.warm_up(drive)
            for route in routes:
                spot.box.control(fail={"route": route, "status": status, "after": True})
            await kind.act(drive)
            await drive.fs.sync()
            assert spot.box.control()["faults_pending"] < len(routes)
            spot.box.control(heal=True)
        assert_nothing_left(spot, drive)
    assert states(spot) == ALL_DONE


@on("modal", "daytona-writeback", "daytona-direct", "modal-direct-writeback")
async def test_replies_that_stay_lost(spot, wire):
    """The caller hears of failure, but cannot be told that nothing happened. Retrying must not repeat it."""
    set_up_all(spot)
    async with spot.mount() as drive:
        for kind in KINDS:
            with wire.unanswered(applied=True):
                assert await errno_of(kind.act(drive)) == (0 if is_deferred(kind, spot) else errno.ETIMEDOUT)
                assert await errno_of(drive.fs.sync()) == (errno.ETIMEDOUT if is_deferred(kind, spot) else 0)
            assert len(spot.unsent()) == (kind.has_bytes or is_deferred(kind, spot)), kind.name
            await retry_all(drive)
            assert sorted(await drive.listdir(kind.name)) == sorted(kind.after)
        assert_nothing_left(spot, drive)
    assert states(spot) == ALL_DONE


@on("daytona", "modal-writeback", "modal-direct", "daytona-direct-writeback")
async def test_connections_cut_with_requests_in_flight(spot):
    set_up_all(spot)
    async with spot.mount() as drive:
        for kind in KINDS:
            await kind.warm_up(drive)
        async with trio.open_nursery() as callers:
            with spot.box.link.down():
                for kind in KINDS:
                    callers.start_soon(kind.act, drive)
                await trio.sleep(0.2)
        await drive.fs.sync()
        assert_nothing_left(spot, drive)
    assert states(spot) == ALL_DONE


@on("modal", "daytona-writeback", "daytona-direct", "modal-direct-writeback")
async def test_an_outage_longer_than_the_timeout(spot):
    async def act(kind):
        told[kind.name] = await errno_of(kind.act(drive))

    told = {}
    set_up_all(spot)
    async with spot.mount(timeout=2) as drive:
        for kind in KINDS:
            await kind.warm_up(drive)
        with spot.box.link.down():
            async with trio.open_nursery() as callers:
                for kind in KINDS:
                    callers.start_soon(act, kind)
            assert drive.fs.status().link == "down"
        assert {name for name, code in told.items() if not code} == {k.name for k in KINDS if is_deferred(k, spot)}
        assert set(told.values()) <= {0, errno.ETIMEDOUT, errno.EHOSTDOWN}
        await recovery(drive)
        assert states(spot) == expected(lambda kind: is_deferred(kind, spot))
        await retry_all(drive)
        assert_nothing_left(spot, drive)
    assert states(spot) == expected(lambda kind: kind.has_bytes or is_deferred(kind, spot))
