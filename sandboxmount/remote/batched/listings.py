"""Checking the frames of a scan, whose layout `script.listing` describes."""

from collections.abc import Iterator, Sequence
from itertools import islice
from stat import S_IFDIR, S_IFLNK
from typing import Any, NamedTuple

from sandboxmount.remote import paths
from sandboxmount.remote.batched.replies import number, parsing, require
from sandboxmount.remote.batched.script.protocol import MAX_DEPTH, MAX_LISTED_TARGET, STAT
from sandboxmount.remote.batched.worker import Head
from sandboxmount.remote.model import MAX_DIRECTORY_ENTRIES, Entries, Stat

_ENTRY_BYTES = STAT.size + paths.NAME_MAX + MAX_LISTED_TARGET + 2
_RUN_BYTES = 6 * paths.NAME_MAX + 128  # In JSON, a byte of a name can take six.


class _Directory(NamedTuple):
    path: bytes
    depth: int
    subdirectories: set[bytes]  # Those that may yet be listed.


class Scan:
    """Follows one scan. The first directory's entries count towards the budget, but are never refused by it."""

    def __init__(self, asked: Sequence[bytes], budget: int, descend: bool) -> None:
        self._asked = asked
        self._budget = budget
        self._descend = descend
        self._delivered: list[_Directory] = []
        self._paths: set[bytes] = set()
        self._open: _Directory | None = None  # Its listing continues in the next run.
        self._entries: Entries = {}
        self._count = 0  # Of the open listing, skipped entries included.
        self.limit = (MAX_DIRECTORY_ENTRIES + budget) * _ENTRY_BYTES + (len(asked) + budget) * _RUN_BYTES

    def parse(self, head: Head, blob: bytes) -> list[tuple[bytes, Entries]]:
        """The listings that this frame completes."""
        listings = []
        with parsing():
            total = sum(number(count, MAX_DIRECTORY_ENTRIES) for _, _, count, _ in head["runs"])
            packed = blob[: total * STAT.size]
            require(len(packed) == total * STAT.size, "fewer stats than it counts")
            texts = blob[len(packed) :].split(b"\0", 2 * total)
            require(len(texts) > total, "fewer names than it counts")
            rows = zip(texts[:total], STAT.iter_unpack(packed), strict=True)
            targets = iter(texts[total:])
            for parent, name, count, complete in head["runs"]:
                directory = self._open = self._open or self._start_listing(parent, name)
                self._count_entries(count)
                self._add(islice(rows, count), targets, directory)
                if complete:
                    listings.append((directory.path, self._entries))
                    self._delivered.append(directory)
                    self._open, self._entries, self._count = None, {}, 0
        return listings

    def finish(self) -> None:
        require(self._delivered and self._open is None, "a listing missing or unfinished")

    def _start_listing(self, parent: Any, name: Any) -> _Directory:
        if parent is None:
            path, depth = self._asked[number(name, len(self._asked) - 1 if self._delivered else 0)], 0
        else:
            above = self._delivered[number(parent, len(self._delivered) - 1)]
            child = name.encode("latin-1")
            require(child in above.subdirectories, "a listing that was not asked for")
            path, depth = paths.join(above.path, child), above.depth + 1
        if self._delivered:
            require(path not in self._paths, "a listing twice")
            require(depth <= MAX_DEPTH and len(path) <= paths.PATH_MAX, "a listing too far down")
            require(not paths.is_pseudo(path), "a listing of a pseudo path")
            require(self._budget > 0, "more listings than were asked for")
        self._paths.add(path)
        return _Directory(path, depth, set())

    def _count_entries(self, count: int) -> None:
        self._count += count
        self._budget -= count
        require(self._count <= MAX_DIRECTORY_ENTRIES, "an endless directory")
        require(self._budget >= 0 or not self._delivered, "more entries than were asked for")

    def _add(self, rows: Iterator[tuple[bytes, Any]], targets: Iterator[bytes], directory: _Directory) -> None:
        # This runs for every entry of every scan.
        entries, is_name, new = self._entries, paths.is_name, tuple.__new__
        for name, fields in rows:
            kind = fields[0] & 0o170000
            stat = new(Stat, (*fields, (next(targets, None) or None) if kind == S_IFLNK else None))
            if is_name(name) and name not in entries and stat.is_plausible and fields[-2] >= 0:
                entries[name] = stat
                if kind == S_IFDIR and self._descend:
                    directory.subdirectories.add(name)
