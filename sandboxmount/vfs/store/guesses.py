"""The files that were only prefetched, and the memory that they take."""

from collections import OrderedDict
from collections.abc import Callable, Mapping

from sandboxmount.remote import Version, paths
from sandboxmount.vfs.store.pieces import Entry, Piece

_MOST_BYTES = 64 << 20
_ENTRY_BYTES = 512


class Guesses:
    """No row names a guess. It goes when a hint names its path, when a listing lacks it, or to make room."""

    def __init__(self) -> None:
        self._held = OrderedDict[Entry, tuple[bytes, int]]()  # With the path that each came from, and its memory.
        self._latest: dict[bytes, dict[bytes, Entry]] = {}  # By that path's directory and name.
        self._doubted: set[Entry] = set()
        self._bytes = 0

    def add(self, entry: Entry, data: bytes) -> None:
        self.discard(entry)
        self.doubt(entry.path)
        entry.pieces = [Piece(0, len(data), 0, data)] if data else []
        directory, name = paths.split(entry.path)
        self._held[entry] = entry.path, len(data) + _ENTRY_BYTES
        self._latest.setdefault(directory, {})[name] = entry
        self._bytes += len(data) + _ENTRY_BYTES
        while self._bytes > _MOST_BYTES:
            self.discard(next(iter(self._held)))

    def discard(self, entry: Entry) -> None:
        entry.pieces = [piece for piece in entry.pieces if not isinstance(piece.source, bytes)]
        if held := self._held.pop(entry, None):
            path, size = held
            self._bytes -= size
            self._doubted.discard(entry)
            directory, name = paths.split(path)
            if (names := self._latest.get(directory, {})).get(name) is entry:
                del names[name]
                if not names:
                    del self._latest[directory]

    def in_directory(self, directory: bytes) -> Mapping[bytes, Entry]:
        return self._latest.get(directory, {})

    def doubt(self, path: bytes) -> bool:
        """False if there is none from that path."""
        directory, name = paths.split(path)
        if entry := self.in_directory(directory).get(name):
            self._doubted.add(entry)
        return entry is not None

    def drop_doubted(self, is_used: Callable[[Version], bool]) -> None:
        """One may be all that is left of a file that is open."""
        for entry in [entry for entry in self._doubted if not is_used(entry.key[1])]:
            self.discard(entry)
