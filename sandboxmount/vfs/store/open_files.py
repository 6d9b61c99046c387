"""Tells the other mounts of a source which files are in use here.

Each file has a byte of the source's directory, which its users hold a shared lock on. A kill releases those too.
"""

import fcntl
import struct
from collections.abc import Iterable

from sandboxmount.remote import Version

_FLOCK = struct.Struct("hhqqi4x")
_BYTES = 1 << 56


class OpenFiles:
    def __init__(self) -> None:
        self._directory: int | None = None
        self._held: set[int] = set()

    def __bool__(self) -> bool:
        return bool(self._held)

    def lock_on(self, directory: int | None) -> None:
        self._directory = directory
        for byte in self._held:
            self._call(fcntl.F_OFD_SETLK, fcntl.F_RDLCK, byte)

    def add(self, version: Version) -> None:
        self._lock(_byte_of(version))

    def remove(self, version: Version) -> None:
        self._unlock(_byte_of(version))

    def replace(self, versions: Iterable[Version]) -> None:
        wanted = set(map(_byte_of, versions))
        for byte in wanted:
            self._lock(byte)
        for byte in self._held - wanted:
            self._unlock(byte)

    def is_used(self, version: Version) -> bool:
        """By any mount."""
        if (byte := _byte_of(version)) in self._held:
            return True
        found = self._call(fcntl.F_OFD_GETLK, fcntl.F_WRLCK, byte)
        return found is not None and _FLOCK.unpack(found)[0] != fcntl.F_UNLCK

    def _lock(self, byte: int) -> None:
        if byte not in self._held:
            self._held.add(byte)
            self._call(fcntl.F_OFD_SETLK, fcntl.F_RDLCK, byte)

    def _unlock(self, byte: int) -> None:
        if byte in self._held:
            self._held.remove(byte)
            self._call(fcntl.F_OFD_SETLK, fcntl.F_UNLCK, byte)

    def _call(self, command: int, kind: int, byte: int) -> bytes | None:
        if self._directory is None:
            return None
        try:
            return fcntl.fcntl(self._directory, command, _FLOCK.pack(kind, 0, byte, 1, 0))
        except OSError:
            return None


def _byte_of(version: Version) -> int:
    """One who reads a growing file is served from several of its versions, so they share a byte."""
    return hash((version.inode,) if version.inode else version) % _BYTES  # Numbers hash alike in every process.
