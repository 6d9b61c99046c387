"""Fetching a small file's neighbours along with it, once several are being opened."""

import bisect
import logging
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

import trio

from sandboxmount.remote import Chunk, Remote, Signal, Stat, paths
from sandboxmount.vfs.content_cache import ContentCache
from sandboxmount.vfs.fetches import Fetches
from sandboxmount.vfs.listing_cache import ListingCache
from sandboxmount.vfs.node import Node
from sandboxmount.vfs.nodes import Nodes
from sandboxmount.vfs.walks import Walks

log = logging.getLogger(__name__)

SMALL = 256 << 10  # A file up to this size is fetched whole, at open.

_PAUSE = 2.0  # Opens further apart than this are not one run.
_BYTES_PER_OPEN = 128 << 10
_MOST_BYTES = 4 << 20
_MOST_FILES = 1_000
_MOST_SINGLE_FILES = 64  # On the Direct remote, each is a call.
_MOST_VISITS = 5_000
_MOST_PACKS = 4


class _Candidate(NamedTuple):
    path: bytes
    stat: Stat


class Packs:
    def __init__(
        self,
        remote: Remote,
        nodes: Nodes,
        listings: ListingCache,
        walks: Walks,
        contents: ContentCache,
        fetches: Fetches,
        nursery: trio.Nursery,
    ) -> None:
        self._remote = remote
        self._nodes = nodes
        self._listings = listings
        self._walks = walks
        self._contents = contents
        self._fetches = fetches
        self._nursery = nursery
        self._opens: deque[tuple[float, bytes]] = deque(maxlen=_MOST_BYTES // _BYTES_PER_OPEN)
        self._coming: set[bytes] = set()
        self._flying = 0
        self._arrived = Signal()

    def note_open(self, path: bytes) -> None:
        now = trio.current_time()
        if self._opens and now - self._opens[-1][0] > _PAUSE:
            self._opens.clear()
        self._opens.append((now, path))

    async def bring(self, node: Node, path: bytes) -> None:
        """The node's contents may be cached afterwards. If they are not, the caller reads them alone."""
        if path not in self._coming and self._flying < _MOST_PACKS and (files := self._plan(node, path)):
            self._coming.update(file.path for file in files)
            self._flying += 1
            self._nursery.start_soon(self._run, files)
        await self._arrived.until(lambda: path not in self._coming)

    def _plan(self, node: Node, path: bytes) -> list[_Candidate]:
        directory = paths.parent(path)
        others = {other for _, other in self._opens if other != path}
        meetings = [top for other in others if (top := paths.common_ancestor(directory, other)) != b"/"]
        meetings += [directory for other in others if paths.parent(other) == directory]
        if not meetings:
            return []
        top = min(self._walks.top_of_walk(directory), *meetings, key=len)
        budget = min(_BYTES_PER_OPEN * (len(meetings) + 1), _MOST_BYTES, self._contents.limit // 4)
        most = _MOST_FILES if self._remote.profile.is_exact else min(8 * len(meetings), _MOST_SINGLE_FILES)
        files = [_Candidate(path, node.known_stat)]
        for file in islice(self._around(path, top), _MOST_VISITS):
            if file.stat.is_file and 0 < file.stat.size <= SMALL and self._is_wanted(file):
                budget -= file.stat.size
                if budget < 0 or len(files) == most:
                    break
                files.append(file)
        return files if len(files) > 1 else []

    def _is_wanted(self, file: _Candidate) -> bool:
        if file.path in self._coming or paths.is_pseudo(file.path):
            return False
        if self._remote.profile.is_exact:
            key = file.stat.device, file.stat.version
            return self._contents.held_up_to(key, 0, file.stat.size) < file.stat.size
        node = self._nodes.find(file.path)
        return node is not None and not node.is_busy and not self._fetches.holds(node)

    def _around(self, path: bytes, top: bytes) -> Iterator[_Candidate]:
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

    def _below(self, directory: bytes, names: Iterator[bytes]) -> Iterator[_Candidate]:
        stack = [(directory, names)]
        while stack:
            directory, names = stack[-1]
            listing, name = self._listings.get(directory), next(names, None)
            if listing is None or name is None:
                stack.pop()
            elif stat := listing.entries.get(name):
                path = paths.join(directory, name)
                yield _Candidate(path, stat)
                if stat.is_directory and (inner := self._listings.get(path)):
                    stack.append((path, iter(inner.names)))

    async def _run(self, files: list[_Candidate]) -> None:
        asked = trio.current_time()
        is_exact = self._remote.profile.is_exact
        owners = {} if is_exact else {path: self._nodes.find(path) for path, _ in files}
        awaited = {path for path, _ in files}

        def found(path: bytes, chunk: Chunk) -> None:
            if is_exact:
                self._contents.put((chunk.stat.device, chunk.stat.version), 0, chunk.data)
            elif (node := owners[path]) and node.is_at(path) and not node.is_busy:
                self._fetches.take(node, chunk, 0, asked)
            awaited.discard(path)
            self._coming.discard(path)
            self._arrived.notify()

        try:
            await self._remote.pack(files, found)
        except OSError as error:
            log.debug("a pack failed: %s", error)
        except Exception:
            log.exception("a pack failed")
        finally:
            self._flying -= 1
            self._coming -= awaited
            self._arrived.notify()
