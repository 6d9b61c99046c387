"""Drops the cached versions that listings show the sandbox no longer has."""

from collections.abc import Callable, Collection, Iterator

from sandboxmount.remote import Stat, Version, paths
from sandboxmount.vfs.store.content_store import ContentStore
from sandboxmount.vfs.store.open_files import OpenFiles
from sandboxmount.vfs.store.path_tables import StoredListings
from sandboxmount.vfs.store.pieces import Key, Pieces, is_within

_Seen = dict[bytes, dict[bytes, Stat | None] | None]


class GoneVersions:
    """Cached bytes may be all that is left of a file that is open in a mount, or that an unsent change builds on."""

    def __init__(self, contents: ContentStore, listings: StoredListings, open_files: OpenFiles) -> None:
        self.in_use: Callable[[], Collection[Version]] = tuple
        self.waiting: dict[Key, bytes | None] = {}  # For their use to end. With the path that each may return to.
        self._contents = contents
        self._listings = listings
        self._open_files = open_files

    def add(self, key: Key, path: bytes | None = None) -> None:
        self._contents.set_pinned(key, False)
        self.waiting[key] = path

    def drop(self, pins: Collection[bytes]) -> None:
        """Only what has been saved is found."""
        contents, seen = self._contents, self._listings.take_seen()
        self._keep_returned(seen)
        self._doubt_guesses(seen)
        for path, key, stat in _find_gone(contents.table, self._listings, seen):
            if stat and stat.is_file:
                is_later_than_listing = key[1].ctime_ns > stat.ctime_ns and contents.is_in_memory(key)
                has_grown = stat.inode == key[1].inode != 0 and stat.size > key[1].size
                if is_later_than_listing or (has_grown and is_within(path, pins) and contents.may_be_appended_to(key)):
                    continue
            self.add(key, path)
        if self.waiting or self._open_files:
            self._open_files.replace(self.in_use())
        for key in [key for key in self.waiting if not (contents.holds(key) and self._open_files.is_used(key[1]))]:
            del self.waiting[key]
            contents.drop(key)

    def _doubt_guesses(self, seen: _Seen) -> None:
        guesses = self._contents.guesses
        for directory, names in seen.items():
            if names is None and (held := guesses.in_directory(directory)):
                entries = self._listings.get(directory) or {}
                for name in [name for name, entry in held.items() if _is_gone(entry.key[1], entries.get(name))]:
                    guesses.doubt(paths.join(directory, name))

    def _keep_returned(self, seen: _Seen) -> None:
        for key, path in list(self.waiting.items()):
            if path and (directory := paths.parent(path)) in seen:
                entries = seen[directory] or self._listings.get(directory) or {}
                if not _is_gone(key[1], entries.get(paths.split(path)[1])):
                    del self.waiting[key]
                    self._contents.set_pinned(key, True)  # That holds only where a pin covers the path.


def _find_gone(table: Pieces, listings: StoredListings, seen: _Seen) -> Iterator[tuple[bytes, Key, Stat | None]]:
    """Among the names that were seen. Each comes with its path, and what is there now."""
    for directory, names in seen.items():
        if names is not None:
            for name, stat in names.items():
                yield from _gone_within(table, paths.join(directory, name), stat)
        elif (stored := list(table.names_in(directory))) and (entries := listings.get(directory)) is not None:
            for name, key in stored:
                stat = entries.get(name)
                if key and _is_gone(key[1], stat):
                    yield paths.join(directory, name), key, stat
                elif not (key or (stat and stat.is_directory)):
                    yield from _gone_within(table, paths.join(directory, name), stat)


def _gone_within(table: Pieces, top: bytes, stat: Stat | None) -> Iterator[tuple[bytes, Key, Stat | None]]:
    is_directory = stat is not None and stat.is_directory
    for path, key in table.within(top, only_top=is_directory):
        if _is_gone(key[1], found := stat if path == top else None):
            yield path, key, found


def _is_gone(version: Version, stat: Stat | None) -> bool:
    if stat is None or not stat.is_file:
        return True
    if version.ctime_ns < 0:  # It is named by its hash, and its times do not count.
        return version[:2] != stat.version[:2]
    return version != stat.version
