"""Our end of the script that watches directories. `script.protocol` describes the frames."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

import trio

from sandboxmount import bundle, kit
from sandboxmount.remote import paths
from sandboxmount.remote.batched import replies, script
from sandboxmount.remote.batched.script import frames, protocol
from sandboxmount.remote.batched.worker import Exited, Head
from sandboxmount.remote.connection import Connection, ConnectionState
from sandboxmount.remote.errors import BadReply
from sandboxmount.remote.model import Entries, Stat

_LARGEST_REPORT = 8 << 20
_LARGEST_NUMBER = 2**63
_DIGEST_LENGTH = len(protocol.digest([]))
_GOODBYE_SECONDS = 1.0


class CannotWatch(BadReply):
    """The sandbox's Python has no inotify."""


class Report(NamedTuple):
    events: list[tuple[int, bytes, bool]]
    touched: list[tuple[int, bytes]]
    changed: list[int]
    ended: list[int]
    refused: list[int]
    digests: list[tuple[int, str]]
    has_overflowed: bool
    has_swept: bool
    stats: list[Stat | None]  # The answer to "stat", if it has one.


def digest_of(entries: Entries) -> str:
    """What the script reports for a directory with these entries."""
    return protocol.digest([(name, stat[:-1]) for name, stat in entries.items()])


class Watcher:
    def __init__(self, process: kit.Process, connection: Connection) -> None:
        self._process = process
        self._connection = connection
        self._decoder = frames.Decoder(_LARGEST_REPORT, 0)
        self._serial = 0
        self._complaint = b""

    async def send(self, request: Head) -> None:
        await self._connection.wait_until_safe_to_send()
        await self._process.send(frames.encode(request))

    async def receive(self) -> Report:
        try:
            while (frame := self._decoder.take()) is None:
                await self._listen()
        except frames.FrameError as error:
            raise BadReply(f"the script sent {error}") from error
        replies.require(frame[0].get("serial") == self._serial, "a report missing")
        self._serial += 1
        self._connection.heard()  # A call can be stuck behind a flood of these, and that is no outage.
        return parse_report(frame[0])

    async def _listen(self) -> None:
        output = await self._process.receive()
        if output is None:
            code = await self._process.wait()
            raise CannotWatch("no inotify") if code == protocol.EXIT_CANNOT_WATCH else Exited(code, self._complaint)
        if output.stream == "stderr":
            self._complaint = (self._complaint + output.data)[-1024:]
        else:
            self._decoder.feed(output.data)


@asynccontextmanager
async def start_watcher(
    sandbox: kit.Sandbox, connection: Connection, skip: Collection[bytes]
) -> AsyncIterator[Watcher]:
    """Leaving ends the script. If it cannot be told, it ends by itself after `protocol.WATCHER_PATIENCE`."""
    await connection.wait_until_safe_to_send()
    command = [*bundle.command(script), protocol.WATCH, *(name.hex() for name in skip)]
    async with sandbox.spawn(command, timeout=connection.timeout) as process:
        try:
            yield Watcher(process, connection)
        finally:
            if connection.state is ConnectionState.UP:
                with trio.CancelScope(deadline=trio.current_time() + _GOODBYE_SECONDS, shield=True):
                    await _say_goodbye(process, connection)


async def _say_goodbye(process: kit.Process, connection: Connection) -> None:
    await connection.wait_until_safe_to_send()
    with suppress(kit.SandboxError):
        await process.close_stdin()


def parse_report(head: Head) -> Report:
    def numbers(key: str) -> list[int]:
        return [replies.number(each, _LARGEST_NUMBER) for each in head.get(key, ())]

    with replies.parsing():
        events = [(int(number), name.encode("latin-1"), bool(flag)) for number, name, flag in head.get("events", ())]
        replies.require(all(paths.is_name(name) or not name for _, name, _ in events), "a malformed name")
        touched = [(int(number), name.encode("latin-1")) for number, name in head.get("touched", ())]
        replies.require(all(paths.is_name(name) for _, name in touched), "a malformed name")
        digests = [(int(number), digest[:_DIGEST_LENGTH]) for number, digest in head.get("digests", ())]
        replies.require(all(isinstance(digest, str) for _, digest in digests), "a malformed digest")
        stats = [replies.stat(head) if head["stat"] else None] if "stat" in head else []
        flags = "overflowed" in head, "swept" in head
        return Report(events, touched, numbers("changed"), numbers("ended"), numbers("refused"), digests, *flags, stats)
