"""Fetches again, before anyone asks, what has just been used and has then gone stale."""

from contextlib import suppress
from itertools import islice, takewhile
from typing import NoReturn

import cachetools
import trio

from sandboxmount.remote import Remote, Signal, Stat, paths
from sandboxmount.vfs.cache.contents import SMALL_FILE, Contents, RemoteFile
from sandboxmount.vfs.cache.freshness import Freshness
from sandboxmount.vfs.cache.lister import Lister
from sandboxmount.vfs.cache.shared_fetch import error_of

_IN_USE_SECONDS = 30.0
_MOST_FILES_IN_USE = 16  # A program that opens more is going through a tree, and is not waiting for any one of them.
_GATHER_SECONDS = 0.005  # One save raises several events.
_AFTER_GRACE_SECONDS = 0.05
_PAUSE_SECONDS = 0.25
_MOST_DIRECTORIES = 256  # In one request.
_MOST_WAITING = 20_000


class Refetcher:
    """It acts only under a watch, where what it fetches stays fresh for long enough to be of use."""

    def __init__(
        self, remote: Remote, lister: Lister, contents: Contents, freshness: Freshness, nursery: trio.Nursery
    ) -> None:
        self._remote = remote
        self._nursery = nursery
        self._lister = lister
        self._contents = contents
        self._freshness = freshness
        self._opened = cachetools.TTLCache[bytes, Stat](_MOST_FILES_IN_USE, _IN_USE_SECONDS, trio.current_time)
        self._due: dict[bytes, float] = {}  # Directories that we have changed, soonest first.
        self._added = Signal()

    def note_small_open(self, file: RemoteFile) -> None:
        self._opened[file.path] = file.stat

    def on_event(self, path: bytes, *, is_ours: bool) -> None:
        """A file is fetched at most once for each time that it is opened."""
        if (directory := paths.parent(path)) in self._due:
            self.note_our_change(directory)
        if self._remote.profile.is_exact and not is_ours and path in self._opened:
            self._nursery.start_soon(self._fetch_file, RemoteFile(path, self._opened.pop(path)))

    def note_our_change(self, directory: bytes) -> None:
        """The events for our own changes might hide another's, so they too leave a listing stale after a moment."""
        self._due.pop(directory, None)
        if self._remote.profile.is_exact and len(self._due) < _MOST_WAITING and self._freshness.is_watched(directory):
            self._due[directory] = self._freshness.stale_from(grace=True) + _AFTER_GRACE_SECONDS
            self._added.notify()

    def note_removed(self, directory: bytes) -> None:
        self._due.pop(directory, None)

    async def run(self) -> NoReturn:
        while True:
            await self._added.until(lambda: self._due)
            await trio.sleep_until(max(next(iter(self._due.values())), trio.current_time() + _PAUSE_SECONDS))
            while due := self._take_due():
                with suppress(OSError):
                    done = await self._lister.renew(due)
                    self._due = dict.fromkeys((path for path in due if path not in done), 0.0) | self._due

    def _take_due(self) -> list[bytes]:
        now = trio.current_time()
        due = list(islice(takewhile(lambda path: self._due[path] <= now, self._due), _MOST_DIRECTORIES))
        for path in due:
            del self._due[path]
        return due

    async def _fetch_file(self, file: RemoteFile) -> None:
        """The reply has both the new stat and the new bytes, which would otherwise take a round trip each."""

        async def read() -> Stat:
            asked = trio.current_time()
            chunk = await self._remote.read(file.path, 0, SMALL_FILE, file.stat)
            self._contents.put(file.path, 0, chunk, asked, self._contents.key(file))
            return chunk.stat

        await trio.sleep(_GATHER_SECONDS)
        await error_of(self._lister.stat_by(file.path, read), file.path)
