"""Lists directories in use again before they expire, so that work after a short pause need not wait."""

from contextlib import suppress
from typing import NoReturn

import cachetools
import trio

from sandboxmount.remote import Change, Entries, NoAnswer, Op, Outcome, Remote, paths
from sandboxmount.vfs.cache import ECHO_SECONDS, Cache
from sandboxmount.vfs.feed.refresher import Refresher

_LOOK_SECONDS = 3.0  # Between looks for listings that are about to expire.
_WATCH_START_SECONDS = 2.0


class Renewals(Refresher):
    """It acts only under a watch, where a listing stays fresh for long enough to be of use."""

    _gather_seconds = 0.0
    _pause_seconds = 0.25

    def __init__(self, remote: Remote, cache: Cache) -> None:
        super().__init__(remote, cache)
        self._forced: dict[bytes, float] = {}  # Those to list although they are fresh, and since when.
        self._unwatched = cachetools.TTLCache[bytes, None](self._most, _WATCH_START_SECONDS, trio.current_time)

    def on_hint(self, path: bytes, is_about_name: bool) -> None:
        if self._cache.listings.did_we_just_change(path):
            self._note_our_change(paths.parent(path))

    def on_expired(self, top: bytes, *, lost_hints: bool = False) -> None:
        """A watch may have started, and the first change in a tree often comes just before that."""
        for directory in list(self._unwatched):
            self._note_our_change(directory)

    def on_delivered(self, change: Change, outcome: Outcome) -> None:
        for path in change.paths if change.op is not Op.COPY else ():
            self._note_our_change(paths.parent(path))
        if change.op is Op.MKDIR:
            self._note_our_change(change.path, is_new=True)
        elif change.op is Op.RMDIR:
            self.cancel(change.path)

    def renew(self, directory: bytes) -> None:
        self._forced[directory] = trio.current_time()
        self.list_soon(directory)

    async def run(self) -> NoReturn:
        while True:
            due, has_failed = await self.until_due(), True
            started, found = trio.current_time(), dict[bytes, Entries | OSError]()
            with suppress(NoAnswer):
                found = await self.relist(due, self._forced)
                has_failed = any(isinstance(each, OSError) for each in found.values())
            if has_failed:  # Nobody waits for the rest. If we have moved one, those near it have probably moved too.
                self._urgent.clear()
                self.cancel(*(path for path, at in self._timed.items() if at <= started))
            self._forced = {
                path: since
                for path, since in self._forced.items()
                if (path in self._urgent or path in self._timed) and (path not in found or since > started)
            }

    async def look_ahead(self) -> NoReturn:
        while True:
            await trio.sleep(_LOOK_SECONDS)
            if not self._remote.connection.is_asleep:  # A sleeping mount has no watches.
                before = trio.current_time() + 2 * _LOOK_SECONDS
                for directory in self._cache.walks.expiring_in_use(self._remote.profile.root, before)[: self._most]:
                    self.renew(directory)

    def _note_our_change(self, directory: bytes, *, is_new: bool = False) -> None:
        """The events for our own changes might hide another's, so they too leave a listing stale after a moment.

        A small directory is listed again before that moment has passed. A large one waits until we leave it alone.
        """
        if not self._remote.profile.abilities.packs_reads:
            return
        if not self._cache.freshness.is_watched(directory):
            self._unwatched.setdefault(directory, None)
        elif directory in self._forced and directory in self._timed:
            pass  # Its time is set by the first of our changes.
        elif is_new or self._cache.names.is_cheap_to_list(directory):
            self._forced[directory] = trio.current_time()
            self.list_at(directory, trio.current_time() + ECHO_SECONDS)
        else:
            self.list_at(directory, self._cache.freshness.stale_from(grace=True))
