"""Where the sandbox has a file, while renames of ours are on their way."""

from collections.abc import Iterator

from sandboxmount.remote import paths
from sandboxmount.vfs.outbox import Outbox, QueuedChange
from sandboxmount.vfs.pending.records import PendingChange
from sandboxmount.vfs.tree import Inode


class SandboxPaths:
    """The tree shows a journalled rename before the sandbox has made it, and one that is waited for only after."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._renames: dict[Inode, dict[int, PendingChange]] = {}  # Queued changes that take one of its names away.

    def add(self, inode: Inode, rename: PendingChange) -> None:
        self._renames.setdefault(inode, {})[rename.queued.number] = rename

    def remove(self, inode: Inode, rename: PendingChange) -> None:
        del self._renames[inode][rename.queued.number]
        if not self._renames[inode]:
            del self._renames[inode]

    def is_losing_name(self, inode: Inode) -> bool:
        return inode in self._renames

    def is_at(self, inode: Inode, path: bytes) -> bool:
        """Whether it has this path both here and in the sandbox, and no change of ours is about to alter that."""
        return inode.path == path and not (self._renames and self.renames_above(inode))

    def in_sandbox(self, inode: Inode) -> bytes:
        """The path that the sandbox has for it, until our renames are delivered."""
        if not self._renames:
            return inode.path
        names = []
        while inode.parent:
            place = None
            if renames := self._renames.get(inode):
                first = next(iter(renames.values())).subjects
                place = first.source if inode is first.inode else first.target
            inode, name = place or (inode.parent, inode.name)
            names.append(name)
        return paths.join(inode.name, b"/".join(reversed(names))) if names else inode.name

    def renames_above(self, inode: Inode) -> list[QueuedChange]:
        """The queued changes that take a name from the inode, or from a directory above it."""
        return [pending.queued for pending in self._above(inode)] if self._renames else []

    def undecided_renames(self, inode: Inode) -> list[QueuedChange]:
        """Those of them that the tree does not show, because their callers wait."""
        return [pending.queued for pending in self._above(inode) if not pending.is_shown] if self._renames else []

    async def wait_for_renames(self, inode: Inode) -> None:
        """Return at a moment when the sandbox has the inode at the path that is shown."""
        while self._renames and (renames := self.renames_above(inode)):
            await self._outbox.wait(renames)

    async def wait_until_decided(self, *inodes: Inode) -> None:
        """Return at a moment when a change would get the right paths for these inodes.

        A journalled rename needs no wait: the tree has the new path, and the rename is sent first.
        """
        while renames := [queued for inode in inodes for queued in self.undecided_renames(inode)]:
            await self._outbox.wait(renames)

    def check_invariants(self) -> None:
        assert not any(each.queued.has_ended for renames in self._renames.values() for each in renames.values())

    def _above(self, inode: Inode) -> Iterator[PendingChange]:
        for each in inode.self_and_ancestors():
            yield from self._renames.get(each, {}).values()
