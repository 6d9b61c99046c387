"""A stream of file changes, as `Sandbox.watch` hands it out."""

import threading
from collections.abc import Awaitable, Callable
from typing import Self

import trio

from sandboxmount.kit._bridge import Job
from sandboxmount.kit._caller import Caller
from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit._types import EventKind, WatchEvent
from sandboxmount.kit.providers.base import WatchSink
from sandboxmount.kit.providers.replies import path_within

_BUFFER_EVENTS = 10_000


class _Buffer:
    """Holds either events or a single LOST, which stands for everything until it is taken."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._lost = WatchEvent(EventKind.LOST, root)
        self._lock = threading.Lock()
        self.events: list[WatchEvent] = []
        self.confirmed = False
        self.job: Job[None] | None = None

    def started(self) -> None:
        self.confirmed = True
        self._notify()

    def changed(self, kind: EventKind, path: str) -> None:
        if (inside := path_within(self._root, path)) is None:
            self.lost()
            return
        event = WatchEvent(kind, inside)
        with self._lock:
            if self.events and self.events[-1] in (event, self._lost):
                return
            if len(self.events) < _BUFFER_EVENTS:
                self.events.append(event)
            else:
                self.events = [self._lost]
        self._notify()

    def lost(self) -> None:
        with self._lock:
            self.events = [self._lost]
        self._notify()

    def take(self) -> list[WatchEvent]:
        with self._lock:
            events, self.events = self.events, []
        return events

    def _notify(self) -> None:
        if self.job is not None:
            self.job.notify()


class Watch:
    def __init__(self, caller: Caller, path: str, follow: Callable[[WatchSink], Awaitable[None]]) -> None:
        self._caller = caller
        self._buffer = _Buffer(path)
        self._job = self._buffer.job = caller.bridge.start(lambda: follow(self._buffer))

    async def receive(self) -> list[WatchEvent]:
        """Every event that is ready, at least one. Raises once the stream has ended; it is not reopened."""
        with self._caller.operation("watch"):
            await trio.lowlevel.checkpoint()
            await self._job.until(lambda: self._buffer.events)
            if events := self._buffer.take():
                return events
            raise self._why_ended()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> list[WatchEvent]:
        return await self.receive()

    def _why_ended(self) -> SandboxError:
        try:
            self._job.result()
        except SandboxError as error:
            return error
        return SandboxError(ErrorKind.UNREACHABLE, "the watch ended")

    async def _started(self) -> None:
        await self._job.until(lambda: self._buffer.confirmed)
        if not self._buffer.confirmed:
            raise self._why_ended()

    async def _stop(self) -> None:
        await self._job.stop()
