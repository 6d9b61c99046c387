"""Ranges of files as the sandbox has them, through the content cache."""

import errno
import logging
import math
import time
from dataclasses import dataclass, field

import trio

from sandboxmount.remote import MAX_READ, Chunk, Remote, os_error
from sandboxmount.vfs.content_cache import ContentCache, Key
from sandboxmount.vfs.listing_cache import ListingCache
from sandboxmount.vfs.node import Fate, Node
from sandboxmount.vfs.nodes import Nodes, may_adopt
from sandboxmount.vfs.view import View

log = logging.getLogger(__name__)

_SMALLEST_FETCH = 64 << 10
_SMALLEST_PIECE = 256 << 10
_WIDEST_WINDOW = 20 << 20
_MOST_AHEAD = 40 << 20  # For all readers together.
_STREAK_TO_WINDOW = 8
_SETTLED_NS = 5 * 10**9
_REPLACED = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ESTALE)


@dataclass(eq=False)
class _Fetch:
    key: Key
    start: int
    stop: int
    done: trio.Event = field(default_factory=trio.Event)
    data: bytes | None = None
    error: OSError | None = None


class Fetches:
    def __init__(
        self,
        remote: Remote,
        nodes: Nodes,
        view: View,
        listings: ListingCache,
        contents: ContentCache,
        ttl: float,
        nursery: trio.Nursery,
    ) -> None:
        self._remote = remote
        self._nodes = nodes
        self._view = view
        self._listings = listings
        self._contents = contents
        self._ttl = ttl
        self._nursery = nursery
        self._flying: dict[Node, list[_Fetch]] = {}
        self._flying_bytes = 0

    def held(self, node: Node, start: int, stop: int) -> bytes | None:
        return self._contents.read(self._nodes.content_key(node), start, min(stop, node.known.size))

    def holds(self, node: Node) -> bool:
        size = node.known.size
        return self._contents.held_up_to(self._nodes.content_key(node), 0, size) == size

    async def read(self, node: Node, start: int, stop: int) -> bytes:
        """Short only at the end of the file."""
        parts = []
        while start < min(stop, node.known.size):
            key = self._nodes.content_key(node)
            data = self._contents.read(key, start, self._contents.held_up_to(key, start, stop))
            if not data:
                fetch = self._covering(node, key, start)
                fetch = fetch or self._start(node, start, min(max(stop, start + _SMALLEST_FETCH), start + MAX_READ))
                await fetch.done.wait()
                if fetch.data is None:
                    raise fetch.error or os_error(errno.EIO)
                data = fetch.data[start - fetch.start : stop - fetch.start]
            if not data:
                break
            parts.append(data)
            start += len(data)
        return b"".join(parts)

    def read_ahead(self, node: Node, position: int, streak: int) -> None:
        """Keep a window that grows with the `streak` of bytes read in sequence on its way."""
        window = min(_STREAK_TO_WINDOW * streak, _WIDEST_WINDOW, self._contents.limit // 4)
        piece = min(max(window // 4, _SMALLEST_PIECE), MAX_READ)
        key, size = self._nodes.content_key(node), node.known.size
        horizon = min(position + window, size)
        while position < horizon and self._flying_bytes < _MOST_AHEAD:
            position = self._contents.held_up_to(key, position, horizon)
            if fetch := self._covering(node, key, position):
                position = fetch.stop
            elif position < horizon and min(position + piece, size) <= horizon:
                position = self._start(node, position, position + piece).stop
            else:
                return

    def take(self, node: Node, chunk: Chunk, offset: int, asked: float) -> None:
        """Cache what was read by the node's path."""
        stat = chunk.stat
        if stat.version != node.known and not node.is_busy:
            self._nodes.observe(node, stat, asked)
            self._nodes.invalidate(node)
            self._listings.doubt(node.path, soon=True)
        if stat.version == node.known:
            self._contents.put(self._nodes.content_key(node), offset, chunk.data)
            if node.is_coarse and time.time_ns() - stat.mtime_ns < _SETTLED_NS:
                node.recheck_at = min(node.recheck_at, asked + min(self._ttl, 1))

    def drop_if_doubtful(self, node: Node) -> None:
        if node.is_doubtful:
            self._contents.drop(self._nodes.content_key(node))
            node.recheck_at, node.pages_valid = math.inf, False

    def _covering(self, node: Node, key: Key, offset: int) -> _Fetch | None:
        return next((f for f in self._flying.get(node, ()) if f.start <= offset < f.stop and f.key == key), None)

    def _start(self, node: Node, start: int, stop: int) -> _Fetch:
        fetch = _Fetch(self._nodes.content_key(node), start, stop)
        self._flying.setdefault(node, []).append(fetch)
        self._flying_bytes += stop - start
        self._nursery.start_soon(self._run, node, fetch)
        return fetch

    async def _run(self, node: Node, fetch: _Fetch) -> None:
        try:
            fetch.data = await self._fetch(node, fetch.start, fetch.stop - fetch.start)
        except OSError as error:
            fetch.error = error
        except Exception:
            log.exception("reading %r failed", node.path)
        finally:
            self._flying_bytes -= fetch.stop - fetch.start
            self._flying[node].remove(fetch)
            if not self._flying[node]:
                del self._flying[node]
            fetch.done.set()

    async def _fetch(self, node: Node, offset: int, length: int) -> bytes:
        while True:
            path = await self._view.locate_contents(node)
            asked, known = trio.current_time(), node.known
            try:
                chunk = await self._remote.read(path, offset, length, node.known_stat)
            except OSError as error:
                if error.errno not in _REPLACED:
                    raise
            else:
                is_same = chunk.stat.inode == known.inode
                if (is_same and (known.inode or node.is_at(path))) or may_adopt(node, chunk.stat):
                    if node.known == known:  # Then this is newer than all that was seen of it meanwhile.
                        asked = max(asked, math.nextafter(node.seen_at, math.inf))
                    self.take(node, chunk, offset, asked)
                    return chunk.data
            if node.is_at(path) and node.known.inode == known.inode:
                self._listings.doubt(path)
                if node.parent and node.aliases:
                    self._nodes.detach(node.parent, node.name, Fate.LOST)
                    continue
                if not node.is_busy:
                    self._nodes.lose(node)
                raise os_error(errno.ESTALE)
