"""Lock files. Only the sandbox can say who gets one, and one that is left behind stops the agent."""

from collections import deque
from contextlib import suppress
from typing import NoReturn

import trio

from sandboxmount.remote import NoAnswer, Signal, Version
from sandboxmount.vfs.cache import Cache
from sandboxmount.vfs.locks.git_locks import GitLocks
from sandboxmount.vfs.outbox import ChangeState, Outbox, QueuedChange
from sandboxmount.vfs.pending import Pending
from sandboxmount.vfs.tree import FileHandle, Inode, Tree

_HELD_OPEN_SECONDS = 0.25
_LARGEST_MARKER = 4096  # Room for a process id, or the first block of an editor's swap file.


class LockFiles:
    def __init__(self, tree: Tree, cache: Cache, pending: Pending, outbox: Outbox) -> None:
        self.git = GitLocks(tree, cache, pending)
        self._tree = tree
        self._cache = cache
        self._pending = pending
        self._changes = pending.changes
        self._outbox = outbox
        self._exclusive: deque[tuple[float, FileHandle]] = deque()  # Each with the time when it counts as held open.
        self._created = Signal()
        self._ownerless: dict[QueuedChange, Inode] = {}  # Creations still on their way, whose makers were killed.

    async def run(self) -> NoReturn:
        """A small file that was made with O_EXCL and stays open may be a lock, whatever its name. So it is sent."""
        while True:
            await self._created.until(lambda: self._exclusive)
            due, handle = self._exclusive.popleft()
            if due > trio.current_time():
                await trio.sleep_until(due)
            inode = handle.inode
            is_held = handle in inode.handles and inode.shown.size <= _LARGEST_MARKER
            if is_held and not (self._cache.connection.is_offline or self._changes.paths.undecided_renames(inode)):
                with suppress(OSError):  # Its writer hears of that at `close`.
                    self._pending.drafts.submit_below(inode)

    def note_exclusive(self, handle: FileHandle) -> None:
        self._exclusive.append((trio.current_time() + _HELD_OPEN_SECONDS, handle))
        self._created.notify()

    async def take(self, inode: Inode) -> None:
        """Make a new lock file in the sandbox."""
        # If no answer comes, the lock is known by the mtime that it was given.
        await self._pending.set_attributes(inode, {"mtime_ns": inode.shown.mtime_ns, "is_dated_on_arrival": False})
        creation = self._pending.drafts.submit_unopened(inode, is_waited=True, may_conflict=False)
        assert creation is not None
        try:
            with self._cache.connection.unless_offline():
                await self._changes.wait_for_success(creation)
        except (NoAnswer, trio.Cancelled) as error:
            if isinstance(error, NoAnswer) and not creation.has_ended:
                self._abandon(inode, creation)
                raise
            self._ownerless[creation] = inode
            if creation.has_ended:
                self.on_ended(creation)
            raise
        self._tree.keep_while_unchanged(inode)

    async def link(self, inode: Inode, link: QueuedChange) -> None:
        """Wait for a hard link, which programs also use as a lock. With `--offline`, until the sandbox is silent."""
        if not self._cache.connection.works_offline:
            return await self._changes.wait_for_success(link)
        try:
            with self._cache.connection.unless_offline():
                await self._changes.wait_for_success(link)
        except NoAnswer:
            if link.state is ChangeState.DELIVERED:
                return None
            if link.has_ended and not link.unanswered_tries:
                raise
            if not self._tree.abilities.has_inodes:  # Nothing would tell our link from another's file of that name.
                await self._changes.wait_for_success(link)
                return None
            if not link.has_ended:
                self._changes.stop_showing(link)
            self._changes.remove_later(link.change.paths[-1], link.change.base, inode.file_id)
            self._tree.free_if_unused(inode)
            raise

    def on_ended(self, queued: QueuedChange) -> None:
        if (inode := self._ownerless.pop(queued, None)) is None:
            return
        if queued.state is ChangeState.DELIVERED:
            self._changes.remove_later(queued.change.path, inode.remote_version)
        elif queued.unanswered_tries:
            self._remove_if_made(queued)

    def release_later(self, inode: Inode) -> None:
        """For a lock of ours whose removal got no answer, or that we refuse after making it. Other files stay."""
        if inode in self._tree.kept:
            self._tree.kept.discard(inode)
            self._changes.remove_later(inode.path, inode.remote_version, inode.file_id)

    def _abandon(self, inode: Inode, creation: QueuedChange) -> None:
        """The mount has gone offline. The removal is queued now, ahead of later changes and of any unmount."""
        if self._tree.abilities.has_inodes:
            self._remove_if_made(creation)
        else:  # If the creation is answered, the outbox moves this base on to the version that it made.
            self._changes.remove_later(creation.change.path, creation.change.base, inode.file_id)
        self._tree.mark_replaced(inode)

    def _remove_if_made(self, creation: QueuedChange) -> None:
        """We know the lock by the mtime that we gave it, which Direct reports too coarsely."""
        if self._tree.abilities.has_inodes:
            self._changes.remove_later(creation.change.path, Version(0, 0, creation.change.mtime_ns or 0, 0))
