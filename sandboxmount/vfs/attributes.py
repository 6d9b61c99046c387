"""Setting a file's size, mode, owner and times."""

import errno
import os
import time
from dataclasses import asdict, dataclass, replace

from sandboxmount.remote import Change, Op, os_error
from sandboxmount.vfs.access import Access
from sandboxmount.vfs.drafts import Drafts
from sandboxmount.vfs.intents import Intent, with_attributes
from sandboxmount.vfs.ledger import Ledger
from sandboxmount.vfs.node import Fate, Handle, Node
from sandboxmount.vfs.view import View

_NOW_NS = 10**9  # The kernel's "now" reaches us as a time like any other.


@dataclass(frozen=True)
class NewAttributes:
    """Owners are as shown here."""

    mode: int | None = None
    uid: int | None = None
    gid: int | None = None
    atime_ns: int | None = None
    mtime_ns: int | None = None


class AttributeSetter:
    def __init__(self, view: View, drafts: Drafts, ledger: Ledger, access: Access) -> None:
        self._view = view
        self._drafts = drafts
        self._ledger = ledger
        self._access = access

    async def truncate(self, node: Node, handle: Handle | None, size: int) -> None:
        self._access.require_writable_mount()
        if handle is None:
            await self._view.refresh(node, strict=True)
            if node.fate is Fate.LOST:
                raise os_error(errno.ESTALE)
            if not node.stat.is_file:
                raise os_error(errno.EISDIR if node.stat.is_directory else errno.EINVAL)
            self._access.require(node.stat, os.W_OK)
        await self._ledger.ready(node)
        self._drafts.truncate(node, handle.guard if handle else node.known, size)
        if handle:
            handle.wrote = handle.wrote or size > 0
            return
        try:
            ticket = self._drafts.seal(node, self._ledger.waits)
        except OSError:
            if not node.handles:
                self._drafts.abandon(node)
            raise
        await self._ledger.finish([ticket] if ticket and ticket.waited else [])

    async def set(self, node: Node, wanted: NewAttributes) -> None:
        self._access.require_writable_mount()
        await self._view.refresh(node)
        await self._ledger.ready(node)
        wanted = self._checked(node, wanted)
        values = {name: value for name, value in asdict(wanted).items() if value is not None}
        if not values:
            return
        draft = node.draft
        # What is being written from scratch takes these along: a create, its bytes, mode and times are one change.
        joins = draft and (draft.create or (draft.layer.is_whole and any(handle.wrote for handle in node.handles)))
        if joins or node.fate is Fate.UNLINKED:
            node.stamp()
            node.stat = with_attributes(node.stat, wanted.mode, wanted.uid, wanted.gid, wanted.mtime_ns)
        elif not node.is_reachable:
            raise os_error(errno.ESTALE)
        else:
            await self._ledger.perform(Intent(Change(Op.SETATTR, node.path, base=node.known, **values), node))
        if node.draft:
            node.draft.attributes.update(values)

    def _checked(self, node: Node, wanted: NewAttributes) -> NewAttributes:
        """With the sandbox's ids, and without an owner that would not change."""
        access, stat = self._access, node.stat
        uid = None if wanted.uid is None or wanted.uid == access.shown_uid(stat) else access.remote_uid(wanted.uid)
        gid = None if wanted.gid is None or wanted.gid == access.shown_gid(stat) else access.remote_gid(wanted.gid)
        uid, gid = None if uid == stat.uid else uid, None if gid == stat.gid else gid
        if uid is not None or gid is not None:
            access.require_chown(stat, uid, gid)
        if wanted.mode is not None:
            access.require_owner(stat)
            if stat.is_symlink:
                raise os_error(errno.ENOTSUP)
        if times := [each for each in (wanted.atime_ns, wanted.mtime_ns) if each is not None]:
            is_touch = len(times) == 2 and all(abs(each - time.time_ns()) < _NOW_NS for each in times)
            if not is_touch:
                access.require_owner(stat)
            elif not access.owns(stat):
                access.require(stat, os.W_OK)
        return replace(wanted, mode=None if wanted.mode is None else wanted.mode & 0o7777, uid=uid, gid=gid)
