"""The table that says which chunks hold which ranges of each file version, and at what path that was seen."""

import math
import struct
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sandboxmount.remote import Version, paths
from sandboxmount.vfs.store.chunks import Block, Chunks
from sandboxmount.vfs.store.index import IN_TREE, Index, Statement, bounds, checked, with_checksum

Key = tuple[bytes, Version]  # Which file, and which version of it.

EVERY_MOUNT, NO_MOUNT = 0, -1

_VALUE = struct.Struct("<7q")
_PAGE_OF_ROWS = 32
_KEYS_PER_QUERY = 500


class Piece(NamedTuple):
    start: int
    end: int
    origin: int  # The offset in the file of the source's first byte.
    source: Block | int | bytes  # Or an adopted file's descriptor, or a guess. Only blocks are stored.


@dataclass(eq=False, slots=True)
class Entry:
    key: Key
    path: bytes = b""
    is_pinned: bool = False
    trusted_by: int = EVERY_MOUNT
    pieces: list[Piece] = field(default_factory=list)  # In order, with no overlap.
    trusted_until: float = math.inf  # This is not stored, so no mount trusts the rows of an entry that has it.
    epoch: int = 0  # The index's, when its chunks were last known to be there.

    def follow(self, source: bytes, destination: bytes) -> None:
        if self.path.startswith(source + b"/"):
            self.path = destination + self.path[len(source) :]


class Pieces:
    def __init__(self, index: Index) -> None:
        self.chunks = Chunks(index)
        self.used_at: dict[int, int] = {}  # By chunk, until it is saved.
        self.moves: list[tuple[bytes, bytes, bool]] = []  # Of trees, which the index was too busy to take.
        self._index = index

    def load(self, key: Key) -> Entry:
        entry, name = Entry(key, epoch=self._index.epoch), row_key(key)
        rows = self._index.query("SELECT path, is_pinned, value FROM pieces WHERE key = ? ORDER BY start", name)
        for path, is_pinned, value in rows:
            if (payload := checked(name, value)) and isinstance(path, bytes):
                trusted_by, start, end, origin, chunk, offset, length = _VALUE.unpack_from(payload)
                block = Block(chunk, offset, length, payload[_VALUE.size :])
                # Damage can mix the rows of two saves.
                fits = not entry.pieces or (entry.pieces[-1].end <= start and entry.trusted_by == trusted_by)
                if fits and (chunk > 0 or self.chunks.has(block)):
                    entry.path, entry.is_pinned, entry.trusted_by = path, bool(is_pinned), trusted_by
                    entry.pieces.append(Piece(start, end, origin, block))
        for source, destination, _ in self.moves:
            entry.follow(source, destination)
        return entry

    def save(self, entries: Collection[Entry], pins: Collection[bytes]) -> bool:
        """False if it must be tried again. Only rows that differ are written, so the rest keep their time of use."""
        if self.moves and not self._save_moves():
            return False
        now, added, removed, named, unnamed = time.time_ns(), [], [], set[int](), set[int]()
        names = [row_key(entry.key) for entry in entries]
        rows = self._rows_of(names)
        for name, entry in zip(names, entries, strict=True):
            stored, is_pinned = rows.get(name) or set(), entry.is_pinned and is_within(entry.path, pins)
            trusted_by = entry.trusted_by if entry.trusted_until == math.inf else NO_MOUNT
            for start, end, origin, block in entry.pieces:
                if isinstance(block, Block):
                    payload = _VALUE.pack(trusted_by, start, end, origin, *block[:3]) + block.checksums
                    if (row := (start, block.chunk, entry.path, is_pinned, with_checksum(name, payload))) in stored:
                        stored.remove(row)
                    elif self.chunks.has(block):
                        added.append((name, *row, block.length, self.used_at.get(block.chunk, now)))
                        named.add(block.chunk)
            removed += [(name, start) for start, *_ in stored]
            unnamed.update(chunk for _, chunk, *_ in stored if isinstance(chunk, int))
        used = [(at, chunk) for chunk, at in self.used_at.items() if chunk not in named]
        edits: list[Statement] = [
            ("DELETE FROM pieces WHERE key = ? AND start = ?", removed),
            ("REPLACE INTO pieces VALUES (?, ?, ?, ?, ?, ?, ?, ?)", added),
            ("UPDATE pieces SET used_ns = ? WHERE chunk = ?", used),
        ]
        if is_saved := self.chunks.commit(edits, named, unnamed - named):
            self.used_at.clear()
        return is_saved

    def _rows_of(self, names: list[bytes]) -> dict[bytes, set[Any]]:
        rows: dict[bytes, set[Any]] = {}
        for first in range(0, len(names), _KEYS_PER_QUERY):
            some = names[first : first + _KEYS_PER_QUERY]
            marks = ",".join("?" * len(some))
            sql = f"SELECT key, start, chunk, path, is_pinned, value FROM pieces WHERE key IN ({marks})"
            for row in self._index.query(sql, *some):
                rows.setdefault(row[0], set()).add(row[1:])
        return rows

    def within(self, top: bytes, *, only_top: bool = False) -> set[tuple[bytes, Key]]:
        """What is stored at and below a path."""
        limits = (top, b"", b"") if only_top else bounds(top)
        return set(_parsed(self._index.query(f"SELECT path, key FROM pieces WHERE {IN_TREE}", *limits)))

    def keys_in(self, chunk: int) -> set[Key]:
        return {key for _, key in _parsed(self._index.query("SELECT path, key FROM pieces WHERE chunk = ?", chunk))}

    def names_in(self, directory: bytes) -> Iterator[tuple[bytes, Key | None]]:
        """The versions of its files, and with None the directories that hold any. Those are not looked into."""
        after = prefix = directory.rstrip(b"/") + b"/"
        sql = f"SELECT DISTINCT path, key FROM pieces WHERE path >= ? AND path < ? ORDER BY 1 LIMIT {_PAGE_OF_ROWS}"
        while rows := list(_parsed(self._index.query(sql, after, prefix[:-1] + b"0"))):
            names = [(*path[len(prefix) :].partition(b"/")[:2], key) for path, key in rows]
            yield from {(name, None if slash else key) for name, slash, key in names}
            name, slash, _ = names[-1]
            if len(rows) < _PAGE_OF_ROWS or rows[-1][0] < after:  # A damaged index can return any row.
                return
            if not slash:  # The page may have ended among this file's versions.
                yield from ((name, key) for _, key in self.within(prefix + name, only_top=True))
            after = prefix + name + (b"0" if slash else b"\0")

    def move_tree(self, source: bytes, destination: bytes, *, stays_pinned: bool) -> None:
        self.moves.append((source, destination, stays_pinned))
        self._save_moves()

    def _save_moves(self) -> bool:
        sql = f"UPDATE pieces SET path = CAST(? || substr(path, ?) AS BLOB), is_pinned = is_pinned & ? WHERE {IN_TREE}"
        rows = [(new, len(old) + 1, stays_pinned, *bounds(old)) for old, new, stays_pinned in self.moves]
        if is_saved := self._index.write([(sql, rows)]):
            self.moves.clear()
        return is_saved

    def unpin_outside(self, pins: Collection[bytes]) -> None:
        rows = self._index.query("SELECT DISTINCT path FROM pieces WHERE is_pinned")
        loose = [row for row in rows if not (isinstance(row[0], bytes) and is_within(row[0], pins))]
        self._index.write([("UPDATE pieces SET is_pinned = 0 WHERE path = ?", loose)])

    def oldest(self, size: int) -> Iterator[tuple[int, int, int]]:
        """The time of use, size and number of enough unpinned chunks to free that many bytes."""
        sql = "SELECT used_ns, size, chunk FROM pieces WHERE NOT is_pinned AND used_ns >= ? ORDER BY 1 LIMIT 1000"
        since = 0
        while rows := [row for row in self._index.query(sql, since) if {*map(type, row)} == {int} and row[0] >= since]:
            for row in rows:
                yield row
                if (size := size - row[1]) <= 0:
                    return
            since = rows[-1][0] + 1

    def evict(self, chunks: Collection[int]) -> bool:
        """False if it could not be done."""
        epoch = self._index.epoch
        self.chunks.commit([("DELETE FROM pieces WHERE chunk = ? AND NOT is_pinned", zip(chunks))], (), chunks)
        self._index.empty_log()
        return self._index.epoch == epoch


def is_within(path: bytes, tops: Collection[bytes]) -> bool:
    return any(paths.within(path, top) for top in tops)


def row_key(key: Key) -> bytes:
    return b"%s %x %x %x %x" % (key[0], *key[1])


def _parsed(rows: list[tuple[bytes, bytes]]) -> Iterator[tuple[bytes, Key]]:
    for path, name in rows:
        try:
            file, *numbers = name.rsplit(b" ", 4)
            yield b"" + path, (file, Version(*[int(number, 16) for number in numbers]))
        except (AttributeError, TypeError, ValueError):  # The row is damaged.
            continue
