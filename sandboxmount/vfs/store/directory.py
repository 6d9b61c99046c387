"""The cache of every source together. Each has a directory of its own, which its mounts hold a shared lock on."""

import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from sandboxmount.vfs.store.record import Pins, Record
from sandboxmount.vfs.store.segments import SUFFIX

_PREFIX = "source-"
_FORMAT = 1  # It is part of each directory's name, so one of another format is never read, and is evicted in its turn.
_WORKING_SHARE = 8  # This part of the limit is always left for segments that are not pinned.


class _Evictable(NamedTuple):
    used_ns: int
    is_source: bool  # It goes after its own segments.
    size: int
    path: str


@dataclass(frozen=True)
class CachedSource:
    directory: Path
    files: dict[str, os.stat_result]
    pins: Pins

    @property
    def record(self) -> Record | None:
        return Record.load(self.directory) if self.directory.name.startswith(f"{_PREFIX}{_FORMAT}-") else None

    @property
    def may_be_mounted(self) -> bool:
        """SQLite keeps this file while the index is open. With no index at all, there is no telling."""
        return "index-wal" in self.files or "index" not in self.files

    @cached_property
    def size(self) -> int:
        return sum(stat.st_size for stat in self.files.values())

    @property
    def used_ns(self) -> int:
        return max((stat.st_mtime_ns for stat in self.files.values()), default=0)

    @property
    def segments(self) -> dict[int, os.stat_result]:
        named = ((name.removesuffix(SUFFIX), stat) for name, stat in self.files.items() if name.endswith(SUFFIX))
        return {int(number): stat for number, stat in named if number.isdecimal()}

    @cached_property
    def evictable(self) -> list[_Evictable]:
        return list(_evictable(self))


class CacheDirectory:
    """The files themselves are the only account of size and use, so no crash or other process can put it wrong.

    A source that is not mounted cannot grow, so making room looks at it again only once some mount has begun.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._changed_ns: int | None = None  # The mtime of `path` at the last whole survey.
        self._surveyed: dict[Path, CachedSource] = {}
        self._shrunk: set[Path] = set()  # We have evicted from these since.

    def directory_of(self, source: str) -> Path:
        return self.path / f"{_PREFIX}{_FORMAT}-{hashlib.sha256(os.fsencode(source)).hexdigest()[:20]}"

    def sources(self) -> list[CachedSource]:
        """The most recently used comes first."""
        self._changed_ns = None
        return sorted(self.survey(), key=lambda source: -source.used_ns)

    def note_mount(self) -> None:
        """Call this once the source's index is open. Raises OSError."""
        os.utime(self.path, ns=(now := time.time_ns(), now))

    def survey(self) -> list[CachedSource]:
        changed_ns = None
        with suppress(OSError):
            changed_ns = self.path.stat().st_mtime_ns
        if changed_ns is None or changed_ns != self._changed_ns:
            self._changed_ns, self._surveyed = changed_ns, {}
            directories = self._directories()
        else:
            directories = [*self._shrunk, *(path for path, source in self._surveyed.items() if source.may_be_mounted)]
        self._shrunk.clear()
        for directory in directories:
            self._look_at(directory)
        return list(self._surveyed.values())

    def find(self, source: str) -> Record | None:
        """The source may be written in any way that it has been mounted by."""
        if record := Record.load(self.directory_of(source)):
            return record
        records = (each.record for each in self.sources())
        return next((record for record in records if record and source in record.mounted_as), None)

    def remove(self, source: CachedSource) -> None:
        """A mount that is using it starts again with nothing. Raises OSError."""
        with suppress(FileNotFoundError):  # Another process may be evicting it.
            if not _remove_unless_mounted(source.directory):
                for name in os.listdir(source.directory):
                    with suppress(FileNotFoundError, IsADirectoryError):
                        (source.directory / name).unlink()

    def trim(self, limit: int, needed: int) -> None:
        """Evict what was used longest ago, until `needed` more bytes are within the limit."""
        sources = self.survey()
        if (total := sum(source.size for source in sources) + needed) <= limit:
            return
        candidates = sorted(each for source in sources for each in source.evictable)
        unpinned = sum(each.size for each in candidates) + needed
        for each in candidates:
            if total <= limit or unpinned <= limit // _WORKING_SHARE:
                return
            if self._evict(each):
                total, unpinned = total - each.size, unpinned - each.size

    def is_on(self, device: int) -> bool:
        with suppress(OSError):
            return self.path.stat().st_dev == device
        return False

    def evict_oldest(self) -> bool:
        """False if there is nothing to evict."""
        return any(map(self._evict, sorted(each for source in self.sources() for each in source.evictable)))

    def _evict(self, candidate: _Evictable) -> bool:
        path = Path(candidate.path)
        try:
            if candidate.is_source:
                return _remove_unless_mounted(path)
            path.unlink(missing_ok=True)
        except OSError:
            return False
        self._shrunk.add(path.parent)
        return True

    def _look_at(self, directory: Path) -> None:
        self._surveyed.pop(directory, None)
        files = {}
        with suppress(OSError), os.scandir(directory) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    files[entry.name] = entry.stat()
            is_ours = directory.name.startswith(f"{_PREFIX}{_FORMAT}-")
            self._surveyed[directory] = CachedSource(directory, files, Pins.load(directory) if is_ours else Pins())

    def _directories(self) -> list[Path]:
        """A symlink is left alone, since what it leads to is not ours to remove."""
        with suppress(OSError), os.scandir(self.path) as entries:
            named = (entry for entry in entries if entry.name.startswith(_PREFIX))
            return [Path(entry) for entry in named if entry.is_dir(follow_symlinks=False)]
        return []


def _evictable(source: CachedSource) -> Iterator[_Evictable]:
    segments = source.segments
    for number, stat in segments.items():
        if number not in source.pins.segments:
            yield _Evictable(stat.st_mtime_ns, False, stat.st_size, f"{source.directory}/{number}{SUFFIX}")
    if not source.pins.paths:
        rest = source.size - sum(stat.st_size for stat in segments.values())
        yield _Evictable(source.used_ns, True, rest, str(source.directory))


def _remove_unless_mounted(directory: Path) -> bool:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(directory)
    except BlockingIOError:
        return False
    finally:
        os.close(descriptor)
    return True
