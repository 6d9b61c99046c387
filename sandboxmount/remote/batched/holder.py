"""Our end of the process that holds locks. It runs under Kit's relay, and so outlasts a cut link."""

import itertools
import json
import logging
import math

import trio

from sandboxmount import bundle, kit
from sandboxmount.remote.batched import replies, requests, script
from sandboxmount.remote.batched.script.protocol import HOLD_LOCKS
from sandboxmount.remote.batched.worker import Head
from sandboxmount.remote.concurrency import Signal, background
from sandboxmount.remote.connection import Connection
from sandboxmount.remote.errors import BadReply, file_errno, os_error
from sandboxmount.remote.locks import LAST_BYTE, Grant, Lock, LockMode, LockRequest
from sandboxmount.remote.pool import Pool

log = logging.getLogger(__name__)

_LINGER_SECONDS = 4.0  # One lock is often followed by another, and starting a holder takes several round trips.
_GATHER_SECONDS = 0.02  # One write is on its way at a time, so a release that went at once would delay the next lock.
_AWAKE_SECONDS = 0.5
_LONGEST_LINE = 1 << 20


class Asked:
    def __init__(self, number: int, names: int) -> None:
        self.number = number
        self._names = names
        self._reply: Head | Exception | None = None
        self._changed = Signal()

    @property
    def is_waiting(self) -> bool:
        return isinstance(self._reply, dict) and "waiting" in self._reply

    def settle(self, reply: Head | Exception) -> None:
        self._reply = reply
        self._changed.notify()

    async def answered(self) -> None:
        await self._changed.until(lambda: self._reply)
        if isinstance(self._reply, Exception):
            raise self._reply

    async def grant(self) -> Grant:
        reply = await self._last_reply()
        with replies.parsing():
            stat, *names = (each and replies.stat({"stat": each}) for each in (reply["stat"], *reply["names"]))
            replies.require(len(names) == self._names and (not stat or stat.is_file), "other stats than were asked for")
            return Grant(stat or None, [each or None for each in names])

    async def found(self) -> Lock | None:
        reply = await self._last_reply()
        with replies.parsing():
            if reply["found"] is None:
                return None
            mode, start, end = (replies.number(each, LAST_BYTE) for each in reply["found"])
            replies.require(mode and start <= end, "an impossible lock")
            return Lock(0, LockMode(mode), start, end)

    async def _last_reply(self) -> Head:
        await self._changed.until(lambda: self._reply and not self.is_waiting)
        if not isinstance(self._reply, dict):
            raise BadReply("the holder of locks was lost") from self._reply
        if "errno" in self._reply:
            raise os_error(file_errno(self._reply["errno"]))
        return self._reply


class Holder:
    def __init__(self, connection: Connection) -> None:
        self.is_lost = False
        self.fences: set[str] = set()
        self._connection = connection
        self._numbers = itertools.count(1)
        self._asked: dict[int, Asked] = {}
        self._unsent = bytearray()
        self._has_unsent = Signal()
        self._is_awaited = False

    def take(self, request: LockRequest) -> Asked:
        asked = self._ask(requests.locks("take", request), len(request.names))
        self.hurry()
        return asked

    def find(self, request: LockRequest) -> Asked:
        asked = self._ask(requests.locks("find", request))
        self.hurry()
        return asked

    def lower(self, request: LockRequest, *, cancels: int, is_last: bool, has_written: bool) -> Asked:
        self._asked.pop(cancels, None)
        more = {"cancels": cancels, "is_last": is_last, "has_written": has_written}
        return self._ask(requests.locks("lower", request) | more)

    def close(self, fence: str) -> Asked:
        self.fences.discard(fence)
        return self._ask({"call": "close", "file": fence})

    def hurry(self) -> None:
        self._is_awaited = bool(self._unsent)
        self._has_unsent.notify()

    async def run(self, sandbox: kit.Sandbox) -> None:
        failure: Exception = BadReply("the holder of locks has ended")
        try:
            command = [*bundle.command(script), HOLD_LOCKS]
            spawning = sandbox.spawn(command, resume_within=self._connection.timeout, timeout=0)
            async with spawning as process, background() as nursery:
                nursery.start_soon(self._send, process)
                nursery.start_soon(self._end_when_unused, nursery.cancel_scope)
                await self._receive(process)
        except (kit.SandboxError, BadReply) as error:
            log.debug("the holder of locks failed: %s", error)
            failure = error
        finally:
            self.is_lost = True
            for asked in self._asked.values():
                asked.settle(failure)
        if self.fences:
            log.warning("this mount's locks in the sandbox were lost: %s", failure)

    def _ask(self, head: Head, names: int = 0) -> Asked:
        asked = Asked(next(self._numbers), names)
        if self.is_lost:
            asked.settle(BadReply("the holder of locks was lost"))
        else:
            self._asked[asked.number] = asked
            self._unsent += json.dumps(head | {"id": asked.number}).encode() + b"\n"
            self._has_unsent.notify()
        return asked

    async def _send(self, process: kit.Process) -> None:
        try:
            while True:
                await self._has_unsent.until(lambda: self._unsent)
                with trio.move_on_after(_GATHER_SECONDS):
                    await self._has_unsent.until(lambda: self._is_awaited)
                lines, self._unsent, self._is_awaited = bytes(self._unsent), bytearray(), False
                await process.send(lines)
        except kit.SandboxError:
            return  # Its output ends too, and says why.

    async def _receive(self, process: kit.Process) -> None:
        unread = b""
        async for stream, data in process:
            if stream == "stderr":
                log.debug("the holder of locks says %.300r", data)
                continue
            *lines, unread = (unread + data).split(b"\n")
            replies.require(len(unread) <= _LONGEST_LINE, "too long a line")
            for line in lines:
                self._take_reply(line)

    def _take_reply(self, line: bytes) -> None:
        if not line.startswith(b'{"id": '):  # A wrapper around python3 may print something first.
            return
        with replies.parsing():
            reply = json.loads(line)
            if asked := self._asked.get(reply["id"]):
                self._connection.heard()
                asked.settle(reply)
                if not asked.is_waiting:
                    del self._asked[asked.number]

    async def _end_when_unused(self, running: trio.CancelScope) -> None:
        ends_at = math.inf
        while self.fences or trio.current_time() < ends_at:
            if self.fences:
                self._connection.note_use()
            ends_at = math.inf if self.fences else min(ends_at, trio.current_time() + _LINGER_SECONDS)
            await trio.sleep(_AWAKE_SECONDS)
        self.is_lost = True
        running.cancel()


class Holders:
    def __init__(self, pool: Pool, nursery: trio.Nursery) -> None:
        self._pool = pool
        self._nursery = nursery
        self._holder: Holder | None = None

    def for_file(self, fence: str, connection: Connection) -> Holder:
        if self._holder is None or self._holder.is_lost:
            self._holder = Holder(connection)
            self._nursery.start_soon(self._holder.run, self._pool.new_handle())
        self._holder.fences.add(fence)
        return self._holder
