"""The store's mirrors of the sandbox's directories. One exists only while a top directory is somewhere below it."""

import errno
import logging
import os
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from stat import S_ISDIR

from sandboxmount.remote import RENAME_EXCHANGE, paths
from sandboxmount.wrappers.local.disk import make_directory
from sandboxmount.wrappers.local.inodes import Inode, Inodes, Place

log = logging.getLogger(__name__)

_SET_ASIDE = b"/.sandboxmount-set-aside"
_PRIVATE = 0o700
_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG)  # The sandbox may allow longer names than this disk.


class Mirrors:
    """Every path is from the mounted directory, which is "/"."""

    def __init__(self, inodes: Inodes) -> None:
        self._inodes = inodes

    def directories_in(self, path: bytes, names: Sequence[bytes]) -> list[bytes]:
        """Those of these names that are directories in the mirror. Every listing asks this, and most have none."""
        try:
            mirror = self._inodes.walk(_names(path))
        except OSError as error:
            if error.errno not in _NOT_THERE:
                raise
            return []
        try:
            return [name for name in names if _is_directory(mirror, name)]
        finally:
            os.close(mirror)

    def exists(self, path: bytes) -> bool:
        parent, name = paths.split(path)
        return bool(self.directories_in(parent, [name]))

    def get(self, path: bytes) -> Inode:
        """The mirror, which is made if need be."""
        self._inodes.store.mkdir(_PRIVATE, parents=True, exist_ok=True)  # The user may have removed it.
        mirror = self._inodes.root
        for name in _names(path):
            with self._inodes.descriptor(mirror) as directory:
                exists = _is_directory(directory, name)
                stat = os.lstat(name, dir_fd=directory) if exists else make_directory(directory, name, _PRIVATE)
            mirror = self._inodes.observe(Place(mirror, name), stat)
        return mirror

    @contextmanager
    def changing(self, path: bytes) -> Iterator[Inode]:
        """The mirror, for a block that adds to it or removes from it. If that leaves it empty, it is removed."""
        mirror = self.get(path)
        try:
            yield mirror
        finally:
            with suppress(OSError):  # The first that is not empty ends this.
                while mirror.places:
                    place = mirror.places[0]
                    self._inodes.remove(place, is_directory=True)
                    mirror = place.directory

    def follow_rename(self, old: bytes, new: bytes, *, is_exchange: bool) -> None:
        """The sandbox's directory has been renamed, so a failure here is logged and not raised."""
        try:
            has_old, has_new = self.exists(old), self.exists(new)
            if has_old and has_new and is_exchange:
                self.rename(old, new, RENAME_EXCHANGE)
            elif has_new and is_exchange:
                self.rename(new, old)
            elif has_old:
                if has_new:
                    self._set_aside(new)
                self.rename(old, new)
        except OSError as error:
            log.warning("could not move the local directories in %s: %s", self._on_disk(old), error.strerror)

    def _set_aside(self, path: bytes) -> None:
        """What is here outlived a parent that the sandbox removed. It may be the user's only copy."""
        destination = paths.join(_SET_ASIDE, f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}".encode()) + path
        self.rename(path, destination)
        log.warning("moved the local directories of an earlier %s to %s", os.fsdecode(path), self._on_disk(destination))

    def rename(self, old: bytes, new: bytes, flags: int = 0) -> None:
        (old_parent, old_name), (new_parent, new_name) = paths.split(old), paths.split(new)
        with self.changing(old_parent) as source, self.changing(new_parent) as target:
            self._inodes.rename(Place(source, old_name), Place(target, new_name), flags)

    def _on_disk(self, path: bytes) -> str:
        return f"{self._inodes.store}{os.fsdecode(path)}"


def _names(path: bytes) -> list[bytes]:
    return [] if path == b"/" else path.split(b"/")[1:]


def _is_directory(directory: int, name: bytes) -> bool:
    try:
        return S_ISDIR(os.lstat(name, dir_fd=directory).st_mode)
    except OSError as error:
        if error.errno not in _NOT_THERE:
            raise
        return False
