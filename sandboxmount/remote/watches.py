"""The provider's watches on the trees that are in use, within a budget, for a sandbox that cannot run our own."""

import logging
import math
import os
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import NoReturn, Protocol

import cachetools
import trio

from sandboxmount import kit
from sandboxmount.remote import paths
from sandboxmount.remote.concurrency import Signal, background, backoff
from sandboxmount.remote.connection import ConnectionState
from sandboxmount.remote.handle import SandboxHandle
from sandboxmount.remote.model import Stat
from sandboxmount.remote.patience import Wait
from sandboxmount.remote.remote import Remote

log = logging.getLogger(__name__)

_MOST_WATCHES = 8
_MOST_DIRECTORIES = 4_096  # Under one watch. Each takes up an inotify watch that the sandbox's programs may need.
_MOST_WANTED = 64
_UNUSED = 60.0  # A watch that has served nothing for this long gives way to another.
_LIFE = 300.0  # A watch can die in silence, so none is kept for ever.
_LIFE_IN_SANDBOX = _LIFE + 30  # One that we could not end must not keep the sandbox running.
_STEADY = 30.0  # After this long, a failure is forgotten.
_RECOUNT_AFTER = 2_000  # New entries, any of which may be a directory.
_LONGEST_TURN = 0.05  # Of processor time, on one batch of events. The rest of the batch counts as lost.
_PAUSE_AFTER_LOSS = 0.25
_ABOUT_THE_PATH = (kit.ErrorKind.NOT_FOUND, kit.ErrorKind.NOT_A_DIRECTORY, kit.ErrorKind.PERMISSION_DENIED)


class Observer(Protocol):
    def on_event(self, path: bytes, is_about_name: bool) -> None: ...

    def on_names_changed_in(self, directory: bytes) -> None: ...

    def on_events_lost(self, top: bytes) -> None: ...

    def on_watch_started(self, top: bytes) -> None: ...

    def on_watch_ended(self, top: bytes) -> None:
        """We ended it ourselves. One that fails has lost events instead."""


class Checker(Protocol):
    """Holds the listings that `script_watches` vouches for. Each call is about one directory, and none below it."""

    def needs(self, directory: bytes) -> bool: ...

    def on_watched(self, directory: bytes, digest: str) -> None:
        """Events tell of what has happened since it had this digest."""

    def on_swept(self, directory: bytes, digest: str, asked: float, *, has_missed: bool) -> None:
        """It had this digest at some time after `asked`. With `has_missed`, events were lost before that."""

    def on_changed(self, directory: bytes) -> None:
        """Any of its entries may have changed, or may change, with no event."""

    async def renew_root(self, fetch: Callable[[], Awaitable[Stat]]) -> None: ...


@dataclass(eq=False)
class _Watch:
    top: bytes
    recursive: bool
    since: float = math.inf  # It reports every change made after this.
    opened_at: float = field(default_factory=trio.current_time)
    used_at: float = field(default_factory=trio.current_time)
    created: int = 0
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)

    def reaches(self, directory: bytes) -> bool:
        return paths.within(directory, self.top) if self.recursive else directory == self.top


class Watches:
    """A watch that ends is not reopened until its directories are wanted again, which their expiry soon causes."""

    def __init__(self, sandbox: SandboxHandle, remote: Remote) -> None:
        self._sandbox = sandbox
        self._remote = remote
        self._connection = remote.connection
        self._watches: list[_Watch] = []
        self._wanted: dict[bytes, None] = {}
        self._too_wide = cachetools.TTLCache[bytes, None](1_000, _LIFE, trio.current_time)
        self._refused = cachetools.TTLCache[bytes, None](1_000, _STEADY, trio.current_time)
        self._asked = Signal()
        self._pauses = backoff(0.25, 60.0)
        self._failed_at = self._not_before = -math.inf

    @property
    def is_live(self) -> bool:
        return any(watch.since <= trio.current_time() for watch in self._watches)

    def covers(self, directory: bytes, since: float) -> bool:
        """Whether we hear of every change made in the directory after that time."""
        for watch in self._watches:
            if watch.since <= since and watch.reaches(directory):
                watch.used_at = trio.current_time()
                return not paths.is_pseudo(directory)
        return False

    def reaches(self, directory: bytes) -> bool:
        """Whether a listing made now would be watched."""
        return self.covers(directory, trio.current_time())

    def on_listed(self, directory: bytes, asked: float) -> None:
        """A listing has arrived, even one that nobody wanted yet."""

    def want(self, directory: bytes) -> None:
        if not (self._is_reached(directory) or paths.is_pseudo(directory)) and len(self._wanted) < _MOST_WANTED:
            self._wanted[directory] = None
            self._asked.notify()

    async def run(self, observer: Observer, checker: Checker) -> NoReturn:
        async with trio.open_nursery() as nursery:
            while True:
                await self._asked.until(lambda: self._wanted)
                await trio.sleep_until(self._not_before)
                directory = next(iter(self._wanted))
                try:
                    if watch := await self._choose(directory):
                        self._watches.append(watch)
                        nursery.start_soon(self._keep, watch, observer)
                except OSError as error:
                    log.debug("cannot watch %s: %s", os.fsdecode(directory), error)
                del self._wanted[directory]
        raise AssertionError

    def _is_reached(self, directory: bytes) -> bool:
        return any(watch.reaches(directory) for watch in self._watches)

    async def _choose(self, directory: bytes) -> _Watch | None:
        """The widest watch that covers the directory."""
        if self._connection.is_asleep or self._is_reached(directory) or not self._make_room():
            return None
        root = self._remote.profile.root
        for top in [*reversed(list(paths.ancestors(directory))), directory]:
            if paths.within(top, root) and top != b"/" and self._may_watch(top) and await self._fits(top):
                return _Watch(top, recursive=True)
        if not self._may_watch(directory):
            return None
        await self._remote.stat(directory)  # Unlike a watch, a call makes sure that it wakes no stopped sandbox.
        return _Watch(directory, recursive=False)

    def _may_watch(self, top: bytes) -> bool:
        """The providers take paths as UTF-8."""
        return top not in self._refused and top.decode(errors="ignore").encode() == top

    async def _fits(self, top: bytes) -> bool:
        """Whether one watch can cover the whole tree."""
        if top in self._too_wide:
            return False
        most = min(_MOST_DIRECTORIES, self._sandbox.traits.watch_limit or _MOST_DIRECTORIES)
        if await self._remote.count_directories(top, most) < most:
            return True
        self._too_wide[top] = None
        return False

    def _make_room(self) -> bool:
        if len(self._watches) < _MOST_WATCHES:
            return True
        idlest = min(self._watches, key=lambda watch: watch.used_at)
        if trio.current_time() - idlest.used_at < _UNUSED or idlest.scope.cancel_called:
            return False
        idlest.scope.cancel()
        return True

    async def _keep(self, watch: _Watch, observer: Observer) -> None:
        try:
            with watch.scope:
                async with background() as nursery:
                    nursery.start_soon(self._end_when_unwanted, watch)
                    await self._follow(watch, observer, nursery)
        except kit.SandboxError as error:
            log.debug("the watch on %s ended: %s", os.fsdecode(watch.top), error)
            self._connection.suspect_stopped()
            if error.kind in _ABOUT_THE_PATH:
                self._refused[watch.top] = None
            else:
                self._back_off(watch.opened_at)
        except Exception:
            log.exception("the watch on %s failed", os.fsdecode(watch.top))
            self._back_off(watch.opened_at)
        finally:
            self._watches.remove(watch)
        if watch.since < math.inf:
            (observer.on_watch_ended if watch.scope.cancel_called else observer.on_events_lost)(watch.top)

    def _back_off(self, opened_at: float) -> None:
        """One cut connection ends every watch, and counts as one failure."""
        now = trio.current_time()
        if opened_at > self._failed_at:
            if now - self._not_before > _STEADY:
                self._pauses = backoff(0.25, 60.0)
            self._failed_at, self._not_before = now, now + next(self._pauses)

    async def _follow(self, watch: _Watch, observer: Observer, nursery: trio.Nursery) -> None:
        top = os.fsdecode(watch.top)
        async with self._sandbox.watch(top, recursive=watch.recursive, lifetime=_LIFE_IN_SANDBOX) as stream:
            nursery.start_soon(self._trust, watch, observer)
            async for events in stream:
                self._connection.heard()  # A call can be stuck behind a flood of these, and that is no outage.
                # One event can cost a walk of all that is cached, and the sandbox chooses how many it sends.
                # Resting for as long as we worked leaves the loop half free, while Kit's buffer absorbs the rest.
                started, pause = time.thread_time(), 0.0
                for event in dict.fromkeys(events):
                    if event.kind is kit.EventKind.LOST or time.thread_time() - started > _LONGEST_TURN:
                        observer.on_events_lost(watch.top)
                        watch.created += _RECOUNT_AFTER
                        pause = _PAUSE_AFTER_LOSS
                        break
                    self._take(watch, event, observer)
                await trio.sleep(max(pause, time.thread_time() - started))

    def _take(self, watch: _Watch, event: kit.WatchEvent, observer: Observer) -> None:
        path = os.fsencode(event.path)
        if paths.may_be_mangled(path):
            observer.on_events_lost(paths.parent(path.partition(paths.REPLACEMENT_CHARACTER)[0] + b"?"))
            return
        observer.on_event(path, event.kind is not kit.EventKind.MODIFIED)
        if event.kind is kit.EventKind.CREATED:
            watch.created += 1
        elif event.kind is not kit.EventKind.MODIFIED:
            for other in self._watches:
                if paths.within(other.top, path):
                    other.scope.cancel()  # It would stay with the directory that has gone.

    async def _trust(self, watch: _Watch, observer: Observer) -> None:
        if not self._sandbox.traits.watch_confirms_start:
            await trio.sleep(self._connection.patience.seconds(Wait.WATCH_START))
        watch.since = trio.current_time()
        log.debug("watching %s", os.fsdecode(watch.top))
        observer.on_watch_started(watch.top)
        for other in self._watches:
            if other is not watch and watch.recursive and watch.reaches(other.top):
                other.scope.cancel()

    async def _end_when_unwanted(self, watch: _Watch) -> None:
        connection, end = self._connection, trio.current_time() + _LIFE
        while connection.state is ConnectionState.UP and not connection.is_asleep and trio.current_time() < end:
            with trio.move_on_at(min(connection.sleeps_at, end, trio.current_time() + _STEADY / 6)):
                await connection.until(lambda: connection.state is not ConnectionState.UP)
            if watch.recursive and watch.created >= _RECOUNT_AFTER and not connection.is_asleep:
                watch.created = 0
                if not await self._still_fits(watch.top):
                    break
        watch.scope.cancel()

    async def _still_fits(self, top: bytes) -> bool:
        try:
            return await self._fits(top)
        except OSError:
            return False
