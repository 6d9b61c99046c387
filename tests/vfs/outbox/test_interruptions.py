"""Every kind of change, interrupted at each step by a crash, a cut link or a lost reply."""

import errno
import os

import pytest
import trio

from tests.harness.errnos import errno_of
from tests.harness.waiting import until
from tests.harness.workspaces import in_every_mode, wait_for_recovery, with_write_back
from tests.vfs.outbox.kinds import (
    ALL_DONE,
    KINDS,
    crash_during,
    expected,
    is_deferred,
    set_up_all,
    states,
)


@in_every_mode
@pytest.mark.parametrize("applied", [False, True])
async def test_a_crash_with_a_change_on_its_way(workspace, applied, autojump_clock):
    set_up_all(workspace)
    for kind in KINDS:
        await crash_during(kind, workspace, applied)
    assert states(workspace) == expected(lambda kind: applied or kind.has_bytes or is_deferred(kind, workspace))


@with_write_back
async def test_a_crash_with_everything_still_queued(workspace, autojump_clock):
    set_up_all(workspace)
    async with workspace.crashing_mount() as drive:
        with workspace.network.unanswered("apply"):
            for kind in sorted(KINDS, key=lambda kind: is_deferred(kind, workspace)):
                assert await errno_of(kind.act(drive)) == (0 if is_deferred(kind, workspace) else errno.ETIMEDOUT)
                await until(lambda: drive.fs.status().link == "up")
    assert states(workspace) == expected(lambda kind: False)
    async with workspace.mount(write_back=False) as drive:
        await drive.fs.sync()
        workspace.assert_nothing_left(drive)
    assert states(workspace) == expected(lambda kind: is_deferred(kind, workspace))


async def test_a_crash_before_close_leaves_the_file_alone(workspace, autojump_clock):
    workspace.put("f", b"old")
    async with workspace.crashing_mount() as drive:
        await drive.write(await drive.open("f", os.O_WRONLY), 0, b"h")
    assert len(workspace.spooled()) == 1
    async with workspace.mount() as drive:
        await drive.fs.sync()
        workspace.assert_nothing_left(drive)
    assert workspace.contents() == {"f": b"old"}


@in_every_mode
@pytest.mark.parametrize("applied", [False, True])
async def test_a_request_whose_connection_is_cut_is_sent_again(workspace, applied, autojump_clock):
    set_up_all(workspace)
    async with workspace.mount() as drive:
        for kind in KINDS:
            with workspace.network.failing("apply", applied=applied, times=1) as cut:
                await kind.act(drive)
                await drive.fs.sync()
            assert len(cut.calls) == 1
        workspace.assert_nothing_left(drive)
    assert states(workspace) == ALL_DONE


@in_every_mode
async def test_replies_that_stay_lost(workspace, autojump_clock):
    """The caller hears of failure, but cannot be told that nothing happened. Retrying must not repeat it."""
    set_up_all(workspace)
    async with workspace.mount() as drive:
        for kind in KINDS:
            with workspace.network.unanswered("apply", applied=True):
                assert await errno_of(kind.act(drive)) == (0 if is_deferred(kind, workspace) else errno.ETIMEDOUT)
                assert await errno_of(drive.fs.sync()) == (errno.ETIMEDOUT if is_deferred(kind, workspace) else 0)
            assert len(workspace.unsent()) == (kind.has_bytes or is_deferred(kind, workspace)), kind.name
            await wait_for_recovery(drive)
            await workspace.retry_all(drive)
            assert sorted(await drive.listdir(kind.name)) == sorted(kind.after)
        workspace.assert_nothing_left(drive)
    assert states(workspace) == ALL_DONE


@in_every_mode
async def test_an_outage_longer_than_the_timeout(workspace, autojump_clock):
    async def act(kind):
        told[kind.name] = await errno_of(kind.act(drive))

    told = {}
    set_up_all(workspace)
    async with workspace.mount() as drive:
        for kind in KINDS:
            await kind.warm_up(drive)
        with workspace.box.down():
            async with trio.open_nursery() as callers:
                for kind in KINDS:
                    callers.start_soon(act, kind)
            assert drive.fs.status().link == "down"
        assert {name for name, code in told.items() if not code} == {k.name for k in KINDS if is_deferred(k, workspace)}
        assert set(told.values()) <= {0, errno.ETIMEDOUT, errno.EHOSTDOWN}
        await wait_for_recovery(drive)
        assert states(workspace) == expected(lambda kind: is_deferred(kind, workspace))
        await workspace.retry_all(drive)
        workspace.assert_nothing_left(drive)
    assert states(workspace) == expected(lambda kind: kind.has_bytes or is_deferred(kind, workspace))
