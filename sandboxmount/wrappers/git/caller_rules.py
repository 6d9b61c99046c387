"""What is different when the caller is git."""

import errno

from sandboxmount.remote import os_error
from sandboxmount.vfs.api import Attributes, Opened
from sandboxmount.wrappers.forwarding import Forwarding
from sandboxmount.wrappers.git import commands


class GitCallerRules(Forwarding):
    """Git is refused the index's lock if it only looks."""

    async def create(self, caller: int, parent: int, name: bytes, mode: int, flags: int) -> tuple[Opened, Attributes]:
        if name == b"index.lock" and await commands.is_only_looking(caller):
            raise os_error(errno.EACCES)  # While we held it, a commit in the sandbox would fail.
        return await self._inner.create(caller, parent, name, mode, flags)
