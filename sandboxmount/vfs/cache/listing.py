"""What is known of one directory in the sandbox."""

import math
from enum import Enum, auto
from typing import NamedTuple

import trio

from sandboxmount.remote import Entries, Stat, digest_of

_MOST_STALE_NAMES = 256


class ListingState(Enum):
    COMPLETE = auto()
    PARTIAL = auto()  # No scan was made. It holds only names that were asked about one by one.
    UNLISTABLE = auto()  # Likewise, but because the sandbox refused the scan.


class StaleMark(NamedTuple):
    made: float
    effective: float  # Until then the entry is still believed.


class Listing:
    """One scan's entries, kept up by our own changes and by stats of single names. Times are trio's."""

    __slots__ = (
        "_digest", "_sorted", "arrived", "asked", "entries", "error", "expires_by", "has_hard_links", "matched_at",
        "renewed_at", "single_stats", "stale", "state", "updated", "used_at",
    )  # fmt: skip

    def __init__(
        self, entries: Entries, asked: float, state: ListingState = ListingState.COMPLETE, error: int = 0
    ) -> None:
        self.entries = entries
        self.has_hard_links = any(stat.links > 1 and stat.is_file for stat in entries.values())
        self.state = state
        self.error = error  # Why it is unlistable.
        self.asked = asked  # It shows everything that happened before this.
        self.arrived = trio.current_time()
        self.matched_at = asked  # A watch that began by this time has missed nothing that it lacks.
        self.renewed_at = self.arrived  # Its life under a watch counts from this.
        self.expires_by = math.inf  # Whether it is watched or not.
        self.updated: dict[bytes, float] = {}  # Names that are known from later than `asked`.
        self.stale: dict[bytes, StaleMark] = {}  # Names that may have changed.
        self.single_stats = 0  # How many names were asked about in place of a new scan.
        self.used_at = -math.inf
        self._sorted: tuple[list[bytes], list[bytes]] | None = None
        self._digest = ""

    @property
    def digest(self) -> str:
        self._digest = self._digest or digest_of(self.entries)
        return self._digest

    @property
    def names(self) -> list[bytes]:
        return self._sort()[0]

    @property
    def subdirectories(self) -> list[bytes]:
        return self._sort()[1]

    def known_at(self, name: bytes) -> float:
        return self.updated.get(name, self.asked if self.state is ListingState.COMPLETE else -math.inf)

    def note_use(self) -> None:
        self.used_at = trio.current_time()

    def record(self, name: bytes, stat: Stat | None, at: float, grace: float | None = None) -> None:
        """With `grace`, this is the reply to our own change, which may be older than an event that came first."""
        self.set_entry(name, stat)
        self.updated[name] = at
        if (mark := self.stale.get(name)) and mark.made <= at:
            if grace is None:
                del self.stale[name]
            else:
                self.stale[name] = StaleMark(at, at + grace)

    def set_entry(self, name: bytes, stat: Stat | None) -> None:
        before = self.entries.get(name)
        if stat != before:
            self._digest = ""
        if stat is None:
            self.entries.pop(name, None)
        else:
            self.entries[name] = stat
            self.has_hard_links |= stat.links > 1 and stat.is_file
        if before is None or stat is None or before.is_directory != stat.is_directory:
            self._sorted = None

    def mark_stale(self, name: bytes, effective: float) -> None:
        earlier = self.stale.get(name)
        self.stale[name] = StaleMark(trio.current_time(), min(effective, earlier.effective) if earlier else effective)
        # Each of our own changes brings an event, and a run of those must not expire the rest of a large directory.
        if len(self.stale) > _MOST_STALE_NAMES + len(self.updated):
            self.expire(effective)

    def expire(self, at: float) -> None:
        self.expires_by = min(self.expires_by, at, *(mark.effective for mark in self.stale.values()))
        self.stale.clear()
        self.updated.clear()

    def _sort(self) -> tuple[list[bytes], list[bytes]]:
        if self._sorted is None:
            names = sorted(self.entries)
            self._sorted = names, [name for name in names if self.entries[name].is_directory]
        return self._sorted
