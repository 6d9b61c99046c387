"""Pins trees, and decides when they are looked at again."""

import errno
import logging
import math
from collections.abc import Collection
from typing import NoReturn

import trio

from sandboxmount.remote import Change, ConnectionState, NoAnswer, Op, Outcome, Remote, paths
from sandboxmount.vfs.cache import Cache
from sandboxmount.vfs.feed import Refresher
from sandboxmount.vfs.pins.holding import Holding, PinProgress
from sandboxmount.vfs.pins.survey import Group, Survey
from sandboxmount.vfs.staleness import Staleness
from sandboxmount.vfs.store import Pins, Store

log = logging.getLogger(__name__)

_PINNED_SHARE = 3 / 4  # Of the cache, for all sources together.
_TRIES = 3  # For files that change while they are being pinned.
_EVERYTHING = b""  # When this is due, every pinned directory is listed.
_POLL_SECONDS = 30.0
_REST_PER_SECOND_OF_POLLING = 20
_RECHECK_SECONDS = 600.0  # A file that was fetched again, after damage for one, has lost its mark.


class Pinner(Refresher):
    """Hints name the directories to list again. All of them are also polled, since hints can be lost or lacking.

    A mount with pins stays awake as one that a program watches does: a change in a pinned tree counts as use.
    """

    _gather_seconds = 1.0

    def __init__(self, remote: Remote, cache: Cache, store: Store, staleness: Staleness) -> None:
        super().__init__(remote, cache)
        self._staleness = staleness
        self._store = store
        self._tops = store.load_pins().paths
        self._groups: dict[bytes, Group] = {}
        self._listing_seconds = 0.0  # How long the last survey took.
        self._turn = trio.Lock()
        self._has_warned = False

    async def pin(self, top: bytes, progress: PinProgress) -> None:
        """Raises OSError, having pinned nothing. PinsTooLarge comes before any file is fetched."""
        self._cache.exclusion.require_followable(top)
        async with self._turn:
            for _ in range(_TRIES):
                await self._update(progress, adding=top)
                groups = _groups_within(self._groups, [top])
                if all(group.held_at is not None for group in groups):
                    break
                await trio.sleep(self._gather_seconds)
        files = [file for group in groups for file in group.files]
        progress.files, progress.size = len(files), sum(group.size for group in groups)
        uncached = (file.path for file in files if not self._cache.contents.has_range(file, 0, file.stat.size))
        failed = dict.fromkeys(uncached, OSError(errno.EAGAIN, "it keeps changing, or the local disk is full"))
        progress.failed = failed | {path: error for path, error in progress.failed.items() if paths.within(path, top)}
        self._woken.notify()

    def unpin(self, top: bytes) -> list[bytes]:
        """Returns the pins at and below the path, which are no more. Raises OSError."""
        pins = self._store.load_pins()
        removed = [path for path in pins.paths if paths.within(path, top)]
        if removed:
            self._tops = tuple(path for path in pins.paths if path not in removed)
            if all(path in self._groups for path in self._tops):
                rest = _groups_within(self._groups, self._tops)
                self._save(self._tops, sum(group.size for group in rest))
            else:  # The next pass finds what the others need.
                self._store.save_pins(Pins(self._tops, pins.size))
            self.list_at(_EVERYTHING, -math.inf)
        return removed

    def pinned_above(self, path: bytes) -> bytes | None:
        return next((top for top in self._store.load_pins().paths if paths.within(path, top)), None)

    def on_hint(self, path: bytes, is_about_name: bool) -> None:
        """These wait for the next pass. Only the directories that a pass has reached are urgent."""
        if any(paths.within(path, top) or paths.within(top, path) for top in self._tops):
            below = (each for each in self._groups if paths.within(each, path)) if path in self._groups else ()
            for directory in (paths.parent(path), *below):
                self.list_at(directory, -math.inf)

    def on_delivered(self, change: Change, outcome: Outcome) -> None:
        """What leaves a pin loses its mark. If it comes back before the next pass, no listing shows that."""
        for path in change.paths if change.op is Op.RENAME else ():
            holds_groups = path in self._groups or any(paths.within(top, path) for top in self._tops)
            below = [each for each in self._groups if paths.within(each, path)] if holds_groups else []
            for directory in (paths.parent(path), *below):
                if group := self._groups.get(directory):
                    group.held_at = None
                    self.list_at(directory, -math.inf)

    async def run(self) -> NoReturn:
        connection = self._remote.connection
        while True:
            self._groups = {}
            await self._woken.until(lambda: self._tops)
            self.list_at(_EVERYTHING, -math.inf)
            with self._staleness.following(self):
                while self._tops:
                    due = await self.until_due()
                    await connection.until(lambda: connection.state is ConnectionState.UP and not connection.is_asleep)
                    async with self._turn:
                        await self._keep_current(set(due))

    async def _keep_current(self, due: set[bytes]) -> None:
        self.cancel(*due)
        try:
            await self._update(PinProgress(), only=None if _EVERYTHING in due else due)
        except NoAnswer:
            self.list_at(_EVERYTHING, trio.current_time())
            return
        except OSError as error:
            if not self._has_warned:
                log.warning("pinned files are not being kept current: %s", error.strerror)
            self._has_warned = True
        else:
            self._has_warned = False
        if _EVERYTHING in due:
            rest = max(_POLL_SECONDS, _REST_PER_SECOND_OF_POLLING * self._listing_seconds)
            self.list_at(_EVERYTHING, trio.current_time() + rest)

    async def _update(
        self, progress: PinProgress, *, adding: bytes | None = None, only: Collection[bytes] | None = None
    ) -> None:
        """List, fetch what is new, and keep it from eviction. `adding` is pinned only once it has been fetched."""
        self._tops = before = self._store.load_pins().paths  # Another process may have changed them.
        tops, started = (*before, adding) if adding and adding not in before else before, trio.current_time()
        room = max(0, int(self._store.limit * _PINNED_SHARE) - self._store.pinned_elsewhere())
        survey = Survey(self, self._cache, self._remote.profile.root, self._groups, room)
        try:
            await survey.run(tops, only)
        finally:
            self._urgent.clear()
        self._listing_seconds = trio.current_time() - started
        if adding in survey.unlistable:
            raise survey.unlistable[adding]
        progress.failed |= survey.unlistable
        if any(self._groups.get(path) is not group for path, group in survey.groups.items()):
            self._remote.connection.note_use()
        asked_for = _groups_within(survey.groups, [adding]) if adding else []
        due = list(dict.fromkeys([*filter(_needs_check, survey.groups.values()), *asked_for]))
        holding = Holding(self._cache, self._store, progress)
        await holding.fetch(due)
        self._tops = self._store.load_pins().paths
        if self._tops == before:
            self._save(tops, survey.size)
            self._groups = survey.groups
            await holding.pin(due)
        elif adding:
            raise OSError(errno.EAGAIN, "the cache was cleared or unpinned meanwhile")

    def _save(self, tops: tuple[bytes, ...], size: int) -> None:
        if (pins := Pins(tops, size)) != self._store.load_pins():
            self._store.save_pins(pins)
        self._tops = tops


def _groups_within(groups: dict[bytes, Group], tops: Collection[bytes]) -> list[Group]:
    return [group for path, group in groups.items() if any(paths.within(path, top) for top in tops)]


def _needs_check(group: Group) -> bool:
    return group.held_at is None or trio.current_time() - group.held_at > _RECHECK_SECONDS
