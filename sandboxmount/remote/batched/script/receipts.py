"""The record of one change: JSON lines that say how far it has got, and then what came of it."""

from __future__ import annotations

import errno
import fcntl
import json
import os
import time
from contextlib import suppress

from . import stats
from .channel import write_all
from .reading import read_range

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .frames import Head


class Receipt:
    """Locked while open, so a second delivery waits for the first. The lock dies with its holder."""

    def __init__(self, directory: bytes | None, change_id: str) -> None:
        self.mark: Head | None = None  # What a delivery that did not finish last recorded by `begin`.
        self.outcome: Head | None = None
        self._descriptor: int | None = None
        self._open_errno = errno.EROFS
        self._is_blank = True
        if directory is not None:
            self._path = os.path.join(directory, os.path.basename(change_id.encode()))
            try:
                self._load(self._lock())
            except OSError as error:
                self._open_errno = error.errno or errno.EIO

    def begin(self, mark: Head) -> None:
        """Call before acting, with what a repeat would need to know. Raises if it cannot be recorded."""
        self._record({"begun": {**mark, "time": int(time.time())}})

    def try_begin(self, mark: Head) -> None:
        """As `begin`, but never raises, for changes that must work on a full disk too."""
        with suppress(OSError):
            self.begin(mark)

    def finish(self, outcome: Head) -> None:
        with suppress(OSError):
            self._record({"outcome": outcome})

    def close(self) -> None:
        if self._descriptor is not None:
            if self._is_blank:
                with suppress(OSError):
                    os.unlink(self._path)
            os.close(self._descriptor)

    def _lock(self) -> int:
        while True:
            descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o600)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                # The last holder may have removed a blank one.
                named = stats.look(self._path)
                if named is not None and os.path.samestat(named, os.fstat(descriptor)):
                    self._descriptor = descriptor
                    return descriptor
            finally:
                if self._descriptor is None:
                    os.close(descriptor)

    def _load(self, descriptor: int) -> None:
        self._is_blank = False
        text = read_range(descriptor, 0, os.fstat(descriptor).st_size)
        self._is_blank = not text
        for line in text.splitlines():
            with suppress(ValueError):  # Cut short by a kill or a full disk.
                record = json.loads(line)
                if isinstance(record, dict):
                    self.mark = record.get("begun", self.mark)
                    self.outcome = record.get("outcome")

    def _record(self, record: Head) -> None:
        if self._descriptor is None:
            raise stats.failure(self._open_errno)
        # The newline comes first, to end a line that was cut short.
        write_all(self._descriptor, b"\n" + json.dumps(record).encode())
        self._is_blank = False
