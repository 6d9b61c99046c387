"""Fetches again, before anyone asks, what has just been used and has then gone stale."""

from contextlib import suppress
from typing import NoReturn

import cachetools
import trio

from sandboxmount.remote import NoAnswer, Remote, Signal, Stat, paths
from sandboxmount.vfs.cache.contents import SMALL_FILE, Contents, RemoteFile
from sandboxmount.vfs.cache.freshness import ECHO_SECONDS, Freshness
from sandboxmount.vfs.cache.lister import Lister
from sandboxmount.vfs.cache.shared_fetch import error_of

_IN_USE_SECONDS = 30.0
_MOST_FILES_IN_USE = 16  # A program that opens more is going through a tree, and is not waiting for any one of them.
_GATHER_SECONDS = 0.005  # One save raises several events.
_PAUSE_SECONDS = 0.25
_WATCH_START_SECONDS = 2.0
_MOST_DIRECTORIES = 256  # In one request.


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
        # When each was opened, oldest first. A TTLCache would make every open a tenth slower.
        self._opened: dict[bytes, tuple[float, RemoteFile]] = {}
        # When to list each directory that we have changed.
        self._small: dict[bytes, float] = {}
        self._large: dict[bytes, float] = {}
        self._unwatched = cachetools.TTLCache[bytes, None](_MOST_DIRECTORIES, _WATCH_START_SECONDS, trio.current_time)
        self._added = Signal()

    def note_small_open(self, file: RemoteFile) -> None:
        self._opened.pop(file.path, None)
        self._opened[file.path] = trio.current_time(), file
        if len(self._opened) > _MOST_FILES_IN_USE:
            del self._opened[next(iter(self._opened))]

    def on_event(self, path: bytes, *, is_ours: bool) -> None:
        """A file is fetched at most once for each time that it is opened."""
        if is_ours:
            self.note_our_change(paths.parent(path))
        elif self._remote.profile.abilities.packs_reads and path in self._opened:
            opened_at, file = self._opened.pop(path)
            if trio.current_time() - opened_at < _IN_USE_SECONDS and not self._contents.is_final(file):
                self._nursery.start_soon(self._fetch_file, file)

    def note_our_change(self, directory: bytes) -> None:
        """The events for our own changes might hide another's, so they too leave a listing stale after a moment.

        A small directory is listed again before that moment has passed. A large one waits until we leave it alone.
        """
        if not self._remote.profile.abilities.packs_reads:
            return
        if not self._freshness.is_watched(directory):
            self._unwatched.setdefault(directory, None)
        elif self._lister.is_cheap_to_list(directory):
            self._small.setdefault(directory, trio.current_time() + ECHO_SECONDS)
        else:
            self._large[directory] = self._freshness.stale_from(grace=True)
        self._added.notify()

    def on_watch_started(self) -> None:
        """The first change in a tree often comes just before its watch has started."""
        for directory in list(self._unwatched):
            self.note_our_change(directory)

    def note_removed(self, directory: bytes) -> None:
        self._small.pop(directory, None)
        self._large.pop(directory, None)

    async def run(self) -> NoReturn:
        while True:
            await self._added.until(lambda: self._small or self._large)
            await trio.sleep(_PAUSE_SECONDS)
            await self._renew(self._small, even_if_fresh=True)
            await self._renew(self._large, even_if_fresh=False)

    async def _renew(self, due_at: dict[bytes, float], *, even_if_fresh: bool) -> None:
        now = trio.current_time()
        due = [path for path, at in due_at.items() if at <= now]
        for path in due:
            del due_at[path]
        with suppress(NoAnswer):
            while due:
                batch = due[:_MOST_DIRECTORIES]
                done = await self._lister.renew(batch, even_if_fresh=even_if_fresh)
                # The first fails if we have moved it, or a directory above it. Those near it have probably moved too.
                due[: len(batch)] = [] if done.get(batch[0]) else [path for path in batch if path not in done]

    async def _fetch_file(self, file: RemoteFile) -> None:
        """The reply has both the new stat and the new bytes, which would otherwise take a round trip each."""

        async def read() -> Stat:
            asked = trio.current_time()
            chunk = await self._remote.read(file.path, 0, SMALL_FILE, file.stat)
            self._contents.put(file.path, 0, chunk, asked, self._contents.key(file))
            return chunk.stat

        await trio.sleep(_GATHER_SECONDS)
        await error_of(self._lister.stat_by(file.path, read), file.path)
