"""Git takes a file of any name for a `.git` file if it is given that as a repository, as in `git clone FILE`.

Only the file's first bytes show this. So they are watched on their way to the kernel, and other files cost no look
at the caller.
"""

import errno
import logging
import os
from collections.abc import Callable

import trio

from sandboxmount.remote import os_error
from sandboxmount.vfs.api import NO_CALLER, Attributes, Filesystem, Opened
from sandboxmount.wrappers.forwarding import Forwarding
from sandboxmount.wrappers.git import commands
from sandboxmount.wrappers.guard.authors import Authors
from sandboxmount.wrappers.guard.pointers import GITDIR

log = logging.getLogger(__name__)

_ASKING_SECONDS = 10  # A git that waits for a page of its mapping may hold the lock on its command line.


class StrayPointers(Forwarding):
    """Such a git cannot read the file. It cannot be shown another text, since it goes by the stored size."""

    def __init__(self, inner: Filesystem, authors: Authors, is_local: Callable[[int], bool]) -> None:
        super().__init__(inner)
        self._authors = authors
        self._is_local = is_local
        self._handles: dict[int, tuple[int, int]] = {}  # The inode, and who opened it.
        self._in_pages: set[int] = set()  # The inodes of which the kernel may have kept such bytes.

    async def open(self, caller: int, ino: int, flags: int) -> Opened:
        opened = await self._inner.open(caller, ino, flags)
        self._handles[opened.handle] = ino, caller
        if ino in self._in_pages and commands.is_git_or_helper(caller):
            return opened._replace(bypasses_pages=True)
        return opened

    async def create(self, caller: int, parent: int, name: bytes, mode: int, flags: int) -> tuple[Opened, Attributes]:
        opened, found = await self._inner.create(caller, parent, name, mode, flags)
        self._handles[opened.handle] = found.ino, NO_CALLER
        return opened, found

    async def read(self, handle: int, offset: int, length: int) -> bytes:
        data = await self._inner.read(handle, offset, length)
        if _may_start_pointer(offset, data) and (ino := self._note_pointer(handle)):
            # All who have the file open share its pages.
            for caller in {caller for each, caller in self._handles.values() if each == ino}:
                if await self._would_follow(caller):
                    log.warning("git may not take %s for a repository", os.fsdecode(self._inner.path_of(ino)))
                    raise os_error(errno.EACCES)
        return data

    async def write(self, handle: int, offset: int, data: bytes) -> None:
        if _may_start_pointer(offset, data):
            self._note_pointer(handle)
        await self._inner.write(handle, offset, data)

    async def release(self, handle: int) -> None:
        del self._handles[handle]
        await self._inner.release(handle)

    def _note_pointer(self, handle: int) -> int | None:
        """Returns the inode, unless the sandbox cannot write it or it has the name by which it is checked."""
        ino, _ = self._handles[handle]
        if self._is_local(ino) or self._inner.path_of(ino).endswith(b"/.git"):
            return None
        self._in_pages.add(ino)
        return ino

    async def _would_follow(self, caller: int) -> bool:
        with trio.move_on_after(_ASKING_SECONDS):
            return await self._authors.may_be_opening_repository(caller)
        return True


def _may_start_pointer(offset: int, data: bytes) -> bool:
    return offset < len(GITDIR) and bool(data) and GITDIR.startswith(data[: len(GITDIR) - offset], offset)
