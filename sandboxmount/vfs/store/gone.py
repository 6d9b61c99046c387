"""Finds the cached versions that listings show the sandbox no longer has."""

from collections.abc import Iterator

from sandboxmount.remote import Stat, Version, paths
from sandboxmount.vfs.store.path_tables import StoredListings
from sandboxmount.vfs.store.pieces import Key, Pieces


def find_gone(table: Pieces, listings: StoredListings) -> Iterator[tuple[Key, Stat | None]]:
    """Among the names that were seen since the last call. Each comes with what is at its path now."""
    for directory, names in listings.take_seen().items():
        if names is not None:
            for name, stat in names.items():
                yield from _gone_within(table, paths.join(directory, name), stat)
        elif (stored := list(table.names_in(directory))) and (entries := listings.get(directory)) is not None:
            for name, key in stored:
                stat = entries.get(name)
                if key and _is_gone(key[1], stat):
                    yield key, stat
                elif not (key or (stat and stat.is_directory)):
                    yield from _gone_within(table, paths.join(directory, name), stat)


def _gone_within(table: Pieces, top: bytes, stat: Stat | None) -> Iterator[tuple[Key, Stat | None]]:
    is_directory = stat is not None and stat.is_directory
    for path, key in table.within(top, only_top=is_directory):
        if _is_gone(key[1], found := stat if path == top else None):
            yield key, found


def _is_gone(version: Version, stat: Stat | None) -> bool:
    if stat is None or not stat.is_file:
        return True
    if version.ctime_ns < 0:  # It is named by its hash, and its times do not count.
        return version[:2] != stat.version[:2]
    return version != stat.version
