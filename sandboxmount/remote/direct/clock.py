"""What time it is in the sandbox."""

import math
import re

import trio

from sandboxmount.remote.errors import BadReply

_READING = re.compile(rb"(\d{1,12})\.(?:(\d{9})|%?N?)")


class Clock:
    """Errs ahead, so that a request that is in time is not refused."""

    def __init__(self) -> None:
        self._offset = -math.inf

    def observe(self, reading: bytes, asked_at: float) -> None:
        """Take the output of `date +%s.%N`, which has just arrived. BusyBox gives no fraction."""
        if not (match := _READING.fullmatch(reading)):
            raise BadReply("the sandbox did not tell the time")
        earliest = int(match[1]) + int(match[2] or 0) / 1e9
        latest = earliest if match[2] else earliest + 1
        has_jumped = earliest - trio.current_time() > self._offset
        self._offset = latest - asked_at if has_jumped else min(self._offset, latest - asked_at)

    def milliseconds(self, moment: float) -> int:
        """`moment`, which is on trio's clock, as Unix time in the sandbox."""
        return math.ceil(min(moment + self._offset, 1e15) * 1000)
