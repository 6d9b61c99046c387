"""What the mount shows: the sandbox's listings, with our pending changes on top."""

import errno
import logging
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import trio

from sandboxmount.remote import NoAnswer, Stat, os_error, paths
from sandboxmount.vfs import links
from sandboxmount.vfs.access import Access
from sandboxmount.vfs.ledger import Ledger
from sandboxmount.vfs.listing import Listing
from sandboxmount.vfs.listing_cache import ListingCache
from sandboxmount.vfs.metadata import Metadata, Sight
from sandboxmount.vfs.node import Fate, Node
from sandboxmount.vfs.nodes import Nodes, would_change
from sandboxmount.vfs.readings import Readings
from sandboxmount.vfs.settings import Settings

log = logging.getLogger(__name__)

LOCK_SUFFIX = b".lock"

_LONGEST_KERNEL_TIMEOUT = 1.0  # Nothing can safely make the kernel forget a name sooner.
_SAME_CALL = 0.05  # What was seen this recently is taken to have been seen for the same system call.
_BLOCKED_WARNING = (
    "%s -> %s might lead out of the mount, so it and links like it show the target %s, even to git and mv; "
    "--symlinks raw turns this off"
)


class Attributes(NamedTuple):
    number: int
    mode: int
    links: int
    uid: int
    gid: int
    size: int
    blocks: int
    mtime_ns: int
    ctime_ns: int
    valid_for: float


@dataclass(eq=False)
class DirectoryHandle:
    """Offsets index `names`, so they stay good however the directory changes."""

    node: Node
    path: bytes = b""
    listing: Listing | None = None
    names: list[bytes] = field(default_factory=list)
    unread_as: Stat | None = None  # The directory at open, until the first read. If it stays so, so does `names`.


class View:
    def __init__(
        self,
        nodes: Nodes,
        listings: ListingCache,
        metadata: Metadata,
        readings: Readings,
        ledger: Ledger,
        access: Access,
        settings: Settings,
    ) -> None:
        self._nodes = nodes
        self._listings = listings
        self._metadata = metadata
        self._readings = readings
        self._ledger = ledger
        self._access = access
        self._settings = settings
        self._kernel_timeout = min(settings.ttl, _LONGEST_KERNEL_TIMEOUT)
        self._has_told_of_blocking = False

    def attributes(self, node: Node) -> Attributes:
        stat, size = node.stat, node.stat.size
        is_busy = node.is_busy
        left = math.inf if is_busy else node.expires - trio.current_time()
        if stat.target is not None:
            size = len(self._shown_target(node, stat.target))
        link_count = max(stat.links, 1) if node.fate is Fate.NAMED else 0 if stat.is_directory else stat.links
        blocks = -(-size // 512) if stat.blocks is None or is_busy else stat.blocks
        uid, gid = self._access.shown_uid(stat), self._access.shown_gid(stat)
        valid_for = max(0, min(left, self._kernel_timeout))
        node.is_trusted = node.is_trusted or valid_for > 0
        times = stat.mtime_ns, stat.ctime_ns or stat.mtime_ns
        return Attributes(node.number, stat.mode, link_count, uid, gid, size, blocks, *times, valid_for)

    async def lookup(self, directory: Node, name: bytes) -> Node:
        """The caller gets a reference, which it gives back with `Nodes.forget`."""
        self._access.require(directory.stat, os.X_OK)
        if name in (b".", b".."):
            node = directory.parent or directory if name == b".." else directory
        else:
            found = await self.find(directory, name)
            if found and name.endswith(LOCK_SUFFIX) and not found.is_busy and self._is_aged(found):
                # The kernel refuses O_EXCL on our word alone, and the sandbox may have released the lock.
                self._listings.doubt(paths.join(directory.path, name))
                found = await self.find(directory, name)
            if found is None:
                raise os_error(errno.ENOENT)
            node = found
        node.lookups += 1
        return node

    async def find(self, directory: Node, name: bytes) -> Node | None:
        if len(name) > paths.NAME_MAX:
            raise os_error(errno.ENAMETOOLONG)
        if name == links.BLOCKED:
            raise os_error(errno.EACCES)
        if len(paths.join(directory.path, name)) > paths.PATH_MAX:
            raise os_error(errno.ENAMETOOLONG)
        may_look_again = True
        while not _is_overlaid(directory, name):
            path = await self.locate(directory)
            whole = paths.join(path, name)
            await self._ledger.settle_strays(lambda changed: paths.within(whole, changed))  # noqa: B023
            try:
                sight = await self._metadata.entry(path, name)
            except (FileNotFoundError, NotADirectoryError) as error:
                if directory.is_at(path):
                    raise self._vanished(directory) from error
            else:
                child = directory.child(name)
                waited = child and await self._readings.wait(child, partial(would_change, child, sight.stat, sight.at))
                if waited and may_look_again:
                    may_look_again = False  # Only once, or a file that never rests would keep us here.
                    continue
                if directory.is_at(path) and not _is_overlaid(directory, name) and directory.child(name) is child:
                    return self._admit(directory, name, sight)
        return directory.child(name)

    async def refresh(self, node: Node, *, strict: bool = False) -> None:
        """Bring its stat up to date, or raise ESTALE, which has the kernel look its name up again.

        An open file keeps its last stat instead, unless the caller came by name and is `strict`. So does a
        replaced file that the kernel will not look up again.
        """
        is_lenient = bool(node.handles) and not strict
        if is_lenient and self._readings.is_being_read(node):
            return
        try:
            if node is self._nodes.root:
                await self._refresh_root(node)
                return
            while node.parent and node.fate is Fate.NAMED and not node.is_busy:
                if (found := await self.find(node.parent, node.name)) is node:
                    return
                if found:
                    self._nodes.prune(found)
        except OSError as error:
            if not (is_lenient or (node is self._nodes.root and isinstance(error, NoAnswer))):
                raise
        if node.fate is Fate.LOST and not is_lenient:
            await self._require_successor(node)

    async def confirm(self, node: Node) -> None:
        """As `refresh`, but on the sandbox's word rather than the cache's."""
        await self._metadata.ask_alone(*paths.split(await self.locate(node)))
        await self.refresh(node, strict=True)

    async def locate(self, node: Node) -> bytes:
        """The path at which the sandbox has it."""
        await self._ledger.settle_moves(node)
        if not node.is_reachable:
            raise os_error(errno.ESTALE)
        return node.path

    async def locate_contents(self, node: Node) -> bytes:
        """A lost file may yet be at its last path, as a conflict copy is. Whoever reads there checks."""
        await self._ledger.settle_moves(node)
        if node.fate is Fate.UNLINKED:
            raise os_error(errno.ESTALE)
        return node.path

    async def check_access(self, node: Node, wanted: int) -> None:
        await self.refresh(node)
        self._access.require(node.stat, wanted)

    async def readlink(self, node: Node) -> bytes:
        await self.refresh(node)
        if not node.stat.is_symlink:
            raise os_error(errno.EINVAL)
        if node.stat.target is None and node.parent:
            sight = await self._metadata.ask_alone(*paths.split(await self.locate(node)))
            if sight.stat is None or not sight.stat.is_symlink:
                raise self._vanished(node)
            node.stat = node.stat._replace(target=sight.stat.target)
        if node.stat.target is None:
            raise os_error(errno.ENOTSUP)
        shown = self._shown_target(node, node.stat.target)
        if shown != node.stat.target and shown == links.BLOCKED and not self._has_told_of_blocking:
            self._has_told_of_blocking = True
            log.warning(_BLOCKED_WARNING, *map(os.fsdecode, (node.path, node.stat.target, shown)))
        return shown

    async def open_directory(self, node: Node) -> DirectoryHandle:
        self._access.require(node.stat, os.R_OK)
        return await self.list(DirectoryHandle(node, unread_as=node.stat))

    async def read_directory(
        self, handle: DirectoryHandle, offset: int, reply: Callable[[bytes, Attributes, int], bool]
    ) -> None:
        """`reply` gets each entry with the next offset, until it says False. Each that it takes is a reference."""
        if offset == 0 and handle.unread_as is not handle.node.stat:
            await self.list(handle)
        handle.unread_as = None
        directory = handle.node
        for position, name, node in ((0, b".", directory), (1, b"..", directory.parent or directory)):
            if position >= offset and not reply(name, self.attributes(node), position + 1):
                return
        current = self._listings.get(handle.path) if directory.is_at(handle.path) else None
        listing = current if current and not current.error else handle.listing
        expiry = self._listings.expiry(handle.path, current) if current and listing is current else -math.inf
        for index in range(max(offset - 2, 0), len(handle.names)):
            name = handle.names[index]
            if listing is None or _is_overlaid(directory, name):
                entry = directory.child(name)
            else:
                entry = self._admit(directory, name, self._metadata.sight(listing, name, expiry))
            if entry is None:
                continue
            if not reply(name, self.attributes(entry), index + 3):
                self._nodes.prune(entry)
                return
            entry.lookups += 1

    async def list(self, handle: DirectoryHandle) -> DirectoryHandle:
        directory = handle.node
        handle.listing, handle.path = None, directory.path
        while not directory.unborn and directory.fate is not Fate.UNLINKED:
            path = handle.path = await self.locate(directory)
            await self._ledger.settle_strays(lambda at: paths.within(path, at) or paths.parent(at) == path)  # noqa: B023
            try:
                handle.listing = await self._metadata.listing(path)
            except (FileNotFoundError, NotADirectoryError) as error:
                if directory.is_at(path):
                    raise self._vanished(directory) from error
            if directory.is_at(path):
                break
        listed = handle.listing.entries if handle.listing else {}
        handle.names = handle.listing.names if handle.listing else []
        added = {name for name, child in (directory.children or {}).items() if name not in listed and child.is_busy}
        hidden = {name for name in (*(directory.vacated or ()), links.BLOCKED) if not directory.child(name)}
        if added or not hidden.isdisjoint(listed):
            handle.names = sorted((listed.keys() - hidden) | added)
        return handle

    def _admit(self, directory: Node, name: bytes, sight: Sight) -> Node | None:
        node = directory.child(name)
        if node and self._readings.holds(node) and would_change(node, sight.stat, sight.at):
            return node
        if node := self._nodes.admit(directory, name, sight.stat, sight.at):
            node.expires = sight.expires
        return node

    async def _require_successor(self, lost: Node) -> None:
        if not (lost.retries and lost.parent):
            raise os_error(errno.ESTALE)
        successor = await self.find(lost.parent, lost.name)
        if successor is None:
            raise os_error(errno.ENOENT)
        self._nodes.prune(successor)
        if not successor.stat.is_file:
            raise os_error(errno.ESTALE)

    async def _refresh_root(self, root: Node) -> None:
        """Its parent is outside the mount, so no listing has it. A watch on it still tells of most changes."""
        if root.expires > trio.current_time():
            return
        sight = await self._metadata.entry(*paths.split(root.name), listable=False)
        if sight.stat is None or not sight.stat.is_directory:
            raise os_error(errno.ESTALE)
        self._nodes.observe(root, sight.stat, sight.at)
        root.expires = max(sight.expires, self._listings.watched_until(root.name, sight.at))

    def _is_aged(self, node: Node) -> bool:
        return trio.current_time() - node.seen_at > _SAME_CALL

    def _vanished(self, node: Node) -> OSError:
        self._listings.doubt(node.path)
        self._listings.drop_tree(node.path)
        self._nodes.lose(node)
        return os_error(errno.ESTALE)

    def _shown_target(self, node: Node, target: bytes) -> bytes:
        if self._settings.raw_symlinks:
            return target
        return links.contain(target, self._nodes.root.name, sum(1 for _ in node.lineage()) - 2)


def _is_overlaid(directory: Node, name: bytes) -> bool:
    """Whether the tree has the last word on this name."""
    child = directory.child(name)
    return (child is not None and child.is_busy) or directory.unborn or name in (directory.vacated or ())
