"""Fetches a small file's neighbours along with it, in one pack, once several are being opened."""

import bisect
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice

import trio

from sandboxmount.remote import Chunk, Remote, Signal, outliving_caller, paths
from sandboxmount.vfs.cache.contents import SMALL_FILE, Contents, RemoteFile
from sandboxmount.vfs.cache.listings import Listings
from sandboxmount.vfs.cache.prefetch_listings import ListingPrefetcher
from sandboxmount.vfs.cache.shared_fetch import error_of

_PAUSE = 2.0  # Opens more seconds apart than this are not evidence of each other.
_BYTES_PER_OPEN = 128 << 10
_MOST_BYTES = 4 << 20
_MOST_FILES = 1_000
_SINGLE_FILES_PER_OPEN = 8  # On the Direct remote, each file of a pack is a call.
_MOST_SINGLE_FILES = 64
_MOST_VISITS = 5_000
_MOST_PACKS = 4


class FilePrefetcher:
    def __init__(
        self, remote: Remote, listings: Listings, walks: ListingPrefetcher, contents: Contents, nursery: trio.Nursery
    ) -> None:
        self._remote = remote
        self._listings = listings
        self._walks = walks
        self._contents = contents
        self._nursery = nursery
        self._opens: deque[tuple[float, bytes]] = deque(maxlen=_MOST_BYTES // _BYTES_PER_OPEN)
        self._on_their_way: set[bytes] = set()
        self._packs = 0
        self._arrived = Signal()

    def note_open(self, path: bytes) -> None:
        now = trio.current_time()
        if self._opens and now - self._opens[-1][0] > _PAUSE:
            self._opens.clear()
        self._opens.append((now, path))

    async def fetch_with_neighbours(self, file: RemoteFile) -> None:
        if file.path not in self._on_their_way and self._packs < _MOST_PACKS and (files := self._plan(file)):
            self._on_their_way.update(each.path for each in files)
            self._packs += 1
            self._nursery.start_soon(self._run, files, True)
        await self._arrived.until(lambda: file.path not in self._on_their_way)

    async def fetch(self, files: list[RemoteFile]) -> None:
        """Any of them may stay uncached."""
        self._on_their_way.update(each.path for each in files)
        self._packs += 1
        await outliving_caller(partial(self._run, files, False), self._nursery)

    def _plan(self, first: RemoteFile) -> list[RemoteFile]:
        directory = paths.parent(first.path)
        others = {other for _, other in self._opens if other != first.path}
        # For each recent open nearby, the directory that holds both files. One in the same directory counts twice.
        shared = [top for other in others if (top := paths.common_ancestor(directory, other)) != b"/"]
        shared += [directory for other in others if paths.parent(other) == directory]
        if not shared:
            return []
        top = min(self._walks.top_of_walk(directory), *shared, key=len)
        budget = min(_BYTES_PER_OPEN * (len(shared) + 1), _MOST_BYTES, self._contents.limit // 4)
        most = _MOST_FILES
        if not self._remote.profile.abilities.packs_reads:
            most = min(_SINGLE_FILES_PER_OPEN * len(shared), _MOST_SINGLE_FILES)
        files = [first]
        for file in islice(self._around(first.path, top), _MOST_VISITS):
            if file.stat.is_file and 0 < file.stat.size <= SMALL_FILE and self._is_wanted(file):
                budget -= file.stat.size
                if budget < 0 or len(files) == most:
                    break
                files.append(file)
        return files if len(files) > 1 else []

    def _is_wanted(self, file: RemoteFile) -> bool:
        if file.path in self._on_their_way or paths.is_pseudo(file.path):
            return False
        return self._contents.is_worth_fetching(file)

    def _around(self, path: bytes, top: bytes) -> Iterator[RemoteFile]:
        """Listed entries in the order that a walk from here would meet them, then those that it would have met."""
        levels = []
        while path != top:
            path, name = paths.split(path)
            if listing := self._listings.get(path):
                levels.append((path, listing.names, name))
        onward = (self._below(at, islice(names, bisect.bisect_right(names, name), None)) for at, names, name in levels)
        back = (self._below(at, islice(names, bisect.bisect_left(names, name))) for at, names, name in levels)
        # Programs that order a directory by inode number may need what is behind as soon as what is ahead.
        return chain.from_iterable(chain.from_iterable(zip(onward, back, strict=True)))

    def _below(self, directory: bytes, names: Iterator[bytes]) -> Iterator[RemoteFile]:
        stack = [(directory, names)]
        while stack:
            directory, names = stack[-1]
            listing, name = self._listings.get(directory), next(names, None)
            if listing is None or name is None:
                stack.pop()
            elif stat := listing.entries.get(name):
                path = paths.join(directory, name)
                yield RemoteFile(path, stat)
                if stat.is_directory and (inner := self._listings.get(path)):
                    stack.append((path, iter(inner.names)))

    async def _run(self, files: list[RemoteFile], is_guess: bool) -> None:
        asked = trio.current_time()
        awaited = {file.path: self._contents.key(file) for file in files}

        def found(path: bytes, chunk: Chunk) -> None:
            if key := awaited.pop(path, None):  # A pack that is tried again brings some files twice.
                self._contents.put(path, 0, chunk, asked, key, is_guess=is_guess)
                self._on_their_way.discard(path)
                self._arrived.notify()

        await error_of(self._remote.pack(files, found), files[0].path)
        self._packs -= 1
        self._on_their_way.difference_update(awaited)
        self._arrived.notify()
