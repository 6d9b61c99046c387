"""The lock files that programs on this machine have made, and not yet removed."""

from sandboxmount.vfs.tree.inode import Inode

_MOST_LOCKS = 256  # Some files only look like locks, and are never removed.


class OwnLocks:
    """A lock leaves when it loses its name, or someone else is seen to change it. Until then the tree keeps it."""

    def __init__(self) -> None:
        self._locks: dict[Inode, None] = {}  # Oldest first.

    def __contains__(self, inode: Inode) -> bool:
        return inode in self._locks

    def add(self, lock: Inode) -> Inode | None:
        """Returns the lock that has left to make room, if any."""
        self._locks[lock] = None
        if len(self._locks) <= _MOST_LOCKS:
            return None
        self.discard(oldest := next(iter(self._locks)))
        return oldest

    def discard(self, inode: Inode) -> None:
        self._locks.pop(inode, None)

    def is_lock_or_ancestor(self, inode: Inode) -> bool:
        return any(inode in lock.self_and_ancestors() for lock in self._locks)
