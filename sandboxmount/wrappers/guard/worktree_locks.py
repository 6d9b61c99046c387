"""Keeps the sandbox's `git worktree prune` from removing a worktree that is on this machine, outside the mount."""

import errno
import os
import re

from sandboxmount import callers
from sandboxmount.remote import os_error, paths
from sandboxmount.vfs.api import NO_CALLER, AddEntry, Attributes, Filesystem
from sandboxmount.wrappers.forwarding import Forwarding
from sandboxmount.wrappers.git import commands
from sandboxmount.wrappers.guard.approvals import Item
from sandboxmount.wrappers.guard.view import LONGEST_TEXT, Context

_LOCKED, _BACKLINK = b"locked", b"gitdir"
_REASON = b"it is on the machine that mounts this sandbox\n"
_OF_WORKTREE = re.compile(rb".*/worktrees/[^/]+", re.DOTALL)


class WorktreeLocks(Forwarding):
    """`git worktree add` locks a worktree while it makes it, and we keep that lock. Git here may still remove it."""

    def __init__(self, inner: Filesystem, context: Context) -> None:
        super().__init__(inner)
        self._context = context

    async def lookup(self, caller: int, parent: int, name: bytes) -> Attributes:
        if name != _LOCKED:
            return await self._inner.lookup(caller, parent, name)
        if await self._action(caller, parent) not in (None, b"add", b"list") and await self._has_our_lock(parent):
            raise os_error(errno.ENOENT)
        return (await self._inner.lookup(caller, parent, name))._replace(valid_for=0)

    async def readdir(self, handle: int, offset: int, add: AddEntry) -> None:
        def add_entry(name: bytes, found: Attributes, next_offset: int) -> bool:
            return add(name, found._replace(valid_for=0) if name == _LOCKED else found, next_offset)

        await self._inner.readdir(handle, offset, add_entry)

    async def unlink(self, caller: int, parent: int, name: bytes) -> None:
        if name == _LOCKED and await self._action(caller, parent) == b"add" and await self._is_only_here(parent):
            await self._inner.unlink(caller, parent, name)
            opened, found = await self._inner.create(NO_CALLER, parent, name, 0o100644, os.O_WRONLY | os.O_CREAT)
            try:
                await self._inner.write(opened.handle, 0, _REASON)
                await self._inner.flush(opened.handle)
            finally:
                await self._inner.release(opened.handle)
                self._inner.forget(found.ino, 1)
            return
        if name == _BACKLINK and await self._action(caller, parent) and await self._has_our_lock(parent):
            await self._inner.unlink(caller, parent, _LOCKED)
        await self._inner.unlink(caller, parent, name)

    async def _action(self, caller: int, parent: int) -> bytes | None:
        """The word after `git worktree`, if that is the caller and this is a worktree's git directory."""
        if not (_OF_WORKTREE.fullmatch(self._inner.path_of(parent)) and commands.is_git_or_helper(caller)):
            return None
        arguments = await callers.arguments_of(caller)
        if commands.subcommand(arguments) != b"worktree" or b"worktree" not in arguments[:-1]:
            return None
        return arguments[arguments.index(b"worktree") + 1]

    async def _has_our_lock(self, parent: int) -> bool:
        return await self._read(parent, _LOCKED) == _REASON and await self._is_only_here(parent)

    async def _is_only_here(self, parent: int) -> bool:
        backlink = (await self._read(parent, _BACKLINK) or b"").rstrip(b"\r\n")
        return self._context.approvals.is_own(Item(self._inner.path_of(parent), _BACKLINK, backlink))

    async def _read(self, parent: int, name: bytes) -> bytes | None:
        return await self._context.files.read(paths.join(self._inner.path_of(parent), name), LONGEST_TEXT)
