"""A file's bytes as shown: what we have written, over what the sandbox has."""

import errno
import math
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

import trio

from sandboxmount.remote import MAX_READ, NoAnswer, Stat, Version, os_error
from sandboxmount.vfs.cache import SMALL_FILE, Cache, RemoteFile
from sandboxmount.vfs.calls.lookup import Lookup
from sandboxmount.vfs.pending import Pending
from sandboxmount.vfs.staleness import Staleness
from sandboxmount.vfs.tree import FileHandle, Inode, Place, Tree, can_adopt_replacement

_SEQUENCE_SLACK = 1 << 20  # The kernel's own read-ahead arrives a little out of order.
_SHORTEST_SEQUENCE = 128 << 10
_TRIES = 3  # A slow download can be overtaken by news of a later version.
_NOT_THAT_FILE = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ESTALE)


class _Sequence(NamedTuple):
    length: int = 0  # How much was read in sequence, which sets the size of the read-ahead.
    end: int = 0
    read_at: float = -math.inf  # When a read last began or ended.


class Reading:
    """The cache reads whatever is at a path. This decides what it means for the inode if that is another version."""

    def __init__(self, tree: Tree, cache: Cache, pending: Pending, staleness: Staleness, lookup: Lookup) -> None:
        self._tree = tree
        self._cache = cache
        self._pending = pending
        self._staleness = staleness
        self._kernel = tree.kernel
        self._lookup = lookup
        self._sequences: dict[FileHandle, _Sequence] = {}  # For large files.
        self._snapshots: dict[FileHandle, bytes] = {}  # What a generated file held when last read from its start.

    async def prepare(self, inode: Inode, path: bytes, *, is_just_seen: bool) -> None:
        """At open: see that the size that is shown belongs with the bytes that will be read.

        Unless all of them are cached, some are fetched now. After the open it is too late to change to another file.
        A large file needs none if `is_just_seen`: this very system call has had its stat from the sandbox. Nor
        does one of git's packs, which is removed but never changed.
        """
        if self._tree.read_guards.is_guarded(inode):
            await self._tree.read_guards.wait(inode, lambda: self._would_disturb_readers(inode))
        file = self._remote_file(inode)
        self._staleness.drop_expired_bytes(inode, file)
        size = file.stat.size
        if inode.has_pending or size == 0:
            return
        if size <= SMALL_FILE:
            self._cache.prefetcher.note_open(file.path)
            self._cache.refetcher.note_small_open(file)
        if self._cache.contents.has_range(file, 0, size):
            return
        if size <= SMALL_FILE:
            await self._download_small(inode, path)
        elif inode.is_replaced:
            raise os_error(errno.ESTALE)
        elif not (is_just_seen or self._cache.contents.is_final(file)):
            first_missing = self._cache.contents.cached_up_to(file, 0, size)
            try:
                await self._download(inode, first_missing, first_missing + SMALL_FILE)
            except NoAnswer:
                if not self._cache.last_seen_bytes(file, 0, 1):
                    raise

    def is_following_appends(self, caller: int, inode: Inode) -> bool:
        """Whether the thread is busy reading through a file that may be growing, and is far from its end.

        The kernel asks for the size after every append, and a round trip for each would leave the reader no time.
        The ranges that it reads bring the size instead. Anyone else who asks gets the sandbox's answer.
        """
        freshness = self._cache.freshness
        sequences = (self._sequences.get(each, _Sequence()) for each in inode.handles if each.opener == caller)
        return (
            any(
                freshness.is_from_same_call(each.read_at) and each.end + MAX_READ < inode.shown.size
                for each in sequences
            )
            and inode.expires <= trio.current_time() < inode.seen_at + freshness.grace
            and self._streamed_since(inode) < math.inf
            and self._cache.downloads.has_seen_only_appends(self._remote_file(inode))
        )

    async def renew_open_file(self, inode: Inode) -> None:
        """At getattr, which the kernel sends before a read once the attributes have expired."""
        if not self._staleness.may_renew_pages(inode):
            return
        file = self._remote_file(inode)
        if file.stat.size > SMALL_FILE:
            have_expired = self._staleness.drop_expired_bytes(inode, file)
        else:
            # Its cached bytes may be all that is left of it, if the sandbox is about to replace it.
            is_renewed = not self._staleness.has_expired_bytes(inode, file) or await self._cache.downloads.fetch_whole(
                file
            )
            is_safe = is_renewed and not inode.has_pending and self._kernel.may_drop_pages(inode)
            have_expired = is_safe and self._kernel.take_expired_pages(inode)
        if have_expired:
            await self._kernel.drop_pages(inode)

    async def renew_now(self, inode: Inode) -> None:
        """For an open file that a lock guards. Its next read shows what the cache has now, even through a mapping."""
        while True:
            self._tree.read_guards.lift(inode)
            try:
                await self._lookup.refresh(inode, by_name=True)
            except OSError as error:
                if error.errno not in _NOT_THAT_FILE:
                    raise
            if not self._tree.read_guards.is_guarded(inode):
                break
        if inode.is_reachable:
            self._staleness.drop_expired_bytes(inode, self._remote_file(inode))
        await self._kernel.drop_outdated_pages(inode)

    async def read(self, handle: FileHandle, offset: int, length: int) -> bytes:
        inode = handle.inode
        self._staleness.on_read(handle)
        try:
            if handle.is_generated and not inode.has_pending:
                return await self._read_generated(handle, offset, length)
            if offset < inode.shown.size and inode.remote_version.size > SMALL_FILE:
                self._note_sequence(handle, offset, length)
            return await self._read_shown(inode, offset, offset + length)
        finally:
            if sequence := self._sequences.get(handle):
                self._sequences[handle] = sequence._replace(read_at=trio.current_time())
            self._kernel.note_read_ended(handle, self._cache.contents.expiry(self._remote_file(inode)))

    def release(self, handle: FileHandle) -> None:
        self._sequences.pop(handle, None)
        self._snapshots.pop(handle, None)
        self._pending.names.successors.note_release(handle)

    @asynccontextmanager
    async def keeping_readable(self, inode: Inode | None, *, is_waited: bool) -> AsyncIterator[None]:
        """Around the removal of a name. An open file is copied first, or what is not cached would give ESTALE.

        The kernel locks the directory meanwhile, so a file that would take long to fetch is copied in the sandbox.
        """
        if inode is None or inode.other_names or inode.shown.size > self._cache.store.limit or not _has_readers(inode):
            yield
            return
        try:
            if not await self._copy_in_sandbox(inode, is_waited):
                with suppress(OSError):
                    await self._copy(inode)
            yield
        finally:
            if inode.has_name or not inode.handles:
                self._pending.removed.drop(inode)

    def _remote_file(self, inode: Inode) -> RemoteFile:
        file = self._pending.removed.sandbox_copy(inode) or RemoteFile(
            self._pending.paths.in_sandbox(inode), inode.remote_stat
        )
        if inode.other_names:  # Its bytes may have been read under one of those.
            self._cache.contents.share(file, (place.path for place in inode.latest_names()))
        return file

    def _is_cached(self, inode: Inode) -> bool:
        return self._cache.contents.has_range(self._remote_file(inode), 0, inode.remote_version.size)

    def _would_disturb_readers(self, inode: Inode) -> bool:
        """Whether opening it now could give someone the start of one version and the end of another.

        That is so if its bytes must be fetched again. It is also so if a prefetch has cached the file while another
        open is still downloading it, since that download may bring a newer version.
        """
        if self._staleness.has_expired_bytes(inode, self._remote_file(inode)):
            return True
        return self._tree.read_guards.is_downloading(inode) and self._is_cached(inode)

    async def _download_small(self, inode: Inode, path: bytes) -> None:
        for _ in range(_TRIES):
            with self._tree.read_guards.guarding_download(inode):
                if self._pending.paths.is_at(inode, path):
                    await self._cache.prefetcher.fetch_with_neighbours(self._remote_file(inode))
                if not self._is_cached(inode):
                    await self._read_remote(inode, 0, SMALL_FILE)
            if self._is_cached(inode) or inode.has_pending or inode.remote_version.size > SMALL_FILE:
                return

    def _note_sequence(self, handle: FileHandle, offset: int, length: int) -> None:
        before, end, _ = self._sequences.get(handle, _Sequence())
        if not -_SEQUENCE_SLACK <= offset - end <= min(before, _SEQUENCE_SLACK):
            before = end = 0
        self._sequences[handle] = _Sequence(before + length, max(end, offset + length), trio.current_time())
        if before + length >= _SHORTEST_SEQUENCE:
            self._read_ahead(handle.inode, offset, before + length)

    def _streamed_since(self, inode: Inode) -> float:
        """When we last opened or changed the file, if all who have it open only read, and one is going through it."""
        handles = inode.handles
        is_streamed = any(self._sequences.get(each, _Sequence()).length >= _SHORTEST_SEQUENCE for each in handles)
        if inode.has_pending or not is_streamed or any(handle.is_writer for handle in handles):
            return math.inf
        return max(handle.current_since for handle in handles)

    def _read_ahead(self, inode: Inode, position: int, sequential_bytes: int) -> None:
        file = self._remote_file(inode)
        has_copy = self._pending.removed.sandbox_copy(inode) is not None
        is_there = has_copy if inode.is_unlinked else self._pending.paths.is_at(inode, file.path)
        if is_there and not self._pending.files.has_all_bytes(inode):
            self._cache.downloads.read_ahead(file, position, sequential_bytes, self._streamed_since(inode))

    async def _read_shown(self, inode: Inode, start: int, stop: int) -> bytes:
        if not self._pending.files.has_overlay(inode):
            return await self._read_remote(inode, start, stop)
        # All of the layers are read before any await, since a delivery removes them.
        buffer, gaps = self._pending.files.read_overlay(inode, start, stop)
        for first, last in gaps:
            data = await self._read_remote(inode, first, last)
            buffer[first - start : first - start + len(data)] = data
        return bytes(buffer)

    async def _read_remote(self, inode: Inode, start: int, stop: int) -> bytes:
        """The result is short only at the end of the file."""
        parts = []
        while start < min(stop, inode.remote_version.size):
            data = self._cache.contents.read(self._remote_file(inode), start, stop)
            if not (data := data or await self._download(inode, start, stop)):
                break
            parts.append(data)
            start += len(data)
        return b"".join(parts)

    async def _download(self, inode: Inode, start: int, stop: int) -> bytes:
        try:
            return await self._read_from_sandbox(inode, start, stop)
        except NoAnswer:
            if data := self._cache.last_seen_bytes(self._remote_file(inode), start, stop):
                self._staleness.pages_differ(inode)
                return data
            raise

    async def _read_from_sandbox(self, inode: Inode, start: int, stop: int) -> bytes:
        """A replaced file is still tried at its last path, which is where a conflict copy is."""
        while True:
            await self._pending.paths.wait_for_renames(inode)
            if inode.is_unlinked:
                return await self._pending.removed.download(inode, start, stop)
            path, expected, identity = inode.path, inode.remote_version, inode.shown.identity
            try:
                file = RemoteFile(path, inode.remote_stat)
                stat, data, asked, is_of_stat = await self._cache.downloads.read(
                    file, start, stop, self._streamed_since(inode)
                )
                if await self._pending.names.successors.is_successor(inode, path, stat):
                    raise os_error(errno.ESTALE)
            except OSError as error:
                if error.errno not in _NOT_THAT_FILE:
                    raise
            else:
                is_same = stat.identity == identity and (stat.inode or self._pending.paths.is_at(inode, path))
                if is_same and not is_of_stat:
                    self._staleness.pages_differ(inode)
                    return data
                if is_same or can_adopt_replacement(inode, stat):
                    self._take_version(inode, path, stat, expected, asked)
                    return data
            # If we have renamed or rewritten the file meanwhile, that explains it, and it is tried again.
            if self._pending.paths.is_at(inode, path) and inode.shown.identity == identity:
                self._staleness.read_found_no_file(path)
                if inode.parent and inode.other_names:
                    self._tree.mark_name_replaced(Place(inode.parent, inode.name))
                    continue
                if not inode.has_pending:
                    self._tree.mark_replaced(inode)
                raise os_error(errno.ESTALE)

    def _take_version(self, inode: Inode, path: bytes, stat: Stat, expected: Version, asked: float) -> None:
        if stat.version == inode.remote_version or inode.has_pending:
            return
        if inode.remote_version == expected:  # Then this is newer than any stat that came during the download.
            asked = max(asked, math.nextafter(inode.seen_at, math.inf))
        earlier = inode.remote_version
        self._tree.observe(inode, stat, asked)
        self._staleness.read_found_version(inode, path, earlier, stat)

    async def _copy_in_sandbox(self, inode: Inode, is_waited: bool) -> bool:
        """False if that is not needed, or cannot be done."""
        if (
            inode.remote_version.size <= SMALL_FILE
            or self._pending.files.has_all_bytes(inode)
            or self._is_cached(inode)
        ):
            return False
        try:
            await self._pending.wait_to_submit(inode)
            await self._pending.removed.copy_in_sandbox(inode, is_waited=is_waited)
        except OSError:
            return False
        return True

    async def _copy(self, inode: Inode) -> None:
        with open(self._cache.store.nameless_file(), "wb") as copy:
            for start in range(0, inode.shown.size, MAX_READ):
                if not _has_readers(inode):
                    return
                self._read_ahead(inode, start, start)
                copy.seek(start)
                copy.write(await self._read_shown(inode, start, start + MAX_READ))
            copy.flush()
            if _has_readers(inode):
                self._pending.removed.keep_local_copy(inode, os.dup(copy.fileno()), copy.tell())

    async def _read_generated(self, handle: FileHandle, offset: int, length: int) -> bytes:
        if (snapshot := self._snapshots.get(handle)) is None or offset == 0:
            snapshot = self._snapshots[handle] = await self._read_uncached(handle.inode, 0, MAX_READ)
        if offset < MAX_READ or len(snapshot) < MAX_READ:
            return snapshot[offset : offset + length]
        return await self._read_uncached(handle.inode, offset, length)

    async def _read_uncached(self, inode: Inode, offset: int, length: int) -> bytes:
        return await self._cache.downloads.read_uncached(
            RemoteFile(await self._pending.names.locate(inode), inode.shown), offset, length
        )


def _has_readers(inode: Inode) -> bool:
    return any(handle.is_reader for handle in inode.handles)
