"""The bytes that are cached, by the file and version that they were read from."""

import errno
import math
import os
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import trio

from sandboxmount.remote import Change, Chunk, Op, Outcome, Remote, Stat, Version, os_error
from sandboxmount.vfs.cache.freshness import Freshness
from sandboxmount.vfs.cache.path_map import PathMap
from sandboxmount.vfs.store import Key, Store

SMALL_FILE = 256 << 10  # A file up to this size is fetched whole, at open.

_MOST_PATHS = 150_000
_LARGEST_COPY = 1 << 20  # The store takes over a longer write's spool file instead.


class RemoteFile(NamedTuple):
    """A file as it was last seen in the sandbox."""

    path: bytes
    stat: Stat


def _new_key_id() -> int:
    return secrets.randbits(63)


@dataclass(eq=False, slots=True)
class _FileAtPath:
    """Stands in for an inode number. It follows our renames, and the names that we link share one."""

    key_id: int = field(default_factory=_new_key_id)
    expires: float = math.inf  # When its bytes must be fetched again, although its version looks the same.


class Contents:
    """Where versions have an inode number and ctime, a version names its bytes exactly, whatever the path.

    On the Direct remote they have neither, so bytes are kept by path and version, and can expire. Bytes that have
    expired, or that an earlier mount could not vouch for, are served only while the mount is offline.
    """

    def __init__(self, store: Store, remote: Remote, freshness: Freshness) -> None:
        self._store = store.contents
        self._stored_ids = store.file_ids
        self._remote = remote
        self._connection = remote.connection
        self._freshness = freshness
        self._sandbox_has_inodes = remote.profile.is_exact
        self._by_path = PathMap[_FileAtPath](_MOST_PATHS)

    @property
    def limit(self) -> int:
        return self._store.limit

    def key(self, file: RemoteFile) -> Key:
        return self._key(file.path, file.stat.device, file.stat.version)

    def cached_up_to(self, file: RemoteFile, start: int, stop: int) -> int:
        return self._store.cached_up_to(self.key(file), start, stop, trusted_only=not self._connection.is_offline)

    def has_range(self, file: RemoteFile, start: int, stop: int) -> bool:
        return self.cached_up_to(file, start, stop) >= stop

    def read(self, file: RemoteFile, start: int, stop: int) -> bytes:
        """As much of the range's beginning as is cached."""
        return self._store.read(self.key(file), start, stop, trusted_only=not self._connection.is_offline)

    def put(self, path: bytes, offset: int, chunk: Chunk, asked: float, key_when_asked: Key) -> None:
        key = self.key(RemoteFile(path, chunk.stat))
        if key[0] == key_when_asked[0]:  # Otherwise a change of ours came meanwhile, and the bytes may predate it.
            is_settled = self._freshness.is_settled(chunk.stat, asked, self._remote.time_ns())
            self._store.put(key, offset, chunk.data, is_settled=is_settled)
            self._save_id(path)
            self._expire(path, self._freshness.contents_expiry(chunk.stat, asked))

    def mark_stale(self, top: bytes, *, subtree: bool) -> None:
        for path in [path for path, _ in self._by_path.tree(top)] if subtree else [top]:
            self._expire(path, -math.inf)

    def is_stale(self, path: bytes) -> bool:
        file = None if self._sandbox_has_inodes else self._by_path.get(path)
        return file is not None and file.expires <= trio.current_time()

    def distrust(self, file: RemoteFile) -> None:
        """For a file that `is_stale`."""
        self._distrust(self.key(file), file.path)

    def apply(self, change: Change, outcome: Outcome, spool: Path | None) -> None:
        """Turn the bytes of the version that the change was made against into those of the version that it made."""
        path = (change.conflict_path if outcome.conflict else None) or change.paths[-1]
        if not self._sandbox_has_inodes:
            self._follow_names(change, path)
        stat, base = outcome.stat, change.base
        if not (stat and stat.is_file and base):
            return
        is_write = change.op is Op.WRITE
        old = self._key(path, stat.device, base)
        if is_write and not self._sandbox_has_inodes:
            self._renew_id(path)
        new = self.key(RemoteFile(path, stat))
        if not outcome.applied_on_base or (is_write and change.size != stat.size):
            self._store.drop(old)
            self._store.drop(new)
            return
        self._store.move_prefix(old, new, min(stat.size, base.size if change.keep is None else change.keep))
        if is_write:
            self._expire(path, self._freshness.contents_expiry(stat, trio.current_time(), is_our_write=True))
        if spool and change.extents:
            try:
                self._keep_written(new, change, spool)
            except OSError:  # The old bytes may still be where the write went.
                self._store.drop(new)

    def _key(self, path: bytes, device: int, version: Version) -> Key:
        if self._sandbox_has_inodes:
            return device, version
        if path not in self._by_path and (earlier_id := self._stored_ids.get(path)):
            self._distrust((earlier_id, version), path)  # Nothing says what has happened to the file since.
        return self._at(path).key_id, version

    def _keep_written(self, key: Key, change: Change, spool: Path) -> None:
        if change.length > _LARGEST_COPY:
            self._store.adopt(key, spool, change.extents)
            return
        with spool.open("rb", buffering=0) as file:
            for start, end in change.extents:
                if len(data := os.pread(file.fileno(), end - start, start)) < end - start:
                    raise os_error(errno.EIO)
                self._store.put(key, start, data)

    def _follow_names(self, change: Change, destination: bytes) -> None:
        if change.op is Op.LINK:
            self._by_path[destination] = self._at(change.path)
            self._save_id(destination)
        elif change.op in (Op.UNLINK, Op.RMDIR):
            self._by_path.pop_tree(change.path)
            self._stored_ids.put(change.path, None)
        elif change.op is Op.RENAME:
            self._stored_ids.move_tree(change.path, destination)
            self._by_path.pop_tree(destination)
            for path, file in self._by_path.pop_tree(change.path):
                self._by_path[destination + path[len(change.path) :]] = file

    def _at(self, path: bytes) -> _FileAtPath:
        if (file := self._by_path.get(path)) is None:
            file = self._by_path[path] = _FileAtPath()
        return file

    def _distrust(self, old: Key, path: bytes) -> None:
        version = old[1]
        self._store.move_prefix(old, (self._renew_id(path), version), version.size, distrust=True)
        self._at(path).expires = math.inf

    def _renew_id(self, path: bytes) -> int:
        """A download under way can then no longer store the old bytes."""
        file = self._at(path)
        file.key_id = _new_key_id()
        self._save_id(path)
        return file.key_id

    def _save_id(self, path: bytes) -> None:
        if not self._sandbox_has_inodes:
            self._stored_ids.put(path, self._at(path).key_id)

    def _expire(self, path: bytes, at: float) -> None:
        if file := self._by_path.get(path):
            file.expires = min(file.expires, at)
