"""Reading symlinks."""

import errno
import logging
import os

from sandboxmount.remote import os_error
from sandboxmount.vfs.cache import Cache
from sandboxmount.vfs.calls import link_rule
from sandboxmount.vfs.calls.lookup import Lookup
from sandboxmount.vfs.tree import Inode

log = logging.getLogger(__name__)

_BLOCKED_WARNING = (
    "%s -> %s might lead out of the mount, so it and links like it show the target %s, even to git and mv; "
    "--symlinks raw turns this off"
)


class Symlinks:
    def __init__(self, cache: Cache, lookup: Lookup, *, raw: bool) -> None:
        self._cache = cache
        self._lookup = lookup
        self._raw = raw
        self._has_warned = False

    async def readlink(self, inode: Inode) -> bytes:
        await self._lookup.refresh(inode)
        if not inode.shown.is_symlink:
            raise os_error(errno.EINVAL)
        if inode.shown.target is None and inode.parent:  # Some providers leave targets out of listings.
            stat = (await self._cache.entry_from_sandbox(await self._lookup.locate(inode))).stat
            if stat is None or not stat.is_symlink:
                raise self._lookup.vanished(inode)
            inode.set_target(stat.target)
        if (target := inode.shown.target) is None:
            raise os_error(errno.ENOTSUP)
        shown = self.shown_target(inode, target)
        if shown != target and shown == link_rule.BLOCKED and not self._has_warned:
            self._has_warned = True
            log.warning(_BLOCKED_WARNING, *map(os.fsdecode, (inode.path, target, shown)))
        return shown

    def shown_target(self, inode: Inode, target: bytes) -> bytes:
        if self._raw:
            return target
        _, *directories, root = inode.self_and_ancestors()
        return link_rule.contain(target, root.name, depth=len(directories))
