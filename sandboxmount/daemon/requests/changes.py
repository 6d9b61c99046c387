"""Sends the changes below a directory to a `changes` command."""

import os
from datetime import UTC, datetime
from typing import NoReturn

import trio

from sandboxmount import vfs
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.control.protocol import Message
from sandboxmount.daemon.requests.channel import Channel
from sandboxmount.history.ignore import Ignores
from sandboxmount.remote import NoAnswer, background


async def report_changes(
    fs: vfs.SandboxFilesystem, top: bytes, channel: Channel, until: trio.Event, *, skip_ignored: bool
) -> None:
    try:
        following = await fs.follow_subtree(top)
    except NoAnswer:
        raise
    except OSError as error:
        raise Failure(f"cannot follow {os.fsdecode(top)} in the sandbox: {error.strerror}", ExitCode.USAGE) from error
    with following as follower:
        async with background() as nursery:
            nursery.start_soon(_report, follower, top, channel, Ignores(fs.sources) if skip_ignored else None)
            await until.wait()


async def _report(follower: vfs.SubtreeFollower, top: bytes, channel: Channel, ignores: Ignores | None) -> NoReturn:
    """A client that reads slowly holds this up, and the changes that it has not had merge meanwhile."""
    is_ready = False
    while True:
        events = await follower.receive()
        for gap in follower.take_gaps():
            await channel.send({"warning": gap})
        if not is_ready and (is_ready := follower.is_ready):
            await channel.send({"ready": True})
        if ignores:
            events = await ignores.without_ignored(events)
        if events:
            await channel.send({"changes": [_encode(event, top) for event in events]})


def _encode(event: vfs.FileEvent, top: bytes) -> Message:
    """The keys are public: `changes --json` prints them."""
    time = datetime.now(UTC).isoformat(timespec="milliseconds")
    change = {"time": time, "kind": event.kind.value, "path": os.fsdecode(os.path.relpath(event.path, top))}
    if event.old_path:
        change["old_path"] = os.fsdecode(os.path.relpath(event.old_path, top))
    return change
