"""Tells the other mounts of a source which files are in use here.

Each file has a byte of the source's directory, which its users hold a shared lock on. A kill releases those too.
"""

import fcntl
import hashlib
import struct
from collections.abc import Iterable
from contextlib import suppress

from sandboxmount.remote import Version

_FLOCK = struct.Struct("hhqqi4x")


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
        self._change({_byte_of(version)}, set())

    def remove(self, version: Version) -> None:
        self._change(set(), {_byte_of(version)})

    def replace(self, versions: Iterable[Version]) -> None:
        wanted = set(map(_byte_of, versions))
        self._change(wanted - self._held, self._held - wanted)

    def is_used(self, version: Version) -> bool:
        """By any mount."""
        byte = _byte_of(version)
        return byte in self._held or self._call(fcntl.F_OFD_GETLK, fcntl.F_WRLCK, byte) != fcntl.F_UNLCK

    def _change(self, added: set[int], removed: set[int]) -> None:
        self._held |= added
        self._held -= removed
        for byte in added | removed:
            self._call(fcntl.F_OFD_SETLK, fcntl.F_RDLCK if byte in added else fcntl.F_UNLCK, byte)

    def _call(self, command: int, kind: int, byte: int) -> int:
        with suppress(OSError):
            if self._directory is not None:
                return int(_FLOCK.unpack(fcntl.fcntl(self._directory, command, _FLOCK.pack(kind, 0, byte, 1, 0)))[0])
        return fcntl.F_UNLCK


def _byte_of(version: Version) -> int:
    """One who reads a growing file is served from several of its versions, so they share a byte."""
    name = repr(version.inode or tuple(version)).encode()
    return int.from_bytes(hashlib.blake2b(name, digest_size=7).digest())
