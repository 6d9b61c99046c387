"""The local file that holds a write's bytes."""

import contextlib
import errno
import os
from pathlib import Path
from typing import Self

from sandboxmount.remote import os_error


class Spool:
    """A sparse file, with each written range at the offset that it has in the sandbox's file.

    A draft writes it and may remove it. Once its change is submitted, only the queue removes it.
    """

    __slots__ = ("_descriptor", "path")

    def __init__(self, path: Path | None, descriptor: int) -> None:
        self.path = path  # None for a file that has no name.
        self._descriptor: int | None = descriptor

    @classmethod
    def create(cls, path: Path) -> Self:
        return cls(path, os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600))

    def write(self, offset: int, data: bytes) -> None:
        if self._descriptor is not None:
            written = os.pwrite(self._descriptor, data, offset)
        else:
            assert self.path is not None
            with self.path.open("r+b", buffering=0) as file:
                written = os.pwrite(file.fileno(), data, offset)
        if written != len(data):
            raise os_error(errno.ENOSPC)

    def truncate(self, length: int) -> None:
        assert self._descriptor is not None
        os.ftruncate(self._descriptor, length)

    def read(self, offset: int, length: int) -> bytes:
        if self._descriptor is not None:
            data = os.pread(self._descriptor, length, offset)
        else:
            assert self.path is not None
            with self.path.open("rb", buffering=0) as file:
                data = os.pread(file.fileno(), length, offset)
        if len(data) != length:
            raise os_error(errno.EIO)
        return data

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
