"""Locks on the sandbox's files, which a process of ours holds there."""

import errno
import secrets
from collections.abc import Sequence
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple, Protocol

import trio

from sandboxmount.remote.connection import Connection
from sandboxmount.remote.errors import BadReply, NoAnswer
from sandboxmount.remote.model import Stat

LAST_BYTE = 2**63 - 1  # Where a lock ends that reaches to the end of the file, however far that moves.


class LockMode(IntEnum):
    UNLOCKED = 0
    SHARED = 1
    EXCLUSIVE = 2


class Lock(NamedTuple):
    """One from `flock`, or else from `fcntl`. The two kinds never conflict."""

    owner: int  # The kernel's number for a process or an open file. An owner's locks do not conflict with each other.
    mode: LockMode
    start: int = 0
    end: int = LAST_BYTE  # Inclusive.
    is_flock: bool = False
    pid: int = 0  # Of the process that holds it, if that is on this machine.


class LockRequest(NamedTuple):
    """All of its locks have one owner and kind."""

    fence: str
    locks: Sequence[Lock] = ()
    path: bytes = b""
    stat: Stat | None = None  # Says which file is meant. If None, whichever has the path.
    shared: Sequence[Lock] = ()  # What the owner has already.
    names: Sequence[bytes] = ()  # Paths to look at once the locks are held.
    wait: bool = False


class Grant(NamedTuple):
    stat: Stat | None  # None if the file has been removed, so that there was nothing to lock.
    names: list[Stat | None]


class Asked(Protocol):
    """A request that is on its way. It raises OSError for a refusal, and BadReply if the holder is lost."""

    number: int

    async def answered(self) -> None:
        """An answer may be that the holder is waiting for the lock."""

    async def grant(self) -> Grant: ...

    async def found(self) -> Lock | None: ...


class Holder(Protocol):
    """One process in the sandbox. Requests take effect in the order in which they are made."""

    is_lost: bool

    def take(self, request: LockRequest) -> Asked: ...

    def find(self, request: LockRequest) -> Asked: ...

    def lower(self, request: LockRequest, *, cancels: int, is_last: bool, has_written: bool) -> Asked: ...

    def close(self, fence: str) -> Asked: ...

    def hurry(self) -> None:
        """Send the `lower` and `close` requests so far, which would otherwise wait a moment for company."""


class Holders(Protocol):
    def for_file(self, fence: str, connection: Connection) -> Holder:
        """The one that is running, or a new one. It runs until `close` has been called for each of its fences."""


class LockedFile:
    """One file's locks in the sandbox, from the first request until `close`. Its calls raise only OSError."""

    def __init__(self, holders: Holders, connection: Connection) -> None:
        self.fence = secrets.token_hex(10)
        self._holders = holders
        self.connection = connection
        self._holder: Holder | None = None
        self._was_granted = self._is_closed = False
        self._last: Asked | None = None

    @property
    def is_lost(self) -> bool:
        return self._is_closed or (self._was_granted and self._holder is not None and self._holder.is_lost)

    async def find(self, request: LockRequest) -> Lock | None:
        async def attempt() -> Lock | None:
            return await self._running().find(request).found()

        return await self.connection.call(attempt)

    async def take(self, request: LockRequest, asked: list[int]) -> Grant:
        """If this fails, part of it may be held or awaited. To undo that, pass what it adds to `asked` to `lower`."""

        async def attempt() -> Asked:
            sent = self._running().take(request)
            asked.append(sent.number)
            await sent.answered()
            return sent

        try:
            grant = await (await self.connection.call(attempt)).grant()
        except BadReply as error:
            raise NoAnswer(errno.EIO, str(error)) from error
        self._was_granted = True
        return grant

    def lower(self, locks: Sequence[Lock], *, is_last: bool, cancels: int = 0, has_written: bool = False) -> None:
        """Give ranges of one owner's modes that are no higher than now. With `is_last`, it has and awaits no others."""
        if self._holder:
            request = LockRequest(self.fence, locks)
            self._last = self._holder.lower(request, cancels=cancels, is_last=is_last, has_written=has_written)

    def close(self) -> None:
        self._is_closed = True
        if self._holder:
            self._holder.close(self.fence)

    def hurry(self) -> None:
        if self._holder:
            self._holder.hurry()

    async def wait_lowered(self) -> None:
        """Until the sandbox has heard, or cannot be reached. It then lets go when it can."""
        with suppress(OSError, BadReply), trio.move_on_after(self.connection.timeout):
            if (last := self._last) and not self.is_lost:
                await self.connection.call(last.answered)

    def _running(self) -> Holder:
        if self.is_lost:
            raise NoAnswer(errno.EIO, "the process that held its locks in the sandbox was lost")
        if self._holder is None or self._holder.is_lost:
            self._holder = self._holders.for_file(self.fence, self.connection)
        return self._holder
