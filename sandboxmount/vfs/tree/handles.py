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


@dataclass(eq=False, slots=True)
class FileHandle:
    inode: "Inode"
    flags: int
    # The sandbox's version at open. Only our own changes move it on, so anyone else's is a conflict for a writer.
    base_version: Version
    base_revision: Revision | None = None  # What the file held at open, before O_TRUNC. None if the open made it.
    # Its open, or our last change to the file. What is read must show all that happened before this.
    current_since: float = field(default_factory=trio.current_time)
    has_unflushed_writes: bool = False
    unreported_error: int = 0  # For the next flush or fsync.

    is_generated: bool = False  # The file is in /proc or the like, where the size says nothing about the contents.
    snapshot: bytes | None = None  # What a generated file held when it was last read from its start.

    sequential_bytes: int = 0  # How much was read in sequence, which sets the size of the read-ahead.
    sequence_end: int = 0
    read_at: float = field(default_factory=trio.current_time)  # Infinite while a read is being answered.

    keeps_pages: bool = False  # The kernel was told that it may use the pages that it cached before this open.
    page_generation: int = 0  # `KernelCache.page_generation` at open.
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
    def truncates(self) -> bool:
        return bool(self.flags & os.O_TRUNC)

    @property
    def bypasses_pages(self) -> bool:
        """The kernel would trust a generated file's size, and cache an append at its own idea of the end."""
        return self.is_generated or self.is_appender
