"""The cache of every source together. Each has a directory of its own, which its mounts hold a shared lock on."""

import fcntl
import hashlib
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from sandboxmount.vfs.store.index import Index
from sandboxmount.vfs.store.pieces import Pieces
from sandboxmount.vfs.store.record import Pins, Record

USED = "used"  # A file in each source's directory. It holds the limit, and its mtime is the last use.

_PREFIX = "source-"
_CURRENT = "source-2-"  # The number is the format. A directory of an unknown one is never read, and goes in its turn.
_EARLIER = "source-1-"  # Its record and pins are as ours. The rest is carried over when it is next mounted.
_EARLIER_LIMIT = 2 << 30  # It recorded none, and this was the default.
_MOST_UNUSED_NS = 14 * 86_400 * 10**9
_TAG = "Signature: 8a477f597d28d172789f06886806bc55\n# This is sandboxmount's cache. Backups can leave it out.\n"
_WORKING_SHARE = 8  # This part of the limit is always left for what is not pinned.


class _Evictable(NamedTuple):
    used_ns: int
    is_source: bool  # It goes after its own chunks.
    size: int
    chunk: int
    directory: Path


@dataclass(frozen=True)
class CachedSource:
    directory: Path
    files: dict[str, os.stat_result]
    pins: Pins

    @property
    def record(self) -> Record | None:
        return Record.load(self.directory) if self.directory.name.startswith((_CURRENT, _EARLIER)) else None

    @cached_property
    def limit(self) -> int:
        """The one that it is mounted with, or last was."""
        with suppress(OSError, ValueError):
            return int((self.directory / USED).read_bytes())
        return _EARLIER_LIMIT if self.directory.name.startswith(_EARLIER) else 0

    @property
    def may_be_mounted(self) -> bool:
        """SQLite keeps this file while the index is open. With no index at all, there is no telling."""
        return "index-wal" in self.files or "index" not in self.files

    @cached_property
    def size(self) -> int:
        return sum(min(stat.st_size, stat.st_blocks * 512) for stat in self.files.values())

    @property
    def used_ns(self) -> int:
        files = [self.files[USED]] if USED in self.files else self.files.values()
        return max((stat.st_mtime_ns for stat in files), default=0)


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
        """If an earlier release has cached the source, its directory takes this name now."""
        name = hashlib.sha256(os.fsencode(source)).hexdigest()[:20]
        with suppress(OSError):
            (self.path / f"{_EARLIER}{name}").rename(self.path / f"{_CURRENT}{name}")
        return self.path / f"{_CURRENT}{name}"

    def sources(self) -> list[CachedSource]:
        """The most recently used comes first."""
        self._changed_ns = None
        return sorted(self.survey(), key=lambda source: -source.used_ns)

    def note_mount(self) -> None:
        """Call this once the source's index is open. Raises OSError."""
        with suppress(OSError):
            if not (tag := self.path / "CACHEDIR.TAG").exists() or not tag.stat().st_size:
                tag.touch(0o600)
                tag.write_text(_TAG)
        os.utime(self.path, ns=(now := time.time_ns(), now))

    def forget_unused(self) -> None:
        for source in self.survey():
            if not source.pins.paths and source.files and source.used_ns < time.time_ns() - _MOST_UNUSED_NS:
                _try_to_remove(source.directory)

    def sharing(self, limit: int) -> list[CachedSource]:
        """The sources that count towards a limit. Those that were given a larger one are not its to evict."""
        return [source for source in self.survey() if source.limit <= limit]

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
        while True:
            sources = self.sharing(limit)
            allowed = max(limit - needed, sum(source.pins.size for source in sources) + limit // _WORKING_SHARE)
            excess = sum(source.size for source in sources) - allowed
            if excess <= 0 or not self.evict(sources, excess, limit):
                return

    def is_on(self, device: int) -> bool:
        with suppress(OSError):
            return self.path.stat().st_dev == device
        return False

    def evict(self, sources: list[CachedSource], size: int, limit: int, *, is_disk_full: bool = False) -> bool:
        """About that many bytes, from those sources. False if nothing could be freed."""
        chunks, is_freed = defaultdict[Path, list[int]](list), False
        for each in sorted(each for source in sources for each in _evictable(source, size, limit, is_disk_full)):
            if size <= 0:
                break
            if not each.is_source:
                chunks[each.directory].append(each.chunk)
            elif _try_to_remove(each.directory):
                chunks.pop(each.directory, None)
                is_freed = True
            else:
                continue
            size -= each.size
        for directory, numbers in chunks.items():
            with _opened(directory, limit, is_disk_full) as table:
                is_freed |= table.evict(numbers)
        self._shrunk.update(chunks)
        return is_freed

    def _look_at(self, directory: Path) -> None:
        self._surveyed.pop(directory, None)
        files = {}
        with suppress(OSError), os.scandir(directory) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    files[entry.name] = entry.stat()
            is_ours = directory.name.startswith((_CURRENT, _EARLIER))
            self._surveyed[directory] = CachedSource(directory, files, Pins.load(directory) if is_ours else Pins())

    def _directories(self) -> list[Path]:
        """A symlink is left alone, since what it leads to is not ours to remove."""
        with suppress(OSError), os.scandir(self.path) as entries:
            named = (entry for entry in entries if entry.name.startswith(_PREFIX))
            return [Path(entry) for entry in named if entry.is_dir(follow_symlinks=False)]
        return []


def _evictable(source: CachedSource, size: int, limit: int, is_disk_full: bool) -> Iterator[_Evictable]:
    rest = source.size
    if source.directory.name.startswith(_CURRENT) and "index" in source.files:
        with _opened(source.directory, limit, is_disk_full) as table:
            for used_ns, chunk_size, chunk in table.oldest(size):
                rest -= chunk_size
                yield _Evictable(min(used_ns, source.used_ns), False, chunk_size, chunk, source.directory)
    if not source.pins.paths:
        yield _Evictable(source.used_ns, True, max(rest, 0), 0, source.directory)


@contextmanager
def _opened(directory: Path, limit: int, is_disk_full: bool) -> Iterator[Pieces]:
    with closing(Index(directory / "index", limit)) as index:
        index.open_without_log() if is_disk_full else index.open()
        yield Pieces(index)


def _try_to_remove(directory: Path) -> bool:
    with suppress(OSError):
        return _remove_unless_mounted(directory)
    return False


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
