"""The sandbox's directories that the mount does not show, and so spends nothing on."""

import errno
from dataclasses import dataclass
from itertools import takewhile

from sandboxmount.remote import paths


@dataclass(frozen=True)
class Exclusion:
    root: bytes  # The mounted directory. Its own name and those above it do not count.
    names: frozenset[bytes]

    def covers(self, directory: bytes) -> bool:
        """Whether the directory has one of the names, or is below one that has. Those in `.git` do not count."""
        if not (self.names and paths.within(directory, self.root)):
            return False
        names = takewhile(lambda name: name != b".git", directory[len(self.root) :].split(b"/"))
        return not self.names.isdisjoint(names)

    def require_followable(self, directory: bytes) -> None:
        """Raises OSError, with words for the user, if there is no following the directory's changes."""
        if self.covers(directory):
            raise OSError(errno.EXDEV, "it is kept on this machine, by --local")
        if paths.is_pseudo(directory):
            raise OSError(errno.ENOTSUP, "the sandbox's kernel makes up its contents")
