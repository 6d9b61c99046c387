"""A numbered log of the changes that failed or left a copy. Each reader keeps the last number that it has seen."""

from typing import NamedTuple

from sandboxmount.remote import Change, Op, paths
from sandboxmount.vfs.outbox.queued_change import QueuedChange

_MOST_COPIES = 100


class KeptCopy(NamedTuple):
    number: int
    copy: bytes  # Its path.
    is_conflict: bool  # It has our version. Otherwise it has the one that we replaced.


class FailureLog:
    def __init__(self) -> None:
        self.copies: list[KeptCopy] = []  # The latest, of those that still exist as far as we know.
        self.last_unreported = 0  # The number of the latest failure that no caller was waiting to hear of.
        self._count = 0

    def add(self, failed: QueuedChange, conflict_copy: bytes | None = None) -> None:
        self._count += 1
        if conflict_copy:
            self._add_copy(KeptCopy(self._count, conflict_copy, is_conflict=True))
        if not failed.is_waited:
            self.last_unreported = self._count

    def add_replaced(self, copy: bytes) -> None:
        self._count += 1
        self._add_copy(KeptCopy(self._count, copy, is_conflict=False))

    def remove_copy(self, path: bytes) -> None:
        self.copies = [kept for kept in self.copies if kept.copy != path]

    def note_delivered(self, delivered: Change) -> None:
        """A copy that the user removes or renames has been dealt with. One whose directory moves has not."""
        if not self.copies or delivered.op not in (Op.UNLINK, Op.RENAME):
            return
        old, new = delivered.path, delivered.paths[-1]
        self.remove_copy(old)
        self.copies = [
            kept._replace(copy=new + kept.copy[len(old) :]) if paths.within(kept.copy, old) else kept
            for kept in self.copies
        ]

    def _add_copy(self, kept: KeptCopy) -> None:
        self.copies = [*self.copies, kept][-_MOST_COPIES:]
