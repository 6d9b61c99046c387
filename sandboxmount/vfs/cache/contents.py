"""The bytes that are cached, by the file and version that they were read from."""

import errno
import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import trio

from sandboxmount.remote import Change, Chunk, Op, Outcome, Remote, Stat, os_error
from sandboxmount.vfs.cache.content_keys import ByFileId, ByName, ContentKeys
from sandboxmount.vfs.cache.freshness import Freshness
from sandboxmount.vfs.store import Key, Store

SMALL_FILE = 256 << 10  # A file up to this size is fetched whole, at open.

_LARGEST_COPY = 1 << 20  # The store takes over a longer write's spool file instead.


class RemoteFile(NamedTuple):
    """A file as it was last seen in the sandbox."""

    path: bytes
    stat: Stat


class Contents:
    """Bytes that were read while their file could change without a new version expire.

    They still serve a reading that is under way, until `distrust`. After that, and if an earlier mount could not vouch
    for them, they are served only while the mount is offline.
    """

    def __init__(self, store: Store, remote: Remote, freshness: Freshness) -> None:
        self._store = store.contents
        self._listings = store.listings
        self._remote = remote
        self._connection = remote.connection
        self._freshness = freshness
        ids = store.file_ids
        self._keys: ContentKeys = ByName(ids) if remote.profile.is_exact else ByFileId(ids, store.contents)

    @property
    def limit(self) -> int:
        return self._store.limit

    def key(self, file: RemoteFile) -> Key:
        return self._keys.key(file.path, file.stat.device, file.stat.version)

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
            self._store.put(key, offset, chunk.data, outlasts_mount=chunk.stat.ctime_ns != 0)
            now_ns = self._remote.time_ns() if self._remote.profile.tells_time else None
            self._store.expire(key, self._freshness.contents_expiry(chunk, asked, now_ns))

    def share(self, file: RemoteFile, links: Iterable[bytes]) -> None:
        """Unless its start is cached, give it the bytes of the first of these hard links whose start is."""
        others = (RemoteFile(path, file.stat) for path in links)
        if not self.has_range(file, 0, 1) and (
            other := next((each for each in others if self.has_range(each, 0, 1)), None)
        ):
            self._store.share(self.key(other), self.key(file))

    def mark_stale(self, top: bytes, *, subtree: bool) -> None:
        self._keys.on_hint(top, subtree=subtree)

    def doubt(self, top: bytes) -> None:
        """All that is cached at and below the path expires, however sure its version seems."""
        for file in map(RemoteFile._make, self._listings.files(top)):
            self._store.expire(self.key(file), -math.inf)

    def expiry(self, file: RemoteFile) -> float:
        return -math.inf if self._keys.is_suspect(file.path) else self._store.expiry(self.key(file))

    def is_worth_fetching(self, file: RemoteFile) -> bool:
        if not self.has_range(file, 0, file.stat.size):
            return True
        return self.expiry(file) <= trio.current_time() and not self._keys.is_suspect(file.path)

    def distrust(self, file: RemoteFile) -> None:
        old = self.key(file)
        self._keys.renew(file.path)
        self._store.move_prefix(old, self.key(file), file.stat.size, distrust=True)

    def apply(self, change: Change, outcome: Outcome, spool: Path | None) -> None:
        """Turn the bytes of the version that the change was made against into those of the version that it made."""
        path = (change.conflict_path if outcome.conflict else None) or change.paths[-1]
        stat, base, is_write = outcome.stat, change.base, change.op is Op.WRITE
        old = self._keys.key(change.path, stat.device, base) if stat and stat.is_file and base else None
        self._keys.follow(change, path, is_directory=stat is None or stat.is_directory)
        if not (old and stat and base):
            return
        new = self.key(RemoteFile(path, stat))
        if not outcome.applied_on_base or (is_write and change.size != stat.size):
            self._store.drop(old)
            self._store.drop(new)
            return
        expiry = self._store.expiry(old)  # Whoever was writing the file may still be.
        self._store.move_prefix(old, new, min(stat.size, base.size if change.keep is None else change.keep))
        if change.op is Op.LINK:
            self._store.share(new, self.key(RemoteFile(change.path, stat)))
        if spool and change.extents:
            try:
                self._keep_written(new, change, spool)
            except OSError:  # The old bytes may still be where the write went.
                self._store.drop(new)
        if is_write:
            self._store.expire(new, min(expiry, self._freshness.written_contents_expiry(stat)))

    def _keep_written(self, key: Key, change: Change, spool: Path) -> None:
        if change.length > _LARGEST_COPY:
            self._store.adopt(key, spool, change.extents)
            return
        with spool.open("rb", buffering=0) as file:
            for start, end in change.extents:
                if len(data := os.pread(file.fileno(), end - start, start)) < end - start:
                    raise os_error(errno.EIO)
                self._store.put(key, start, data)
