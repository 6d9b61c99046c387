"""One file's locks, held in the sandbox as well as here."""

import errno
import logging
import os
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from itertools import takewhile

import trio

from sandboxmount.remote import (
    Change,
    Grant,
    HeldLock,
    Lock,
    LockedFile,
    LockMode,
    LockRequest,
    NoAnswer,
    Op,
    Save,
    Signal,
    new_replaced_name,
    os_error,
)
from sandboxmount.vfs.locks.file_locks import FileLocks
from sandboxmount.vfs.locks.guarded import GuardedFiles
from sandboxmount.vfs.locks.table import LockTable, Owner, owner_of
from sandboxmount.vfs.outbox import QueuedChange
from sandboxmount.vfs.tree import FileHandle, Inode

log = logging.getLogger(__name__)

# Runs work for these locks that outlives its caller.
StartTask = Callable[[FileLocks, Callable[[], Awaitable[None]]], None]

_RETRY_SECONDS = 0.25
_ADOPTION_SECONDS = 8.0


class SharedLocks(FileLocks):
    """A lock enters the table after the sandbox has granted it, and leaves before the sandbox hears of that.

    So programs here meet each other's locks with no round trip, and the sandbox decides between their requests.
    """

    def __init__(
        self, inode: Inode, files: GuardedFiles, table: LockTable | None, sandbox: LockedFile, start_task: StartTask
    ) -> None:
        """`table` has those that were granted here while there was no link."""
        super().__init__(inode, files, table)
        self._sandbox = sandbox
        self._connection = sandbox.connection
        self._start_task = start_task
        self._taking = Counter[Owner]()
        self._leaving: list[Lock] = []  # Partial ranges that only the sandbox still holds.
        self._untold = 0  # Releases that wait for our changes to be delivered.
        self._unconfirmed = 0  # Those, and the ones that the sandbox has yet to answer.
        self._setback: OSError | None = None  # The latest that a release has met.
        self._progress = Signal()
        self._has_written = False
        self._has_failed = False  # A change under these locks has, and no caller has heard of that.
        self._is_adopting = bool(self.table)
        if self._is_adopting:
            start_task(self, self._adopt)

    @property
    def is_outdated(self) -> bool:
        return self._sandbox.is_lost and not self.table

    async def find(self, wanted: Lock) -> Lock | None:
        if (found := self.table.in_the_way(wanted)) or not (locks := self._in_sandbox(wanted)):
            return found
        await self._prepare()
        return await self._sandbox.find(self._request(locks))

    async def wait_released(self) -> None:
        await self._progress.until(lambda: not self._unconfirmed)

    def close(self) -> None:
        self._sandbox.close()

    def amend(self, change: Change) -> Change:
        is_empty = change.op is Op.WRITE and not (change.size or change.extents)
        if is_empty and self._guarded is None:
            # Each side empties the file with `9>file` before it locks it, so that is no conflict. But the open may have
            # come before the agent's last turn, so bytes that we have not heard of are kept.
            save = None if change.create else Save(self._files.tree.times.now_ns(), new_replaced_name(self.inode.name))
            change = replace(change, base_is_required=False, save=change.save or save)
        if not (self.table or self._untold) or (is_empty and change.create):
            return change
        self._has_written = True
        held = HeldLock(self.inode.path, self._is_flock, self._sandbox.fence, self._connection.works_offline)
        return replace(change, lock=held._replace(covers_bytes=self._covers(change)))

    def on_ended(self, queued: QueuedChange) -> None:
        self._has_failed |= bool(queued.error) and not queued.is_waited and self._is_ours(queued.change)

    # What a subclass may alter.

    @property
    def _guarded(self) -> list[bytes] | None:
        """The paths that these locks guard, the file's own first. None for all."""
        return None

    def _in_sandbox(self, lock: Lock) -> list[Lock]:
        """What the sandbox must grant for this."""
        return [lock]

    def _all_in_sandbox(self) -> list[Lock]:
        return self.table.all()

    def _still_held(self, lock: Lock) -> list[Lock]:
        """What the sandbox is to go on holding of that, going by the table."""
        return self.table.modes_within(lock)

    async def _check(self, grant: Grant) -> None:
        """Raises OSError to give the lock back."""

    @property
    def _is_release_awaited(self) -> bool:
        return True

    # Taking.

    async def _take(self, handle: FileHandle, lock: Lock, wait: bool) -> None:
        while True:
            await self._progress.until(lambda: not self._is_adopting)
            await self._require_free(lock, wait)
            if self._sandbox.is_lost:
                raise NoAnswer(errno.EIO, "the sandbox no longer holds the file's other locks")
            asked: list[int] = []
            self._taking[owner_of(lock)] += 1
            try:
                if locks := self._in_sandbox(lock):
                    await self._take_in_sandbox(handle, locks, wait, asked)
                if not self.table.in_the_way(lock):
                    asked.clear()
                    return self._put(lock)
            finally:
                self._taking -= Counter([owner_of(lock)])
                if asked:
                    self._tell_sandbox(lock, cancels=asked[-1])

    async def _take_in_sandbox(self, handle: FileHandle, locks: list[Lock], wait: bool, asked: list[int]) -> None:
        if any(each.mode > locks[0].mode for each in self.table.modes_within(locks[0])):
            await self._files.deliver(handle, self._guarded)
        await self._prepare()
        if self._files.pending.files.errors.get(handle) == errno.ESTALE:
            raise os_error(errno.ESTALE)  # It leads to a conflict copy, which nobody else would lock.
        request, began = self._request(locks)._replace(wait=wait), trio.current_time()
        with self._connection.unless_offline():
            grant = await self._sandbox.take(request, asked)
        await self._check(grant)
        seen = dict(zip(request.names, grant.names, strict=True))
        if is_first := not self.table:
            self._files.hide_parked(seen)
        await self._files.show(handle, seen, began, self._guarded)
        if is_first and self.inode.is_replaced:
            self._files.show_nameless(self.inode, grant.stat)

    async def _adopt(self) -> None:
        """Have the sandbox hold what was granted with no link. If someone else has got in, those locks are lost."""
        try:
            await self._files.wait_for(lambda change: change.lock is not None and not self._is_ours(change))
            await self._files.deliver_paths(self._guarded or [self.inode.path])
            await self._prepare()
            for lock in self._all_in_sandbox():
                request = self._request([lock])._replace(wait=True)  # Our own earlier lock may be on its way out.
                with trio.fail_after(_ADOPTION_SECONDS):
                    grant = await self._sandbox.take(request, [])
                if self._guarded and self._files.have_changed(dict(zip(request.names, grant.names, strict=True))):
                    raise os_error(errno.ESTALE)
        except (OSError, trio.TooSlowError):
            log.warning("the sandbox did not take over the locks on %s, so they are lost", os.fsdecode(self.inode.path))
            self._sandbox.close()
        self._is_adopting = False
        self._progress.notify()

    async def _prepare(self) -> None:
        """The sandbox must have the file at its path, and must first hear of the locks that were given up."""
        if self._connection.is_offline:
            raise self._connection.error()
        await self._files.deliver_file(self.inode)
        before = self._setback
        with self._connection.unless_offline():
            await self._progress.until(lambda: self._is_adopting or not self._untold or self._setback is not before)
        if self._untold and self._setback and not self._is_adopting:
            raise self._setback
        if self.inode.is_local_only:
            raise os_error(errno.ESTALE)

    def _request(self, locks: list[Lock]) -> LockRequest:
        inode, shared = self.inode, [each for each in self.table.of_owner(locks[0]) if each.mode is LockMode.SHARED]
        return LockRequest(self._sandbox.fence, locks, inode.path, inode.shown, shared, self._guarded or [inode.path])

    # Giving up.

    async def _lower(self, handle: FileHandle, lock: Lock) -> None:
        if all(each.mode == lock.mode for each in self.table.modes_within(lock)):
            # This may be the `close` after an unlock that did not wait.
            self._sandbox.hurry()
            await self._progress.until(lambda: self._untold or not self._unconfirmed)
            return
        self._leaving += self.partial_ranges
        self.table.put(lock)
        await self._release(handle, lock)

    async def _release(self, handle: FileHandle, lock: Lock) -> None:
        """In an outage the caller hears of that, and the sandbox keeps the lock until it has our changes."""
        before = self._setback
        self._untold += 1
        self._unconfirmed += 1
        self._start_task(self, partial(self._deliver_and_tell, handle, lock))

        def is_done() -> bool:
            return not (self._unconfirmed if self._is_release_awaited else self._untold)

        await self._progress.until(lambda: is_done() or self._setback is not before or self._connection.is_offline)
        has_failed, self._has_failed = self._has_failed, False
        if self._setback and self._setback is not before and not self._connection.is_offline:
            raise self._setback
        if has_failed:
            raise os_error(errno.EIO)

    async def _deliver_and_tell(self, handle: FileHandle, lock: Lock) -> None:
        await self._progress.until(lambda: not self._is_adopting)
        outbox = self._files.outbox
        earlier: list[QueuedChange] | None = None
        while True:
            try:
                await (self._files.deliver(handle, self._guarded) if earlier is None else outbox.wait(earlier))
                await self._files.wait_for(self._is_ours)  # The fence must outlast these.
                break
            except OSError as error:
                if earlier is None:  # One that was made with no link may be waiting for this very lock to be free.
                    earlier = list(takewhile(lambda each: not each.change.takes_lock, outbox.queued_below(b"/")))
                self._setback = error
                self._progress.notify()
                if self._sandbox.is_lost or not isinstance(error, NoAnswer):
                    break
            await trio.sleep(_RETRY_SECONDS)
        self._untold -= 1
        if not self._untold:
            self._leaving.clear()
        self._tell_sandbox(lock)
        if self._is_release_awaited:
            self._sandbox.hurry()
        self._progress.notify()
        await self._sandbox.wait_lowered()
        self._unconfirmed -= 1
        self._progress.notify()

    def _tell_sandbox(self, lock: Lock, cancels: int = 0) -> None:
        if locks := self._still_held(lock):
            is_last = not (self.table.of_owner(lock) or self._taking[owner_of(lock)] or self._untold)
            self._sandbox.lower(locks, is_last=is_last, cancels=cancels, has_written=self._has_written)

    def _covers(self, change: Change) -> bool:
        if change.op is not Op.WRITE or change.append or change.keep is not None or not change.extents:
            return False
        joined = LockTable()
        for each in (*self.partial_ranges, *self._leaving):
            joined.put(each._replace(owner=0))
        written = (Lock(0, LockMode.EXCLUSIVE, start, end - 1) for start, end in change.extents)
        return all(piece.mode for each in written for piece in joined.modes_within(each))

    def _is_ours(self, change: Change) -> bool:
        return change.lock is not None and change.lock.fence == self._sandbox.fence
