"""Values by sandbox path, in the index. Edits are gathered in memory until the store saves them."""

import json
import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from typing import Generic, TypeVar

from sandboxmount.remote import Entries, Stat, paths
from sandboxmount.vfs.store.index import IN_TREE, Index, Statement, bounds, checked, with_checksum

T = TypeVar("T")

_EDITS = b"\0"
_MOST_EDITS = 256
_REMOVED = Stat(0, 0, 0)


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

    @property
    def size(self) -> int:
        """Roughly. It reads every row."""
        rows = self._index.query(f"SELECT total(length(value) + 4 * length(path)) FROM {self._table}")
        return sum(int(size) for (size,) in rows)

    def evict(self, pins: Collection[bytes]) -> None:
        """Remove the quarter of the rows that was saved longest ago, except those in or above a pinned tree."""
        rows = self._index.query(f"SELECT path FROM {self._table} ORDER BY hour, rowid")
        whole = [path for (path,) in rows if isinstance(path, bytes) and not path.endswith(_EDITS)]
        loose = [(path, _edits_of(path)) for path in whole if not _is_related(path, pins)]
        self._index.write([(f"DELETE FROM {self._table} WHERE path IN (?, ?)", loose[: len(loose) // 4 + 1])])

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
        rows = self._index.query(f"SELECT path, value FROM {self._table} WHERE {IN_TREE}", *bounds(top))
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
    """Each directory as it was last seen whole. `put` does not copy, so the caller's later edits may be saved too.

    Edits to a large one gather in a row of their own, so that saving one does not cost as much as the listing. That
    row goes by a name in the directory that no file can have, and so is moved and removed with it.
    """

    _table = "listings"

    def __init__(self, index: Index, on_edit: Callable[[], None]) -> None:
        super().__init__(index, on_edit)
        self._seen: dict[bytes, dict[bytes, Stat | None] | None] = {}

    def take_seen(self) -> dict[bytes, dict[bytes, Stat | None] | None]:
        """By directory, the names that were put since the last call, or None if its whole listing was."""
        seen, self._seen = self._seen, {}
        return seen

    def move_tree(self, source: bytes, destination: bytes, *, exchange: bool = False) -> None:
        super().move_tree(source, destination, exchange=exchange)
        for old, new in (source, destination), (destination, source):
            for path in [path for path in self._seen if paths.within(path, old)]:
                self._seen[path] = self._seen[new + path[len(old) :]] = None

    def get(self, path: bytes) -> Entries | None:
        entries, edits = super().get(path), super().get(_edits_of(path))
        if entries is None or edits is None:
            return None if self._is_damaged(_edits_of(path)) else entries
        return {name: stat for name, stat in (entries | edits).items() if stat != _REMOVED}

    def put(self, path: bytes, value: Entries | None) -> None:
        self._unsaved.pop(_edits_of(path), None)
        if self._has_row(_edits_of(path)):
            self._unsaved[_edits_of(path)] = None
        super().put(path, value)
        self._seen[path] = None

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

    def put_entry(self, directory: bytes, name: bytes, stat: Stat | None, whole: Entries | None = None) -> None:
        """`whole` is the listing with this edit, if the caller has it. If not, only a stored listing is edited."""
        if (names := self._seen.setdefault(directory, {})) is not None:
            names[name] = stat
        self._on_edit()
        if whole is not None and len(whole) <= _MOST_EDITS:
            self.put(directory, whole)
            self._seen[directory] = names
            return
        is_stored = self._unsaved[directory] is not None if directory in self._unsaved else self._has_row(directory)
        edits = super().get(_edits_of(directory)) or {}
        if not is_stored or (not edits and self._is_damaged(_edits_of(directory))):
            if whole is not None:
                self.put(directory, whole)
            return
        super().put(_edits_of(directory), edits | {name: stat or _REMOVED})
        if len(edits) >= _MOST_EDITS:
            self.put(directory, whole or self.get(directory))

    def _has_row(self, path: bytes) -> bool:
        return bool(self._index.query("SELECT 1 FROM listings WHERE path = ?", path))

    def _is_damaged(self, path: bytes) -> bool:
        return path not in self._unsaved and self._has_row(path) and super().get(path) is None

    def _statements(self) -> Iterator[Statement]:
        yield from super()._statements()
        yield f"DELETE FROM listings WHERE {IN_TREE}", map(bounds, filter(self._is_gone, self._paths_to_check()))

    def _paths_to_check(self) -> Iterator[bytes]:
        """The listings that are being saved, and the stored ones just below those."""
        for directory, entries in self._unsaved.items():
            if directory.endswith(_EDITS):
                names = entries if isinstance(entries, dict) else ()
                yield from (directory.removesuffix(_EDITS) + name for name in names)
            elif entries is not None:
                yield directory
                if isinstance(entries, dict):
                    rows = self._index.query("SELECT path FROM listings WHERE parent = ?", directory)
                    yield from (path for (path,) in rows if isinstance(path, bytes) and not path.endswith(_EDITS))

    def _is_gone(self, path: bytes) -> bool:
        directory, name = paths.split(path)
        edits, entries = self._unsaved.get(_edits_of(directory)), self._unsaved.get(directory)
        if isinstance(edits, dict) and name in edits:
            return not edits[name].is_directory
        return isinstance(entries, dict) and not (name in entries and entries[name].is_directory)

    def _encode(self, value: Entries) -> bytes:
        listing = [b"/".join(value), list(value.values())]
        return zlib.compress(json.dumps(listing, separators=(",", ":"), default=_as_text).encode(), 1)

    def _decode(self, payload: bytes) -> Entries:
        names, rows = json.loads(zlib.decompress(payload))
        stats = (Stat._make((*numbers, _as_bytes(target))) for *numbers, target in rows)
        return dict(zip(names.encode("latin-1").split(b"/"), stats, strict=False))


def _edits_of(directory: bytes) -> bytes:
    return paths.join(directory, _EDITS)


def _as_text(data: bytes) -> str:
    return data.decode("latin-1")


def _as_bytes(text: str | None) -> bytes | None:
    return None if text is None else text.encode("latin-1")


def _is_related(path: bytes, pins: Collection[bytes]) -> bool:
    return any(paths.within(path, pin) or paths.within(pin, path) for pin in pins)
