"""What every rule for a kind of file is given, and what it gives back."""

from dataclasses import dataclass
from typing import NamedTuple

from sandboxmount.wrappers.guard.approvals import Approvals, Item
from sandboxmount.wrappers.guard.directories import GitDirectories
from sandboxmount.wrappers.guard.stand_ins import StandIns
from sandboxmount.wrappers.guard.stored import StoredFiles

LONGEST_TEXT = 4 << 20
MOST_REMEMBERED = 1000
MOST_LINES = 50_000  # The mount answers nobody while it judges them.


@dataclass(frozen=True)
class Context:
    files: StoredFiles
    directories: GitDirectories
    approvals: Approvals
    stand_ins: StandIns


class Shown(NamedTuple):
    text: bytes | None  # None if the file is refused.
    hidden: tuple[Item, ...] = ()
    hooks_paths: tuple[bytes, ...] = ()  # As a config stores them.


class Written(NamedTuple):
    stored: bytes
    typed: tuple[Item, ...] = ()  # What needs approval, and is not something that we had hidden.
