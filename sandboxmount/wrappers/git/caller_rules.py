"""What is different when the caller is git."""

import errno

from sandboxmount.remote import os_error
from sandboxmount.vfs.api import AddEntry, Attributes, LinkTarget, NewAttributes, Opened
from sandboxmount.wrappers.forwarding import Forwarding
from sandboxmount.wrappers.git import commands


class GitCallerRules(Forwarding):
    """Git is refused the index's lock if it only looks, and gets a link's stored target, since it may commit that.

    The target gives the sandbox no new power, since git runs its hooks anyway. Links in `.git` are never committed.
    """

    async def create(self, caller: int, parent: int, name: bytes, mode: int, flags: int) -> tuple[Opened, Attributes]:
        if name == b"index.lock" and await commands.is_only_looking(caller):
            raise os_error(errno.EACCES)  # While we held it, a commit in the sandbox would fail.
        return await self._inner.create(caller, parent, name, mode, flags)

    async def readlink(self, caller: int, ino: int) -> LinkTarget:
        target = await self._inner.readlink(caller, ino)
        if target.shown != target.stored and self._sees_stored_target(caller, ino):
            return target._replace(shown=target.stored)
        return target

    async def getattr(self, caller: int, ino: int) -> Attributes:
        """Git takes a link whose size differs from that in its index for modified, without reading it."""
        found = _uncached_if_altered(await self._inner.getattr(caller, ino))
        if found.target and len(found.target.stored) != found.size and self._sees_stored_target(caller, ino):
            return found._replace(size=len(found.target.stored))
        return found

    async def setattr(self, caller: int, ino: int, wanted: NewAttributes, handle: int | None) -> Attributes:
        return _uncached_if_altered(await self._inner.setattr(caller, ino, wanted, handle))

    async def lookup(self, caller: int, parent: int, name: bytes) -> Attributes:
        return _uncached_if_altered(await self._inner.lookup(caller, parent, name))

    async def symlink(self, caller: int, parent: int, name: bytes, target: bytes) -> Attributes:
        return _uncached_if_altered(await self._inner.symlink(caller, parent, name, target))

    async def readdir(self, handle: int, offset: int, add: AddEntry) -> None:
        def add_entry(name: bytes, found: Attributes, next_offset: int) -> bool:
            return add(name, _uncached_if_altered(found) if found.target else found, next_offset)

        await self._inner.readdir(handle, offset, add_entry)

    def _sees_stored_target(self, caller: int, ino: int) -> bool:
        return b".git" not in self._inner.path_of(ino).split(b"/") and commands.is_git(caller)


def _uncached_if_altered(found: Attributes) -> Attributes:
    """The kernel has one size for all callers, so it must ask each time for a link that has two."""
    return found._replace(valid_for=0) if found.target and found.target.shown != found.target.stored else found
