"""A box's side of its watches, where a test decides which events arrive."""

import contextlib
import os

import trio

from sandboxmount.kit import ErrorKind, EventKind, SandboxError, WatchEvent
from sandboxmount.remote import Signal, paths

MODES = ("automatic", "muted", "off", "refused")


class Stream:
    """One open watch, as `kit.Sandbox.watch` hands it out."""

    def __init__(self, top, recursive, network):
        self.top, self.recursive = top, recursive
        self.is_dead = False
        self._network = network
        self._events = []
        self._error = None
        self._changed = Signal()
        self._on_event = self._on_end = None

    def pass_to(self, on_event, on_end):
        """For a reader in the sandbox, which hears at once."""
        self._on_event, self._on_end = on_event, on_end

    def reaches(self, path):
        return paths.within(path, self.top) if self.recursive else self.top in (path, paths.parent(path))

    def send(self, kind, path):
        if self.is_dead or self._network.is_down:
            return
        if self._on_event:
            self._on_event(kind, path)
        else:
            self._events.append(WatchEvent(kind, os.fsdecode(path)))
            self._changed.notify()

    def end(self, error):
        if self._on_end:
            self._on_end(error)
        self._error = error
        self._changed.notify()

    def __aiter__(self):
        return self

    async def __anext__(self):
        await self._changed.until(lambda: self._events or self._error)
        await trio.sleep(self._network.rtt / 2)
        events, self._events = self._events, []
        if not events:
            raise self._error
        return events


class WatchService:
    """`mode` may be changed at any time.

    "automatic": each change is sent at once. "muted": watches start, and their events wait in `withheld`.
    "off": a new watch never starts, and so is not asked for again. "refused": a new watch fails.
    """

    def __init__(self, mode, network):
        if mode not in MODES:
            raise ValueError(f"{mode!r} is none of {MODES}")
        self.mode = mode
        self.open = []
        self.script = None  # The last `WatchScript` that was started.
        self.requests = []  # The top of each watch that was asked for.
        self.withheld = []  # Pairs of a kind and a path.
        self._network = network

    def announce(self, kind, path):
        if self.mode != "muted":
            self.send(kind, path)
        elif any(stream.reaches(path) for stream in self.open):
            self.withheld.append((kind, path))

    def send(self, kind, path):
        """Send one event, true or not, whatever the mode."""
        for stream in self.open:
            if stream.reaches(bytes(path)):
                stream.send(kind, bytes(path))

    def deliver(self):
        """Send all that was withheld."""
        while self.withheld:
            self.send(*self.withheld.pop(0))

    def lose(self):
        """Drop what was withheld, and have each watch say that it lost events."""
        self.withheld.clear()
        for stream in self.open:
            stream.send(EventKind.LOST, stream.top)

    def kill_silently(self):
        """The watches that are open now stay open, and never send again."""
        for stream in self.open:
            stream.is_dead = True

    def end(self, kind=ErrorKind.UNREACHABLE):
        """Every open watch fails, and what was withheld is dropped."""
        self.withheld.clear()
        for stream in self.open:
            stream.end(SandboxError(kind, "the watch ended"))

    @contextlib.asynccontextmanager
    async def watch(self, top, recursive, check):
        """`check` raises if the sandbox would not watch `top`."""
        self.requests.append(top)
        if self.mode == "off":
            await trio.sleep_forever()
        await self._network.round_trip(check)
        if self.mode == "refused":
            raise SandboxError(ErrorKind.FAILED, "the sandbox has no watch to spare")
        self.open.append(stream := Stream(top, recursive, self._network))
        try:
            yield stream
        finally:
            self.open.remove(stream)
