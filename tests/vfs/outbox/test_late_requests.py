"""A call that was told that it failed never happens later, however late its request arrives."""

import contextlib
import errno
import os

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from sandboxmount.kit import ErrorKind, SandboxError
from sandboxmount.remote.errors import BadReply
from tests.harness.errnos import errno_of, raises_errno
from tests.harness.workspaces import wait_for_recovery
from tests.vfs.outbox.kinds import (
    BEFORE,
    KINDS,
)

UNEXPLAINED = SandboxError(ErrorKind.FAILED, "the provider does not say why")


async def arrive_late(workspace):
    """Every request so far reaches the sandbox now, a moment after its caller has heard how the call ended."""
    await trio.sleep(0.001)
    assert workspace.requests()
    for call in workspace.network.made("apply"):
        with contextlib.suppress(BadReply):
            call.arrive()


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
async def test_unexplained_errors_are_reported_only_once_the_request_has_expired(workspace, kind, autojump_clock):
    kind.set_up(workspace)
    async with workspace.mount() as drive:
        with workspace.network.failing("apply", error=UNEXPLAINED), raises_errno(errno.EIO):
            await kind.act(drive)
        assert drive.fs.status().link == "up"
        await arrive_late(workspace)
    assert kind.found(workspace) == BEFORE


async def test_three_unexplained_errors_and_a_late_first_request_make_one_append(workspace, autojump_clock):
    workspace.put("log", b"one ")
    async with workspace.mount() as drive:
        with workspace.network.failing("apply", error=UNEXPLAINED, times=3):
            await drive.append("log", b"two")
        await arrive_late(workspace)
        workspace.assert_nothing_left(drive)
    assert workspace.contents() == {"log": b"one two"}


async def test_a_call_that_an_outage_cuts_short_waits_for_its_request_to_expire(workspace, autojump_clock):
    """The first call's timeout declares the outage, while the second has time left."""
    async with workspace.mount(timeout=30) as drive:
        await drive.listdir()
        with workspace.box.down():
            async with trio.open_nursery() as callers:
                callers.start_soon(errno_of, drive.mkdir("first"))
                await trio.sleep(20)
                with raises_errno(errno.EHOSTDOWN):
                    await drive.mkdir("second")
            await arrive_late(workspace)
        await wait_for_recovery(drive)
        await drive.mkdir("third")
    assert (workspace.requests(), workspace.files.names()) == ([["first"], ["second"], ["third"]], ["third"])


async def test_close_waits_for_a_request_that_left_before_anyone_waited_for_it(workspace, autojump_clock):
    async with workspace.mount(timeout=30) as drive:
        handle = await drive.open("f", os.O_WRONLY | os.O_CREAT)
        await drive.write(handle, 0, b"ours")
        with workspace.box.down():
            async with trio.open_nursery() as callers:
                callers.start_soon(errno_of, drive.mkdir("first"))
                await trio.sleep(20)
                drive.fs.journal_open_files()
            await wait_all_tasks_blocked()
            with raises_errno(errno.EHOSTDOWN):
                await drive.close(handle)
            await arrive_late(workspace)
    assert (workspace.requests(), workspace.files.names()) == ([["first"], ["f"]], [])


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
async def test_a_first_request_that_arrives_after_the_unmount_finds_its_receipt(workspace, kind, autojump_clock):
    kind.set_up(workspace)
    async with workspace.mount() as drive:
        with workspace.network.failing("apply", times=1) as lost:
            await kind.act(drive)
            await drive.fs.sync()
    assert workspace.network.made("tidy")
    [(change, _), *_] = lost.calls[0].arguments[0]
    assert change.id in workspace.box.receipts


async def test_no_receipt_outlasts_the_mount_if_no_request_can_still_arrive(workspace, autojump_clock):
    async with workspace.mount() as drive:
        await drive.append("log", b"line")
        await trio.sleep(100)
        await drive.write_file("f", b"bytes")
    assert workspace.box.receipts == {}
