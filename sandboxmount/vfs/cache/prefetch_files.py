"""Fetches a small file's neighbours along with it, in one pack, once several are being opened."""

import bisect
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice, pairwise
from typing import NamedTuple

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
_FEWEST_OPENS_TO_GO_ON = 16
_SHARE_TO_GO_ON = 8  # The next pack is asked for once this part of the last has been opened.


class _Allowance(NamedTuple):
    """What the recent opens justify fetching."""

    top: bytes
    size: int
    files: int


class _FullPack:
    """One that had no room for all the files nearby."""

    def __init__(self, files: list[RemoteFile]) -> None:
        self.last = files[-1].path
        self._unopened = {file.path for file in files}
        self._unopened_when_due = len(files) - max(len(files) // _SHARE_TO_GO_ON, _FEWEST_OPENS_TO_GO_ON)

    def note_open(self, path: bytes) -> bool:
        """True once the next is due."""
        self._unopened.discard(path)
        return len(self._unopened) <= self._unopened_when_due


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
        self._full: _FullPack | None = None  # The latest.
        self._arrived = Signal()

    def note_open(self, path: bytes) -> None:
        now = trio.current_time()
        if self._opens and now - self._opens[-1][0] > _PAUSE:
            self._opens.clear()
        self._opens.append((now, path))
        if self._full and self._full.note_open(path):
            last, self._full = self._full.last, None
            self._fetch_ahead(path, last)

    async def fetch_with_neighbours(self, file: RemoteFile) -> None:
        if file.path not in self._on_their_way and self._packs < _MOST_PACKS and (files := self._plan(file)):
            self._start(files)
        await self._arrived.until(lambda: file.path not in self._on_their_way)

    async def fetch(self, files: list[RemoteFile]) -> None:
        """Any of them may stay uncached."""
        self._on_their_way.update(each.path for each in files)
        self._packs += 1
        await outliving_caller(partial(self._run, files, False), self._nursery)

    def _start(self, files: list[RemoteFile]) -> None:
        self._on_their_way.update(each.path for each in files)
        self._packs += 1
        self._nursery.start_soon(self._run, files, True)

    def _fetch_ahead(self, opened: bytes, after: bytes) -> None:
        """A program that is working through one pack need not wait for the next."""
        allowance = self._allowance(opened)
        if not (allowance and paths.within(after, allowance.top)) or self._packs >= _MOST_PACKS:
            return
        if files := self._fill([], self._around(after, allowance.top, goes_back=False), allowance):
            self._start(files)

    def _plan(self, first: RemoteFile) -> list[RemoteFile]:
        if (allowance := self._allowance(first.path)) is None:
            return []
        # Behind a long walk in order there is only what it has read, or has passed over.
        steps = [path.split(b"/") for _, path in self._opens]
        is_in_order = len(steps) == self._opens.maxlen and all(one < other for one, other in pairwise(steps))
        files = self._fill([first], self._around(first.path, allowance.top, goes_back=not is_in_order), allowance)
        return files if len(files) > 1 else []

    def _allowance(self, opened: bytes) -> _Allowance | None:
        directory = paths.parent(opened)
        others = {other for _, other in self._opens if other != opened}
        # For each recent open nearby, the directory that holds both files. One in the same directory counts twice.
        shared = [top for other in others if (top := paths.common_ancestor(directory, other)) != b"/"]
        shared += [directory for other in others if paths.parent(other) == directory]
        if not shared:
            return None
        top = min(self._walks.top_of_walk(directory), *shared, key=len)
        budget = min(_BYTES_PER_OPEN * (len(shared) + 1), _MOST_BYTES, self._contents.limit // 4)
        if self._remote.profile.abilities.packs_reads:
            return _Allowance(top, budget, _MOST_FILES)
        return _Allowance(top, budget, min(_SINGLE_FILES_PER_OPEN * len(shared), _MOST_SINGLE_FILES))

    def _fill(self, files: list[RemoteFile], nearby: Iterator[RemoteFile], allowance: _Allowance) -> list[RemoteFile]:
        budget = allowance.size
        for file in islice(nearby, _MOST_VISITS):
            if file.stat.is_file and 0 < file.stat.size <= SMALL_FILE and self._is_wanted(file):
                budget -= file.stat.size
                if budget < 0 or len(files) == allowance.files:
                    self._full = _FullPack(files) if files else None
                    break
                files.append(file)
        return files

    def _is_wanted(self, file: RemoteFile) -> bool:
        if file.path in self._on_their_way or paths.is_pseudo(file.path):
            return False
        return self._contents.is_worth_fetching(file)

    def _around(self, path: bytes, top: bytes, *, goes_back: bool) -> Iterator[RemoteFile]:
        """Listed entries in the order that a walk from here would meet them, then those that it would have met."""
        levels = []
        while path != top:
            path, name = paths.split(path)
            if listing := self._listings.get(path):
                levels.append((path, listing.names, name))
        onward = (self._below(at, islice(names, bisect.bisect_right(names, name), None)) for at, names, name in levels)
        if not goes_back:
            return chain.from_iterable(onward)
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
