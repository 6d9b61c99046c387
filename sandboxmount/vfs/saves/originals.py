"""What editors began with, so that a save and the version that it clashed with can be merged later."""

from contextlib import suppress

import cachetools

from sandboxmount.vfs.cache import SMALL_FILE
from sandboxmount.vfs.pending import Pending, digest_of
from sandboxmount.vfs.tree import Inode, Revision

_MOST_BYTES = 24 << 20
_OVERHEAD = 1024


class Originals:
    """The cache cannot serve, since it drops a version once the sandbox has another."""

    def __init__(self, pending: Pending) -> None:
        self._drafts = pending.drafts
        self._by_digest = cachetools.LRUCache[str, bytes](_MOST_BYTES, lambda data: len(data) + _OVERHEAD)
        self._bases = cachetools.LRUCache[bytes, bytes | None](16)

    def keep(self, inode: Inode) -> None:
        if 0 < inode.shown.size <= SMALL_FILE and self._by_digest.get(inode.current_revision().digest or "") is None:
            with suppress(OSError):
                if data := self._drafts.cached_contents(inode):
                    self._by_digest[digest_of(data)] = data

    def note_save(self, path: bytes, last_seen: Revision | None) -> None:
        self._bases[path] = self._by_digest.get(last_seen.digest or "") if last_seen else None

    def base_of(self, path: bytes) -> bytes | None:
        """What the program that is saving there had last read or written."""
        return self._bases.get(path)
