"""Fetches ranges of files into the cache, for readers who wait and ahead of those who read in sequence."""

import errno
import math
from dataclasses import dataclass, field
from typing import NamedTuple

import cachetools
import trio

from sandboxmount.remote import MAX_READ, Chunk, Remote, Stat, os_error
from sandboxmount.vfs.cache.contents import SMALL_FILE, Contents, RemoteFile
from sandboxmount.vfs.cache.growing_files import GrowingFiles, differ_by_appends
from sandboxmount.vfs.cache.listings import Listings
from sandboxmount.vfs.cache.shared_fetch import error_of
from sandboxmount.vfs.store import Key

_SMALLEST_DOWNLOAD = 64 << 10
_SMALLEST_PIECE = 256 << 10
_WIDEST_WINDOW = 20 << 20
_MOST_AHEAD = 40 << 20  # For all readers together.
_WINDOW_PER_BYTE_READ = 8
_BYTES_READ_PER_PIECE = 16
_USUAL_PIECE = 1280 << 10  # Too long for Daytona's process output, which is slower than a download.
_LANES = 5  # Pieces of one file that are on their way at once.
_MOST_OUTDATED = 256


class Downloaded(NamedTuple):
    stat: Stat  # Of the file that the bytes came from, which need not be the one that was expected.
    data: bytes
    asked: float
    is_of_stat: bool = True  # If not, the bytes are from just before an append. See `growing_files`.


@dataclass(eq=False)
class _Download:
    file: RemoteFile
    key: Key
    start: int
    stop: int
    asked: float = field(default_factory=trio.current_time)
    done: trio.Event = field(default_factory=trio.Event)
    chunk: Chunk | None = None
    error: OSError | None = None


@dataclass
class _Window:
    """What is still to be asked for, ahead of a reader."""

    file: RemoteFile
    start: int
    stop: int
    piece: int
    opened_at: float


class Downloads:
    """Readers who need the same range share one download."""

    def __init__(
        self, remote: Remote, contents: Contents, listings: Listings, growing: GrowingFiles, nursery: trio.Nursery
    ) -> None:
        self._growing = growing
        self._remote = remote
        self._contents = contents
        self._listings = listings
        self._nursery = nursery
        self._running: dict[bytes, list[_Download]] = {}
        self._running_bytes = 0
        self._windows: dict[bytes, _Window] = {}  # Only for paths that have a download running.
        self._outdated = cachetools.LRUCache[Key, None](_MOST_OUTDATED)  # Versions that the sandbox no longer has.

    async def read(self, file: RemoteFile, start: int, stop: int, opened_at: float = math.inf) -> Downloaded:
        """At least the range's beginning, from whatever file the sandbox has at the path by now.

        With `opened_at`, the reader is going through the file, which was last opened or changed here then.
        """
        if data := self._contents.read(file, start, stop):
            return Downloaded(file.stat, data, trio.current_time())
        if (download := self._covering(file, start, opened_at)) and download.key != self._contents.key(file):
            await download.done.wait()
        if across_append := self._read_across_append(file, start, stop, opened_at):
            return across_append
        if download and download.done.is_set() and (data := self._contents.read(file, start, stop)):
            return Downloaded(file.stat, data, trio.current_time())
        download = self._covering(file, start, math.inf)
        download = download or self._start(file, start, min(max(stop, start + _SMALLEST_DOWNLOAD), start + MAX_READ))
        await download.done.wait()
        if download.chunk is None:
            raise download.error or os_error(errno.EIO)
        stat, data, _ = download.chunk
        return Downloaded(stat, data[start - download.start : stop - download.start], download.asked)

    async def fetch_whole(self, file: RemoteFile) -> bool:
        download = self._start(file, 0, SMALL_FILE)
        await download.done.wait()
        return download.chunk is not None and download.chunk.stat.version == file.stat.version

    async def read_uncached(self, file: RemoteFile, offset: int, length: int) -> bytes:
        return (await self._remote.read(file.path, offset, length, file.stat)).data

    def read_ahead(self, file: RemoteFile, position: int, sequential_bytes: int, opened_at: float = math.inf) -> None:
        """Keep a window on its way that grows with how much has been read in sequence."""
        width = min(_WINDOW_PER_BYTE_READ * sequential_bytes, _WIDEST_WINDOW, self._contents.limit // 4)
        width = self._growing.narrowed(file.path, width)
        # Pieces share the link, so large ones hold up the one that the reader needs next. Only a long read gains.
        longest = min(max(sequential_bytes // _BYTES_READ_PER_PIECE, _USUAL_PIECE), MAX_READ)
        piece = min(max(width // 4, _SMALLEST_PIECE), longest)
        self._fill(_Window(file, position, min(position + width, file.stat.size), piece, opened_at))

    def has_seen_only_appends(self, file: RemoteFile) -> bool:
        return self._growing.has_seen_only_appends(file)

    def _fill(self, window: _Window) -> None:
        file, stop, opened_at = window.file, window.stop, window.opened_at
        if self._contents.key(file) in self._outdated:
            return
        while self._running_bytes < _MOST_AHEAD and len(self._running.get(file.path, ())) < _LANES:
            start = window.start = self._contents.cached_up_to(file, window.start, stop)
            if start >= stop:
                break
            if ahead := self._covering(file, start, opened_at) or self._growing.piece_at(file, start, opened_at):
                window.start = min(ahead.stop, stop)
            elif min(start + window.piece, file.stat.size) <= stop:
                window.start = min(self._start(file, start, start + window.piece).stop, stop)
            else:
                break
        if file.path in self._running:
            self._windows[file.path] = window

    def _read_across_append(self, file: RemoteFile, start: int, stop: int, opened_at: float) -> Downloaded | None:
        """Bytes that were read ahead from a longer or shorter version of a growing file."""
        if (piece := self._growing.piece_at(file, start, opened_at)) is None:
            return None
        data = self._contents.read(RemoteFile(file.path, piece.stat), start, min(stop, piece.stop, file.stat.size))
        # Later bytes come with their stat, so that nobody gets them with the old size.
        is_later = piece.stat.size > file.stat.size
        return Downloaded(piece.stat if is_later else file.stat, data, piece.asked, is_later) if data else None

    def _covering(self, file: RemoteFile, offset: int, opened_at: float) -> _Download | None:
        key = self._contents.key(file)
        for each in self._running.get(file.path, ()):
            if each.start <= offset < each.stop and (
                each.key == key or (each.asked >= opened_at and differ_by_appends(each.file.stat, file.stat))
            ):
                return each
        return None

    def _start(self, file: RemoteFile, start: int, stop: int) -> _Download:
        download = _Download(file, self._contents.key(file), start, stop)
        self._running.setdefault(file.path, []).append(download)
        self._running_bytes += stop - start
        self._nursery.start_soon(self._run, download)
        return download

    async def _run(self, download: _Download) -> None:
        path = download.file.path
        download.error = await error_of(self._fetch(download), path)
        self._running_bytes -= download.stop - download.start
        self._running[path].remove(download)
        if not self._running[path]:
            del self._running[path]
        download.done.set()
        # The reader may be waiting for an earlier piece, and the link must not fall idle meanwhile.
        if (window := self._windows.pop(path, None)) and not download.error:
            self._fill(window)

    async def _fetch(self, download: _Download) -> None:
        (path, expected), start = download.file, download.start
        chunk = download.chunk = await self._remote.read(path, start, download.stop - start, expected)
        self._contents.put(path, start, chunk, download.asked, download.key)
        if chunk.stat.size > SMALL_FILE:
            self._growing.note_arrival(path, start, chunk, download.asked)
        if chunk.stat.version != expected.version:
            has_same_key = self._contents.key(RemoteFile(path, chunk.stat)) == download.key
            if not (has_same_key or differ_by_appends(chunk.stat, expected)):
                self._outdated[download.key] = None
            self._listings.mark_stale(path, grace=True)
