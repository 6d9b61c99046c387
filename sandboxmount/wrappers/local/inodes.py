"""The store's files that are in use: their numbers and names, and the way to each.

The kernel may hold more inodes than we may have descriptors, so a file is reached by its names, one at a time and
through no symlink. Something else may have changed the store, so what is reached is checked to be the same file.
"""

import ctypes
import errno
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from stat import S_ISDIR
from typing import NamedTuple

from sandboxmount.remote import RENAME_EXCHANGE, RENAME_NOREPLACE, os_error

LOCAL_BIT = 1 << 52  # It is set in our inode and handle numbers, and in none of the sandbox's.

_REFERENCE_ONLY = os.O_PATH | os.O_NOFOLLOW


def is_local(ino: int) -> bool:
    return bool(ino & LOCAL_BIT)


class Place(NamedTuple):
    directory: "Inode"
    name: bytes


@dataclass(eq=False, slots=True, weakref_slot=True)
class Inode:
    ino: int
    places: list[Place] = field(default_factory=list)  # The names that it was seen at. A directory has at most one.
    references: int = 0  # The kernel's, and one for each open handle.
    open_descriptors: list[int] = field(default_factory=list)  # Those of its handles.
    # With no name left, this is the way to the file. It also stops the disk from giving its number to another.
    nameless_descriptor: int | None = None
    last_path: bytes = b"/"

    @property
    def path(self) -> bytes:
        return b"/" + b"/".join(_names_to(self.places[0])) if self.places else self.last_path


class Inodes:
    """An inode lasts while the kernel refers to it, or while the name of one that lasts is in it."""

    def __init__(self, store: Path) -> None:
        self.store = store
        self.root = Inode(LOCAL_BIT)
        self._by_number = weakref.WeakValueDictionary({self.root.ino: self.root})
        self._retained: set[Inode] = set()

    def __getitem__(self, ino: int) -> Inode:
        if inode := self._by_number.get(ino):
            return inode
        raise os_error(errno.ESTALE)

    def retain(self, inode: Inode) -> None:
        inode.references += 1
        self._retained.add(inode)

    def release(self, inode: Inode, count: int = 1) -> None:
        inode.references -= count
        if inode.references <= 0:
            self._retained.discard(inode)
            _close_nameless(inode)

    def observe(self, place: Place, stat: os.stat_result) -> Inode:
        """The inode of the file that has just been seen at this place."""
        ino = _number(stat)
        inode = self._by_number.get(ino) or self._by_number.setdefault(ino, Inode(ino))
        if place not in inode.places:
            if S_ISDIR(stat.st_mode):
                if any(each.directory is inode for each in _self_and_above(place)):
                    raise os_error(errno.ESTALE)  # Something else has moved these directories.
                inode.places.clear()
            inode.places.append(place)
            _close_nameless(inode)
        return inode

    @contextmanager
    def descriptor(self, inode: Inode) -> Iterator[int]:
        """A descriptor of the file for the block, which must not await. It may be good for no more than O_PATH is."""
        if inode.open_descriptors:
            yield inode.open_descriptors[0]
        elif inode.nameless_descriptor is not None:
            yield inode.nameless_descriptor
        else:
            descriptor = self._reach(inode)
            try:
                yield descriptor
            finally:
                os.close(descriptor)

    def walk(self, names: list[bytes]) -> int:
        """A new O_PATH descriptor of what these names lead to from the top of the store."""
        descriptor = os.open(self.store, os.O_PATH)
        for name in names:
            directory = descriptor
            try:
                descriptor = os.open(name, _REFERENCE_ONLY, dir_fd=directory)
            finally:
                os.close(directory)
        return descriptor

    def remove(self, place: Place, *, is_directory: bool) -> None:
        with self.descriptor(place.directory) as directory, self._losing_name(place, directory):
            (os.rmdir if is_directory else os.unlink)(place.name, dir_fd=directory)

    def rename(self, source: Place, target: Place, flags: int = 0) -> None:
        if flags not in (0, RENAME_NOREPLACE, RENAME_EXCHANGE):
            raise os_error(errno.EINVAL)
        with self.descriptor(source.directory) as old, self.descriptor(target.directory) as new:
            moved, displaced = self.observe(source, os.lstat(source.name, dir_fd=old)), self._at(target, new)
            if displaced and flags == RENAME_NOREPLACE:
                raise os_error(errno.EEXIST)
            if displaced is moved:  # Renaming one link of a file onto another leaves both.
                return
            if flags == RENAME_EXCHANGE:
                _exchange(old, source.name, new, target.name)
                if displaced:
                    displaced.places[displaced.places.index(target)] = source
            else:
                with self._losing_name(target, new):
                    os.rename(source.name, target.name, src_dir_fd=old, dst_dir_fd=new)
            moved.places[moved.places.index(source)] = target

    def _at(self, place: Place, directory: int) -> Inode | None:
        try:
            return self.observe(place, os.lstat(place.name, dir_fd=directory))
        except FileNotFoundError:
            return None

    @contextmanager
    def _losing_name(self, place: Place, directory: int) -> Iterator[None]:
        """Around a call that takes this name away from whatever has it."""
        inode = self._at(place, directory)
        if inode and inode.references and inode.places == [place]:
            inode.last_path = inode.path
            inode.nameless_descriptor = os.open(place.name, _REFERENCE_ONLY, dir_fd=directory)
        try:
            yield
        except OSError:
            if inode:
                _close_nameless(inode)
            raise
        if inode:
            inode.places.remove(place)

    def _reach(self, inode: Inode) -> int:
        if inode is self.root:
            return self.walk([])
        for place in inode.places:
            with suppress(FileNotFoundError, NotADirectoryError):
                descriptor = self.walk(_names_to(place))
                if _number(os.fstat(descriptor)) == inode.ino:
                    return descriptor
                os.close(descriptor)
        raise os_error(errno.ESTALE)


def _number(stat: os.stat_result) -> int:
    """It comes from the disk's, so that hard links share it and it is the same in every mount."""
    return LOCAL_BIT | stat.st_ino % LOCAL_BIT


def _self_and_above(place: Place) -> Iterator[Place]:
    yield place
    while place.directory.places:
        place = place.directory.places[0]
        yield place


def _names_to(place: Place) -> list[bytes]:
    return [each.name for each in _self_and_above(place)][::-1]


def _close_nameless(inode: Inode) -> None:
    if inode.nameless_descriptor is not None:
        os.close(inode.nameless_descriptor)
        inode.nameless_descriptor = None


def _exchange(directory: int, name: bytes, other_directory: int, other_name: bytes) -> None:
    """Python has no call for this, and nor has every C library."""
    renameat2 = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)
    if renameat2 is None:
        raise os_error(errno.EINVAL)
    if renameat2(directory, name, other_directory, other_name, RENAME_EXCHANGE):
        raise os_error(ctypes.get_errno())
