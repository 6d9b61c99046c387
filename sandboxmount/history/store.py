"""One source's history on disk: a log that is only appended to, and a compressed file for each contents.

Mounts and commands share it. Writers take turns by a lock on its directory, and readers need none.
"""

import fcntl
import os
import shutil
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sandboxmount.history import HistoryError
from sandboxmount.history.records import DAMAGE, Mark, Record, Version, decode, digest_of, encode
from sandboxmount.history.timeline import Timeline

LOG = "log-1"  # The number is the format.
_OBJECTS = "objects"
_MOST_SYNCED_SINGLY = 32


class Store:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.timeline = Timeline()
        self.bytes_added = 0
        self._read_up_to, self._last_line = 0, b""
        self._lines: list[bytes] = []
        self._unsynced: list[Path] = []

    def load(self) -> Timeline:
        """Take in what others have written. A last line with no end was cut short, and never counted."""
        try:
            log = (self.directory / LOG).open("rb")
        except FileNotFoundError:
            if any(self.directory.glob("log-*")):
                raise HistoryError(f"a later release of sandboxmount wrote {self.directory}: upgrade") from None
            return self._reset()
        with log:
            log.seek(self._read_up_to - len(self._last_line))
            if log.read(len(self._last_line)) != self._last_line:  # It has been pruned or cleared.
                self._reset()
                log.seek(0)
            timeline = self.timeline
            for line in log:
                if line.endswith(b"\n"):
                    self._read_up_to, self._last_line = self._read_up_to + len(line), line
                    time_ns = timeline.records[-1].time_ns if timeline.records else 0
                    timeline.add(decode(line[:-1]) or Mark(DAMAGE, b"/", time_ns))
        return timeline

    def read(self, version: Version) -> bytes | None:
        """None if its contents were not kept, have made room for others, or are damaged."""
        if not version.digest:
            return None
        if (data := self.read_object(version.digest)) is not None:
            return data
        # A file that has only grown since has these contents at its start.
        for later in self.timeline.versions(version.path):
            data = self.read_object(later.digest) if later.extends and later.size > version.size else None
            if data and digest_of(data[: version.size]) == version.digest:
                return data[: version.size]
        return None

    def why_missing(self, version: Version) -> str:
        is_there = version.digest and (self.directory / _OBJECTS / version.digest).exists()
        return version.problem or ("it is damaged" if is_there else "it made room for others, within --history-size")

    def read_object(self, digest: str) -> bytes | None:
        with suppress(OSError, zlib.error):
            if digest_of(data := zlib.decompress((self.directory / _OBJECTS / digest).read_bytes())) == digest:
                return data
        return None

    def digests(self) -> set[str]:
        return {each.name for each in os.scandir(self.directory / _OBJECTS)}

    def object_sizes(self) -> dict[str, int]:
        """The room that each takes on the disk."""
        with os.scandir(self.directory / _OBJECTS) as entries:
            return {entry.name: entry.stat().st_blocks * 512 for entry in entries}

    @contextmanager
    def writing(self) -> Iterator[Timeline]:
        """The methods below are for this block. Once it has ended well, what it added would survive a power cut."""
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._locked():
            (self.directory / _OBJECTS).mkdir(exist_ok=True)
            try:
                yield self.load()
                self._commit()
            except BaseException:
                self._reset()
                raise
            finally:
                self._lines.clear()

    def add(self, record: Record, data: bytes | None = None) -> None:
        if isinstance(record, Version):
            last = self.timeline.latest(record.path)
            if data is not None:
                extends = bool(last and 0 < last.size < len(data) and digest_of(data[: last.size]) == last.digest)
                record = record._replace(digest=self.add_object(data), size=len(data), extends=extends)
            if (
                last
                and not record.role
                and (last.state, last.stamp) == (record.state, record.stamp)
                and not record.copies
            ):
                return
        record = record._replace(time_ns=record.time_ns or time.time_ns())
        self.timeline.add(record)
        self._lines.append(encode(record))

    def add_object(self, data: bytes) -> str:
        if self.read_object(digest := digest_of(data)) is None:
            self.bytes_added += (path := self.directory / _OBJECTS / digest).write_bytes(zlib.compress(data, 1))
            self._unsynced.append(path)
        return digest

    def rewrite(self, records: Iterable[Record]) -> None:
        self._commit()
        (new := self.directory / "new-log").write_bytes(b"".join(map(encode, records)))
        _sync([new])
        new.replace(self.directory / LOG)
        _sync([self.directory])
        self._reset()
        self.load()

    def remove_objects(self, digests: Iterable[str]) -> None:
        self._commit()
        for digest in digests:
            (self.directory / _OBJECTS / digest).unlink()

    def clear(self) -> None:
        """What names the source stays, since a mount may go on writing here."""
        with self._locked():
            for log in self.directory.glob("*log*"):
                log.unlink()
            shutil.rmtree(self.directory / _OBJECTS, ignore_errors=not (self.directory / _OBJECTS).exists())

    def _commit(self) -> None:
        """The contents are on the disk before any line names them."""
        if self._unsynced:
            _sync([*filter(Path.exists, self._unsynced), self.directory / _OBJECTS])
            self._unsynced.clear()
        if not self._lines:
            return
        text = b"".join(self._lines)
        (path := self.directory / LOG).touch()
        os.truncate(path, self._read_up_to)
        try:
            with path.open("ab") as log:
                log.write(text)
            _sync([path, *([] if self._read_up_to else [self.directory, *self.directory.parents[:2]])])
        except OSError:
            os.truncate(path, self._read_up_to)  # The caller may try again.
            raise
        self.bytes_added += len(text)
        self._read_up_to, self._last_line = self._read_up_to + len(text), self._lines[-1]
        self._lines.clear()

    def _reset(self) -> Timeline:
        self.timeline, self._read_up_to, self._last_line = Timeline(), 0, b""
        return self.timeline

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with _opened(self.directory) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield


def _sync(paths: list[Path]) -> None:
    if len(paths) <= _MOST_SYNCED_SINGLY:
        for path in paths:
            with _opened(path) as descriptor:
                os.fsync(descriptor)
        return
    import ctypes

    with _opened(paths[-1]) as descriptor:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
