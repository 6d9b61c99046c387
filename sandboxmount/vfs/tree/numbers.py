"""Chooses inode numbers, so that a file gets the same one again after the kernel has forgotten it.

Bits 52 to 59 are always zero. A filesystem that wraps this one can set them in the numbers of its own inodes.
"""

import itertools
import zlib
from collections.abc import Container

import cachetools

from sandboxmount.remote import Identity, Stat
from sandboxmount.vfs.tree.inode import Place

_MOST_REMEMBERED = 200_000
_DERIVED = 1 << 62
_COUNTED = 1 << 61


class InodeNumbers:
    def __init__(self, in_use: Container[int], *, has_inodes: bool) -> None:
        self._in_use = in_use
        self._has_inodes = has_inodes
        self._counter = itertools.count(_COUNTED + 2)
        self._remembered = cachetools.LRUCache[Identity, int](_MOST_REMEMBERED)  # Only those that cannot be derived.

    def for_new_file(self) -> int:
        return next(self._counter)

    def for_existing_file(self, stat: Stat, place: Place) -> int:
        key = self._key(stat, place)
        ino = self._remembered.get(key) or _derive(key)
        return next(self._counter) if ino in self._in_use else ino

    def remember(self, ino: int, stat: Stat, place: Place) -> None:
        key = self._key(stat, place)
        if ino != _derive(key):
            self._remembered[key] = ino

    def _key(self, stat: Stat, place: Place) -> Identity:
        if self._has_inodes:
            return stat.identity
        return place.directory.ino, zlib.crc32(place.name), 0


def _derive(key: Identity) -> int:
    """Keeps the low 32 bits of the sandbox's inode number. Git compares those with an index that was made there."""
    space, inode, birth_ns = key
    return _DERIVED | (hash((space, inode >> 32, birth_ns)) & 0xFFFFF) << 32 | inode & 0xFFFFFFFF
