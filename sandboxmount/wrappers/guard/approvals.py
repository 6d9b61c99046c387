"""The texts that git may obey although no allow-list has them. Each is an empty file, named by a hash.

STORE/HASH-OF-DIRECTORY/own/HASH        written on this machine, or a URL that was there at first sight
STORE/HASH-OF-DIRECTORY/trusted/HASH    confirmed with `sandboxmount trust`
"""

import hashlib
import shutil
from pathlib import Path
from typing import NamedTuple

_ANY_TEXT = b"\0any"


class Item(NamedTuple):
    """A line or a whole file. Paths are from the mounted directory."""

    directory: bytes  # The git directory, or that of a hook.
    name: bytes  # From there.
    text: bytes

    @property
    def digest(self) -> str:
        return hashlib.sha256(b"\0".join(self)).hexdigest()


class Approvals:
    def __init__(self, store: Path) -> None:
        self._store = store

    def __contains__(self, item: Item) -> bool:
        return self.is_own(item) or (self._place(item.directory) / "trusted" / item.digest).exists()

    def is_own(self, item: Item) -> bool:
        return (self._place(item.directory) / "own" / item.digest).exists()

    def has_any_text(self, directory: bytes, name: bytes) -> bool:
        return self.is_own(Item(directory, name, _ANY_TEXT))

    def allow_any_text(self, directory: bytes, name: bytes) -> None:
        self.add_own(Item(directory, name, _ANY_TEXT))

    def add_own(self, item: Item) -> None:
        """A trusted text that was only written back stays trusted, so that this can be taken back."""
        if item not in self:
            _make(self._place(item.directory) / "own" / item.digest)

    def trust(self, item: Item) -> None:
        _make(self._place(item.directory) / "trusted" / item.digest)

    def revoke(self, directory: bytes) -> int:
        """Returns how many texts were trusted."""
        trusted = self._place(directory) / "trusted"
        if count := len(list(trusted.glob("*"))):
            shutil.rmtree(trusted)
        return count

    def _place(self, directory: bytes) -> Path:
        return self._store / hashlib.sha256(directory).hexdigest()[:32]


def _make(file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.touch()
