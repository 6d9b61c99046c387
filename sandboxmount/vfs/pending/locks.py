"""Lock files. Only the sandbox can say who gets one, and one that is left behind stops the agent."""

import trio

from sandboxmount.remote import NoAnswer, Version
from sandboxmount.vfs.outbox import ChangeState, Outbox, QueuedChange
from sandboxmount.vfs.pending.changes import Changes
from sandboxmount.vfs.tree import Inode, Tree


class Locks:
    def __init__(self, tree: Tree, changes: Changes, outbox: Outbox) -> None:
        self._tree = tree
        self._changes = changes
        self._outbox = outbox
        self._ownerless: dict[QueuedChange, Inode] = {}  # Creations still on their way, whose makers were killed.

    async def take(self, inode: Inode, creation: QueuedChange) -> None:
        try:
            with self._outbox.unless_offline():
                await self._changes.wait_for_success(creation)
        except (NoAnswer, trio.Cancelled) as error:
            if isinstance(error, NoAnswer) and not creation.has_ended:
                self._abandon(inode, creation)
                raise
            self._ownerless[creation] = inode
            if creation.has_ended:
                self.on_ended(creation)
            raise
        self._tree.keep_lock(inode)

    async def link(self, inode: Inode, link: QueuedChange) -> None:
        """With `--offline`: wait for a hard link, which programs also use as a lock, until the sandbox is silent."""
        try:
            with self._outbox.unless_offline():
                await self._changes.wait_for_success(link)
        except NoAnswer:
            if link.state is ChangeState.DELIVERED:
                return
            if link.has_ended and not link.unanswered_tries:
                raise
            if not self._tree.sandbox_has_inodes:  # Nothing would tell our link from another's file of that name.
                await self._changes.wait_for_success(link)
                return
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
        """For a file whose removal got no answer. Does nothing unless it is a lock that we made."""
        if inode in self._tree.own_locks:
            self._tree.own_locks.discard(inode)
            self._changes.remove_later(inode.path, inode.remote_version, inode.file_id)

    def _abandon(self, inode: Inode, creation: QueuedChange) -> None:
        """The mount has gone offline. The removal is queued now, ahead of later changes and of any unmount."""
        if self._tree.sandbox_has_inodes:
            self._remove_if_made(creation)
        else:  # If the creation is answered, the outbox moves this base on to the version that it made.
            self._changes.remove_later(creation.change.path, creation.change.base, inode.file_id)
        self._tree.mark_replaced(inode)

    def _remove_if_made(self, creation: QueuedChange) -> None:
        """We know the lock by the mtime that we gave it, which Direct reports too coarsely."""
        if self._tree.sandbox_has_inodes:
            self._changes.remove_later(creation.change.path, Version(0, 0, creation.change.mtime_ns or 0, 0))
