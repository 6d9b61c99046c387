"""Git takes a hook that it cannot look up for none, and would commit unchecked. So that git may make no more files."""

import errno
import logging
import os

import cachetools

from sandboxmount import callers
from sandboxmount.remote import os_error, paths
from sandboxmount.vfs.api import Attributes, Filesystem, Opened
from sandboxmount.wrappers.forwarding import Forwarding
from sandboxmount.wrappers.git import commands
from sandboxmount.wrappers.guard.directories import GitDirectories
from sandboxmount.wrappers.guard.layout import Kind
from sandboxmount.wrappers.guard.stand_ins import HOOK_NAMES
from sandboxmount.wrappers.guard.view import MOST_REMEMBERED

log = logging.getLogger(__name__)

_ANSWERS = (errno.ENOENT, errno.ESTALE, errno.ENOTDIR, errno.EACCES)


class MissedHooks(Forwarding):
    def __init__(self, inner: Filesystem, directories: GitDirectories) -> None:
        super().__init__(inner)
        self._directories = directories
        self._errnos = cachetools.FIFOCache[callers.Process | None, int](MOST_REMEMBERED)

    async def lookup(self, caller: int, parent: int, name: bytes) -> Attributes:
        try:
            return await self._inner.lookup(caller, parent, name)
        except OSError as error:
            if error.errno not in _ANSWERS and (name in HOOK_NAMES or name == b"hooks"):
                file = self._directories.file_at(path := paths.join(self._inner.path_of(parent), name))
                if file and file.kind is Kind.HOOK and commands.is_git_or_helper(caller):
                    log.warning("cannot tell whether there is a hook at %s, so git is stopped", os.fsdecode(path))
                    self._errnos[callers.process_of(caller)] = error.errno or errno.EIO
            raise

    async def create(self, caller: int, parent: int, name: bytes, mode: int, flags: int) -> tuple[Opened, Attributes]:
        if self._errnos and (code := self._errnos.get(callers.process_of(caller))):
            raise os_error(code)
        return await self._inner.create(caller, parent, name, mode, flags)
