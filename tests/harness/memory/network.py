"""The way to a box: it logs each call, and lets a test hold, lose or fail the calls that it chooses.

Every control is a `with` block that chooses calls by kind, a method of `Transport`, and then by file name.
`holding("apply", "f", "g")` holds the calls of `apply` that are about f or g, and `holding()` holds every call.
"""

import contextlib
import functools
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field

import trio

from sandboxmount.kit import ErrorKind, SandboxError
from sandboxmount.remote import Signal

KINDS = ("stat", "scan", "read", "read_after", "pack", "usage", "count_directories", "apply", "tidy")


@dataclass(eq=False)
class Call:
    kind: str
    paths: list[bytes]
    """What it is about. For `apply`, the path of each change."""
    arguments: tuple = field(repr=False)
    """As `Transport` has them, without callbacks and `expected`. `apply` has pairs of a change and its bytes."""
    arrive: Callable = field(repr=False)
    """Takes effect now and returns the reply. A test calls it to play a late or duplicated request."""

    @property
    def names(self):
        return [os.fsdecode(os.path.basename(path)) for path in self.paths]


class Rule:
    """What a control's block yields. `calls` holds the calls that it has caught."""

    def __init__(self, meddle, kind, names, times):
        if kind not in (None, *KINDS):
            raise ValueError(f"{kind!r} is none of {KINDS}")
        self.calls = []
        self.meddle = meddle
        self.released = trio.Event()
        self._kind, self._names, self._times = kind, set(names), times
        self._waiting = 0
        self._changed = Signal()

    def catches(self, call):
        is_chosen = self._kind in (None, call.kind) and (not self._names or self._names & set(call.names))
        return is_chosen and len(self.calls) < self._times and not self.released.is_set()

    def release(self):
        """Let the held calls go on, and catch no more. Leaving the block does this too."""
        self.released.set()

    async def reached(self, count=1):
        """Wait until `count` calls have come to where they are held or lost."""
        with trio.fail_after(3600):
            await self._changed.until(lambda: self._waiting >= count)

    async def wait(self, event):
        self._waiting += 1
        self._changed.notify()
        await event.wait()


class Network:
    def __init__(self, rtt):
        self.rtt = rtt
        self.calls = []
        self._rules = []
        self._outage = None  # An event that is set at its end.

    @property
    def is_down(self):
        return self._outage is not None

    def made(self, *kinds):
        """The calls of these kinds, oldest first. `calls.clear()` starts the count afresh."""
        return [call for call in self.calls if call.kind in kinds]

    @contextlib.contextmanager
    def meddling(self, meddle, kind=None, *names, times=math.inf):
        """`await meddle(call, send)` gives the reply to each chosen call, where `await send()` makes the call."""
        rule = Rule(meddle, kind, names, times)
        self._rules.append(rule)
        try:
            yield rule
        finally:
            self._rules.remove(rule)
            rule.release()

    @contextlib.contextmanager
    def holding(self, kind=None, *names, applied=False, times=math.inf):
        """Calls wait for the end of the block: before they take effect, or after it if `applied`."""

        async def hold(call, send):
            if not applied:
                await rule.wait(rule.released)
                return await send()
            try:
                return await send()
            finally:
                await rule.wait(rule.released)

        with self.meddling(hold, kind, *names, times=times) as rule:
            yield rule

    @contextlib.contextmanager
    def unanswered(self, kind=None, *names, applied=False, times=math.inf):
        """Calls meet silence until they time out, even after the block. They take effect only if `applied`."""

        async def swallow(call, send):
            if applied:
                with contextlib.suppress(OSError):
                    await send()
            await rule.wait(trio.Event())

        with self.meddling(swallow, kind, *names, times=times) as rule:
            yield rule

    def failing(self, kind=None, *names, error=None, applied=False, times=math.inf):
        """Calls raise `error` at once. The default is a cut connection, after which `Connection` tries again."""

        async def fail(call, send):
            await trio.lowlevel.checkpoint()
            if applied:
                with contextlib.suppress(OSError):
                    await send()
            raise error or _cut()

        return self.meddling(fail, kind, *names, times=times)

    @contextlib.contextmanager
    def outage(self):
        """Nothing gets through. What set out meanwhile fails at the end of the block."""
        outage = self._outage = trio.Event()
        try:
            yield
        finally:
            self._outage = None
            outage.set()

    async def carry(self, kind, about, arguments, take_effect):
        call = Call(kind, list(about), arguments, take_effect)
        return await self.intercept(call, functools.partial(self.round_trip, take_effect))

    async def intercept(self, call, send):
        """Log the call, and make it with `await send()` as far as the controls allow."""
        self.calls.append(call)
        for rule in self._rules:
            if rule.catches(call):
                rule.calls.append(call)
                send = functools.partial(rule.meddle, call, send)
        return await send()

    async def round_trip(self, take_effect):
        await self._cross()
        try:
            return take_effect()
        finally:
            await self._cross()

    async def _cross(self):
        await trio.sleep(self.rtt / 2)
        if self.is_down:
            await self._outage.wait()
            raise _cut()


def _cut():
    return SandboxError(ErrorKind.UNREACHABLE, "the connection was cut")
