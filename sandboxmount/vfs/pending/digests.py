"""Digests of contents, by which the sandbox tells a changed file from an unchanged one where a version cannot.

A file that was restored from a snapshot has a new version and the same bytes. One that was rewritten with its size and
mtime kept has other bytes, and a version that differs at most as it would after a chmod.
"""

import hashlib
from dataclasses import replace

import trio

from sandboxmount.remote import MAX_READ, Change, Op
from sandboxmount.vfs.cache import Cache, RemoteFile
from sandboxmount.vfs.pending.records import PendingFiles, Subjects
from sandboxmount.vfs.pending.sandbox_paths import SandboxPaths
from sandboxmount.vfs.tree import Inode

# Nothing else runs while a file is hashed, and only after an outage is a restored sandbox likely.
_LARGEST, _LARGEST_OFFLINE = 1 << 20, 64 << 20


def digest_of(data: bytes) -> str:
    """MD5, since every image with a shell can compute it. It guards against accidents only."""
    return hashlib.md5(data, usedforsecurity=False).hexdigest()


class Digests:
    def __init__(self, cache: Cache, files: PendingFiles, paths: SandboxPaths) -> None:
        self._cache = cache
        self._files = files
        self._paths = paths

    def attach(self, change: Change, subjects: Subjects, *, is_waited: bool) -> Change:
        """The change, with the digest of what it expects to destroy, if that is known here."""
        is_rename = change.op is Op.RENAME
        doomed, version = (subjects.displaced, change.replaces) if is_rename else (subjects.inode, change.base)
        # An append destroys nothing, but the file's later changes count on its having been made at its base.
        is_write = change.op is Op.WRITE and (self._cache.connection.is_offline or not change.append)
        destroys = is_rename or change.op is Op.UNLINK or is_write
        if not (destroys and doomed and version and doomed.shown.is_file) or doomed.is_local_only:
            return change
        # After an unsent write, the version will be that write's. Locks and git have checks of their own.
        if self._files.get(doomed).writes or change.lock or change.expects:
            return change
        seen = doomed.last_digested
        if change.save and seen and seen.version and seen.version.has_contents_of(version):
            return replace(change, digest=seen.digest)
        if change.base_is_required and not is_waited and version == doomed.remote_version:
            return replace(change, digest=self._of_cached(doomed))
        return change

    def _of_cached(self, inode: Inode) -> str | None:
        contents, is_offline = self._cache.contents, self._cache.connection.is_offline
        file = RemoteFile(self._paths.in_sandbox(inode), inode.remote_stat)
        size = file.stat.size
        if size > (_LARGEST_OFFLINE if is_offline else _LARGEST) or not contents.has_range(file, 0, size):
            return None
        if not is_offline and contents.expiry(file) <= trio.current_time():
            return None
        digest, offset = hashlib.md5(usedforsecurity=False), 0
        while offset < size and (data := contents.peek(file, offset, min(offset + MAX_READ, size))):
            digest.update(data)
            offset += len(data)
        return digest.hexdigest() if offset == size else None
