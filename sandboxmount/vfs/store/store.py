"""One source's part of the cache, while it is mounted."""

import errno
import fcntl
import logging
import os
import tempfile
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn, Self

import trio

from sandboxmount.remote import SandboxFacts, Stat
from sandboxmount.vfs.store.content_store import ContentStore
from sandboxmount.vfs.store.directory import CacheDirectory, CachedSource
from sandboxmount.vfs.store.index import Index
from sandboxmount.vfs.store.path_tables import FileIds, StoredListings
from sandboxmount.vfs.store.record import Pins, Record
from sandboxmount.vfs.store.segments import Segment, Segments

log = logging.getLogger(__name__)

_SAVE_SECONDS = 1.0
_ENTRIES_PER_SECOND = 10_000
_LONGEST_PAUSE = 20.0
_MOST_NAMES = 8


class Store:
    """Use it in a `with` block. Opening reads no contents or listings, so it takes no longer when there are many."""

    def __init__(self, cache: CacheDirectory, source: str, limit: int, mounted_as: str | None = None) -> None:
        self.limit = limit
        self._cache = cache
        self._source = source
        self._mounted_as = [mounted_as] if mounted_as and mounted_as != source else []
        self._directory = cache.directory_of(source)
        self._lock: int | None = None
        self._is_due = trio.Event()
        self._size_before = 0  # With what has been appended, this is the size of the whole cache.
        self._on_disk: set[int] | None = None  # The segments, if the index may have rows for others.
        self._index = Index(self._directory / "index", limit // 8)
        self._index_size = 0  # When room was last made.
        self._capacity = max(limit // 256, min(limit // 16, 4 << 20))
        self._segments = Segments(self._directory, self._capacity, self._make_room, self._save_soon)
        self.contents = ContentStore(self._index, self._segments, limit, self._save_soon)
        self.listings = StoredListings(self._index, self._save_soon)
        self.file_ids = FileIds(self._index, self._save_soon)
        self.record = Record.load(self._directory)

    def __enter__(self) -> Self:
        self._open()
        self._make_room(0)
        return self

    def __exit__(self, *_: object) -> None:
        while self.contents.copy_adopted():
            pass
        self.save()
        self._segments.close()
        self._index.close()
        self._make_room(0)
        self._unlock()

    @property
    def size(self) -> int:
        """Of every source's cache together, as last measured."""
        return self._size_before + self._segments.appended

    @property
    def newest_segment(self) -> Segment | None:
        return self._segments.newest

    async def run(self) -> NoReturn:
        while True:
            await self._is_due.wait()
            await trio.sleep(_SAVE_SECONDS)
            while self.contents.copy_adopted():
                await trio.lowlevel.checkpoint()
            # A listing is saved whole, so a huge one that keeps changing must not be saved every second.
            pause = min(self.listings.unsaved_entries // _ENTRIES_PER_SECOND * _SAVE_SECONDS, _LONGEST_PAUSE)
            self._is_due = trio.Event()
            self.save()
            await trio.sleep(pause)

    def save(self) -> None:
        if not self._index.is_current:
            self._open()
            self.measure()
        if not all([self.contents.save(), self.listings.save(), self.file_ids.save()]):
            self._save_soon()
        self._segments.save_use()
        if self._on_disk is not None:
            self.contents.forget_evicted(self._on_disk)
            self._on_disk = None
        if self._index.is_too_large:
            for table in (self.listings, self.file_ids):
                table.evict(self.load_pins().paths)
        if self._index.size > self._index_size + self._capacity // 2:  # Listings alone never begin a segment.
            self.trim()

    def trim(self) -> None:
        """Evict until the cache is within its limit, with room for the newest segment to fill."""
        self._make_room(self._capacity)

    def remember(self, facts: SandboxFacts, root: Stat) -> None:
        names = dict.fromkeys([*self._mounted_as, *(self.record.mounted_as if self.record else ())])
        latency = self.record.latency if self.record else 0.0
        self.record = Record(self._source, tuple(names)[:_MOST_NAMES], facts, root, latency=latency)
        with suppress(OSError):
            self.record.save(self._directory)

    def remember_latency(self, latency: float) -> None:
        if record := Record.load(self._directory):  # Another mount may have saved it since we did.
            with suppress(OSError):
                replace(record, latency=latency).save(self._directory)

    def measure(self) -> None:
        """Take in what other processes have added and removed."""
        self._take_in(self._cache.sources())

    def _take_in(self, sources: list[CachedSource]) -> None:
        self._size_before = sum(source.size for source in sources) - self._segments.appended
        self._on_disk = {number for each in sources if each.directory == self._directory for number in each.segments}
        self._segments.keep_only(self._on_disk)

    def nameless_file(self) -> int:
        """The descriptor of a new file on the cache's disk. Raises OSError."""
        self._cache.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=self._cache.path, buffering=0) as file:
            return os.dup(file.fileno())

    def release_disk(self, device: int) -> bool:
        """Give some of the journal's disk back. Adopted files are on it, and the rest may be. False if none is."""
        self._segments.save_use()
        is_released = self.contents.release_adopted() or (self._cache.is_on(device) and self._cache.evict_oldest())
        self.measure()
        return is_released

    def load_pins(self) -> Pins:
        return Pins.load(self._directory)

    def save_pins(self, pins: Pins) -> None:
        """Raises OSError."""
        self.save()
        try:
            pins.save(self._directory)
        except OSError as error:  # Its own errno would seem to be about the pinned path.
            raise OSError(errno.EIO, f"cannot write to {self._cache.path}: is its disk full or read-only?") from error

    def pinned_elsewhere(self) -> int:
        """The bytes that other sources have pinned."""
        return sum(source.pins.size for source in self._cache.survey() if source.directory != self._directory)

    def _save_soon(self) -> None:
        self._is_due.set()

    def _make_room(self, needed: int) -> None:
        if needed and not self._index.is_current:
            self._open()
        self._segments.save_use()
        self._cache.trim(self.limit, needed)
        self._index_size = self._index.size
        self._take_in(self._cache.survey())

    def _open(self) -> None:
        """This is done again whenever the cache has been cleared, or found damaged."""
        self._unlock()
        try:
            self._cache.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._directory.mkdir(mode=0o700, exist_ok=True)
            self._lock = os.open(self._directory, os.O_RDONLY | os.O_DIRECTORY)
            fcntl.flock(self._lock, fcntl.LOCK_SH)
            self._index.open()
            self._cache.note_mount()
            if self.record and not Record.load(self._directory):
                self.record.save(self._directory)
        except OSError as error:
            log.debug("cannot open the cache: %s", error)

    def _unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
        self._lock = None
