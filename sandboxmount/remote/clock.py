"""Translates our times to the sandbox's clock, which may differ from this machine's by any amount."""

import math
import time

_LATEST = 9e9  # Seconds. The sandbox may say anything, and this fits 63 bits as nanoseconds.
_SAME_SECONDS = 0.1  # Clocks that differ by less than this are taken to agree.


class Clock:
    """`resolution` is the step, in seconds, to which the sandbox rounds its time down. BusyBox's `date` has 1."""

    def __init__(self, resolution: float = 0.0) -> None:
        self._resolution = resolution
        self._offset = -math.inf  # The least by which the sandbox's clock is ahead of trio's.
        self._most_offset = math.inf
        self._skew_ns = 0  # Against this machine's wall clock, which unlike trio's goes on while it is suspended.

    @property
    def deadline_error(self) -> float:
        """How many seconds after a deadline the sandbox may still think that it has not passed.

        One step is the margin that `in_sandbox` adds, and the other is the sandbox's rounding when it compares.
        """
        return 2 * self._resolution

    def observe(self, reading: float, sent_at: float, received_at: float) -> None:
        """Record that the sandbox's clock showed `reading` at some moment between two times on trio's clock."""
        least, most = reading - received_at, reading + self._resolution - sent_at
        # A slow exchange gives wide bounds, so an earlier, closer one stands until it is contradicted.
        if not least <= self._offset <= most:
            self._offset = least
        if not least <= self._most_offset <= most:
            self._most_offset = most
        our_offset = time.time() - received_at
        may_agree = self._offset - _SAME_SECONDS <= our_offset <= self._most_offset + _SAME_SECONDS
        self._skew_ns = 0 if may_agree else round(min(max(-_LATEST, self._offset - our_offset), _LATEST) * 1e9)

    def translate_ns(self, local_ns: int) -> int:
        """A time on this machine's wall clock, as the sandbox's showed it."""
        return min(max(0, local_ns + self._skew_ns), int(_LATEST * 1e9))

    def latest_ns(self, moment: float) -> int:
        """The latest that the sandbox's clock can show at a moment on trio's clock."""
        return math.ceil(min(max(0, moment + self._most_offset), _LATEST) * 1e9)

    def in_sandbox(self, deadline: float) -> float:
        """A deadline on trio's clock as Unix time in the sandbox, with a margin so that rounding never shortens it."""
        return deadline + self._offset + self._resolution
