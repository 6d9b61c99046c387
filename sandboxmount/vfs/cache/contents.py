"""The bytes that are cached, by the file and version that they were read from."""

import hashlib
import math
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import trio

from sandboxmount.remote import RENAME_EXCHANGE, Change, Chunk, Op, Outcome, Remote, Stat, Version
from sandboxmount.vfs.cache import hash_names
from sandboxmount.vfs.cache.content_keys import ByFileId, ByName, ContentKeys
from sandboxmount.vfs.cache.freshness import Freshness
from sandboxmount.vfs.cache.path_map import PathMap
from sandboxmount.vfs.store import Key, Store

SMALL_FILE = 256 << 10  # A file up to this size is fetched whole, at open.

_MOST_UNSETTLED = 150_000
_LONGEST_CHECK = 1 << 20  # How much is hashed between turns of the loop.


class RemoteFile(NamedTuple):
    """A file as it was last seen in the sandbox."""

    path: bytes
    stat: Stat


class Contents:
    """Bytes that were read while their file could change without a new version expire.

    They still serve a reading that is under way, until `distrust`. After that, and if an earlier mount could not vouch
    for them, they are served only while the mount is offline.

    A file that is named by its hash has a second, timeless key. Only bytes that are known to be final go under that.
    """

    def __init__(self, store: Store, remote: Remote, freshness: Freshness, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._unsettled = PathMap[Key](_MOST_UNSETTLED)
        self._store = store.contents
        self._listings = store.listings
        self._move_tree = store.move_tree
        self._remote = remote
        self._connection = remote.connection
        self._freshness = freshness
        # One call asks for its file's keys many times. This is dropped whenever `_keys` may change its answer.
        self._latest: tuple[RemoteFile, tuple[Key, Key | None]] | None = None
        ids = store.file_ids
        self._keys: ContentKeys = ByName(ids) if remote.profile.abilities.has_inodes else ByFileId(ids, store.contents)

    @property
    def limit(self) -> int:
        return self._store.limit

    def key(self, file: RemoteFile) -> Key:
        exact, timeless = self._keys_of(file)
        return timeless if timeless and not self._store.holds(exact) and self._is_finished(file, timeless) else exact

    def is_final(self, file: RemoteFile) -> bool:
        return self.key(file) == self._keys_of(file)[1] and self.has_range(file, 0, 1)

    def cached_up_to(self, file: RemoteFile, start: int, stop: int) -> int:
        return self._store.cached_up_to(self.key(file), start, stop, trusted_only=not self._connection.is_offline)

    def has_range(self, file: RemoteFile, start: int, stop: int) -> bool:
        return self.cached_up_to(file, start, stop) >= stop

    def read(self, file: RemoteFile, start: int, stop: int) -> bytes:
        """As much of the range's beginning as is cached. A file that was only prefetched is stored from now on."""
        self._store.keep(self.key(file))
        return self.peek(file, start, stop)

    def peek(self, file: RemoteFile, start: int, stop: int) -> bytes:
        """Like `read`, for bytes that no program has asked for. A file that was only prefetched stays in memory."""
        return self._store.read(self.key(file), start, stop, trusted_only=not self._connection.is_offline)

    def put(
        self, path: bytes, offset: int, chunk: Chunk, asked: float, key_when_asked: Key, *, is_guess: bool = False
    ) -> None:
        """With `is_guess`, nobody has asked for the file."""
        exact, timeless = self._keys_of(file := RemoteFile(path, chunk.stat))
        if exact[0] != key_when_asked[0]:  # A change of ours came meanwhile, and the bytes may predate it.
            return
        if timeless and chunk.is_settled is not False and self._is_finished(file, timeless):
            self._store.put(timeless, path, offset, chunk.data, outlasts_mount=True, is_guess=is_guess)
            self._drop_if_held(exact)
            return
        self._store.put(exact, path, offset, chunk.data, outlasts_mount=chunk.stat.ctime_ns != 0, is_guess=is_guess)
        now_ns = self._remote.time_ns() if self._remote.profile.tells_time else None
        self._expire(path, exact, self._freshness.contents_expiry(chunk, asked, now_ns))
        if timeless and not self._is_finished(file, timeless):
            self._drop_if_held(timeless)
            self._check_when_whole(file)

    def share(self, file: RemoteFile, links: Iterable[bytes]) -> None:
        """Unless its start is cached, give it the bytes of the first of these hard links whose start is."""
        others = (RemoteFile(path, file.stat) for path in links)
        if not self.has_range(file, 0, 1) and (
            other := next((each for each in others if self.has_range(each, 0, 1)), None)
        ):
            self._store.share(key := self.key(other), self._key_for(file, self._store.expiry(key)), file.path)

    def mark_stale(self, top: bytes, *, subtree: bool) -> None:
        self._keys.on_hint(top, subtree=subtree)
        self._store.doubt_guess(top)

    def doubt(self, top: bytes) -> None:
        """All that is cached at and below the path expires, however sure its version seems."""
        for file in map(RemoteFile._make, self._listings.files(top)):
            self._store.expire(self.key(file), -math.inf)

    def expire_unsettled(self, top: bytes) -> None:
        for _, key in self._unsettled.pop_tree(top):
            self._store.expire(key, -math.inf)

    def expiry(self, file: RemoteFile) -> float:
        return -math.inf if self._keys.is_suspect(file.path) else self._store.expiry(self.key(file))

    def is_worth_fetching(self, file: RemoteFile) -> bool:
        if not self.has_range(file, 0, file.stat.size):
            return True
        return self.expiry(file) <= trio.current_time() and not self._keys.is_suspect(file.path)

    def distrust(self, file: RemoteFile) -> None:
        old = self.key(file)
        if file.stat.inode and self._store.may_be_appended_to(old):
            self._store.share(
                old, (old[0] + b" aside", old[1]), file.path
            )  # The next read replaces them. See `appends`.
        self._keys.renew(file.path)
        self._latest = None
        self._store.move_prefix(old, self.key(file), file.path, file.stat.size, distrust=True)

    def apply(self, change: Change, outcome: Outcome, spool: Path | None) -> None:
        """Turn the bytes of the version that the change was made against into those of the version that it made."""
        path = (change.conflict_path if outcome.conflict else None) or change.paths[-1]
        stat, base, is_write = outcome.stat, change.base, change.op is Op.WRITE
        old = self.key(RemoteFile(change.path, _at_version(stat, base))) if stat and stat.is_file and base else None
        self._keys.follow(change, path, is_directory=stat is None or stat.is_directory)
        self._latest = None
        is_exchange = bool(change.flags & RENAME_EXCHANGE)
        if change.op is Op.RENAME and (is_exchange or stat is None or stat.is_directory):
            self._move_tree(change.path, path, exchange=is_exchange)
        if not (stat and stat.is_file):
            return
        exact, timeless = self._keys_of(file := RemoteFile(path, stat))
        if timeless and timeless != old:
            self._drop_if_held(timeless)
        if not (old and base) or (old == timeless and not is_write):
            return
        expiry = self._store.expiry(old)  # Whoever was writing the file may still be.
        new = exact if is_write else self._key_for(file, expiry)
        if not outcome.applied_on_base or (is_write and change.size != stat.size):
            self._store.drop(old)
            self._store.drop(new)
            return
        self._store.move_prefix(old, new, path, min(stat.size, base.size if change.keep is None else change.keep))
        if change.op is Op.LINK:
            self._store.share(new, self._key_for(RemoteFile(change.path, stat), expiry), change.path)
        if spool and change.extents:
            try:
                self._store.adopt(new, path, spool, change.extents)
            except OSError:  # The old bytes may still be where the write went.
                self._store.drop(new)
        if is_write:
            expiry = min(expiry, self._freshness.written_contents_expiry(stat))
        self._expire(path, new, expiry)
        if timeless:
            self._check_when_whole(file)

    def _expire(self, path: bytes, key: Key, at: float) -> None:
        if at < math.inf:
            self._store.expire(key, at)
            self._unsettled[path] = key

    def _keys_of(self, file: RemoteFile) -> tuple[Key, Key | None]:
        """The exact one, and the timeless one if it has that."""
        if self._latest is None or self._latest[0] != file:
            exact = self._keys.key(file.path, file.stat.device, file.stat.version)
            version = hash_names.timeless_version(*file)
            self._latest = file, (exact, (exact[0], version) if version else None)
        return self._latest[1]

    def _key_for(self, file: RemoteFile, expiry: float) -> Key:
        """For bytes that come from another of the file's names or versions."""
        exact, timeless = self._keys_of(file)
        return timeless if timeless and expiry == math.inf and self._is_finished(file, timeless) else exact

    def _is_finished(self, file: RemoteFile, timeless: Key) -> bool:
        """Git makes its objects read-only, and a copy that is under way has another size at each look.

        A program that fills a file out of order, or may resume it, keeps it writable. So does git-lfs.
        """
        return self._store.holds(timeless) if hash_names.lfs_digest(file.path) else not file.stat.mode & 0o222

    def _drop_if_held(self, key: Key) -> None:
        if self._store.holds(key):
            self._store.drop(key)

    def _check_when_whole(self, file: RemoteFile) -> None:
        if hash_names.lfs_digest(file.path) and self.has_range(file, 0, file.stat.size):
            self._nursery.start_soon(self._check_lfs_object, file)

    async def _check_lfs_object(self, file: RemoteFile) -> None:
        """Only its hash shows that it is finished."""
        (exact, timeless), digest = self._keys_of(file), hashlib.sha256()
        for start in range(0, file.stat.size, _LONGEST_CHECK):
            await trio.lowlevel.checkpoint()
            digest.update(self._store.read(exact, start, start + _LONGEST_CHECK, trusted_only=True))
        if timeless and digest.hexdigest() == hash_names.lfs_digest(file.path):
            self._store.move_verified(exact, timeless, file.path)


def _at_version(stat: Stat, version: Version) -> Stat:
    return stat._replace(inode=version.inode, size=version.size, mtime_ns=version.mtime_ns, ctime_ns=version.ctime_ns)
