"""One source's part of the cache, while it is mounted."""

import errno
import fcntl
import logging
import math
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn, Self

import trio

from sandboxmount.remote import SandboxFacts, Stat
from sandboxmount.vfs.store.chunks import LARGEST_ROW
from sandboxmount.vfs.store.content_store import ContentStore
from sandboxmount.vfs.store.directory import USED, CacheDirectory
from sandboxmount.vfs.store.gone import GoneVersions
from sandboxmount.vfs.store.index import Index
from sandboxmount.vfs.store.open_files import OpenFiles
from sandboxmount.vfs.store.path_tables import FileIds, StoredListings
from sandboxmount.vfs.store.pieces import is_within
from sandboxmount.vfs.store.record import Pins, Record

log = logging.getLogger(__name__)

_SAVE_SECONDS = 1.0
_ERASE_SECONDS = 5.0  # Emptying the log waits for the disk, so it is not done at each save.
_ENTRIES_PER_SECOND = 10_000
_LONGEST_PAUSE = 20.0
_MOST_NAMES = 8
_MOST_UNSAVED = 4 << 20
_STEPS = 32  # Room is made for this part of the limit at a time.
_LISTINGS_SHARE = 8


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
        self.size = 0  # Of the sources that share our limit: as last measured, and what we have added since.
        self.index = Index(self._directory / "index", limit)
        self._room = 0  # How much may be added before room is made again.
        self._unsaved_bytes = 0
        self._index_size = 0  # When room was last made.
        self.contents = ContentStore(self.index, limit, self._before_adding, self._save_soon)
        self.listings = StoredListings(self.index, self._save_soon)
        self.file_ids = FileIds(self.index, self._save_soon)
        self.open_files = OpenFiles()
        self.gone = GoneVersions(self.contents, self.listings, self.open_files)
        self.record = Record.load(self._directory)

    def __enter__(self) -> Self:
        self._open()
        self._trim(0)
        return self

    def __exit__(self, *_error: object) -> None:
        while self.contents.read_adopted():
            pass
        self.gone.in_use = tuple
        self._tidy()
        for _ in self._rewrite():
            pass
        self._erase()
        self.index.close()
        self._trim(0)
        self._unlock()

    async def run(self) -> NoReturn:
        erased_at = -math.inf
        while True:
            is_unfinished = self.gone.waiting or self.contents.table.chunks.is_in_log
            with trio.move_on_after(_ERASE_SECONDS if is_unfinished else math.inf):
                await self._is_due.wait()
            await trio.sleep(_SAVE_SECONDS)
            while self.contents.read_adopted():
                await trio.lowlevel.checkpoint()
            # A listing is saved whole, so a huge one that keeps changing must not be saved every second.
            pause = min(self.listings.unsaved_entries // _ENTRIES_PER_SECOND * _SAVE_SECONDS, _LONGEST_PAUSE)
            self._is_due = trio.Event()
            self._tidy()
            for _ in self._rewrite():
                await trio.lowlevel.checkpoint()
            if self.contents.table.chunks.is_in_log and trio.current_time() >= erased_at + _ERASE_SECONDS:
                self._erase()
                erased_at = trio.current_time()
            await trio.sleep(pause)

    def save(self) -> None:
        if not self.index.is_current:
            self._open()
            self.measure()
        if not all([self.contents.save(self.load_pins().paths), self.listings.save(), self.file_ids.save()]):
            self._save_soon()
        self._unsaved_bytes = 0
        self._note_use()
        self.index.notice_others()
        if self.index.size > self._index_size + self.limit // _STEPS:  # Listings come with no call for room.
            self._trim(0)

    def move_tree(self, source: bytes, destination: bytes, *, exchange: bool) -> None:
        """Cached bytes follow a directory that we have renamed."""
        pins, aside = self.load_pins().paths, b"aside"
        moves = [(source, aside), (destination, source), (aside, destination)] if exchange else [(source, destination)]
        for old, new in moves:
            self.contents.move_tree(old, new, stays_pinned=new == aside or is_within(new, pins))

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
        self._cache.sources()
        self._add_up()

    def nameless_file(self) -> int:
        """The descriptor of a new file on the cache's disk. Raises OSError."""
        self._cache.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=self._cache.path, buffering=0) as file:
            return os.dup(file.fileno())

    def release_disk(self, device: int) -> bool:
        """Give some of the journal's disk back. Adopted files are on it, and the rest may be. False if none is."""
        if not (is_released := self.contents.release_adopted()) and self._cache.is_on(device):
            self.index.close()
            is_released = self._cache.evict(self._cache.sources(), _MOST_UNSAVED, self.limit, is_disk_full=True)
        self.save()
        self.measure()
        return is_released

    def load_pins(self) -> Pins:
        return Pins.load(self._directory)

    def save_pins(self, pins: Pins) -> None:
        """Raises OSError."""
        before = self.load_pins()
        self.save()
        try:
            pins.save(self._directory)
        except OSError as error:  # Its own errno would seem to be about the pinned path.
            raise OSError(errno.EIO, f"cannot write to {self._cache.path}: is its disk full or read-only?") from error
        if pins.paths != before.paths:
            self.contents.table.unpin_outside(pins.paths)

    def pinned_elsewhere(self) -> int:
        """The bytes that the sources that share our limit have pinned."""
        return sum(each.pins.size for each in self._cache.sharing(self.limit) if each.directory != self._directory)

    def _save_soon(self) -> None:
        self._is_due.set()

    def _tidy(self) -> None:
        """Save, and drop the versions that are gone."""
        self.save()
        if not self.contents.table.moves:  # A tree that is still at its old path would seem to be gone.
            self.gone.drop(self.load_pins().paths)
        self.contents.guesses.drop_doubted(self.open_files.is_used)
        if self.contents.has_unsaved:
            self.save()

    def _rewrite(self) -> Iterator[None]:
        """Erase the unused parts of chunk files, in short steps. What cannot be done now waits for the next save."""
        chunks, due = self.contents.table.chunks, self.contents.to_rewrite
        for chunk in list(due):
            if chunks.can_rewrite(chunk):
                yield from self.contents.rewrite(chunk)
                if self.contents.has_unsaved:
                    self.save()
            if not chunks.exists(chunk):
                due.remove(chunk)

    def _erase(self) -> None:
        self.contents.table.chunks.is_in_log = not self.index.empty_log()

    def _before_adding(self, size: int) -> None:
        # A cache that was cleared is noticed at the next save, which is soon enough for rows that follow others.
        can_wait = self._unsaved_bytes and size <= LARGEST_ROW
        if size > self._room or not (can_wait or self.index.is_current):
            self._tidy()
            room = max(self.limit // _STEPS, size)
            self._trim(room + self.limit // _STEPS * 2)  # Rows take room in the log too.
            self._room = room
        elif self._unsaved_bytes > _MOST_UNSAVED:
            self.save()
        self._room -= size
        self._unsaved_bytes += size
        self.size += size

    def _trim(self, needed: int) -> None:
        limit = self._shared_limit()
        most = limit // _LISTINGS_SHARE
        if self._index_size and self.index.size > most and self.listings.size + self.file_ids.size > most:
            for table in (self.listings, self.file_ids):
                table.evict(self.load_pins().paths)
        self._cache.forget_unused()
        self._cache.trim(limit, needed)
        self.index.notice_others()
        self._index_size = self.index.size
        self._add_up()

    def _add_up(self) -> None:
        self.size = sum(source.size for source in self._cache.sharing(self._shared_limit()))

    def _shared_limit(self) -> int:
        """Another mount of this source may have a larger one."""
        with suppress(OSError, ValueError):
            return max(self.limit, int((self._directory / USED).read_bytes()))
        return self.limit

    def _note_use(self) -> None:
        with suppress(OSError):
            os.utime(self._directory / USED, ns=(now := time.time_ns(), now))

    def _open(self) -> None:
        """This is done again whenever the cache has been cleared, or found damaged."""
        self._unlock()
        try:
            self._cache.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._directory.mkdir(mode=0o700, exist_ok=True)
            self._lock = os.open(self._directory, os.O_RDONLY | os.O_DIRECTORY)
            fcntl.flock(self._lock, fcntl.LOCK_SH)
            self.open_files.lock_on(self._lock)
            self.index.open()
            self._erase()  # A mount may have been killed before it could.
            if (is_alone := _is_alone(self._lock)) and self.index.is_current:
                self.contents.table.chunks.remove_orphans()
            limit = self.limit if is_alone else self._shared_limit()
            (self._directory / USED).touch(0o600)
            with suppress(OSError), (self._directory / USED).open("r+b") as file:
                file.write(b"%20d" % limit)  # In place, so that no other process finds it empty.
            self._cache.note_mount()
            if self.record and not Record.load(self._directory):
                self.record.save(self._directory)
        except OSError as error:
            log.debug("cannot open the cache: %s", error)

    def _unlock(self) -> None:
        self.open_files.lock_on(None)
        if self._lock is not None:
            os.close(self._lock)
        self._lock = None


def _is_alone(lock: int) -> bool:
    """Whether no other mount holds the source's directory."""
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    finally:
        fcntl.flock(lock, fcntl.LOCK_SH)
    return True
