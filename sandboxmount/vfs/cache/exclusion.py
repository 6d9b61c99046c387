"""The sandbox's directories that the mount does not show, and so spends nothing on."""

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
