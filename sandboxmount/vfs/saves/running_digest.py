"""The digest of a file that is too large to hash at once, taken as a program reads or writes it from the start."""

import hashlib

from sandboxmount.vfs.tree import Revision

_MOST_EARLY = 64  # The kernel's reads ahead end a little out of order.


class RunningDigest:
    def __init__(self, revision: Revision) -> None:
        self.subject = revision  # The one that has the bytes so far.
        self.length = 0
        self._md5 = hashlib.md5(usedforsecurity=False)
        self._early: dict[int, bytes] = {}

    def add(self, offset: int, data: bytes) -> bool:
        """False if the program does not go through the file in order."""
        if offset < self.length or len(self._early) > _MOST_EARLY:
            return False
        self._early[offset] = data
        while piece := self._early.pop(self.length, None):
            self._md5.update(piece)
            self.length += len(piece)
        return True

    def hexdigest(self) -> str:
        return self._md5.hexdigest()
