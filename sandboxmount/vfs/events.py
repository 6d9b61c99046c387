"""What `feed` tells those above `vfs` about changes in the sandbox."""

from collections.abc import Collection, Mapping
from enum import StrEnum
from typing import NamedTuple, Protocol

from sandboxmount.remote import Stat


class FileEventKind(StrEnum):
    CREATED = "created"
    MODIFIED = "modified"
    REMOVED = "removed"
    RENAMED = "renamed"


class FileEvent(NamedTuple):
    """A change that a listing has confirmed, and that the mount already shows."""

    kind: FileEventKind
    path: bytes
    stat: Stat  # The last that was seen of the file.
    old_path: bytes | None = None  # Of a renamed file.
    has_new_contents: bool = False
    has_new_permissions: bool = False


class GoneInode(NamedTuple):
    """An inode that the kernel still holds, although its path leads to it no longer."""

    ino: int
    stat: Stat


class InodeEvent(NamedTuple):
    """Its paths are from the mounted directory, which is "/"."""

    event: FileEvent
    gone: Mapping[bytes, GoneInode]  # The watched inodes that were at the event's paths, or above them.


class InodeEvents(Protocol):
    """The sandbox's changes to some inodes, and to the entries of those that are directories. Ours are left out."""

    def watch(self, inos: Collection[int], unnoticed_for: float) -> None:
        """These take the place of the earlier ones. A number that is not of a file in the sandbox is ignored.

        A new one may have been watched for that many seconds already. If a program listed it then, the changes since
        are reported.
        """

    async def wait_for_sandbox(self) -> None:
        """Return when the sandbox answers."""

    async def receive(self) -> list[InodeEvent]:
        """A bounded batch, which may be empty. Changes that nobody has received yet merge, and take no memory."""
