"""The directories that are followed, each as it was last reported."""

import sys

from sandboxmount.remote import Entries, Stat, paths
from sandboxmount.vfs.cache import PathMap

MOST_ENTRIES = 150_000


class Snapshots:
    def __init__(self) -> None:
        # None until the directory has been listed. Nothing is evicted: callers ask `has_room` first.
        self._by_path = PathMap[Entries | None](sys.maxsize)
        self._size = 0

    def __contains__(self, directory: bytes) -> bool:
        return directory in self._by_path

    def directories(self) -> set[bytes]:
        return set(self._by_path)

    def below(self, top: bytes) -> list[bytes]:
        """The followed directories at and below `top`, parents first."""
        return [path for path, _ in self._by_path.tree(top)]

    def entries(self, directory: bytes) -> Entries | None:
        return self._by_path.get(directory)

    def has_room(self, directory: bytes, entries: int) -> bool:
        growth = entries - len(self.entries(directory) or ())
        return growth <= 0 or self._size + growth <= MOST_ENTRIES

    def put(self, directory: bytes, entries: Entries | None) -> None:
        self._size += len(entries or ()) - len(self.entries(directory) or ())
        self._by_path[directory] = None if entries is None else dict(entries)

    def drop(self, directory: bytes) -> None:
        self._size -= len(self._by_path.pop(directory) or ())

    def stat(self, path: bytes) -> Stat | None:
        directory, name = paths.split(path)
        return (self.entries(directory) or {}).get(name)

    def record(self, path: bytes, stat: Stat | None) -> None:
        """Does nothing if its directory has no snapshot."""
        directory, name = paths.split(path)
        if (entries := self.entries(directory)) is None:
            return
        self._size += (stat is not None) - (name in entries)
        if stat is None:
            entries.pop(name, None)
        else:
            entries[name] = stat

    def rename(self, old: bytes, new: bytes, *, is_exchange: bool = False) -> None:
        """Move an entry, with the snapshots below it."""
        moved, displaced = self.stat(old), self.stat(new)
        self.record(old, displaced if is_exchange else None)
        self.record(new, moved)
        if not is_exchange:
            for directory in self.below(new):
                self.drop(directory)
        trees = [(self._by_path.pop_tree(source), source, target) for source, target in ((old, new), (new, old))]
        for tree, source, target in trees:
            for path, snapshot in tree:
                self._by_path[target + path.removeprefix(source)] = snapshot
