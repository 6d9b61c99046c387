"""Lock files. Only the sandbox can say who gets one, and one that is left behind stops the agent."""

import trio

from sandboxmount.remote import NoAnswer, Version
from sandboxmount.vfs.outbox import ChangeState, QueuedChange
from sandboxmount.vfs.pending.changes import Changes
from sandboxmount.vfs.tree import Inode, Tree


class Locks:
    def __init__(self, tree: Tree, changes: Changes) -> None:
        self._tree = tree
        self._changes = changes
        self._ownerless: dict[QueuedChange, Inode] = {}  # Creations still on their way, whose makers were killed.

    async def take(self, inode: Inode, creation: QueuedChange) -> None:
        try:
            await self._changes.wait_for_success(creation)
        except (NoAnswer, trio.Cancelled):
            self._ownerless[creation] = inode
            if creation.has_ended:
                self.on_ended(creation)
            raise
        self._tree.keep_lock(inode)

    def on_ended(self, queued: QueuedChange) -> None:
        if (inode := self._ownerless.pop(queued, None)) is None:
            return
        change = queued.change
        if queued.state is ChangeState.DELIVERED:
            self._changes.remove_later(change.path, inode.remote_version)
        elif queued.unanswered_tries and self._tree.sandbox_has_inodes:
            # It may have been made. We know it by the mtime that we gave it, which Direct reports too coarsely.
            self._changes.remove_later(change.path, Version(0, 0, change.mtime_ns or 0, 0))

    def release_later(self, inode: Inode) -> None:
        """For a file whose removal got no answer. Does nothing unless it is a lock that we made."""
        if inode in self._tree.own_locks:
            self._tree.own_locks.discard(inode)
            self._changes.remove_later(inode.path, inode.remote_version, inode.file_id)
