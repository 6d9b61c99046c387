"""One open of a file."""

import math
import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import trio

from sandboxmount.remote import Version
from sandboxmount.vfs.tree.revision import Revision

if TYPE_CHECKING:
    from sandboxmount.vfs.tree.inode import Inode

_FOR_EXEC = 0x20  # The kernel's own flag, on the open behind execve.


@dataclass(eq=False, slots=True)
class FileHandle:
    inode: "Inode"
    flags: int
    # The sandbox's version at open. Only our own changes move it on, so anyone else's is a conflict for a writer.
    base_version: Version
    base_revision: Revision | None = None  # What the file held at open, before O_TRUNC. None if the open made it.
    # Its open, or our last change to the file. What is read must show all that happened before this.
    current_since: float = field(default_factory=trio.current_time)
    is_generated: bool = False  # The file is in /proc or the like, where the size says nothing about the contents.
    opener: int | None = None  # The thread that opened it.
    guarded_until: float = -math.inf  # See `ReadGuards`.

    @property
    def is_reader(self) -> bool:
        return self.flags & os.O_ACCMODE != os.O_WRONLY

    @property
    def is_writer(self) -> bool:
        return self.flags & os.O_ACCMODE != os.O_RDONLY

    @property
    def is_appender(self) -> bool:
        return self.is_writer and bool(self.flags & os.O_APPEND)

    @property
    def is_for_exec(self) -> bool:
        return bool(self.flags & _FOR_EXEC)

    @property
    def truncates(self) -> bool:
        return bool(self.flags & os.O_TRUNC)

    @property
    def bypasses_pages(self) -> bool:
        """The kernel would trust a generated file's size, and cache an append at its own idea of the end."""
        return self.is_generated or self.is_appender
