"""The local file that holds a write's bytes."""

import contextlib
import errno
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Self

from sandboxmount.remote import os_error
from sandboxmount.vfs.outbox.checksum import BlockSums, Extent


class Spool:
    """A sparse file, with each written range at the offset that it has in the sandbox's file.

    A draft writes it and may remove it. Once its change is submitted, only the queue removes it.
    """

    __slots__ = ("_descriptor", "_sums", "path")

    def __init__(self, path: Path | None, descriptor: int | None = None) -> None:
        self.path = path  # None for a file that has no name.
        self._descriptor = descriptor
        self._sums = BlockSums()

    @classmethod
    def create(cls, path: Path) -> Self:
        return cls(path, os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600))

    def write(self, offset: int, data: bytes) -> None:
        try:
            if self._write_some(offset, data) != len(data):
                raise os_error(errno.ENOSPC)
            self._sums.note_write(offset, data, self.read)
        except OSError:
            self._sums.forget(offset, offset + len(data))
            raise

    def truncate(self, length: int) -> None:
        assert self._descriptor is not None
        self._sums.forget(length)
        os.ftruncate(self._descriptor, length)

    def read(self, offset: int, length: int) -> bytes:
        if self._descriptor is not None:
            return _read_exactly(self._descriptor, offset, length)
        assert self.path is not None
        with self.path.open("rb", buffering=0) as file:
            return _read_exactly(file.fileno(), offset, length)

    def checksum(self, extents: Sequence[Extent]) -> int | None:
        """None if there are no bytes. Most of the work was done as they were written."""
        return self._sums.checksum(extents, self.read) if extents else None

    def close(self) -> None:
        """It can still be used by its name. Thousands of spools may be unsent, and cannot all stay open."""
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def keep_open(self) -> None:
        """Stay readable even if the file is removed."""
        if self.path and self._descriptor is None:
            with contextlib.suppress(OSError):  # Reading it then fails in the same way.
                self._descriptor = os.open(self.path, os.O_RDONLY)

    def remove(self) -> None:
        self.close()
        if self.path:
            self.path.unlink(missing_ok=True)

    def _write_some(self, offset: int, data: bytes) -> int:
        if self._descriptor is not None:
            return os.pwrite(self._descriptor, data, offset)
        assert self.path is not None
        with self.path.open("r+b", buffering=0) as file:
            return os.pwrite(file.fileno(), data, offset)


def is_spool_long_enough(spool: Path | None, extents: Sequence[Extent]) -> bool:
    if not extents:
        return True
    try:
        return spool is not None and spool.is_file() and spool.stat().st_size >= max(end for _, end in extents)
    except OSError:
        return False


def is_spool_intact(spool: Path | None, extents: Sequence[Extent], checksum: int | None) -> bool:
    """This reads all of the extents."""
    if not (spool and extents and is_spool_long_enough(spool, extents)):
        return not extents
    try:
        with spool.open("rb", buffering=0) as file:
            return is_open_spool_intact(file.fileno(), extents, checksum)
    except OSError:
        return False


def is_open_spool_intact(descriptor: int, extents: Sequence[Extent], checksum: int | None) -> bool:
    """With no checksum, only its length can be checked. Raises OSError."""
    length = os.fstat(descriptor).st_size
    if any(end > length for _, end in extents):
        return False
    return checksum is None or checksum == BlockSums().checksum(extents, partial(_read_exactly, descriptor))


def _read_exactly(descriptor: int, offset: int, length: int) -> bytes:
    data = os.pread(descriptor, length, offset)
    if len(data) != length:
        raise os_error(errno.EIO)
    return data
