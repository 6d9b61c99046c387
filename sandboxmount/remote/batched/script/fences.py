"""Applies a change that was made under a lock only while nobody else can have that lock.

A fence is an abstract socket that the holder keeps for as long as it has a file's locks. It cannot outlive them.
"""

from __future__ import annotations

import errno
import os
import socket
import time
from contextlib import closing, suppress

from . import locks, stats
from .reading import open_regular

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .step import Step
    from .versions import Versions

_PATIENCE_SECONDS = 8.0  # After an outage, our own holder may take some seconds to hear that it is to let go.
_SQLITE_LOGS = (b"-journal", b"-wal")


def put_up(name: str) -> socket.socket:
    fence = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    fence.bind(_address(name))
    return fence


def _is_up(name: str) -> bool:
    with closing(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)) as probe:
        return probe.connect_ex(_address(name)) == 0


def _address(name: str) -> str:
    return f"\0sandboxmount-lock-{name}"


class Fences:
    """Lives for one batch, and keeps the locks that it takes until the end of that."""

    def __init__(self, versions: Versions) -> None:
        self._versions = versions
        self._system = locks.of_this_system()
        self._taken: dict[tuple[bytes, bool], int] = {}
        self._gives_up_at = time.monotonic() + _PATIENCE_SECONDS

    def admit(self, step: Step) -> None:
        """Raises ENOLCK to refuse the step."""
        assert step.lock
        path, is_flock, fence, may_take_again, covers_bytes = step.lock
        if _is_up(fence):
            if covers_bytes:  # Others may have written to the rest of the file, and that is no conflict.
                step.facts.add("covered")
                step.never_shortens = True
            elif step.base and not is_flock:  # SQLite sets the owner of its files as it opens them, with no lock.
                step.base = (*step.base[:3], 0)
            elif step.op == "write" and is_flock and (found := stats.look(path)) and not found.st_size:
                step.facts.add("covered")  # A rival empties it with `9>file`, before it asks for the lock.
        elif not (may_take_again and self._take(path, is_flock) and self._is_as_left(step, path)):
            raise stats.failure(errno.ENOLCK)

    def note_applied(self, step: Step) -> None:
        if step.path.endswith(_SQLITE_LOGS) and (log := stats.look(step.path)):
            self._versions.note_ours(log)

    def close(self) -> None:
        for descriptor in self._taken.values():
            os.close(descriptor)

    def _take(self, path: bytes, is_flock: bool) -> bool:
        with suppress(FileNotFoundError):  # Then nobody has it locked.
            if (path, is_flock) not in self._taken:
                self._taken[path, is_flock] = open_regular(path, os.O_RDONLY if is_flock else os.O_WRONLY)
            while not self._system.put(self._taken[path, is_flock], is_flock, locks.EXCLUSIVE):
                if time.monotonic() > self._gives_up_at:
                    return False
                time.sleep(0.01)
        return True

    def _is_as_left(self, step: Step, locked: bytes) -> bool:
        """SQLite would apply a log to a database that it does not belong with."""
        if step.op != "write":
            return True
        if step.path.endswith(_SQLITE_LOGS) and step.replaces:
            database = stats.look(locked)
            return self._versions.is_at(database, step.replaces) if database else step.replaces[0] < 0
        logs = (stats.look(locked + suffix) for suffix in _SQLITE_LOGS)
        return step.path != locked or all(self._versions.is_ours(log) for log in logs if log and log.st_size)
