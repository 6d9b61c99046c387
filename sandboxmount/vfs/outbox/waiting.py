"""Notices when programs spend their time waiting for one small change after another."""

import logging
import math

import trio

log = logging.getLogger(__name__)

WRITE_BACK_ADVICE = "programs have been waiting for many small changes: --write-back would make those much faster"

_SMALL_BYTES = 256 << 10
_LONGEST_PAUSE = 1.0  # Between the changes of one run.
_LEAST_CHANGES = 50
_LEAST_SECONDS = 5.0


class WaitingRuns:
    def __init__(self) -> None:
        self.has_been_long = False
        self._changes = 0
        self._waited = 0.0
        self._began = self._last_ended = -math.inf

    def note_wait(self, since: float, length: int) -> None:
        """A wait for `length` bytes has just ended."""
        if self.has_been_long or length > _SMALL_BYTES:
            return
        if since - self._last_ended > _LONGEST_PAUSE:
            self._began, self._changes, self._waited = since, 0, 0.0
        now = trio.current_time()
        self._changes += 1
        self._waited += now - max(since, self._last_ended)
        self._last_ended = now
        if self._changes >= _LEAST_CHANGES and self._waited >= max(_LEAST_SECONDS, (now - self._began) / 2):
            self.has_been_long = True
            log.info("%s", WRITE_BACK_ADVICE)
