"""Fetches a small file again, before anyone asks, if it has just been used and has then changed."""

import trio

from sandboxmount.remote import Remote, Stat
from sandboxmount.vfs.cache.contents import SMALL_FILE, Contents, RemoteFile
from sandboxmount.vfs.cache.lister import Lister
from sandboxmount.vfs.cache.shared_fetch import error_of

_IN_USE_SECONDS = 30.0
_MOST_FILES_IN_USE = 16  # A program that opens more is going through a tree, and is not waiting for any one of them.
_GATHER_SECONDS = 0.005  # One save raises several events.


class Refetcher:
    def __init__(self, remote: Remote, lister: Lister, contents: Contents, nursery: trio.Nursery) -> None:
        self._remote = remote
        self._nursery = nursery
        self._lister = lister
        self._contents = contents
        # When each was opened, oldest first. A TTLCache would make every open a tenth slower.
        self._opened: dict[bytes, tuple[float, RemoteFile]] = {}

    def note_small_open(self, file: RemoteFile) -> None:
        self._opened.pop(file.path, None)
        self._opened[file.path] = trio.current_time(), file
        if len(self._opened) > _MOST_FILES_IN_USE:
            del self._opened[next(iter(self._opened))]

    def on_event(self, path: bytes) -> None:
        """For a change that is not ours. A file is fetched at most once for each time that it is opened."""
        if self._remote.profile.abilities.packs_reads and path in self._opened:
            opened_at, file = self._opened.pop(path)
            if trio.current_time() - opened_at < _IN_USE_SECONDS and not self._contents.is_final(file):
                self._nursery.start_soon(self._fetch_file, file)

    async def _fetch_file(self, file: RemoteFile) -> None:
        """The reply has both the new stat and the new bytes, which would otherwise take a round trip each."""

        async def read() -> Stat:
            asked = trio.current_time()
            chunk = await self._remote.read(file.path, 0, SMALL_FILE, file.stat)
            self._contents.put(file.path, 0, chunk, asked, self._contents.key(file))
            return chunk.stat

        await trio.sleep(_GATHER_SECONDS)
        await error_of(self._lister.stat_by(file.path, read), file.path)
