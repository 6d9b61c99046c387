"""A numbered log of the changes that were parked or conflicted. Each reader keeps the last number that it has seen."""

from collections import deque
from typing import NamedTuple

from sandboxmount.vfs.outbox.queued_change import QueuedChange

_MOST_CONFLICTS = 100


class Conflict(NamedTuple):
    number: int
    copy: bytes  # The path that has our version.


class FailureLog:
    def __init__(self) -> None:
        self.conflicts: deque[Conflict] = deque(maxlen=_MOST_CONFLICTS)
        self.last_unreported = 0  # The number of the latest failure that no caller was waiting to hear of.
        self._count = 0

    def add(self, failed: QueuedChange, conflict_copy: bytes | None = None) -> None:
        self._count += 1
        if conflict_copy:
            self.conflicts.append(Conflict(self._count, conflict_copy))
        if not failed.is_waited:
            self.last_unreported = self._count
