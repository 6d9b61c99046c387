"""The sandbox's directories that the mount does not show, and so spends nothing on."""

from dataclasses import dataclass

from sandboxmount.remote import paths


@dataclass(frozen=True)
class Exclusion:
    root: bytes  # The mounted directory. Its own name and those above it do not count.
    names: frozenset[bytes]

    def covers(self, directory: bytes) -> bool:
        """Whether the directory has one of the names, or is below one that has."""
        if not (self.names and paths.within(directory, self.root)):
            return False
        return not self.names.isdisjoint(directory[len(self.root) :].split(b"/"))
