"""Watches each directory that we have listed, from a script of ours in the sandbox.

The script starts to watch a directory after it was listed, and then reports its digest. If the listing has another,
something was missed in between, and it expires. From then on events tell of most changes. For the rest, each heartbeat
has the script sweep: it stats all that it watches, and reports the digests that are new. A listing that still matches
is as good as one made at that moment.
"""

import errno
import itertools
import logging
import math
import time
from collections.abc import Collection, Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass
from typing import NoReturn

import cachetools
import trio

from sandboxmount import kit
from sandboxmount.remote import paths
from sandboxmount.remote.batched.watcher import CannotWatch, Report, Watcher, start_watcher
from sandboxmount.remote.concurrency import Signal, background
from sandboxmount.remote.connection import ConnectionState
from sandboxmount.remote.errors import BadReply, os_error
from sandboxmount.remote.handle import SandboxHandle
from sandboxmount.remote.model import Stat
from sandboxmount.remote.remote import Remote
from sandboxmount.remote.watches import Checker, Observer, Watches

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 15.0  # With the longest sweep and a slow reply, well within a watched listing's life.

_LONGEST_SILENCE = 25.0  # With no answer to a heartbeat. By then every listing that it would renew has expired.
_SHORTEST_PAUSE = 0.5  # Between sweeps, however often events are lost.
_GATHER_SECONDS = 0.02
_MOST_IN_A_REQUEST = 4_096
_REFUSED_SECONDS = 30.0
_LONGEST_TURN = 0.01  # Of processor time.


def watches_for(sandbox: SandboxHandle, remote: Remote, skip: Collection[bytes] = ()) -> Watches:
    """`skip` has the names of directories that the mount does not show."""
    return ScriptWatches(sandbox, remote, skip) if remote.profile.name == "batched" else Watches(sandbox, remote)


@dataclass(eq=False, slots=True)
class _Directory:
    number: int
    path: bytes
    since: float  # We hear of every change made after this: by an event, or from the first digest.
    has_begun: bool = False
    digest: str = ""  # As last reported.
    awaits_digest: bool = True


class _Pace:
    """The sandbox chooses how much work its reports are. Resting for as long as we worked leaves the loop half free."""

    def __init__(self) -> None:
        self._started = time.thread_time()

    async def rest_if_due(self) -> None:
        if time.thread_time() - self._started > _LONGEST_TURN:
            await self.rest()

    async def rest(self) -> None:
        await trio.sleep(time.thread_time() - self._started)
        self._started = time.thread_time()


class _Session:
    """One run of the script."""

    def __init__(self, root: bytes) -> None:
        self.directories: dict[bytes, _Directory] = {}
        self.refused = cachetools.TTLCache[bytes, None](10_000, _REFUSED_SECONDS, trio.current_time)
        self.has_answered = False
        self.root = root
        self._numbers = itertools.count(1)
        self._numbered: dict[int, _Directory] = {}
        self._to_watch: dict[int, _Directory] = {}
        self._to_release: set[int] = set()
        self._stats: list[Stat | None] = []
        self._sweep_asked: float | None = None
        self._last_sweep_asked = trio.current_time()
        self._missed_at = -math.inf  # When we last heard that events were lost.
        self._changed = Signal()

    def watch(self, path: bytes, listed_at: float) -> None:
        """A listing that is older than the watch on its directory needs a digest to vouch for it."""
        if not (directory := self.directories.get(path)):
            if path in self.refused:
                return
            directory = _Directory(next(self._numbers), path, listed_at)
            self.directories[path] = self._numbered[directory.number] = directory
        elif directory.awaits_digest or (listed_at >= directory.since and listed_at > self._missed_at):
            return
        directory.awaits_digest = True
        self._to_watch[directory.number] = directory
        self._changed.notify()

    async def run(self, watcher: Watcher, observer: Observer, checker: Checker) -> NoReturn:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._send_requests, watcher)
            nursery.start_soon(self._beat, watcher, checker)
            await self._take_reports(watcher, observer, checker)

    async def _send_requests(self, watcher: Watcher) -> NoReturn:
        while True:
            await self._changed.until(lambda: self._to_watch or self._to_release)
            await trio.sleep(_GATHER_SECONDS)
            batch = [self._to_watch.pop(each) for each in list(itertools.islice(self._to_watch, _MOST_IN_A_REQUEST))]
            released, self._to_release = list(self._to_release), set()
            new = [(each.number, each.path.decode("latin-1")) for each in batch if not each.has_begun]
            old = [each.number for each in batch if each.has_begun]
            await watcher.send({"release": released, "watch": new, "check": old})

    async def _beat(self, watcher: Watcher, checker: Checker) -> NoReturn:
        async def stat_root() -> Stat:
            self._stats.clear()
            self._sweep_asked = trio.current_time()
            await watcher.send({"stat": self.root.decode("latin-1"), "sweep": True})
            await self._changed.until(lambda: self._stats)
            if self._stats[0] is None:
                raise os_error(errno.ENOENT)
            return self._stats[0]

        began = trio.current_time()
        while True:
            with trio.move_on_at(began + HEARTBEAT_SECONDS):
                await self._changed.until(lambda: self._missed_at >= self._last_sweep_asked)
            began = trio.current_time()
            with trio.move_on_after(_LONGEST_SILENCE) as waiting:
                await checker.renew_root(stat_root)
                await self._changed.until(lambda: self._sweep_asked is None)
            if waiting.cancelled_caught:
                raise BadReply("a heartbeat got no answer")
            await trio.sleep(_SHORTEST_PAUSE)

    async def _take_reports(self, watcher: Watcher, observer: Observer, checker: Checker) -> NoReturn:
        while True:
            report, pace = await watcher.receive(), _Pace()
            self.has_answered = True
            await self._take_changes(report, observer, checker, pace)
            await self._take_digests(report, checker, pace)
            self._stats = report.stats or self._stats
            if report.has_swept and self._sweep_asked is not None:
                await self._finish_sweep(self._sweep_asked, checker, pace)
                self._last_sweep_asked, self._sweep_asked = self._sweep_asked, None
            self._changed.notify()
            await pace.rest()

    async def _take_changes(self, report: Report, observer: Observer, checker: Checker, pace: _Pace) -> None:
        numbered = self._numbered
        events = [(numbered[number].path, name, flag) for number, name, flag in report.events if number in numbered]
        changed = [numbered[number] for number in (*report.changed, *report.refused) if number in numbered]
        changed += [
            numbered[number] for number in report.ended if number in numbered and not numbered[number].has_begun
        ]
        self.refused.update((numbered[number].path, None) for number in report.refused if number in numbered)
        # They go first, so that what is listed during a rest below gets a new watch.
        for number in (*report.refused, *report.ended):
            if number in numbered:
                self._forget(numbered[number])
        if report.has_overflowed:
            self._missed_at = trio.current_time()
            observer.on_event(self.root, False)
        for path, name, is_about_name in events:
            observer.on_event(paths.join(path, name) if name else path, is_about_name)
            await pace.rest_if_due()
        for number, name in report.touched:
            if number in numbered:
                observer.on_names_changed_in(paths.join(numbered[number].path, name))
            await pace.rest_if_due()
        for directory in changed:
            checker.on_changed(directory.path)
            await pace.rest_if_due()

    async def _take_digests(self, report: Report, checker: Checker, pace: _Pace) -> None:
        for number, digest in report.digests:
            if directory := self._numbered.get(number):
                directory.digest = digest
                if directory.awaits_digest:
                    directory.since = directory.since if directory.has_begun else trio.current_time()
                    directory.has_begun, directory.awaits_digest = True, False
                    checker.on_watched(directory.path, digest)
            await pace.rest_if_due()

    async def _finish_sweep(self, asked: float, checker: Checker, pace: _Pace) -> None:
        has_missed = self._missed_at >= self._last_sweep_asked
        for directory in list(self.directories.values()):
            if directory.awaits_digest:
                continue
            if directory.path == self.root or checker.needs(directory.path):
                checker.on_swept(directory.path, directory.digest, asked, has_missed=has_missed)
            else:
                self._forget(directory)
                self._to_release.add(directory.number)
                checker.on_changed(directory.path)
            await pace.rest_if_due()

    def _forget(self, directory: _Directory) -> None:
        del self.directories[directory.path], self._numbered[directory.number]
        self._to_watch.pop(directory.number, None)


class ScriptWatches(Watches):
    """If the sandbox's Python has no inotify, the provider's watches take over."""

    def __init__(self, sandbox: SandboxHandle, remote: Remote, skip: Collection[bytes]) -> None:
        super().__init__(sandbox, remote)
        self._skip = skip
        self._session: _Session | None = None
        self._is_unable = False

    @property
    def is_live(self) -> bool:
        if not self._session:
            return super().is_live
        return any(directory.has_begun for directory in self._session.directories.values())

    def covers(self, directory: bytes, since: float) -> bool:
        if not self._session:
            return super().covers(directory, since)
        watched = self._session.directories.get(directory)
        return watched is not None and watched.since <= since and self._session.has_answered

    def reaches(self, directory: bytes) -> bool:
        if not self._session:
            return super().reaches(directory)
        return self._session.has_answered and not (directory in self._session.refused or paths.is_pseudo(directory))

    def want(self, directory: bytes) -> None:
        if self._is_unable:
            super().want(directory)
        elif not (self._session or self._connection.is_asleep or paths.is_pseudo(directory)):
            self._session = _Session(self._remote.profile.root)
            self._session.watch(self._remote.profile.root, math.inf)
            self._asked.notify()

    def on_listed(self, directory: bytes, asked: float) -> None:
        if not (self._is_unable or paths.is_pseudo(directory)):
            self.want(directory)
            if self._session:
                self._session.watch(directory, asked)

    async def run(self, observer: Observer, checker: Checker) -> NoReturn:
        while True:
            await self._asked.until(lambda: self._session)
            session = self._session
            assert session
            await self._keep_session(session, observer, checker)
            if self._is_unable:
                break
        for directory in session.directories:
            self.want(directory)
        await super().run(observer, checker)

    async def _keep_session(self, session: _Session, observer: Observer, checker: Checker) -> None:
        # The cache is told before the script, since that takes a round trip.
        async with AsyncExitStack() as script:
            unwanted, opened_at = trio.CancelScope(), max(trio.current_time(), self._not_before)
            with self._logging_failure(), unwanted:
                async with background() as nursery:
                    nursery.start_soon(self._cancel_when_unwanted, unwanted)
                    await trio.sleep_until(opened_at)
                    starting = start_watcher(self._sandbox.clone(), self._connection, self._skip)
                    await session.run(await script.enter_async_context(starting), observer, checker)
            self._session = None
            if not (unwanted.cancel_called or self._is_unable):
                self._back_off(opened_at)
            if session.has_answered:
                (observer.on_watch_ended if unwanted.cancel_called else observer.on_events_lost)(session.root)

    @contextmanager
    def _logging_failure(self) -> Iterator[None]:
        try:
            yield
        except* CannotWatch:
            self._is_unable = True
        except* (kit.SandboxError, BadReply) as errors:
            log.debug("the watch ended: %s", errors.exceptions[0])
            self._connection.suspect_stopped()
        except* Exception:
            log.exception("the watch failed")

    async def _cancel_when_unwanted(self, running: trio.CancelScope) -> None:
        connection = self._connection
        while connection.state is ConnectionState.UP and not connection.is_asleep:
            with trio.move_on_at(connection.sleeps_at):
                await connection.until(lambda: connection.state is not ConnectionState.UP)
        running.cancel()
