"""Fetches only the end of a large file that has grown. No stat proves that its start is as it was, so a hash must."""

import hashlib

import trio

from sandboxmount.remote import Remote, Stat
from sandboxmount.vfs.cache.contents import SMALL_FILE, Contents, RemoteFile
from sandboxmount.vfs.cache.listings import Listings
from sandboxmount.vfs.store import Key, Store

_LONGEST_STEP = 1 << 20  # How much is hashed between turns of the loop.


class Appends:
    def __init__(self, remote: Remote, contents: Contents, listings: Listings, store: Store) -> None:
        self._remote = remote
        self._contents = contents
        self._listings = listings
        self._store = store

    async def fetch(self, file: RemoteFile) -> Stat | None:
        """Returns the version that now has an earlier one's bytes, if any has. Its end may still be missing."""
        if not file.stat.inode or file.stat.size <= SMALL_FILE:
            return None
        self._store.save()
        stored, current = self._store.contents, self._contents.key(file)
        lengths = {
            key: stored.cached_up_to(key, 0, key[1].size, trusted_only=False)
            for _, key in stored.table.within(file.path, only_top=True)
            if key[1].inode == file.stat.inode and key[1].size <= file.stat.size
        }
        old, stat = max(lengths, key=lengths.__getitem__, default=None), None
        if old and lengths[old] > max(SMALL_FILE, self._contents.cached_up_to(file, 0, file.stat.size)):
            stat = await self._extend(file, old, lengths[old])
        for key in lengths.keys() - {current, self._contents.key(RemoteFile(file.path, stat or file.stat))}:
            self._store.gone.add(key)
        return stat

    async def _extend(self, file: RemoteFile, old: Key, length: int) -> Stat | None:
        stored, digest = self._store.contents, hashlib.sha256()
        layout, key_when_asked = stored.layout(old), self._contents.key(file)
        for start in range(0, length, _LONGEST_STEP):
            await trio.lowlevel.checkpoint()
            digest.update(stored.read(old, start, min(start + _LONGEST_STEP, length), trusted_only=False))
        asked = trio.current_time()
        if (chunk := await self._remote.read_after(file.path, length, digest.hexdigest())) is None:
            return None
        # The last few bytes are stored again with the new ones, or each append would add a piece for good.
        start = length - length % SMALL_FILE
        last = stored.read(old, start, length, trusted_only=False)
        new = self._contents.key(RemoteFile(file.path, chunk.stat))
        is_same_file = new == (key_when_asked[0], chunk.stat.version)
        if stored.layout(old) != layout or start + len(last) != length or not is_same_file:
            return None
        stored.move_prefix(old, old, file.path, start)
        stored.move_verified(old, new, file.path)
        self._contents.put(file.path, start, chunk._replace(data=last + chunk.data), asked, key_when_asked)
        if chunk.stat.version != file.stat.version:
            self._listings.mark_stale(file.path, grace=True)
        return chunk.stat
