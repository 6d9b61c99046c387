"""What a filesystem offers the kernel: one method for each request, with numbers in and plain values out.

`fuse` knows nothing else of `vfs`. So a feature can be a second `Filesystem` that wraps the first.
"""

import errno
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from sandboxmount.remote import LAST_BYTE as LAST_BYTE
from sandboxmount.remote import Lock as Lock
from sandboxmount.remote import LockMode as LockMode
from sandboxmount.remote import Usage

ROOT = 1  # The inode number of the mounted directory.
NO_CALLER = 0  # For a request of our own, or one from a process that this pid namespace cannot see.
LISTING = b"."  # Among a directory's names, this stands for its listing.
SHORT_TIMEOUT = 1.0  # The longest that the kernel keeps a name with no lease, which is never taken back.


class LinkTarget(NamedTuple):
    stored: bytes  # As the sandbox has it.
    shown: bytes  # What the kernel is to be given.


class Attributes(NamedTuple):
    ino: int
    mode: int
    links: int
    uid: int
    gid: int
    size: int
    blocks: int
    mtime_ns: int
    ctime_ns: int
    valid_for: float  # How many seconds the kernel may keep these, and the name that led to them.
    target: LinkTarget | None = None  # A symlink's, if that takes no asking. Only `readlink` is sure of `shown`.


class KeptMiss(FileNotFoundError):
    """From `lookup`: the kernel may take this name in this directory to be missing for that many seconds."""

    def __init__(self, parent: int, name: bytes, valid_for: float) -> None:
        super().__init__(errno.ENOENT, os.strerror(errno.ENOENT))
        self.place, self.valid_for = (parent, name), valid_for


@dataclass(frozen=True)
class NewAttributes:
    """What `setattr` is to change. Owners have this machine's ids."""

    size: int | None = None
    mode: int | None = None
    uid: int | None = None
    gid: int | None = None
    atime_ns: int | None = None
    mtime_ns: int | None = None


class Opened(NamedTuple):
    handle: int
    bypasses_pages: bool  # The kernel must not use its page cache for this handle.
    keeps_pages: bool  # The kernel may go on using the pages that it cached before this open.
    # The kernel need send no `flush`, from Linux 5.16. That also hides the close which ends a process's fcntl locks
    # on the file, even those taken through another handle.
    skips_flush: bool = False
    # The kernel has no page of the file, and may be given this many bytes now. That saves a `read`, and the `getattr`
    # which follows one.
    prefill_length: int = 0


class OpenedDirectory(NamedTuple):
    handle: int
    caches_listing: bool = False  # The kernel may keep what this handle lists, and list from that, from Linux 4.20.
    keeps_listing: bool = True  # The kernel may go on using the listing that it cached before this open.


# Takes a name, its attributes and the offset of the next entry. Returns False if it has no room for this one.
AddEntry = Callable[[bytes, Attributes, int], bool]


class KernelListener(Protocol):
    expires_names: bool  # Whether `names_changed` has any effect for now.

    def attributes_changed(self, ino: int) -> None:
        """The kernel must forget the inode's attributes. This may be called from within any request."""

    async def pages_changed(self, ino: int) -> None:
        """The kernel must forget an open file's pages. It first waits for any read of them that is under way."""

    def names_changed(self, directory: int, names: Iterable[bytes]) -> None:
        """The kernel must look these up again. It is told once no request has the directory locked."""

    def drop_at_exit(self, name: bytes) -> None:
        """The kernel may keep this name in the root, or what is below it, for long. That must end if we are killed."""

    async def wait_until_told(self) -> None:
        """Return when it has been told of all those so far. A request that has a directory locked must not wait."""


class Filesystem(Protocol):
    """Every method raises OSError and nothing else. `caller` is the id of the thread that made the system call.

    The kernel counts its references to each inode. It gains one from each `lookup`, `mknod`, `mkdir`, `symlink`,
    `link` and `create`, and from each entry that `readdir` adds, other than "." and "..". `forget` gives them back.
    """

    def subscribe(self, listener: KernelListener | None) -> None:
        """Tell this listener, in place of any earlier one, when what the kernel has cached is out of date."""

    def path_of(self, ino: int) -> bytes:
        """The inode's path from the mounted directory, which is "/". One that was removed keeps its last path."""

    def paths_of(self, ino: int) -> list[bytes]:
        """`path_of`, and then every other path by which the kernel may still reach a hard link."""

    async def lookup(self, caller: int, parent: int, name: bytes) -> Attributes: ...

    def forget(self, ino: int, count: int) -> None: ...

    async def getattr(self, caller: int, ino: int) -> Attributes: ...

    async def setattr(self, caller: int, ino: int, wanted: NewAttributes, handle: int | None) -> Attributes: ...

    async def access(self, caller: int, ino: int, mode: int) -> None: ...

    async def readlink(self, caller: int, ino: int) -> LinkTarget: ...

    async def mknod(self, caller: int, parent: int, name: bytes, mode: int) -> Attributes: ...

    async def mkdir(self, caller: int, parent: int, name: bytes, mode: int) -> Attributes: ...

    async def symlink(self, caller: int, parent: int, name: bytes, target: bytes) -> Attributes: ...

    async def link(self, caller: int, ino: int, parent: int, name: bytes) -> Attributes: ...

    async def unlink(self, caller: int, parent: int, name: bytes) -> None: ...

    async def rmdir(self, caller: int, parent: int, name: bytes) -> None: ...

    async def rename(
        self, caller: int, parent: int, name: bytes, new_parent: int, new_name: bytes, flags: int
    ) -> None: ...

    async def open(self, caller: int, ino: int, flags: int) -> Opened: ...

    async def create(
        self, caller: int, parent: int, name: bytes, mode: int, flags: int
    ) -> tuple[Opened, Attributes]: ...

    async def read(self, handle: int, offset: int, length: int) -> bytes:
        """The result is short only at the end of the file."""

    async def write(self, handle: int, offset: int, data: bytes) -> None:
        """Writes all of the data, or raises."""

    async def flush(self, handle: int) -> None:
        """Comes at every `close` of a descriptor, and its error is what `close` returns."""

    async def fsync(self, handle: int) -> None: ...

    async def release(self, handle: int) -> None:
        """Comes some time after the last `close`, and nobody hears its error."""

    async def find_lock(self, handle: int, wanted: Lock) -> Lock | None:
        """Another owner's lock that is in the way of this one."""

    async def set_lock(self, handle: int, lock: Lock, wait: bool) -> None:
        """Take, change or give up a lock. If another is in the way, wait for it or raise EAGAIN.

        Closing a file gives up nothing by itself: its owners' locks come here as UNLOCKED before `release`.
        """

    async def opendir(self, caller: int, ino: int) -> OpenedDirectory: ...

    async def readdir(self, handle: int, offset: int, add: AddEntry) -> None: ...

    async def fsyncdir(self, handle: int) -> None: ...

    async def releasedir(self, handle: int) -> None: ...

    async def statfs(self) -> Usage: ...
