"""Making, removing and moving names."""

import errno
import os
import time
from stat import S_IFDIR, S_IFIFO, S_IFLNK, S_IFMT, S_IFREG, S_IFSOCK, S_ISGID

from sandboxmount.remote import (
    RENAME_EXCHANGE,
    RENAME_NOREPLACE,
    Change,
    Op,
    Profile,
    Stat,
    new_conflict_name,
    os_error,
    paths,
)
from sandboxmount.vfs import links
from sandboxmount.vfs.access import Access
from sandboxmount.vfs.drafts import Drafts
from sandboxmount.vfs.intents import Intent, Place, give_name, take_name
from sandboxmount.vfs.layers import Layer
from sandboxmount.vfs.ledger import Ledger
from sandboxmount.vfs.node import Fate, Node
from sandboxmount.vfs.nodes import Nodes
from sandboxmount.vfs.reader import Reader
from sandboxmount.vfs.view import DirectoryHandle, View


class Namespace:
    """A call that returns a node gives its caller a reference, as a lookup does.

    The kernel locks the directories involved, so no other call of ours alters the same names meanwhile.
    """

    def __init__(
        self, profile: Profile, nodes: Nodes, view: View, reader: Reader, drafts: Drafts, ledger: Ledger, access: Access
    ) -> None:
        self._profile = profile
        self._nodes = nodes
        self._view = view
        self._reader = reader
        self._drafts = drafts
        self._ledger = ledger
        self._access = access

    async def occupant(self, place: Place) -> Node | None:
        """What has a name that is about to be given. If nothing does, a change may be submitted at once."""
        self._access.require_writable_mount()
        node = await self._view.find(*place)
        if node is None:
            await self._ready(place.directory)
            self._access.require(place.directory.stat, os.W_OK | os.X_OK)
        return node

    def conceive(self, directory: Node, mode: int, target: bytes | None = None) -> Node:
        now, above = time.time_ns(), directory.stat
        is_directory = S_IFMT(mode) == S_IFDIR
        mode |= above.mode & S_ISGID if is_directory else 0
        owner = self._access.user.uid, self._access.group_in(above)
        link_count = 0 if not is_directory else 2 if self._profile.is_exact else 1
        node = self._nodes.conceive(
            Stat(mode, len(target or b""), now, now, *owner, link_count, above.device, target=target)
        )
        node.lookups = 1
        return node

    async def mkdir(self, directory: Node, name: bytes, mode: int) -> Node:
        return await self._make(Op.MKDIR, Place(directory, name), S_IFDIR | mode & 0o1777)

    async def symlink(self, directory: Node, name: bytes, target: bytes) -> Node:
        if target == links.BLOCKED:  # A copy of a blocked link, which would lose the true target.
            raise os_error(errno.EACCES)
        return await self._make(Op.SYMLINK, Place(directory, name), S_IFLNK | 0o777, target)

    async def mknod(self, directory: Node, name: bytes, mode: int) -> Node:
        if S_IFMT(mode) == S_IFREG:
            return await self._make_empty_file(Place(directory, name), mode)
        if S_IFMT(mode) not in (S_IFIFO, S_IFSOCK):
            raise os_error(errno.EPERM)
        if not self._profile.is_exact:
            raise os_error(errno.ENOTSUP)
        return await self._make(Op.MKNOD, Place(directory, name), mode)

    async def link(self, node: Node, directory: Node, name: bytes) -> Node:
        """Always waited for: programs use it as a lock, and fall back on a rename if it is refused."""
        place = Place(directory, name)
        await self._require_vacant(place)
        if node.stat.is_directory:
            raise os_error(errno.EPERM)
        await self._ready(directory, node)
        self._drafts.seal_below(node)
        is_shared = node.stat.may_have_several_names  # The link rule needs a symlink's node to have one path.
        change = Change(Op.LINK, node.path, destination=_path(place), base=node.known)
        await self._ledger.perform(Intent(change, node, target=place if is_shared else None), always_wait=True)
        if not is_shared:
            directory.stamp(modified=True)
        return await self._view.lookup(directory, name)

    async def unlink(self, directory: Node, name: bytes) -> None:
        await self._remove(Op.UNLINK, Place(directory, name))

    async def rmdir(self, directory: Node, name: bytes) -> None:
        await self._remove(Op.RMDIR, Place(directory, name))

    async def rename(self, source: Place, target: Place, flags: int) -> None:
        if flags not in (0, RENAME_NOREPLACE) and not (flags == RENAME_EXCHANGE and self._profile.is_exact):
            raise os_error(errno.EINVAL)
        with self._nodes.holding(await self._existing(source)) as node:
            displaced = await self._view.find(*target)
            with self._nodes.holding(displaced or node):
                if displaced and flags == RENAME_NOREPLACE:
                    raise os_error(errno.EEXIST)
                if displaced is not node:
                    await self._rename(node, source, displaced, target, flags)

    async def _rename(self, node: Node, source: Place, displaced: Node | None, target: Place, flags: int) -> None:
        is_exchange = flags == RENAME_EXCHANGE
        self._check_rename(node, source, displaced, target, is_exchange)
        copy = None
        if displaced and not is_exchange:
            await self._require_removable(displaced, as_directory=node.stat.is_directory)
            copy = await self._reader.preserve(displaced)
        try:
            await self._ready(source.directory, target.directory)
            self._drafts.seal_below(node)
            if displaced and (is_exchange or displaced.stat.links > 1):
                self._drafts.seal_below(displaced)
            change = Change(Op.RENAME, _path(source), destination=_path(target), flags=flags, base=node.known)
            change.replaces = displaced.known if displaced else None
            if node.stat.is_file and not (is_exchange or self._ledger.waits):
                change.conflict_name = new_conflict_name(target.name)
            await self._ledger.perform(Intent(change, node, source, target, displaced))
        finally:
            _drop_if_needless(displaced, copy)

    def _check_rename(
        self, node: Node, source: Place, displaced: Node | None, target: Place, is_exchange: bool
    ) -> None:
        if is_exchange and displaced is None:
            raise os_error(errno.ENOENT)
        if node in target.directory.lineage():
            raise os_error(errno.EINVAL)
        if displaced and displaced in source.directory.lineage():
            raise os_error(errno.EINVAL if is_exchange else errno.ENOTEMPTY)
        if source.directory.stat.device != target.directory.stat.device:
            raise os_error(errno.EXDEV)
        self._access.require_removal(source.directory.stat, node.stat)
        self._access.require(target.directory.stat, os.W_OK | os.X_OK)
        if displaced:
            self._access.require_removal(target.directory.stat, displaced.stat)
        for moved in (node, displaced if is_exchange else None):
            if moved and moved.stat.is_directory and source.directory is not target.directory:
                self._access.require(moved.stat, os.W_OK)  # Its ".." changes.

    async def _make(self, op: Op, place: Place, mode: int, target: bytes | None = None) -> Node:
        await self._require_vacant(place)
        node = self.conceive(place.directory, mode, target)
        change = Change(op, _path(place), target=target, base=node.known)
        change.mode = {Op.MKDIR: mode & 0o7777, Op.MKNOD: mode}.get(op)
        try:
            await self._ledger.perform(Intent(change, node, target=place))
        except OSError:
            self._nodes.forget(node)
            raise
        return node

    async def _make_empty_file(self, place: Place, mode: int) -> Node:
        await self._require_vacant(place)
        node = self.conceive(place.directory, mode)
        give_name(self._nodes, node, place)
        draft = self._drafts.begin(node, node.known, append=False)
        draft.create = draft.exclusive = True
        try:
            ticket = self._drafts.seal(node, self._ledger.waits, may_conflict=not self._ledger.waits)
            await self._ledger.finish([ticket] if ticket and ticket.waited else [])
        except OSError:
            self._drafts.abandon(node)
            self._nodes.forget(node)
            raise
        return node

    async def _remove(self, op: Op, place: Place) -> None:
        with self._nodes.holding(await self._existing(place)) as node:
            self._access.require_removal(place.directory.stat, node.stat)
            await self._require_removable(node, as_directory=op is Op.RMDIR)
            copy = await self._reader.preserve(node)
            try:
                await self._ready(place.directory)
                if node.stat.is_file and node.stat.links > 1:
                    self._drafts.seal_below(node)
                if self._ledger.cancel_birth(node):
                    take_name(self._nodes, node, place)
                else:
                    await self._ledger.perform(Intent(Change(op, _path(place), base=node.known), node, source=place))
            finally:
                _drop_if_needless(node, copy)

    async def _existing(self, place: Place) -> Node:
        self._access.require_writable_mount()
        node = await self._view.find(*place)
        if node is None:
            raise os_error(errno.ENOENT)
        return node

    async def _require_vacant(self, place: Place) -> None:
        if node := await self.occupant(place):
            self._nodes.prune(node)
            raise os_error(errno.EEXIST)

    async def _require_removable(self, node: Node, as_directory: bool) -> None:
        if node.stat.is_directory != as_directory:
            raise os_error(errno.ENOTDIR if as_directory else errno.EISDIR)
        if any(child.is_busy for child in (node.children or {}).values()):
            raise os_error(errno.ENOTEMPTY)
        if as_directory and not self._ledger.waits and (await self._view.list(DirectoryHandle(node))).names:
            raise os_error(errno.ENOTEMPTY)

    async def _ready(self, *nodes: Node) -> None:
        await self._ledger.ready(*nodes)
        for node in nodes:
            if not node.is_reachable:
                raise os_error(errno.ENOENT if node.fate is Fate.UNLINKED else errno.ESTALE)


def _path(place: Place) -> bytes:
    return paths.join(place.directory.path, place.name)


def _drop_if_needless(node: Node | None, copy: Layer | None) -> None:
    if node and copy and (node.fate is Fate.NAMED or not node.handles):
        node.drop_layer(copy)
