"""Drops the cached versions that listings show the sandbox no longer has."""

from collections.abc import Callable, Collection, Iterator

from sandboxmount.remote import Stat, Version, paths
from sandboxmount.vfs.store.content_store import ContentStore
from sandboxmount.vfs.store.path_tables import StoredListings
from sandboxmount.vfs.store.pieces import Key, Pieces, is_within


class GoneVersions:
    """Cached bytes may be all that is left of a file that is open here, or that an unsent change builds on."""

    def __init__(self, contents: ContentStore, listings: StoredListings) -> None:
        self.in_use: Callable[[], Collection[Version]] = tuple
        self.waiting: set[Key] = set()  # For their use to end.
        self._contents = contents
        self._listings = listings

    def add(self, key: Key) -> None:
        self._contents.set_pinned(key, False)
        self.waiting.add(key)

    def drop(self, pins: Collection[bytes]) -> None:
        """Only what has been saved is found."""
        contents = self._contents
        for path, key, stat in _find_gone(contents.table, self._listings):
            if stat and stat.is_file:
                is_later_than_listing = key[1].ctime_ns > stat.ctime_ns and contents.is_in_memory(key)
                has_grown = stat.inode == key[1].inode != 0 and stat.size > key[1].size
                if is_later_than_listing or (has_grown and is_within(path, pins) and contents.may_be_appended_to(key)):
                    continue
            self.add(key)
        # One who reads a growing file is served from several of its versions.
        used = {version.inode or version for version in self.in_use()} if self.waiting else set()
        for key in [key for key in self.waiting if (key[1].inode or key[1]) not in used or not contents.holds(key)]:
            self.waiting.remove(key)
            contents.drop(key)


def _find_gone(table: Pieces, listings: StoredListings) -> Iterator[tuple[bytes, Key, Stat | None]]:
    """Among the names that were seen since the last call. Each comes with its path, and what is there now."""
    for directory, names in listings.take_seen().items():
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
