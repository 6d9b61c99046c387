"""The files that a lock guards: the sandbox's are shown once it is taken, and ours delivered before it ends.

Nothing says which files those are, so they are taken to be all of the mount's, unless the caller gives their paths.
"""

from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import dataclass

import trio

from sandboxmount.remote import Change, Stat
from sandboxmount.vfs.cache import SMALL_FILE, Cache
from sandboxmount.vfs.outbox import Outbox
from sandboxmount.vfs.pending import Pending
from sandboxmount.vfs.staleness import Staleness
from sandboxmount.vfs.tree import FileHandle, Inode, Tree

Paths = Collection[bytes] | None


@dataclass(frozen=True)
class GuardedFiles:
    """The methods that wait raise OSError."""

    tree: Tree
    cache: Cache
    pending: Pending
    outbox: Outbox
    staleness: Staleness
    renew: Callable[[Inode], Awaitable[None]]  # Brings an open file's stat and bytes up to date.
    show_names: Callable[[Paths], Awaitable[None]]  # Returns when the kernel has no wrong name for these.
    same_job: Callable[[FileHandle], list[FileHandle]]  # The handles that this one's process group has opened.

    async def show(self, handle: FileHandle, seen: dict[bytes, Stat | None], asked: float, paths: Paths) -> None:
        """`seen` is what some paths had at the grant of a lock that was asked for at that time."""
        # An unsent change hides the sandbox's file, even if it only makes one that turns out to be there already.
        await self.deliver_paths(paths or [each.inode.path for each in self._handles(handle, None)])
        self.staleness.lock_taken(paths or [self.tree.root.name], seen, asked)
        handles, errors = self._handles(handle, paths), list[OSError]()

        async def renew(inode: Inode) -> None:
            try:
                await self.renew(inode)
            except OSError as error:
                errors.append(error)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.show_names, paths)
            for inode in {each.inode for each in handles}:
                nursery.start_soon(renew, inode)
        if errors:
            raise errors[0]
        for each in handles:  # What the process writes from now on is made against what the lock has shown it.
            if not each.inode.has_pending:
                each.base_version = each.inode.remote_version

    def show_nameless(self, inode: Inode, stat: Stat | None) -> None:
        """Programs check by its link count that the file that they have locked still has its name."""
        is_same = stat and stat.identity == inode.shown.identity
        self.tree.observe(inode, stat if stat and is_same else inode.shown._replace(links=0), trio.current_time())
        self.staleness.attributes_changed(inode)

    def have_changed(self, seen: dict[bytes, Stat | None]) -> bool:
        """Whether someone else has changed any of these files since a program here opened it."""
        for path, stat in seen.items():
            inode = self.tree.find(path)
            for each in inode.handles if inode and not inode.has_pending else ():
                if stat is None or not stat.version.has_contents_of(each.base_version):
                    return True
        return False

    def hide_parked(self, paths: Iterable[bytes]) -> None:
        """Others may have had the lock since those writes failed."""
        for inode in filter(None, map(self.tree.find, paths)):
            self.pending.changes.stop_showing_parked(inode)

    async def deliver(self, handle: FileHandle, paths: Paths) -> None:
        """Wait until our changes have ended, well or badly."""
        if paths is not None:
            await self.deliver_paths(paths)
            return
        handles = self._handles(handle, None)
        for inode in {each.inode for each in handles if each.is_reader and each.is_writer}:
            await self.tree.kernel.drop_pages(inode)  # So that what was written through a mapping reaches us.
        own = {each.inode for each in handles}

        def is_half_made_by_another(inode: Inode) -> bool:
            return (
                inode not in own and self.pending.files.has_all_bytes(inode) and not 0 < inode.shown.size <= SMALL_FILE
            )

        await self.pending.writes.sync(self.tree.root, is_half_made_by_another)

    async def deliver_paths(self, paths: Collection[bytes]) -> None:
        """The last goes first, so that a database follows its journal."""
        for inode in reversed([inode for inode in map(self.tree.find, paths) if inode and inode.has_pending]):
            await self.pending.paths.wait_for_renames(inode)
            self.pending.drafts.submit_below(inode)
        await self.wait_for(lambda change: change.path in paths)

    async def deliver_file(self, inode: Inode) -> None:
        await self.pending.paths.wait_for_renames(inode)
        if inode.has_pending:
            await self.pending.writes.sync(inode)

    async def wait_for(self, is_wanted: Callable[[Change], bool]) -> None:
        """Return at a moment when no such change is queued."""
        while changes := [queued for queued in self.outbox.queued_below(b"/") if is_wanted(queued.change)]:
            await self.outbox.wait(changes)

    def _handles(self, handle: FileHandle, paths: Paths) -> list[FileHandle]:
        others = (each for each in self.same_job(handle) if paths is None or each.inode.path in paths)
        return [each for each in {handle, *others} if each in each.inode.handles]
