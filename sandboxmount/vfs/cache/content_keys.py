"""Which file some cached bytes belong to.

A version alone does not say. Volumes and gVisor number inodes as they meet them, so after a restart another file can
have the same number, size and times. So a file goes by its path, and by the renames that we make.
"""

import hashlib
import secrets
from dataclasses import dataclass, field
from typing import Protocol

from sandboxmount.remote import RENAME_EXCHANGE, Change, Op, Version, paths
from sandboxmount.vfs.cache.path_map import PathMap
from sandboxmount.vfs.store import ContentStore, FileIds, Key

_MOST_DIRECTORIES = 50_000
_MOST_PATHS = 150_000


class ContentKeys(Protocol):
    def key(self, path: bytes, device: int, version: Version) -> Key: ...

    def follow(self, change: Change, destination: bytes, *, is_directory: bool) -> None:
        """Take in a delivered change, which has left its file at `destination`."""

    def on_hint(self, top: bytes, *, subtree: bool) -> None: ...

    def is_suspect(self, path: bytes) -> bool:
        """Whether a hint since its bytes were read may be about a change that its version does not show."""

    def renew(self, path: bytes) -> None:
        """What is cached or on its way for the path is in doubt."""


def _new_id() -> int:
    return secrets.randbits(63)


class ByName:
    """Where versions have an inode number and ctime. A file is its name, and an id for its directory."""

    def __init__(self, stored_ids: FileIds) -> None:
        self._stored_ids = stored_ids
        self._ids: dict[bytes, int] = {}

    def key(self, path: bytes, device: int, version: Version) -> Key:
        directory, _, name = path.rpartition(b"/")
        return b"%x %x /%s/" % (self._id_of(directory), device, name), version

    def follow(self, change: Change, destination: bytes, *, is_directory: bool) -> None:
        is_exchange = bool(change.flags & RENAME_EXCHANGE)
        if change.op is Op.RENAME and (is_directory or is_exchange):
            moved, displaced = self._id_of(change.path), self._id_of(destination)
            self._stored_ids.move_tree(change.path, destination, exchange=is_exchange)
            self._stored_ids.put(destination, moved)
            self._stored_ids.put(change.path, displaced if is_exchange else _new_id())
            self._ids.clear()

    def on_hint(self, top: bytes, *, subtree: bool) -> None:
        pass

    def is_suspect(self, path: bytes) -> bool:
        return False

    def renew(self, path: bytes) -> None:
        pass

    def _id_of(self, directory: bytes) -> int:
        """It is derived from its parent's, so only those that we have renamed need one stored."""
        if (found := self._ids.get(directory)) is not None:
            return found
        if len(self._ids) >= _MOST_DIRECTORIES:
            self._ids.clear()
        unknown = []
        while directory and directory not in self._ids:
            unknown.append(directory)
            directory = directory.rpartition(b"/")[0]
        found = self._ids.get(directory, 0)
        for each in reversed(unknown):
            derived = hashlib.blake2b(b"%x/%s" % (found, paths.split(each)[1]), digest_size=8).digest()
            found = self._ids[each] = self._stored_ids.get(each) or int.from_bytes(derived)
        return found


@dataclass(eq=False, slots=True)
class _File:
    id: int = field(default_factory=_new_id)
    is_suspect: bool = False


class ByFileId:
    """For the Direct remote, whose versions have neither. Each file has an id, which the names that we link share."""

    def __init__(self, stored_ids: FileIds, store: ContentStore) -> None:
        self._stored_ids = stored_ids
        self._store = store
        self._by_path = PathMap[_File](_MOST_PATHS)

    def key(self, path: bytes, device: int, version: Version) -> Key:
        if path not in self._by_path and (earlier_id := self._stored_ids.get(path)):
            self.renew(path)  # Nothing says what has happened to the file since.
            new = self.key(path, device, version)
            self._store.move_prefix((b"%x" % earlier_id, version), new, path, version.size, distrust=True)
        return b"%x" % self._at(path).id, version

    def follow(self, change: Change, destination: bytes, *, is_directory: bool) -> None:
        if change.op is Op.WRITE:
            self._renew_id(destination)
        elif change.op is Op.LINK:
            self._by_path[destination] = self._at(change.path)
            self._stored_ids.put(destination, self._at(destination).id)
        elif change.op in (Op.UNLINK, Op.RMDIR):
            self._by_path.pop_tree(change.path)
            self._stored_ids.put(change.path, None)
        elif change.op is Op.RENAME:
            self._stored_ids.move_tree(change.path, destination)
            self._by_path.pop_tree(destination)
            for path, file in self._by_path.pop_tree(change.path):
                self._by_path[destination + path[len(change.path) :]] = file

    def on_hint(self, top: bytes, *, subtree: bool) -> None:
        for file in [file for _, file in self._by_path.tree(top)] if subtree else [self._by_path.get(top)]:
            if file:
                file.is_suspect = True

    def is_suspect(self, path: bytes) -> bool:
        file = self._by_path.get(path)
        return file is not None and file.is_suspect

    def renew(self, path: bytes) -> None:
        self._renew_id(path)
        self._at(path).is_suspect = False

    def _at(self, path: bytes) -> _File:
        if (file := self._by_path.get(path)) is None:
            file = self._by_path[path] = _File()
            self._stored_ids.put(path, file.id)
        return file

    def _renew_id(self, path: bytes) -> None:
        """A download under way can then no longer store the old bytes."""
        file = self._at(path)
        file.id = _new_id()
        self._stored_ids.put(path, file.id)
