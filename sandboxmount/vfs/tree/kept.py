"""Inodes that the tree keeps for as long as they are as we made them. Our lock files are kept so."""

from sandboxmount.vfs.tree.inode import Inode

_MOST = 256  # Some files only look like locks, and are never removed.


class Kept:
    """One leaves when it loses its name, or someone else is seen to change it."""

    def __init__(self) -> None:
        self._inodes: dict[Inode, None] = {}  # Oldest first.

    def __contains__(self, inode: Inode) -> bool:
        return inode in self._inodes

    def leads_to(self, inode: Inode) -> bool:
        """Whether it is one of them, or a directory above one."""
        return any(inode in each.self_and_ancestors() for each in self._inodes)

    def add(self, inode: Inode) -> Inode | None:
        """Returns the one that has left to make room, if any."""
        self._inodes[inode] = None
        if len(self._inodes) <= _MOST:
            return None
        self.discard(oldest := next(iter(self._inodes)))
        return oldest

    def discard(self, inode: Inode) -> None:
        self._inodes.pop(inode, None)
