"""The filesystem of one sandbox: its parts put together, behind the interface in `api`."""

import errno
import itertools
import os
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import trio

from sandboxmount.remote import ConnectionState, Remote, Stat, Usage, Version, Watches, background, os_error
from sandboxmount.vfs import calls
from sandboxmount.vfs.api import (
    NO_CALLER,
    AddEntry,
    Attributes,
    Filesystem,
    KeptMiss,
    KernelListener,
    LinkTarget,
    Lock,
    NewAttributes,
    Opened,
    OpenedDirectory,
)
from sandboxmount.vfs.cache import SMALL_FILE, Cache, migrate
from sandboxmount.vfs.events import InodeEvents
from sandboxmount.vfs.feed import Checks, InodeFollower, Renewals, Sources, SubtreeFollower
from sandboxmount.vfs.leases import Leases
from sandboxmount.vfs.locks import GuardedFiles, LockFiles, Locks
from sandboxmount.vfs.outbox import WRITE_BACK_ADVICE, Journal, KeptCopy, Outbox
from sandboxmount.vfs.pending import Pending
from sandboxmount.vfs.pins import Pinner
from sandboxmount.vfs.saves import Readers
from sandboxmount.vfs.settings import Settings
from sandboxmount.vfs.staleness import Staleness
from sandboxmount.vfs.store import Store
from sandboxmount.vfs.tree import FileHandle, Inode, Place, ShownTimes, SystemCalls, Tree

_CHECK_SECONDS = 1.0
_MOST_PREFILLED = 128 << 10


@dataclass(frozen=True)
class Status:
    link: str
    link_reason: str | None
    down_since: datetime | None
    remote: str
    limits: tuple[str, ...]
    freshness: Literal["live", "ttl", "asleep", "offline"]
    unsent_changes: int
    unsent_bytes: int
    is_queue_full: bool
    parked: int
    conflicts: tuple[KeptCopy, ...]
    replaced: tuple[KeptCopy, ...]
    advice: tuple[str, ...]
    cache_bytes: int
    cache_limit: int
    inodes: int  # How many the tree holds, by which tests find a leak.
    is_reconnecting: bool = False  # The link has failed, and is not yet taken to be down.


class SandboxFilesystem(Filesystem):
    """Turns the kernel's numbers into inodes and handles, counts its references, and hands each request to `calls`.

    A request that a program made counts as use, and keeps the sandbox awake. A release or a statfs does not.
    """

    def __init__(
        self,
        remote: Remote,
        watches: Watches,
        cache: Cache,
        store: Store,
        journal: Journal | None,
        root: Stat,
        settings: Settings,
    ) -> None:
        profile = remote.profile
        self.root = profile.root
        self._remote = remote
        self._watches = watches
        self._cache = cache
        self._store = store
        times = ShownTimes(remote.translate_ns)
        self._tree = tree = Tree(profile.root, root, times, profile.abilities)
        self._kernel = tree.kernel
        self._system_calls = SystemCalls()
        store.gone.in_use = self._versions_in_use
        could_write_back = remote.facts.has_staging and not settings.write_back
        self._outbox = Outbox(remote, journal, most_bytes=settings.cache_size, suggests_write_back=could_write_back)
        # With nowhere to keep receipts, a sandbox also refuses most changes, and callers must hear of that.
        calls_wait = not settings.write_back or not remote.facts.has_staging
        self._renewals = Renewals(remote, cache)
        self._staleness = staleness = Staleness(tree, cache, self._renewals)
        self._pending = pending = Pending(remote, tree, cache, self._outbox, staleness, calls_wait=calls_wait)
        if cache.connection.works_offline:
            pending.restore(profile.user)
        self.pinner = Pinner(remote, cache, store, staleness)
        self.readers = Readers(pending, remote.time_ns, profile.abilities)

        permissions = calls.Permissions(profile.user, settings, remote.allowed_access)
        self._leases = leases = Leases(tree, cache, permissions.may_search)
        lock_files = LockFiles(tree, cache, pending, self._outbox)
        self._lookup = lookup = calls.Lookup(tree, cache, pending.names, staleness, permissions)
        self._symlinks = calls.Symlinks(cache, pending.names, lookup, remote.root_as_given, raw=settings.raw_symlinks)
        self._attributes_of = calls.AttributeReader(tree.kernel, cache, leases, self._symlinks, permissions).for_kernel
        self._attribute_writer = calls.AttributeWriter(pending, lookup, self.readers, permissions, times=times)
        self._directories = calls.Directories(cache, pending, permissions)
        self._reading = calls.Reading(tree, cache, pending, staleness, lookup)
        self._files = calls.Files(tree, pending, lookup, self._reading)
        self._creating = calls.Creating(tree, pending, staleness, lookup, permissions, lock_files)
        self._names = calls.Names(
            pending, self._reading, permissions, lock_files, self.readers.removals, profile.abilities
        )
        renew, same_job = self._reading.renew_now, self.readers.of_same_job
        guarded = GuardedFiles(tree, cache, pending, self._outbox, staleness, renew, same_job)
        self._locks = Locks(remote, guarded, lock_files)
        self.sources = Sources(remote, cache, tree, self._outbox, pending, lookup, staleness)

        self._handle_numbers = itertools.count(1)
        self._file_handles: dict[int, FileHandle] = {}
        self._releasing: set[FileHandle] = set()
        self._directory_handles: dict[int, calls.DirectoryHandle] = {}
        self._last_failure_reported = 0

    # For the daemon.

    async def run(self) -> None:
        """Deliver changes and follow the sandbox's, until cancelled."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._outbox.run, self._pending.results)
            nursery.start_soon(self._locks.run)
            nursery.start_soon(self._leases.run)
            nursery.start_soon(self._pending.names.successors.run)
            nursery.start_soon(self.readers.removals.run)
            nursery.start_soon(self._store.run)
            nursery.start_soon(self.pinner.run)
            nursery.start_soon(self._renewals.run)
            nursery.start_soon(self._renewals.look_ahead)
            nursery.start_soon(self._watches.run, self._staleness, Checks(self._cache, self._staleness, self._renewals))

    def status(self) -> Status:
        connection, profile = self._remote.connection, self._remote.profile
        outbox, drafts = self._outbox.summary(), self._pending.draft_lengths()
        when_awake: Literal["live", "ttl"] = "live" if self._watches.is_live else "ttl"
        return Status(
            link=connection.state.value,
            link_reason=connection.reason,
            down_since=connection.down_since,
            remote=profile.name,
            limits=profile.limits,
            freshness="offline" if connection.is_offline else "asleep" if connection.is_asleep else when_awake,
            unsent_changes=outbox.queued_changes + len(drafts),
            unsent_bytes=outbox.queued_bytes + sum(drafts),
            is_queue_full=outbox.is_full,
            parked=outbox.parked,
            conflicts=tuple(kept for kept in outbox.copies if kept.is_conflict),
            replaced=tuple(kept for kept in outbox.copies if not kept.is_conflict),
            advice=(WRITE_BACK_ADVICE,) if outbox.would_gain_from_write_back else (),
            cache_bytes=self._store.size,
            cache_limit=self._store.limit,
            inodes=len(self._tree),
            is_reconnecting=connection.is_reconnecting,
        )

    async def check_copies(self) -> None:
        """Take out of `status` the copies that the sandbox no longer has."""
        for path in await self.removed_among([kept.copy for kept in self._outbox.summary().copies]):
            self._outbox.forget_copy(path)

    async def removed_among(self, sandbox_paths: list[bytes]) -> list[bytes]:
        """Those that are known to be gone. This wakes nothing, is no use of the mount, and never waits long."""
        removed: list[bytes] = []

        async def check(path: bytes) -> None:
            with suppress(OSError):
                if not await self._cache.names.exists(path):
                    removed.append(path)

        if not self._remote.connection.is_asleep:
            with trio.move_on_after(_CHECK_SECONDS):
                async with trio.open_nursery() as nursery:
                    for path in sandbox_paths:
                        nursery.start_soon(check, path)
        return removed

    def measure_cache(self) -> None:
        """Bring the cache's size in `status` up to date with what other mounts and commands have done."""
        self._store.measure()

    def note_use(self) -> None:
        self._remote.connection.note_use()

    def time_ns(self) -> int:
        """Now, on the clock that files' times are on."""
        return self._tree.times.now_ns()

    def journal_open_files(self) -> None:
        """Put what has been written to open files in the journal, without waiting for the sandbox."""
        self._pending.drafts.submit_below(self._tree.root)

    async def sync(self) -> None:
        """Wait until all that has been changed so far is delivered or parked, and each lock given up is free."""
        await self.readers.removals.settle()
        await self._pending.writes.sync(self._tree.root)
        await self._locks.wait_released()
        await self._kernel.wait_until_told()

    def refresh(self, path: bytes) -> None:
        """Stop believing what is cached at and below this path in the sandbox."""
        self._staleness.tree_unknown(path)

    async def wait_until_shown(self) -> None:
        """Return when the kernel no longer answers from anything that the cache has stopped believing."""
        await self._kernel.wait_until_told()

    def doubt_contents(self, path: bytes) -> None:
        """Fetch the bytes of files at and below this path again, even if their versions are the same."""
        self._staleness.contents_unknown(path)

    def on_unseen_use(self, listener: Callable[[], None]) -> None:
        """It is called when a directory changes in which the kernel may have answered programs by itself."""
        self._leases.on_unseen_use = listener

    def follow_inodes(self) -> AbstractContextManager[InodeEvents]:
        return self._staleness.following(InodeFollower(self.sources))

    async def follow_subtree(self, top: bytes) -> AbstractContextManager[SubtreeFollower]:
        """Raises OSError if the sandbox has no directory at this path that can be followed."""
        self.note_use()
        self._cache.exclusion.require_followable(top)
        await self._outbox.wait([each for each in self._outbox.queued_below(top) if top in each.change.paths])
        await self._cache.names.listing(top)
        return self._staleness.following(SubtreeFollower(self.sources, top))

    def retry_parked(self, numbers: Iterable[int]) -> None:
        self._pending.changes.retry(numbers)
        self._leases.on_tree_expired(self.root)  # A look at their paths must now wait for them.

    def discard_parked(self, numbers: Iterable[int]) -> None:
        self._pending.changes.discard(numbers)

    async def wait_gone(self) -> None:
        """Return when the sandbox has been deleted."""
        connection = self._remote.connection
        await connection.until(lambda: connection.state is ConnectionState.GONE)

    def check_invariants(self) -> None:
        """For tests. Raises AssertionError if the tree, the pending changes and the journal disagree."""
        self._tree.check_invariants({*self._file_handles.values(), *self._releasing})
        self._pending.check_invariants()

    # For the kernel.

    def subscribe(self, listener: KernelListener | None) -> None:
        self._kernel.listener = listener

    def path_of(self, ino: int) -> bytes:
        return self._tree.path_from_root(self._tree.get(ino).path)

    def paths_of(self, ino: int) -> list[bytes]:
        inode = self._tree.get(ino)
        others = (*(inode.other_names or ()), *(inode.lost_names or ()))
        return [self._tree.path_from_root(each.path) for each in (inode, *others)]

    async def lookup(self, caller: int, parent: int, name: bytes) -> Attributes:
        began, place = trio.current_time(), self._place(parent, name)
        if (inode := await self._lookup.lookup(place)) is None:
            valid_for = self._leases.for_miss(place)
            raise KeptMiss(parent, name, valid_for) if valid_for else os_error(errno.ENOENT)
        is_fresh = inode.shown.size > SMALL_FILE and self._system_calls.note_lookup(caller, inode, began)
        return self._retained(inode)._replace(valid_for=0) if is_fresh else self._retained(inode)

    def forget(self, ino: int, count: int) -> None:
        self._tree.release(ino, count)

    async def getattr(self, caller: int, ino: int) -> Attributes:
        inode = self._inode(ino)
        if inode.handles and self._reading.is_following_appends(caller, inode):
            return self._attributes_of(inode)
        with self._system_calls.attempt(caller, inode, is_stat=True):
            await self._lookup.refresh(inode)
        if inode.handles:
            with self._tree.holding(inode):
                await self._reading.renew_open_file(inode)
        return self._attributes_of(inode)

    async def setattr(self, caller: int, ino: int, wanted: NewAttributes, handle: int | None) -> Attributes:
        inode = self._inode(ino)
        with self._system_calls.attempt(caller, inode):
            await self._attribute_writer.set(caller, inode, wanted, None if handle is None else self._file(handle))
        return self._attributes_of(inode)

    async def access(self, caller: int, ino: int, mode: int) -> None:
        inode = self._inode(ino)
        with self._system_calls.attempt(caller, inode):
            await self._lookup.require_access(inode, mode)

    async def readlink(self, caller: int, ino: int) -> LinkTarget:
        return await self._symlinks.readlink(self._inode(ino))

    async def mknod(self, caller: int, parent: int, name: bytes, mode: int) -> Attributes:
        return self._retained(await self._creating.mknod(self._place(parent, name), mode))

    async def mkdir(self, caller: int, parent: int, name: bytes, mode: int) -> Attributes:
        return self._retained(await self._creating.mkdir(self._place(parent, name), mode))

    async def symlink(self, caller: int, parent: int, name: bytes, target: bytes) -> Attributes:
        return self._retained(await self._creating.symlink(self._place(parent, name), target))

    async def link(self, caller: int, ino: int, parent: int, name: bytes) -> Attributes:
        inode, place = self._inode(ino), self._place(parent, name)
        old_path = inode.path
        linked = await self._creating.link(inode, place)
        self.readers.removals.note_filled(place.path)
        self.readers.of(caller).note_linked(inode, old_path, place.path)
        return self._retained(linked)

    async def unlink(self, caller: int, parent: int, name: bytes) -> None:
        await self._names.unlink(self.readers.of(caller), self._place(parent, name))

    async def rmdir(self, caller: int, parent: int, name: bytes) -> None:
        await self._names.rmdir(self._place(parent, name))

    async def rename(self, caller: int, parent: int, name: bytes, new_parent: int, new_name: bytes, flags: int) -> None:
        source, target = self._place(parent, name), self._place(new_parent, new_name)
        await self._names.rename(self.readers.of(caller), source, target, flags)

    async def open(self, caller: int, ino: int, flags: int) -> Opened:
        inode = self._inode(ino)
        is_just_seen = inode.shown.size > SMALL_FILE and self._system_calls.take_fresh_lookup(caller, inode)
        with self._system_calls.attempt(caller, inode):
            return self._opened(caller, await self._files.open(inode, flags, is_just_seen))

    async def create(self, caller: int, parent: int, name: bytes, mode: int, flags: int) -> tuple[Opened, Attributes]:
        handle = await self._creating.create(self._place(parent, name), mode, flags, self._files.open)
        return self._opened(caller, handle), self._retained(handle.inode)

    async def read(self, handle: int, offset: int, length: int) -> bytes:
        data = await self._reading.read(file := self._file(handle), offset, length)
        self.readers.on_read(file, offset, data)
        return data

    async def write(self, handle: int, offset: int, data: bytes) -> None:
        before = (file := self._file(handle)).inode.current_revision()
        await self._pending.writes.write(file, offset, data)
        self.readers.on_write(file, offset, data, before)

    async def flush(self, handle: int) -> None:
        await self._files.flush(self._file(handle), self.readers.is_close_checked)

    async def fsync(self, handle: int) -> None:
        await self._files.fsync(self._file(handle))

    async def release(self, handle: int) -> None:
        self.readers.on_release(file := self._file_handles.pop(handle))
        self._releasing.add(file)
        try:
            await self._pending.writes.release(file)
        finally:
            self._reading.release(file)
            self._releasing.remove(file)
            if not (file.inode.handles or file.inode.has_pending):
                self._store.open_files.remove(file.inode.remote_version)

    async def find_lock(self, handle: int, wanted: Lock) -> Lock | None:
        return await self._locks.find(self._file(handle), wanted)

    async def set_lock(self, handle: int, lock: Lock, wait: bool) -> None:
        await self._locks.set(self._file(handle), lock, wait)

    async def opendir(self, caller: int, ino: int) -> OpenedDirectory:
        opened = await self._directories.open(self._inode(ino))
        number = next(self._handle_numbers)
        self._directory_handles[number] = opened
        # What a wrapper lists for itself never reaches the kernel.
        return OpenedDirectory(number) if caller == NO_CALLER else self._leases.open_directory(opened.inode, number)

    async def readdir(self, handle: int, offset: int, add: AddEntry) -> None:
        def add_inode(name: bytes, inode: Inode, next_offset: int) -> bool:
            if not add(name, self._attributes_of(inode), next_offset):
                self._tree.free_if_unused(inode)
                return False
            if name not in (b".", b".."):
                self._tree.retain(inode)
                added.append(name)
            return True

        opened, added = self._directory(handle), list[bytes]()
        if self._leases.has_changed_since_open(opened.inode, handle):
            opened.stat_at_open = None  # The kernel may have answered a first pass, and then this is a rewind.
        await self._directories.read(opened, offset, add_inode)
        self._leases.note_listed(opened.inode, handle, added)

    async def fsyncdir(self, handle: int) -> None:
        """`sync MOUNTPOINT` asks this of the root. There it also reports failures since it was last asked."""
        directory = self._directory(handle).inode
        is_all_well = await self._pending.writes.fsync_below(directory)
        if directory is self._tree.root:
            latest = self._outbox.summary().last_unreported_failure
            is_all_well, self._last_failure_reported = latest == self._last_failure_reported, latest
        if not is_all_well:
            raise os_error(errno.EIO)

    async def releasedir(self, handle: int) -> None:
        self._leases.close_directory(self._directory_handles.pop(handle).inode, handle)

    async def statfs(self) -> Usage:
        return await self._cache.disk_usage.usage()

    def _versions_in_use(self) -> list[Version]:
        opened = (handle.inode for handle in (*self._file_handles.values(), *self._releasing))
        return [inode.remote_version for inode in (*opened, *(inode for inode, _ in self._pending.files.items()))]

    def _inode(self, ino: int) -> Inode:
        self.note_use()
        return self._tree.get(ino)

    def _place(self, parent: int, name: bytes) -> Place:
        return Place(self._inode(parent), name)

    def _file(self, handle: int) -> FileHandle:
        self.note_use()
        return self._file_handles[handle]

    def _directory(self, handle: int) -> calls.DirectoryHandle:
        self.note_use()
        return self._directory_handles[handle]

    def _retained(self, inode: Inode) -> Attributes:
        self._tree.retain(inode)
        return self._attributes_of(inode)

    def _opened(self, caller: int, handle: FileHandle) -> Opened:
        handle.opener = caller
        is_first = not self._kernel.was_opened(handle.inode)
        may_keep_pages = self._kernel.note_open(handle)
        self._pending.names.successors.note_open(handle)
        awaits_read = self.readers.on_open(reader := self.readers.of(caller), handle)
        number = next(self._handle_numbers)
        self._file_handles[number] = handle
        self._store.open_files.add(handle.inode.remote_version)
        if handle.is_for_exec:
            reader.takes_no_record_locks = False  # It is about to be another program.
        skips_flush = reader.takes_no_record_locks and not (handle.is_writer or handle.flags & os.O_CREAT)
        size = handle.inode.shown.size  # The open has fetched all of so small a file.
        prefill_length = size if is_first and skips_flush and not awaits_read and size <= _MOST_PREFILLED else 0
        return Opened(number, handle.bypasses_pages, may_keep_pages and not awaits_read, skips_flush, prefill_length)


@asynccontextmanager
async def open_filesystem(
    remote: Remote, watches: Watches, settings: Settings, journal: Journal | None, store: Store
) -> AsyncIterator[SandboxFilesystem]:
    """What the journal holds is delivered in the background. Leaving delivers nothing more, so `sync` first."""
    is_offline = remote.connection.is_offline
    known = store.record.root if store.record and is_offline else remote.profile.root_stat
    root = known or await remote.stat(remote.profile.root)
    if not root.is_directory:
        raise os_error(errno.ENOTDIR)
    migrate(store)
    store.remember(remote.facts, root)
    async with background() as nursery:
        cache = Cache(remote, watches, store, nursery, settings)
        fs = SandboxFilesystem(remote, watches, cache, store, journal, root, settings)
        nursery.start_soon(fs.run)
        if fs.root != b"/":
            watches.want(fs.root)
        yield fs
