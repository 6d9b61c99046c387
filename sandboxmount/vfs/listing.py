"""What is known of one directory in the sandbox."""

import math
from typing import NamedTuple

import trio

from sandboxmount.remote import Entries, Stat

_MOST_DOUBTS = 256


class Doubt(NamedTuple):
    raised: float
    due: float  # Until then the entry is still believed.


class Listing:
    """One scan's entries, kept up by our own changes and by asking about single names. Times are trio's."""

    __slots__ = ("_sorted", "arrived", "asked", "cap", "doubts", "entries", "error", "singles", "updated", "used_at")

    def __init__(self, entries: Entries, asked: float, error: int = 0) -> None:
        self.entries = entries
        self.asked = asked  # It shows everything that happened before this.
        self.arrived = trio.current_time()
        self.error = error  # Why it could not be listed. It then holds only the names in `updated`.
        self.cap = math.inf  # It expires by then, watched or not.
        self.updated: dict[bytes, float] = {}  # Names known from later than `asked`.
        self.doubts: dict[bytes, Doubt] = {}
        self.singles = 0  # How many names were asked about in place of a new scan.
        self.used_at = -math.inf
        self._sorted: tuple[list[bytes], list[bytes]] | None = None

    @property
    def names(self) -> list[bytes]:
        return self._sort()[0]

    @property
    def subdirectories(self) -> list[bytes]:
        return self._sort()[1]

    def record(self, name: bytes, stat: Stat | None, at: float, grace: float | None = None) -> None:
        """With `grace`, this is the reply to our own change, which may be older than an event that came first."""
        before = self.entries.get(name)
        if stat is None:
            self.entries.pop(name, None)
        else:
            self.entries[name] = stat
        if before is None or stat is None or before.is_directory != stat.is_directory:
            self._sorted = None
        self.updated[name] = at
        if (doubt := self.doubts.get(name)) and doubt.raised <= at:
            if grace is None:
                del self.doubts[name]
            else:
                self.doubts[name] = Doubt(at, at + grace)

    def doubt(self, name: bytes, due: float) -> None:
        earlier = self.doubts.get(name)
        self.doubts[name] = Doubt(trio.current_time(), min(due, earlier.due) if earlier else due)
        if len(self.doubts) > _MOST_DOUBTS:
            self.expire(min(doubt.due for doubt in self.doubts.values()))

    def expire(self, at: float) -> None:
        self.cap = min(self.cap, at, *(doubt.due for doubt in self.doubts.values()))
        self.doubts.clear()
        self.updated.clear()

    def _sort(self) -> tuple[list[bytes], list[bytes]]:
        if self._sorted is None:
            names = sorted(self.entries)
            self._sorted = names, [name for name in names if self.entries[name].is_directory]
        return self._sorted
