"""Values by sandbox path, in the index. Edits are gathered in memory until the store saves them."""

import json
import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from typing import Generic, TypeVar

from sandboxmount.remote import Entries, Stat, paths
from sandboxmount.vfs.store.index import Index, Statement, checked, with_checksum

T = TypeVar("T")

_IN_TREE = "(path = ? OR (path > ? AND path < ?))"


class PathTable(ABC, Generic[T]):
    _table: str

    def __init__(self, index: Index, on_edit: Callable[[], None]) -> None:
        self._index = index
        self._on_edit = on_edit
        self._unsaved: dict[bytes, T | bytes | None] = {}  # Bytes are an encoded value, and None removes the row.

    def get(self, path: bytes) -> T | None:
        if path in self._unsaved:
            value = self._unsaved[path]
        else:
            rows = self._index.query(f"SELECT value FROM {self._table} WHERE path = ?", path)
            value = checked(self._label(path), rows[0][0]) if rows else None
        return self._decode(value) if isinstance(value, bytes) else value

    def put(self, path: bytes, value: T | None) -> None:
        self._unsaved[path] = value
        self._on_edit()

    def move_tree(self, source: bytes, destination: bytes, *, exchange: bool = False) -> None:
        moved, displaced = self._pop_tree(source), self._pop_tree(destination)
        self._unsaved |= {destination + rest: value for rest, value in moved.items()}
        if exchange:
            self._unsaved |= {source + rest: value for rest, value in displaced.items()}
        self._on_edit()

    def save(self) -> bool:
        """False if it must be tried again."""
        if self._unsaved and not self._index.write(self._statements()):
            return False
        self._unsaved.clear()
        return True

    def evict(self, pins: Collection[bytes]) -> None:
        """Remove the quarter of the rows that was saved longest ago, except those in or above a pinned tree."""
        rows = self._index.query(f"SELECT path FROM {self._table} ORDER BY hour, rowid")
        loose = [row for row in rows if isinstance(row[0], bytes) and not _is_related(row[0], pins)]
        self._index.write([(f"DELETE FROM {self._table} WHERE path = ?", loose[: len(loose) // 4 + 1])])

    @abstractmethod
    def _encode(self, value: T) -> bytes: ...

    @abstractmethod
    def _decode(self, payload: bytes) -> T: ...

    def _label(self, path: bytes) -> bytes:
        """What a row's checksum covers beside its value. Damage can move a sound row into another table."""
        return self._table.encode() + path

    def _statements(self) -> Iterator[Statement]:
        hour, edits = int(time.time() // 3600), self._unsaved.items()
        yield f"DELETE FROM {self._table} WHERE path = ?", [(path,) for path, value in edits if value is None]
        payloads = (
            (path, value if isinstance(value, bytes) else self._encode(value))
            for path, value in edits
            if value is not None
        )
        yield (
            f"INSERT INTO {self._table} VALUES (?, ?, ?, ?) ON CONFLICT (path) DO UPDATE "
            "SET hour = excluded.hour, value = excluded.value WHERE hour != excluded.hour OR value != excluded.value",
            ((path, paths.parent(path), hour, with_checksum(self._label(path), payload)) for path, payload in payloads),
        )

    def _pop_tree(self, top: bytes) -> dict[bytes, T | bytes | None]:
        """The values at and below `top`, by what their paths add to it."""
        rows = self._index.query(f"SELECT path, value FROM {self._table} WHERE {_IN_TREE}", *_bounds(top))
        tree: dict[bytes, T | bytes | None] = {
            path: checked(self._label(path), value)
            for path, value in rows
            if isinstance(path, bytes) and paths.within(path, top)  # A damaged index can return any row.
        }
        tree |= {path: value for path, value in self._unsaved.items() if paths.within(path, top)}
        self._unsaved |= dict.fromkeys(tree)
        return {path[len(top) :]: value for path, value in tree.items()}


class FileIds(PathTable[int]):
    """Numbers that follow our renames: a renamed directory's, or on the Direct remote each file's."""

    _table = "file_ids"

    def _encode(self, value: int) -> bytes:
        return value.to_bytes(8)

    def _decode(self, payload: bytes) -> int:
        return int.from_bytes(payload)


class StoredListings(PathTable[Entries]):
    """Each directory as it was last seen whole. `put` does not copy, so the caller's later edits may be saved too."""

    _table = "listings"

    @property
    def unsaved_entries(self) -> int:
        return sum(len(entries) for entries in self._unsaved.values() if isinstance(entries, dict))

    def files(self, top: bytes) -> Iterator[tuple[bytes, Stat]]:
        """The regular files at and below a path."""
        parent, name = paths.split(top)
        if (stat := (self.get(parent) or {}).get(name)) and stat.is_file:
            yield top, stat
        directories = [top]
        for directory in directories:
            for name, stat in (self.get(directory) or {}).items():
                if stat.is_file:
                    yield paths.join(directory, name), stat
                elif stat.is_directory:
                    directories.append(paths.join(directory, name))

    def put_entry(self, directory: bytes, name: bytes, stat: Stat | None) -> None:
        """Does nothing unless the directory's listing is stored."""
        if (entries := self.get(directory)) is None:
            return
        if stat is None:
            entries.pop(name, None)
        else:
            entries[name] = stat
        self.put(directory, entries)

    def _statements(self) -> Iterator[Statement]:
        yield from super()._statements()
        yield f"DELETE FROM listings WHERE {_IN_TREE}", map(_bounds, filter(self._is_gone, self._paths_to_check()))

    def _paths_to_check(self) -> Iterator[bytes]:
        """The listings that are being saved, and the stored ones just below those."""
        for directory, entries in self._unsaved.items():
            if entries is not None:
                yield directory
            if isinstance(entries, dict):
                rows = self._index.query("SELECT path FROM listings WHERE parent = ?", directory)
                yield from (path for (path,) in rows if isinstance(path, bytes))

    def _is_gone(self, path: bytes) -> bool:
        directory, name = paths.split(path)
        entries = self._unsaved.get(directory)
        return isinstance(entries, dict) and not (name in entries and entries[name].is_directory)

    def _encode(self, value: Entries) -> bytes:
        listing = [b"/".join(value), list(value.values())]
        return zlib.compress(json.dumps(listing, separators=(",", ":"), default=_as_text).encode(), 1)

    def _decode(self, payload: bytes) -> Entries:
        names, rows = json.loads(zlib.decompress(payload))
        stats = (Stat._make((*numbers, _as_bytes(target))) for *numbers, target in rows)
        return dict(zip(names.encode("latin-1").split(b"/"), stats, strict=False))


def _as_text(data: bytes) -> str:
    return data.decode("latin-1")


def _as_bytes(text: str | None) -> bytes | None:
    return None if text is None else text.encode("latin-1")


def _bounds(top: bytes) -> tuple[bytes, bytes, bytes]:
    """The parameters of `_IN_TREE`. "0" is the character after "/"."""
    return top, top + b"/", top + b"0"


def _is_related(path: bytes, pins: Collection[bytes]) -> bool:
    return any(paths.within(path, pin) or paths.within(pin, path) for pin in pins)
