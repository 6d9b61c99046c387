"""Who is given a link's stored target, and what is stored for a new link."""

import logging
import os
import posixpath
from collections.abc import Callable
from stat import S_ISLNK

from sandboxmount import callers
from sandboxmount.remote import paths
from sandboxmount.vfs import link_rule
from sandboxmount.vfs.api import NO_CALLER, AddEntry, Attributes, Filesystem, LinkTarget, NewAttributes
from sandboxmount.wrappers.forwarding import Forwarding
from sandboxmount.wrappers.links.reading import Reading
from sandboxmount.wrappers.links.system_programs import is_system_program

log = logging.getLogger(__name__)

_BLOCKED_WARNING = (
    "%s -> %s might lead out of the mount, so it and links like it show a target that leads nowhere; "
    "--symlinks raw turns this off"
)


class StoredTargets(Forwarding):
    """`NO_CALLER` always gets the contained target.

    `root` is the mounted directory's path in the sandbox. `is_local` says whether an inode is kept on this machine.
    """

    def __init__(
        self,
        inner: Filesystem,
        *,
        root: bytes,
        mountpoint: bytes,
        is_local: Callable[[int], bool],
        shows_system_programs: bool,
    ) -> None:
        super().__init__(inner)
        self._root = root
        self._mountpoint = mountpoint
        self._is_local = is_local
        self._shows_system_programs = shows_system_programs
        self._reading = Reading()
        self._has_warned = False

    async def readlink(self, caller: int, ino: int) -> LinkTarget:
        target = await self._inner.readlink(caller, ino)
        if target.shown == target.stored or caller == NO_CALLER:
            return target
        if self._may_follow_out(caller, target):
            return target._replace(shown=target.stored)
        if _copies_links(caller):
            name = posixpath.basename(self._inner.path_of(ino))
            shown = await self._reading.target_for(caller, ino, name, target)
            # A rename during that wait may have changed the link's depth, and with it the contained target.
            return await self._inner.readlink(caller, ino) if shown == target.shown else target._replace(shown=shown)
        if link_rule.is_placeholder(target.shown) and not self._has_warned:
            self._has_warned = True
            log.warning(_BLOCKED_WARNING, os.fsdecode(self._inner.path_of(ino)), os.fsdecode(target.stored))
        return target

    async def getattr(self, caller: int, ino: int) -> Attributes:
        """Git takes a link whose size differs from that in its index for modified, without reading it."""
        found = await self._inner.getattr(caller, ino)
        if not self._may_differ(found):
            return found
        if copies_links := _copies_links(caller):
            self._reading.note_lstat(caller, ino)
        if found.target and caller != NO_CALLER and (copies_links or self._may_follow_out(caller, found.target)):
            return found._replace(size=len(found.target.stored), valid_for=0)
        return found._replace(valid_for=0)

    async def symlink(self, caller: int, parent: int, name: bytes, target: bytes) -> Attributes:
        # Git must read back what it checked out, and a local link is only ever followed on this machine.
        if not (self._is_local(parent) or callers.is_git(caller)):
            target = self._as_stored(target)
        return self._uncached_if_differing(await self._inner.symlink(caller, parent, name, target))

    async def lookup(self, caller: int, parent: int, name: bytes) -> Attributes:
        if name == link_rule.BLOCKED:
            self._reading.note_blocked_lookup(caller)
        found = await self._inner.lookup(caller, parent, name)
        return self._uncached_if_differing(found) if S_ISLNK(found.mode) else found

    async def setattr(self, caller: int, ino: int, wanted: NewAttributes, handle: int | None) -> Attributes:
        return self._uncached_if_differing(await self._inner.setattr(caller, ino, wanted, handle))

    async def link(self, caller: int, ino: int, parent: int, name: bytes) -> Attributes:
        return self._uncached_if_differing(await self._inner.link(caller, ino, parent, name))

    async def readdir(self, handle: int, offset: int, add: AddEntry) -> None:
        def add_entry(name: bytes, found: Attributes, next_offset: int) -> bool:
            return add(name, self._uncached_if_differing(found) if S_ISLNK(found.mode) else found, next_offset)

        await self._inner.readdir(handle, offset, add_entry)

    def _as_stored(self, target: bytes) -> bytes:
        if paths.within(target, self._mountpoint):
            return self._root.rstrip(b"/") + target.removeprefix(self._mountpoint) or b"/"
        return link_rule.target_of_placeholder(target) or target

    def _may_follow_out(self, caller: int, target: LinkTarget) -> bool:
        return (
            self._shows_system_programs
            and link_rule.is_placeholder(target.shown)
            and is_system_program(target.stored, self._mountpoint)
            and not callers.is_git(caller)
        )

    def _may_differ(self, found: Attributes) -> bool:
        """Whether it is a link that callers may see differently. Some providers leave targets out of listings."""
        if not S_ISLNK(found.mode):
            return False
        return found.target.shown != found.target.stored if found.target else not self._is_local(found.ino)

    def _uncached_if_differing(self, found: Attributes) -> Attributes:
        """The kernel has one size for all callers, and we must see each `lstat`."""
        return found._replace(valid_for=0) if self._may_differ(found) else found


def _copies_links(caller: int) -> bool:
    return callers.is_git(caller) or callers.is_copier(caller)
