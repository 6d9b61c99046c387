"""The files that hold one source's cached bytes.

Bytes are appended to a few files, called segments, so a thousand small files cost one directory entry. Only the mount
that made a segment writes to it, and any process may remove it. Its mtime says when it was last used.
"""

import os
import time
import zlib
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

SUFFIX = ".data"

_CHECKED_BYTES = 64 << 10  # Each run of this many has a checksum, so a short read need not check a whole block.
_MOST_OPEN = 32


@dataclass(eq=False, slots=True)
class Segment:
    number: int
    size: int = 0
    is_gone: bool = False


class Block(NamedTuple):
    """Bytes that were appended at one time."""

    segment: Segment
    offset: int
    length: int
    checksums: bytes


def checksums_size(length: int) -> int:
    return 4 * -(-length // _CHECKED_BYTES)


class Segments:
    def __init__(
        self, directory: Path, capacity: int, make_room: Callable[[int], None], on_use: Callable[[], None]
    ) -> None:
        """`make_room` is called with a number of bytes before a segment of that size is begun."""
        self.appended = 0  # In bytes, since the mount began.
        self.newest: Segment | None = None
        self._directory = directory
        self._capacity = capacity
        self._make_room = make_room
        self._on_use = on_use
        self._known: dict[int, Segment] = {}
        self._writer = -1
        self._readers: dict[Segment, int] = {}
        self._used_at: dict[Segment, int] = {}

    def get(self, number: int) -> Segment:
        if number not in self._known:
            try:
                self._known[number] = Segment(number, self._path(number).stat().st_size)
            except OSError:
                return Segment(number, is_gone=True)
        return self._known[number]

    def has_whole(self, block: Block) -> bool:
        """False if the segment has been cut short, as by a power cut."""
        segment, end = block.segment, block.offset + block.length
        if end > segment.size and segment is not self.newest:
            with suppress(OSError):  # Another mount may have appended to it.
                segment.size = self._path(segment.number).stat().st_size
        return end <= segment.size

    def append(self, data: bytes) -> Block:
        """Raises OSError."""
        if self.newest is None or self.newest.size + len(data) > self._capacity:
            self._end_newest()
            self._make_room(max(self._capacity, len(data)))
            number = time.time_ns()
            self._writer = os.open(self._path(number), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            self.newest = self._known[number] = Segment(number)
        segment = self.newest
        written = os.pwrite(self._writer, data, segment.size)
        block = Block(segment, segment.size, written, _checksums(memoryview(data)[:written]))
        segment.size += written
        self.appended += written
        self.note_use(segment)
        return block

    def read(self, block: Block, start: int, stop: int) -> bytes | None:
        """A range of the block. None if it has been removed or damaged."""
        first, last = start // _CHECKED_BYTES, -(-stop // _CHECKED_BYTES)
        skipped, end = first * _CHECKED_BYTES, min(last * _CHECKED_BYTES, block.length)
        try:
            data = os.pread(self._reader(block.segment), end - skipped, block.offset + skipped)
        except FileNotFoundError:
            self._forget(block.segment)
            return None
        except OSError:
            return None
        self.note_use(block.segment)
        is_sound = _checksums(memoryview(data)) == block.checksums[4 * first : 4 * last]
        return data[start - skipped : stop - skipped] if is_sound else None

    def note_use(self, segment: Segment) -> None:
        self._used_at[segment] = time.time_ns()
        self._on_use()

    def save_use(self) -> None:
        """This also closes files, since an open one keeps its disk space after another process has evicted it."""
        for segment, at in self._used_at.items():
            with suppress(OSError):
                os.utime(self._path(segment.number), ns=(at, at))
        self._used_at.clear()
        while self._readers:
            os.close(self._readers.popitem()[1])

    def keep_only(self, numbers: Collection[int]) -> None:
        """Those are the segments that are still on disk."""
        for number in self._known.keys() - numbers:
            self._forget(self._known[number])

    def close(self) -> None:
        self.save_use()
        self._end_newest()

    def _path(self, number: int) -> Path:
        return self._directory / f"{number}{SUFFIX}"

    def _reader(self, segment: Segment) -> int:
        if segment not in self._readers:
            if len(self._readers) >= _MOST_OPEN:
                self.save_use()
            self._readers[segment] = os.open(self._path(segment.number), os.O_RDONLY)
        return self._readers[segment]

    def _forget(self, segment: Segment) -> None:
        segment.is_gone = True
        self._known.pop(segment.number, None)
        if segment is self.newest:
            self._end_newest()

    def _end_newest(self) -> None:
        if self.newest:
            os.close(self._writer)
        self.newest = None


def _checksums(data: memoryview) -> bytes:
    runs = range(0, len(data), _CHECKED_BYTES)
    return b"".join([zlib.crc32(data[start : start + _CHECKED_BYTES]).to_bytes(4) for start in runs])
