"""Whether a file still holds what a program saw in it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from sandboxmount.remote import Version

if TYPE_CHECKING:
    from sandboxmount.vfs.tree.inode import Inode


@dataclass(eq=False, slots=True)
class Revision:
    """One state of a file's contents, as shown.

    Unlike a version, it exists before our write is delivered, and stays the same across a rename or a chmod.
    """

    version: Version | None  # None until the sandbox has these contents.
    digest: str | None = None  # Once all of it has been read or written here, if it is small or has no ctime.

    def matches(self, other: "Revision") -> bool:
        """A new ctime may stand for new bytes. With a digest, the sandbox can tell when they are to be destroyed."""
        if self is other or not (self.version and other.version):
            return self is other
        if self.digest:
            return self.version.has_contents_of(other.version) and other.digest in (None, self.digest)
        return self.version == other.version or (not self.version.size and self.version.has_contents_of(other.version))


def note_digest(inode: "Inode", digest: str, revision: Revision | None = None) -> None:
    """The revision, by default the current one, has these bytes.

    If it had others, the file has changed and kept its size and mtime, and that is a new revision.
    """
    revision = revision or inode.current_revision()
    if revision.digest not in (None, digest):
        revision = inode.revision = Revision(revision.version and inode.remote_version)
    revision.digest = digest
    if revision.version:
        inode.last_digested = revision
