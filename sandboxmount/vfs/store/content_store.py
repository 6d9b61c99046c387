"""Ranges of bytes on local disk, by file version.

A version nearly always names its bytes exactly. Where it may not, the bytes are trusted only by the mount that has
them, perhaps only until they expire, or by none. Untrusted bytes are still what was last seen, which is all that a
mount with no link can ask for.
"""

import bisect
import logging
import math
import os
import secrets
import struct
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import cachetools

from sandboxmount.remote import Version
from sandboxmount.vfs.store.index import Index, Statement, checked, with_checksum
from sandboxmount.vfs.store.segments import Block, Segment, Segments, checksums_size

log = logging.getLogger(__name__)

Key = tuple[bytes, Version]  # Which file, and which version of it.

_MOST_IN_MEMORY = 20_000
_MOST_ADOPTED = 64  # Each is an open file.
_LONGEST_COPY = 1 << 20
_LAST_OFFSET = (1 << 63) - 1
_EVERY_MOUNT, _NO_MOUNT = 0, -1
_TRUST = struct.Struct("<q")
_PIECE = struct.Struct("<6q")


class _Piece(NamedTuple):
    start: int
    end: int
    origin: int  # The offset in the file of the source's first byte.
    source: Block | int  # Or the descriptor of an adopted file.

    @property
    def segment(self) -> Segment | None:
        return None if isinstance(self.source, int) else self.source.segment


@dataclass(eq=False, slots=True)
class _Entry:
    key: Key
    trusted_by: int = _EVERY_MOUNT
    pieces: list[_Piece] = field(default_factory=list)  # In order, with no overlap.
    trusted_until: float = math.inf  # This is not stored, so no mount trusts the row of an entry that has it.


class ContentStore:
    def __init__(self, index: Index, segments: Segments, limit: int, on_edit: Callable[[], None]) -> None:
        self.limit = limit
        self._index = index
        self._segments = segments
        self._on_edit = on_edit
        self._mount_id = secrets.randbits(62) + 1
        self._entries = cachetools.LRUCache[Key, _Entry](_MOST_IN_MEMORY)
        self._unsaved: dict[Key, _Entry] = {}
        self._adopted: deque[tuple[_Entry, int]] = deque()

    def cached_up_to(self, key: Key, offset: int, stop: int, *, trusted_only: bool) -> int:
        """Where the bytes that are cached from `offset` on end, or `stop`. This counts as use."""
        for piece in self._adjacent_pieces(self._entry(key), offset, stop, trusted_only):
            offset = min(piece.end, stop)
            if segment := piece.segment:
                self._segments.note_use(segment)
        return offset

    def read(self, key: Key, offset: int, stop: int, *, trusted_only: bool) -> bytes:
        """As much of the range's beginning as is cached and sound."""
        entry, parts = self._entry(key), []
        for piece in self._adjacent_pieces(entry, offset, stop, trusted_only):
            if (data := self._read_piece(entry, piece, offset, min(piece.end, stop))) is None:
                break
            parts.append(data)
            offset = piece.end
        return b"".join(parts)

    def holds(self, key: Key) -> bool:
        """Whether any of its bytes are here, trusted or not."""
        return any(not (piece.segment and piece.segment.is_gone) for piece in self._entry(key).pieces)

    def expiry(self, key: Key) -> float:
        return self._entry(key).trusted_until

    def expire(self, key: Key, at: float) -> None:
        entry = self._entry(key)
        if at < entry.trusted_until:
            entry.trusted_until = at
            self._note_edit(entry)

    def put(self, key: Key, offset: int, data: bytes, *, outlasts_mount: bool = False) -> None:
        """Does nothing if there is no room. With `outlasts_mount`, later mounts trust it too, unless it expires."""
        if len(data) == key[1].size:
            self.drop(key)
        entry = self._for_writing(key, outlasts_mount)
        self._drop_range(entry, offset, offset + len(data))
        self._append(entry, offset, data)

    def adopt(self, key: Key, file: Path, extents: Collection[tuple[int, int]]) -> None:
        """Take these ranges from a file that is about to lose its name. They are copied later. Raises OSError."""
        entry = self._for_writing(key, outlasts_mount=False)
        for start, end in extents:
            self._drop_range(entry, start, end)
        if sum(end - start for start, end in extents) <= self.limit // 2:
            while len(self._adopted) >= _MOST_ADOPTED:
                self.copy_adopted()
            descriptor = os.open(file, os.O_RDONLY)
            self._adopted.append((entry, descriptor))
            for start, end in extents:
                _insert(entry, _Piece(start, end, 0, descriptor))

    def move_prefix(self, old: Key, new: Key, keep: int, *, distrust: bool = False) -> None:
        """The new version starts with `keep` bytes of the old, which is dropped."""
        entry = self._entry(old)
        entry.pieces = [piece._replace(end=min(piece.end, keep)) for piece in entry.pieces if piece.start < keep]
        entry.trusted_by = self._mount_id if self._is_trusted(entry) and not distrust else _NO_MOUNT
        entry.key, entry.trusted_until = new, math.inf if distrust else entry.trusted_until
        self._replace(_Entry(old))
        self._replace(entry)

    def move_verified(self, old: Key, new: Key) -> None:
        """The bytes are known to be right, so every mount trusts them, whenever they were read."""
        self.move_prefix(old, new, new[1].size)
        entry = self._entry(new)
        entry.trusted_by, entry.trusted_until = _EVERY_MOUNT, math.inf

    def share(self, key: Key, other: Key) -> None:
        """Another name of the file has the same bytes. Those that are only adopted so far are left out."""
        if other != key:
            entry = self._entry(key)
            self._replace(replace(entry, key=other, pieces=[piece for piece in entry.pieces if piece.segment]))

    def drop(self, key: Key) -> None:
        self._replace(_Entry(key))

    # For pins.

    def bytes_by_segment(self, key: Key) -> Counter[Segment]:
        """Only those that can be served while the sandbox answers."""
        entry, counts = self._entry(key), Counter[Segment]()
        for piece in entry.pieces if self._is_trusted(entry) else ():
            if (segment := piece.segment) and not segment.is_gone:
                counts[segment] += piece.end - piece.start
        return counts

    def move_out(self, key: Key, segment: Segment) -> bool:
        """Copy one piece that is in that segment to the newest. False if none is left in it."""
        entry = self._entry(key)
        piece = next((piece for piece in entry.pieces if piece.segment is segment), None)
        if piece:
            self._copy(entry, piece)
        return piece is not None

    # For the store.

    def copy_adopted(self) -> bool:
        """Take one short step. False if there was nothing left to copy."""
        if not self._adopted:
            return False
        entry, descriptor = self._adopted[0]
        piece = next((piece for piece in entry.pieces if piece.source == descriptor), None)
        if piece and self._entry(entry.key) is entry:
            self._copy(entry, piece)
        else:
            self.release_adopted()
        return True

    def release_adopted(self) -> bool:
        """Give up the oldest adopted file. False if there is none."""
        if not self._adopted:
            return False
        entry, descriptor = self._adopted.popleft()
        entry.pieces = [piece for piece in entry.pieces if piece.source != descriptor]
        os.close(descriptor)
        return True

    def save(self) -> bool:
        """False if it must be tried again."""
        if self._unsaved and not self._index.write(self._statements()):
            return False
        self._unsaved.clear()
        return True

    def forget_evicted(self, existing: Collection[int]) -> None:
        """Remove the rows whose newest segment is not among those."""
        # This takes one step a segment, where DISTINCT would take one a row.
        number, gone = -1, []
        while rows := self._index.query("SELECT segment FROM contents WHERE segment > ? ORDER BY 1 LIMIT 1", number):
            if not (isinstance(rows[0][0], int) and rows[0][0] > number):
                break
            if (number := rows[0][0]) not in existing and self._segments.get(number).is_gone:
                gone.append((number,))
        self._index.write([("DELETE FROM contents WHERE segment = ?", gone)])

    def _entry(self, key: Key) -> _Entry:
        entry = self._entries.get(key)
        if entry is None:
            entry = self._entries[key] = self._unsaved.get(key) or self._load(key)
        return entry

    def _is_trusted(self, entry: _Entry) -> bool:
        return entry.trusted_by in (_EVERY_MOUNT, self._mount_id)

    def _for_writing(self, key: Key, outlasts_mount: bool) -> _Entry:
        entry = self._entry(key)
        if not (entry.pieces and self._is_trusted(entry)):
            entry.pieces, entry.trusted_by, entry.trusted_until = [], _EVERY_MOUNT, math.inf
        if not outlasts_mount:
            entry.trusted_by = self._mount_id
        self._note_edit(entry)
        return entry

    def _replace(self, entry: _Entry) -> None:
        self._entries[entry.key] = entry
        self._note_edit(entry)

    def _note_edit(self, entry: _Entry) -> None:
        self._unsaved[entry.key] = entry
        self._on_edit()

    def _append(self, entry: _Entry, offset: int, data: bytes) -> None:
        if not 0 < len(data) <= min(self.limit // 2, _LAST_OFFSET - offset):
            return
        try:
            block = self._segments.append(data)
        except OSError as error:
            log.debug("cannot cache: %s", error)
        else:
            _insert(entry, _Piece(offset, offset + block.length, offset, block))

    def _copy(self, entry: _Entry, piece: _Piece) -> None:
        stop = min(piece.end, piece.start + min(_LONGEST_COPY, self.limit // 16))
        if data := self._read_piece(entry, piece, piece.start, stop):
            self._drop_range(entry, piece.start, stop)
            self._append(entry, piece.start, data)

    def _read_piece(self, entry: _Entry, piece: _Piece, start: int, stop: int) -> bytes | None:
        """A piece that cannot be read is dropped."""
        data = None
        if isinstance(piece.source, int):
            with suppress(OSError):
                data = os.pread(piece.source, stop - start, start)
        else:
            data = self._segments.read(piece.source, start - piece.origin, stop - piece.origin)
        if data is None or len(data) != stop - start:
            self._drop_range(entry, piece.start, piece.end)
            return None
        return data

    def _drop_range(self, entry: _Entry, start: int, end: int) -> None:
        pieces = entry.pieces
        first = bisect.bisect_right(pieces, start, key=lambda piece: piece.end)
        last = bisect.bisect_left(pieces, end, key=lambda piece: piece.start)
        if first < last:
            rest = pieces[first]._replace(end=start), pieces[last - 1]._replace(start=end)
            pieces[first:last] = [piece for piece in rest if piece.start < piece.end]
            self._note_edit(entry)

    def _adjacent_pieces(self, entry: _Entry, offset: int, stop: int, trusted_only: bool) -> list[_Piece]:
        pieces = entry.pieces
        if not pieces or (trusted_only and not self._is_trusted(entry)):
            return []
        first = last = bisect.bisect_right(pieces, offset, key=lambda piece: piece.end)
        while offset < stop and last < len(pieces):
            piece = pieces[last]
            if piece.start > offset or ((segment := piece.segment) and segment.is_gone):
                break
            offset, last = piece.end, last + 1
        return pieces[first:last]

    def _load(self, key: Key) -> _Entry:
        name = _row_key(key)
        rows = self._index.query("SELECT value FROM contents WHERE key = ?", name)
        if not (payload := rows and checked(name, rows[0][0])):
            return _Entry(key)
        entry, at = _Entry(key, *_TRUST.unpack_from(payload)), _TRUST.size
        while at < len(payload):
            start, end, origin, number, offset, length = _PIECE.unpack_from(payload, at)
            checksums = payload[at + _PIECE.size : (at := at + _PIECE.size + checksums_size(length))]
            block = Block(self._segments.get(number), offset, length, checksums)
            if self._segments.has_whole(block):
                entry.pieces.append(_Piece(start, end, origin, block))
        return entry

    def _statements(self) -> Iterator[Statement]:
        kept, dropped = [], []
        for key, entry in self._unsaved.items():
            trusted_by = entry.trusted_by if entry.trusted_until == math.inf else _NO_MOUNT
            name, parts, newest = _row_key(key), [_TRUST.pack(trusted_by)], 0
            for start, end, origin, block in entry.pieces:
                if isinstance(block, Block) and not block.segment.is_gone:
                    number = block.segment.number
                    parts += _PIECE.pack(start, end, origin, number, block.offset, block.length), block.checksums
                    newest = max(newest, number)
            if newest:
                kept.append((name, newest, with_checksum(name, b"".join(parts))))
            else:
                dropped.append((name,))
        yield "DELETE FROM contents WHERE key = ?", dropped
        yield "REPLACE INTO contents VALUES (?, ?, ?)", kept


def _insert(entry: _Entry, piece: _Piece) -> None:
    bisect.insort(entry.pieces, piece, key=lambda piece: piece.start)


def _row_key(key: Key) -> bytes:
    return b"%s %x %x %x %x" % (key[0], *key[1])
