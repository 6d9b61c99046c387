"""Ranges of bytes on local disk, by key.

Bytes are appended to a few nameless files, called segments, and the oldest segment is dropped whole. So a thousand
small files cost no directory entries, no other user can open them, and a crash leaves nothing behind.
"""

import bisect
import logging
import os
import tempfile
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cachetools

from sandboxmount.remote import Version

log = logging.getLogger(__name__)

_MOST_FILES = 150_000
_MOST_SEGMENTS = 256
_SEGMENTS_WHEN_FULL = 16

Key = tuple[int, Version]  # Which file, and which version of it.


@dataclass(eq=False)
class _Segment:
    descriptor: int | None  # None once it has been dropped.
    length: int = 0


class _Piece(NamedTuple):
    start: int
    end: int
    segment: _Segment
    shift: int  # From an offset in the file to one in the segment.


class ContentStore:
    def __init__(self, directory: Path, limit: int) -> None:
        self.limit = limit
        self.size = 0
        self._directory = directory
        self._pieces = cachetools.LRUCache[Key, list[_Piece]](_MOST_FILES)  # Each list is in order, with no overlap.
        self._segments: deque[_Segment] = deque()
        self._newest: _Segment | None = None

    def nameless_file(self) -> int:
        """The descriptor of a new file in the cache's directory."""
        self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=self._directory, buffering=0) as file:
            return os.dup(file.fileno())

    def cached_up_to(self, key: Key, offset: int, stop: int) -> int:
        """Where the bytes that are cached from `offset` on end, or `stop`."""
        pieces = self._adjacent_pieces(key, offset, stop)
        return min(pieces[-1].end, stop) if pieces else offset

    def read(self, key: Key, offset: int, stop: int) -> bytes | None:
        """The whole range, or None."""
        parts = []
        for piece in self._adjacent_pieces(key, offset, stop):
            assert piece.segment.descriptor is not None
            length = min(piece.end, stop) - offset
            parts.append(os.pread(piece.segment.descriptor, length, offset + piece.shift))
            offset += length
        return b"".join(parts) if offset >= stop else None

    def put(self, key: Key, offset: int, data: bytes) -> None:
        """Does nothing if there is no room."""
        self.drop_range(key, offset, offset + len(data))
        if not 0 < len(data) <= self.limit:
            return
        self._make_room(len(data))
        try:
            if self._newest is None or self._newest.length >= self.limit // _SEGMENTS_WHEN_FULL:
                self._newest = _Segment(self.nameless_file())
                self._segments.append(self._newest)
            segment = self._newest
            assert segment.descriptor is not None
            written = os.pwrite(segment.descriptor, data, segment.length)
        except OSError as error:
            log.debug("cannot cache: %s", error)
            self.shrink()
            return
        self._insert(key, _Piece(offset, offset + written, segment, segment.length - offset))
        segment.length += written
        self.size += written

    def adopt(self, key: Key, file: Path, extents: list[tuple[int, int]]) -> None:
        """Keep a file that holds these ranges at their own offsets, and is about to lose its name."""
        length = sum(end - start for start, end in extents)
        for start, end in extents:
            self.drop_range(key, start, end)
        if length <= self.limit // 2:
            self._make_room(length)
            segment = _Segment(os.open(file, os.O_RDONLY), length)
            self._segments.append(segment)
            self.size += length
            for start, end in extents:
                self._insert(key, _Piece(start, end, segment, 0))

    def move_prefix(self, old: Key, new: Key, keep: int) -> None:
        """The new version starts with `keep` bytes of the old, which is dropped."""
        pieces = self._pieces.pop(old, [])
        self._pieces[new] = [piece._replace(end=min(piece.end, keep)) for piece in pieces if piece.start < keep]

    def drop(self, key: Key) -> None:
        self._pieces.pop(key, None)

    def drop_range(self, key: Key, start: int, end: int) -> None:
        if pieces := self._pieces.get(key):
            first = bisect.bisect_right(pieces, start, key=lambda piece: piece.end)
            last = bisect.bisect_left(pieces, end, key=lambda piece: piece.start)
            if first < last:
                rest = pieces[first]._replace(end=start), pieces[last - 1]._replace(start=end)
                pieces[first:last] = [piece for piece in rest if piece.start < piece.end]

    def shrink(self) -> bool:
        """Give some disk back. False if there was none to give."""
        if not self._segments:
            return False
        segment = self._segments.popleft()
        assert segment.descriptor is not None
        os.close(segment.descriptor)
        segment.descriptor = None
        self.size -= segment.length
        if segment is self._newest:
            self._newest = None
        return True

    def clear(self) -> None:
        while self.shrink():
            pass
        self._pieces.clear()

    def _make_room(self, length: int) -> None:
        while self.size + length > self.limit or len(self._segments) >= _MOST_SEGMENTS:
            self.shrink()

    def _insert(self, key: Key, piece: _Piece) -> None:
        pieces = self._pieces.setdefault(key, [])
        if pieces and pieces[0].segment.descriptor is None:
            pieces[:] = _live(pieces)
        bisect.insort(pieces, piece, key=lambda piece: piece.start)

    def _adjacent_pieces(self, key: Key, offset: int, stop: int) -> list[_Piece]:
        pieces = self._pieces.get(key, [])
        first = last = bisect.bisect_right(pieces, offset, key=lambda piece: piece.end)
        while offset < stop and last < len(pieces):
            piece = pieces[last]
            if piece.start > offset or piece.segment.descriptor is None:
                break
            offset, last = piece.end, last + 1
        return pieces[first:last]


def _live(pieces: Iterable[_Piece]) -> list[_Piece]:
    return [piece for piece in pieces if piece.segment.descriptor is not None]
